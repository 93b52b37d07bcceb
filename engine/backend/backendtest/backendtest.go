// Package backendtest is the conformance suite for implementations of
// [backend.Backend]. It holds them to a naive float64 model, and to equal bits
// wherever the contract promises them. A [backend.Supporter] is also tested on the
// features that it declares.
//
// An error is the length of the difference between two vectors, relative to the
// expected one. These are allowed:
//
//	cache   Exact   otherwise
//	f32     2e-5    3e-2
//	f16     5e-4    3e-2
//	q8      5e-3    4e-2
//	fp8     2e-2    1e-1
//	q4      4e-2    2e-1
//
// Without Exact, a back end may round activations to bfloat16.
// Narrow caches get more because a value near the middle of two codes may round
// either way. The rounding itself is checked exactly, on stored keys.
package backendtest

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"kvlab/engine/backend"
	"kvlab/internal/noise"
)

// shapes cover each head size, group, weight format and optional part of a layer.
var shapes = []noise.Shape{
	{Config: backend.Config{Layers: 2, Hidden: 64, FFN: 176, Vocab: 259, Heads: 8, KVHeads: 2, HeadSize: 16}, DType: backend.Float32},
	{Config: backend.Config{Layers: 2, Hidden: 96, FFN: 96, Vocab: 259, Heads: 3, KVHeads: 3, HeadSize: 32}, DType: backend.Float16, Bias: true},
	{Config: backend.Config{Layers: 2, Hidden: 48, FFN: 80, Vocab: 600, Heads: 6, KVHeads: 2, HeadSize: 64}, DType: backend.BFloat16, Tied: true},
	{Config: backend.Config{Layers: 2, Hidden: 32, FFN: 64, Vocab: 96, Heads: 7, KVHeads: 1, HeadSize: 128}, DType: backend.BFloat16, HeadNorm: true},
}

// oddShape has no size that suits a kernel.
var oddShape = noise.Shape{
	Config: backend.Config{Layers: 2, Hidden: 37, FFN: 50, Vocab: 41, Heads: 4, KVHeads: 2, HeadSize: 40}, DType: backend.BFloat16, Tied: true,
}

// optionalHeadSizes are those that a back end may refuse to load.
var optionalHeadSizes = []int{40, 96, 256}

// typesOf lists the types of cache that a back end has, widest first.
func typesOf(b backend.Backend) []backend.Type {
	if backend.Supported(b)&backend.FeatureFP8 != 0 {
		return []backend.Type{backend.F32, backend.F16, backend.Q8, backend.FP8, backend.Q4}
	}
	return []backend.Type{backend.F32, backend.F16, backend.Q8, backend.Q4}
}

type check struct {
	name string
	run  func(r *rig)
}

var (
	// shapeChecks run on every shape.
	shapeChecks = []check{
		{"boundaries", checkBoundaries}, {"types", checkTypes}, {"ragged", checkRagged}, {"rounding", checkRounding},
		{"windows", checkWindows}, {"invariance", checkInvariance},
	}
	// singleChecks run on one.
	singleChecks = []check{
		{"sharing", checkSharing}, {"clone", checkClone}, {"sums", checkSetSums}, {"pages", checkPages},
		{"sampling", checkSampling}, {"comparison", checkComparison}, {"selector", checkSelector},
	}
)

// Run tests a back end. Its subtests have names such as head64_group3/windows.
func Run(t *testing.T, b backend.Backend) {
	if b.Name() == "" || b.Numerics() == "" {
		t.Errorf("name %q and numerics %q must not be empty", b.Name(), b.Numerics())
	}
	for _, shape := range append(slices.Clone(shapes), oddShape) {
		t.Run(fmt.Sprintf("head%d_group%d", shape.HeadSize, shape.Heads/shape.KVHeads), func(t *testing.T) {
			runChecks(load(t, b, shape, shape.Weights()), slices.Concat(shapeChecks, abilityChecks))
		})
	}
	runChecks(load(t, b, shapes[0], shapes[0].Weights()), singleChecks)
	runFeatures(t, b)
	t.Run("uniform", func(t *testing.T) { checkUniform(t, b) })
	t.Run("ties", func(t *testing.T) { checkTies(t, b) })
	t.Run("nan", func(t *testing.T) { checkNaN(t, b) })
}

func runChecks(r *rig, checks []check) {
	for _, c := range checks {
		r.Run(c.name, func(t *testing.T) {
			inner := *r
			inner.T = t
			c.run(&inner)
		})
	}
}

func tolerance(c *backend.Cache) float64 {
	if c.Exact {
		return [...]float64{2e-5, 5e-4, 5e-3, 4e-2, 2e-2}[c.Type]
	}
	return [...]float64{3e-2, 3e-2, 4e-2, 2e-1, 1e-1}[c.Type]
}

func (r *rig) near(what string, got []float32, want []float64, tolerance float64) {
	r.Helper()
	if len(got) != len(want) {
		r.Fatalf("%s: got %d values, want %d", what, len(got), len(want))
	}
	var difference, length float64
	for i, w := range want {
		difference += (float64(got[i]) - w) * (float64(got[i]) - w)
		length += w * w
	}
	if !(math.Sqrt(difference) <= tolerance*math.Sqrt(length)) {
		n := min(len(got), 8)
		r.Fatalf("%s: error %.2g exceeds %g\n got %.6g…\nwant %.6g…", what, math.Sqrt(difference/length), tolerance, got[:n], want[:n])
	}
}

func (r *rig) same(what string, got, want []float32) {
	r.Helper()
	if len(got) != len(want) {
		r.Fatalf("%s: got %d values, want %d", what, len(got), len(want))
	}
	for i := range want {
		if math.Float32bits(got[i]) != math.Float32bits(want[i]) {
			r.Fatalf("%s: value %d of %d is %v, want exactly %v", what, i, len(want), got[i], want[i])
		}
	}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func convert[To, From float32 | float64](x []From) []To {
	out := make([]To, len(x))
	for i, v := range x {
		out[i] = To(v)
	}
	return out
}
