package cpu

import "kvlab/engine/internal/cpu/kernel"

type (
	matrices = [3]matrix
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

	// shared says that pass.operand holds the rows. Otherwise each worker readies them
	// for itself, which for a few costs less than handing them from core to core.
	shared bool
	// height is the rows of a task. across is the tasks across each matrix, and columns their sum.
	height, columns int
	across          [3]int
}

// blockRows is about as many rows as stay in a core's second-level cache beside the weights.
const blockRows = 128

func (m *model) multiply(p product) {
	rows := len(m.pass.rows)
	if rows == 0 {
		return
	}
	m.pass.products++
	p.matrices[0].Shape(&m.pass.operand, rows)
	panel := m.pass.operand.Panel()
	panels := ceilDiv(rows, panel)
	p.shared = panels > 1
	p.height = panel * ceilDiv(panels, ceilDiv(rows, blockRows))
	p.divide(len(m.team.workers))
	m.pass.product = p
	if p.shared {
		m.team.run(panels, (*worker).readyPanel)
	}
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

func (w *worker) readyPanel(task int) {
	panel := w.pass.operand.Panel()
	w.ready(&w.pass.operand, task*panel, min((task+1)*panel, len(w.pass.rows)))
}

// ready norms some rows of the product's x if need be, and packs them.
func (w *worker) ready(dst *kernel.Operand, from, to int) {
	p := &w.pass
	for r := from; r < to; r++ {
		if p.product.norm == nil {
			w.rounder.Set(dst, r, p.product.x.Row(r))
			continue
		}
		w.normed = grow(w.normed, w.Hidden)
		if !w.rmsNorm(w.normed, p.x.Row(r)[:w.Hidden], p.product.norm) {
			w.blame(p.segments[p.rows[r].segment].state)
		}
		w.rounder.Set(dst, r, w.normed)
	}
}

// input is the product's x, ready for the kernel.
func (w *worker) input() *kernel.Operand {
	p := &w.pass
	if p.product.shared {
		return &p.operand
	}
	if w.readyFor != p.products {
		w.readyFor = p.products
		p.product.matrices[0].Shape(&w.operand, len(p.rows))
		w.ready(&w.operand, 0, len(p.rows))
	}
	return &w.operand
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
	x, dst := w.input(), p.dst[i].Slice(top, bottom).From(from*kernel.Strip)
	if !p.gated {
		p.matrices[i].Multiply(&w.tile, dst, x, top, from, to, p.add)
		return
	}
	// The worker's own memory is still in its core's cache from the task before.
	width := (to - from) * kernel.Strip
	gate, up := shape(&w.gate, dst.Count, width), shape(&w.up, dst.Count, width)
	p.matrices[0].Multiply(&w.tile, gate, x, top, from, to, false)
	p.matrices[1].Multiply(&w.tile, up, x, top, from, to, false)
	for r := range dst.Count {
		w.activate(dst.Data[r*dst.Stride:], gate.Row(r)[:width], up.Row(r))
	}
}
