package evict

import (
	"cmp"
	"math/bits"
	"slices"

	"kvlab/engine/policy/column"
)

// ranked is one head's entries, oldest first, with their scores.
type ranked struct {
	position  []int32
	score     []float32
	protected []bool
}

// meanOf averages the scores of heads that hold the same positions, into the first.
func meanOf(heads []ranked) ranked {
	mean := heads[0]
	for _, h := range heads[1:] {
		for i, score := range h.score {
			mean.score[i] += score
		}
	}
	for i := range mean.score {
		mean.score[i] /= float32(len(heads))
	}
	return mean
}

// hasNaN reports whether any entry that may be evicted has no score.
func (r ranked) hasNaN() bool {
	for i, score := range r.score {
		if score != score && !r.protected[i] {
			return true
		}
	}
	return false
}

// grain says what is evicted at once: aligned blocks of so many positions, once the
// newest position has reached their end.
type grain struct {
	block  int
	newest int32
}

// unit is what is evicted at once: one entry, or a block of them.
type unit struct {
	score             float32
	position          int32
	head, first, size int32
}

// byWorth puts the first to go first: lower scores, then older positions, then higher heads.
func byWorth(a, b unit) int {
	if a.score != b.score {
		return cmp.Compare(a.score, b.score)
	}
	if a.position != b.position {
		return int(a.position - b.position)
	}
	return int(b.head - a.head)
}

// units lists what may be evicted. A block that is still being filled, or that
// holds a protected entry, stays.
func (r ranked) units(head int, g grain) []unit {
	units := make([]unit, 0, len(r.position)/g.block+1)
	size := int32(g.block)
	var end int
	for first := 0; first < len(r.position); first = end {
		start := r.position[first] - r.position[first]%size
		for end = first + 1; end < len(r.position) && r.position[end]-start < size; {
			end++
		}
		if g.newest-start >= size-1 && !slices.Contains(r.protected[first:end], true) {
			mean := float32(column.Sum(r.score[first:end]) / float64(end-first))
			units = append(units, unit{mean, start, int32(head), int32(first), int32(end - first)})
		}
	}
	return units
}

// front brings to the front the units that go first, enough of them for n entries.
// Single entries are only partitioned, as their order does not matter.
func front(units []unit, n, block int) []unit {
	rest := units
	// The rounds are limited, so that bad pivots cost no more than a sort.
	for rounds := 2 * bits.Len(uint(len(units))); block == 1 && rounds > 0; rounds-- {
		if n <= 0 || n >= len(rest) {
			return units
		}
		last, lower := len(rest)-1, 0
		rest[last/2], rest[last] = rest[last], rest[last/2]
		for i, pivot := 0, rest[last]; i < last; i++ {
			if byWorth(rest[i], pivot) < 0 {
				rest[lower], rest[i] = rest[i], rest[lower]
				lower++
			}
		}
		rest[lower], rest[last] = rest[last], rest[lower]
		if n <= lower {
			rest = rest[:lower]
		} else {
			rest, n = rest[lower+1:], n-lower-1
		}
	}
	slices.SortFunc(rest, byWorth)
	return units
}

// lowest is the first entry to go, or -1 if all are protected.
func (r ranked) lowest() int {
	best, least := -1, float32(0)
	for i, score := range r.score {
		if (score < least || best < 0) && !r.protected[i] {
			best, least = i, score
		}
	}
	return best
}

// keepBest appends to drop the entries that must go for the head to hold at most keep.
func (r ranked) keepBest(drop []int32, keep int, g grain) []int32 {
	excess := len(r.position) - keep
	switch {
	case excess <= 0:
		return drop
	case excess == 1 && g.block == 1:
		if i := r.lowest(); i >= 0 {
			drop = append(drop, int32(i))
		}
		return drop
	}
	drops := [][]int32{drop}
	take(drops, enough(front(r.units(0, g), excess, g.block), excess))
	return drops[0]
}

// dropBelow adds to drop the entries that score below a threshold, but leaves the head its best.
func (r ranked) dropBelow(drop []int32, threshold float32, g grain) []int32 {
	low := slices.DeleteFunc(r.units(0, g), func(u unit) bool {
		_, goes := slices.BinarySearch(drop, u.first)
		return goes || u.score >= threshold
	})
	left := len(r.position) - len(drop)
	for _, u := range low {
		left -= int(u.size)
	}
	if left == 0 && len(low) > 0 {
		slices.SortFunc(low, byWorth)
		low = low[:len(low)-1]
	}
	drops := [][]int32{drop}
	take(drops, low)
	return drops[0]
}

// enough is the first units, as few as hold n entries.
func enough(units []unit, n int) []unit {
	for i, u := range units {
		if n <= 0 {
			return units[:i]
		}
		n -= int(u.size)
	}
	return units
}

// take adds the entries of some units to their heads' lists, and sorts those.
func take(drops [][]int32, units []unit) {
	for _, u := range units {
		for i := range u.size {
			drops[u.head] = append(drops[u.head], u.first+i)
		}
	}
	for _, drop := range drops {
		slices.Sort(drop)
	}
}
