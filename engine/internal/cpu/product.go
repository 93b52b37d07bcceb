package cpu

import "kvlab/engine/internal/cpu/kernel"

type (
	matrices = [3]*kernel.Matrix
	targets  = [3]kernel.Rows
)

// product multiplies x by up to three matrices. A task is a block of rows times a
// few strips of one matrix.
type product struct {
	x        kernel.Rows
	matrices matrices
	dst      targets
	// norm, if not nil, makes x the residual stream, normalised with these weights.
	norm []float32
	// add adds to dst. With gated, a task takes the same strips of a gate and an up
	// matrix, and leaves their gated activation in the first target.
	add, gated bool

	// height is the rows of a task. across is the tasks across each matrix, and columns their sum.
	height, columns int
	across          [3]int
}

// blockBytes is as much of x as stays in a core's second-level cache beside the weights.
const blockBytes = 512 << 10

func (m *model) multiply(p product) {
	rows := len(m.pass.rows)
	if rows == 0 {
		return
	}
	m.pass.products++
	if p.norm != nil {
		p.x = m.pass.normed
	}
	if p.norm != nil && rows > rowBatch {
		m.normalise(p.norm)
		p.norm = nil
	}
	p.height = 128
	for p.height > 32 && p.height*4*p.x.Stride > blockBytes {
		p.height /= 2
	}
	p.height = ceilDiv(rows, ceilDiv(rows, p.height))
	p.divide(len(m.team.workers))
	m.pass.product = p
	m.team.run(ceilDiv(rows, p.height)*p.columns, (*worker).multiplyBlock)
}

// divide cuts the matrices into tasks. Wide ones cost less to hand out, and narrow
// ones let the threads end together.
func (p *product) divide(workers int) {
	grain := p.matrices[0].Grain(p.height)
	for grains := ceilDiv(8, grain); ; grains /= 2 {
		p.columns = 0
		for i, matrix := range p.matrices {
			if matrix != nil && (i == 0 || !p.gated) {
				p.across[i] = ceilDiv(matrix.Strips(), grains*grain)
				p.columns += p.across[i]
			}
		}
		if grains == 1 || p.columns >= 8*workers {
			break
		}
	}
	if more := (workers - p.columns%workers) % workers; p.across[0]+more <= p.matrices[0].Panels() {
		p.across[0] += more
		p.columns += more
	}
}

// input is the product's x. Each worker normalises a few rows for itself, which costs
// less than handing them from core to core.
func (w *worker) input() kernel.Rows {
	p := &w.pass
	if p.product.norm == nil {
		return p.product.x
	}
	if w.normedFor != p.products {
		w.normedFor = p.products
		w.normaliseInto(shape(&w.normed, len(p.rows), w.Hidden), 0, len(p.rows), p.product.norm)
	}
	return w.normed
}

func (w *worker) multiplyBlock(task int) {
	p := &w.pass.product
	top, column := task/p.columns*p.height, task%p.columns
	bottom := min(top+p.height, len(w.pass.rows))
	i := 0
	for ; column >= p.across[i]; i++ {
		column -= p.across[i]
	}
	from, to := p.matrices[i].Part(column, p.across[i])
	x, dst := w.input().Slice(top, bottom), p.dst[i].Slice(top, bottom).From(from*kernel.Strip)
	if !p.gated {
		w.tile.Multiply(dst, x, p.matrices[i], from, to, p.add)
		return
	}
	// The worker's own memory is still in its core's cache from the task before.
	width := (to - from) * kernel.Strip
	gate, up := shape(&w.gate, x.Count, width), shape(&w.up, x.Count, width)
	w.tile.Multiply(gate, x, p.matrices[0], from, to, false)
	w.tile.Multiply(up, x, p.matrices[1], from, to, false)
	for r := range x.Count {
		w.activate(dst.Data[r*dst.Stride:], gate.Row(r)[:width], up.Row(r))
	}
}
