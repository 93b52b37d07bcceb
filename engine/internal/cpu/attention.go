package cpu

import (
	"math"
	"sync/atomic"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
)

const (
	// blockSlots is how much of a head one task of a decode step attends to. It is
	// part of the numerics.
	blockSlots = 512
	blockPages = blockSlots / pageSize
	// storeSlots is how many new entries one task writes. It is whole pages, as
	// neighbouring four-bit codes share a byte.
	storeSlots = 2 * pageSize
	// tileQueries is about how many query vectors a prefill task takes, reading
	// each key and value once for them all.
	tileQueries = 24
)

var minusInfinity = float32(math.Inf(-1))

// group is one KV head of one segment in the layer in hand, with its query heads.
type group struct {
	segment, kv int
	// slots is the head's length, and held its length before the segment.
	slots, held int
	// storesItself marks a decode step of one block, whose task also stores the new entry.
	storesItself bool
	// progress counts a decode step's finished blocks, or the tokens of a prefill
	// that have been added to Sum.
	progress atomic.Int64
	// A decode step's blocks leave their results here: weights is [query head][slot],
	// and partials is [block][query head] of a blend followed by its mass.
	weights, partials kernel.Rows
}

// span is a task: some new slots of a group, or one block of its slots to attend to.
type span struct {
	group, from, to int
	// Other groups may follow with the same block, whose first pages are shared.
	followers, lastFollower, shared int
}

// mass says how a row of scores was exponentiated.
type mass struct{ top, total float32 }

func (m *model) tileTokens() int { return max(1, tileQueries/m.group) }

// attend stores the layer's new keys and values and fills pass.attended.
func (m *model) attend() {
	p := &m.pass
	m.planGroups()
	m.planStores()
	m.team.run(len(p.spans), (*worker).storeEntries)

	m.planSpans()
	p.nextSpan.Store(0)
	m.team.run(min(len(p.spans), len(m.team.workers)), (*worker).attendSpans)
}

// planGroups puts the segments of one KV head side by side, as they may share pages.
func (m *model) planGroups() {
	p := &m.pass
	p.groups = grow(p.groups, len(p.segments)*m.KVHeads)
	used := 0
	claim := func(count, width int) kernel.Rows {
		rows := kernel.Rows{Count: count, Stride: kernel.Padded(width)}
		if used+count*rows.Stride > len(p.arena) {
			p.arena, used = make([]float32, 2*(len(p.arena)+count*rows.Stride)), 0
		}
		rows.Data = p.arena[used:][:count*rows.Stride]
		used += len(rows.Data)
		return rows
	}
	for i := range p.groups {
		g := &p.groups[i]
		*g = group{segment: i % len(p.segments), kv: i / len(p.segments)}
		s := &p.segments[g.segment]
		g.slots = len(s.Cache.Heads[m.head(g)].Positions)
		g.held = g.slots - len(s.Tokens)
		if s.Step != 0 {
			g.storesItself = g.slots <= blockSlots
			g.weights = claim(m.group, g.slots)
			g.partials = claim(ceilDiv(g.slots, blockSlots)*m.group, kernel.Padded(m.HeadSize)+2)
		}
	}
}

func (m *model) head(g *group) int { return m.pass.layer*m.KVHeads + g.kv }

// planStores follows the order of the rows, so that a thread mostly gets those
// that it has just computed.
func (m *model) planStores() {
	p := &m.pass
	p.spans = p.spans[:0]
	for i := range p.segments {
		for piece := range ceilDiv(len(p.segments[i].Tokens), storeSlots) + 1 {
			for index := i; index < len(p.groups); index += len(p.segments) {
				g := &p.groups[index]
				start := (g.held/storeSlots + piece) * storeSlots
				if start < g.slots && !g.storesItself {
					p.spans = append(p.spans, span{group: index, from: max(start, g.held), to: min(start+storeSlots, g.slots)})
				}
			}
		}
	}
}

