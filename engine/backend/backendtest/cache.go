package backendtest

import (
	"fmt"
	"math"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/oracle"
)

// checkSharing lets forks write beside shared pages, then frees those pages for reuse.
func checkSharing(r *rig) {
	trunk := r.newLane(backend.F32, true, allSignals)
	r.forward(trunk.prefill(40))
	a, b := trunk.fork(backend.F32, allSignals), trunk.fork(backend.F32, allSignals)
	a.evict(scattered)
	r.forward(trunk.decode(), a.decode(), b.prefill(9))
	trunk.verify()
	trunk.cache.Release()
	r.forward(r.newLane(backend.F32, true, backend.Signals{}).prefill(20), a.decode(), b.decode())
	a.verify()
	b.verify()
}

// checkClone forks to more signals and fewer, and to a longer and a shorter ring of queries.
func checkClone(r *rig) {
	trunk := r.newLane(backend.F32, true, backend.Signals{Sum: true, Queries: 4})
	r.forward(trunk.prefill(21))
	r.forward(trunk.decode())
	more, fewer := trunk.fork(backend.F32, allSignals), trunk.fork(backend.F32, backend.Signals{Queries: 3})
	trunk.cache.Release()
	more.verify()
	more.verifyWindows(4)
	fewer.verifyWindows(3)
	r.forward(more.decode(), fewer.decode())
	more.verify()
	more.verifyWindows(5)
	fewer.verifyWindows(3)
}

// checkSetSums resumes a prefill from a snapshot, as a prefix hit does.
func checkSetSums(r *rig) {
	summing := backend.Signals{Sum: true}
	cold, plain := r.uncheckedLane(backend.F16, false, summing), r.uncheckedLane(backend.F16, false, backend.Signals{})
	r.forward(cold.prefill(32), plain.prefill(32))

	// This cache gets its pages behind the back end's back.
	warm := r.uncheckedLane(backend.F16, false, summing)
	r.must(warm.cache.Append(0, 32))
	warm.next = 32
	var pairs []backend.PagePair
	for head, h := range plain.cache.Heads {
		for i, page := range h.Pages {
			pairs = append(pairs, backend.PagePair{From: page, To: warm.cache.Heads[head].Pages[i]})
		}
	}
	r.must(r.model.CopyPages(backend.F16, backend.F16, pairs))

	sums := cold.read(backend.Sum)
	lanes := []*lane{warm, plain.fork(backend.F16, summing)}
	for _, l := range lanes {
		for layer := range r.Layers {
			r.must(r.model.SetSums(&l.cache.Cache, layer, sums[layer*r.KVHeads:][:r.KVHeads]))
		}
	}
	r.forward(cold.prefill(7), lanes[0].prefill(7), lanes[1].prefill(7))
	for _, l := range lanes {
		l.equals("resumed from a snapshot", cold)
	}
}

// checkPages wants distinct pages whose numbers do not grow as they come and go.
func checkPages(r *rig) {
	if r.model.Available() <= 0 {
		r.Errorf("%d bytes are available", r.model.Available())
	}
	const count, rounds = 700, 20
	for _, t := range r.types {
		seen := map[backend.Page]bool{}
		for range rounds {
			held := map[backend.Page]bool{}
			for range count {
				page, err := r.model.Alloc(t)
				r.must(err)
				if held[page] || page < 0 {
					r.Fatalf("%v page %d is negative or was given twice", t, page)
				}
				held[page], seen[page] = true, true
			}
			for page := range held {
				r.model.Free(t, page)
			}
		}
		if len(seen) > count*rounds/2 {
			r.Errorf("%d %v pages at a time took %d numbers", count, t, len(seen))
		}
	}
}

