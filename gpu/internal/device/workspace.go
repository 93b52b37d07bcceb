package device

import (
	"unsafe"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
)

const (
	// A pass takes from leastRows to mostRows tokens, as suits the card, and at most
	// maxSplits splits of attention unless one row needs more. A longer call runs as
	// several passes.
	leastRows = 512
	mostRows  = 4096
	maxSplits = 4096
	// usualPredictions is how many rows of logits memory is kept back for.
	usualPredictions = 256
	// listBytes bounds a list that one launch works through.
	listBytes = 1 << 20
)

// workspace is the memory that calls compute in.
type workspace struct {
	rows int
	// pass lacks the fields that depend on a pass's format and splits.
	pass         kernel.Pass
	picks, lists cuda.Ptr
	// aside holds a block's output until it is normed, spread the input of a product
	// in 8 bits, and sliceSums what the slices of a product give.
	aside, spread, sliceSums cuda.Ptr
	// The two formats have buffers of their own, so that padding stays zero.
	wide, narrow activations
	// Graphs refer to splits and logits.
	splits, logits, scratch buffer
}

// activations are the inputs of matrix products.
type activations struct {
	dtype                backend.DType
	normed, mixed, gated cuda.Ptr
}

// buffer is memory that grows on demand, losing its content.
type buffer struct {
	at    cuda.Ptr
	bytes int
}

func sizeOf[T any]() int {
	var zero T
	return int(unsafe.Sizeof(zero))
}

// PassTokens implements backend.PassSizer.
func (m *model) PassTokens() int { return m.work.rows }

// passRows is the fewest tokens at which even the smallest product has four blocks for
// each multiprocessor, unless they would take more than a 64th of the card's memory.
func (m *model) passRows() int {
	c, card := m.config, m.ctx.Card
	attended := c.Heads * c.HeadSize
	rowBytes := 4*(2*c.Hidden+4*attended) + 6*(c.Hidden+attended+c.FFN)
	rows := leastRows
	for rows < mostRows && tiledBlocks(c.Hidden, rows) < 4*card.Multiprocessors && int64(2*rows*rowBytes) <= card.Bytes/64 {
		rows *= 2
	}
	return rows
}

func (m *model) layWorkspace(needs backend.Features) []region {
	c, w := m.config, &m.work
	w.rows = m.passRows()
	perRow := func(at *cuda.Ptr, bytes int) region { return region{at: at, bytes: w.rows * bytes} }
	regions := []region{
		{at: &w.lists, bytes: listBytes},
		perRow(&w.picks, 4),
		perRow(&w.pass.Pieces, sizeOf[kernel.Piece]()),
		perRow(&w.pass.Rows, sizeOf[kernel.Row]()),
		perRow(&w.pass.Residual, 4*c.Hidden),
		perRow(&w.pass.QKV, 4*(c.Heads+2*c.KVHeads)*c.HeadSize),
		perRow(&w.pass.Queries, 4*c.Heads*c.HeadSize),
		perRow(&w.pass.Turns, 4*int(m.shape.Rotations)*c.HeadSize),
		perRow(&w.pass.NaNLayer, 4),
		perRow(&w.pass.Softmax, 8*c.Heads),
		perRow(&w.pass.PageCuts, 8*c.Heads),
	}
	if needs&backend.FeatureOutNorms != 0 {
		regions = append(regions, perRow(&w.aside, 4*c.Hidden))
	}
	regions = append(regions, m.layActivations(&w.wide, backend.Float32)...)
	switch {
	case m.weights.q8:
		regions = append(regions, perRow(&w.spread, 4*roundUp(max(c.Hidden, c.Heads*c.HeadSize, c.FFN), kernel.Step)))
	case m.weights.dtype == backend.Float32:
		return regions
	default:
		regions = append(regions, m.layActivations(&w.narrow, m.weights.dtype)...)
	}
	return append(regions, region{at: &w.sliceSums, bytes: m.sliceSumBytes()})
}

func (m *model) layActivations(a *activations, dtype backend.DType) []region {
	zeroed := func(at *cuda.Ptr, width int) region {
		bytes := m.work.rows * roundUp(width, kernel.Step) * dtype.Size()
		return region{at, bytes, func(p cuda.Ptr) { m.stream.Zero(p, bytes) }}
	}
	c := m.config
	a.dtype = dtype
	return []region{zeroed(&a.normed, c.Hidden), zeroed(&a.mixed, c.Heads*c.HeadSize), zeroed(&a.gated, c.FFN)}
}

// splitPages is the number of pages in a split.
const splitPages = kernel.Split / backend.PageSize

// splitBytes is the size of one split's scores, output, page scores and softmax, for all heads.
func (m *model) splitBytes() int {
	return 4 * m.config.Heads * (kernel.Split + m.config.HeadSize + splitPages + 2)
}

// logitBytes is the size of one row of logits and of the layer that it blames for a NaN.
func (m *model) logitBytes() int { return 4 * (m.config.Vocab + 1) }

// workspaceGrowth is what the buffers come to in a large call.
func (m *model) workspaceGrowth() int {
	return (maxSplits*m.splitBytes() + usualPredictions*m.logitBytes()) / 4 * 5
}

func (m *model) grow(b *buffer, bytes int) {
	if bytes <= b.bytes {
		return
	}
	if b != &m.work.scratch {
		m.discardGraphs()
	}
	bytes = max(bytes, b.bytes/4*5)
	m.free(b.at)
	*b = buffer{at: m.alloc(bytes)}
	if b.at != 0 {
		b.bytes = bytes
	}
}

// carve makes the scratch buffer hold parts of the given sizes, and returns them.
func (m *model) carve(sizes ...int) []cuda.Ptr {
	parts, total := make([]cuda.Ptr, len(sizes)), 0
	for i, size := range sizes {
		parts[i] = cuda.Ptr(total)
		total += roundUp(size, 16)
	}
	m.grow(&m.work.scratch, total)
	for i := range parts {
		parts[i] += m.work.scratch.at
	}
	return parts
}

// inBatches uploads a list, as many items at a time as fit, and launches work on each batch.
func inBatches[T any](m *model, items []T, launch func(list cuda.Ptr, count int)) {
	for size := listBytes / sizeOf[T](); len(items) > 0; {
		batch := items[:min(size, len(items))]
		cuda.Upload(m.stream, m.work.lists, batch)
		launch(m.work.lists, len(batch))
		items = items[len(batch):]
	}
}
