package probe

import (
	"encoding/binary"
	"math"

	"kvlab/engine/backend"
	"kvlab/internal/noise"
)

// Variant is what decides the kernels, and the branches in them, that a model runs on.
type Variant struct {
	HeadSize int
	DType    backend.DType
	// Q8 says that the tested back end rounds its weights to 8 bits.
	Q8 bool
	// Featured is set for a model that needs any of backend.Features.
	Featured bool
}

// Quick compares the kernels of a variant, at sizes at which their loops go round as
// they do for a real model. Each size is large in one model only, which keeps it quick.
func Quick(tested, trusted backend.Backend, v Variant) error {
	// Groups of 7 over three splits, in both modes and all cache types.
	scripts := []Script{
		{Type: backend.F16, Narrow: backend.Q8, Prompt: 259},
		{Type: backend.F32, Narrow: backend.F32, Exact: true, Prompt: 18},
		{Type: backend.F32, Narrow: backend.Q4, Exact: true, Prompt: 9},
	}
	if backend.Supported(trusted)&backend.FeatureFP8 != 0 {
		scripts = append(scripts, Script{Type: backend.FP8, Narrow: backend.FP8, Prompt: 9})
	}
	if v.Q8 {
		trusted, v.DType = Rounding{trusted}, backend.Float32
	}
	attention := v.shape(backend.Config{Layers: 1, Hidden: 40, FFN: 56, Vocab: 131, Heads: 7, KVHeads: 1, HeadSize: v.HeadSize})
	if err := Compare(tested, trusted, attention.Weights(), scripts...); err != nil {
		return err
	}
	// A depth that all warps share, unevenly, and that the tiled product takes in slices.
	products := v.shape(backend.Config{Layers: 1, Hidden: 1100, FFN: 72, Vocab: 41, Heads: 1, KVHeads: 1, HeadSize: v.HeadSize})
	return Compare(tested, trusted, products.Weights(),
		Script{Type: backend.F16, Narrow: backend.F16, Prompt: 2, Crowds: []int{9, 17, 65}},
		Script{Type: backend.F32, Narrow: backend.F32, Exact: true, Prompt: 2})
}

// Sampling compares the kernels that choose a token, which are the same for every
// variant, on a vocabulary that fills their largest blocks.
func Sampling(tested, trusted backend.Backend) error {
	config := backend.Config{Layers: 1, Hidden: 16, FFN: 8, Vocab: 16_411, Heads: 1, KVHeads: 1, HeadSize: 16}
	return Compare(tested, trusted, noise.Shape{Config: config, Tied: true}.Weights(), Script{Exact: true, Prompt: 2})
}

func (v Variant) shape(c backend.Config) noise.Shape {
	s := noise.Shape{Config: c, DType: v.DType, Bias: true, HeadNorm: true}
	if v.Featured {
		return WithFeatures(s, 100)
	}
	return s
}

// WithFeatures gives a shape two layers, which between them have all of backend.Features.
func WithFeatures(s noise.Shape, window int) noise.Shape {
	s.Layers, s.OutNorm, s.EmbedScale = 2, true, 1.5
	s.Blocks = []backend.Block{{Rotation: 1, Window: window, Activation: backend.GELU}, {Scale: 0.75 / math.Sqrt(float64(s.HeadSize))}}
	s.Rotations = []backend.Rotation{{Amplitude: 1}, {InvFreq: noise.Frequencies(1e3, 3*s.HeadSize/8), Amplitude: 1.125}}
	return s
}

// Rounding is a back end that runs f32 weights as rounding to 8 bits leaves them, and
// computes as it otherwise does.
type Rounding struct{ backend.Backend }

// Load implements backend.Backend.
func (r Rounding) Load(w *backend.Weights) (backend.Model, error) {
	rounded := *w
	rounded.Output, rounded.Layers = roundTensor(w.Output), nil
	for _, l := range w.Layers {
		for _, t := range []*backend.Tensor{&l.Q, &l.K, &l.V, &l.O, &l.Gate, &l.Up, &l.Down} {
			*t = roundTensor(*t)
		}
		rounded.Layers = append(rounded.Layers, l)
	}
	return r.Backend.Load(&rounded)
}

func roundTensor(t backend.Tensor) backend.Tensor {
	var data []byte
	for row := range t.Rows {
		for first := 0; first < t.Cols; first += backend.Q8Group {
			var group [backend.Q8Group]float32
			values := group[:min(len(group), t.Cols-first)]
			for i := range values {
				values[i] = math.Float32frombits(binary.LittleEndian.Uint32(t.Data[4*(row*t.Cols+first+i):]))
			}
			backend.SpreadQ8(&group)
			codes, scale := backend.RoundQ8(&group)
			for i, code := range codes {
				group[i] = float32(code) * scale / backend.Q8Group
			}
			backend.SpreadQ8(&group) // It is its own inverse, but for that factor.
			for _, v := range values {
				data = binary.LittleEndian.AppendUint32(data, math.Float32bits(v))
			}
		}
	}
	t.Data = data
	return t
}
