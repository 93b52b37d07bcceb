package device

import (
	"encoding/binary"
	"math"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
)

// Matrices are padded with zeros to whole tiles of rows and steps of depth.
const (
	rowTile = 16
	// uploadBytes of a matrix are packed at a time: all that loading holds on the host.
	uploadBytes = 2 << 20
)

type weights struct {
	dtype   backend.DType
	q8      bool
	embed   matrix
	output  *matrix
	layers  []layer
	program []instruction
	// rotations has the tables for a cache that is not Long, and for one that is.
	rotations [2]cuda.Ptr
}

// instruction has its norm's weights on the card.
type instruction struct {
	backend.Instruction
	norm cuda.Ptr
}

type layer struct {
	block                  kernel.Block
	gate                   kernel.Mode
	qNorm, kNorm           cuda.Ptr
	qkv, out, gateUp, down matrix
}

type matrix struct {
	kernel.Matrix
	bias cuda.Ptr
	// outputs is the number of results for each token.
	outputs int
}

// band is some rows of a tensor, followed by rows of zeros up to its height.
type band struct {
	tensor        backend.Tensor
	first, height int
}

// DType is the format in which a model's matrices are held unless they are rounded to 8
// bits: theirs if they all have the same, and otherwise f32, which loses nothing.
func DType(w *backend.Weights) backend.DType {
	tensors := []backend.Tensor{w.Output}
	for _, l := range w.Layers {
		tensors = append(tensors, l.Q, l.K, l.V, l.O, l.Gate, l.Up, l.Down)
	}
	for _, t := range tensors {
		if t.DType != w.Embed.DType {
			return backend.Float32
		}
	}
	return w.Embed.DType
}

// loader lists the regions of a model's weights.
type loader struct {
	*model
	release func([]byte)
	regions []region
	packed  []byte
}

func (m *model) layWeights(w *backend.Weights) []region {
	l, c, to := &loader{model: m, release: w.Release}, m.config, &m.weights
	to.dtype, to.layers, to.output = DType(w), make([]layer, len(w.Layers)), &to.embed
	l.plainMatrix(&to.embed, c.Vocab, stacked(w.Embed))
	if to.q8 || &w.Output.Data[0] != &w.Embed.Data[0] {
		to.output = new(matrix)
		l.matrix(to.output, c.Vocab, stacked(w.Output))
	}
	l.rotations(&to.rotations[0], c.RotationTable(false))
	l.rotations(&to.rotations[1], c.RotationTable(true))
	for i := range w.Layers {
		l.layer(&to.layers[i], &w.Layers[i], i)
	}
	program := w.Program()
	to.program = make([]instruction, len(program))
	for i, in := range program {
		to.program[i].Instruction = in
		vector(l, &to.program[i].norm, in.Norm)
	}
	return l.regions
}

func (l *loader) rotations(at *cuda.Ptr, from []backend.Rotation) {
	table := make([]kernel.Rotation, len(from))
	for i, r := range from {
		table[i] = kernel.Rotation{Pairs: int32(len(r.InvFreq)), Amplitude: float32(r.Amplitude)}
		vector(l, &table[i].InvFreq, r.InvFreq)
	}
	// Regions are filled in order, so the table has its addresses by the time it is sent.
	vector(l, at, table)
}

func (l *loader) layer(to *layer, from *backend.Layer, index int) {
	b := l.config.Block(index)
	to.block = kernel.Block{Layer: int32(index), Rotation: int32(b.Rotation), Window: int32(min(b.Window, math.MaxInt32)), Scale: float32(b.Scale)}
	to.gate = [...]kernel.Mode{backend.SiLU: kernel.GateSiLU, backend.GELU: kernel.GateGELU}[b.Activation]
	vector(l, &to.qNorm, from.QNorm)
	vector(l, &to.kNorm, from.KNorm)
	q, kv := from.Q.Rows, from.K.Rows
	l.matrix(&to.qkv, q+2*kv, stacked(from.Q, from.K, from.V))
	if from.QBias != nil || from.KBias != nil || from.VBias != nil {
		bias := make([]float32, q+2*kv)
		copy(bias, from.QBias)
		copy(bias[q:], from.KBias)
		copy(bias[q+kv:], from.VBias)
		vector(l, &to.qkv.bias, bias)
	}
	l.matrix(&to.out, l.config.Hidden, stacked(from.O))
	l.matrix(&to.gateUp, l.config.FFN, interleaved(from.Gate, from.Up))
	l.matrix(&to.down, l.config.Hidden, stacked(from.Down))
}

