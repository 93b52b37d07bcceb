package cpu

import (
	"fmt"
	"sync"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
)

// weights is a model packed for the matrix kernel.
type weights struct {
	layers []layer
	output matrix
	// embed is read where it lies, unless tied holds the same weights.
	embed  backend.Tensor
	tied   *kernel.Matrix
	memory []byte
}

// matrix is a kernel.Matrix or a kernel.ByteMatrix.
type matrix interface {
	Strips() int
	Panels() int
	Part(i, n int) (from, to int)
	Grain(rows int) int
	Bytes() int
	Place(memory []byte)
	Pack(source []byte, from, to int) []byte
	Shape(x *kernel.Operand, rows int)
	Multiply(t *kernel.Tile, dst kernel.Rows, x *kernel.Operand, top, from, to int, add bool)
}

type layer struct {
	*backend.Layer
	qkv               matrices
	o, gate, up, down matrix
}

var formats = [...]kernel.Format{backend.Float32: kernel.F32, backend.Float16: kernel.F16, backend.BFloat16: kernel.BF16}

// packer gathers the tensors to pack.
type packer struct {
	q8       bool
	matrices []matrix
	pieces   []piece
	bytes    int
}

// piece is some strips of a matrix, few enough that holding them twice costs little.
type piece struct {
	matrix   matrix
	source   []byte
	from, to int
}

const pieceBytes = 2 << 20

func (p *packer) describe(t backend.Tensor) matrix {
	if p.q8 {
		return kernel.NewByteMatrix(formats[t.DType], t.Rows, t.Cols)
	}
	return kernel.NewMatrix(formats[t.DType], t.Rows, t.Cols)
}

func (p *packer) add(t backend.Tensor) matrix {
	matrix := p.describe(t)
	strips := kernel.PanelStrips * ceilDiv(matrix.Strips(), kernel.PanelStrips*ceilDiv(matrix.Bytes(), pieceBytes))
	for from := 0; from < matrix.Strips(); from += strips {
		p.pieces = append(p.pieces, piece{matrix, t.Data, from, min(from+strips, matrix.Strips())})
	}
	p.matrices = append(p.matrices, matrix)
	p.bytes += matrix.Bytes()
	return matrix
}

// loadWeights lays the matrices out in the order in which a pass reads them.
func (m *model) loadWeights(w *backend.Weights, q8 bool) (err error) {
	p := packer{q8: q8}
	for i := range w.Layers {
		l := &w.Layers[i]
		m.layers = append(m.layers, layer{
			Layer: l, qkv: matrices{p.add(l.Q), p.add(l.K), p.add(l.V)},
			o: p.add(l.O), gate: p.add(l.Gate), up: p.add(l.Up), down: p.add(l.Down),
		})
	}
	m.output, m.embed = p.add(w.Output), w.Embed
	if &w.Embed.Data[0] == &w.Output.Data[0] {
		m.tied, _ = m.output.(*kernel.Matrix)
	}

	if free := freeMemory(); int64(p.bytes) > free {
		return fmt.Errorf("%w: the weights take %d MB and %d MB are free; close other programs or choose a smaller model",
			backend.ErrOutOfMemory, p.bytes/1e6, free/1e6)
	}
	if m.memory, err = reserve(p.bytes); err != nil {
		return err
	}
	rest := m.memory
	for _, matrix := range p.matrices {
		matrix.Place(rest)
		rest = rest[matrix.Bytes():]
	}
	var releasing sync.Mutex
	m.team.run(len(p.pieces), func(_ *worker, i int) {
		piece := p.pieces[i]
		read := piece.matrix.Pack(piece.source, piece.from, piece.to)
		if w.Release != nil {
			releasing.Lock()
			defer releasing.Unlock()
			w.Release(read)
		}
	})
	return nil
}

func (w *weights) embedding(dst []float32, token int) {
	if w.tied != nil {
		w.tied.Row(dst, token)
		return
	}
	kernel.Widen(dst, formats[w.embed.DType], w.embed.Data[token*len(dst)*w.embed.DType.Size():])
}
