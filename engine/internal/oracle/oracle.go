// Package oracle is the model that tests hold the back ends and the engine to: in
// float64, one token at a time, with no pages. It reads the fields of the weights
// and calls none of their methods, so that it shares no logic with what it checks.
package oracle

import (
	"cmp"
	"math"
	"slices"

	"kvlab/engine/backend"
)

// Model is a set of weights.
type Model struct {
	weights *backend.Weights
	config  backend.Config
	// matrices holds each tensor's rows, by the addresses of its first and last byte.
	matrices map[[2]*byte][][]float64
}

// New returns the model of some weights.
func New(w *backend.Weights) *Model {
	return &Model{weights: w, config: w.Config, matrices: map[[2]*byte][][]float64{}}
}

// Memory is a cache. An entry outside a layer's window stays in it, unseen.
type Memory struct {
	// Type, Long and Cut are as in backend.Cache.
	Type backend.Type
	Long bool
	Cut  [2]int32
	// Renumber rotates each key by its rank in the head, as StreamingLLM's authors do.
	Renumber bool
	// Sparse applies to the token being fed.
	Sparse backend.Sparse
	// Heads holds entries in order of position.
	Heads [][]Entry
	// Queries is [layer][token], each with all its heads, normed and rotated.
	Queries [][][]float64
}

// Entry is one token in one head.
type Entry struct {
	Position   int32
	Key, Value []float64
	// Columns holds Last, Sum, LastActive and MaxGap. Feed keeps the first two.
	Columns   [backend.MaxGap + 1]float64
	unrotated []float64
}

// NewMemory returns an empty cache.
func (o *Model) NewMemory(t backend.Type) *Memory {
	return &Memory{Type: t, Heads: make([][]Entry, o.config.Layers*o.config.KVHeads), Queries: make([][][]float64, o.config.Layers)}
}

// Feed appends a token at a position, rotated at another, and returns the logits.
func (o *Model) Feed(m *Memory, token, position int32, rotary int) []float64 {
	w := o.weights
	x := make([]float64, o.config.Hidden)
	AddScaled(x, o.rows(w.Embed)[token], float64(cmp.Or(o.config.EmbedScale, 1)))
	for layer, l := range w.Layers {
		attended := o.attention(m, layer, o.norm(x, l.AttnNorm), position, rotary)
		AddScaled(x, o.norm(o.project(l.O, attended, nil), l.AttnOutNorm), 1)

		in := o.norm(x, l.FFNNorm)
		hidden := o.project(l.Up, in, nil)
		for i, gate := range o.project(l.Gate, in, nil) {
			hidden[i] *= activate(o.block(layer).Activation, gate)
		}
		AddScaled(x, o.norm(o.project(l.Down, hidden, nil), l.FFNOutNorm), 1)
	}
	return o.project(w.Output, o.norm(x, w.Norm), nil)
}

func (o *Model) block(layer int) backend.Block {
	if o.config.Blocks == nil {
		return backend.Block{}
	}
	return o.config.Blocks[layer]
}

func activate(a backend.Activation, x float64) float64 {
	if a == backend.GELU {
		return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
	}
	return x / (1 + math.Exp(-x))
}

func (o *Model) project(t backend.Tensor, x []float64, bias []float32) []float64 {
	out := make([]float64, t.Rows)
	for i, row := range o.rows(t) {
		out[i] = Dot(row, x)
	}
	for i, b := range bias {
		out[i] += float64(b)
	}
	return out
}

// norm leaves x as it is where there are no weights.
func (o *Model) norm(x []float64, weights []float32) []float64 {
	out, rms := slices.Clone(x), math.Sqrt(Dot(x, x)/float64(len(x))+float64(o.config.NormEps))
	for i, w := range weights {
		out[i] *= float64(w) / rms
	}
	return out
}

func (o *Model) rotate(m *Memory, layer int, x []float64, position int) []float64 {
	r := backend.Rotation{InvFreq: o.config.InvFreq, Amplitude: 1}
	index := o.block(layer).Rotation
	if m.Long && o.config.LongRotations != nil {
		r = o.config.LongRotations[index]
	} else if o.config.Rotations != nil {
		r = o.config.Rotations[index]
	}
	out, pairs := slices.Clone(x), len(r.InvFreq)
	for i, frequency := range r.InvFreq {
		sin, cos := math.Sincos(float64(position) * frequency)
		turned := complex(x[i], x[i+pairs]) * complex(r.Amplitude*cos, r.Amplitude*sin)
		out[i], out[i+pairs] = real(turned), imag(turned)
	}
	return out
}

