package cpu

import (
	"math"
	"sync/atomic"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
)

// pass is the state of one Forward call. Tasks find their arguments here, and its
// memory is reused, so a step allocates nothing.
type pass struct {
	segments []segment
	// rows has one item for each row of the matrices below.
	rows []row
	// layer is the one in hand, and writer the last to have added to x.
	layer, writer int

	// x is the residual stream, and aside a block's output that is yet to be normed.
	x, aside, attended, gated, logits, angles kernel.Rows
	qkv                                       [3]kernel.Rows
	// norm and product are the arguments of the job in hand.
	norm    []float32
	product product
	operand kernel.Operand
	// products counts the products made, so that a worker can tell a new one.
	products int

	spans  []span
	groups []group
	// leaders finds the span that a block may join, and company lists those that have.
	leaders map[opening]int
	company []follower
	// nextSpan hands spans out in order, and arena holds their partial results.
	nextSpan atomic.Int64
	arena    []float32
	outputs  []backend.Output
}

type segment struct {
	*backend.Segment
	*state
	// first is the row of the first token, and logitRow that of the prediction.
	first, logitRow int
	prediction      prediction
	// compared says that another segment asks for its KL from this one.
	compared bool
}

// row says which token of which segment a row holds.
type row struct{ segment, token int }

// scratch is a worker's own memory.
type scratch struct {
	tile                     kernel.Tile
	queries, scores, blended kernel.Rows
	gate, up                 kernel.Rows
	rounder                  kernel.Rounder
	// operand holds the rows of the product numbered readyFor.
	operand           kernel.Operand
	readyFor          int
	normed            []float32
	groups            []*group
	masses            []mass
	list, next        [][]byte
	halves            []uint16
	scales, decoded   []float32
	spare, candidates []float32
	// chosen numbers the pages that a sparse query attends to, and chosenPages names them.
	chosen      []int
	chosenPages []backend.Page
}

func (m *model) Forward(segments []backend.Segment) ([]backend.Output, error) {
	if err := m.CheckSegments(segments); err != nil {
		return nil, err
	}
	for i := range segments {
		if err := m.holdQueries(segments[i].Cache); err != nil {
			return nil, err
		}
	}
	p := &m.pass
	m.begin(segments)
	defer m.finish()
	for _, in := range m.program {
		m.execute(in)
	}
	m.team.run(len(p.rows), (*worker).predict)
	m.team.run(len(p.rows), (*worker).compare)
	return p.outputs, nil
}

func (m *model) execute(in backend.Instruction) {
	p, l := &m.pass, &m.layers[in.Layer]
	p.layer = in.Layer
	switch in.Op {
	case backend.OpEmbed:
		m.team.run(m.rowTasks(), (*worker).embedRows)
		m.releaseEmbeddings()
	case backend.OpQKV:
		m.multiply(product{norm: in.Norm, matrices: l.qkv, dst: p.qkv})
	case backend.OpAttend:
		m.attend()
		p.writer = p.layer
		if p.layer == m.Layers-1 {
			m.keepPredictingRows()
		}
	case backend.OpOut:
		m.multiply(product{x: p.attended, matrices: matrices{l.o}, dst: m.target(in), add: !in.Aside})
	case backend.OpGate:
		m.multiply(product{norm: in.Norm, matrices: matrices{l.gate, l.up}, dst: targets{p.gated}, gated: true})
	case backend.OpDown:
		m.multiply(product{x: p.gated, matrices: matrices{l.down}, dst: m.target(in), add: !in.Aside})
	case backend.OpAddNormed:
		p.norm = in.Norm
		m.team.run(m.rowTasks(), (*worker).addNormedRows)
	case backend.OpLogits:
		shape(&p.logits, len(p.rows), m.Vocab)
		m.multiply(product{norm: in.Norm, matrices: matrices{m.output}, dst: targets{p.logits}})
	}
}

// target is where a block's last product goes.
func (m *model) target(in backend.Instruction) targets {
	if in.Aside {
		return targets{shape(&m.pass.aside, len(m.pass.rows), m.Hidden)}
	}
	return targets{m.pass.x}
}

