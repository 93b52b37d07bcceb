package kernel

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var (
	nan = float32(math.NaN())
	inf = float32(math.Inf(1))
)

func eachSet(t *testing.T, test func(t *testing.T)) {
	defer func(before *set) { active = before }(active)
	for _, active = range sets {
		t.Run(active.name, test)
	}
}

func random(seed uint64, n int) []float32 {
	source, x := rand.New(rand.NewPCG(seed, 0)), make([]float32, n)
	for i := range x {
		x[i] = float32(source.NormFloat64())
	}
	return x
}

func near(got float32, want, tolerance float64) bool { return math.Abs(float64(got)-want) <= tolerance }

// TestVectorKernelsMatchTwins gives each kernel a longer dst than it may write.
func TestVectorKernelsMatchTwins(t *testing.T) {
	kernels := map[string]func(dst, x, y []float32){
		"Scale":        func(dst, x, _ []float32) { Scale(dst, x, 1.5) },
		"AddScaled":    func(dst, x, _ []float32) { AddScaled(dst, x, -0.3) },
		"Product":      func(dst, x, y []float32) { Product(dst, x, y, 0.7) },
		"ScaleStrips":  func(dst, x, y []float32) { ScaleStrips(dst[:len(x)&^15], (*[Strip]float32)(y)) },
		"Rotate":       Rotate,
		"Dot":          func(dst, x, y []float32) { dst[0] = Dot(x, y) },
		"Dots":         func(dst, x, y []float32) { Dots(dst[:3], x, y) },
		"Sum":          func(dst, x, _ []float32) { dst[0] = Sum(x) },
		"Largest":      func(dst, x, _ []float32) { dst[0] = Largest(x) },
		"Exp":          func(dst, x, _ []float32) { dst[len(x)] = Exp(dst, x, 4) },
		"SwiGLU":       func(dst, x, y []float32) { SwiGLU(dst, x, y) },
		"WidenBytes":   func(dst, x, _ []float32) { WidenBytes(dst, View[int8](x)[:len(x)]) },
		"WidenNibbles": func(dst, x, _ []float32) { WidenNibbles(dst, View[int8](x)[:len(x)&^15]) },
	}
	eachSet(t, func(t *testing.T) {
		fast := active
		for name, kernel := range kernels {
			for _, n := range []int{1, 15, 16, 17, 32, 64, 100} {
				x, y, got, want := random(1, n), random(2, 3*n+Strip), random(3, 2*n+Strip), random(3, 2*n+Strip)
				active = &plain
				kernel(want, x, y)
				active = fast
				kernel(got, x, y)
				for i := range want {
					if !near(got[i], float64(want[i]), 1e-5) {
						t.Fatalf("%s of %d: value %d is %v, want %v", name, n, i, got[i], want[i])
					}
				}
			}
		}
	})
}

func TestDots(t *testing.T) {
	eachSet(t, func(t *testing.T) {
		for _, n := range []int{0, 3, 16, 35} {
			x, rows := slices.Repeat([]float32{2}, n), slices.Concat(slices.Repeat([]float32{1}, n), slices.Repeat([]float32{-3}, n))
			got := []float32{nan, nan}
			Dots(got, x, rows)
			if want := []float32{float32(2 * n), float32(-6 * n)}; !slices.Equal(got, want) {
				t.Errorf("length %d: got %v, want %v", n, got, want)
			}
		}
	})
}

func TestExpIsAccurate(t *testing.T) {
	eachSet(t, func(t *testing.T) {
		x, got := make([]float32, 1<<14), make([]float32, 1<<14)
		for i := range x {
			x[i] = -85 * float32(i) / float32(len(x))
		}
		Exp(got, x, 0)
		for i, v := range x {
			if want := math.Exp(float64(v)); !near(got[i], want, 2e-7*want) {
				t.Fatalf("exp(%v) = %v, want %v", v, got[i], want)
			}
		}
		copy(x, []float32{0, -inf, -1e30, -200, nan})
		total := Exp(got, x[:Strip], 0)
		if !slices.Equal(got[:4], []float32{1, 0, 0, 0}) || !math.IsNaN(float64(got[4])) || !math.IsNaN(float64(total)) {
			t.Errorf("exp(%v) = %v with a sum of %v", x[:5], got[:5], total)
		}
	})
}