// planSpans lists a group's spans in order, which is how Sum takes them.
func (m *model) planSpans() {
	p := &m.pass
	p.spans, p.company = p.spans[:0], p.company[:0]
	clear(p.leaders)
	for i := range p.groups {
		g := &p.groups[i]
		from, size := g.held, m.tileTokens()
		switch s := &p.segments[g.segment]; {
		case m.isSparse(g):
			from, size = 0, g.slots
		case s.Step != 0:
			for from := 0; from < g.slots; from += blockSlots {
				m.planBlock(i, from, min(from+blockSlots, g.slots))
			}
			continue
		case p.layer == m.Layers-1 && !s.Cache.Signals.Sum:
			from = g.slots - 1 // Nothing reads the other tokens' attention.
		}
		for ; from < g.slots; from += size {
			p.spans = append(p.spans, span{group: i, from: from, to: min(from+size, g.slots)})
		}
	}
}

func (w *worker) storeEntries(task int) {
	span := w.pass.spans[task]
	w.storeSlots(&w.pass.groups[span.group], span.from, span.to)
}

// storeSlots finishes the queries, keys and values of some new slots' tokens and keeps them.
func (w *worker) storeSlots(g *group, from, to int) {
	p := &w.pass
	s, l := &p.segments[g.segment], &w.layers[p.layer]
	for slot := from; slot < to; slot++ {
		token := slot - g.held
		r := s.first + token
		if slot+1 < to {
			w.prefetchHeads(r+1, g.kv)
		}
		values, keys := w.entry(s.Cache, w.head(g), slot)
		w.store(keys, slot, w.finishKey(w.biased(p.qkv[1], r, g.kv, l.KBias), r))
		w.store(values, slot, w.biased(p.qkv[2], r, g.kv, l.VBias))
		for h := g.kv * w.group; h < (g.kv+1)*w.group; h++ {
			q := w.finishQuery(w.biased(p.qkv[0], r, h, l.QBias), r)
			if token >= len(s.Tokens)-s.Cache.Signals.Queries {
				copy(w.query(s.Cache, s.state, p.layer, s.fed+token)[h*w.HeadSize:], q)
			}
		}
	}
}

// prefetchHeads helps the processor, which does not foresee such short and distant reads.
func (m *model) prefetchHeads(r, kv int) {
	for i, size := range [...]int{m.group * m.HeadSize, m.HeadSize, m.HeadSize} {
		kernel.Prefetch(m.pass.qkv[i].Row(r)[kv*size:][:size])
	}
	kernel.Prefetch(m.pass.angles.Row(r))
}

func (m *model) biased(rows kernel.Rows, r, head int, bias []float32) []float32 {
	x := rows.Row(r)[head*m.HeadSize:][:m.HeadSize]
	if bias != nil {
		kernel.AddScaled(x, bias[head*m.HeadSize:][:m.HeadSize], 1)
	}
	return x
}

func (w *worker) attendSpans(int) {
	p := &w.pass
	for span := p.claimSpan(); span != nil; {
		switch g := &p.groups[span.group]; {
		case p.segments[g.segment].Step == 0:
			w.attendTokens(g, span.from, span.to)
			span = p.claimSpan()
		case w.isSparse(g):
			w.attendSparsely(g)
			span = p.claimSpan()
		case span.followers > 0:
			w.attendTogether(span)
			span = p.claimSpan()
		default:
			span = w.attendBlock(g, span.from, span.to)
		}
	}
}

func (p *pass) claimSpan() *span {
	if i := p.nextSpan.Add(1) - 1; i < int64(len(p.spans)) {
		return &p.spans[i]
	}
	return nil
}

// upcoming lists the pages of a decode step's block, if the kernels read them as they lie.
func (w *worker) upcoming(next *span) [][]byte {
	w.next = w.next[:0]
	if next == nil {
		return nil
	}
	g := &w.pass.groups[next.group]
	if s := &w.pass.segments[g.segment]; s.Step != 0 && s.Cache.Type <= backend.F16 {
		for _, page := range w.pagesOf(g, next.from, next.to) {
			w.next = append(w.next, w.pools[s.Cache.Type].bytes(page))
		}
	}
	return w.next
}

