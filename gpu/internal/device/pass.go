package device

import (
	"cmp"
	"math/bits"
	"strconv"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
)

const (
	maxGraphs = 64
	// busyBlocks of attention fill any card. Beyond that, blocks take several splits.
	busyBlocks = 4096
)

// passShape is all that a pass's launches depend on. The rest is in device memory,
// so passes of one shape can replay one graph.
type passShape struct {
	kind
	rows, pieces, picks, firstLogit int
	// slotBlocks and queryBlocks are the widths of attention's grids.
	slotBlocks, queryBlocks int
	signals, sparse         bool
}

func (m *model) shapeOf(p *pass) passShape {
	s := passShape{kind: p.kind, rows: len(p.rows), pieces: len(p.pieces), picks: len(p.picks), firstLogit: p.firstLogit}
	s.signals, s.sparse = p.signals, p.sparse
	if p.tiled() {
		slots, _ := kernel.PrefillTiling(m.config.HeadSize)
		s.slotBlocks, s.queryBlocks = ceilDiv(p.visible, slots), ceilDiv(p.longest, kernel.Tile)
		return s
	}
	bucket := 1 << bits.Len(uint((p.visible-1)/kernel.Split))
	s.slotBlocks = min(bucket, ceilDiv(busyBlocks, s.rows*m.config.KVHeads))
	return s
}

func (m *model) run(p *pass) {
	if m.stream.Failed() {
		return
	}
	cuda.Upload(m.stream, m.work.pass.Pieces, p.pieces)
	cuda.Upload(m.stream, m.work.pass.Rows, p.rows)
	cuda.Upload(m.stream, m.work.picks, p.picks)
	shape := m.shapeOf(p)
	if !p.decode || m.stream.Debug {
		m.launcher(shape).all()
		return
	}
	graph, ok := m.graphs[shape]
	if !ok {
		if len(m.graphs) == maxGraphs {
			m.discardGraphs()
		}
		graph = m.stream.Capture(m.launcher(shape).all)
		if graph != 0 {
			m.graphs[shape] = graph
		}
	}
	m.stream.Replay(graph)
}

func (m *model) discardGraphs() {
	for _, graph := range m.graphs {
		m.stream.Discard(graph)
	}
	clear(m.graphs)
}

// launcher queues the kernels of a pass.
type launcher struct {
	*model
	passShape
	activations
	pass kernel.Pass
}

func (m *model) launcher(shape passShape) *launcher {
	l := &launcher{m, shape, m.work.narrow, m.work.pass}
	if shape.exact || m.weights.q8 || m.weights.dtype == backend.Float32 {
		l.activations = m.work.wide
	}
	c := m.config
	splitHeads := m.work.splits.bytes / m.splitBytes() * c.Heads
	l.pass.Scores = m.work.splits.at
	l.pass.SplitOut = l.pass.Scores.Add(4 * splitHeads * kernel.Split)
	l.pass.PageScores = l.pass.SplitOut.Add(4 * splitHeads * c.HeadSize)
	l.pass.SplitSoftmax = l.pass.PageScores.Add(4 * splitHeads * splitPages)
	l.pass.Mixed, l.pass.MixedStride, l.pass.MixedDType = l.mixed, int32(roundUp(c.Heads*c.HeadSize, kernel.Step)), int32(l.dtype)
	return l
}

// all follows the model's program.
func (l *launcher) all() {
	for _, in := range l.weights.program {
		l.execute(in)
	}
}

