package column

import (
	"math"

	"kvlab/engine/backend"
)

// Turn is a layer's rotation at one position, or the mean of several such rotations.
// It multiplies each rotary pair of channels by a complex number, and leaves any
// other channel as it is.
type Turn []complex128

// TurnAt is the rotation of a position, with the model's amplitude.
func TurnAt(r backend.Rotation, position int) Turn { return MeanTurn(r, position) }

// TurnBack undoes TurnAt.
func TurnBack(r backend.Rotation, position int) Turn {
	r.Amplitude = 1 / r.Amplitude
	return TurnAt(r, -position)
}

// MeanTurn is the mean of the rotations of some positions.
func MeanTurn(r backend.Rotation, positions ...int) Turn {
	t, weight := make(Turn, len(r.InvFreq)), r.Amplitude/float64(len(positions))
	for _, p := range positions {
		for i, frequency := range r.InvFreq {
			sin, cos := math.Sincos(float64(p) * frequency)
			t[i] += complex(weight*cos, weight*sin)
		}
	}
	return t
}

// MeanTurnOver is the mean of the rotations of n consecutive positions, at the cost of one.
func MeanTurnOver(r backend.Rotation, first, n int) Turn {
	t := make(Turn, len(r.InvFreq))
	for i, frequency := range r.InvFreq {
		// The sum of a geometric series: the middle position's rotation, shortened.
		length := r.Amplitude
		if half := math.Sin(frequency / 2); half != 0 {
			length *= math.Sin(float64(n)*frequency/2) / (float64(n) * half)
		}
		sin, cos := math.Sincos((float64(first) + float64(n-1)/2) * frequency)
		t[i] = complex(length*cos, length*sin)
	}
	return t
}

// Apply writes the turned vector to dst, which may be x.
func (t Turn) Apply(dst, x []float32) {
	for i, by := range t {
		a, b := float64(x[i]), float64(x[i+len(t)])
		dst[i], dst[i+len(t)] = float32(a*real(by)-b*imag(by)), float32(b*real(by)+a*imag(by))
	}
	copy(dst[2*len(t):], x[2*len(t):])
}

// Transposed is the Turn u for which x·(t y) equals (u x)·y.
func (t Turn) Transposed() Turn {
	u := make(Turn, len(t))
	for i, by := range t {
		u[i] = complex(real(by), -imag(by))
	}
	return u
}

// PairLengths writes the length of each of a vector's len(x)/2 pairs of channels.
// The rotary pairs come first. The channels that do not rotate pair in the same
// way: their first half with their second.
func PairLengths(dst, x []float32, r backend.Rotation) {
	rotary := len(r.InvFreq)
	for _, part := range [][]float32{x[:2*rotary], x[2*rotary:]} {
		half := len(part) / 2
		for i, a := range part[:half] {
			b := part[i+half]
			dst[i] = float32(math.Sqrt(float64(a*a + b*b)))
		}
		dst = dst[half:]
	}
}
