package kernel

import (
	"slices"
	"unsafe"
)

// ScaleGroup is the number of a key's or a value's codes that share a scale.
const ScaleGroup = 32

// The kinds of tile that read codes. Four-bit values have a kind for each half of a byte.
const (
	keysQ8 = iota
	keysQ4
	valuesQ8
	valuesQ4Low
	valuesQ4High
	codedKinds
)

// codedTable is indexed by kind, then by rows less one.
type codedTable [codedKinds][]func(*Tile)

// codedLead is how many pages ahead Scores prefetches a page of codes, with its values.
const codedLead = 2

// codeBytes is the size of so many codes.
func (f Format) codeBytes(n int) int {
	if f == Q4 {
		return n / 2
	}
	return n
}

// score is Scores on pages of codes.
func (c *codedTable) score(t *Tile, dst, queries Rows, p *Pages) {
	kind, size := keysQ8+int(p.Format-Q8), len(p.List[0])
	t.depth, t.run, t.add = p.Size, ScaleGroup, 0
	t.offsets[0], t.offsets[1] = size/2, size/2+p.Format.codeBytes(Strip*p.Size)
	t.stride = ceilDiv(2*size, p.Size)
	for i := range p.List {
		t.runs, t.next = &p.List[i], location(p.List[min(i+codedLead, len(p.List)-1)])
		t.sweepWith(c[kind], 1, dst.From(i*Strip), queries, 0)
	}
}

// blend is Blend on pages of codes.
func (c *codedTable) blend(t *Tile, dst, weights Rows, p *Pages, n int, add bool) {
	t.runs, t.depth, t.run, t.add = &p.List[0], n, Strip, flag(add)
	t.step, t.stride = p.Format.codeBytes(p.Size), 2*p.Size/ScaleGroup
	for column := 0; column < p.Size; column += Strip {
		kind, group := valuesQ8, column/ScaleGroup
		t.offsets[0], t.offsets[1] = column, p.Format.codeBytes(Strip*p.Size)+2*group
		if p.Format == Q4 {
			kind, t.offsets[0] = valuesQ4Low+column/Strip%2, group*Strip
		}
		t.sweepWith(c[kind], 1, dst.From(column), weights, 0)
	}
}

// ReadsCodes says whether Scores and Blend take Q8 and Q4, which they do if their tiles
// agree with the twin on this processor.
func ReadsCodes() bool { return checked[active].readsCodes() }

// agrees tries every tile against the twin, on numbers so small that no sum is rounded.
func (c *codedTable) agrees() bool {
	const size, slots = 2 * ScaleGroup, Strip + 3
	x := make([]float32, plainHeight*size)
	for i := range x {
		x[i] = float32(i*i%7 - 3)
	}
	var results [2][]float32
	for _, format := range []Format{Q8, Q4} {
		pages := Pages{Format: format, Size: size, List: [][]byte{trialPage(format, size, 3), trialPage(format, size, 5)}}
		for rows := 1; rows <= plainHeight; rows++ {
			for i, tiles := range []*codedTable{c, &plain.coded} {
				t, dst := new(Tile), Rows{make([]float32, rows*size), rows, size}
				tiles.score(t, dst, Rows{x, rows, size}, &pages)
				tiles.blend(t, dst, Rows{x, rows, size}, &pages, slots, rows%3 != 0)
				results[i] = append(results[i], dst.Data...)
			}
		}
	}
	return slices.Equal(results[0], results[1])
}

func trialPage(f Format, size, seed int) (page []byte) {
	for plane := range 2 {
		for i := range f.codeBytes(Strip * size) {
			page = append(page, byte((i+plane)*i*seed%251))
		}
		for i := range Strip * size / ScaleGroup {
			page = append(page, View[byte]([]uint16{ToHalf(float32(1 + (i+plane)*seed%7))})...)
		}
	}
	return page
}

func plainCodedTiles() (table codedTable) {
	for kind := range table {
		for height := 1; height <= plainHeight; height++ {
			table[kind] = append(table[kind], func(t *Tile) {
				t.plainSums(height, func(dst *[Strip]float32, depth int) { t.decode(dst, kind, depth) })
			})
		}
	}
	return table
}

// decode is the twin's way to read the strip at a depth.
func (t *Tile) decode(dst *[Strip]float32, kind, depth int) {
	var page, codes []byte
	var scales [Strip]uint16
	if kind < valuesQ8 {
		page = *t.runs
		codes = page[t.offsets[0]+depth>>(kind-keysQ8)*Strip:]
		copy(scales[:], View[uint16](page[t.offsets[1]+depth/ScaleGroup*2*Strip:]))
	} else {
		page = unsafe.Slice(t.runs, depth/Strip+1)[depth/Strip]
		codes = page[t.offsets[0]+depth%Strip*t.step:]
		for c := range scales {
			scales[c] = View[uint16](page[t.offsets[1]+depth%Strip*t.stride:])[0]
		}
	}
	for c := range dst {
		code := int8(codes[c])
		switch {
		case kind == valuesQ4High || kind == keysQ4 && depth%2 == 1:
			code >>= 4
		case kind == valuesQ4Low || kind == keysQ4:
			code = code << 4 >> 4
		}
		dst[c] = float32(code) * FromHalf(scales[c])
	}
}