func (l *launcher) execute(in instruction) {
	w, layer, eachRow := &l.weights, &l.weights.layers[in.Layer], cuda.Grid{l.rows, 1, 1}
	switch in.Op {
	case backend.OpEmbed:
		l.stream.Launch("embed", eachRow, min(256, l.rowThreads()), l.shape, l.pass, w.embed.Matrix, cmp.Or(l.config.EmbedScale, 1))
	case backend.OpQKV:
		l.normalize(in.norm, l.rows, 0, l.pass.NaNLayer, max(in.Layer-1, 0))
		l.multiply(&layer.qkv, l.normed, kernel.Store, l.pass.QKV, l.rows)
	case backend.OpAttend:
		l.attention(layer)
	case backend.OpOut:
		l.finishBlock(&layer.out, l.mixed, in.Aside)
	case backend.OpGate:
		l.normalize(in.norm, l.rows, 0, l.pass.NaNLayer, in.Layer)
		l.multiply(&layer.gateUp, l.normed, layer.gate, l.gated, l.rows)
	case backend.OpDown:
		l.finishBlock(&layer.down, l.gated, in.Aside)
	case backend.OpAddNormed:
		l.stream.Launch("add_normed", eachRow, l.rowThreads(), l.shape, l.pass, in.norm, l.work.aside)
	case backend.OpLogits:
		logits, nanLayers := l.logitRow(l.firstLogit)
		l.normalize(in.norm, l.picks, l.work.picks, nanLayers, in.Layer)
		l.multiply(w.output, l.normed, kernel.Store, logits, l.picks)
	}
}

// finishBlock takes a block's last product, and adds it to the residual stream or puts it aside.
func (l *launcher) finishBlock(w *matrix, in cuda.Ptr, aside bool) {
	if aside {
		l.multiply(w, in, kernel.Store, l.work.aside, l.rows)
	} else {
		l.multiply(w, in, kernel.Add, l.pass.Residual, l.rows)
	}
}

// logitRow locates a row of logits, and the layer that it blames for a NaN.
func (m *model) logitRow(row int) (logits, nanLayer cuda.Ptr) {
	b, rowBytes := m.work.logits, 4*m.config.Vocab
	return b.at.Add(row * rowBytes), b.at.Add(b.bytes/m.logitBytes()*rowBytes + 4*row)
}

// threadsFor is the size of a block in which each thread takes about share of n values.
func threadsFor(n, share int) int { return min(roundUp(ceilDiv(n, share), 32), 1024) }

func (l *launcher) rowThreads() int { return threadsFor(l.config.Hidden, 4) }

func (l *launcher) normalize(weight cuda.Ptr, rows int, picks, nanLayers cuda.Ptr, blame int) {
	l.stream.Launch("normalize", cuda.Grid{rows, 1, 1}, l.rowThreads(),
		l.shape, l.pass, weight, picks, l.normed, int32(roundUp(l.config.Hidden, kernel.Step)), nanLayers, int32(blame))
}

func (l *launcher) attention(w *layer) {
	c := l.config
	l.stream.Launch("append", cuda.Grid{l.rows, ceilDiv(c.Heads+2*c.KVHeads, 4), 1}, 128, l.shape, l.pass, w.block, w.qNorm, w.kNorm)
	launch := func(name string, grid cuda.Grid, threads int) {
		l.stream.Launch(name, grid, threads, l.shape, l.pass, w.block)
	}
	if l.sparse {
		launch("score_pages", cuda.Grid{2 * l.slotBlocks, c.KVHeads, l.rows}, 128)
		launch("cut_pages", cuda.Grid{c.Heads, l.rows, 1}, 32)
	}
	signals := "signals"
	if l.tiled() {
		size := strconv.Itoa(c.HeadSize)
		_, parts := kernel.PrefillTiling(c.HeadSize)
		signals = "prefill_signals_" + size
		launch("prefill_"+size, cuda.Grid{l.queryBlocks, c.Heads * parts, l.pieces}, 128)
	} else {
		launch("attend", cuda.Grid{l.slotBlocks, c.KVHeads * ceilDiv(c.Heads/c.KVHeads, kernel.GroupTile), l.rows}, kernel.Split)
		launch("merge", cuda.Grid{c.Heads, l.rows, 1}, roundUp(c.HeadSize, 32))
	}
	if l.signals {
		launch(signals, cuda.Grid{l.slotBlocks, c.KVHeads, l.pieces}, 128)
	}
}
