package cpu

import (
	"errors"
	"fmt"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
)

// state is what a cache keeps in its Device field.
type state struct {
	heads []columns
	// bounds has an item for each head. Only sparse attention fills them.
	bounds []pageBounds
	// queries is [layer][ring][head][dimension], already multiplied by the layer's
	// scale. The n-th token that the cache was fed is at n modulo the ring.
	// It is nil until holdQueries.
	queries []float32
	fed     int
	// nanLayer is the first layer that gave any token a NaN, or Layers.
	nanLayer int
}

// columns holds one head's signals by slot, nil for those not kept. The engine
// shortens heads without notice, so a column may be longer than its head.
type columns [backend.MaxGap + 1][]float32

func keeps(s backend.Signals, col backend.Column) bool {
	return [...]bool{s.Last, s.Sum, s.Threshold > 0, s.Threshold > 0}[col]
}

// stateOf gives a cache that has no state yet one in which all is 0.
func (m *model) stateOf(c *backend.Cache) *state {
	if s, ok := c.Device.(*state); ok {
		return s
	}
	s := &state{
		heads:    make([]columns, len(c.Heads)),
		bounds:   make([]pageBounds, len(c.Heads)),
		nanLayer: m.Layers,
	}
	for head := range s.heads {
		s.heads[head].extend(c.Signals, 0, len(c.Heads[head].Positions))
	}
	c.Device = s
	return s
}

// holdQueries makes room for the queries that a cache keeps. They take megabytes and are often
// needed only for a prompt, so like pages they lie outside Go's heap, and Drop frees them at once.
func (m *model) holdQueries(c *backend.Cache) error {
	s := m.stateOf(c)
	if s.queries != nil || c.Signals.Queries == 0 {
		return nil
	}
	memory, err := reserve(4 * m.Layers * c.Signals.Queries * m.Heads * m.HeadSize)
	if err != nil {
		return err
	}
	s.queries = kernel.View[float32](memory)
	return nil
}

// extend keeps the first held slots and clears the rest of n. It gives back the
// room that a bulk eviction left, but leaves enough to end on a whole strip.
func (c *columns) extend(s backend.Signals, held, n int) {
	const slack = 4 * pageSize
	for col, old := range c {
		if !keeps(s, backend.Column(col)) {
			continue
		}
		if old == nil || kernel.Padded(n) > cap(old) || cap(old) > 2*(n+slack) {
			c[col] = make([]float32, n, n+n/4+slack)
			copy(c[col], old)
		}
		c[col] = c[col][:n]
		clear(c[col][held:])
	}
}

// record takes in the attention that a decode step gave to each slot.
func (c *columns) record(s *backend.Segment, attention []float32) {
	if last := c[backend.Last]; last != nil {
		copy(last, attention)
	}
	if sum := c[backend.Sum]; sum != nil {
		kernel.AddScaled(sum, attention, 1)
	}
	active, gaps := c[backend.LastActive], c[backend.MaxGap]
	if active == nil {
		return
	}
	step, threshold := float32(s.Step), s.Cache.Signals.Threshold
	active[len(active)-1] = step - 1
	if s.Cache.Signals.BornActive {
		active[len(active)-1] = step
	}
	for slot, a := range attention {
		if a >= threshold {
			gaps[slot], active[slot] = max(gaps[slot], step-active[slot]), step
		}
	}
}

// query finds the heads of the n-th token's query in one layer.
func (m *model) query(c *backend.Cache, s *state, layer, n int) []float32 {
	ring, size := c.Signals.Queries, m.Heads*m.HeadSize
	return s.queries[(layer*ring+(n%ring+ring)%ring)*size:][:size]
}

func (m *model) Clone(dst, src *backend.Cache) error {
	if err := errors.Join(m.holdQueries(dst), m.holdQueries(src)); err != nil {
		return err
	}
	to, from := m.stateOf(dst), m.stateOf(src)
	to.fed, to.nanLayer = from.fed, from.nanLayer
	for head := range to.heads {
		for col, column := range to.heads[head] {
			copy(column, from.heads[head][col])
		}
	}
	for layer := range m.Layers {
		for n := from.fed - min(dst.Signals.Queries, src.Signals.Queries); n < from.fed; n++ {
			copy(m.query(dst, to, layer, n), m.query(src, from, layer, n))
		}
	}
	return nil
}

func (m *model) Drop(c *backend.Cache) {
	if s, ok := c.Device.(*state); ok && s.queries != nil {
		_ = unmap(kernel.View[byte](s.queries)) // It fails only for memory that reserve did not give.
	}
	c.Device = nil
}

func (m *model) SetSums(c *backend.Cache, layer int, src [][]float32) error {
	if !c.Signals.Sum {
		return notKept(backend.Sum)
	}
	for kv, sums := range src {
		head := layer*m.KVHeads + kv
		n := len(c.Heads[head].Positions)
		columns := &m.stateOf(c).heads[head]
		columns.extend(c.Signals, min(n, len(columns[backend.Sum])), n)
		copy(columns[backend.Sum], sums)
	}
	return nil
}

func notKept(col backend.Column) error {
	return fmt.Errorf("the cache does not keep column %d; ask for it in its signals", col)
}
