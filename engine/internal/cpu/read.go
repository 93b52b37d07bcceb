package cpu

import (
	"math"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
)

// reading holds the arguments of Read or ReadWindow for their tasks, one a KV head.
type reading struct {
	cache  *backend.Cache
	layer  int
	column backend.Column
	window backend.Window
	dst    [][]float32
}

func (m *model) read(r reading, task func(*worker, int)) {
	m.reading = r
	m.team.run(m.KVHeads, task)
	m.reading = reading{}
}

func (m *model) Read(c *backend.Cache, layer int, col backend.Column, dst [][]float32) error {
	if col > backend.MaxGap {
		m.read(reading{cache: c, layer: layer, column: col, dst: dst}, (*worker).readPages)
		return nil
	}
	if !keeps(c.Signals, col) {
		return notKept(col)
	}
	for kv := range m.KVHeads {
		head := layer*m.KVHeads + kv
		n := len(c.Heads[head].Positions)
		copy(dst[kv][:n], m.stateOf(c).heads[head][col][:n])
	}
	return nil
}

func (w *worker) readPages(kv int) {
	r := &w.reading
	head := &r.cache.Heads[r.layer*w.KVHeads+kv]
	for first := 0; first < len(head.Positions); first += pageSize {
		n := min(pageSize, len(head.Positions)-first)
		values, keys := w.planes(r.cache.Type, head.Pages[first/pageSize])
		switch r.column {
		case backend.Keys:
			copy(r.dst[kv][first*w.HeadSize:][:n*w.HeadSize], w.vectors(keys))
		case backend.KeyNorm:
			w.norms(r.dst[kv][first:][:n], keys)
		default:
			w.norms(r.dst[kv][first:][:n], values)
		}
	}
}

func (w *worker) norms(dst []float32, p plane) {
	vectors := w.vectors(p)
	for slot := range dst {
		v := vectors[slot*p.size:][:p.size]
		dst[slot] = float32(math.Sqrt(float64(kernel.Dot(v, v))))
	}
}

func (m *model) ReadWindow(c *backend.Cache, layer int, w backend.Window, dst [][]float32) error {
	if err := m.readyQueries(c, len(w.Positions)); err != nil {
		return err
	}
	m.read(reading{cache: c, layer: layer, window: w, dst: dst}, (*worker).readWindow)
	return nil
}

func (w *worker) readWindow(kv int) {
	r := &w.reading
	head, state := &r.cache.Heads[r.layer*w.KVHeads+kv], w.stateOf(r.cache)
	n, queries := len(head.Positions), len(r.window.Positions)
	if r.window.Kind == backend.WeightedAttention {
		clear(r.dst[kv][:w.group*n])
	}
	for from := 0; from < queries && n > 0; from += w.tileTokens() {
		count := min(w.tileTokens(), queries-from)
		tile := shape(&w.queries, count*w.group, w.HeadSize)
		for i := range count {
			w.gather(tile, i, w.query(r.cache, state, r.layer, state.fed-queries+from+i), kv)
		}
		scores := shape(&w.scores, tile.Count, n)
		w.score(scores, tile, r.cache.Type, head.Pages[:ceilDiv(n, pageSize)])
		for i := range count {
			w.foldQuery(r.dst[kv], from+i, scores.Slice(i*w.group, (i+1)*w.group), head.Positions)
		}
	}
}

// foldQuery adds what one query of the window gives to the result.
func (w *worker) foldQuery(dst []float32, query int, scores kernel.Rows, positions []int32) {
	window, n := &w.reading.window, len(positions)
	if window.Kind == backend.GroupLogits {
		dst = dst[query*n:][:n]
		copy(dst, scores.Row(0))
		for g := 1; g < w.group; g++ {
			for slot, logit := range scores.Row(g)[:n] {
				dst[slot] = max(dst[slot], logit)
			}
		}
		return
	}
	if window.Kind == backend.GroupAttention {
		clear(dst[query*n:][:n])
	}
	oldest := max(window.Oldest, w.reading.cache.Oldest(window.Positions[query], w.blocks[w.reading.layer].Window))
	if hide(scores, positions, oldest, window.Positions[query]) == n {
		return
	}
	for g := range w.group {
		row := scores.Row(g)
		total := exponentiate(row, n, n).total
		if window.Kind == backend.GroupAttention {
			kernel.AddScaled(dst[query*n:], row[:n], 1/(total*float32(w.group)))
		} else {
			kernel.AddScaled(dst[g*n:], row[:n], window.Weights[query]/total)
		}
	}
}

// hide masks the entries outside a range of positions, and counts them.
func hide(scores kernel.Rows, positions []int32, oldest, newest int32) (hidden int) {
	for slot, p := range positions {
		if oldest <= p && p <= newest {
			continue
		}
		hidden++
		for g := range scores.Count {
			scores.Row(g)[slot] = minusInfinity
		}
	}
	return hidden
}
