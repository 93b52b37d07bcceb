package evict

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"kvlab/engine/backend"
	"kvlab/engine/internal/resolve"
	"kvlab/engine/policy"
)

// reader turns one layer's columns, which lie by slot, into Heads, which lie by position.
type reader struct {
	lane  *Lane
	view  *View
	layer int
	heads []policy.Head
	// arena backs every column of the layer at hand.
	arena []float32
	// taken counts the values given out for this layer, from the arena or beyond it.
	taken  int
	marks  []bool
	raw    [][]float32
	ranked []ranked
}

var readers = sync.Pool{New: func() any { return new(reader) }}

// eachLayer calls do for some layers, and returns the error of the first that fails.
func (l *Lane) eachLayer(layers []int, parallel bool, do func(r *reader, layer int) error) error {
	errs := make([]error, len(layers))
	var claimed atomic.Int32
	work := func() {
		r, i := readers.Get().(*reader), 0
		defer func() {
			if cause := recover(); cause != nil {
				errs[i] = fmt.Errorf("policy %s panicked in layer %d: %v", l.Label, layers[i], cause)
			}
			r.lane, r.view = nil, nil
			readers.Put(r)
		}()
		for i = int(claimed.Add(1)) - 1; i < len(layers); i = int(claimed.Add(1)) - 1 {
			errs[i] = do(r, layers[i])
		}
	}
	var helpers sync.WaitGroup
	for i := 1; parallel && i < min(runtime.GOMAXPROCS(0), len(layers)); i++ {
		helpers.Go(work)
	}
	work()
	helpers.Wait()
	return cmp.Or(errs...)
}

// floats gives n values of any content, which last until the next layer begins.
func (r *reader) floats(n int) []float32 {
	r.taken += n
	if r.taken > len(r.arena) {
		return make([]float32, n)
	}
	return r.arena[r.taken-n : r.taken : r.taken]
}

// reclaim takes back what floats gave, and fits the arena to it if that overflowed.
func (r *reader) reclaim() {
	if r.taken > len(r.arena) {
		r.arena = make([]float32, r.taken+r.taken/8)
	}
	r.taken = 0
}

// index is the number in the whole model of the layer's k-th KV head.
func (r *reader) index(k int) int { return r.layer*r.lane.Env.Config.KVHeads + k }

// begin describes a layer's heads, without signals.
func (r *reader) begin(l *Lane, v *View, layer int) {
	config := &l.Env.Config
	r.lane, r.view, r.layer = l, v, layer
	r.heads = r.heads[:0]
	r.reclaim()
	key := backend.Mix(backend.Mix(l.Env.Seed, uint64(v.Step)), uint64(layer))
	h := policy.Head{
		Layer: layer, Step: v.Step, MaxTokens: l.Env.MaxTokens, Newest: int32(v.Fed - 1), Next: v.rotary(v.Fed),
		HeadSize: config.HeadSize, Group: config.Heads / config.KVHeads,
		Scale: config.Block(layer).Scale, Rotation: config.Rotation(layer, v.Cache.Long),
	}
	for k := range config.KVHeads {
		h.Index, h.Seed, h.Position = k, backend.Mix(key, uint64(k)), v.Cache.Sorted(r.index(k))
		r.heads = append(r.heads, h)
	}
}

// loadState gives the heads a stage's budget and its own values, which start at 0.
func (r *reader) loadState(s *stage) {
	for k := range r.heads {
		h, head := &r.heads[k], r.index(k)
		h.Budget = s.Budget
		if s.states != nil {
			hidden := r.view.Cache.Hidden(head)
			missing := (hidden+len(h.Position))*s.State - len(s.states[head])
			s.states[head] = append(s.states[head], make([]float32, missing)...)
			h.State = s.states[head][hidden*s.State:]
		}
	}
}

// load describes a layer's heads with all that a stage asks for.
func (r *reader) load(l *Lane, s *stage, v *View, layer int) error {
	r.begin(l, v, layer)
	r.loadState(s)
	for _, load := range []func(*reader, policy.Signal) error{(*reader).loadColumns, (*reader).loadTokens, (*reader).loadVectors, (*reader).loadFuture} {
		if err := load(r, s.Needs); err != nil {
			return err
		}
	}
	if err := r.loadWindows(s); err != nil {
		return err
	}
	return r.loadQueries(s)
}

