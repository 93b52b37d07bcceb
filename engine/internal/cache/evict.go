package cache

import (
	"slices"

	"kvlab/engine/backend"
)

// Evict removes entries. drop[head] lists them in ascending order, as indices
// into Sorted(head). Entries from the tail fill the holes, so a head stays dense
// and returns the pages that it no longer needs.
func (c *Cache) Evict(drop [][]int32) error { return c.remove(c.AmongAll(drop)) }

// AmongAll turns indices into Sorted into indices among all of a head's entries, the hidden included.
func (c *Cache) AmongAll(drop [][]int32) [][]int32 {
	if slices.Max(c.hidden) == 0 {
		return drop
	}
	all := make([][]int32, len(drop))
	for head, gone := range drop {
		for _, i := range gone {
			all[head] = append(all[head], i+int32(c.hidden[head]))
		}
	}
	return all
}

func (c *Cache) remove(drop [][]int32) error {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.moves = c.moves[:0]
	for head, gone := range drop {
		if err := c.planMoves(head, gone); err != nil {
			return err
		}
	}
	if err := c.flushCopies(); err != nil {
		return err
	}
	if len(c.moves) > 0 {
		if err := c.pool.Device.Move(&c.Cache, c.moves); err != nil {
			return err
		}
	}
	for _, m := range c.moves {
		positions := c.Heads[m.Head].Positions
		positions[m.To] = positions[m.From]
	}
	for head := range drop {
		h, n := &c.Heads[head], len(c.order[head])
		c.pool.release(c.Type, h.Pages[Pages(n):]...)
		h.Pages, h.Positions = h.Pages[:Pages(n)], h.Positions[:n]
	}
	return nil
}

func (c *Cache) planMoves(head int, gone []int32) error {
	left := int32(len(c.order[head]) - len(gone))
	c.holes = c.holes[:0]
	for _, i := range gone {
		if slot := c.order[head][i]; slot < left {
			c.holes = append(c.holes, slot)
		}
	}
	c.order[head] = Without(c.order[head], gone, 1)
	c.sorted[head] = Without(c.sorted[head], gone, 1)

	// The tail usually holds the newest entries, so search from that end.
	order := c.order[head]
	for i, open := len(order)-1, len(c.holes); open > 0; i-- {
		if order[i] < left {
			continue
		}
		open--
		if err := c.own(&c.Heads[head], int(c.holes[open])); err != nil {
			return err
		}
		c.moves = append(c.moves, backend.Move{Head: int32(head), From: order[i], To: c.holes[open]})
		order[i] = c.holes[open]
	}
	return nil
}

// Without deletes, in place, the rows of the given width at ascending indices.
func Without[T any](rows []T, gone []int32, width int) []T {
	if len(gone) == 0 {
		return rows
	}
	n := int(gone[0]) * width
	for k, i := range gone {
		end := len(rows)
		if k+1 < len(gone) {
			end = int(gone[k+1]) * width
		}
		n += copy(rows[n:], rows[int(i+1)*width:end])
	}
	return rows[:n]
}