func (m *model) begin(segments []backend.Segment) {
	p := &m.pass
	p.segments, p.rows = grow(p.segments, len(segments)), p.rows[:0]
	p.writer = 0
	p.outputs = grow(p.outputs, len(segments))
	clear(p.outputs)
	for i := range segments {
		s := &p.segments[i]
		s.Segment, s.state, s.first = &segments[i], m.stateOf(segments[i].Cache), len(p.rows)
		s.compared = false
		for head, h := range s.Cache.Heads {
			s.heads[head].extend(s.Cache.Signals, len(h.Positions)-len(s.Tokens), len(h.Positions))
		}
		for token := range s.Tokens {
			p.rows = append(p.rows, row{i, token})
		}
	}
	for i := range segments {
		if predict := segments[i].Predict; predict != nil && predict.Against >= 0 {
			p.segments[predict.Against].compared = true
		}
	}
	n := len(p.rows)
	shape(&p.x, n, m.Hidden)
	shape(&p.angles, n, 2*m.HeadSize*len(m.turns))
	shape(&p.qkv[0], n, m.Heads*m.HeadSize)
	shape(&p.qkv[1], n, m.KVHeads*m.HeadSize)
	shape(&p.qkv[2], n, m.KVHeads*m.HeadSize)
	shape(&p.attended, n, m.Heads*m.HeadSize)
	shape(&p.gated, n, m.FFN)
}

// finish lets go of the caller's caches.
func (m *model) finish() {
	for i := range m.pass.segments {
		s := &m.pass.segments[i]
		s.fed += len(s.Tokens)
		s.Segment, s.state = nil, nil
	}
}

// keepPredictingRows drops the other rows once the last layer has their keys,
// values and attention, as nothing reads what follows.
func (m *model) keepPredictingRows() {
	p := &m.pass
	p.rows = p.rows[:0]
	for i := range p.segments {
		s := &p.segments[i]
		if s.Predict == nil {
			continue
		}
		last := len(s.Tokens) - 1
		s.logitRow = len(p.rows)
		copy(p.x.Row(s.logitRow), p.x.Row(s.first+last))
		copy(p.attended.Row(s.logitRow), p.attended.Row(s.first+last))
		p.rows = append(p.rows, row{i, last})
	}
}

// rowBatch is the number of rows in a task that does little to each.
const rowBatch = 16

func (m *model) rowTasks() int { return ceilDiv(len(m.pass.rows), rowBatch) }

func (p *pass) batch(task int) (from, to int) {
	return task * rowBatch, min((task+1)*rowBatch, len(p.rows))
}

// embedRows also works out each row's angles, for all layers.
func (w *worker) embedRows(task int) {
	p := &w.pass
	for r, end := p.batch(task); r < end; r++ {
		s, token := &p.segments[p.rows[r].segment], p.rows[r].token
		x := p.x.Row(r)[:w.Hidden]
		w.embedding(x, int(s.Tokens[token]))
		if w.EmbedScale != 0 {
			kernel.Scale(x, x, w.EmbedScale)
		}
		w.fillAngles(r, s.Rotary+token, s.Cache.Long)
	}
}

func (w *worker) addNormedRows(task int) {
	p := &w.pass
	for r, end := p.batch(task); r < end; r++ {
		aside := p.aside.Row(r)[:w.Hidden]
		w.rmsNorm(aside, aside, p.norm)
		kernel.AddScaled(p.x.Row(r), aside, 1)
	}
}

// rmsNorm reports whether x is free of NaN.
func (m *model) rmsNorm(dst, x, weights []float32) bool {
	mean := float64(kernel.Dot(x, x)) / float64(len(x))
	kernel.Product(dst, x, weights, float32(1/math.Sqrt(mean+float64(m.NormEps))))
	return !math.IsNaN(mean)
}

// blame records the layer that last wrote the residual stream as a source of NaN.
func (m *model) blame(s *state) {
	m.nan.Lock()
	defer m.nan.Unlock()
	s.nanLayer = min(s.nanLayer, m.pass.writer)
}
