package device

import (
	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
)

const (
	// tiledSide is the rows, and the most tokens, that one block of a tiled product takes.
	tiledSide = 128
	// A tiled product of up to fewBlocks leaves most of a large card idle, so its slices
	// get blocks of their own, unless it is too shallow for that to pay.
	fewBlocks   = 64
	slicedDepth = 2 * kernel.Slices * kernel.Step
)

func tiledBlocks(rows, tokens int) int { return ceilDiv(rows, tiledSide) * ceilDiv(tokens, tiledSide) }

func (w *matrix) sliced(tokens int) bool {
	return w.Depth >= slicedDepth && tiledBlocks(int(w.Rows), tokens) <= fewBlocks
}

// multiplied lists the matrices of all products.
func (w *weights) multiplied() []*matrix {
	matrices := []*matrix{w.output}
	for i := range w.layers {
		l := &w.layers[i]
		matrices = append(matrices, &l.qkv, &l.out, &l.gateUp, &l.down)
	}
	return matrices
}

// sliceSumBytes is the most that the slices of any of the model's products store.
func (m *model) sliceSumBytes() int {
	sums := 1
	for _, w := range m.weights.multiplied() {
		for tokens := tiledSide; tokens <= m.work.rows && w.sliced(tokens); tokens += tiledSide {
			sums = max(sums, kernel.Slices*tokens*int(w.Rows))
		}
	}
	return 4 * sums
}

// multiply picks a kernel by the number of tokens. All that use tensor cores give the same bits.
func (l *launcher) multiply(w *matrix, in cuda.Ptr, mode kernel.Mode, out cuda.Ptr, tokens int) {
	inDType := l.dtype
	if w.DType == kernel.Int8 {
		in, inDType = l.spreadInput(in, int(w.Depth), tokens)
	}
	p := kernel.Product{
		Weights: w.Matrix, In: in, Out: out, Bias: w.bias, Tokens: int32(tokens),
		Mode: mode, Outputs: int32(w.outputs), OutStride: int32(w.outputs), OutDType: int32(l.dtype),
	}
	if mode >= kernel.GateSiLU {
		p.OutStride = int32(roundUp(w.outputs, kernel.Step))
	}
	tiles := int(w.Rows) / rowTile
	switch {
	case tokens == 0:
	case inDType == backend.Float32:
		l.stream.Launch("product_exact", cuda.Grid{ceilDiv(tokens, 8), tiles, 1}, 128, p)
	case tokens <= 8:
		l.stream.Launch("product_8", cuda.Grid{tiles, 1, 1}, 256, p)
	case tokens <= 16:
		l.stream.Launch("product_16", cuda.Grid{tiles, 1, 1}, 256, p)
	case w.sliced(tokens):
		sums := l.work.sliceSums
		l.multiplyTiled(kernel.Product{Weights: w.Matrix, In: in, Out: sums, Tokens: p.Tokens, Outputs: w.Rows, OutStride: w.Rows}, kernel.Slices)
		l.stream.Launch("product_join", cuda.Grid{tokens, ceilDiv(int(w.Rows)/2, 128), 1}, 128, p, sums)
	default:
		l.multiplyTiled(p, 1)
	}
}

// spreadInput gives f32 inputs the transform that 8-bit weights have had.
func (l *launcher) spreadInput(in cuda.Ptr, depth, tokens int) (cuda.Ptr, backend.DType) {
	dtype := backend.BFloat16
	if l.exact {
		dtype = backend.Float32
	}
	l.stream.Launch("spread", cuda.Grid{tokens, ceilDiv(depth/kernel.Step, 4), 1}, 128, in, l.work.spread, int32(depth), int32(dtype))
	return l.work.spread, dtype
}

func (l *launcher) multiplyTiled(p kernel.Product, layers int) {
	name := "product_128"
	if p.Tokens <= 64 {
		name = "product_64"
	}
	l.stream.Launch(name, cuda.Grid{ceilDiv(int(p.Tokens), tiledSide), ceilDiv(int(p.Weights.Rows), tiledSide), layers}, 256, p)
}
