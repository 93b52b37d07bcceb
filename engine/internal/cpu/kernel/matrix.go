package kernel

import (
	"encoding/binary"
	"math"
	"unsafe"
)

// PanelStrips is the most strips that a Matrix interleaves, depth by depth, so that
// reading them is one stream. For unrolled tiles each strip is a panel of its own.
const PanelStrips = 2

// lead is how many bytes ahead a single pass prefetches. One row of BF16 may prefetch
// into the first-level cache, which has fewer misses in flight, and goes nearLead ahead.
const lead, nearLead = 8 << 10, 4 << 10

// Matrix is a weight matrix packed into panels of outputs, so that a product reads
// its memory once and in order.
type Matrix struct {
	outputs, inputs int
	source, format  Format
	// margin is the number of bytes before data that a tile may read.
	panelStrips, margin int
	data                []byte
}

// NewMatrix describes a matrix. It needs Place and Pack before use.
func NewMatrix(f Format, outputs, inputs int) *Matrix {
	m := &Matrix{outputs: outputs, inputs: inputs, source: f, format: f, panelStrips: PanelStrips}
	if active.unrolled {
		m.panelStrips, m.margin = 1, line
	}
	if f == BF16 && inputs%2 != 0 {
		m.format = F32
	}
	return m
}

// Strips is the number of strips. The last is padded with zeros.
func (m *Matrix) Strips() int { return Padded(m.outputs) / Strip }

// Panels is the number of panels. The last may have fewer strips.
func (m *Matrix) Panels() int { return (m.Strips() + m.panelStrips - 1) / m.panelStrips }

// Part gives the strips of the i-th of n parts, which are whole panels and nearly equal.
func (m *Matrix) Part(i, n int) (from, to int) {
	panels := m.Panels()
	return i * panels / n * m.panelStrips, min((i+1)*panels/n*m.panelStrips, m.Strips())
}

// Grain is the fewest strips that Multiply takes at full speed with so many rows.
func (m *Matrix) Grain(rows int) int {
	if active.unrolled {
		return widest(m.format, rows, streams)
	}
	return PanelStrips
}

func (m *Matrix) stripBytes() int { return Strip * m.inputs * m.format.size() }

// Bytes is the size of the packed matrix.
func (m *Matrix) Bytes() int { return m.margin + m.Strips()*m.stripBytes() }

// Place keeps the matrix at the start of memory, which is aligned, and zero or already packed.
func (m *Matrix) Place(memory []byte) { m.data = memory[m.margin:m.Bytes()] }

// panel finds the panel of an output, the output's column in it, and its number of columns.
func (m *Matrix) panel(output int) (data []byte, column, width int) {
	first := output / (m.panelStrips * Strip) * m.panelStrips
	strips := min(m.panelStrips, m.Strips()-first)
	return m.data[first*m.stripBytes():][:strips*m.stripBytes()], output - first*Strip, strips * Strip
}

// Pack fills the strips from one index up to another from the whole row-major,
// little-endian matrix, and returns the part of it that it read.
func (m *Matrix) Pack(source []byte, from, to int) []byte {
	rowBytes, end := m.inputs*m.source.size(), min(to*Strip, m.outputs)
	output := from * Strip
	for ; m.format == m.source && m.format != F16 && output+Strip/2 <= end; output += Strip / 2 {
		// The processor does not foresee eight streams as short as these rows.
		Prefetch(View[float32](source[(output+Strip/2)*rowBytes : min(output+Strip, end)*rowBytes]))
		panel, column, width := m.panel(output)
		transposeWords(View[uint32](panel)[column:], width, source[output*rowBytes:][:Strip/2*rowBytes])
	}
	for ; output < end; output++ {
		m.packRow(output, source[output*rowBytes:][:rowBytes])
	}
	return source[from*Strip*rowBytes : end*rowBytes]
}

// transposeWords is packRow on eight rows of 32-bit words at once, with no bounds
// checks on the reads. It is most of the time that loading takes.
func transposeWords(dst []uint32, width int, rows []byte) {
	n := len(rows) / 8
	word := func(p unsafe.Pointer, offset int) uint32 {
		return binary.LittleEndian.Uint32((*[4]byte)(unsafe.Add(p, offset))[:])
	}
	k := 0
	if active.transpose != nil && n >= 16 {
		k = n / 16 * 4
		_ = dst[(k-1)*width+7]
		active.transpose(address(dst), address(rows), address(rows[n:]), k, 4*width, 0)
	}
	for ; k < n/4; k++ {
		out, p := (*[8]uint32)(dst[k*width:]), unsafe.Pointer(&rows[4*k])
		out[0], out[1], out[2], out[3] = word(p, 0), word(p, n), word(p, 2*n), word(p, 3*n)
		out[4], out[5], out[6], out[7] = word(p, 4*n), word(p, 5*n), word(p, 6*n), word(p, 7*n)
	}
}

