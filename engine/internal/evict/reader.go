package evict

import (
	"slices"
	"sync"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
	"kvlab/engine/internal/column"
	"kvlab/engine/policy"
)

// View is a lane's cache at one moment.
type View struct {
	Cache *cache.Cache
	Event Event
	// Step counts decode passes. Fed counts positions, the last Added of them new.
	Step, Fed, Added int
	// Queries has the positions of the newest queries that the cache has kept, oldest first.
	Queries []int32
	// Role gives the role of a position.
	Role func(position int32) policy.Role
	// Cut is the range of positions that was cut from the prompt unread. Later
	// positions were rotated as if it had never been there.
	Cut [2]int
	// Future gives the attention still to come, by KV head and position.
	Future func(layer int) ([][]float32, error)
}

// reader turns one layer's columns, which lie by slot, into Heads, which lie by position.
type reader struct {
	heads []policy.Head
	// arena backs every column of the layer at hand.
	arena  []float32
	marks  []bool
	raw    [][]float32
	ranked []ranked
}

var readers = sync.Pool{New: func() any { return new(reader) }}

func (r *reader) floats(n int) []float32 {
	if len(r.arena)+n > cap(r.arena) {
		r.arena = make([]float32, 0, 2*cap(r.arena)+n)
	}
	r.arena = r.arena[:len(r.arena)+n]
	return r.arena[len(r.arena)-n:]
}

// begin describes a layer's heads, without signals.
func (r *reader) begin(l *Lane, index int, v *View, layer int) {
	config := l.env.Config
	r.arena, r.heads = r.arena[:0], r.heads[:0]
	key := backend.Mix(backend.Mix(l.env.Seed, uint64(v.Step)), uint64(layer))
	for k := range config.KVHeads {
		head := layer*config.KVHeads + k
		h := policy.Head{
			Layer: layer, Index: k, Step: v.Step, MaxTokens: l.env.MaxTokens, Budget: l.stages[index].budget,
			Newest: int32(v.Fed - 1), Seed: backend.Mix(key, uint64(k)), HeadSize: config.HeadSize, Position: v.Cache.Sorted(head),
		}
		if states := l.states[index]; states != nil {
			missing := len(h.Position)*l.stages[index].State - len(states[head])
			states[head] = append(states[head], make([]float32, missing)...)
			h.State = states[head]
		}
		r.heads = append(r.heads, h)
	}
}

// bySlot has fetch fill so many values an entry for each head, and returns them.
func (r *reader) bySlot(width int, v *View, fetch func(device backend.Model, dst [][]float32) error) ([][]float32, error) {
	r.raw = r.raw[:0]
	for k := range r.heads {
		r.raw = append(r.raw, r.floats(width*len(r.heads[k].Position)))
	}
	return r.raw, v.Cache.OnDevice(func(device backend.Model) error { return fetch(device, r.raw) })
}

func (r *reader) byPosition(bySlot []float32, order []int32) []float32 {
	out := r.floats(len(order))
	for i, slot := range order {
		out[i] = bySlot[slot]
	}
	return out
}

var plainColumns = []struct {
	signal policy.Signal
	column backend.Column
	field  func(*policy.Head) *[]float32
}{
	{policy.Attention, backend.Last, func(h *policy.Head) *[]float32 { return &h.Attention }},
	{policy.AttentionSum, backend.Sum, func(h *policy.Head) *[]float32 { return &h.AttentionSum }},
	{policy.LastActive, backend.LastActive, func(h *policy.Head) *[]float32 { return &h.LastActive }},
	{policy.MaxGap, backend.MaxGap, func(h *policy.Head) *[]float32 { return &h.MaxGap }},
	{policy.KeyNorm, backend.KeyNorm, func(h *policy.Head) *[]float32 { return &h.KeyNorm }},
	{policy.ValueNorm, backend.ValueNorm, func(h *policy.Head) *[]float32 { return &h.ValueNorm }},
}

