package cpu

import "kvlab/engine/backend"

// fp8Values has the value of each code.
var fp8Values = func() (values [256]float32) {
	for code := range values {
		values[code] = backend.FromFP8(uint8(code))
	}
	return values
}()

func (p plane) storeFP8(slot int, x []float32) {
	first, step := p.walk(slot, p.size)
	for i, v := range x {
		p.data[first+i*step] = backend.ToFP8(v)
	}
}

func (p plane) widenFP8(dst []float32) {
	for i, code := range p.data {
		dst[i] = fp8Values[code]
	}
}
