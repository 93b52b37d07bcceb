// Package tune searches a policy's options and a formula's constants for the values
// that keep a model nearest to its full cache.
//
// Candidates run as lanes on the full cache's own reply, and are ranked by the KL
// divergence from it, at equal bytes. Every token is then a measurement, so a few items
// rank them. Only a study's tuning items are used, which leaves its verdict valid.
package tune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/engine/study"
)

// Options say how a search runs. None of them changes its result.
type Options struct {
	// Progress is called as items end, by one goroutine at a time. The phases are
	// "start", "budgets", "round 1" and so on, and "held out".
	Progress func(study.Progress)
	// Acquire lets a scheduler hold back each item, as in study.Options.
	Acquire func(ctx context.Context, alone bool) (release func(), err error)
}

func (o Options) acquire(ctx context.Context) (release func(), err error) {
	if o.Acquire == nil {
		return func() {}, ctx.Err()
	}
	return o.Acquire(ctx, false)
}

// meter returns the function to call as each of a phase's items ends.
func (o Options) meter(phase string, total int) func() {
	var mu sync.Mutex
	done := 0
	return func() {
		mu.Lock()
		defer mu.Unlock()
		done++
		if o.Progress != nil {
			o.Progress(study.Progress{Phase: phase, Done: done, Total: total})
		}
	}
}

// tuner is one call of Run.
type tuner struct {
	bench
	spec  Spec
	study *study.Study
	// items choose the winner, and heldOut only judge it.
	items, heldOut []experiment.Spec
	start          *candidate
	// templateNotes tell what the chat template made of the items.
	templateNotes []string
	// pool has every point tried, the start first.
	pool []*candidate
}

// Run searches, and saves each measurement in the store as it ends. Run again with
// the same store, it computes only what is missing, and gives the same result.
// env needs no Tokenizer, as the model's is used.
func Run(ctx context.Context, spec Spec, env study.Env, m *engine.Model, store study.Store, o Options) (*Result, error) {
	t, err := open(ctx, spec, env, m)
	if err != nil {
		return nil, err
	}
	t.store, t.Options = store, o
	others, err := t.begin(ctx)
	if err != nil {
		return nil, err
	}
	screened, err := t.screen(ctx)
	if err != nil {
		return nil, err
	}
	best, err := t.narrow(ctx, screened)
	if err != nil {
		return nil, err
	}
	return t.conclude(ctx, best, others)
}

func open(ctx context.Context, spec Spec, env study.Env, m *engine.Model) (*tuner, error) {
	if err := spec.validate(); err != nil {
		return nil, err
	}
	env.Tokenizer = m.Tokenizer()
	if env.Tokenizer == nil {
		return nil, errors.New("tuning needs a model with a tokenizer")
	}
	weights, err := m.Digest()
	if err != nil {
		return nil, err
	}
	t := &tuner{spec: spec, bench: bench{model: m, identity: []string{storeVersion, weights, m.Numerics()}}}
	spec.Study.Policies = spec.Study.Policies[:1]
	if t.study, err = study.Open(ctx, spec.Study, env); err != nil {
		return nil, err
	}
	items, err := t.study.TuningSample(spec.Search.Items)
	if err != nil {
		return nil, err
	}
	if len(items) < minItems {
		return nil, experiment.Invalidf("only %d items are tuning items, and a search needs %d; add items, or raise their share, as in split: {tuning: 1}", len(items), minItems)
	}
	searched := len(items) - len(items)/3
	t.items, t.heldOut = items[:searched], items[searched:]
	return t, t.surveyItems()
}

// surveyItems checks that all items can run, and puts the longest first: budgets are fitted on it, and should bind there.
func (t *tuner) surveyItems() error {
	longest, most := 0, 0
	for i, item := range slices.Concat(t.items, t.heldOut) {
		job, err := t.model.Prepare(item)
		if err != nil {
			return fmt.Errorf("a tuning item cannot run: %w", err)
		}
		plan := job.Plan()
		for _, note := range plan.Notes {
			if !slices.Contains(t.templateNotes, note) {
				t.templateNotes = append(t.templateNotes, note)
			}
		}
		if length := len(plan.Prompt); length > most && i < len(t.items) {
			longest, most = i, length
		}
	}
	t.items[0], t.items[longest] = t.items[longest], t.items[0]
	return nil
}

func (t *tuner) newCandidate(label string, p experiment.Policy) (*candidate, error) {
	lane, err := t.study.ReadFiles(p)
	return &candidate{label: label, written: p, lane: lane}, err
}

