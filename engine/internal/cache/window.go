package cache

import (
	"slices"

	"kvlab/engine/backend"
)

// An entry leaves a layer's window in two moves. Hide takes it out of Sorted and Order,
// which is all that policies see, and can be undone. Expire frees its slot.

func (c *Cache) window(head int) int { return c.pool.Config.Block(head / c.pool.Config.KVHeads).Window }

// OldestIn is the earliest position that a layer shows the query at a position.
func (c *Cache) OldestIn(layer, position int) int32 {
	return c.Oldest(int32(position), c.pool.Config.Block(layer).Window)
}

// unseen counts a head's entries that no query from a position on can see.
func (c *Cache) unseen(head, position int) int {
	n, _ := slices.BinarySearch(c.sorted[head], c.Oldest(int32(position), c.window(head)))
	return n
}

// Hide hides just the entries that no query from a position on can see.
func (c *Cache) Hide(position int) {
	for head := range c.hidden {
		c.hidden[head] = c.unseen(head, position)
	}
}

// Hidden counts a head's hidden entries, which are its oldest.
func (c *Cache) Hidden(head int) int { return c.hidden[head] }

// Expiring lists, for each head, the positions that no query from a position on can
// see. It is nil if there are none, and lasts until the cache next changes.
func (c *Cache) Expiring(position int) (positions [][]int32) {
	for head := range c.Heads {
		n := c.unseen(head, position)
		if n == 0 {
			continue
		}
		if positions == nil {
			positions = make([][]int32, len(c.Heads))
		}
		positions[head] = c.sorted[head][:n]
	}
	return positions
}

// Expire frees the entries that Expiring listed, which must be hidden.
func (c *Cache) Expire(positions [][]int32) error {
	drop := make([][]int32, len(positions))
	for head, gone := range positions {
		for i := range gone {
			drop[head] = append(drop[head], int32(i))
		}
		c.hidden[head] -= len(gone)
	}
	return c.remove(drop)
}

// ReadByPosition returns a column of one layer: for each KV head, its values by
// position up to its newest entry, with 0 for the positions that it lacks.
func (c *Cache) ReadByPosition(layer int, col backend.Column) ([][]float32, error) {
	heads, err := c.Read(layer, col)
	if err != nil {
		return nil, err
	}
	for k, bySlot := range heads {
		positions := c.Heads[layer*len(heads)+k].Positions
		if len(positions) == 0 {
			continue
		}
		heads[k] = make([]float32, slices.Max(positions)+1)
		for slot, position := range positions {
			heads[k][position] = bySlot[slot]
		}
	}
	return heads, nil
}

// snapshot copies the page tables of the heads that have a window. The others are left empty.
func (c *Cache) snapshot() []backend.Head {
	heads := make([]backend.Head, len(c.Heads))
	for head, h := range c.Heads {
		if c.window(head) > 0 {
			heads[head] = backend.Head{Pages: slices.Clone(h.Pages), Positions: slices.Clone(h.Positions)}
		}
	}
	return heads
}

// restore gives an empty head the page table of a snapshot.
func (c *Cache) restore(head int, from backend.Head) {
	c.Heads[head] = backend.Head{Pages: slices.Clone(from.Pages), Positions: slices.Clone(from.Positions)}
	c.sorted[head] = slices.Sorted(slices.Values(from.Positions))
	c.order[head] = make([]int32, len(from.Positions))
	for slot, position := range from.Positions {
		rank, _ := slices.BinarySearch(c.sorted[head], position)
		c.order[head][rank] = int32(slot)
	}
}
