package kernel

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"testing"
)

func roundedMatrix(set *byteSet, values []float32, inputs int) *ByteMatrix {
	var source []byte
	for _, v := range values {
		source = binary.LittleEndian.AppendUint32(source, math.Float32bits(v))
	}
	m := &ByteMatrix{outputs: len(values) / inputs, inputs: inputs, source: F32, set: set}
	m.Place(make([]byte, m.Bytes()))
	m.Pack(source, 0, m.Strips())
	return m
}

// operand packs rows that lie a stride apart.
func operand(m interface{ Shape(*Operand, int) }, values []float32, stride int) *Operand {
	x := new(Operand)
	m.Shape(x, len(values)/stride)
	for r := range len(values) / stride {
		new(Rounder).Set(x, r, values[r*stride:])
	}
	return x
}

// byteProduct adds to random numbers, or overwrites them.
func byteProduct(set *byteSet, x, weights []float32, inputs int, add bool) Rows {
	m, rows := roundedMatrix(set, weights, inputs), len(x)/inputs
	stride := (m.Strips() + 1) * Strip
	dst := Rows{random(3, rows*stride), rows, stride}
	m.Multiply(new(Tile), dst, operand(m, x, inputs), 0, 0, m.Strips(), add)
	return dst
}

// straining gives groups whose transforms meet the bounds: alike in all values or in
// a few, of either sign, and far from 1. Any two such rows have a large dot product.
func straining(rows, inputs int) []float32 {
	x := make([]float32, rows*groups(inputs)*Group)
	for g := range len(x) / Group {
		row := g / groups(inputs)
		for i := range Group {
			if i%Strip < 1<<(row%5) && i/Strip <= row/5%4 {
				x[g*Group+i] = float32(1-row%3*2) * float32(math.Pow(7, float64(row%7-3)))
			}
		}
	}
	// The transform is its own inverse, but for a factor.
	spread(address(x), address(x), address(make([]extent, len(x)/Group)), len(x), 0, 0)
	return x[:rows*inputs]
}

// matchTwin reaches every shape of a set's tiles, and wants the twin's bits.
func matchTwin(t *testing.T, set *byteSet, inputs int) {
	t.Helper()
	const outputs = (streams+1)*Strip - 3
	tallest := len(set.tiles[0])
	for rows := 1; rows <= tallest+1; rows++ {
		x, weights := random(1, rows*inputs), random(2, outputs*inputs)
		if rows > tallest {
			x, weights = straining(20, inputs), straining(outputs, inputs)
		}
		got, want := byteProduct(set, x, weights, inputs, rows%2 == 0), byteProduct(&plainBytes, x, weights, inputs, rows%2 == 0)
		if !slices.Equal(got.Data, want.Data) {
			t.Fatalf("%s: %d rows of %d differ from the twin's", set.name, got.Count, inputs)
		}
	}
}

func TestByteTilesMatchTwin(t *testing.T) {
	for _, set := range nativeBytes(sets[0]) {
		for _, inputs := range []int{7, Group, 3*Group - 5, (runBlocks + 3) * Group} {
			matchTwin(t, set, inputs)
		}
	}
}

func TestRoundingMatchesTwin(t *testing.T) {
	const inputs = 2 * Group
	x := slices.Concat(random(1, 50*inputs), straining(40, inputs), make([]float32, inputs))
	eachSet(t, func(t *testing.T) {
		matrix := roundedMatrix(&plainBytes, x, inputs)
		codes := operand(matrix, x, inputs)
		active = &plain
		if !slices.Equal(codes.records, operand(matrix, x, inputs).records) {
			t.Error("activations round otherwise than in the twin")
		}
		if !slices.Equal(matrix.data, roundedMatrix(&plainBytes, x, inputs).data) {
			t.Error("weights round otherwise than in the twin")
		}
	})
}

// TestByteProductIsNear allows an error of 1.3% of a typical product, with an outlier channel too.
func TestByteProductIsNear(t *testing.T) {
	const rows, outputs, inputs = 9, 40, 150
	for _, outlier := range []float32{1, 300} {
		x, weights := random(1, rows*inputs), random(2, outputs*inputs)
		for r := range rows {
			x[r*inputs+5] *= outlier
		}
		got := byteProduct(activeBytes(), x, weights, inputs, false)
		var errors, sizes float64
		for r := range rows {
			for c := range outputs {
				want := float64(Dot(x[r*inputs:][:inputs], weights[c*inputs:]))
				errors += math.Pow(float64(got.Row(r)[c])-want, 2)
				sizes += want * want
			}
		}
		if share := math.Sqrt(errors / sizes); !(share < 0.013) {
			t.Errorf("with an outlier of %v, the error is %.4f of the product", outlier, share)
		}
	}
}

func TestByteProductKeepsNaN(t *testing.T) {
	eachSet(t, func(t *testing.T) {
		for _, bad := range []float32{nan, inf} {
			x, weights := random(1, 2*Group), random(2, 2*Group)
			x[Group+9], weights[Group+40] = bad, bad
			got := byteProduct(activeBytes(), x, weights, Group, false)
			finite := func(r, c int) bool { return near(got.Row(r)[c], 0, 1e30) }
			if !finite(0, 0) || finite(0, 1) || finite(1, 0) {
				t.Errorf("with %v in the second row and output, got %v and %v", bad, got.Row(0)[:2], got.Row(1)[:2])
			}
		}
	})
}

func TestFaultyTilesAreNotChosen(t *testing.T) {
	faulty := byteSet{name: "faulty", tiles: plainByteTiles(4)}
	faulty.tiles[0][3] = faulty.tiles[0][2]
	sound := byteSet{name: "sound", tiles: plainByteTiles(4)}
	if got := firstSound([]*byteSet{&faulty, &sound}); got != &sound {
		t.Errorf("chose the %s tiles", got.name)
	}
	if native := nativeBytes(active); len(native) > 0 && activeBytes() != native[0] {
		t.Errorf("%s failed its check, and %s is in use", native[0].name, ActiveBytes())
	}
}

func BenchmarkMultiplyBytes(b *testing.B) {
	const rows, outputs = 120, 128
	for _, inputs := range []int{576, 2048, 11008} {
		x := random(1, rows*inputs)
		m := roundedMatrix(activeBytes(), random(2, outputs*inputs), inputs)
		codes := operand(m, x, inputs)
		dst := Rows{make([]float32, rows*(outputs+Strip)), rows, outputs + Strip}
		b.Run(fmt.Sprint("product/", inputs), func(b *testing.B) {
			for t := new(Tile); b.Loop(); {
				m.Multiply(t, dst, codes, 0, 0, m.Strips(), false)
			}
			b.ReportMetric(2e-9*rows*outputs*float64(inputs*b.N)/b.Elapsed().Seconds(), "GOP/s")
		})
		b.Run(fmt.Sprint("rounding/", inputs), func(b *testing.B) {
			for r := new(Rounder); b.Loop(); {
				r.Set(codes, 0, x[:inputs])
			}
		})
	}
}
