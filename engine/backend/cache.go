package backend

// PageSize is the number of entries in a page.
const PageSize = 16

// Page names a page among those of its Type. Numbers are small and reused.
type Page int32

// PagePair is one page to copy.
type PagePair struct{ From, To Page }

// Move is one entry to copy within Cache.Heads[Head].
type Move struct{ Head, From, To int32 }

// Type is how K and V are stored.
//
// Q8 and Q4 split a vector into groups of min(32, head size) values. A group has
// one f16 scale, its largest magnitude divided by 127 or 7, and each value is the
// nearest whole multiple of that rounded scale within ±127 or ±7, ties to even.
type Type uint8

// The types of cache, widest first up to Q4.
const (
	F32 Type = iota
	F16
	Q8
	Q4
	// FP8 is the e4m3 of ToFP8, with no scale. It needs FeatureFP8.
	FP8
)

func (t Type) String() string { return [...]string{"f32", "f16", "q8", "q4", "fp8"}[t] }

// EntryBytes is the size of one key and one value, scales included.
func (t Type) EntryBytes(headSize int) int {
	scales := 2 * ((headSize + 31) / 32)
	return 2 * [...]int{4 * headSize, 2 * headSize, headSize + scales, headSize/2 + scales, headSize}[t]
}

// Cache is one sequence's keys, values and signals. A back end writes Device only.
type Cache struct {
	// Type, Exact, Signals and Long never change.
	Type Type
	// Exact asks for f32 in all arithmetic, whatever the Type.
	Exact   bool
	Signals Signals
	// Heads is indexed by layer*KVHeads + kvHead. Heads may differ in length.
	Heads []Head
	// Device holds the back end's columns and queries. It starts as nil.
	Device any
	// Long chooses Config.LongRotations.
	Long bool
	// Cut is a range [start, end) of positions that were never fed. A layer's window
	// reaches over it as if it were not there.
	Cut [2]int32
}

// Oldest is the earliest position that the query at a position sees through a
// layer's window. It is 0 if there is no window.
func (c *Cache) Oldest(position int32, window int) int32 {
	if window == 0 {
		return 0
	}
	oldest := position - int32(window) + 1
	if position >= c.Cut[1] && oldest < c.Cut[1] {
		oldest -= c.Cut[1] - c.Cut[0]
	}
	return max(oldest, 0)
}

// Head is a page table. Its slots are filled from 0 with no holes, in no
// particular order of position.
type Head struct {
	// Pages[slot/PageSize] holds a slot. Other caches may read the same page.
	Pages []Page
	// Positions gives the position of the entry in each slot.
	Positions []int32
}

// Signals says which running numbers a cache keeps. The attention of an entry is
// the mean of the probabilities that the query heads of its group give it.
type Signals struct {
	// Last and Sum keep the columns of the same names.
	Last, Sum bool
	// Threshold, if positive, keeps LastActive and MaxGap. An entry that a prefill
	// appends starts with both at 0, and a prefill updates neither. One appended at
	// decode step t starts with LastActive t-1. Then, for each entry whose attention
	// reaches Threshold, MaxGap = max(MaxGap, t-LastActive) and LastActive = t.
	Threshold float32
	// BornActive starts the entry of decode step t with LastActive t.
	BornActive bool
	// Queries is how many of the newest queries, normed and rotated, are kept.
	Queries int
}

// Column is something that Read gives for each slot.
type Column uint8

const (
	// Last is the attention from the newest query.
	Last Column = iota
	// Sum is the attention from all queries, added one query at a time in order.
	Sum
	// LastActive is the last step at which the attention reached the threshold.
	LastActive
	// MaxGap is the longest interval between such steps.
	MaxGap
	// KeyNorm is the length of the stored key. It needs no signal, nor do those below.
	KeyNorm
	// ValueNorm is the length of the stored value.
	ValueNorm
	// Keys is the stored key: HeadSize values a slot.
	Keys
)

// Window asks about the newest len(Positions) queries, which a cache has kept.
// A query sees the resident entries from position Oldest to its own, as far as the
// layer's window lets it; one that sees none gives no attention.
type Window struct {
	Kind WindowKind
	// Positions are those of the queries, oldest first.
	Positions []int32
	// Weights has one factor for each query, for WeightedAttention.
	Weights []float32
	// Oldest is 0 in a layer without a window.
	Oldest int32
}

// WindowKind sets what ReadWindow writes to dst[kvHead].
type WindowKind uint8

const (
	// WeightedAttention is [query head of the group][slot]: the weighted sum of probabilities.
	WeightedAttention WindowKind = iota
	// GroupAttention is [query][slot]: the group's mean probability, 0 where unseen.
	GroupAttention
	// GroupLogits is [query][slot]: the group's largest scaled logit, with no mask.
	GroupLogits
)
