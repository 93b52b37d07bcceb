package kernel

import "unsafe"

// Format is how the right operand of a product is stored.
type Format uint8

// A strip holds the Strip values of one depth after another. BF16 holds two depths
// at a time, as the halves of 32-bit words, which a shift and a mask widen.
const (
	F32 Format = iota
	F16
	BF16
	// Q8 and Q4 are for Pages only.
	Q8
	Q4
)

func (f Format) size() int {
	if f == F32 {
		return 4
	}
	return 2
}

// upperHalf is the assembly's mask for BF16.
var upperHalf uint32 = 0xffff0000 //nolint:unused // The assembly reads it.

// Rows is a matrix of float32 whose rows begin Stride values apart.
type Rows struct {
	Data          []float32
	Count, Stride int
}

// Row is row i with its padding.
func (r Rows) Row(i int) []float32 { return r.Data[i*r.Stride : (i+1)*r.Stride] }

// Slice is the rows from one index up to another.
func (r Rows) Slice(from, to int) Rows { return Rows{r.Data[from*r.Stride:], to - from, r.Stride} }

// From leaves out the columns before the given one.
func (r Rows) From(column int) Rows { return Rows{r.Data[column:], r.Count, r.Stride} }

// Tile is the argument of the matrix kernel, which multiplies a few rows of x by a
// few strips and keeps all sums in registers. Each thread keeps one and reuses it.
//
// Distances are in bytes. The generator depends on the order of the fields.
type Tile struct {
	dst       unsafe.Pointer
	dstStride int
	x         unsafe.Pointer
	xStride   int
	// runs is the first of the pieces of memory that hold the strips. Each holds
	// run depths, and strip s begins at offsets[s].
	runs    *[]byte
	offsets [4]int
	// step leads from one depth of a strip to the next; for BF16, from pair to pair.
	step, depth, run int
	// ahead leads from what is read to what is prefetched, and grows by drift at each step.
	ahead, drift int
	// add, unless 0, starts the sums from dst.
	add int
	// An unrolled tile prefetches in each round of steps the line at the address next,
	// and those that the gaps lead to from there. Then next moves on by stride.
	next, stride int
	gaps         [streams - 1]int
	// aside is where an 8-bit tile may keep its sums for a while.
	aside *[asideWords]int32

	// The last Blend prefetched the keys of so many pages, the first at the address expected.
	announced, expected int
	// right is the twin's strip.
	right [Strip]float32
}

// tileTable is indexed by format, strips, and rows less one.
type tileTable [BF16 + 1][5][]func(*Tile)

// widest is the most strips, out of those left, to take at once for so many rows.
// More strips give more independent sums, but more rows share each conversion.
func widest(f Format, rows, left int) int {
	shapes := &active.tiles[f]
	for strips := 4; strips > 1; strips-- {
		if strips <= left && len(shapes[strips]) >= min(rows, len(shapes[1])) {
			return strips
		}
	}
	return 1
}

// parts is the number of tiles that cover so many rows.
func parts(f Format, strips, rows int) int {
	tallest := len(active.tiles[f][strips])
	if rows <= tallest {
		return 1
	}
	return (rows + tallest - 1) / tallest
}

// sweep runs the tile over all rows, in parts of nearly equal height. Each
// prefetches so many bytes further on than the one before.
func (t *Tile) sweep(f Format, strips int, dst, x Rows, further int) {
	t.sweepWith(active.tiles[f][strips], strips, dst, x, further)
}

func (t *Tile) sweepWith(kernels []func(*Tile), strips int, dst, x Rows, further int) {
	_, _ = dst.Data[(x.Count-1)*dst.Stride+strips*Strip-1], x.Data[(x.Count-1)*x.Stride+t.depth-1]
	t.dstStride, t.xStride = 4*dst.Stride, 4*x.Stride
	n, low, taller := 1, x.Count, 0
	if x.Count > len(kernels) {
		n = ceilDiv(x.Count, len(kernels))
		low, taller = x.Count/n, x.Count%n
	}
	for r, part := 0, 0; part < n; part++ {
		height := low + flag(part < taller)
		t.dst, t.x = address(dst.Data[r*dst.Stride:]), address(x.Data[r*x.Stride:])
		kernels[height-1](t)
		r += height
		t.ahead += further
		t.next += further
	}
}

