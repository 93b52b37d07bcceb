// Package noise makes models of any shape from seeded random numbers, for tests,
// benchmarks and checks of a device, which need a model's arithmetic and not its
// knowledge. It imports engine/backend alone, so every back end can use it.
package noise

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"kvlab/engine/backend"
)

// Shape describes a model. Its Config may leave out Context, NormEps and the rotation.
type Shape struct {
	backend.Config
	DType backend.DType
	// Tied uses the embeddings as the output matrix. Bias adds biases to queries, keys
	// and values, HeadNorm norms the heads of queries and keys, and OutNorm each block's output.
	Tied, Bias, HeadNorm, OutNorm bool
}

// Frequencies are the plain ones for so many rotating pairs.
func Frequencies(theta float64, pairs int) []float64 {
	frequencies := make([]float64, pairs)
	for i := range frequencies {
		frequencies[i] = math.Pow(theta, -float64(i)/float64(pairs))
	}
	return frequencies
}

// Filled is the Config, with defaults for what it leaves out.
func (s Shape) Filled() backend.Config {
	c := s.Config
	if c.Context == 0 {
		c.Context = 1 << 17
	}
	if c.NormEps == 0 {
		c.NormEps = 1e-5
	}
	if c.InvFreq == nil && c.Rotations == nil {
		c.InvFreq = Frequencies(1e4, c.HeadSize/2)
	}
	return c
}

// Weights gives the same weights at every call. Each matrix keeps the variance of its
// input. Small matrices have their own memory, which a test may change. Large ones
// overlap, so that a model of billions of weights is quick to make.
func (s Shape) Weights() *backend.Weights {
	g := generator{rand.NewPCG(1, 2), s.DType, map[int][]byte{}}
	w := &backend.Weights{Config: s.Filled(), Embed: g.matrix(s.Vocab, s.Hidden), Norm: g.vector(s.Hidden, 1)}
	w.Output = w.Embed
	if !s.Tied {
		w.Output = g.matrix(s.Vocab, s.Hidden)
	}
	q, kv := s.Heads*s.HeadSize, s.KVHeads*s.HeadSize
	for range s.Layers {
		l := backend.Layer{
			AttnNorm: g.vector(s.Hidden, 1), FFNNorm: g.vector(s.Hidden, 1),
			Q: g.matrix(q, s.Hidden), K: g.matrix(kv, s.Hidden), V: g.matrix(kv, s.Hidden), O: g.matrix(s.Hidden, q),
			Gate: g.matrix(s.FFN, s.Hidden), Up: g.matrix(s.FFN, s.Hidden), Down: g.matrix(s.Hidden, s.FFN),
		}
		if s.Bias {
			l.QBias, l.KBias, l.VBias = g.vector(q, 0), g.vector(kv, 0), g.vector(kv, 0)
		}
		if s.HeadNorm {
			l.QNorm, l.KNorm = g.vector(s.HeadSize, 1), g.vector(s.HeadSize, 1)
		}
		if s.OutNorm {
			l.AttnOutNorm, l.FFNOutNorm = g.vector(s.Hidden, 1), g.vector(s.Hidden, 1)
		}
		w.Layers = append(w.Layers, l)
	}
	return w
}

// Tokens gives n tokens of a vocabulary, the same for the same seed.
func Tokens(vocab int, seed uint64, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(backend.Mix(seed, uint64(i)) % uint64(vocab))
	}
	return tokens
}

// ownValues is the most values in a matrix that has its own memory.
const ownValues = 1 << 16

type generator struct {
	source *rand.PCG
	dtype  backend.DType
	// shared holds the values of the large matrices of each width.
	shared map[int][]byte
}

// next is uniform between -1 and 1.
func (g generator) next() float32 { return float32(int32(g.source.Uint64())) * 0x1p-31 }

func (g generator) vector(n int, mean float32) []float32 {
	v := make([]float32, n)
	for i := range v {
		v[i] = mean + g.next()/2
	}
	return v
}

func (g generator) matrix(rows, cols int) backend.Tensor {
	t := backend.Tensor{DType: g.dtype, Rows: rows, Cols: cols}
	size := rows * cols * g.dtype.Size()
	if rows*cols <= ownValues {
		// Starting at an odd address holds back ends to needing no alignment.
		t.Data = g.fill(make([]byte, 1, 1+size), 1+size, cols)[1:]
		return t
	}
	start := int(g.source.Uint64()%ownValues) * g.dtype.Size()
	g.shared[cols] = g.fill(g.shared[cols], start+size, cols)
	t.Data = g.shared[cols][start : start+size]
	return t
}

// fill appends values for a matrix of some width, rounded toward zero, up to a length in bytes.
func (g generator) fill(data []byte, length, cols int) []byte {
	scale := float32(math.Sqrt(3 / float64(cols)))
	data = slices.Grow(data, max(0, length-len(data)))
	for len(data) < length {
		v := scale * g.next()
		switch bits := math.Float32bits(v); g.dtype {
		case backend.Float32:
			data = binary.LittleEndian.AppendUint32(data, bits)
		case backend.BFloat16:
			data = binary.LittleEndian.AppendUint16(data, uint16(bits>>16))
		case backend.Float16:
			// The exponents' biases differ by 112.
			data = binary.LittleEndian.AppendUint16(data, uint16(bits>>31<<15|math.Float32bits(v*0x1p-112)>>13&0x7fff))
		}
	}
	return data
}
