package evict

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
)

// contest is heads that compete for slots.
type contest struct {
	heads []ranked
	grain
	// entries, and pages unless it is 0, are what the heads may keep in all.
	entries, pages int
	// sure is how many of its own best entries each head keeps.
	sure int
}

// pagesIn is the number of whole pages in so many entries.
func pagesIn(entries int) int { return entries / backend.PageSize }

// losers lists, for each head, the entries that go.
func (c contest) losers() [][]int32 {
	var open []unit
	excess := -c.entries
	for head, h := range c.heads {
		left := len(h.position)
		excess += left
		for _, u := range front(h.units(head, c.grain), left-c.sure, c.block) {
			if left <= c.sure || left == int(u.size) {
				break
			}
			open, left = append(open, u), left-int(u.size)
		}
	}
	drops := make([][]int32, len(c.heads))
	if c.pages == 0 {
		take(drops, enough(front(open, excess, c.block), excess))
	} else {
		take(drops, c.freePages(open, excess))
	}
	return drops
}

// freePages picks the units that go for the heads to fit in their pages, and lose so many entries.
func (c contest) freePages(open []unit, excess int) []unit {
	slices.SortFunc(open, byWorth)
	left, pages := make([]int, len(c.heads)), 0
	for head, h := range c.heads {
		left[head] = len(h.position)
		pages += cache.Pages(left[head])
	}
	n := 0
	for ; n < len(open) && (excess > 0 || pages > c.pages); n++ {
		head, size := open[n].head, int(open[n].size)
		pages -= cache.Pages(left[head]) - cache.Pages(left[head]-size)
		left[head], excess = left[head]-size, excess-size
	}
	// A page costs the same when it is not full, so each head takes back the best that fit.
	var gone []unit
	for _, u := range slices.Backward(open[:n]) {
		size := int(u.size)
		if excess+size <= 0 && cache.Pages(left[u.head]+size) == cache.Pages(left[u.head]) {
			left[u.head], excess = left[u.head]+size, excess+size
		} else {
			gone = append(gone, u)
		}
	}
	return gone
}
