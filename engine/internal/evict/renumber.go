package evict

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
	"kvlab/engine/policy/column"
)

// renumber turns the sinks to stand right before the oldest other entry. It starts
// from their first keys each time, so that no rounding builds up.
func (l *Lane) renumber(v *View) error {
	config, held := &l.Env.Config, v.Cache.Sorted(0)
	n, size := l.stages[0].Sinks, config.HeadSize
	if n == 0 || len(held) < n {
		return nil
	}
	if l.sinks == nil {
		keys, err := v.Cache.ReadAll(backend.Keys)
		if err != nil {
			return err
		}
		for _, head := range keys {
			l.sinks = append(l.sinks, head[:n*size]...)
		}
	}
	next := v.Fed
	if len(held) > n {
		next = int(held[n])
	}
	turned, each := slices.Clone(l.sinks), config.KVHeads*n*size
	for layer := range config.Layers {
		rotation := config.Rotation(layer, v.Cache.Long)
		rotation.Amplitude = 1 // the keys have it already
		turn := column.TurnAt(rotation, next-n)
		for key := range slices.Chunk(turned[layer*each:][:each], size) {
			turn.Apply(key, key)
		}
	}
	return v.Cache.SetKeys(n, turned)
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
	return c.SetKeys(next, first)
}