// checkRounding holds SetKeys, Move and conversion to the exact codes of the contract.
func checkRounding(r *rig) {
	const slots = 18
	trunk := r.uncheckedLane(backend.F32, true, backend.Signals{})
	r.forward(trunk.prefill(slots + 3))
	keys := awkwardKeys(len(trunk.cache.Heads)*slots, r.HeadSize)
	for _, t := range r.types {
		l := trunk.fork(t, backend.Signals{})
		l.expectKeys("converted", trunk.read(backend.Keys))
		for _, narrower := range r.types[slices.Index(r.types, t)+1:] {
			l.fork(narrower, backend.Signals{}).expectKeys("converted from "+t.String(), l.read(backend.Keys))
		}

		want := trunk.read(backend.Keys)
		for head := range want {
			copy(want[head], keys[head*slots*r.HeadSize:][:slots*r.HeadSize])
		}
		norms := l.read(backend.ValueNorm)
		r.must(l.cache.SetKeys(slots, keys))
		l.expectKeys("set", want)
		r.same("values beside keys that were set", slices.Concat(l.read(backend.ValueNorm)...), slices.Concat(norms...))

		l.evict(func(_ int, position int32) bool { return position < 5 })
		for head, got := range l.read(backend.ValueNorm) {
			want[head] = want[head][5*r.HeadSize:]
			r.same("moved values", got, norms[head][5:])
		}
		l.expectKeys("moved", want)
	}
}

// awkwardKeys has vectors of zeros, of ties between codes, and of sizes from those
// whose scale is subnormal to those near the largest f16.
func awkwardKeys(count, size int) []float32 {
	keys := make([]float32, count*size)
	for i := range keys {
		switch vector, d := i/size, i%size; vector % 6 {
		case 0:
		case 1, 2:
			limit := []int{127, 7}[vector%6-1]
			keys[i] = float32(d%(2*limit)-limit) + 0.5
			if d%32 == 3 {
				keys[i] = float32(-limit)
			}
		default:
			keys[i] = float32((backend.Uniform(3, int32(i)) - 0.5) * math.Pow(10, float64(vector%11-5)))
		}
	}
	return keys
}

func (l *lane) expectKeys(what string, unrounded [][]float32) {
	l.Helper()
	for head, got := range l.read(backend.Keys) {
		var want []float64
		for key := range slices.Chunk(unrounded[head], l.HeadSize) {
			want = append(want, oracle.Rounded(l.cache.Type, convert[float64](key))...)
		}
		l.near(fmt.Sprintf("%v keys of head %d, %s", l.cache.Type, head, what), got, want, 0)
	}
}

// checkWindows scores a ring of queries that has wrapped, and queries that see nothing.
func checkWindows(r *rig) {
	signals := backend.Signals{Queries: 27}
	wide, narrow := r.newLane(backend.F32, true, signals), r.newLane(backend.Q8, true, signals)
	r.forward(wide.prefill(35), narrow.prefill(20))
	wide.verifyWindows(27)
	narrow.verifyWindows(20)
	r.forward(wide.prefill(3))
	r.forward(wide.decode())
	wide.evict(func(head int, position int32) bool { return scattered(head, position) || head == 1 && position < 36 })
	wide.verifyWindows(1)
	wide.verifyWindows(8)
}

func (l *lane) verifyWindows(queries int) {
	l.Helper()
	l.verifyWindowsFrom(0, queries)
}

func (l *lane) verifyWindowsFrom(oldest int32, queries int) {
	l.Helper()
	w := backend.Window{Oldest: oldest}
	for i := range queries {
		w.Positions, w.Weights = append(w.Positions, int32(l.next-queries+i)), append(w.Weights, 1/float32(1+i))
	}
	for kind, rows := range []int{l.Heads / l.KVHeads, queries, queries} {
		w.Kind = backend.WindowKind(kind)
		heads := l.gather(rows, func(layer int, dst [][]float32) error { return l.model.ReadWindow(&l.cache.Cache, layer, w, dst) })
		for head, slots := range heads {
			var got []float32
			for row := range rows {
				got = append(got, l.inOrder(head, slots[row*len(slots)/rows:], 1)...)
			}
			want := slices.Concat(l.oracle.Window(l.memory, head/l.KVHeads, head%l.KVHeads, w)...)
			l.near(fmt.Sprintf("%v window of kind %d and %d queries, head %d", l.cache.Type, kind, queries, head), got, want, tolerance(&l.cache.Cache))
		}
	}
}