func TestSwiGLUAtExtremes(t *testing.T) {
	eachSet(t, func(t *testing.T) {
		gate := append([]float32{1e4, -1e4, nan}, make([]float32, Strip-3)...)
		SwiGLU(gate, gate, slices.Repeat([]float32{2}, Strip))
		if gate[0] != 2e4 || !near(gate[1], 0, 1e-30) || !math.IsNaN(float64(gate[2])) || gate[3] != 0 {
			t.Errorf("got %v, want 20000, 0, NaN, 0", gate[:4])
		}
	})
}

// TestHalves rounds every finite half, the middle between it and the next, and that middle's neighbours.
func TestHalves(t *testing.T) {
	var x []float32
	var want []uint16
	for h := range uint16(0x7c00) {
		middle := (FromHalf(h) + min(FromHalf(h+1), 65536)) / 2
		x = append(x, FromHalf(h), math.Nextafter32(middle, 0), middle, -math.Nextafter32(middle, inf))
		want = append(want, h, h, h+h&1, h+1|0x8000)
	}
	eachSet(t, func(t *testing.T) {
		got, widened := make([]uint16, len(x)), make([]float32, len(x))
		NarrowHalves(got, x)
		WidenHalves(widened, want)
		for i := range x {
			if got[i] != want[i] || widened[i] != FromHalf(want[i]) {
				t.Fatalf("%v narrows to %#x, want %#x, which widens to %v", x[i], got[i], want[i], widened[i])
			}
		}
	})
	if FromHalf(0x3c00) != 1 || FromHalf(1) != 0x1p-24 || !math.IsNaN(float64(FromHalf(ToHalf(nan)))) {
		t.Error("1, the least half or NaN is wrong")
	}
}

func packed(f Format, outputs, inputs int) (*Matrix, []float32) {
	var source []byte
	for _, v := range random(4, outputs*inputs) {
		switch f {
		case F32:
			source = binary.LittleEndian.AppendUint32(source, math.Float32bits(v))
		case F16:
			source = binary.LittleEndian.AppendUint16(source, ToHalf(v))
		case BF16:
			source = binary.LittleEndian.AppendUint16(source, uint16(math.Float32bits(v)>>16))
		}
	}
	m, values := NewMatrix(f, outputs, inputs), make([]float32, outputs*inputs)
	m.Place(make([]byte, m.Bytes()))
	m.Pack(source, 0, 1)
	m.Pack(source, 1, m.Strips())
	Widen(values, f, source)
	return m, values
}

// TestMultiply reaches every shape of tile, and wants a row's bits to be the same in all.
func TestMultiply(t *testing.T) {
	const outputs, stride = 7*Strip - 3, 8 * Strip
	eachSet(t, func(t *testing.T) {
		for f := range BF16 + 1 {
			for _, inputs := range []int{38, 7, 2, runDepth + 38} {
				m, weights := packed(f, outputs, inputs)
				x, alone := random(5, 26*inputs), random(6, 26*stride)
				for r := range 26 {
					want := slices.Clone(alone[r*stride:][:outputs])
					m.Multiply(new(Tile), Rows{alone[r*stride:], 1, stride}, operand(m, x[r*inputs:][:inputs], inputs), 0, 0, 7, true)
					for c := range want {
						want[c] += Dot(weights[c*inputs:][:inputs], x[r*inputs:])
						if !near(alone[r*stride+c], float64(want[c]), 2e-5*float64(1+inputs/38)) {
							t.Fatalf("format %d, row %d, column %d: got %v, want %v", f, r, c, alone[r*stride+c], want[c])
						}
					}
				}
				for rows := 2; rows <= 26; rows++ {
					if inputs > runDepth && rows%13 != 0 {
						continue // The shapes have all been tried on fewer inputs.
					}
					got := random(6, 26*stride)
					for part, n := 0, rows%4+1; part < n; part++ {
						from, to := m.Part(part, n)
						m.Multiply(new(Tile), Rows{got[from*Strip:], rows, stride}, operand(m, x[:rows*inputs], inputs), 0, from, to, true)
					}
					if !slices.Equal(got, slices.Concat(alone[:rows*stride], random(6, 26*stride)[rows*stride:])) {
						t.Fatalf("format %d: %d rows of %d differ from the same rows alone", f, rows, inputs)
					}
				}
			}
		}
	})
}

