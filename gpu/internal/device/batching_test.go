//go:build linux && !nogpu

package device

import (
	"fmt"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/gpu/internal/probe"
	"kvlab/internal/noise"
)

// counter is a back end that notes the stand-in's counts at the start of each step of so many lanes.
type counter struct {
	*emulator
	lanes int
	steps []counts
}

type counts struct {
	waits, searches, moves int
	// weights is the bytes read of each matrix, divided by its size.
	weights []float64
}

type countedModel struct {
	*model
	*counter
}

func (c *counter) Load(w *backend.Weights) (backend.Model, error) {
	m, err := c.emulator.Load(w)
	if err != nil {
		return nil, err
	}
	return countedModel{m.(*model), c}, nil
}

func (c countedModel) Forward(segments []backend.Segment) ([]backend.Output, error) {
	if len(segments) == c.lanes && !slices.ContainsFunc(segments, func(s backend.Segment) bool { return s.Step == 0 }) {
		now := counts{waits: c.get("synchronisations"), searches: c.get("lowest") + c.get("read_columns"), moves: c.get("move_entries")}
		for _, w := range c.weights.multiplied() {
			now.weights = append(now.weights, float64(c.watch(w.Data))/float64(2*w.count()))
		}
		c.steps = append(c.steps, now)
	}
	return c.model.Forward(segments)
}

// countSteps runs lanes as a study does, each a run with a prompt of its own, and gives
// the counts of each step that they take together.
func countSteps(t *testing.T, policy string, lanes int, s noise.Shape) []counts {
	c := &counter{emulator: emulate(t), lanes: lanes}
	m := get(engine.New(s.Weights(), engine.Options{Backend: c}))(t)
	defer func() { must(t, m.Close()) }()
	jobs := make([]*engine.Job, lanes+1)
	for i := range jobs {
		spec := specOf(t, "f16", policy)
		spec.Tokens, spec.MaxTokens, spec.Budget = nil, 8, get(experiment.ParseBudget("6"))(t)
		for _, token := range noise.Tokens(s.Vocab, uint64(i), 7) {
			spec.Tokens = append(spec.Tokens, int(token))
		}
		if i == lanes {
			spec.MaxTokens = 1
		}
		jobs[i] = get(m.Prepare(spec))(t)
	}
	// No pass starts while a run is in its callback, so one short run lets the others start level.
	var all sync.WaitGroup
	startAll := func(experiment.Step) {
		for _, job := range jobs[:lanes] {
			all.Go(func() {
				if _, err := job.Run(t.Context(), engine.RunOptions{}); err != nil {
					t.Error(err)
				}
			})
		}
		for admitted := false; !admitted && !t.Failed(); time.Sleep(20 * time.Millisecond) {
			admitted = m.Usage().Running > lanes
		}
	}
	get(jobs[lanes].Run(t.Context(), engine.RunOptions{Step: startAll}))(t)
	all.Wait()
	if len(c.steps) < 4 {
		t.Fatalf("the lanes took %d steps together", len(c.steps))
	}
	for i := range len(c.steps) - 1 {
		step, next := &c.steps[i], c.steps[i+1]
		step.waits, step.searches, step.moves = next.waits-step.waits, next.searches-step.searches, next.moves-step.moves
		for j := range step.weights {
			step.weights[j] = next.weights[j] - step.weights[j]
		}
	}
	// The first of them makes the working memory grow.
	return c.steps[1 : len(c.steps)-1]
}