func (m *Matrix) packRow(output int, row []byte) {
	panel, column, width := m.panel(output)
	switch halves, words := View[uint16](panel), View[uint32](panel); {
	case m.format == F16:
		for k := range m.inputs {
			halves[k*width+column] = binary.LittleEndian.Uint16(row[2*k:])
		}
	case m.format != m.source:
		for k := range m.inputs {
			words[k*width+column] = uint32(binary.LittleEndian.Uint16(row[2*k:])) << 16
		}
	default:
		for i := column; len(row) >= 4; i, row = i+width, row[4:] {
			words[i] = binary.LittleEndian.Uint32(row)
		}
	}
}

// Row widens the weights of one output.
func (m *Matrix) Row(dst []float32, output int) {
	panel, column, width := m.panel(output)
	halves, words := View[uint16](panel), View[float32](panel)
	for k := range m.inputs {
		switch m.format {
		case F32:
			dst[k] = words[k*width+column]
		case F16:
			dst[k] = FromHalf(halves[k*width+column])
		case BF16:
			dst[k] = math.Float32frombits(uint32(halves[(k/2*width+column)*2+k%2]) << 16)
		}
	}
}

// window is one run of depths in the strips from one index up to another: so many
// bytes from an offset in each.
type window struct{ from, to, stripBytes, offset, size int }

func (w window) at(strip int) int { return strip*w.stripBytes + w.offset }

// after locates what is read once the strips below an index are done: more of the
// window, the next run, or the strips that follow.
func (w window) after(strip int) int {
	switch {
	case strip < w.to:
		return w.at(strip)
	case w.offset+w.size < w.stripBytes:
		return w.at(w.from) + w.size
	}
	return w.to * w.stripBytes
}

// Multiply sets dst to the rows of x from top on times the transpose of some strips of
// the matrix, or adds that to it. They run from one index up to another, and are whole
// panels. Top begins a panel of x.
func (m *Matrix) Multiply(t *Tile, dst Rows, x *Operand, top, from, to int, add bool) {
	_ = m.data[to*m.stripBytes()-1]
	depthBytes := Strip * m.format.size()
	for i := range x.runs() {
		rows, first, end := x.run(i)
		t.runs, t.depth, t.run, t.add = &m.data, end-first, end-first, flag(add || i > 0)
		w := window{from, to, m.stripBytes(), first * depthBytes, t.depth * depthBytes}
		if active.unrolled {
			t.multiplyStreams(dst, rows.Slice(top, top+dst.Count), m, w)
		} else {
			t.multiplyPanels(dst, rows.Slice(top, top+dst.Count), m, w)
		}
	}
}

// span is the bytes of a strip that a step of a tile reads.
func (m *Matrix) span() int {
	if m.format == F16 {
		return 2 * Strip
	}
	return 4 * Strip
}

func (t *Tile) multiplyPanels(dst, x Rows, m *Matrix, w window) {
	// A panel interleaves its strips, so a depth lies that many times as far into it.
	spread := func(offset int) int { return offset + offset%w.stripBytes*(PanelStrips-1) }
	for from := w.from; from < w.to; from += PanelStrips {
		width := min(PanelStrips, w.to-from)
		strips := widest(m.format, x.Count, width)
		start := from*w.stripBytes + width*w.offset
		t.step = width * m.span()
		share := t.pace(width/strips*parts(m.format, strips, x.Count), width*w.size, spread(w.after(from+width))-start)
		if x.Count == 1 && m.format == BF16 && strips == width {
			t.ahead = nearLead
		}
		for first := 0; first < width; first += strips {
			for s := range strips {
				t.offsets[s] = start + (first+s)*m.span()
			}
			t.sweep(m.format, strips, dst.From((from-w.from+first)*Strip), x, share)
		}
	}
}

// pace spreads the prefetching of the next panel, at a distance, evenly over the passes through
// this one, so that memory works while they compute. It returns each pass's share.
func (t *Tile) pace(passes, panelBytes, distance int) (share int) {
	if passes == 1 {
		t.ahead, t.drift = lead, 0
		return 0
	}
	step := (t.step + passes - 1) / passes
	t.ahead, t.drift = distance, step-t.step
	return panelBytes / passes
}

// Widen converts a row of a little-endian matrix that is not packed.
func Widen(dst []float32, f Format, row []byte) {
	switch f {
	case F32:
		for k := range dst {
			dst[k] = math.Float32frombits(binary.LittleEndian.Uint32(row[4*k:]))
		}
	case F16:
		for k := range dst {
			dst[k] = FromHalf(binary.LittleEndian.Uint16(row[2*k:]))
		}
	case BF16:
		// Four at a time, as this is much of the time that rounding a model takes.
		for ; len(dst) >= 4 && len(row) >= 8; dst, row = dst[4:], row[8:] {
			low, high := binary.LittleEndian.Uint32(row), binary.LittleEndian.Uint32(row[4:])
			dst[0], dst[1] = math.Float32frombits(low<<16), math.Float32frombits(low&^0xffff)
			dst[2], dst[3] = math.Float32frombits(high<<16), math.Float32frombits(high&^0xffff)
		}
		for k := range dst {
			dst[k] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(row[2*k:])) << 16)
		}
	}
}
