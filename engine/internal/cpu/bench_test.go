package cpu

import (
	"fmt"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
	"kvlab/internal/noise"
)

// These benchmarks time the back end without the engine, for profiling.

var smol = noise.Shape{
	Config: backend.Config{Layers: 30, Hidden: 576, FFN: 1536, Vocab: 49152, Heads: 9, KVHeads: 3, HeadSize: 64}, DType: backend.BFloat16, Tied: true,
}

// wide is four layers of SmolLM3-3B, with a share of its vocabulary.
var wide = noise.Shape{
	Config: backend.Config{Layers: 4, Hidden: 2048, FFN: 11008, Vocab: 14256, Heads: 16, KVHeads: 4, HeadSize: 128}, DType: backend.BFloat16, Tied: true,
}

// eachModel runs a benchmark on both shapes, with both kinds of weights.
func eachModel(b *testing.B, run func(b *testing.B, r rig)) {
	for i, shape := range []noise.Shape{smol, wide} {
		for k, device := range []backend.Backend{New(0), q8(0)} {
			name := [...]string{"smol", "wide"}[i] + [...]string{"-bf16", "-q8"}[k]
			b.Run(name, func(b *testing.B) { run(b, loadOn(b, device, shape.Weights())) })
		}
	}
}

func BenchmarkPrefill(b *testing.B) {
	eachModel(b, func(b *testing.B, r rig) {
		for _, c := range []struct {
			tokens int
			sum    bool
		}{{512, false}, {2048, false}, {2048, true}} {
			b.Run(fmt.Sprintf("tokens=%d,sum=%v", c.tokens, c.sum), func(b *testing.B) {
				for b.Loop() {
					r.prefill(backend.F16, backend.Signals{Sum: c.sum}, c.tokens).Release()
				}
				b.ReportMetric(float64(b.N*c.tokens)/b.Elapsed().Seconds(), "tokens/s")
			})
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	eachModel(b, func(b *testing.B, r rig) {
		for _, c := range []struct {
			backend.Type
			lanes, entries int
			shared         bool
		}{
			{backend.F16, 1, 256, false}, {backend.F16, 8, 256, false}, {backend.F16, 32, 256, false},
			{backend.F16, 8, 1024, false}, {backend.F16, 8, 1024, true}, {backend.Q8, 8, 1024, false}, {backend.Q4, 8, 1024, false},
		} {
			b.Run(fmt.Sprintf("%v,lanes=%d,entries=%d,shared=%v", c.Type, c.lanes, c.entries, c.shared), func(b *testing.B) {
				// Lanes share the pages of a trunk of their own type.
				trunkType := backend.F32
				if c.shared {
					trunkType = c.Type
				}
				trunk := r.prefill(trunkType, backend.Signals{}, c.entries-1)
				defer trunk.Release()
				segments := make([]backend.Segment, c.lanes)
				for i := range segments {
					lane, err := trunk.Fork(c.Type, backend.Signals{})
					must(b, err)
					defer lane.Release()
					must(b, lane.Append(c.entries-1, 1))
					segments[i] = decodeStep(lane, greedy)
				}
				for b.Loop() {
					r.forward(segments)
				}
				b.ReportMetric(float64(b.N*c.lanes)/b.Elapsed().Seconds(), "tokens/s")
			})
		}
	})
}

var greedy = &backend.Predict{TopP: 1, Force: -1, Against: -1, Logits: true}

// decodeStep rewrites a cache's last slot, so it can be run any number of times.
func decodeStep(c *cache.Cache, p *backend.Predict) backend.Segment {
	return backend.Segment{Cache: &c.Cache, Tokens: []int32{1}, Rotary: len(c.Sorted(0)) - 1, Step: 1, Predict: p}
}

type rig struct {
	testing.TB
	*model
	pool *cache.Pool
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func q8(threads int) backend.Backend { return New(threads).(backend.Q8Backend).Q8() }

func load(t testing.TB, threads int, w *backend.Weights) rig { return loadOn(t, New(threads), w) }

func loadOn(t testing.TB, b backend.Backend, w *backend.Weights) rig {
	m, err := b.Load(w)
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	return rig{t, m.(*model), cache.NewPool(m, w.Config)}
}

func (r rig) forward(segments []backend.Segment) []backend.Output {
	outputs, err := r.Forward(segments)
	if err != nil {
		r.Fatal(err)
	}
	return outputs
}

func (r rig) prefill(t backend.Type, signals backend.Signals, n int) *cache.Cache {
	const chunk = 256
	c, tokens := r.pool.New(t, false, signals), noise.Tokens(r.Vocab, 1, n)
	for from := 0; from < n; from += chunk {
		s := backend.Segment{Cache: &c.Cache, Tokens: tokens[from:min(from+chunk, n)], Rotary: from}
		if from+chunk >= n {
			s.Predict = greedy
		}
		must(r, c.Append(from, len(s.Tokens)))
		r.forward([]backend.Segment{s})
	}
	return c
}
