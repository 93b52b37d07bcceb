package cpu

import (
	"math"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
)

// description is what the layers compute, in the form that a pass reads.
type description struct {
	program []backend.Instruction
	blocks  []block
	// turns lists the distinct ways in which layers rotate and scale. For each, a row
	// of pass.angles has HeadSize values for keys and as many for queries: the
	// cosines, then the sines. Those for queries include the scale.
	turns []turn
}

type block struct {
	backend.Block
	// turn is an index into turns, and pairs the number of pairs that rotate.
	turn, pairs int
}

type turn struct {
	rotation int
	scale    float32
}

func describe(w *backend.Weights) description {
	d := description{program: w.Program()}
	for layer := range w.Layers {
		b := w.Config.Block(layer)
		t := turn{b.Rotation, float32(b.Scale)}
		if !slices.Contains(d.turns, t) {
			d.turns = append(d.turns, t)
		}
		d.blocks = append(d.blocks, block{b, slices.Index(d.turns, t), len(w.Config.Rotation(layer, false).InvFreq)})
	}
	return d
}

func (m *model) angles(r, turn int) (keys, queries []float32) {
	both := m.pass.angles.Row(r)[2*turn*m.HeadSize:]
	return both[:m.HeadSize], both[m.HeadSize:][:m.HeadSize]
}

func (m *model) fillAngles(r, position int, long bool) {
	table := m.RotationTable(long)
	for i, t := range m.turns {
		rotation := table[t.rotation]
		keys, queries := m.angles(r, i)
		pairs := len(rotation.InvFreq)
		for pair, frequency := range rotation.InvFreq {
			sin, cos := math.Sincos(float64(position) * frequency)
			keys[pair], keys[pair+pairs] = float32(cos*rotation.Amplitude), float32(sin*rotation.Amplitude)
		}
		kernel.Scale(queries, keys[:2*pairs], t.scale)
	}
}

// finishKey norms and rotates, in place, a key of row r in the layer in hand.
func (m *model) finishKey(x []float32, r int) []float32 {
	b := &m.blocks[m.pass.layer]
	angles, _ := m.angles(r, b.turn)
	m.normAndRotate(x, m.layers[m.pass.layer].KNorm, angles, b.pairs)
	return x
}

// finishQuery does the same to a query, and scales it.
func (m *model) finishQuery(x []float32, r int) []float32 {
	b := &m.blocks[m.pass.layer]
	_, angles := m.angles(r, b.turn)
	m.normAndRotate(x, m.layers[m.pass.layer].QNorm, angles, b.pairs)
	if unrotated := x[2*b.pairs:]; len(unrotated) > 0 {
		kernel.Scale(unrotated, unrotated, float32(b.Scale))
	}
	return x
}

func (m *model) normAndRotate(x, norm, angles []float32, pairs int) {
	if norm != nil {
		m.rmsNorm(x, x, norm)
	}
	kernel.Rotate(x, angles[:pairs], angles[pairs:])
}

// unseen is the score of an entry outside the window. It is finite, so that a block
// of nothing else gets a share of 0, and not NaN.
const unseen = -math.MaxFloat32 / 2

// applyWindow hides, among some slots of a group, those that the query in another
// slot cannot see. Scores is [query head][slot].
func (m *model) applyWindow(scores kernel.Rows, g *group, query, from, to int) {
	window := m.blocks[m.pass.layer].Window
	if window == 0 {
		return
	}
	c := m.pass.segments[g.segment].Cache
	positions := c.Heads[m.head(g)].Positions
	oldest := c.Oldest(positions[query], window)
	for i, position := range positions[from:to] {
		if position >= oldest {
			continue
		}
		for h := range scores.Count {
			scores.Row(h)[from+i] = unseen
		}
	}
}

// activate sets dst to the layer's activation of gate, times up. It may overwrite both.
func (m *model) activate(dst, gate, up []float32) {
	if m.blocks[m.pass.layer].Activation == backend.GELU {
		// GELU(x) is x·sigmoid(kx), with a k that depends on x, and so SiLU(kx)/k.
		const root = 2 * math.Sqrt2 / math.SqrtPi
		for i, x := range gate {
			k := root + root*0.044715*x*x
			gate[i], up[i] = k*x, up[i]/k
		}
	}
	kernel.SwiGLU(dst, gate, up)
}
