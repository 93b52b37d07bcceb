// Package reference reads the cases that say what each policy must produce on the
// tiny checkpoints, for tests and for the check of a GPU.
package reference

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"kvlab/engine/experiment"
)

// Tolerance bounds the error of a log-probability.
const Tolerance = 2e-3

// Sets are the folders of cases, within testdata/reference.
var Sets = []string{".", "families", "frontier"}

// Case is a spec with one policy, and its expected lane.
type Case struct {
	Name string
	// Spec.Model is the checkpoint's folder.
	Spec experiment.Spec
	Want struct {
		Tokens   []int
		Logprobs []float32
		// Kept is nil in a case whose source has no cache.
		Kept [][][]int32
	}
}

// Cases reads cases.jsonl from the folder that also holds the checkpoints.
func Cases(dir string) ([]Case, error) {
	file, err := os.Open(filepath.Join(dir, "cases.jsonl"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var cases []Case
	for lines := json.NewDecoder(file); lines.More(); {
		var c Case
		if err := lines.Decode(&c); err != nil {
			return nil, fmt.Errorf("case %d: %w", len(cases)+1, err)
		}
		c.Spec.Model = filepath.Join(dir, c.Spec.Model)
		cases = append(cases, c)
	}
	return cases, nil
}

// Check says how a lane, run with Kept, differs from the case.
func (c Case) Check(got experiment.LaneResult) error {
	if !slices.Equal(got.Tokens, c.Want.Tokens) {
		return fmt.Errorf("tokens are %v, want %v", got.Tokens, c.Want.Tokens)
	}
	for step, want := range c.Want.Logprobs {
		if !(math.Abs(float64(got.Logprobs[step]-want)) <= Tolerance) {
			return fmt.Errorf("step %d: log-probability is %g, want %g", step, got.Logprobs[step], want)
		}
	}
	if c.Want.Kept != nil && !reflect.DeepEqual(got.Kept, c.Want.Kept) {
		return fmt.Errorf("kept positions are %v, want %v", got.Kept, c.Want.Kept)
	}
	return nil
}