// attendTokens is the whole attention of the prefill tokens in some slots.
func (w *worker) attendTokens(g *group, from, to int) {
	p := &w.pass
	s := &p.segments[g.segment]
	pages := s.Cache.Heads[w.head(g)].Pages[:ceilDiv(to, pageSize)]
	first := s.first + from - g.held

	queries := shape(&w.queries, (to-from)*w.group, w.HeadSize)
	for i := range to - from {
		w.gather(queries, i, p.qkv[0].Row(first+i), g.kv)
		kernel.Prefetch(p.attended.Row(first + i)[g.kv*w.group*w.HeadSize:][:w.group*w.HeadSize])
	}
	scores := shape(&w.scores, queries.Count, to)
	w.score(scores, queries, s.Cache.Type, pages)
	for i := range to - from {
		w.applyWindow(scores.Slice(i*w.group, (i+1)*w.group), g, from+i, 0, from+i)
	}
	w.masses = grow(w.masses, queries.Count)
	for r := range w.masses {
		w.masses[r] = exponentiate(scores.Row(r), from+r/w.group+1, to)
	}
	blended := shape(&w.blended, queries.Count, w.HeadSize)
	w.blend(blended, scores, s.Cache.Type, pages, to)
	for r, mass := range w.masses {
		head := g.kv*w.group + r%w.group
		kernel.Scale(p.attended.Row(first + r/w.group)[head*w.HeadSize:], blended.Row(r)[:w.HeadSize], 1/mass.total)
	}
	w.recordTokens(g, from, to)
}

// recordTokens takes the signals from the weights that attendTokens left.
func (w *worker) recordTokens(g *group, from, to int) {
	columns := &w.pass.segments[g.segment].heads[w.head(g)]
	last, sum := columns[backend.Last], columns[backend.Sum]
	// attention averages a token's weights into the row of its first query head.
	attention := func(slot int) []float32 { return w.scores.Row((slot - from) * w.group)[:kernel.Padded(slot+1)] }
	for slot := from; slot < to; slot++ {
		newest := last != nil && slot == g.slots-1
		if sum == nil && !newest {
			continue
		}
		for h := range w.group {
			r := (slot-from)*w.group + h
			accumulate(attention(slot), w.scores.Row(r), 1/(w.masses[r].total*float32(w.group)), h)
		}
		if newest {
			copy(last, attention(slot))
		}
	}
	if sum == nil {
		return
	}
	// Spans are claimed in order, so the one before is running or done.
	w.team.inTurn(w, &g.progress, int64(from-g.held), int64(to-g.held), func() {
		for slot := from; slot < to; slot++ {
			row := attention(slot)
			kernel.AddScaled(sum[:len(row)], row, 1)
		}
	})
}

// accumulate adds the i-th term of a weighted sum. The first overwrites dst, and may be it.
func accumulate(dst, x []float32, weight float32, i int) {
	if i == 0 {
		kernel.Scale(dst, x[:len(dst)], weight)
	} else {
		kernel.AddScaled(dst, x[:len(dst)], weight)
	}
}

// attendBlock attends from a decode step's token to some slots. It claims the next
// span early, to prefetch it.
func (w *worker) attendBlock(g *group, from, to int) (next *span) {
	s := &w.pass.segments[g.segment]
	if g.storesItself {
		w.storeSlots(g, g.held, g.slots)
		// No other task reads the results, so they can stay in this core's cache.
		w.scores.Data, w.blended.Data = grow(w.scores.Data, len(g.weights.Data)), grow(w.blended.Data, len(g.partials.Data))
		g.weights.Data, g.partials.Data = w.scores.Data, w.blended.Data
	}
	pages := w.pagesOf(g, from, to)
	queries := kernel.Rows{Data: w.pass.qkv[0].Row(s.first)[g.kv*w.group*w.HeadSize:], Count: w.group, Stride: w.HeadSize}
	weights := g.weights.From(from)
	partials := w.partialsOf(g, from)

	view := w.view(s.Cache.Type, pages, true)
	w.tile.Scores(weights, queries, view)
	w.weigh(g, from, to)
	next = w.pass.claimSpan()
	if !w.readsInPlace(s.Cache.Type) {
		view = w.view(s.Cache.Type, pages, false)
	}
	view.Next = w.upcoming(next)
	w.tile.Blend(partials, weights, view, to-from, false)
	w.finishBlock(g)
	return next
}

