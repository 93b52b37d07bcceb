package backendtest

import (
	"fmt"
	"slices"
	"testing"

	"kvlab/engine/backend"
)

// checkBoundaries ends a prefill, and decodes, on each side of a page's edge and of
// those of blocks of 256 slots.
func checkBoundaries(r *rig) {
	trunk := r.newLane(backend.F32, true, allSignals)
	lengths := []int{1, 15, 16, 17, 254, 255, 256, 257}
	if r.HeadSize == shapes[0].HeadSize {
		lengths = append(lengths, 512, 530)
	}
	for _, length := range lengths {
		r.forward(trunk.prefill(length - trunk.next))
		trunk.verify()
		branch := trunk.fork(backend.F32, allSignals)
		r.forward(branch.decode())
		branch.verify()
	}
}

// checkTypes runs every type of cache, exact and not, in one batch.
func checkTypes(r *rig) {
	var lanes []*lane
	for _, t := range r.types {
		lanes = append(lanes, r.newLane(t, true, allSignals))
		if t != backend.F32 {
			lanes = append(lanes, r.newLane(t, false, allSignals))
		}
	}
	for _, next := range []func(*lane) feed{
		func(l *lane) feed { return l.prefill(19) },
		(*lane).decode,
		func(l *lane) feed { l.evict(scattered); return l.decode() },
		func(l *lane) feed { return l.prefill(3) },
	} {
		var feeds []feed
		for _, l := range lanes {
			feeds = append(feeds, next(l))
		}
		r.forward(feeds...)
	}
	for _, l := range lanes {
		l.verify()
	}
}

// checkRagged evicts unevenly between decode steps and late prefills, down to an
// empty head, and rotates at other positions than those of the entries.
func checkRagged(r *rig) {
	born := allSignals
	born.BornActive = true
	a, b := r.newLane(backend.F32, true, allSignals), r.newLane(backend.F32, true, born)
	r.forward(a.prefill(50), b.prefill(33).with(nil))
	a.evict(scattered)
	b.evict(func(head int, position int32) bool { return head == 0 || position >= 30 })
	a.verify()
	b.verify()
	b.shift = -100_000
	for step := range int32(5) {
		r.forward(a.decode(), b.decode())
		a.evict(func(head int, position int32) bool { return position == 49-int32(head)+step })
	}
	r.forward(a.prefill(18), b.decode())
	r.forward(a.decode(), b.prefill(1))
	a.verify()
	b.verify()
}

// checkInvariance gives two lanes one history, in different company, chunks and pages.
func checkInvariance(r *rig) {
	for _, c := range []struct {
		backend.Type
		exact  bool
		chunks []int
	}{
		{backend.F32, true, []int{1, 16, 2, 21}},
		{backend.F16, false, []int{1, 14, 130, 118}},
		{backend.Q8, false, []int{17, 20}},
		{backend.FP8, false, []int{15, 1, 20}},
		{backend.Q4, false, []int{7, 1, 30}},
	} {
		if !slices.Contains(r.types, c.Type) {
			continue
		}
		alone, crowded := r.uncheckedLane(c.Type, c.exact, allSignals), r.uncheckedLane(c.Type, c.exact, allSignals)
		before, after := r.uncheckedLane(backend.F32, true, backend.Signals{}), r.uncheckedLane(backend.F16, false, allSignals)
		var got backend.Output
		for _, n := range c.chunks {
			got = r.forward(before.prefill(3), crowded.prefill(n), after.decode())[1]
		}
		what := fmt.Sprintf("%v prefill in chunks of %v", c.Type, c.chunks)
		r.same(what, got.Logits, r.forward(alone.prefill(crowded.next))[0].Logits)
		alone.equals(what, crowded)
		checkBatch(alone, crowded, after)
	}
}

// checkBatch decodes one lane alone, and its equal among forks that keep other signals.
func checkBatch(alone, crowded, neighbour *lane) {
	r, t := alone.rig, alone.cache.Type
	lanes := []*lane{crowded}
	for range 3 {
		for _, signals := range []backend.Signals{{}, {Sum: true}, {Last: true}, {Threshold: allSignals.Threshold}} {
			lanes = append(lanes, crowded.fork(t, signals))
		}
	}
	for range 2 {
		want := r.forward(alone.decode())[0]
		feeds := []feed{neighbour.prefill(5)}
		for _, l := range lanes {
			feeds = append(feeds, l.decode())
		}
		for i, got := range r.forward(feeds...)[1:] {
			what := fmt.Sprintf("%v decode as lane %d of a batch", t, i)
			r.same(what, append(got.Logits, got.Logprob), append(slices.Clone(want.Logits), want.Logprob))
		}
		for _, l := range lanes[:5] {
			l.equals(fmt.Sprintf("%v decode with signals %+v", t, l.cache.Signals), alone)
		}
		for _, l := range append(lanes, alone) {
			l.evict(scattered)
		}
	}
}

// checkUniform zeroes the queries, so that a token attends equally to all it sees.
func checkUniform(t *testing.T, b backend.Backend) {
	w := shapes[0].Weights()
	for _, l := range w.Layers {
		clear(l.Q.Data)
	}
	r := load(t, b, shapes[0], w)
	prefilled, decoded := r.newLane(backend.F32, true, allSignals), r.newLane(backend.F32, true, allSignals)
	r.forward(prefilled.prefill(4), decoded.prefill(1))
	for range 3 {
		r.forward(decoded.decode())
	}
	for _, sums := range append(prefilled.read(backend.Sum), decoded.read(backend.Sum)...) {
		r.near("summed attention", sums, []float64{25.0 / 12, 13.0 / 12, 7.0 / 12, 1.0 / 4}, 1e-6)
	}
	if _, ok := r.model.(backend.Selector); ok {
		// All entries tie, and the eviction puts a late position in the first slot.
		decoded.evict(func(_ int, position int32) bool { return position == 0 })
		decoded.expectLowest(backend.Selection{Column: backend.Last}, 4)
	}
}
