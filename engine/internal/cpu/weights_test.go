package cpu

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
	"kvlab/internal/noise"
	"kvlab/internal/packed"
)

func logitsAfter(r rig, n int) []float32 {
	c := r.prefill(backend.F16, backend.Signals{}, n)
	return slices.Clone(r.forward([]backend.Segment{decodeStep(c, greedy)})[0].Logits)
}

// distance is the length of the difference, relative to the length of want.
func distance(got, want []float32) float64 {
	difference := slices.Clone(got)
	kernel.AddScaled(difference, want, -1)
	return math.Sqrt(float64(kernel.Dot(difference, difference) / kernel.Dot(want, want)))
}

// TestQ8IsNearAndNamed allows for 1% in each of nine products in a row, which attention and gates enlarge.
func TestQ8IsNearAndNamed(t *testing.T) {
	for _, dtype := range []backend.DType{backend.Float32, backend.Float16, backend.BFloat16} {
		shape := small
		shape.DType, shape.Tied = dtype, dtype == backend.BFloat16
		got, want := logitsAfter(loadOn(t, q8(2), shape.Weights()), 40), logitsAfter(load(t, 2, shape.Weights()), 40)
		if d := distance(got, want); !(d > 0.002 && d < 0.08) {
			t.Errorf("from type %d, the logits are %.4f away from those of the checkpoint's weights", dtype, d)
		}
	}
	if q8(1).Numerics() == New(1).Numerics() {
		t.Error("8-bit weights have the numerics of the checkpoint's own")
	}
}

func TestQ8BitsAreALanesOwn(t *testing.T) {
	want := logitsAfter(loadOn(t, q8(1), small.Weights()), 150)
	for _, threads := range []int{2, 7} {
		r := loadOn(t, q8(threads), small.Weights())
		// The lane's prompt goes in uneven pieces, and each pass has more neighbours.
		lane, tokens := r.pool.New(backend.F16, false, backend.Signals{}), noise.Tokens(small.Vocab, 1, 150)
		var neighbours []backend.Segment
		for from, size := 0, 1; from < len(tokens); from, size = from+size, 2*size+1 {
			piece := tokens[from:min(from+size, len(tokens))]
			must(t, lane.Append(from, len(piece)))
			neighbours = append(neighbours, decodeStep(r.prefill(backend.F16, backend.Signals{}, size), greedy))
			r.forward(append(slices.Clone(neighbours), backend.Segment{Cache: &lane.Cache, Tokens: piece, Rotary: from}))
		}
		if got := r.forward(append(neighbours, decodeStep(lane, greedy)))[len(neighbours)].Logits; !slices.Equal(got, want) {
			t.Errorf("in company on %d threads, a lane has other logits than alone", threads)
		}
	}
}

// TestQ8FollowsItsDefinition reads each weight back through a product with a unit vector.
func TestQ8FollowsItsDefinition(t *testing.T) {
	const outputs, inputs = kernel.Strip, backend.Q8Group
	var source []byte
	var want [outputs][inputs]float32
	for o := range want {
		for i := range inputs {
			// The smallest rows have scales below the normal range of f16.
			want[o][i] = float32((backend.Uniform(uint64(o), int32(i)) - 0.5) * math.Pow(4, float64(o-12)))
			source = binary.LittleEndian.AppendUint32(source, math.Float32bits(want[o][i]))
		}
		backend.SpreadQ8(&want[o])
		codes, scale := backend.RoundQ8(&want[o])
		for i, code := range codes {
			want[o][i] = float32(code) * scale
		}
	}
	m := kernel.NewByteMatrix(kernel.F32, outputs, inputs)
	m.Place(make([]byte, m.Bytes()))
	m.Pack(source, 0, 1)
	var x kernel.Operand
	m.Shape(&x, 1)
	for i := range inputs {
		var unit [inputs]float32
		unit[i] = 1
		backend.SpreadQ8(&unit)
		new(kernel.Rounder).Set(&x, 0, unit[:])
		got := kernel.Rows{Data: make([]float32, outputs), Count: 1, Stride: outputs}
		m.Multiply(new(kernel.Tile), got, &x, 0, 0, 1, false)
		for o, v := range got.Data {
			if !(math.Abs(float64(v-want[o][i])) <= 1e-6*math.Abs(float64(v))) {
				t.Fatalf("weight %d of output %d is %v, want %v", i, o, v, want[o][i])
			}
		}
	}
}

func TestLoadMapsWhatItPackedBefore(t *testing.T) {
	t.Setenv(packed.Variable, t.TempDir())
	w := small.Weights()
	w.Origin = backend.Origin{Folder: t.TempDir(), Stamp: "first"}
	load(t, 2, w)
	if copies, err := packed.List(); len(copies) > 0 || err != nil {
		t.Errorf("a tiny model left %v, and the error %v", copies, err)
	}
	defer func(before int) { leastKept = before }(leastKept)
	leastKept = 0
	for _, b := range []backend.Backend{New(2), q8(2)} {
		w.Origin.Stamp = "first"
		first, second := loadOn(t, b, w), loadOn(t, b, w)
		if first.mappedBytes != 0 || second.mappedBytes == 0 || !slices.Equal(logitsAfter(first, 9), logitsAfter(second, 9)) {
			t.Errorf("%s: mapped %d bytes and then %d, or the logits differ", b.Numerics(), first.mappedBytes, second.mappedBytes)
		}
		w.Origin.Stamp = "second"
		if loadOn(t, b, w).mappedBytes != 0 {
			t.Errorf("%s: an outdated copy is mapped", b.Numerics())
		}
	}
	if copies, err := packed.List(); len(copies) != 2 || err != nil {
		t.Errorf("two forms of one model left %v, and the error %v", copies, err)
	}
}
