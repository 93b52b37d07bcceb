package policy

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

// filesOption is the option in which a policy carries the files that it names, each in base64.
const filesOption = "files"

// Attach returns a policy that carries the content of each file that it names. The
// engine opens no file, so whoever reads a spec decides what may be read. The content
// then goes wherever the policy goes: into keys, certificates, stored runs and jobs.
func Attach(p experiment.Policy, read func(name string) ([]byte, error)) (experiment.Policy, error) {
	names := Files(p)
	if len(names) == 0 {
		return p, nil
	}
	given, _ := p.Options[filesOption].(map[string]any)
	carried := map[string]any{}
	for _, name := range names {
		if given[name] != nil {
			carried[name] = given[name]
			continue
		}
		data, err := read(name)
		switch {
		case err != nil:
			return p, experiment.Invalidf("policy %s cannot read its file: %v", p.Name, err)
		case len(data) > experiment.MaxSpecBytes:
			return p, experiment.Invalidf("%.200s is over the limit of %d MiB; check that it is a profile or a file of weights", name, experiment.MaxSpecBytes>>20)
		case !slices.Contains(Files(withoutAllocation(p)), name):
			data = withoutQueries(data)
		}
		carried[name] = base64.StdEncoding.EncodeToString(data)
	}
	return p.With(filesOption, carried), nil
}

// Unread lists the files that a policy names, and that Attach would have to read.
func Unread(p experiment.Policy) []string {
	carried, _ := p.Options[filesOption].(map[string]any)
	return slices.DeleteFunc(Files(p), func(name string) bool { return carried[name] != nil })
}

// Detach takes off a policy what Attach put on it, and returns a function that reads from that.
func Detach(p experiment.Policy) (experiment.Policy, func(name string) ([]byte, error)) {
	carried, _ := p.Options[filesOption].(map[string]any)
	if carried != nil && len(Files(p)) > 0 { // otherwise the option is some policy's own
		p.Options = maps.Clone(p.Options)
		delete(p.Options, filesOption)
	}
	return p, func(name string) ([]byte, error) {
		encoded, ok := carried[name].(string)
		if !ok {
			return nil, experiment.Invalidf("the file %.200s has not been read; call policy.Attach on the policy first", name)
		}
		data, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return nil, experiment.Invalidf("the copy of %.200s under files is damaged; remove it, so that the file is read again", name)
		}
		return data, nil
	}
}

func withoutAllocation(p experiment.Policy) experiment.Policy {
	p.Options = maps.Clone(p.Options)
	maps.DeleteFunc(p.Options, func(key string, _ any) bool { return key == "allocation" || strings.HasSuffix(key, ".allocation") })
	return p
}

// withoutQueries leaves out of a profile what an allocation does not use, which is nearly all of its size.
func withoutQueries(data []byte) []byte {
	profile, err := ParseProfile(data)
	if err != nil {
		return data // a file of weights, or a fault that the engine will name
	}
	profile.Queries = nil
	small, _ := json.Marshal(profile) // it came from JSON
	return small
}
