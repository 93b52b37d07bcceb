package backendtest

import (
	"encoding/binary"
	"math"
	"slices"

	"kvlab/engine/backend"
)

// oracle is the model in float64, one token at a time, with no pages.
type oracle struct {
	*backend.Weights
	// matrices holds each tensor's rows, by the address of its data.
	matrices map[*byte][][]float64
}

// memory is the oracle's cache.
type memory struct {
	backend.Type
	// heads holds entries in order of position.
	heads [][]entry
	// queries is [layer][token], each with all its heads.
	queries [][][]float64
	// sparse applies to the token being fed.
	sparse backend.Sparse
}

type entry struct {
	position   int32
	key, value []float64
	// columns holds Last, Sum, LastActive and MaxGap.
	columns [backend.MaxGap + 1]float64
}

func (o *oracle) rows(t backend.Tensor) [][]float64 {
	if rows, ok := o.matrices[&t.Data[0]]; ok {
		return rows
	}
	values := make([]float64, t.Rows*t.Cols)
	for i := range values {
		switch data := t.Data[i*t.DType.Size():]; t.DType {
		case backend.Float32:
			values[i] = float64(math.Float32frombits(binary.LittleEndian.Uint32(data)))
		case backend.BFloat16:
			values[i] = float64(math.Float32frombits(uint32(binary.LittleEndian.Uint16(data)) << 16))
		case backend.Float16:
			values[i] = halfValue(binary.LittleEndian.Uint16(data))
		}
	}
	o.matrices[&t.Data[0]] = slices.Collect(slices.Chunk(values, t.Cols))
	return o.matrices[&t.Data[0]]
}

func halfValue(bits uint16) float64 {
	sign, exponent, fraction := 1-2*float64(bits>>15), int(bits>>10&31), float64(bits&1023)
	if exponent == 0 {
		return sign * math.Ldexp(fraction, -24)
	}
	return sign * math.Ldexp(1024+fraction, exponent-25)
}

func roundToHalf(x float64) float64 {
	_, exponent := math.Frexp(x)
	unit := math.Ldexp(1, max(exponent-11, -24))
	return math.RoundToEven(x/unit) * unit
}

// rounded is a vector as a cache of the type stores it.
func rounded(t backend.Type, x []float64) (out []float64) {
	for group := range slices.Chunk(x, 32) {
		limit := map[backend.Type]float64{backend.Q8: 127, backend.Q4: 7}[t]
		scale := roundToHalf(float64(float32(max(slices.Max(group), -slices.Min(group)) / limit)))
		for _, v := range group {
			switch {
			case t == backend.F32:
				v = float64(float32(v))
			case t == backend.F16:
				v = roundToHalf(v)
			case scale == 0:
				v = 0
			default:
				v = scale * min(max(math.RoundToEven(v/scale), -limit), limit)
			}
			out = append(out, v)
		}
	}
	return out
}

func dot(a, b []float64) (sum float64) {
	for i, v := range a {
		sum += v * b[i]
	}
	return sum
}

func addScaled(dst, x []float64, a float64) {
	for i, v := range x {
		dst[i] += a * v
	}
}

func softmax(x []float64) []float64 {
	out, top, total := make([]float64, len(x)), slices.Max(x), 0.0
	for i, v := range x {
		out[i] = math.Exp(v - top)
		total += out[i]
	}
	for i := range out {
		out[i] /= total
	}
	return out
}

func (o *oracle) project(t backend.Tensor, x []float64, bias []float32) []float64 {
	out := make([]float64, t.Rows)
	copy(out, convert[float64](bias))
	for i, row := range o.rows(t) {
		out[i] += dot(row, x)
	}
	return out
}

func (o *oracle) norm(x []float64, weights []float32) []float64 {
	out, rms := make([]float64, len(x)), math.Sqrt(dot(x, x)/float64(len(x))+float64(o.Config.NormEps))
	for i, v := range x {
		out[i] = v / rms * float64(weights[i])
	}
	return out
}

func (o *oracle) rotate(heads []float64, norm []float32, position int) []float64 {
	for head := range slices.Chunk(heads, o.Config.HeadSize) {
		if norm != nil {
			copy(head, o.norm(head, norm))
		}
		half := len(head) / 2
		for i, frequency := range o.Config.InvFreq {
			sin, cos := math.Sincos(float64(position) * frequency)
			head[i], head[i+half] = head[i]*cos-head[i+half]*sin, head[i+half]*cos+head[i]*sin
		}
	}
	return heads
}