// attention stores a token's keys and values in a layer, and returns what its queries gather.
func (o *Model) attention(m *Memory, layer int, in []float64, position int32, rotary int) (attended []float64) {
	c, l := o.config, o.weights.Layers[layer]
	heads := m.Heads[layer*c.KVHeads:][:c.KVHeads]
	if m.Renumber {
		rotary = len(heads[0])
	}
	var queries []float64
	for q := range slices.Chunk(o.project(l.Q, in, l.QBias), c.HeadSize) {
		queries = append(queries, o.rotate(m, layer, o.norm(q, l.QNorm), rotary)...)
	}
	m.Queries[layer] = append(m.Queries[layer], queries)
	keys, values := o.project(l.K, in, l.KBias), o.project(l.V, in, l.VBias)
	for kv := range heads {
		key, value := o.norm(keys[kv*c.HeadSize:][:c.HeadSize], l.KNorm), values[kv*c.HeadSize:][:c.HeadSize]
		head := append(heads[kv], Entry{
			Position: position, Key: Rounded(m.Type, o.rotate(m, layer, key, rotary)), Value: Rounded(m.Type, value), unrotated: key,
		})
		heads[kv] = head
		for rank := 0; m.Renumber && rank < len(head); rank++ {
			head[rank].Key = o.rotate(m, layer, head[rank].unrotated, rank)
		}
		for window := o.block(layer).Window; window > 0 && m.distance(head[0].Position, position) >= window; {
			head[0].Columns[backend.Last], head = 0, head[1:]
		}
		scores := o.Scores(head, queries, layer, kv)
		if m.Sparse.Pages > 0 && layer >= m.Sparse.FirstLayer && o.block(layer).Window == 0 {
			o.passOver(scores, head, queries, kv, m.Sparse.Pages)
		}
		attended = append(attended, o.attend(head, scores)...)
	}
	return attended
}

// distance counts the tokens that were fed after one position, up to another.
func (m *Memory) distance(from, to int32) int {
	if from < m.Cut[0] && to >= m.Cut[1] {
		from += m.Cut[1] - m.Cut[0]
	}
	return int(to - from)
}

// Scores is [query head of the group][entry], given all the heads of a query.
func (o *Model) Scores(head []Entry, query []float64, layer, kv int) [][]float64 {
	size, group := o.config.HeadSize, o.config.Heads/o.config.KVHeads
	scale := cmp.Or(o.block(layer).Scale, math.Pow(float64(size), -0.5))
	scores := make([][]float64, group)
	for g := range scores {
		scores[g] = make([]float64, len(head))
		for i := range head {
			scores[g][i] = scale * Dot(head[i].Key, query[(kv*group+g)*size:])
		}
	}
	return scores
}

func (o *Model) attend(head []Entry, scores [][]float64) []float64 {
	size := o.config.HeadSize
	out, attention := make([]float64, len(scores)*size), make([]float64, len(head))
	for g, row := range scores {
		probabilities := Softmax(row)
		AddScaled(attention, probabilities, 1/float64(len(scores)))
		for i, p := range probabilities {
			AddScaled(out[g*size:], head[i].Value, p)
		}
	}
	for i, a := range attention {
		head[i].Columns[backend.Last] = a
		head[i].Columns[backend.Sum] += a
	}
	return out
}

// Window is ReadWindow's result for one head, as rows in order of position.
func (o *Model) Window(m *Memory, layer, kv int, w backend.Window) [][]float64 {
	head, group := m.Heads[layer*o.config.KVHeads+kv], o.config.Heads/o.config.KVHeads
	rows := make([][]float64, len(w.Positions))
	if w.Kind == backend.WeightedAttention {
		rows = make([][]float64, group)
	}
	for i := range rows {
		rows[i] = make([]float64, len(head))
	}
	for i, q := range m.Queries[layer][len(m.Queries[layer])-len(w.Positions):] {
		from, to := before(head, w.Oldest), before(head, w.Positions[i]+1)
		for window := o.block(layer).Window; window > 0 && from < to && m.distance(head[from].Position, w.Positions[i]) >= window; {
			from++
		}
		for g, scores := range o.Scores(head, q, layer, kv) {
			switch {
			case w.Kind == backend.GroupLogits:
				for slot, score := range scores {
					if g == 0 || score > rows[i][slot] {
						rows[i][slot] = score
					}
				}
			case from >= to:
			case w.Kind == backend.GroupAttention:
				AddScaled(rows[i][from:], Softmax(scores[from:to]), 1/float64(group))
			default:
				AddScaled(rows[g][from:], Softmax(scores[from:to]), float64(w.Weights[i]))
			}
		}
	}
	return rows
}

// before counts the entries below a position.
func before(head []Entry, position int32) int {
	n, _ := slices.BinarySearchFunc(head, position, func(e Entry, p int32) int { return cmp.Compare(e.Position, p) })
	return n
}

// passOver hides from each query head the pages that it does not choose.
func (o *Model) passOver(scores [][]float64, head []Entry, q []float64, kv, keep int) {
	size := o.config.HeadSize
	for g, row := range scores {
		var bounds []float64
		var order []int
		for page := range slices.Chunk(head, backend.PageSize) {
			bound := 0.0
			for c, v := range q[(kv*len(scores)+g)*size:][:size] {
				best := math.Inf(-1)
				for _, e := range page {
					best = max(best, v*e.Key[c])
				}
				bound += best
			}
			bounds, order = append(bounds, bound), append(order, len(order))
		}
		slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(bounds[b], bounds[a]), b-a) })
		for slot := range row {
			if slices.Index(order, slot/backend.PageSize) >= keep {
				row[slot] = math.Inf(-1)
			}
		}
	}
}
