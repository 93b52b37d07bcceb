package kernel

import "unsafe"

// block is one group of one strip of a ByteMatrix. The generator depends on its layout.
type block struct {
	scales [Strip]uint16
	// words is indexed by word, then by output.
	words [Strip][Strip]uint32
}

const blockBytes = int(unsafe.Sizeof(block{}))

// ByteMatrix is a weight matrix rounded to 8 bits, as Group describes, and packed
// strip after strip.
type ByteMatrix struct {
	outputs, inputs int
	source          Format
	set             *byteSet
	data            []byte
}

// NewByteMatrix describes a matrix. It needs Place and Pack before use.
func NewByteMatrix(f Format, outputs, inputs int) *ByteMatrix {
	return &ByteMatrix{outputs: outputs, inputs: inputs, source: f, set: activeBytes()}
}

// Strips is the number of strips. The last is padded with zeros.
func (m *ByteMatrix) Strips() int { return Padded(m.outputs) / Strip }

// Panels is the number of the widest tiles that it takes to cover the strips.
func (m *ByteMatrix) Panels() int { return (m.Strips() + m.set.widest() - 1) / m.set.widest() }

// Part gives the strips of the i-th of n parts, which are whole panels and nearly equal.
func (m *ByteMatrix) Part(i, n int) (from, to int) {
	panels := m.Panels()
	return i * panels / n * m.set.widest(), min((i+1)*panels/n*m.set.widest(), m.Strips())
}

// Grain is the fewest strips that Multiply takes at full speed with so many rows.
func (m *ByteMatrix) Grain(rows int) int {
	if rows == 1 && m.set.lone != nil {
		return streams
	}
	return m.set.widest()
}

func (m *ByteMatrix) stripBytes() int { return groups(m.inputs) * blockBytes }

// Bytes is the size of the packed matrix, in whole cache lines.
func (m *ByteMatrix) Bytes() int { return (m.Strips()*m.stripBytes() + line - 1) &^ (line - 1) }

// Place keeps the matrix at the start of memory, which is aligned, and zero or already packed.
func (m *ByteMatrix) Place(memory []byte) { m.data = memory[:m.Bytes()] }

// Pack fills the strips from one index up to another from the whole row-major,
// little-endian matrix, and returns the part of it that it read.
func (m *ByteMatrix) Pack(source []byte, from, to int) []byte {
	var rounder Rounder
	rowBytes, end := m.inputs*m.source.size(), min(to*Strip, m.outputs)
	for output := from * Strip; output < end; output++ {
		column, blocks := output%Strip, blocksOf(m.data[output/Strip*m.stripBytes():], groups(m.inputs))
		records := rounder.weights(m.source, source[output*rowBytes:][:rowBytes])
		for g := range records {
			b := &blocks[g]
			b.scales[column] = ToHalf(records[g].scale)
			for i, word := range (*[Strip]uint32)(unsafe.Pointer(&records[g].codes)) {
				b.words[i][column] = word ^ m.set.offsets
			}
		}
	}
	return source[from*Strip*rowBytes : end*rowBytes]
}

func blocksOf(data []byte, n int) []block {
	return unsafe.Slice((*block)(address(data[:n*blockBytes])), n)
}

const (
	// asideWords holds the sums of the largest tile of AVX2.
	asideWords = 128
	// prefetchRounds is how many lines an 8-bit tile prefetches in each stream over one block.
	prefetchRounds = 5
	// runBlocks is how many blocks stay in the first-level cache while all rows pass over them.
	runBlocks = 16
)

// Multiply is Matrix.Multiply in 8 bits.
func (m *ByteMatrix) Multiply(t *Tile, dst Rows, x *Operand, top, from, to int, add bool) {
	if t.aside == nil {
		t.aside = new([asideWords]int32)
	}
	depth, grain := groups(m.inputs), m.set.widest()
	_, _ = m.data[to*m.stripBytes()-1], dst.Data[(dst.Count-1)*dst.Stride+(to-from)*Strip-1]
	_ = x.row(top + dst.Count - 1)[(depth-1)*x.panel]
	t.runs, t.dstStride, t.xStride = &m.data, 4*dst.Stride, x.panel*recordBytes
	for ; m.Grain(dst.Count) == streams && from+streams <= to; from, dst = from+streams, dst.From(streams*Strip) {
		for s := range streams {
			t.offsets[s] = (from + s) * m.stripBytes()
		}
		t.dst, t.x, t.depth, t.add = address(dst.Data), address(x.row(top)), depth, flag(add)
		m.set.lone(t)
	}
	passes, runs := ceilDiv(dst.Count, x.panel), 1
	if passes > 1 {
		runs = ceilDiv(depth, runBlocks/grain)
	}
	for run := range runs {
		first := run * depth / runs
		t.depth, t.add = (run+1)*depth/runs-first, flag(add || run > 0)
		records := x.row(top)[first*x.panel:]
		w := window{from, to, m.stripBytes(), first * blockBytes, t.depth * blockBytes}
		for strip := from; strip < to; strip += grain {
			strips := min(grain, to-strip)
			var next [prefetchStrips]int
			for s := range strips {
				t.offsets[s] = w.at(strip + s)
				next[s] = location(m.data) + w.after(strip+strips) + s*w.stripBytes
			}
			share := t.aim(passes, t.depth*strips*prefetchRounds*streams, w.size, next[:strips]...)
			for r := 0; r < dst.Count; r += x.panel {
				t.dst, t.x = address(dst.Data[r*dst.Stride+(strip-from)*Strip:]), address(records[r*depth:])
				m.set.tiles[strips-1][min(x.panel, dst.Count-r)-1](t)
				t.next += share
			}
		}
	}
}

func plainByteTiles(tallest int) [][]func(*Tile) {
	tiles := make([]func(*Tile), tallest)
	for i := range tiles {
		tiles[i] = func(t *Tile) { plainByteTile(t, i+1) }
	}
	return [][]func(*Tile){tiles}
}

func plainByteTile(t *Tile, height int) {
	blocks := blocksOf((*t.runs)[t.offsets[0]:], t.depth)
	for r := range height {
		dst := floats(unsafe.Add(t.dst, r*t.dstStride), Strip)
		if t.add == 0 {
			clear(dst)
		}
		for g := range blocks {
			x := (*record)(unsafe.Add(t.x, g*t.xStride+r*recordBytes))
			for c, sum := range blocks[g].dots(x) {
				// The product is exact in float64, as in a fused multiply-add.
				dst[c] = float32(float64(dst[c]) + float64(sum)*float64(x.scale*FromHalf(blocks[g].scales[c])))
			}
		}
	}
}

func (b *block) dots(x *record) (sums [Strip]int32) {
	for i, codes := range &x.codes {
		x0, x1, x2, x3 := int32(codes[0]), int32(codes[1]), int32(codes[2]), int32(codes[3])
		for c, w := range (*[Strip][4]int8)(unsafe.Pointer(&b.words[i])) {
			sums[c] += x0*int32(w[0]) + x1*int32(w[1]) + x2*int32(w[2]) + x3*int32(w[3])
		}
	}
	return sums
}
