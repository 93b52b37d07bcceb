package evict

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/cache"
	"kvlab/engine/policy/column"
)

// renumber turns the sinks to stand right before the oldest other entry. It starts
// from their first keys each time, so that no rounding builds up.
func (l *Lane) renumber(v *View) error {
	config, c := &l.Env.Config, v.Cache
	n, size := l.stages[0].Sinks, config.HeadSize
	if n == 0 || v.Fed < n {
		return nil
	}
	if l.sinks == nil {
		keys, err := c.ReadAll(backend.Keys)
		if err != nil {
			return err
		}
		l.sinks = make([]float32, len(keys)*n*size)
		eachSink(c, n, func(head, slot, position int) {
			copy(l.sinks[(head*n+position)*size:][:size], keys[head][slot*size:])
		})
	}
	turned, each := slices.Clone(l.sinks), config.KVHeads*n*size
	for layer := range config.Layers {
		held, next := c.Sorted(layer*config.KVHeads), v.Fed
		if i, _ := slices.BinarySearch(held, int32(n)); i < len(held) {
			next = int(held[i])
		}
		rotation := config.Rotation(layer, c.Long)
		rotation.Amplitude = 1 // the keys have it already
		turn := column.TurnAt(rotation, next-n)
		for key := range slices.Chunk(turned[layer*each:][:each], size) {
			turn.Apply(key, key)
		}
	}
	return l.setSinks(c, n, turned)
}

// eachSink visits the entries of the first n positions. They lie in the first n slots,
// until a window drops them and other entries take their place.
func eachSink(c *cache.Cache, n int, visit func(head, slot, position int)) {
	for head, h := range c.Heads {
		for slot, position := range h.Positions[:min(n, len(h.Positions))] {
			if int(position) < n {
				visit(head, slot, int(position))
			}
		}
	}
}

// setSinks overwrites the keys of the first n positions from keys[head][position].
func (l *Lane) setSinks(c *cache.Cache, n int, keys []float32) error {
	if !l.Env.Config.Windowed() {
		return c.SetKeys(n, keys)
	}
	present, err := c.ReadAll(backend.Keys)
	if err != nil {
		return err
	}
	size := l.Env.Config.HeadSize
	bySlot := make([]float32, len(keys))
	for head, h := range c.Heads {
		if len(h.Pages) < cache.Pages(n) {
			return experiment.Invalidf("policy %s: a sliding window has left a head with fewer entries than the %d sinks to renumber; lower sinks", l.Label, n)
		}
		copy(bySlot[head*n*size:][:n*size], present[head])
	}
	eachSink(c, n, func(head, slot, position int) {
		copy(bySlot[(head*n+slot)*size:][:size], keys[(head*n+position)*size:])
	})
	return c.SetKeys(n, bySlot)
}

// rewindSinks turns the sinks for a cache that has lost every position from next on.
func (l *Lane) rewindSinks(c *cache.Cache, next int) error {
	n, size := l.stages[0].Sinks, l.Env.Config.HeadSize
	if next >= n {
		return l.renumber(&View{Cache: c, Fed: next})
	}
	// Some sinks will be written anew, so the rest go back to where they stood.
	var first []float32
	for head := range slices.Chunk(l.sinks, n*size) {
		first = append(first, head[:next*size]...)
	}
	l.sinks = nil
	return l.setSinks(c, next, first)
}
