package kernel

// Operand is rows of activations, packed for the matrices that are to multiply them.
// A panel is as many rows as a tile takes, laid out so that it reads them together.
type Operand struct {
	panel, width int
	rounded      bool
	// records serves a ByteMatrix. A panel holds its rows group by group.
	records []record
	// values serves a Matrix. It holds one run of depths of all rows after another, so
	// that whatever the width, a run stays in a core's cache while strips pass over it.
	values Rows
}

// runDepth is the number of depths in a run of values.
const runDepth = 768

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// grow returns a slice of n values of any content, reusing s if it can.
func grow[T any](s []T, n int) []T {
	if n > cap(s) {
		return make([]T, n, n+n/4)
	}
	return s[:n]
}

// cut divides rows into panels of nearly equal height, and returns their number.
func (x *Operand) cut(rows, tallest int) int {
	panels := ceilDiv(rows, tallest)
	x.panel = ceilDiv(rows, panels)
	return panels
}

// Shape makes room in x for so many rows of the matrix's inputs. Their content is undefined.
func (m *ByteMatrix) Shape(x *Operand, rows int) {
	x.width, x.rounded = m.inputs, true
	panels := x.cut(rows, len(m.set.tiles[0]))
	x.records = grow(x.records, panels*x.panel*groups(x.width))
}

// Shape makes room in x for so many rows of the matrix's inputs. Their content is undefined.
func (m *Matrix) Shape(x *Operand, rows int) {
	x.width, x.rounded = m.inputs, false
	x.cut(rows, len(active.tiles[m.format][1]))
	x.values.Count = rows
	// One strip more keeps the rows from competing for the same cache lines.
	stride := Padded(ceilDiv(x.width, x.runs())) | Strip
	x.values = Rows{grow(x.values.Data, x.runs()*rows*stride), rows, stride}
}

// Panel is the number of rows in a panel.
func (x *Operand) Panel() int { return x.panel }

// row begins at a row's first record. The next is a panel's height further on.
func (x *Operand) row(r int) []record {
	return x.records[r/x.panel*x.panel*groups(x.width)+r%x.panel:]
}

// runs is 1 for a single panel, which reads each weight once, and best in order.
func (x *Operand) runs() int {
	if x.values.Count <= x.panel {
		return 1
	}
	return ceilDiv(x.width, runDepth)
}

// run gives the i-th run of all rows, and its range of depths.
func (x *Operand) run(i int) (rows Rows, from, to int) {
	depth := Padded(ceilDiv(x.width, x.runs()))
	return x.values.Slice(i*x.values.Count, (i+1)*x.values.Count), i * depth, min((i+1)*depth, x.width)
}

// Set packs the first values of x into a row of dst.
func (r *Rounder) Set(dst *Operand, row int, x []float32) {
	if dst.rounded {
		r.activations(dst, row, x[:dst.width])
		return
	}
	for i := range dst.runs() {
		rows, from, to := dst.run(i)
		copy(rows.Row(row), x[from:to])
	}
}
