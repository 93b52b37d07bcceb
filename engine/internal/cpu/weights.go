package cpu

import (
	"fmt"
	"sync"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
	"kvlab/internal/packed"
)

// weights is a model packed for the matrix kernel.
type weights struct {
	layers []layer
	output matrix
	// embed is read where it lies, unless tied holds the same weights.
	embed backend.Tensor
	tied  *kernel.Matrix
	// release is backend.Weights.Release, and free gives up the matrices' memory.
	release func(data []byte)
	free    func() error
	// mappedBytes is the size of the matrices if they lie in a file.
	mappedBytes int64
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

// leastKept is the smallest model that is kept on disk. Below it, packing takes no time.
var leastKept = 64 << 20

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
func (m *model) loadWeights(w *backend.Weights, q8 bool) error {
	p := packer{q8: q8}
	for i := range w.Layers {
		l := &w.Layers[i]
		m.layers = append(m.layers, layer{
			Layer: l, qkv: matrices{p.add(l.Q), p.add(l.K), p.add(l.V)},
			o: p.add(l.O), gate: p.add(l.Gate), up: p.add(l.Up), down: p.add(l.Down),
		})
	}
	m.output, m.embed, m.release = p.add(w.Output), w.Embed, w.Release
	if m.release == nil {
		m.release = func([]byte) {}
	}
	if &w.Embed.Data[0] == &w.Output.Data[0] {
		m.tied, _ = m.output.(*kernel.Matrix)
	}

	if free := freeMemory(); int64(p.bytes) > free {
		return fmt.Errorf("%w: the weights take %d MB and %d MB are free; close other programs or choose a smaller model",
			backend.ErrOutOfMemory, p.bytes/1e6, free/1e6)
	}
	key, worthKeeping := p.key(w.Origin)
	if worthKeeping {
		if mapped := packed.Map(key, p.bytes, len(m.team.workers), preferHugePages); mapped != nil {
			p.place(mapped)
			m.free, m.mappedBytes = mapped.Unmap, int64(p.bytes)
			return nil
		}
	}
	memory, err := reserve(p.bytes)
	if err != nil {
		return err
	}
	p.place(memory)
	m.free = func() error { return unmap(memory) }
	m.pack(p.pieces)
	if worthKeeping {
		packed.Save(key, memory, len(m.team.workers))
	}
	return nil
}

// layoutRevision changes whenever the same checkpoint would be packed into other bytes.
const layoutRevision = 1

// key names the copy of the weights on disk, and says whether there should be one.
func (p *packer) key(origin backend.Origin) (key packed.Key, worthKeeping bool) {
	key = packed.Key{Folder: origin.Folder, Layout: kernel.Active(), Stamp: fmt.Sprint(layoutRevision, "/", origin.Stamp)}
	if p.q8 {
		key.Layout = "q8, " + kernel.ActiveBytes()
	}
	return key, origin.Stamp != "" && p.bytes >= leastKept
}

func (p *packer) place(memory []byte) {
	for _, matrix := range p.matrices {
		matrix.Place(memory)
		memory = memory[matrix.Bytes():]
	}
}

func (m *model) pack(pieces []piece) {
	var releasing sync.Mutex
	m.team.run(len(pieces), func(_ *worker, i int) {
		piece := pieces[i]
		read := piece.matrix.Pack(piece.source, piece.from, piece.to)
		releasing.Lock()
		defer releasing.Unlock()
		m.release(read)
	})
}

// releaseEmbeddings keeps the rows that a pass looked up from piling up in memory.
func (w *weights) releaseEmbeddings() {
	if w.tied == nil {
		w.release(w.embed.Data)
	}
}

func (w *weights) embedding(dst []float32, token int) {
	if w.tied != nil {
		w.tied.Row(dst, token)
		return
	}
	kernel.Widen(dst, formats[w.embed.DType], w.embed.Data[token*len(dst)*w.embed.DType.Size():])
}
