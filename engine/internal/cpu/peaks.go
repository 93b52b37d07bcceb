package cpu

import (
	"math"
	"slices"
	"sync"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
)

// peakQueries is how many queries one task of ReadPeaks takes.
const peakQueries = 64

// outside stands for the position of a slot that no query sees.
const outside = math.MaxInt32

// excerpt is the pages of a head that hold any entry within some spans.
type excerpt struct {
	pages []backend.Page
	// firstSlots has each page's first slot in the head.
	firstSlots []int
	// positions has a position, or outside, for every slot of the pages.
	positions []int32
}

func excerptOf(head *backend.Head, spans [][2]int32) (e excerpt) {
	for first := 0; first < len(head.Positions); first += pageSize {
		positions, wanted := slices.Repeat([]int32{outside}, pageSize), false
		for i, p := range head.Positions[first:min(first+pageSize, len(head.Positions))] {
			if slices.ContainsFunc(spans, func(span [2]int32) bool { return span[0] <= p && p < span[1] }) {
				positions[i], wanted = p, true
			}
		}
		if wanted {
			e.pages = append(e.pages, head.Pages[first/pageSize])
			e.firstSlots = append(e.firstSlots, first)
			e.positions = append(e.positions, positions...)
		}
	}
	return e
}

func (m *model) ReadPeaks(c *backend.Cache, layer int, p backend.Peaks, dst [][]float32) error {
	if err := m.readyQueries(c, len(p.Positions)); err != nil {
		return err
	}
	excerpts := make([]excerpt, m.KVHeads)
	for kv := range excerpts {
		head := &c.Heads[layer*m.KVHeads+kv]
		excerpts[kv] = excerptOf(head, p.Spans)
		clear(dst[kv][:len(head.Positions)])
	}
	// A maximum does not depend on the order in which tasks add to it.
	var adding sync.Mutex
	m.team.run(m.KVHeads*ceilDiv(len(p.Positions), peakQueries), func(w *worker, task int) {
		kv, from := task%m.KVHeads, task/m.KVHeads*peakQueries
		e := &excerpts[kv]
		peaks := w.peaks(c, layer, kv, e, p.Positions, from)
		adding.Lock()
		defer adding.Unlock()
		for i, peak := range peaks {
			if e.positions[i] != outside {
				slot := e.firstSlots[i/pageSize] + i%pageSize
				dst[kv][slot] = max(dst[kv][slot], peak)
			}
		}
	})
	return nil
}

// peaks gives, for the first slots of an excerpt, their largest probabilities from one task's queries.
func (w *worker) peaks(c *backend.Cache, layer, kv int, e *excerpt, all []int32, from int) []float32 {
	state, window := w.stateOf(c), w.Block(layer).Window
	queries := all[from:min(from+peakQueries, len(all))]
	first, last := slices.Min(queries), slices.Max(queries)

	// The last pages may come after every query, and most other slots are seen by all.
	n := len(e.positions)
	for n > 0 && slices.Min(e.positions[n-pageSize:n]) > last {
		n -= pageSize
	}
	var doubtful []int
	for slot, p := range e.positions[:n] {
		if p > first || p < c.Oldest(last, window) {
			doubtful = append(doubtful, slot)
		}
	}

	peaks := make([]float32, n)
	for at := 0; at < len(queries) && n > 0; at += w.tileTokens() {
		count := min(w.tileTokens(), len(queries)-at)
		tile := shape(&w.queries, count*w.group, w.HeadSize)
		for i := range count {
			w.gather(tile, i, w.query(c, state, layer, state.fed-len(all)+from+at+i), kv)
		}
		scores := shape(&w.scores, tile.Count, n)
		w.score(scores, tile, c.Type, e.pages[:n/pageSize])
		for r := range scores.Count {
			position := queries[at+r/w.group]
			probabilities(scores.Row(r)[:n], e.positions, doubtful, c.Oldest(position, window), position)
		}
		raise(peaks, scores)
	}
	return peaks
}

// probabilities takes the softmax of a row over a range of positions, outside which only the doubtful slots can lie.
func probabilities(row []float32, positions []int32, doubtful []int, oldest, newest int32) {
	seen := len(row)
	for _, slot := range doubtful {
		if p := positions[slot]; p < oldest || p > newest {
			row[slot] = minusInfinity
			seen--
		}
	}
	if seen == 0 {
		clear(row)
		return
	}
	kernel.Scale(row, row, 1/exponentiate(row, len(row), len(row)).total)
}

// raise lifts each peak to its largest value in any row. Probabilities order as their
// bits do, with NaN above them all, and whole numbers compare without a branch.
func raise(peaks []float32, rows kernel.Rows) {
	top := kernel.View[uint32](peaks)
	row := func(r int) []uint32 { return kernel.View[uint32](rows.Row(min(r, rows.Count-1))) }
	for r := 0; r < rows.Count; r += 4 {
		a, b, c, d := row(r)[:len(top)], row(r + 1)[:len(top)], row(r + 2)[:len(top)], row(r + 3)[:len(top)]
		for i := range top {
			top[i] = max(top[i], a[i], b[i], c[i], d[i])
		}
	}
}
