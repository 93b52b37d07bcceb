package cpu

import (
	"slices"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
	"kvlab/engine/internal/cpu/kernel"
	"kvlab/internal/noise"
)

// branch forks a lane and gives it some tokens of its own.
func (r rig) branch(trunk *cache.Cache, seed uint64, tokens int) *cache.Cache {
	lane, err := trunk.Fork(trunk.Type, trunk.Signals)
	must(r, err)
	from := len(trunk.Sorted(0))
	must(r, lane.Append(from, tokens))
	r.forward([]backend.Segment{{Cache: &lane.Cache, Tokens: noise.Tokens(r.Vocab, seed, tokens), Rotary: from}})
	return lane
}

func TestSharedPagesAreReadTogetherAndChangeNoBit(t *testing.T) {
	shape := small
	shape.HeadSize = 32
	r := load(t, 2, shape.Weights())
	for _, c := range []struct {
		backend.Type
		entries int
	}{{backend.F16, 100}, {backend.F16, blockSlots + 70}, {backend.F32, 64}, {backend.Q8, 100}, {backend.Q4, 100}} {
		trunk := r.prefill(c.Type, backend.Signals{Last: true}, c.entries)
		var segments []backend.Segment
		var want [][]float32
		predict := &backend.Predict{TopP: 1, Force: -1, Against: -1, Logits: true, Attention: true}
		for i := range 11 {
			s := decodeStep(r.branch(trunk, uint64(i), 1+3*i), predict)
			out := r.forward([]backend.Segment{s})[0]
			segments, want = append(segments, s), append(want, slices.Concat(out.Logits, out.Attention))
		}
		for i, out := range r.forward(segments) {
			if !slices.Equal(slices.Concat(out.Logits, out.Attention), want[i]) {
				t.Errorf("%v: in company, lane %d has other logits or attention than alone", c, i)
			}
		}
		if blocks := len(segments) * r.KVHeads * ceilDiv(c.entries, blockSlots); len(r.pass.spans) > blocks/3 {
			t.Errorf("%v: %d blocks took %d tasks", c, blocks, len(r.pass.spans))
		}
	}
}

func TestCodesGiveTheBitsOfTheirWidenedCopy(t *testing.T) {
	defer func(before string) { must(t, kernel.Use(before)) }(kernel.Active())
	const slots = 2*pageSize + 5
	shape := small
	shape.HeadSize = 96
	for _, set := range kernel.Sets() {
		must(t, kernel.Use(set))
		r := load(t, 1, shape.Weights())
		w := r.team.workers[0]
		for _, narrow := range []backend.Type{backend.Q8, backend.Q4} {
			pages := r.prefill(narrow, backend.Signals{}, slots).Heads[1].Pages
			for rows := 1; rows <= 9; rows++ {
				x := kernel.Rows{Data: make([]float32, rows*96), Count: rows, Stride: 96}
				for i := range x.Data {
					x.Data[i] = float32(backend.Uniform(1, int32(i)))
				}
				var results [2][]float32
				for i, view := range []func(backend.Type, []backend.Page, bool) kernel.Pages{w.view, w.widened} {
					dst := kernel.Rows{Data: make([]float32, rows*96), Count: rows, Stride: 96}
					w.tile.Scores(dst, x, view(narrow, pages, true))
					w.tile.Blend(dst, x, view(narrow, pages, false), slots, true)
					results[i] = dst.Data
				}
				if w.view(narrow, pages, true).Format == kernel.F32 || !slices.Equal(results[0], results[1]) {
					t.Errorf("%s, %v: %d rows are widened, or differ from the widened copy's", set, narrow, rows)
				}
			}
		}
	}
}
