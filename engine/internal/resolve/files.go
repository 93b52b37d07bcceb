package resolve

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

// weightsVersion is the version of the files of weights that this kvlab reads.
const weightsVersion = 1

// readFile reads a file that an option names, and makes its content part of the plan's identity.
func (p *Recipe) readFile(raw any) (name string, data []byte, err error) {
	name, ok := raw.(string)
	name = strings.TrimSpace(name)
	switch {
	case !ok || name == "":
		return "", nil, experiment.Invalidf("%.40v is not the name of a file; give a path, in quotes if it looks like a number", raw)
	case p.Env.NoModel:
		return name, nil, nil
	case p.Env.ReadFile == nil:
		return name, nil, experiment.Invalidf("the file %.80s cannot be read here; remove the option that names it", name)
	}
	data, err = p.Env.ReadFile(name)
	p.Identity = append(p.Identity, fmt.Sprintf("%x", sha256.Sum256(data)))
	return name, data, err
}

// identity is the options without their profiles, for which readFile has put in a hash.
func identity(values map[string]any) map[string]any {
	values = maps.Clone(values)
	maps.DeleteFunc(values, func(_ string, v any) bool {
		_, profile := v.(*policy.Profile)
		return profile
	})
	return values
}

// readProfile gives nil if there is no model to read it for. An allocation needs no queries.
func (p *Recipe) readProfile(raw any, needsQueries bool) (*policy.Profile, error) {
	name, data, err := p.readFile(raw)
	if err != nil || p.Env.NoModel {
		return nil, err
	}
	profile, err := policy.ParseProfile(data)
	if err != nil {
		return nil, fmt.Errorf("%.80s: %w", name, err)
	}
	digest, err := p.digest(profile.Digest)
	switch {
	case err != nil:
		return nil, err
	case digest != profile.Digest:
		return nil, experiment.Invalidf("the profile %.80s is of another model, %.80s; run kvlab profile on this one", name, profile.Model)
	case !p.fits(profile, needsQueries):
		return nil, experiment.Invalidf("the profile %.80s does not have this model's layers and heads; run kvlab profile on this model", name)
	}
	return profile, nil
}

// digest is the model's, or the one claimed where only the model's shape is known.
func (p *Recipe) digest(claimed string) (string, error) {
	if p.Env.Digest == nil {
		return claimed, nil
	}
	return p.Env.Digest()
}

func (p *Recipe) fits(profile *policy.Profile, needsQueries bool) bool {
	c := p.Env.Config
	oddHead := func(q policy.QueryStats) bool { return len(q.Mean) != c.HeadSize || len(q.PairLength) != c.HeadSize/2 }
	oddQueries := func(heads []policy.QueryStats) bool {
		return len(heads) != c.Heads || slices.ContainsFunc(heads, oddHead)
	}
	oddSensitivity := func(heads []float64) bool { return len(heads) != c.KVHeads }
	queriesFit := len(profile.Queries) == c.Layers && !slices.ContainsFunc(profile.Queries, oddQueries)
	return (queriesFit || !needsQueries) && len(profile.Sensitivity) == c.Layers && !slices.ContainsFunc(profile.Sensitivity, oddSensitivity)
}

// readWeights reads a file of weights, in YAML or JSON.
func (p *Recipe) readWeights(raw any) ([]float64, error) {
	name, data, err := p.readFile(raw)
	if err != nil || p.Env.NoModel {
		return nil, err
	}
	var file struct {
		Version int    `json:"version"`
		Digest  string `json:"digest"`
		Weights []any  `json:"weights"`
	}
	if err := experiment.Decode(data, &file); err != nil {
		return nil, fmt.Errorf("%.80s: %w", name, err)
	}
	digest, err := p.digest(file.Digest)
	switch {
	case err != nil:
		return nil, err
	case file.Version > weightsVersion:
		return nil, experiment.Invalidf("%.80s has version %d, and this kvlab reads up to %d; upgrade kvlab", name, file.Version, weightsVersion)
	case file.Digest == "" && digest != "":
		return nil, experiment.Invalidf("%.80s does not say which model it is for; if it is for this one, add digest: %s", name, digest)
	case file.Digest != digest:
		return nil, experiment.Invalidf("%.80s is for another model; this one has digest: %s", name, digest)
	}
	return p.listedWeights(file.Weights)
}