// feed appends a token at a position, rotated at another, and returns the logits.
func (o *oracle) feed(m *memory, token, position int32, rotary int) []float64 {
	c := o.Config
	x := slices.Clone(o.rows(o.Embed)[token])
	for layer, l := range o.Layers {
		in := o.norm(x, l.AttnNorm)
		q := o.rotate(o.project(l.Q, in, l.QBias), l.QNorm, rotary)
		k := o.rotate(o.project(l.K, in, l.KBias), l.KNorm, rotary)
		v := o.project(l.V, in, l.VBias)
		m.queries[layer] = append(m.queries[layer], q)
		var attended []float64
		for kv := range c.KVHeads {
			head, from, to := &m.heads[layer*c.KVHeads+kv], kv*c.HeadSize, (kv+1)*c.HeadSize
			*head = append(*head, entry{position: position, key: rounded(m.Type, k[from:to]), value: rounded(m.Type, v[from:to])})
			scores := o.scores(*head, q, kv)
			if m.sparse.Pages > 0 && layer >= m.sparse.FirstLayer && c.Block(layer).Window == 0 {
				o.passOver(scores, *head, q, kv, m.sparse.Pages)
			}
			attended = append(attended, o.attend(*head, scores)...)
		}
		addScaled(x, o.project(l.O, attended, nil), 1)

		in = o.norm(x, l.FFNNorm)
		hidden := o.project(l.Up, in, nil)
		for i, gate := range o.project(l.Gate, in, nil) {
			hidden[i] *= gate / (1 + math.Exp(-gate))
		}
		addScaled(x, o.project(l.Down, hidden, nil), 1)
	}
	return o.project(o.Output, o.norm(x, o.Norm), nil)
}

// scores is [query head of the group][entry].
func (o *oracle) scores(head []entry, q []float64, kv int) [][]float64 {
	size, group := o.Config.HeadSize, o.Config.Heads/o.Config.KVHeads
	scores := make([][]float64, group)
	for g := range scores {
		scores[g] = make([]float64, len(head))
		for i := range head {
			scores[g][i] = dot(head[i].key, q[(kv*group+g)*size:]) / math.Sqrt(float64(size))
		}
	}
	return scores
}

func (o *oracle) attend(head []entry, scores [][]float64) []float64 {
	size := o.Config.HeadSize
	out, attention := make([]float64, len(scores)*size), make([]float64, len(head))
	for g, row := range scores {
		probabilities := softmax(row)
		addScaled(attention, probabilities, 1/float64(len(scores)))
		for i, p := range probabilities {
			addScaled(out[g*size:], head[i].value, p)
		}
	}
	for i, a := range attention {
		head[i].columns[backend.Last] = a
		head[i].columns[backend.Sum] += a
	}
	return out
}

// window is ReadWindow's result for one head, as rows in order of position.
func (o *oracle) window(m *memory, layer, kv int, w backend.Window) [][]float64 {
	head, group := m.heads[layer*o.Config.KVHeads+kv], o.Config.Heads/o.Config.KVHeads
	rows := make([][]float64, len(w.Positions))
	if w.Kind == backend.WeightedAttention {
		rows = make([][]float64, group)
	}
	for i := range rows {
		rows[i] = make([]float64, len(head))
	}
	for i, q := range m.queries[layer][len(m.queries[layer])-len(w.Positions):] {
		seen := 0
		for seen < len(head) && head[seen].position <= w.Positions[i] {
			seen++
		}
		for g, scores := range o.scores(head, q, kv) {
			switch {
			case w.Kind == backend.GroupLogits:
				for slot, score := range scores {
					if g == 0 || score > rows[i][slot] {
						rows[i][slot] = score
					}
				}
			case seen == 0:
			case w.Kind == backend.GroupAttention:
				addScaled(rows[i], softmax(scores[:seen]), 1/float64(group))
			default:
				addScaled(rows[g], softmax(scores[:seen]), float64(w.Weights[i]))
			}
		}
	}
	return rows
}
