package cpu

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
)

func (m *model) AttendsSparsely() {}

// pageBounds has, for each page of a head, the largest value of each channel of its
// keys, and then the smallest.
type pageBounds struct {
	values []float32
	// slots and fed are the head's length and the cache's count of tokens when the
	// bounds were last brought up to date.
	slots, fed int
}

// isSparse reports whether a group's query heads must choose among its pages.
func (m *model) isSparse(g *group) bool {
	sparse, layer := m.pass.segments[g.segment].Sparse, m.pass.layer
	return sparse.Pages > 0 && layer >= sparse.FirstLayer && m.blocks[layer].Window == 0 && ceilDiv(g.slots, pageSize) > sparse.Pages
}

// attendSparsely is the whole attention of a decode step's group.
func (w *worker) attendSparsely(g *group) {
	s := &w.pass.segments[g.segment]
	if g.storesItself {
		w.storeSlots(g, g.held, g.slots)
	}
	pages, bounds := s.Cache.Heads[w.head(g)].Pages, w.updateBounds(g)
	signals := s.Cache.Signals
	recorded := signals.Last || signals.Sum || signals.Threshold > 0
	attention := g.weights.Row(0)[:g.slots]
	if recorded {
		clear(attention)
	}
	for h := g.kv * w.group; h < (g.kv+1)*w.group; h++ {
		query := kernel.Rows{Data: w.pass.qkv[0].Row(s.first)[h*w.HeadSize:], Count: 1, Stride: w.HeadSize}
		best := w.bestPages(query.Row(0), bounds, s.Sparse.Pages)
		w.chosenPages = w.chosenPages[:0]
		for _, page := range best {
			w.chosenPages = append(w.chosenPages, pages[page])
		}
		n := (len(best)-1)*pageSize + min(pageSize, g.slots-best[len(best)-1]*pageSize)

		scores, blended := shape(&w.scores, 1, n), shape(&w.blended, 1, w.HeadSize)
		w.score(scores, query, s.Cache.Type, w.chosenPages)
		total := exponentiate(scores.Row(0), n, n).total
		w.blend(blended, scores, s.Cache.Type, w.chosenPages, n)
		kernel.Scale(w.pass.attended.Row(s.first)[h*w.HeadSize:], blended.Row(0)[:w.HeadSize], 1/total)
		for i := 0; recorded && i < n; i++ {
			attention[best[i/pageSize]*pageSize+i%pageSize] += scores.Data[i] / (total * float32(w.group))
		}
	}
	if recorded {
		s.heads[w.head(g)].record(s.Segment, attention)
	}
}

// updateBounds returns the bounds of all a group's pages. Only the newest page can
// have changed, if the step before brought them up to date.
func (w *worker) updateBounds(g *group) []float32 {
	s, size := &w.pass.segments[g.segment], w.HeadSize
	b, count := &s.bounds[w.head(g)], ceilDiv(g.slots, pageSize)
	first := 0
	if b.slots == g.held && b.fed == s.fed {
		first = g.held / pageSize
	}
	b.values = slices.Grow(b.values[:first*2*size], (count-first)*2*size)[:count*2*size]
	b.slots, b.fed = g.slots, s.fed+1

	w.decoded = grow(w.decoded, pageSize*size)
	for page := first; page < count; page++ {
		_, keys := w.entry(s.Cache, w.head(g), page*pageSize)
		w.widen(w.decoded, keys)
		filled, bounds := min(pageSize, g.slots-page*pageSize), b.values[page*2*size:]
		for c := range size {
			channel := w.decoded[c*pageSize:][:filled]
			bounds[c], bounds[size+c] = slices.Max(channel), slices.Min(channel)
		}
	}
	return b.values
}

// bestPages lists in order the n pages whose keys could score highest. The list lasts until the next call.
func (w *worker) bestPages(query, bounds []float32, n int) []int {
	size := len(query)
	w.spare = grow(w.spare, 2*size+len(bounds)/(2*size))
	// A positive channel of the query meets the largest value, and a negative one the smallest.
	split, scores := w.spare[:2*size], w.spare[2*size:]
	for c, q := range query {
		split[c], split[size+c] = max(q, 0), min(q, 0)
	}
	kernel.Dots(scores, split, bounds)

	least, ties := w.kthLargest(scores, n), n
	for _, score := range scores {
		if score > least {
			ties--
		}
	}
	w.chosen = w.chosen[:0]
	for page, score := range slices.Backward(scores) {
		if score == least {
			ties--
		}
		// A page that scores NaN is taken, so that the NaN reaches the output.
		if passedOver := score < least || score == least && ties < 0; !passedOver {
			w.chosen = append(w.chosen, page)
		}
	}
	slices.Reverse(w.chosen)
	return w.chosen
}

var _ interface {
	backend.VectorReader
	backend.ValueWriter
	backend.PeakReader
	backend.SparseAttender
} = (*model)(nil)