// bySlot has the device fill so many values a slot for each head, and returns them.
func (r *reader) bySlot(width int, fetch func(device backend.Model, c *backend.Cache, dst [][]float32) error) ([][]float32, error) {
	c := r.view.Cache
	r.raw = r.raw[:0]
	for k := range r.heads {
		r.raw = append(r.raw, r.floats(width*len(c.Heads[r.index(k)].Positions)))
	}
	return r.raw, c.OnDevice(func(device backend.Model) error { return fetch(device, &c.Cache, r.raw) })
}

// byPosition puts a column of the layer's k-th head in order of position.
func (r *reader) byPosition(k int, bySlot []float32) []float32 {
	order := r.view.Cache.Order(r.index(k))
	out := r.floats(len(order))
	for i, slot := range order {
		out[i] = bySlot[slot]
	}
	return out
}

// plainColumn is a signal that the device gives as one number a slot.
type plainColumn struct {
	signal policy.Signal
	column backend.Column
	field  func(*policy.Head) *[]float32
}

var plainColumns = []plainColumn{
	{policy.Attention, backend.Last, func(h *policy.Head) *[]float32 { return &h.Attention }},
	{policy.AttentionSum, backend.Sum, func(h *policy.Head) *[]float32 { return &h.AttentionSum }},
	{policy.LastActive, backend.LastActive, func(h *policy.Head) *[]float32 { return &h.LastActive }},
	{policy.MaxGap, backend.MaxGap, func(h *policy.Head) *[]float32 { return &h.MaxGap }},
	{policy.KeyNorm, backend.KeyNorm, func(h *policy.Head) *[]float32 { return &h.KeyNorm }},
	{policy.ValueNorm, backend.ValueNorm, func(h *policy.Head) *[]float32 { return &h.ValueNorm }},
}

// scoreColumn is the column that a stage takes as its score. It must have one.
func (s *stage) scoreColumn() plainColumn {
	return plainColumns[slices.IndexFunc(plainColumns, func(c plainColumn) bool { return c.signal == s.Column })]
}

func (r *reader) loadColumns(needs policy.Signal) error {
	for _, plain := range plainColumns {
		if needs&plain.signal == 0 {
			continue
		}
		raw, err := r.bySlot(1, func(device backend.Model, c *backend.Cache, dst [][]float32) error {
			return device.Read(c, r.layer, plain.column, dst)
		})
		if err != nil {
			return err
		}
		for k := range r.heads {
			*plain.field(&r.heads[k]) = r.byPosition(k, raw[k])
		}
	}
	return nil
}

func (r *reader) loadFuture(needs policy.Signal) error {
	if needs&policy.Future == 0 {
		return nil
	}
	future, err := r.view.Future(r.layer)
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

// loadForScore is load with what only Score is given: the marks, and the peaks.
func (r *reader) loadForScore(l *Lane, s *stage, v *View, layer int, protected resolve.Spans) error {
	if err := r.load(l, s, v, layer); err != nil {
		return err
	}
	total := 0
	for k := range r.heads {
		total += 2 * len(r.heads[k].Position)
	}
	r.marks = slices.Grow(r.marks[:0], total)[:total]
	clear(r.marks)
	rest, replies := r.marks, l.prompts.Outside(v.Fed)
	for k := range r.heads {
		h, n := &r.heads[k], len(r.heads[k].Position)
		h.Protected, h.Generated, rest = rest[:n], rest[n:2*n], rest[2*n:]
		protected.Mark(h.Position, h.Protected)
		for i := max(0, n-s.Recent); i < n; i++ {
			h.Protected[i] = true
		}
		replies.Mark(h.Position, h.Generated)
		if s.peaks != nil {
			h.PeakAttention = r.byPosition(k, s.peaks[r.index(k)])
		}
	}
	return nil
}

// score runs the stage's scorer on one loaded head.
func (r *reader) score(s *stage, k int) []float32 {
	h := &r.heads[k]
	if s.Score == nil && s.Column != 0 {
		return *s.scoreColumn().field(h)
	}
	score := r.floats(len(h.Position))
	clear(score)
	if s.Score != nil {
		s.Score(h, score)
	}
	return score
}