func flag(b bool) int {
	if b {
		return 1
	}
	return 0
}

// Pages is a list of cache pages. A page holds the values of Strip
// slots as [slot][Size], then their keys as [Size][slot], which is a strip.
// In Q8 and Q4, Size is a multiple of ScaleGroup, each half ends with its f16 scales in the
// same order, and four-bit codes are paired as WidenNibbles reads them.
type Pages struct {
	Format Format
	// Size is the length of a key or a value.
	Size int
	List [][]byte
	// Next may list the pages that Scores will be given after this Blend, so that
	// memory works all the while.
	Next [][]byte
}

func (p *Pages) half() int { return Strip * p.Size * p.Format.size() }

// Scores sets dst[r][slot] to the dot product of queries[r] and the slot's key, for
// all slots of the pages.
func (t *Tile) Scores(dst, queries Rows, p Pages) {
	if p.Format >= Q8 {
		active.coded.score(t, dst, queries, &p)
		return
	}
	// Fetching the values now lets Blend find them in the processor's cache.
	t.ahead, t.drift = -p.half(), 0
	t.step, t.depth, t.run, t.add = Strip*p.Format.size(), p.Size, p.Size, 0
	if active.unrolled {
		t.scoreStreams(dst, queries, &p)
		return
	}
	fetched := 0
	if t.expected == location(p.List[0]) {
		fetched = t.announced
	}
	for i := 0; i < len(p.List); {
		strips := widest(p.Format, queries.Count, len(p.List)-i)
		for ; fetched < min(i+2*strips, len(p.List)); fetched++ {
			active.fetch(nil, address(p.List[fetched][p.half():]), nil, p.half()/4, 0, 0)
		}
		t.runs = &p.List[i]
		for s, page := range p.List[i : i+strips] {
			t.offsets[s] = int(uintptr(address(page[p.half():2*p.half()])) - uintptr(address(*t.runs)))
		}
		t.sweep(p.Format, strips, dst.From(i*Strip), queries, 0)
		i += strips
	}
}

// Blend sets dst[r] to the first n values, each times weights[r][slot], or adds that
// to it. The rest of dst's last strip is left undefined.
func (t *Tile) Blend(dst, weights Rows, p Pages, n int, add bool) {
	_ = p.List[(n-1)/Strip]
	if p.Format >= Q8 {
		active.coded.blend(t, dst, weights, &p, n, add)
		return
	}
	t.runs, t.step, t.depth, t.run, t.add = &p.List[0], p.Size*p.Format.size(), n, Strip, flag(add)
	t.ahead, t.drift = 0, 0
	if active.unrolled {
		t.blendStreams(dst, weights, &p, n)
		return
	}
	for column := 0; column < p.Size; {
		strips := widest(p.Format, weights.Count, Padded(p.Size-column)/Strip)
		for s := range strips {
			t.offsets[s] = (column + s*Strip) * p.Format.size()
		}
		if len(p.Next) > 0 && parts(p.Format, strips, weights.Count) == 1 {
			t.blendPages(strips, dst.From(column), weights, &p)
		} else {
			t.sweep(p.Format, strips, dst.From(column), weights, 0)
		}
		column += strips * Strip
	}
}

// blendPages is a sweep of one tile that stops after each page, so that over its
// values it can prefetch the keys of one of the next.
func (t *Tile) blendPages(strips int, dst, weights Rows, p *Pages) {
	n, add := t.depth, t.add
	_, _ = dst.Data[(weights.Count-1)*dst.Stride+strips*Strip-1], weights.Data[(weights.Count-1)*weights.Stride+n-1]
	kernel, half := active.tiles[p.Format][strips][weights.Count-1], p.half()
	t.dst, t.dstStride, t.xStride = address(dst.Data), 4*dst.Stride, 4*weights.Stride
	t.expected, t.announced = location(p.Next[0]), min(len(p.Next), Padded(n)/Strip)
	for i, next := range p.Next[:t.announced] {
		t.runs, t.x, t.depth = &p.List[i], address(weights.Data[i*Strip:]), n-i*Strip
		if i+1 < t.announced {
			t.depth = Strip
		}
		t.ahead = location(next) + half - location(p.List[i])
		kernel(t)
		t.add = 1
	}
	t.runs, t.depth, t.add = &p.List[0], n, add
}
