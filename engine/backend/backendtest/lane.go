package backendtest

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
	"kvlab/engine/internal/oracle"
	"kvlab/internal/noise"
)

// rig is one model, loaded on the back end and in the oracle.
type rig struct {
	*testing.T
	noise.Shape
	model  backend.Model
	pool   *cache.Pool
	oracle *oracle.Model
	types  []backend.Type
}

func load(t *testing.T, b backend.Backend, shape noise.Shape, w *backend.Weights) *rig {
	t.Helper()
	model, err := b.Load(w)
	if err != nil && slices.Contains(optionalHeadSizes, shape.HeadSize) {
		t.Skipf("the back end refuses this shape: %v", err)
	}
	r := &rig{t, shape, model, cache.NewPool(model, w.Config), oracle.New(w), typesOf(b)}
	r.must(err)
	t.Cleanup(func() { r.must(model.Close()) })
	return r
}

// allSignals has a threshold that some entries reach and others miss.
var allSignals = backend.Signals{Last: true, Sum: true, Threshold: 0.02, Queries: 5}

// lane is a cache on the back end, with its twin in the oracle unless memory is nil.
type lane struct {
	*rig
	cache  *cache.Cache
	memory *oracle.Memory
	// next is the position of the next token, and shift what its rotation lags by.
	next, shift, step int
	// sparse applies to the lane's decode steps.
	sparse backend.Sparse
}

func (r *rig) newLane(t backend.Type, exact bool, signals backend.Signals) *lane {
	l := r.uncheckedLane(t, exact, signals)
	l.memory = r.oracle.NewMemory(t)
	return l
}

func (r *rig) uncheckedLane(t backend.Type, exact bool, signals backend.Signals) *lane {
	l := &lane{rig: r, cache: r.pool.New(t, exact, signals)}
	r.Cleanup(l.cache.Release)
	return l
}

// fork keeps in the oracle only the columns that both lanes have.
func (l *lane) fork(t backend.Type, signals backend.Signals) *lane {
	l.Helper()
	var err error
	f := *l
	f.cache, err = l.cache.Fork(t, signals)
	l.must(err)
	l.Cleanup(f.cache.Release)
	if l.memory == nil {
		return &f
	}
	f.memory = &oracle.Memory{Type: t, Long: l.memory.Long, Cut: l.memory.Cut}
	for _, queries := range l.memory.Queries {
		f.memory.Queries = append(f.memory.Queries, slices.Clone(queries))
	}
	for _, head := range l.memory.Heads {
		head = slices.Clone(head)
		for i := range head {
			e := &head[i]
			if t != l.cache.Type {
				e.Key, e.Value = oracle.Rounded(t, e.Key), oracle.Rounded(t, e.Value)
			}
			for col := range e.Columns {
				if !slices.Contains(l.columns(), backend.Column(col)) {
					e.Columns[col] = 0
				}
			}
		}
		f.memory.Heads = append(f.memory.Heads, head)
	}
	return &f
}

func (l *lane) columns() (kept []backend.Column) {
	s := l.cache.Signals
	for col, keeps := range []bool{s.Last, s.Sum, s.Threshold > 0, s.Threshold > 0} {
		if keeps {
			kept = append(kept, backend.Column(col))
		}
	}
	return kept
}

// evict drops the entries that gone picks.
func (l *lane) evict(gone func(head int, position int32) bool) {
	l.Helper()
	drop := make([][]int32, len(l.cache.Heads))
	for head := range drop {
		for i, position := range l.cache.Sorted(head) {
			if gone(head, position) {
				drop[head] = append(drop[head], int32(i))
			}
		}
		if l.memory != nil {
			l.memory.Heads[head] = slices.DeleteFunc(l.memory.Heads[head], func(e oracle.Entry) bool { return gone(head, e.Position) })
		}
	}
	l.must(l.cache.Evict(drop))
}

// scattered picks another share of the entries in each head, so that heads end up ragged.
func scattered(head int, position int32) bool {
	return backend.Uniform(uint64(head), position) < 0.15+0.2*float64(head%4)
}

// feed is a segment to come.
type feed struct {
	*lane
	count   int
	decode  bool
	predict *backend.Predict
}

func greedy() *backend.Predict {
	return &backend.Predict{TopP: 1, Force: -1, Against: -1, Logits: true}
}

func (l *lane) prefill(count int) feed { return feed{l, count, false, greedy()} }
func (l *lane) decode() feed           { return feed{l, 1, true, greedy()} }

func (f feed) with(p *backend.Predict) feed {
	f.predict = p
	return f
}