func (m *model) partialsOf(g *group, from int) kernel.Rows {
	return g.partials.Slice(from/blockSlots*m.group, (from/blockSlots+1)*m.group)
}

// weigh turns a block's scores into unnormalised weights, and keeps their mass.
func (w *worker) weigh(g *group, from, to int) {
	w.applyWindow(g.weights, g, g.slots-1, from, to)
	for h := range w.group {
		mass := exponentiate(g.weights.Row(h)[from:], to-from, to-from)
		tail := w.partialsOf(g, from).Row(h)[kernel.Padded(w.HeadSize):]
		tail[0], tail[1] = mass.top, mass.total
	}
}

// finishBlock has whoever ends a group's last block merge them all.
func (w *worker) finishBlock(g *group) {
	blocks := ceilDiv(g.slots, blockSlots)
	if g.progress.Add(1) == int64(blocks) {
		w.merge(g, blocks)
	}
}

// merge brings a group's blocks to one scale and adds them in order.
func (w *worker) merge(g *group, blocks int) {
	s := &w.pass.segments[g.segment]
	signals := s.Cache.Signals
	recorded := signals.Last || signals.Sum || signals.Threshold > 0
	attention := g.weights.Row(0)
	for h := range w.group {
		out := w.pass.attended.Row(s.first)[(g.kv*w.group+h)*w.HeadSize:][:w.HeadSize]
		for b, share := range w.shares(g, h, blocks) {
			accumulate(out, g.partials.Row(b*w.group+h), share, b)
			from := b * blockSlots
			if recorded {
				accumulate(attention[from:min(from+blockSlots, len(attention))], g.weights.Row(h)[from:], share/float32(w.group), h)
			}
		}
	}
	if recorded {
		s.heads[w.head(g)].record(s.Segment, attention[:g.slots])
	}
}

// shares gives the factor that turns each block's weights for a query head into probabilities.
func (w *worker) shares(g *group, h, blocks int) []float32 {
	massOf := func(b int) []float32 { return g.partials.Row(b*w.group + h)[kernel.Padded(w.HeadSize):] }
	w.spare = grow(w.spare, kernel.Padded(blocks))
	for b := range blocks {
		w.spare[b] = massOf(b)[0]
	}
	exponentiate(w.spare, blocks, blocks)
	shares, total := w.spare[:blocks], float32(0)
	for b, share := range shares {
		total += share * massOf(b)[1]
	}
	for b := range shares {
		shares[b] /= total
	}
	return shares
}

// gather copies the query heads of one group, from all those of a token, to the i-th token of a tile.
func (m *model) gather(tile kernel.Rows, i int, heads []float32, kv int) {
	for h := range m.group {
		copy(tile.Row(i*m.group+h), heads[(kv*m.group+h)*m.HeadSize:][:m.HeadSize])
	}
}

func (w *worker) score(dst, queries kernel.Rows, t backend.Type, pages []backend.Page) {
	for i := 0; i < len(pages); i += blockPages {
		w.tile.Scores(dst.From(i*pageSize), queries, w.view(t, pages[i:min(i+blockPages, len(pages))], true))
	}
}

func (w *worker) blend(dst, weights kernel.Rows, t backend.Type, pages []backend.Page, slots int) {
	for i := 0; i < len(pages); i += blockPages {
		view := w.view(t, pages[i:min(i+blockPages, len(pages))], false)
		w.tile.Blend(dst, weights.From(i*pageSize), view, min(blockSlots, slots-i*pageSize), i > 0)
	}
}

// exponentiate turns the first n scores of a row into unnormalised weights, and the
// rest of width, to the end of its strip, into zeros.
func exponentiate(row []float32, n, width int) mass {
	padded := row[:kernel.Padded(n)]
	for i := n; i < len(padded); i++ {
		padded[i] = minusInfinity
	}
	clear(row[len(padded):kernel.Padded(width)])
	top := kernel.Largest(padded)
	return mass{top, kernel.Exp(padded, padded, top)}
}
