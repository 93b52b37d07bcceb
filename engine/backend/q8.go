package backend

import "math"

// Q8Backend is a Backend that can run a model with 8-bit weights.
//
// Every matrix but Embed is rounded, Output too where it is tied. A row is padded with
// zeros to whole groups, and each group goes through SpreadQ8 and RoundQ8. A product is
// then the sum over the groups of scale × (codes · the spread activations) / Q8Group.
// The spread activations may be rounded to 8 bits, each row by itself, even in a
// Cache that is Exact.
type Q8Backend interface {
	// Q8 is the same device as a Backend whose Load rounds the weights. Its Numerics differ.
	Q8() Backend
}

// Q8Group is the number of weights that share a scale.
const Q8Group = 64

// SpreadQ8 is the Hadamard transform, without a factor. It spreads an outlier over the
// group, and multiplies the dot product of two groups by Q8Group.
func SpreadQ8(v *[Q8Group]float32) {
	for distance := 1; distance < Q8Group; distance *= 2 {
		for start := 0; start < Q8Group; start += 2 * distance {
			for i := start; i < start+distance; i++ {
				v[i], v[i+distance] = v[i]+v[i+distance], v[i]-v[i+distance]
			}
		}
	}
}

// RoundQ8 rounds a spread group of weights. The scale is the least that f16 holds which
// keeps every code within ±127, and each quarter of the codes short enough for a
// processor to sum its products in 16 bits.
func RoundQ8(v *[Q8Group]float32) (codes [Q8Group]int8, scale float32) {
	var peak, energy float32
	for _, start := range [...]int{0, 8, 32, 40} {
		var s [8]float32
		for i := range s {
			a, b := v[start+i], v[start+i+16]
			peak, s[i] = max(peak, a, -a, b, -b), float32(a*a)+float32(b*b)
		}
		energy = max(energy, ((s[0]+s[4])+(s[2]+s[6]))+((s[1]+s[5])+(s[3]+s[7])))
	}
	least := float64(max(peak*(1.0/127), float32(math.Sqrt(float64(energy)))*(1/178.9), 0x1p-24))
	_, exponent := math.Frexp(least)
	spacing := math.Ldexp(1, max(exponent-11, -24))
	scale = float32(math.Ceil(least/spacing) * spacing)
	inverse := 1 / scale
	for i, value := range v {
		codes[i] = int8(math.RoundToEven(float64(float32(value * inverse))))
	}
	return codes, scale
}
