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
	if err := checkQueries(c, len(p.Positions)); err != nil {
		return err
	}
	m.stateOf(c)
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

// peaks gives, for each slot of an excerpt, its largest probability from one task's queries.
func (w *worker) peaks(c *backend.Cache, layer, kv int, e *excerpt, queries []int32, from int) []float32 {
	state, window, n := w.stateOf(c), w.Block(layer).Window, len(e.positions)
	peaks := make([]float32, n)
	for end := min(from+peakQueries, len(queries)); from < end && n > 0; from += w.tileTokens() {
		count := min(w.tileTokens(), end-from)
		tile := shape(&w.queries, count*w.group, w.HeadSize)
		for i := range count {
			w.gather(tile, i, w.query(c, state, layer, state.fed-len(queries)+from+i), kv)
		}
		scores := shape(&w.scores, tile.Count, n)
		w.score(scores, tile, c.Type, e.pages)
		for i, position := range queries[from:][:count] {
			group := scores.Slice(i*w.group, (i+1)*w.group)
			if hide(group, e.positions, c.Oldest(position, window), position) < n {
				raiseToProbabilities(peaks, group)
			}
		}
	}
	return peaks
}

// raiseToProbabilities raises each peak to its probability in any row of scores.
func raiseToProbabilities(peaks []float32, scores kernel.Rows) {
	for r := range scores.Count {
		row := scores.Row(r)[:len(peaks)]
		share := 1 / exponentiate(row, len(row), len(row)).total
		for i, weight := range row {
			if p := weight * share; !(p <= peaks[i]) {
				peaks[i] = p
			}
		}
	}
}
