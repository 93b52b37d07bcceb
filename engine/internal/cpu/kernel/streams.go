package kernel

// This file drives the unrolled tiles. Their processors read memory fastest in
// several streams at once, and drop prefetches that come in bursts.

const (
	// line is the size of a cache line.
	line = 64
	// streams is the number of steps in a round of an unrolled tile, each of which
	// prefetches one line of a stream of its own.
	streams = 4
	// prefetchStrips is the widest tile that prefetches. A wider one reads enough
	// streams for the processor to do better by itself.
	prefetchStrips = 2
	// keyLead is how many sweeps ahead keys are prefetched.
	keyLead = 3
)

func location(b []byte) int { return int(uintptr(address(b))) }

// aim has the next passes, of so many steps each, prefetch one or two pieces
// of memory of one size. It returns each pass's share, for sweep.
func (t *Tile) aim(passes, steps, size int, pieces ...int) (share int) {
	// A piece is cut into 1<<cuts streams.
	cuts := 2 - len(pieces)/2
	length := size >> cuts
	t.next = pieces[0]
	for i := range t.gaps {
		piece := (i + 1) >> cuts
		t.gaps[i] = pieces[piece] - pieces[0] + (i+1-piece<<cuts)*length
	}
	share = length / passes
	t.stride = (share*streams + steps - 1) / steps
	return share
}

// multiplyStreams is Multiply in one window. Over one strip it prefetches the next.
func (t *Tile) multiplyStreams(dst, x Rows, m *Matrix, w window) {
	t.step = m.span()
	for from := w.from; from < w.to; {
		strips := widest(m.format, x.Count, w.to-from)
		next := location(m.data) + w.after(from+strips)
		share := t.aim(parts(m.format, strips, x.Count), w.size/t.step, strips*w.size, next)
		for s := range strips {
			t.offsets[s] = w.at(from + s)
		}
		t.sweep(m.format, strips, dst.From((from-w.from)*Strip), x, share)
		from += strips
	}
}

// plane locates the i-th of the halves of pages in the order of their use: all keys,
// then all values, then the next keys. Beyond the end it gives the last.
func (p *Pages) plane(i, half int) int {
	switch n := len(p.List); {
	case i < n:
		return location(p.List[i]) + half
	case i < 2*n || len(p.Next) == 0:
		return location(p.List[min(i-n, n-1)])
	default:
		return location(p.Next[min(i-2*n, len(p.Next)-1)]) + half
	}
}

// aimAt prefetches one or two planes, from the i-th.
func (t *Tile) aimAt(passes int, p *Pages, i, count int) (share int) {
	var planes [prefetchStrips]int
	half := p.half()
	for k := range count {
		planes[k] = p.plane(i+k, half)
	}
	return t.aim(passes, t.depth, half, planes[:count]...)
}

// scoreStreams is Scores.
func (t *Tile) scoreStreams(dst, queries Rows, p *Pages) {
	half := p.half()
	for i := 0; i < len(p.List); {
		strips := widest(p.Format, queries.Count, min(prefetchStrips, len(p.List)-i))
		share := t.aimAt(parts(p.Format, strips, queries.Count), p, i+keyLead*strips, strips)
		t.runs = &p.List[i]
		for s, page := range p.List[i : i+strips] {
			t.offsets[s] = location(page[half:2*half]) - location(*t.runs)
		}
		t.sweep(p.Format, strips, dst.From(i*Strip), queries, share)
		i += strips
	}
}

// blendStreams is Blend. It takes a few pages at a time, and each sweep over some
// of their columns prefetches its share of the next few.
func (t *Tile) blendStreams(dst, weights Rows, p *Pages, n int) {
	across := Padded(p.Size) / Strip
	most := widest(p.Format, weights.Count, min(prefetchStrips, across))
	const planes = 2
	pages := planes * ((across + most - 1) / most)
	for i := 0; i*Strip < n; i += pages {
		t.runs, t.depth = &p.List[i], min(n-i*Strip, pages*Strip)
		for first, next := 0, len(p.List)+i+pages; first < across; first, next = first+most, next+planes {
			strips := min(most, across-first)
			share := t.aimAt(parts(p.Format, strips, weights.Count), p, next, planes)
			for s := range strips {
				t.offsets[s] = (first + s) * Strip * p.Format.size()
			}
			t.sweep(p.Format, strips, dst.From(first*Strip), weights.From(i*Strip), share)
		}
		t.add = 1
	}
}
