package certify

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

// entryName is the name and the one option of a policy written {certificate: FILE}.
const entryName = "certificate"

// Apply replaces each policy written {certificate: FILE} by the one that the file
// certifies. A spec without a model or max_tokens takes the certificate's; another
// model is refused. Where other settings differ from the calibration's, the lane's
// label names them, and does not call it certified.
// Every policy then carries the files that it names, as after policy.Attach.
func Apply(spec experiment.Spec, read func(path string) ([]byte, error)) (experiment.Spec, error) {
	spec.Policies = slices.Clone(spec.Policies)
	certificates := map[int]*Certificate{}
	for i, entry := range spec.Policies {
		if entry.Name != entryName {
			continue
		}
		c, err := readEntry(entry, spec.Model, read)
		if err != nil {
			return experiment.Spec{}, err
		}
		certificates[i] = c
		spec.Model = cmp.Or(spec.Model, c.Model)
		spec.MaxTokens = cmp.Or(spec.MaxTokens, c.Spec().MaxTokens)
	}
	for i, c := range certificates {
		spec.Policies[i] = c.Policy.With("label", c.label(spec.Policies[i], c.Changes(spec)))
	}
	return spec, attachFiles(spec.Policies, read)
}

func readEntry(entry experiment.Policy, model string, read func(path string) ([]byte, error)) (*Certificate, error) {
	for _, key := range slices.Sorted(maps.Keys(entry.Options)) {
		if key != entryName && key != "label" {
			return nil, experiment.Invalidf("a certificate fixes its policy, so %.40s cannot be set beside it; remove it", key)
		}
	}
	path, _ := entry.Options[entryName].(string)
	if path == "" {
		return nil, experiment.Invalidf("a certificate has no file; write it as {certificate: certificate.json}")
	}
	data, err := read(path)
	if err != nil {
		return nil, experiment.Invalidf("cannot read the certificate: %v", err)
	}
	c, err := Parse(data)
	if err != nil {
		return nil, experiment.Invalidf("%s: %v", path, err)
	}
	if model != "" && !sameModel(model, c.Model) {
		return nil, experiment.Invalidf("%s is for the model %s, not %s; run that model, or certify this one", path, c.Model, model)
	}
	return c, nil
}

// sameModel holds for equal names, and for two paths to one folder.
func sameModel(a, b string) bool {
	if strings.EqualFold(filepath.Clean(a), filepath.Clean(b)) {
		return true
	}
	folderA, errA := os.Stat(a)
	folderB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(folderA, folderB)
}

// label names the lane of an entry. A change is told even beside the user's own label.
func (c *Certificate) label(entry experiment.Policy, changes []Change) string {
	name, named := c.Policy.Label(), entry.Options["label"] != nil
	if named {
		name = entry.Label()
	}
	var standing string
	switch keepsAll := c.Calibration.Certified.IsFull(); {
	case len(changes) > 0 && !keepsAll:
		texts := make([]string, len(changes))
		for i, change := range changes {
			texts[i] = change.String()
		}
		standing = strings.Join(texts, "; ")
	case named:
		return name
	case keepsAll:
		standing = "nothing certified"
	case c.Exploratory:
		standing = "exploratory"
	default:
		standing = "certified"
	}
	return name + " (" + standing + ")"
}
