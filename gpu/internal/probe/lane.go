package probe

import (
	"slices"

	"kvlab/engine/backend"
)

// Lane drives one cache of a back end by hand. It shares no pages.
type Lane struct {
	backend.Cache

	model      backend.Model
	next, step int
}

// NewLane returns an empty lane with the type, mode and signals of c.
func NewLane(m backend.Model, config backend.Config, c backend.Cache) *Lane {
	c.Heads, c.Device = make([]backend.Head, config.Layers*config.KVHeads), nil
	return &Lane{Cache: c, model: m}
}

// Greedy asks for the likeliest token and the logits.
func Greedy() *backend.Predict {
	return &backend.Predict{TopP: 1, Force: -1, Against: -1, Logits: true}
}

// Prefill makes room for tokens, and returns their segment.
func (l *Lane) Prefill(tokens []int32) (backend.Segment, error) {
	s := backend.Segment{Cache: &l.Cache, Tokens: tokens, Rotary: l.next, Predict: Greedy()}
	for i := range l.Heads {
		h := &l.Heads[i]
		for n := range tokens {
			h.Positions = append(h.Positions, int32(l.next+n))
		}
		if err := l.cover(h); err != nil {
			return s, err
		}
	}
	l.next += len(tokens)
	return s, nil
}

// Decode is Prefill for the next decode step.
func (l *Lane) Decode(token int32) (backend.Segment, error) {
	s, err := l.Prefill([]int32{token})
	l.step++
	s.Step = l.step
	return s, err
}

// cover gives a head as many pages as its positions need.
func (l *Lane) cover(h *backend.Head) error {
	pages := (len(h.Positions) + backend.PageSize - 1) / backend.PageSize
	for ; len(h.Pages) > pages; h.Pages = h.Pages[:len(h.Pages)-1] {
		l.model.Free(l.Type, h.Pages[len(h.Pages)-1])
	}
	for len(h.Pages) < pages {
		page, err := l.model.Alloc(l.Type)
		if err != nil {
			return err
		}
		h.Pages = append(h.Pages, page)
	}
	return nil
}

// Fork returns a copy of the lane in pages of type t.
func (l *Lane) Fork(t backend.Type) (*Lane, error) {
	f := *l
	f.Type, f.Device, f.Heads = t, nil, make([]backend.Head, len(l.Heads))
	var pairs []backend.PagePair
	for i, h := range l.Heads {
		f.Heads[i].Positions = slices.Clone(h.Positions)
		if err := f.cover(&f.Heads[i]); err != nil {
			return nil, err
		}
		for j, page := range h.Pages {
			pairs = append(pairs, backend.PagePair{From: page, To: f.Heads[i].Pages[j]})
		}
	}
	if err := l.model.CopyPages(l.Type, t, pairs); err != nil {
		return nil, err
	}
	return &f, l.model.Clone(&f.Cache, &l.Cache)
}

// Evict shortens each head to keep(head) entries, of which the newest few are moved
// into every third slot.
func (l *Lane) Evict(keep func(head int) int) error {
	var moves []backend.Move
	for i, h := range l.Heads {
		for from, to := len(h.Positions)-1, 1; from >= keep(i) && to < keep(i); from, to = from-1, to+3 {
			moves = append(moves, backend.Move{Head: int32(i), From: int32(from), To: int32(to)})
		}
	}
	if err := l.model.Move(&l.Cache, moves); err != nil {
		return err
	}
	for _, m := range moves {
		l.Heads[m.Head].Positions[m.To] = l.Heads[m.Head].Positions[m.From]
	}
	for i := range l.Heads {
		l.Heads[i].Positions = l.Heads[i].Positions[:keep(i)]
		if err := l.cover(&l.Heads[i]); err != nil {
			return err
		}
	}
	return nil
}

// Release frees the lane's pages and columns.
func (l *Lane) Release() {
	l.model.Drop(&l.Cache)
	for _, h := range l.Heads {
		for _, page := range h.Pages {
			l.model.Free(l.Type, page)
		}
	}
	l.Heads = nil
}