// begin measures the start on the first item, and returns the policies that have no range.
// A fault in any of them is the user's to mend, and is found before the search.
func (t *tuner) begin(ctx context.Context) (others []*candidate, err error) {
	var all []*candidate
	for _, p := range t.spec.Study.Policies {
		c, err := t.newCandidate(p.Label(), p)
		if err != nil {
			return nil, err
		}
		item := t.items[0]
		item.Policies = []experiment.Policy{c.lane}
		if _, err := t.model.Prepare(item); err != nil {
			return nil, err
		}
		all = append(all, c)
	}
	t.start, t.pool = all[0], all[:1:1]
	t.start.values = t.spec.space.start()
	t.start.label = t.spec.space.label(t.start.values)
	return all[1:], t.advance(ctx, "start", nil, 1)
}

// advance measures the start and some candidates on the first n items.
func (t *tuner) advance(ctx context.Context, phase string, candidates []*candidate, n int) error {
	behind := stillIn(candidates)
	if !slices.Contains(behind, t.start) {
		behind = append(behind, t.start)
	}
	behind = slices.DeleteFunc(behind, func(c *candidate) bool { return len(c.results) >= n })
	if len(behind) == 0 {
		return nil
	}
	from := n
	for _, c := range behind {
		from = min(from, len(c.results))
	}
	measured, err := t.measure(ctx, phase, t.items[from:n], lanesOf(behind))
	if err != nil {
		return err
	}
	for i, c := range behind {
		for _, row := range measured[len(c.results)-from:] {
			c.record(row[i])
		}
	}
	if t.start.dropped != "" {
		return experiment.Invalidf("the search cannot start from %s: %s", t.start.label, t.start.dropped)
	}
	t.dropLarge(behind, n)
	return nil
}

// try adds points to the pool, and returns their mean KL on the first n items.
func (t *tuner) try(ctx context.Context, points []point, n int) ([]float64, error) {
	known := map[string]*candidate{}
	for _, c := range t.pool {
		known[c.label] = c
	}
	var fresh []*candidate
	for _, values := range points {
		label := t.spec.space.label(values)
		if known[label] != nil {
			continue
		}
		c, err := t.newCandidate(label, t.spec.space.policy(values))
		if err != nil {
			return nil, err
		}
		c.values, known[label] = values, c
		fresh = append(fresh, c)
	}
	t.pool = append(t.pool, fresh...)
	if err := t.equalize(ctx, fresh); err != nil {
		return nil, err
	}
	if err := t.advance(ctx, "round 1", fresh, n); err != nil {
		return nil, err
	}
	costs := make([]float64, len(points))
	for i, values := range points {
		costs[i] = math.MaxFloat32
		if c := known[t.spec.space.label(values)]; c.dropped == "" {
			costs[i], _ = c.totals(n)
		}
	}
	return costs, nil
}

// screen fills the pool, and returns the number of items on which it was measured.
func (t *tuner) screen(ctx context.Context) (n int, err error) {
	search, space := t.spec.Search, t.spec.space
	if search.Method == methodGrid {
		n = max(2, len(t.items)/8)
		_, err = t.try(ctx, space.grid(search.Candidates), n)
		return n, err
	}
	// The optimiser steers by these items alone, so it gets more of them.
	n = max(2, len(t.items)/4)
	return n, space.evolve(search.Candidates/population, t.spec.Study.Seed, func(points []point) ([]float64, error) {
		return t.try(ctx, points, n)
	})
}

// narrow halves the pool and doubles its items, n at first, until all items are used. A tie goes to the start.
func (t *tuner) narrow(ctx context.Context, n int) (*candidate, error) {
	left := t.pool
	for round := 2; ; round++ {
		left = stillIn(left)
		slices.SortStableFunc(left, func(a, b *candidate) int {
			klA, _ := a.totals(n)
			klB, _ := b.totals(n)
			return cmp.Compare(klA, klB)
		})
		if n == len(t.items) {
			return left[0], nil
		}
		left = left[:(len(left)+1)/2]
		// The start stays in as the measure of bytes, and so that the winner has beaten it.
		left = slices.DeleteFunc(left, func(c *candidate) bool { return c == t.start })
		left = slices.Insert(left, 0, t.start)
		n = min(2*n, len(t.items))
		if err := t.advance(ctx, fmt.Sprint("round ", round), left, n); err != nil {
			return nil, err
		}
	}
}