func TestAStepWaitsTwiceAndReadsEachWeightOnce(t *testing.T) {
	const everySignal = `mine:when=window,window=2,every=1,score="attn + attn_sum + idle + max_gap + key_norm + value_norm + key_cos + attn_window"`
	for _, c := range []struct {
		policy        string
		lanes, layers int
		windowed      bool
	}{
		{"h2o", 64, 2, false}, {"h2o", 3, 5, false}, {"h2o", 9, 2, true},
		{"lazy:window=2,every=1", 64, 2, false}, {"lazy:window=2,every=1", 3, 5, false},
		{everySignal, 64, 1, false}, {everySignal, 3, 5, false}, {everySignal, 9, 2, true},
		{`mine:score="attn + age",state={ema: "ema + attn"},merge=true`, 9, 2, false},
	} {
		t.Run(fmt.Sprintf("%.8s_%d_lanes_%d_layers", c.policy, c.lanes, c.layers), func(t *testing.T) {
			s := shape(16, 2, backend.BFloat16)
			s.Layers = c.layers
			if c.windowed {
				s = probe.WithFeatures(s, 4)
			}
			for i, step := range countSteps(t, c.policy, c.lanes, s) {
				if step.waits > 2 || step.searches != 1 {
					t.Errorf("step %d waited %d times, and read with %d launches", i, step.waits, step.searches)
				}
				if plain := !c.windowed && c.lanes != 9; plain && step.moves != 1 {
					t.Errorf("step %d moved with %d launches", i, step.moves)
				}
				if slices.ContainsFunc(step.weights, func(times float64) bool { return times != 1 }) {
					t.Errorf("step %d read the matrices %v times", i, step.weights)
				}
			}
		})
	}
}

func TestUpTo128LanesReadEachWeightOnce(t *testing.T) {
	e, s := emulate(t), shape(16, 1, backend.BFloat16)
	s.Hidden = 1100
	r := load(t, e.Device, s)
	for _, w := range r.weights.multiplied() {
		e.watch(w.Data)
	}
	lanes := make([]*probe.Lane, 128)
	for i := range lanes {
		lanes[i] = probe.NewLane(r.model, r.config, backend.Cache{Type: backend.F16})
	}
	r.step(lanes...)
	for _, w := range r.weights.multiplied() {
		if read := e.watch(w.Data); read != 2*w.count() {
			t.Errorf("%d bytes were read of a matrix of %d", read, 2*w.count())
		}
	}
}

// answers asks a lane of two layers all that question names.
func (r rig) answers(q backend.Question) (all []any) {
	r.Helper()
	for layer := range r.config.Layers {
		n := len(q.Cache.Heads[layer].Positions)
		sums, values, votes := make([]float32, n), make([]float32, n*r.config.HeadSize), make([]float32, n*r.config.Heads)
		queries := make([]float32, q.Queries*r.config.Heads*r.config.HeadSize)
		must(r.T, r.Read(q.Cache, layer, backend.Sum, [][]float32{sums}))
		must(r.T, r.ReadValues(q.Cache, layer, [][]float32{values}))
		must(r.T, r.ReadWindow(q.Cache, layer, q.Windows[layer][0], [][]float32{votes}))
		must(r.T, r.ReadQueries(q.Cache, layer, q.Queries, queries))
		all = append(all, sums, values, votes, queries)
	}
	slots := make([]int32, r.config.Layers)
	must(r.T, r.Lowest(q.Cache, *q.Selection, slots))
	return append(all, slots)
}