func vector[T any](l *loader, at *cuda.Ptr, values []T) {
	if values != nil {
		l.regions = append(l.regions, region{at, len(cuda.Bytes(values)), func(p cuda.Ptr) { cuda.Upload(l.stream, p, values) }})
	}
}

// stacked puts tensors one below the other. All but the last have whole tiles of rows.
func stacked(tensors ...backend.Tensor) (bands []band) {
	for _, t := range tensors {
		for first := 0; first < t.Rows; first += rowTile {
			bands = append(bands, band{t, first, rowTile})
		}
	}
	return bands
}

// interleaved fills each tile half from gate and half from up, so that one thread
// gets both results that make an activation.
func interleaved(gate, up backend.Tensor) (bands []band) {
	for first := 0; first < gate.Rows; first += rowTile / 2 {
		bands = append(bands, band{gate, first, rowTile / 2}, band{up, first, rowTile / 2})
	}
	return bands
}

func (l *loader) matrix(to *matrix, outputs int, bands []band) {
	if l.weights.q8 {
		l.roundedMatrix(to, outputs, bands)
	} else {
		l.plainMatrix(to, outputs, bands)
	}
}

func newMatrix(outputs int, bands []band, dtype int32) matrix {
	rows, depth := len(bands)*bands[0].height, roundUp(bands[0].tensor.Cols, kernel.Step)
	return matrix{Matrix: kernel.Matrix{Rows: int32(rows), Depth: int32(depth), DType: dtype}, outputs: outputs}
}

func (w *matrix) count() int { return int(w.Rows) * int(w.Depth) }

func (l *loader) plainMatrix(to *matrix, outputs int, bands []band) {
	dtype := l.weights.dtype
	*to = newMatrix(outputs, bands, int32(dtype))
	l.regions = append(l.regions, region{&to.Data, to.count() * dtype.Size(), func(at cuda.Ptr) {
		l.inParts(bands, int(to.Depth), dtype, func(part []byte) {
			cuda.Upload(l.stream, at, part)
			at = at.Add(len(part))
		})
	}})
}

// inParts packs bands as padded rows of a format, and hands them on a few at a time.
func (l *loader) inParts(bands []band, depth int, dtype backend.DType, send func(part []byte)) {
	for i, b := range bands {
		l.pack(b, depth, dtype)
		if len(l.packed) >= uploadBytes || i == len(bands)-1 {
			send(l.packed)
			l.packed = l.packed[:0]
		}
		if l.release != nil && b.first+b.height >= b.tensor.Rows {
			l.release(b.tensor.Data)
		}
	}
}

func (l *loader) pack(b band, depth int, dtype backend.DType) {
	t := b.tensor
	width := t.Cols * t.DType.Size()
	for r := b.first; r < b.first+b.height; r++ {
		end := len(l.packed) + depth*dtype.Size()
		if r < t.Rows {
			l.packed = appendAs(dtype, l.packed, t.DType, t.Data[r*width:][:width])
		}
		l.packed = append(l.packed, make([]byte, end-len(l.packed))...)
	}
}

// appendAs appends values in their own format, or widened to f32.
func appendAs(target backend.DType, out []byte, dtype backend.DType, values []byte) []byte {
	if target == dtype {
		return append(out, values...)
	}
	for ; len(values) > 0; values = values[2:] {
		half := uint32(binary.LittleEndian.Uint16(values))
		bits := half << 16
		if dtype == backend.Float16 {
			bits = half>>15<<31 | widenMagnitude(half&0x7fff)
		}
		out = binary.LittleEndian.AppendUint32(out, bits)
	}
	return out
}

func widenMagnitude(half uint32) uint32 {
	if half >= 0x7c00 {
		return 0x7f800000 | half<<13
	}
	return math.Float32bits(math.Float32frombits(half<<13) * 0x1p112)
}