// TestScoresAndBlend reads scattered pages, with every height of tile.
func TestScoresAndBlend(t *testing.T) {
	const slots, stride = 10*Strip + 5, 11 * Strip
	eachSet(t, func(t *testing.T) {
		for _, size := range []int{6, 48, 128} {
			pages := Pages{Format: F16, Size: size}
			for i := range uint64(Padded(slots) / Strip) {
				halves := make([]uint16, 2*Strip*size+Strip)
				NarrowHalves(halves, random(i, len(halves)))
				pages.List = append(pages.List, View[byte](halves))
			}
			at := func(slot, i int) float64 { return float64(FromHalf(View[uint16](pages.List[slot/Strip])[i])) }
			for _, rows := range []int{1, 2, 3, 4, 5, 6, 14} {
				x := Rows{random(7, rows*stride), rows, stride}
				scores, blended := Rows{random(8, rows*stride), rows, stride}, Rows{random(9, rows*stride), rows, stride}
				new(Tile).Scores(scores, x, pages)
				new(Tile).Blend(blended, x, pages, slots, false)
				for _, next := range [][][]byte{pages.List[:1], pages.List[4:], slices.Concat(pages.List, pages.List)} {
					got := Rows{random(9, rows*stride), rows, stride}
					new(Tile).Blend(got, x, Pages{F16, size, pages.List, next}, slots, false)
					if !slices.Equal(got.Data, blended.Data) {
						t.Fatalf("size %d: prefetching %d pages changes a blend of %d rows", size, len(next), rows)
					}
				}
				for r := range rows {
					wantScores, wantBlend := make([]float64, slots), make([]float64, size)
					for slot := range slots {
						for d := range size {
							wantScores[slot] += float64(x.Row(r)[d]) * at(slot, (size+d)*Strip+slot%Strip)
							wantBlend[d] += float64(x.Row(r)[slot]) * at(slot, slot%Strip*size+d)
						}
					}
					same := func(got float32, want float64) bool { return near(got, want, 1e-4) }
					if !slices.EqualFunc(scores.Row(r)[:slots], wantScores, same) || !slices.EqualFunc(blended.Row(r)[:size], wantBlend, same) {
						t.Fatalf("size %d: row %d of %d is wrong", size, r, rows)
					}
				}
			}
		}
	})
}

func TestRowUnpacks(t *testing.T) {
	for f := range BF16 + 1 {
		m, weights := packed(f, 35, 6)
		for output := range m.outputs {
			got := make([]float32, 6)
			m.Row(got, output)
			if !slices.Equal(got, weights[output*6:][:6]) {
				t.Fatalf("format %d, row %d: got %v, want %v", f, output, got, weights[output*6:][:6])
			}
		}
	}
}

func TestUseNamesTheChoices(t *testing.T) {
	before := Active()
	if err := Use("sse"); err == nil || !strings.Contains(err.Error(), strings.Join(Sets(), ", ")) || Active() != before {
		t.Errorf("got %v, and %s is active", err, Active())
	}
}

func BenchmarkMultiply(b *testing.B) {
	defer func(before *set) { active = before }(active)
	const rows, inputs, outputs = 120, 576, 128
	x, dst := random(1, rows*inputs), Rows{make([]float32, rows*outputs), rows, outputs}
	for _, active = range sets {
		b.Run(active.name, func(b *testing.B) {
			m, _ := packed(BF16, outputs, inputs)
			for t, packed := new(Tile), operand(m, x, inputs); b.Loop(); {
				m.Multiply(t, dst, packed, 0, 0, m.Strips(), false)
			}
			b.ReportMetric(2e-9*rows*inputs*outputs*float64(b.N)/b.Elapsed().Seconds(), "GFLOP/s")
		})
	}
}
