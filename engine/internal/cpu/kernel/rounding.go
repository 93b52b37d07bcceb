package kernel

import (
	"math"
	"unsafe"
)

// Group is the number of values that share a scale in an 8-bit product.
//
// Weights and activations alike go through a Hadamard transform of each group, which
// keeps their dot product but for a factor of Group, and spreads an outlier over all
// the values. The transformed group is then four strips. Word i holds the codes of
// the i-th values of the four, as two pairs. A quarter is the first pairs, or the
// second ones, of eight words in a row.
//
// The scale is the least that keeps a code within maxCode and a quarter's length
// within maxLength, and for activations a pair's sum within maxCode. The dot product
// of two quarters then fits 16 bits, so AVX2 can add in lanes of that size, and still
// every instruction set gives the same whole number.
const Group = 64

const (
	maxCode = 127
	// maxLength leaves room for rounding, which lengthens 16 codes by at most 2: 181² < 2¹⁵.
	maxLength = 178.9
	// leastScale is above that of any values whose squares would underflow.
	leastScale = 0x1p-60
)

// The assembly's constants. The last of butterflySigns is a mask that clears a sign.
var (
	butterflySigns = [...]float32{ //nolint:unused // The assembly reads it.
		1, -1, 1, -1, 1, -1, 1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1, 1, 1, -1, -1, -1, -1, math.Float32frombits(1<<31 - 1),
	}
	byteOffsets uint32 = 0x80808080 //nolint:unused,nolintlint // On Arm, only the assembly reads it.
	twoOnes     uint32 = 0x00010001 //nolint:unused // The assembly reads it.
)

// record is one group of one row. The generator depends on its layout.
type record struct {
	codes [Strip][4]int8
	// x86 multiplies by weights that have 128 added. Starting its sums from these
	// takes that off again: those of the quarters in 16 bits, and that of the group in 32.
	quarters [2][2]int16
	whole    int32
	scale    float32
}

const recordBytes = int(unsafe.Sizeof(record{}))

// extent is a transformed group's largest magnitude, and its longest quarter's squared length.
type extent struct{ peak, energy float32 }

func (e extent) scale() float32 {
	return max(e.peak*(1.0/maxCode), float32(math.Sqrt(float64(e.energy)))*(1/maxLength), leastScale)
}

func groups(n int) int { return ceilDiv(n, Group) }

// Rounder packs rows, as codes where the matrix has 8 bits. Each thread keeps one and reuses it.
type Rounder struct {
	values  []float32
	extents []extent
	records []record
}

// transform leaves x's groups in values, and their extents. pairs is 1 to count the
// sums of pairs toward the peak, or 0.
func (r *Rounder) transform(x []float32, pairs float32) {
	r.resize(len(x))
	if len(x) < len(r.values) {
		clear(r.values[copy(r.values, x):])
		x = r.values
	}
	active.spread(address(r.values), address(x), address(r.extents), len(x), 0, pairs)
}

func (r *Rounder) resize(width int) {
	n := groups(width)
	if n > cap(r.extents) {
		r.values, r.extents, r.records = make([]float32, n*Group), make([]extent, n), make([]record, n)
	}
	r.values, r.extents, r.records = r.values[:n*Group], r.extents[:n], r.records[:n]
}

// encode rounds the transformed values into every pitch-th record, once the extents'
// peaks have been replaced by the inverses of the scales.
func (r *Rounder) encode(dst []record, pitch int) {
	_ = dst[(len(r.extents)-1)*pitch]
	active.round(address(dst), address(r.values), address(r.extents), len(r.values), pitch*recordBytes, 0)
}

func (r *Rounder) activations(dst *Operand, row int, x []float32) {
	r.transform(x, 1)
	records := dst.row(row)
	for g, e := range r.extents {
		scale := e.scale()
		r.extents[g].peak, records[g*dst.panel].scale = 1/scale, scale*(1.0/Group)
	}
	r.encode(records, dst.panel)
	for g := range r.extents {
		records[g*dst.panel].takeOffOffsets()
	}
}

// takeOffOffsets reads what round leaves in quarters: for each half of the group, the
// sum of its first pairs plus 2¹⁶ times that of its second ones.
func (r *record) takeOffOffsets() {
	var total int32
	for half, sums := range r.quarters {
		first, second := sums[0], sums[1]-sums[0]>>15
		r.quarters[half] = [2]int16{-128 * first, -128 * second}
		total += int32(first + second)
	}
	r.whole = -128 * total
}

// weights rounds one output's weights, with scales that f16 holds. The result lasts
// until the next call, and has only codes and scales.
func (r *Rounder) weights(f Format, row []byte) []record {
	n := len(row) / f.size()
	r.resize(n)
	Widen(r.values[:n], f, row)
	r.transform(r.values[:n], 0)
	for g, e := range r.extents {
		least := e.scale()
		half := ToHalf(least)
		if FromHalf(half) < least {
			half++
		}
		r.records[g].scale = FromHalf(half)
		r.extents[g].peak = 1 / r.records[g].scale
	}
	r.encode(r.records, 1)
	return r.records
}

// spread transforms the groups of x into dst, and writes their extents at y. The
// sums of pairs count toward the peak times a.
func spread(dst, x, y unsafe.Pointer, n, _ int, a float32) float32 {
	copy(floats(dst, n), floats(x, n))
	extents := unsafe.Slice((*extent)(y), n/Group)
	for g := range extents {
		v := (*[Group]float32)(floats(dst, n)[g*Group:])
		for distance := 1; distance < Group; distance *= 2 {
			for i := range v {
				if i&distance == 0 {
					v[i], v[i+distance] = v[i]+v[i+distance], v[i]-v[i+distance]
				}
			}
		}
		extents[g] = measure(v, a)
	}
	return 0
}

func measure(v *[Group]float32, pairs float32) (e extent) {
	for _, start := range [...]int{0, Strip / 2, 2 * Strip, 2*Strip + Strip/2} {
		var squares [Strip / 2]float32
		for i := range squares {
			a, b := v[start+i], v[start+i+Strip]
			e.peak = max(e.peak, a, -a, b, -b, (a+b)*pairs, -(a+b)*pairs)
			squares[i] = float32(a*a) + float32(b*b)
		}
		for distance := len(squares) / 2; distance > 0; distance /= 2 {
			for i := range distance {
				squares[i] += squares[i+distance]
			}
		}
		e.energy = max(e.energy, squares[0])
	}
	return e
}

// round multiplies each group of x by the peak of its extent at y, and writes its codes
// and their sums to a record. The records are m bytes apart.
func round(dst, x, y unsafe.Pointer, n, m int, _ float32) float32 {
	for g, e := range unsafe.Slice((*extent)(y), n/Group) {
		r := (*record)(unsafe.Add(dst, g*m))
		var sums [2]int32
		for i, v := range floats(x, n)[g*Group:][:Group] {
			code := int32(math.RoundToEven(float64(float32(v * e.peak))))
			r.codes[i%Strip][i/Strip] = int8(code)
			sums[i%Strip/(Strip/2)] += code << (i / (2 * Strip) * 16)
		}
		for half, sum := range sums {
			r.quarters[half] = [2]int16{int16(sum), int16(sum >> 16)}
		}
	}
	return 0
}