func TestGatheringChangesNoAnswer(t *testing.T) {
	e, s := emulate(t), shape(16, 2, backend.BFloat16)
	s.Layers = 2
	r := load(t, e.Device, s)
	kind := backend.Cache{Type: backend.F16, Signals: backend.Signals{Sum: true, Queries: 2}}
	question := func(l *probe.Lane) backend.Question {
		w := []backend.Window{{Positions: []int32{18, 19}, Weights: []float32{1, 2}}}
		selection := &backend.Selection{Column: backend.Sum, RecentFrom: []int32{15, 15}, Spans: [][2]int32{{13, 14}}}
		return backend.Question{Cache: &l.Cache, Columns: []backend.Column{backend.Sum}, Values: true, Queries: 2, Windows: [][]backend.Window{w, w}, Selection: selection}
	}
	for name, change := range map[string]func(l *probe.Lane, q *backend.Question) error{
		"nothing": nil,
		"a step":  func(l *probe.Lane, _ *backend.Question) error { r.step(l); return nil },
		"a move":  func(l *probe.Lane, _ *backend.Question) error { return r.Move(&l.Cache, []backend.Move{{From: 3}}) },
		"a shorter head": func(l *probe.Lane, _ *backend.Question) error {
			l.Heads[1].Positions = l.Heads[1].Positions[:17]
			return nil
		},
		"new sums": func(l *probe.Lane, _ *backend.Question) error {
			return r.SetSums(&l.Cache, 1, [][]float32{make([]float32, 20)})
		},
		"new keys": func(l *probe.Lane, _ *backend.Question) error { return r.SetKeys(&l.Cache, 1, make([]float32, 32)) },
		"a question that is used again": func(_ *probe.Lane, q *backend.Question) error {
			q.Selection.RecentFrom[0], q.Windows[0][0].Weights[0] = 2, 5
			return nil
		},
		"another gathering": func(*probe.Lane, *backend.Question) error {
			return r.Gather([]backend.Question{question(r.lane(kind, 3, 20))})
		},
	} {
		gathered, plain := r.lane(kind, 1, 20), r.lane(kind, 1, 20)
		first, second := question(gathered), question(plain)
		must(t, r.Gather([]backend.Question{first, question(r.lane(kind, 2, 20))}))
		if change != nil {
			must(t, change(gathered, &first))
			must(t, change(plain, &second))
		}
		waits := e.get("synchronisations")
		got := r.answers(first)
		waits = e.get("synchronisations") - waits
		if change == nil && waits > 0 {
			t.Errorf("gathered answers took %d waits", waits)
		}
		if !reflect.DeepEqual(got, r.answers(second)) {
			t.Errorf("after %s, the answers differ", name)
		}
	}
}

// The call that fails to launch them is another lane's, which may give up.
func TestWaitingMovesOutliveAFailedLaunch(t *testing.T) {
	e := emulate(t)
	r := load(t, e.Device, shape(16, 1, backend.BFloat16))
	kind, keep := backend.Cache{Type: backend.F16}, func(int) int { return 12 }
	want := r.lane(kind, 1, 20)
	must(t, want.Evict(keep))
	logits := r.step(want)[0]

	got, other := r.lane(kind, 1, 20), r.lane(kind, 2, 20)
	must(t, got.Evict(keep))
	must(t, other.Evict(keep))
	e.fail("launch", 0, outOfResources)
	other.Release()
	sameBits(t, "logits", r.step(got)[0], logits)
}

// One cache moves an entry out of a shared page and leaves the page to another, which overwrites that entry.
func TestMovesKeepTheirOrderAcrossCaches(t *testing.T) {
	r := load(t, card(t), shape(16, 1, backend.BFloat16))
	keys := func(l *probe.Lane, slot int) []float32 {
		all := make([]float32, 16*len(l.Heads[0].Positions))
		must(t, r.Read(&l.Cache, 0, backend.Keys, [][]float32{all}))
		return all[16*slot:][:16]
	}
	for range 2 { // The stand-in runs a kernel forwards and backwards in turn.
		second := r.lane(backend.Cache{Type: backend.F16}, 1, 32)
		first := get(second.Fork(backend.F16))(t)
		first.Heads[0].Pages[1] = second.Heads[0].Pages[1]
		want := keys(first, 20)
		must(t, r.Move(&first.Cache, []backend.Move{{From: 20, To: 3}}))
		first.Heads[0] = backend.Head{Pages: first.Heads[0].Pages[:1], Positions: first.Heads[0].Positions[:16]}
		must(t, r.Move(&second.Cache, []backend.Move{{From: 31, To: 20}}))
		sameBits(t, "keys", keys(first, 3), want)
	}
}
