package probe

import (
	"fmt"
	"slices"

	"kvlab/engine/backend"
	"kvlab/internal/noise"
)

// Script is a short experiment that makes every kind of call. Its tokens and evictions
// are fixed, so two back ends that run it differ by rounding alone.
type Script struct {
	// The prompt is cached as Type. A fork then converts it to Narrow, and evicts.
	Type, Narrow backend.Type
	Exact        bool
	Prompt       int
	// Crowds adds a step of so many lanes for each, as more lanes take other matrix kernels.
	Crowds []int
}

func (s Script) String() string {
	mode := "16-bit"
	if s.Exact {
		mode = "exact"
	}
	return fmt.Sprintf("%s mode, %d tokens, %v and %v caches", mode, s.Prompt, s.Type, s.Narrow)
}

// Trace is all that a script read back, by name.
type Trace map[string][]float32

const (
	steps  = 2
	window = 3
)

// recorder runs a script. After an error it does nothing more.
type recorder struct {
	model  backend.Model
	config backend.Config
	trace  Trace
	err    error
}

// Run plays the script on a model.
func (s Script) Run(m backend.Model, config backend.Config) (Trace, error) {
	r := &recorder{model: m, config: config, trace: Trace{}}
	signals := backend.Signals{Last: true, Sum: true, Threshold: 1e-30, Queries: window}
	full := NewLane(m, config, backend.Cache{Type: s.Type, Exact: s.Exact, Signals: signals})
	defer full.Release()
	for _, n := range []int{s.Prompt / 3, s.Prompt - s.Prompt/3} {
		if n > 0 {
			r.forward("prefill", r.must(full.Prefill(r.tokens(full.next, n))))
		}
	}
	if r.err != nil {
		return nil, r.err
	}
	fork, err := full.Fork(s.Narrow)
	if err != nil {
		return nil, err
	}
	defer fork.Release()
	r.err = fork.Evict(func(head int) int { return max(s.Prompt-5-head%4*7, 1) })
	for range steps {
		r.step(full, fork)
	}
	r.abilities(full)
	r.inspect("full", full)
	r.forward("fork's prefill", r.must(fork.Prefill(r.tokens(fork.next, 2))))
	r.inspect("fork", fork)
	for _, lanes := range s.Crowds {
		r.crowd(full.Cache, lanes)
	}
	return r.trace, r.err
}

func (r *recorder) tokens(first, n int) []int32 {
	return noise.Tokens(r.config.Vocab, 1, first+n)[first:]
}

func (r *recorder) must(s backend.Segment, err error) backend.Segment {
	if r.err == nil {
		r.err = err
	}
	return s
}

func (r *recorder) do(work func() error) {
	if r.err == nil {
		r.err = work()
	}
}

func (r *recorder) note(name string, values ...float32) {
	r.trace[name] = append(r.trace[name], values...)
}

func (r *recorder) step(full, fork *Lane) {
	token := r.tokens(full.next, 1)[0]
	a, b := r.must(full.Decode(token)), r.must(fork.Decode(token))
	a.Predict.Attention, b.Predict.Against = !r.config.Windowed(), 0
	if full.Exact && full.Type == backend.F32 { // elsewhere, rounding may change the draw
		a.Predict.Temperature, a.Predict.TopK, a.Predict.TopP, a.Predict.Key = 2, 20, 0.9, uint64(full.step)
	} else {
		a.Predict.Force = token
	}
	r.do(func() error {
		out, err := r.model.Forward([]backend.Segment{a, b})
		if err != nil {
			return err
		}
		r.noteOutput("decode", out[0])
		r.noteOutput("fork's decode", out[1])
		r.note("choice", float32(out[0].Token+1), out[0].Logprob)
		r.note("mean attention", out[0].Attention...)
		r.note("lost attention", out[1].Lost...)
		r.note("KL", 1+out[1].KL) // A small KL has no relative accuracy.
		return nil
	})
}

// crowd decodes one token in each of n new lanes.
func (r *recorder) crowd(like backend.Cache, n int) {
	like.Signals = backend.Signals{}
	var segments []backend.Segment
	for _, token := range r.tokens(0, n) {
		l := NewLane(r.model, r.config, like)
		defer l.Release()
		segments = append(segments, r.must(l.Decode(token)))
	}
	r.forward(fmt.Sprint(n, " lanes'"), segments...)
}

func (r *recorder) forward(name string, segments ...backend.Segment) {
	r.do(func() error {
		outputs, err := r.model.Forward(segments)
		for _, out := range outputs {
			r.noteOutput(name, out)
		}
		return err
	})
}

func (r *recorder) noteOutput(name string, out backend.Output) {
	r.note(name+" logits", out.Logits...)
	for _, choice := range out.Top {
		r.note(name+" top choices", choice.Logprob)
	}
}

var columnNames = [...]string{"last attention", "summed attention", "last active step", "longest gap", "key norms", "value norms", "keys"}

func (r *recorder) inspect(name string, l *Lane) {
	c := r.config
	r.do(func() error { return l.model.SetKeys(&l.Cache, 1, ramp(len(l.Heads)*c.HeadSize)) })
	for col, column := range columnNames {
		width := 1
		if backend.Column(col) == backend.Keys {
			width = c.HeadSize
		}
		r.gather(name+" "+column, l, width, func(layer int, dst [][]float32) error {
			return r.model.Read(&l.Cache, layer, backend.Column(col), dst)
		})
	}
	last := int32(l.next - 1)
	for kind, width := range [...]int{backend.WeightedAttention: c.Heads / c.KVHeads, backend.GroupAttention: window, backend.GroupLogits: window} {
		w := backend.Window{Kind: backend.WindowKind(kind), Positions: []int32{last - 2, last - 1, last}, Weights: []float32{0.25, 0.5, 1}}
		r.gather(fmt.Sprint(name, " window of kind ", kind), l, width, func(layer int, dst [][]float32) error {
			w.Oldest = l.Oldest(last, c.Block(layer).Window)
			return r.model.ReadWindow(&l.Cache, layer, w, dst)
		})
	}
	r.do(func() error { return r.checkLowest(l, r.trace[name+" "+columnNames[backend.Sum]]) })
}

func ramp(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i%11-5) / 4
	}
	return values
}

func (r *recorder) gather(name string, l *Lane, width int, read func(layer int, dst [][]float32) error) {
	for layer := range r.config.Layers {
		dst := make([][]float32, r.config.KVHeads)
		for kv := range dst {
			dst[kv] = make([]float32, width*len(l.Heads[layer*len(dst)+kv].Positions))
		}
		r.do(func() error { return read(layer, dst) })
		r.note(name, slices.Concat(dst...)...)
	}
}

// checkLowest holds a Selector to the model's own sums, as the CPU has none to compare with.
func (r *recorder) checkLowest(l *Lane, sums []float32) error {
	selector, ok := r.model.(backend.Selector)
	if !ok {
		return nil
	}
	slots := make([]int32, len(l.Heads))
	s := backend.Selection{Column: backend.Sum, RecentFrom: slices.Repeat([]int32{int32(l.next)}, len(slots))}
	if err := selector.Lowest(&l.Cache, s, slots); err != nil {
		return err
	}
	for i, h := range l.Heads {
		n, slot := len(h.Positions), int(slots[i])
		if slot < 0 || slot >= n || sums[slot] != slices.Min(sums[:n]) {
			return fmt.Errorf("slot %d does not have the lowest sum of head %d", slot, i)
		}
		sums = sums[n:]
	}
	return nil
}
