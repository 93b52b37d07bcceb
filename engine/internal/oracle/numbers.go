package oracle

import (
	"encoding/binary"
	"math"
	"slices"

	"kvlab/engine/backend"
)

func (o *Model) rows(t backend.Tensor) [][]float64 {
	key := [2]*byte{&t.Data[0], &t.Data[len(t.Data)-1]}
	if rows, ok := o.matrices[key]; ok {
		return rows
	}
	values := make([]float64, t.Rows*t.Cols)
	for i := range values {
		switch data := t.Data[i*t.DType.Size():]; t.DType {
		case backend.Float32:
			values[i] = float64(math.Float32frombits(binary.LittleEndian.Uint32(data)))
		case backend.BFloat16:
			values[i] = float64(math.Float32frombits(uint32(binary.LittleEndian.Uint16(data)) << 16))
		case backend.Float16:
			values[i] = halfValue(binary.LittleEndian.Uint16(data))
		}
	}
	o.matrices[key] = slices.Collect(slices.Chunk(values, t.Cols))
	return o.matrices[key]
}

func halfValue(bits uint16) float64 {
	sign, exponent, fraction := 1-2*float64(bits>>15), int(bits>>10&31), float64(bits&1023)
	if exponent == 0 {
		return sign * math.Ldexp(fraction, -24)
	}
	return sign * math.Ldexp(1024+fraction, exponent-25)
}

func roundToHalf(x float64) float64 {
	_, exponent := math.Frexp(x)
	unit := math.Ldexp(1, max(exponent-11, -24))
	return math.RoundToEven(x/unit) * unit
}

func roundToFP8(x float64) float64 {
	_, exponent := math.Frexp(x)
	unit := math.Ldexp(1, max(exponent-4, -9))
	return math.RoundToEven(x/unit) * unit
}

// Rounded is a vector as a cache of the type stores it.
func Rounded(t backend.Type, x []float64) (out []float64) {
	for group := range slices.Chunk(x, 32) {
		limit := [...]float64{backend.Q8: 127, backend.Q4: 7, backend.FP8: 448}[t]
		scale := roundToHalf(float64(float32(max(slices.Max(group), -slices.Min(group)) / limit)))
		for _, v := range group {
			switch {
			case t == backend.F32:
				v = float64(float32(v))
			case t == backend.F16:
				v = roundToHalf(v)
			case t == backend.FP8:
				v = roundToFP8(min(max(v, -limit), limit))
			case scale == 0:
				v = 0
			default:
				v = scale * min(max(math.RoundToEven(v/scale), -limit), limit)
			}
			out = append(out, v)
		}
	}
	return out
}

// Dot is the sum of a[i]*b[i].
func Dot(a, b []float64) (sum float64) {
	for i, v := range a {
		sum += v * b[i]
	}
	return sum
}

// AddScaled adds a*x to dst.
func AddScaled(dst, x []float64, a float64) {
	for i, v := range x {
		dst[i] += a * v
	}
}

// Softmax turns logits into probabilities.
func Softmax(x []float64) []float64 {
	out, top, total := make([]float64, len(x)), slices.Max(x), 0.0
	for i, v := range x {
		out[i] = math.Exp(v - top)
		total += out[i]
	}
	for i := range out {
		out[i] /= total
	}
	return out
}
