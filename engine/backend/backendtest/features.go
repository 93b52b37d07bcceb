package backendtest

import (
	"fmt"
	"slices"
	"testing"

	"kvlab/engine/backend"
	"kvlab/internal/noise"
)

func rotation(theta float64, pairs int, amplitude float64) backend.Rotation {
	return backend.Rotation{InvFreq: noise.Frequencies(theta, pairs), Amplitude: amplitude}
}

// featureShapes go beyond the Llama block. In each, the first layer has any window.
var featureShapes = []struct {
	name   string
	shape  noise.Shape
	checks []check
}{
	{"windows", noise.Shape{Config: backend.Config{
		Layers: 3, Hidden: 32, FFN: 32, Vocab: 67, Heads: 4, KVHeads: 2, HeadSize: 16,
		Blocks: []backend.Block{{Window: 24}, {}, {Window: 3}},
	}, DType: backend.BFloat16}, []check{{"cut", checkCut}, {"lost", checkLostInWindows}}},
	{"rotations", noise.Shape{Config: backend.Config{
		Layers: 2, Hidden: 32, FFN: 32, Vocab: 67, Heads: 2, KVHeads: 1, HeadSize: 96,
		Blocks:        []backend.Block{{Rotation: 1}, {}},
		Rotations:     []backend.Rotation{rotation(1e4, 36, 1.2), {}},
		LongRotations: []backend.Rotation{rotation(1e6, 36, 1.3), {}},
	}, DType: backend.Float16}, []check{{"long", checkLong}}},
	{"gemma", noise.Shape{Config: backend.Config{
		Layers: 2, Hidden: 40, FFN: 48, Vocab: 67, Heads: 2, KVHeads: 1, HeadSize: 256, EmbedScale: 6.5,
		Blocks: []backend.Block{
			{Window: 40, Scale: 0.08, Activation: backend.GELU}, {Rotation: 1, Scale: 0.05, Activation: backend.GELU},
		},
		Rotations: []backend.Rotation{rotation(1e4, 128, 1), rotation(1e6, 128, 1)},
	}, DType: backend.BFloat16, Tied: true, HeadNorm: true, OutNorm: true}, nil},
}

func runFeatures(t *testing.T, b backend.Backend) {
	for _, f := range featureShapes {
		t.Run(fmt.Sprintf("%s_head%d", f.name, f.shape.HeadSize), func(t *testing.T) {
			w := f.shape.Weights()
			if err := backend.CheckSupport(b, w); err != nil {
				t.Skip(err)
			}
			runChecks(load(t, b, f.shape, w), slices.Concat(shapeChecks, abilityChecks, f.checks))
		})
	}
}

// checkLong runs both tables of rotations in one pass.
func checkLong(r *rig) {
	var lanes []*lane
	for _, exact := range []bool{true, false} {
		for _, long := range []bool{true, false} {
			l := r.newLane(backend.F16, exact, allSignals)
			l.cache.Long, l.memory.Long = long, long
			lanes = append(lanes, l)
		}
	}
	r.forward(lanes[0].prefill(20), lanes[1].prefill(20), lanes[2].prefill(20), lanes[3].prefill(20))
	r.forward(lanes[0].decode(), lanes[1].decode(), lanes[2].decode(), lanes[3].decode())
	for _, l := range lanes {
		l.verify()
	}
}

// checkCut lets the window reach over positions that were never fed.
func checkCut(r *rig) {
	for _, exact := range []bool{true, false} {
		l := r.newLane(backend.F16, exact, allSignals)
		cut := [2]int32{30, 130}
		l.cache.Cut, l.memory.Cut = cut, cut
		r.forward(l.prefill(30))
		l.next, l.shift = 130, 100
		r.forward(l.prefill(10))
		r.forward(l.decode())
		l.verify()
		l.verifyWindowsFrom(20, 5)
		l.verifyWindowsFrom(139, 5)
		for i, a := range l.read(backend.Last)[0] {
			if seen := i >= 41-r.Blocks[0].Window; seen == (a == 0) {
				r.Fatalf("the entry of rank %d among 41 has the attention %g", i, a)
			}
		}
	}
}

// checkLostInWindows compares with a lane whose slots are not its positions.
func checkLostInWindows(r *rig) {
	full := r.newLane(backend.F32, true, allSignals)
	r.forward(full.prefill(70))
	windowed := func(head int) bool { return r.Blocks[head/r.KVHeads].Window > 0 }
	full.evict(func(head int, position int32) bool { return windowed(head) && position < 47 })
	ragged := full.fork(backend.F32, backend.Signals{})
	ragged.evict(scattered)
	against := greedy()
	against.Against = 1
	for head, lost := range r.forward(ragged.decode().with(against), full.decode())[0].Lost {
		if windowed(head) != (lost == 0) {
			r.Errorf("head %d lost %g; only those with a window must give 0", head, lost)
		}
	}
}
