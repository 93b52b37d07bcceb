package resolve

import (
	"slices"
	"sort"
)

// Spans is a set of positions: ascending, separate ranges [start, end).
type Spans [][2]int32

// With returns the set with one more range. It leaves s as it is.
func (s Spans) With(start, end int) Spans {
	return Merge(append(slices.Clip(s), [2]int32{int32(start), int32(end)})...)
}

// Merge returns the set of the positions in any of the ranges, in whatever order they come.
func Merge(ranges ...[2]int32) Spans {
	ranges = slices.Clone(ranges)
	slices.SortFunc(ranges, func(a, b [2]int32) int { return int(a[0]) - int(b[0]) })
	var s Spans
	for _, r := range ranges {
		if last := len(s) - 1; last >= 0 && r[0] <= s[last][1] {
			s[last][1] = max(s[last][1], r[1])
		} else if r[0] < r[1] {
			s = append(s, r)
		}
	}
	return s
}

// Count is the number of positions.
func (s Spans) Count() (n int) {
	for _, span := range s {
		n += int(span[1] - span[0])
	}
	return n
}

// Before returns the part of the set below a position.
func (s Spans) Before(end int) Spans {
	clipped := slices.Clone(s)
	for i := range clipped {
		clipped[i][1] = min(clipped[i][1], int32(end))
	}
	return Merge(clipped...)
}

// Outside returns the positions below end that are not in the set.
func (s Spans) Outside(end int) (rest Spans) {
	from := int32(0)
	for _, span := range append(s.Before(end), [2]int32{int32(end), int32(end)}) {
		if from < span[0] {
			rest = append(rest, [2]int32{from, span[0]})
		}
		from = span[1]
	}
	return rest
}

// Mark sets marks[i] for each of the ascending positions that is in the set.
func (s Spans) Mark(positions []int32, marks []bool) {
	for _, span := range s {
		i, _ := slices.BinarySearch(positions, span[0])
		for ; i < len(positions) && positions[i] < span[1]; i++ {
			marks[i] = true
		}
	}
}

// Has reports whether a position is in the set.
func (s Spans) Has(position int32) bool {
	i := sort.Search(len(s), func(i int) bool { return s[i][1] > position })
	return i < len(s) && s[i][0] <= position
}
