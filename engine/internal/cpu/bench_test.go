package cpu

import (
	"fmt"
	"sync"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
	"kvlab/internal/noise"
)

// These benchmarks time the back end without the engine, for profiling.

var smol = noise.Shape{
	Config: backend.Config{Layers: 30, Hidden: 576, FFN: 1536, Vocab: 49152, Heads: 9, KVHeads: 3, HeadSize: 64}, DType: backend.BFloat16, Tied: true,
}

var smolWeights = sync.OnceValue(smol.Weights)

func BenchmarkLoad(b *testing.B) {
	w := smolWeights()
	for b.Loop() {
		m, err := New(0).Load(w)
		must(b, err)
		must(b, m.Close())
	}
}

func BenchmarkPrefill(b *testing.B) {
	r := load(b, 0, smolWeights())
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
}

func BenchmarkDecode(b *testing.B) {
	r := load(b, 0, smolWeights())
	for _, c := range []struct {
		backend.Type
		lanes, entries int
	}{{backend.F16, 1, 256}, {backend.F16, 1, 2048}, {backend.F16, 8, 256}, {backend.F16, 64, 256}, {backend.Q8, 8, 256}} {
		b.Run(fmt.Sprintf("%v,lanes=%d,entries=%d", c.Type, c.lanes, c.entries), func(b *testing.B) {
			trunk := r.prefill(backend.F32, backend.Signals{}, c.entries)
			defer trunk.Release()
			segments := make([]backend.Segment, c.lanes)
			for i := range segments {
				lane, err := trunk.Fork(c.Type, backend.Signals{})
				must(b, err)
				defer lane.Release()
				segments[i] = decodeStep(lane, greedy)
			}
			for b.Loop() {
				r.forward(segments)
			}
			b.ReportMetric(float64(b.N*c.lanes)/b.Elapsed().Seconds(), "tokens/s")
		})
	}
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

func load(t testing.TB, threads int, w *backend.Weights) rig {
	m, err := New(threads).Load(w)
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
