package device

import (
	"encoding/binary"
	"math"
	"runtime"
	"sync"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
)

// RoundsWeights reports whether the device came from WithQ8.
func (d *Device) RoundsWeights() bool { return d.q8 }

// WithQ8 is the same card as a Device whose Load rounds weights as backend.Q8Backend says.
func (d *Device) WithQ8() *Device {
	rounding := *d
	rounding.q8 = true
	return &rounding
}

// roundedMatrix rounds on the host, with the code that defines the format.
func (l *loader) roundedMatrix(to *matrix, outputs int, bands []band) {
	*to = newMatrix(outputs, bands, kernel.Int8)
	fill := func(cuda.Ptr) {
		codesAt, scalesAt := to.Data, to.Scales
		l.inParts(bands, int(to.Depth), backend.Float32, func(part []byte) {
			codes, scales := roundGroups(part)
			cuda.Upload(l.stream, codesAt, codes)
			cuda.Upload(l.stream, scalesAt, scales)
			codesAt, scalesAt = codesAt.Add(len(cuda.Bytes(codes))), scalesAt.Add(len(cuda.Bytes(scales)))
		})
	}
	l.regions = append(l.regions, region{at: &to.Scales, bytes: 2 * to.count() / backend.Q8Group}, region{&to.Data, to.count(), fill})
}

// roundGroups rounds whole groups of f32 weights, on all cores. The scales are f16.
func roundGroups(weights []byte) (codes [][backend.Q8Group]int8, scales []uint16) {
	groups, threads := len(weights)/4/backend.Q8Group, runtime.GOMAXPROCS(0)
	codes, scales = make([][backend.Q8Group]int8, groups), make([]uint16, groups)
	var all sync.WaitGroup
	for thread := range threads {
		all.Go(func() {
			var values [backend.Q8Group]float32
			for g := groups * thread / threads; g < groups*(thread+1)/threads; g++ {
				for i := range values {
					values[i] = math.Float32frombits(binary.LittleEndian.Uint32(weights[4*(g*backend.Q8Group+i):]))
				}
				backend.SpreadQ8(&values)
				var scale float32
				codes[g], scale = backend.RoundQ8(&values)
				scales[g] = halfBits(scale)
			}
		})
	}
	all.Wait()
	return codes, scales
}

// halfBits is a positive number that f16 holds exactly, as f16. Anything larger is NaN.
func halfBits(v float32) uint16 {
	if !(v <= 65504) {
		return 0x7fff
	}
	return uint16(math.Float32bits(v*0x1p-112) >> 13)
}