// load describes a layer's heads with the signals that the stage needs.
func (r *reader) load(l *Lane, index int, v *View, layer int) error {
	r.begin(l, index, v, layer)
	s, first := l.stages[index], layer*len(r.heads)
	for _, c := range plainColumns {
		if s.Needs&c.signal == 0 {
			continue
		}
		raw, err := r.bySlot(1, v, func(device backend.Model, dst [][]float32) error {
			return device.Read(&v.Cache.Cache, layer, c.column, dst)
		})
		if err != nil {
			return err
		}
		for k := range r.heads {
			*c.field(&r.heads[k]) = r.byPosition(raw[k], v.Cache.Order(first+k))
		}
	}
	if s.Needs&policy.Roles != 0 {
		for k := range r.heads {
			for _, p := range r.heads[k].Position {
				role := v.Role(p)
				if role == policy.Reasoning {
					role = policy.Assistant
				}
				r.heads[k].Roles = append(r.heads[k].Roles, role)
			}
		}
	}
	for _, part := range []struct {
		signals policy.Signal
		load    func(*reader, *Lane, *stage, *View, int) error
	}{
		{policy.Keys | policy.UnrotatedKeys, (*reader).loadKeys},
		{policy.WindowAttention | policy.WindowLogits, (*reader).loadWindows},
		{policy.Future, (*reader).loadFuture},
	} {
		if s.Needs&part.signals != 0 {
			if err := part.load(r, l, s, v, layer); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) loadKeys(l *Lane, s *stage, v *View, layer int) error {
	size := l.env.Config.HeadSize
	raw, err := r.bySlot(size, v, func(device backend.Model, dst [][]float32) error {
		return device.Read(&v.Cache.Cache, layer, backend.Keys, dst)
	})
	if err != nil {
		return err
	}
	for k := range r.heads {
		h := &r.heads[k]
		h.Keys = r.floats(len(raw[k]))
		for i, slot := range v.Cache.Order(layer*len(r.heads) + k) {
			key, turned := raw[k][int(slot)*size:][:size], int(h.Position[i])
			if s.Needs&policy.UnrotatedKeys == 0 {
				copy(h.Key(i), key)
				continue
			}
			if turned >= v.Cut[1] {
				turned -= v.Cut[1] - v.Cut[0]
			}
			column.Rotate(h.Key(i), key, -turned, l.env.Config.InvFreq)
		}
	}
	return nil
}

// rows reads a window of so many rows, and returns [head][row][entry].
func (r *reader) rows(l *Lane, v *View, layer, rows int, w backend.Window) ([][][]float32, error) {
	raw, err := r.bySlot(rows, v, func(device backend.Model, dst [][]float32) error {
		return device.ReadWindow(&v.Cache.Cache, layer, w, dst)
	})
	if err != nil {
		return nil, err
	}
	out := make([][][]float32, len(raw))
	for k := range raw {
		order := v.Cache.Order(layer*len(raw) + k)
		for row := range rows {
			out[k] = append(out[k], r.byPosition(raw[k][row*len(order):], order))
		}
	}
	return out, nil
}

func (r *reader) loadWindows(l *Lane, s *stage, v *View, layer int) error {
	n := min(len(s.Window), len(v.Queries))
	w := backend.Window{Positions: v.Queries[len(v.Queries)-n:]}
	if s.Needs&policy.WindowLogits != 0 {
		w.Kind = backend.GroupLogits
		logits, err := r.rows(l, v, layer, n, w)
		if err != nil {
			return err
		}
		for k := range logits {
			r.heads[k].WindowLogits = logits[k]
		}
	}
	if s.Needs&policy.WindowAttention != 0 {
		w.Kind, w.Weights = backend.WeightedAttention, s.Window[len(s.Window)-n:]
		votes, err := r.rows(l, v, layer, l.env.Config.Heads/l.env.Config.KVHeads, w)
		if err != nil {
			return err
		}
		for k := range votes {
			r.heads[k].WindowAttention = votes[k]
		}
	}
	return nil
}

func (r *reader) loadFuture(l *Lane, _ *stage, v *View, layer int) error {
	l.device.Lock()
	defer l.device.Unlock()
	future, err := v.Future(layer)
	if err != nil {
		return err
	}
	for k := range r.heads {
		h := &r.heads[k]
		h.Future = r.floats(len(h.Position))
		clear(h.Future)
		for i, p := range h.Position {
			if int(p) < len(future[k]) {
				h.Future[i] = future[k][p]
			}
		}
	}
	return nil
}

// protect marks the entries that each head must keep.
func (r *reader) protect(spans Spans, recent int) {
	total := 0
	for k := range r.heads {
		total += len(r.heads[k].Position)
	}
	r.marks = slices.Grow(r.marks[:0], total)[:total]
	clear(r.marks)
	rest := r.marks
	for k := range r.heads {
		h := &r.heads[k]
		h.Protected, rest = rest[:len(h.Position)], rest[len(h.Position):]
		spans.mark(h.Position, h.Protected)
		for i := max(0, len(h.Position)-recent); i < len(h.Position); i++ {
			h.Protected[i] = true
		}
	}
}

// score runs the stage's scorer on one loaded head.
func (r *reader) score(s *stage, k int) []float32 {
	h := &r.heads[k]
	for _, c := range plainColumns {
		if s.Score == nil && c.signal == s.Column {
			return *c.field(h)
		}
	}
	score := r.floats(len(h.Position))
	clear(score)
	if s.Score != nil {
		s.Score(h, score)
	}
	return score
}
