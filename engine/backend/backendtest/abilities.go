package backendtest

import (
	"fmt"
	"math"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/oracle"
)

// abilityChecks cover the optional interfaces, on every shape. Each skips where its own is absent.
var abilityChecks = []check{{"vectors", checkVectors}, {"setvalues", checkSetValues}, {"peaks", checkPeaks}, {"sparse", checkSparse}}

func require[Ability any](r *rig) Ability {
	ability, ok := r.model.(Ability)
	if !ok {
		r.Skipf("the back end is no %T", (*Ability)(nil))
	}
	return ability
}

// values gives the stored values of every head, by position.
func (l *lane) values() [][]float32 {
	l.Helper()
	reader := require[backend.VectorReader](l.rig)
	heads := l.gather(l.HeadSize, func(layer int, dst [][]float32) error { return reader.ReadValues(&l.cache.Cache, layer, dst) })
	for head := range heads {
		heads[head] = l.inOrder(head, heads[head], l.HeadSize)
	}
	return heads
}

// checkVectors reads ragged heads, and a ring of queries that has wrapped.
func checkVectors(r *rig) {
	reader := require[backend.VectorReader](r)
	for _, t := range r.types {
		l := r.newLane(t, true, backend.Signals{Queries: 7})
		r.forward(l.prefill(19))
		r.forward(l.decode())
		l.evict(scattered)
		for head, got := range l.values() {
			var want []float64
			for _, e := range l.memory.Heads[head] {
				want = append(want, e.Value...)
			}
			r.near(fmt.Sprintf("%v values of head %d", t, head), got, want, tolerance(&l.cache.Cache))
		}
		for layer, queries := range l.memory.Queries {
			for _, n := range []int{1, 7} {
				got := make([]float32, n*r.Heads*r.HeadSize)
				r.must(reader.ReadQueries(&l.cache.Cache, layer, n, got))
				r.near(fmt.Sprintf("the newest %d queries of layer %d", n, layer), got, slices.Concat(queries[len(queries)-n:]...), tolerance(&l.cache.Cache))
			}
		}
	}
}

// checkSetValues wants exact codes in the slots written, and no change anywhere else.
func checkSetValues(r *rig) {
	require[backend.ValueWriter](r)
	for _, t := range r.types {
		trunk := r.uncheckedLane(t, true, backend.Signals{})
		r.forward(trunk.prefill(21))
		l, before, want := trunk.fork(t, backend.Signals{}), trunk.values(), trunk.values()
		var slots []backend.Slot
		for head := range want {
			for _, slot := range []int32{0, 1, 6, 20}[head%2:] {
				slots = append(slots, backend.Slot{Head: int32(head), Slot: slot})
			}
		}
		values := awkwardKeys(len(slots), r.HeadSize)
		for i, at := range slots {
			stored := oracle.Rounded(t, convert[float64](values[i*r.HeadSize:][:r.HeadSize]))
			copy(want[at.Head][int(at.Slot)*r.HeadSize:], convert[float32](stored))
		}
		r.must(l.cache.SetValues(slots, values))
		r.near(fmt.Sprint(t, " values that were set"), slices.Concat(l.values()...), convert[float64](slices.Concat(want...)), 0)
		r.same("keys beside values that were set", slices.Concat(l.read(backend.Keys)...), slices.Concat(trunk.read(backend.Keys)...))
		r.same("values of the cache that was forked", slices.Concat(trunk.values()...), slices.Concat(before...))
	}
}

// checkPeaks has spans that skip whole pages, and spans in which some queries see nothing.
func checkPeaks(r *rig) {
	reader := require[backend.PeakReader](r)
	const queries = 70
	for _, t := range []backend.Type{backend.F32, backend.Q8} {
		l := r.newLane(t, true, backend.Signals{Queries: queries})
		r.forward(l.prefill(12))
		l.evict(scattered)
		r.forward(l.prefill(queries + 3))
		var p backend.Peaks
		for i := range queries {
			p.Positions = append(p.Positions, int32(l.next-queries+i))
		}
		for _, p.Spans = range [][][2]int32{{{0, 3}, {50, 61}, {70, 1000}}, {{30, 40}}, nil} {
			heads := l.gather(1, func(layer int, dst [][]float32) error { return reader.ReadPeaks(&l.cache.Cache, layer, p, dst) })
			for head, got := range heads {
				r.near(fmt.Sprintf("%v peaks of head %d in %v", t, head, p.Spans), l.inOrder(head, got, 1), l.peaks(head, p), tolerance(&l.cache.Cache))
			}
		}
	}
}

// peaks is the oracle's result of ReadPeaks for one head, by position.
func (l *lane) peaks(head int, p backend.Peaks) []float64 {
	layer, entries := head/l.KVHeads, l.memory.Heads[head]
	peaks, queries := make([]float64, len(entries)), l.memory.Queries[layer]
	for i, q := range queries[len(queries)-len(p.Positions):] {
		oldest := l.cache.Oldest(p.Positions[i], l.Block(layer).Window)
		for _, scores := range l.oracle.Scores(entries, q, layer, head%l.KVHeads) {
			for j, e := range entries {
				within := func(span [2]int32) bool { return span[0] <= e.Position && e.Position < span[1] }
				if e.Position < oldest || e.Position > p.Positions[i] || !slices.ContainsFunc(p.Spans, within) {
					scores[j] = math.Inf(-1)
				}
			}
			for j, probability := range oracle.Softmax(scores) {
				if !math.IsInf(scores[j], -1) {
					peaks[j] = max(peaks[j], probability)
				}
			}
		}
	}
	return peaks
}

// checkSparse decodes across a page's end, after the heads were shortened and refilled,
// in a fork, and with so many pages allowed that none is passed over.
func checkSparse(r *rig) {
	require[backend.SparseAttender](r)
	signals := backend.Signals{Last: true, Sum: true}
	l := r.newLane(backend.F32, true, signals)
	r.forward(l.prefill(78))
	dense, roomy := l.fork(backend.F32, signals), l.fork(backend.F32, signals)
	l.sparse, roomy.sparse = backend.Sparse{Pages: 3}, backend.Sparse{Pages: 6}
	for range 4 {
		out := r.forward(l.decode(), dense.decode(), roomy.decode())
		r.same("logits with every page allowed", out[2].Logits, out[1].Logits)
	}
	l.verify()

	l.evict(func(_ int, position int32) bool { return position >= 60 })
	r.forward(l.prefill(22))
	fork := l.fork(backend.F16, signals)
	fork.sparse = backend.Sparse{Pages: 2, FirstLayer: 1}
	r.forward(l.decode(), fork.decode())
	l.verify()
	fork.verify()
}
