package kernel

import (
	"math"
	"unsafe"
)

// plain holds the Go twins. Unlike the assembly they take any n, so they also
// finish the values after the last whole strip.
var plain = set{
	name: "go", lanes: 1,
	scale: scale, addScaled: addScaled, product: product, repeatProduct: repeatProduct, rotate: rotate,
	dots: dots, sum: sum, largest: largest, exp: exp, swiGLU: swiGLU,
	widenHalves: widenHalves, narrowHalves: narrowHalves, widenBytes: widenBytes, widenNibbles: widenNibbles,
	fetch: fetch, stream: stream, spin: spin, spread: spread, round: round,
	coded: plainCodedTiles(),
	tiles: tileTable{F32: {1: plainTiles(F32)}, F16: {1: plainTiles(F16)}, BF16: {1: plainTiles(BF16)}},
}

func floats(p unsafe.Pointer, n int) []float32 { return unsafe.Slice((*float32)(p), n) }

func scale(dst, x, _ unsafe.Pointer, n, _ int, a float32) float32 {
	out := floats(dst, n)
	for i, v := range floats(x, n) {
		out[i] = v * a
	}
	return 0
}

func addScaled(dst, x, _ unsafe.Pointer, n, _ int, a float32) float32 {
	out := floats(dst, n)
	for i, v := range floats(x, n) {
		out[i] += v * a
	}
	return 0
}

func product(dst, x, y unsafe.Pointer, n, _ int, a float32) float32 {
	out, factors := floats(dst, n), floats(y, n)
	for i, v := range floats(x, n) {
		out[i] = v * a * factors[i]
	}
	return 0
}

func repeatProduct(dst, x, y unsafe.Pointer, n, _ int, a float32) float32 {
	out, factors := floats(dst, n), floats(y, Strip)
	for i, v := range floats(x, n) {
		out[i] = v * a * factors[i%Strip]
	}
	return 0
}

// rotate turns the pairs of dst and the values m bytes on, by cosines x and sines y.
func rotate(dst, x, y unsafe.Pointer, n, m int, _ float32) float32 {
	first, second, sines := floats(dst, n), floats(unsafe.Add(dst, m), n), floats(y, n)
	for i, cos := range floats(x, n) {
		first[i], second[i] = first[i]*cos-second[i]*sines[i], second[i]*cos+first[i]*sines[i]
	}
	return 0
}

// dots multiplies x by m rows at y. With no dst, it returns the first product.
func dots(dst, x, y unsafe.Pointer, n, m int, _ float32) float32 {
	var total float32
	for r := range m {
		row := floats(y, n*m)[r*n:][:n]
		total = 0
		for i, v := range floats(x, n) {
			total += v * row[i]
		}
		if dst == nil {
			break
		}
		floats(dst, m)[r] = total
	}
	return total
}

func sum(_, x, _ unsafe.Pointer, n, _ int, _ float32) float32 {
	var total float64
	for _, v := range floats(x, n) {
		total += float64(v)
	}
	return float32(total)
}

func largest(_, x, _ unsafe.Pointer, n, _ int, _ float32) float32 {
	top := *(*float32)(x)
	for _, v := range floats(x, n) {
		top = max(top, v)
	}
	return top
}

func exp(dst, x, _ unsafe.Pointer, n, _ int, a float32) float32 {
	out := floats(dst, n)
	for i, v := range floats(x, n) {
		out[i] = float32(math.Exp(float64(v - a)))
	}
	return sum(nil, dst, nil, n, 0, 0)
}

func swiGLU(dst, x, y unsafe.Pointer, n, _ int, _ float32) float32 {
	out, up := floats(dst, n), floats(y, n)
	for i, gate := range floats(x, n) {
		out[i] = gate / (1 + float32(math.Exp(float64(-gate)))) * up[i]
	}
	return 0
}

func widenHalves(dst, x, _ unsafe.Pointer, n, _ int, _ float32) float32 {
	out := floats(dst, n)
	for i, h := range unsafe.Slice((*uint16)(x), n) {
		out[i] = FromHalf(h)
	}
	return 0
}

