package policy

import (
	"encoding/json"
	"slices"

	"kvlab/engine/experiment"
	"kvlab/internal/textfile"
)

// ProfileVersion is the version of the profiles that this kvlab writes and reads.
const ProfileVersion = 1

// Profile is what kvlab profile measured of a model's heads on sample text. Its file is its JSON.
type Profile struct {
	Version int `json:"kvlab_profile"`
	// Model names the model to people, and Digest identifies its weights.
	Model  string `json:"model"`
	Digest string `json:"digest"`
	// Tokens is the length of the sample.
	Tokens int `json:"tokens"`
	// Queries is [layer][query head].
	Queries [][]QueryStats `json:"queries"`
	// Sensitivity is [layer][KV head]: the mean KL from the full cache, in nats, when
	// that head alone is starved.
	Sensitivity [][]float64 `json:"sensitivity"`
}

// QueryStats describes one query head's queries, after any norm and before rotation.
type QueryStats struct {
	// Mean has HeadSize values.
	Mean []float32 `json:"mean"`
	// PairLength is the mean length of each of the HeadSize/2 pairs of channels.
	PairLength []float32 `json:"pair_length"`
	// Covariance is HeadSize by HeadSize, and divides by the number of queries. A
	// Profile leaves it out.
	Covariance []float32 `json:"-"`
}

// ParseProfile reads a profile's file.
func ParseProfile(data []byte) (*Profile, error) {
	var p Profile
	err := json.Unmarshal(textfile.Decode(data), &p)
	switch {
	case p.Version > ProfileVersion:
		return nil, experiment.Invalidf("the profile has version %d, and this kvlab reads up to %d; upgrade kvlab", p.Version, ProfileVersion)
	case err != nil:
		return nil, experiment.Invalidf("this is not a profile (%v); write one with kvlab profile", err)
	case p.Version < 1:
		return nil, experiment.Invalidf("this is not a profile, as it has no kvlab_profile version; write one with kvlab profile")
	case slices.ContainsFunc(slices.Concat(p.Sensitivity...), func(kl float64) bool { return kl < 0 }):
		return nil, experiment.Invalidf("the profile has a negative sensitivity; write it again with kvlab profile")
	}
	return &p, nil
}
