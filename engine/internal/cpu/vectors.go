package cpu

import (
	"fmt"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
)

func (m *model) ReadValues(c *backend.Cache, layer int, dst [][]float32) error {
	m.team.run(m.KVHeads, func(w *worker, kv int) {
		head := &c.Heads[layer*m.KVHeads+kv]
		all := dst[kv][:len(head.Positions)*m.HeadSize]
		for i, page := range head.Pages[:ceilDiv(len(head.Positions), pageSize)] {
			values, _ := m.planes(c.Type, page)
			copy(all[i*pageSize*m.HeadSize:], w.vectors(values))
		}
	})
	return nil
}

func (m *model) SetValues(c *backend.Cache, slots []backend.Slot, values []float32) error {
	w := m.team.workers[0]
	for i, at := range slots {
		plane, _ := m.entry(c, int(at.Head), int(at.Slot))
		w.store(plane, int(at.Slot), values[i*m.HeadSize:][:m.HeadSize])
	}
	return nil
}

func (m *model) ReadQueries(c *backend.Cache, layer, n int, dst []float32) error {
	if err := m.readyQueries(c, n); err != nil {
		return err
	}
	s, unscale := m.stateOf(c), float32(1/m.Block(layer).Scale)
	for i := range n {
		kernel.Scale(dst[i*m.Heads*m.HeadSize:], m.query(c, s, layer, s.fed-n+i), unscale)
	}
	return nil
}

// readyQueries checks that a cache keeps its newest n queries, and makes them readable.
func (m *model) readyQueries(c *backend.Cache, n int) error {
	if n > c.Signals.Queries {
		return fmt.Errorf("%d queries were asked of a cache that keeps %d", n, c.Signals.Queries)
	}
	return m.holdQueries(c)
}