// forward runs one pass, in which a position always has the same token, and holds
// the logits to the oracle's. Its outputs last.
func (r *rig) forward(feeds ...feed) []backend.Output {
	r.Helper()
	segments := make([]backend.Segment, len(feeds))
	for i, f := range feeds {
		r.must(f.cache.Append(f.next, f.count))
		tokens := noise.Tokens(r.Vocab, 7, f.next+f.count)[f.next:]
		segments[i] = backend.Segment{Cache: &f.cache.Cache, Tokens: tokens, Rotary: f.next - f.shift, Predict: f.predict}
		if f.decode {
			f.step++
			segments[i].Step, segments[i].Sparse = f.step, f.sparse
		}
	}
	outputs, err := r.model.Forward(segments)
	r.must(err)
	if len(outputs) != len(feeds) {
		r.Fatalf("got %d outputs for %d segments", len(outputs), len(feeds))
	}
	outputs = slices.Clone(outputs)
	for i, f := range feeds {
		out := &outputs[i]
		out.Logits, out.Lost, out.Attention = slices.Clone(out.Logits), slices.Clone(out.Lost), slices.Clone(out.Attention)
		if f.memory != nil {
			f.follow(segments[i], out)
		}
		f.next += f.count
	}
	return outputs
}

func (l *lane) follow(s backend.Segment, out *backend.Output) {
	l.Helper()
	var logits []float64
	l.memory.Sparse = s.Sparse
	for i, token := range s.Tokens {
		logits = l.oracle.Feed(l.memory, token, int32(l.next+i), s.Rotary+i)
	}
	if s.Predict != nil && s.Predict.Logits {
		what := fmt.Sprintf("%v logits after %d tokens from position %d", l.cache.Type, len(s.Tokens), l.next)
		l.near(what, out.Logits, logits, tolerance(s.Cache))
	}
	if s.Step != 0 && s.Cache.Signals.Threshold > 0 {
		l.followActivity(float64(s.Step))
	}
}

// followActivity goes by the back end's own Last, which verify checks, so that an
// entry at the very threshold cannot fall on different sides.
func (l *lane) followActivity(step float64) {
	for head, attention := range l.read(backend.Last) {
		entries := l.memory.Heads[head]
		newest := &entries[len(entries)-1].Columns
		newest[backend.LastActive] = step - 1
		if l.cache.Signals.BornActive {
			newest[backend.LastActive] = step
		}
		for i, a := range attention {
			c := &entries[i].Columns
			if a >= l.cache.Signals.Threshold {
				c[backend.MaxGap] = max(c[backend.MaxGap], step-c[backend.LastActive])
				c[backend.LastActive] = step
			}
		}
	}
}

// gather calls read for every layer, with room for so many values a slot. The
// room starts as NaN, which shows whatever is left unwritten.
func (l *lane) gather(width int, read func(layer int, dst [][]float32) error) [][]float32 {
	l.Helper()
	heads := make([][]float32, len(l.cache.Heads))
	for head := range heads {
		heads[head] = slices.Repeat([]float32{float32(math.NaN())}, width*len(l.cache.Order(head)))
	}
	for layer := range l.Layers {
		l.must(read(layer, heads[layer*l.KVHeads:][:l.KVHeads]))
	}
	return heads
}

// inOrder rearranges a head's slots by position.
func (l *lane) inOrder(head int, slots []float32, width int) (out []float32) {
	for _, slot := range l.cache.Order(head) {
		out = append(out, slots[int(slot)*width:][:width]...)
	}
	return out
}

// read gives a column of every head, by position.
func (l *lane) read(col backend.Column) [][]float32 {
	l.Helper()
	width := 1
	if col == backend.Keys {
		width = l.HeadSize
	}
	heads := l.gather(width, func(layer int, dst [][]float32) error { return l.model.Read(&l.cache.Cache, layer, col, dst) })
	for head := range heads {
		heads[head] = l.inOrder(head, heads[head], width)
	}
	return heads
}

var (
	storedColumns = []backend.Column{backend.KeyNorm, backend.ValueNorm, backend.Keys}
	columnNames   = []string{"Last", "Sum", "LastActive", "MaxGap", "KeyNorm", "ValueNorm", "Keys"}
)

func columnOf(e *oracle.Entry, col backend.Column) []float64 {
	switch col {
	case backend.Keys:
		return e.Key
	case backend.KeyNorm:
		return []float64{math.Sqrt(oracle.Dot(e.Key, e.Key))}
	case backend.ValueNorm:
		return []float64{math.Sqrt(oracle.Dot(e.Value, e.Value))}
	}
	return e.Columns[col : col+1]
}

// verify holds everything that can be read to the oracle.
func (l *lane) verify() {
	l.Helper()
	for _, col := range append(l.columns(), storedColumns...) {
		allowed := tolerance(&l.cache.Cache)
		if col == backend.LastActive || col == backend.MaxGap {
			allowed = 0
		}
		for head, got := range l.read(col) {
			var want []float64
			for i := range l.memory.Heads[head] {
				want = append(want, columnOf(&l.memory.Heads[head][i], col)...)
			}
			l.near(fmt.Sprintf("%v %s of head %d before position %d", l.cache.Type, columnNames[col], head, l.next), got, want, allowed)
		}
	}
}

// equals demands the same bits in all that both lanes can read.
func (l *lane) equals(what string, other *lane) {
	l.Helper()
	for _, col := range append(l.columns(), storedColumns...) {
		if col > backend.MaxGap || slices.Contains(other.columns(), col) {
			l.same(what+": "+columnNames[col], slices.Concat(l.read(col)...), slices.Concat(other.read(col)...))
		}
	}
}