func narrowHalves(dst, x, _ unsafe.Pointer, n, _ int, _ float32) float32 {
	out := unsafe.Slice((*uint16)(dst), n)
	for i, v := range floats(x, n) {
		out[i] = ToHalf(v)
	}
	return 0
}

func widenBytes(dst, x, _ unsafe.Pointer, n, _ int, _ float32) float32 {
	out := floats(dst, n)
	for i, b := range unsafe.Slice((*int8)(x), n) {
		out[i] = float32(b)
	}
	return 0
}

func widenNibbles(dst, x, _ unsafe.Pointer, n, _ int, _ float32) float32 {
	out := floats(dst, 2*n)
	for i, b := range unsafe.Slice((*int8)(x), n) {
		low := i + i/Strip*Strip
		out[low], out[low+Strip] = float32(b<<4>>4), float32(b>>4)
	}
	return 0
}

// fetch asks the processor to cache n values, from m bytes past x on. Go cannot.
func fetch(_, _, _ unsafe.Pointer, _, _ int, _ float32) float32 { return 0 }

// stream reads n values from each of four places, m bytes apart.
func stream(_, x, _ unsafe.Pointer, n, m int, _ float32) float32 {
	var total float32
	for i := 0; i < n; i += Strip {
		for s := range 4 {
			total += *(*float32)(unsafe.Add(x, 4*i+s*m))
		}
	}
	return total
}

// spin makes n rounds of twelve independent multiply-adds.
func spin(_, _, _ unsafe.Pointer, n, _ int, a float32) float32 {
	var s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11 float32 = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
	for range n {
		s0, s1, s2, s3, s4, s5 = s0*a+a, s1*a+a, s2*a+a, s3*a+a, s4*a+a, s5*a+a
		s6, s7, s8, s9, s10, s11 = s6*a+a, s7*a+a, s8*a+a, s9*a+a, s10*a+a, s11*a+a
	}
	return s0 + s1 + s2 + s3 + s4 + s5 + s6 + s7 + s8 + s9 + s10 + s11
}

const plainHeight = 8

func plainTiles(f Format) []func(*Tile) {
	tiles := make([]func(*Tile), plainHeight)
	for i := range tiles {
		tiles[i] = func(t *Tile) {
			runs := unsafe.Slice(t.runs, ceilDiv(t.depth, t.run))
			t.plainSums(i+1, func(dst *[Strip]float32, depth int) {
				f.row(dst, runs[depth/t.run][t.offsets[0]:], t.step, depth%t.run)
			})
		}
	}
	return tiles
}

// plainSums is a tile of one strip, whose values at a depth decode leaves in right.
func (t *Tile) plainSums(height int, decode func(dst *[Strip]float32, depth int)) {
	var sums [plainHeight][Strip]float32
	dst := func(r int) []float32 { return floats(unsafe.Add(t.dst, r*t.dstStride), Strip) }
	for r := 0; r < height && t.add != 0; r++ {
		copy(sums[r][:], dst(r))
	}
	for depth := range t.depth {
		decode(&t.right, depth)
		for r := range height {
			left := *(*float32)(unsafe.Add(t.x, r*t.xStride+4*depth))
			for c, v := range &t.right {
				sums[r][c] += left * v
			}
		}
	}
	for r := range height {
		copy(dst(r), sums[r][:])
	}
}

// row widens the values at depth k of a strip.
func (f Format) row(dst *[Strip]float32, strip []byte, step, k int) {
	switch f {
	case F32:
		copy(dst[:], View[float32](strip[k*step:][:4*Strip]))
	case F16:
		for c, h := range View[uint16](strip[k*step:][:2*Strip]) {
			dst[c] = FromHalf(h)
		}
	case BF16:
		for c, pair := range View[uint32](strip[k/2*step:][:4*Strip]) {
			dst[c] = math.Float32frombits(pair >> (k % 2 * 16) << 16)
		}
	}
}
