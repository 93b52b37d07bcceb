package backend

import "math"

// An e4m3 number has a sign, 4 bits of exponent with a bias of 7, and 3 of fraction.
// It has no infinity, and one code for NaN.
const (
	fp8Largest        = 448
	fp8LeastNormal    = 1.0 / 64
	fp8SubnormalSteps = 512 // in 1
	fp8NaN            = 0x7f
)

// ToFP8 rounds to the nearest e4m3 number, ties to even. Beyond ±448 it gives ±448.
func ToFP8(x float32) uint8 {
	if math.IsNaN(float64(x)) {
		return fp8NaN
	}
	sign := uint8(math.Float32bits(x)>>24) & 0x80
	size := min(float32(math.Abs(float64(x))), fp8Largest)
	if size < fp8LeastNormal {
		return sign | uint8(math.RoundToEven(float64(size*fp8SubnormalSteps)))
	}
	// A float32 has 20 more bits of fraction, and a bias that is 120 more. A carry runs into the exponent.
	bits := math.Float32bits(size)
	odd := bits >> 20 & 1
	return sign | uint8((bits+1<<19-1+odd)>>20-120<<3)
}

// FromFP8 is the value of an e4m3 number.
func FromFP8(code uint8) float32 {
	var size float32
	switch magnitude := uint32(code & 0x7f); {
	case magnitude == fp8NaN:
		return float32(math.NaN())
	case magnitude < 1<<3:
		size = float32(magnitude) / fp8SubnormalSteps
	default:
		size = math.Float32frombits((magnitude + 120<<3) << 20)
	}
	if code&0x80 != 0 {
		return -size
	}
	return size
}
