package server

import (
	"slices"
	"testing"

	"kvlab/engine"
	"kvlab/engine/backend"
)

// Q8 passes by the gate, which no test of 8-bit weights needs.
func (d *device) Q8() backend.Backend { return d.Backend.(backend.Q8Backend).Q8() }

func TestEachKindOfWeightsHasItsOwnModelAndRun(t *testing.T) {
	l, spec := newLab(t, Options{}), parse(t, story)
	_, own := l.run(spec)
	spec.Weights = "q8"
	_, asked := l.run(spec)
	_, byDefault := newLab(t, Options{Engine: engine.Options{Weights: "q8"}}).run(parse(t, story))
	if own.Weights != "" || asked.Weights != "q8" || byDefault.Weights != "q8" {
		t.Errorf("the results name the weights %q, %q and %q", own.Weights, asked.Weights, byDefault.Weights)
	}
	if got := asked.Lanes[0].Logprobs; slices.Equal(got, own.Lanes[0].Logprobs) || !slices.Equal(got, byDefault.Lanes[0].Logprobs) {
		t.Error("8-bit weights give the checkpoint's result, or two servers differ")
	}
}
