package backend

// A Model may implement any of the interfaces in this file. The engine refuses a
// policy that needs one which the Model lacks.

// VectorReader gives the values and queries that Read cannot.
type VectorReader interface {
	// ReadValues copies the stored values of one layer into dst[kvHead]: HeadSize
	// numbers a slot.
	ReadValues(c *Cache, layer int, dst [][]float32) error
	// ReadQueries copies one layer's newest n queries, which the cache has kept, into
	// dst as [query][head][HeadSize], oldest first. They are normed and rotated, and
	// not yet multiplied by the scale of the logits.
	ReadQueries(c *Cache, layer, n int, dst []float32) error
}

// Slot names an entry of Cache.Heads[Head].
type Slot struct{ Head, Slot int32 }

// ValueWriter can change stored values, so that an evicted entry can be merged into another.
type ValueWriter interface {
	// SetValues overwrites the value in slots[i] with values[i*HeadSize:], rounded to
	// the cache's type. The slots are distinct, and their pages are not shared.
	SetValues(c *Cache, slots []Slot, values []float32) error
}

// PeakReader finds the most attention that any of the newest queries pays each entry.
type PeakReader interface {
	// ReadPeaks writes to dst[kvHead], by slot, the largest probability that any query
	// head of the group gives the entry in any of the queries: 0 where none sees it.
	ReadPeaks(c *Cache, layer int, p Peaks, dst [][]float32) error
}

// Peaks asks about the newest len(Positions) queries, which a cache has kept. Each
// takes its softmax over the resident entries that lie in Spans, from the position
// that Cache.Oldest gives for it and the layer's window, up to its own.
type Peaks struct {
	// Positions are those of the queries, oldest first.
	Positions []int32
	// Spans are ascending, separate ranges [start, end) of positions.
	Spans [][2]int32
}

// SparseAttender is a Model whose Forward honours Segment.Sparse.
type SparseAttender interface {
	// AttendsSparsely does nothing: having it is the declaration.
	AttendsSparsely()
}

// Sparse makes each query head of a decode step attend to its best pages only, in
// the layers from FirstLayer on that have no sliding window. The zero Sparse is dense.
//
// A page scores the sum over channels c of max(q[c]*min[c], q[c]*max[c]), where min
// and max are over the stored keys in its filled slots, the new token's included. A
// tie goes to the later page. In the signals, an entry that a query head passes
// over has a probability of 0 from it.
//
// In those layers the cache has never been through Move or SetKeys, so a back end
// may keep each page's bounds between steps. Its heads may have been shortened.
type Sparse struct{ Pages, FirstLayer int }
