package engine

import (
	"math"
	"strings"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

func TestACacheThatIsNarrowFromTheStart(t *testing.T) {
	m := load(t, "llama", Options{})
	for _, kind := range []backend.Type{backend.Q8, backend.Q4, backend.FP8} {
		spec := exact(t, 40, 1, 0, "full", "full:cache="+kind.String(), "full:narrow=start,cache="+kind.String())
		spec.Shadow = true
		got := mustRun(t, m, spec)
		full, late, early := got.Lanes[0], got.Lanes[1], got.Lanes[2]
		if late.Logprobs[0] != full.Logprobs[0] || late.PeakBytes != full.PeakBytes {
			t.Errorf("%v alone changed the prefill", kind)
		}
		if early.PeakBytes != int64(4*48*kind.EntryBytes(16)) || *early.FirstAffected != 0 || *early.FirstExposed != 0 || early.Shadow.KL <= 0 {
			t.Errorf("%v from the start: %+v", kind, early)
		}
		rounding := newNaive(t, "llama")
		rounding.memory.Type = kind
		want := math.Log(rounding.feedAll(got.plan.Prompt)[early.Tokens[0]])
		if !(math.Abs(float64(early.Logprobs[0])-want) <= 2e-3) {
			t.Errorf("%v: the first log-probability is %g, want %g", kind, early.Logprobs[0], want)
		}
	}
}

func TestNarrowingThatCannotBeDoneIsRefused(t *testing.T) {
	undeclared := load(t, "llama", Options{Backend: struct{ backend.Backend }{CPU(1)}})
	for lane, want := range map[string]string{
		"full:cache=fp8": "has no fp8 cache", "h2o:narrow=start": "without a narrower cache", "full:cache=q8,narrow=begin": "unknown value of narrow",
	} {
		if _, err := undeclared.Prepare(exact(t, 40, 1, 20, lane)); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", lane, err, want)
		}
	}
}
