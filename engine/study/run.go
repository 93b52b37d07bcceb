package study

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
)

// Options say how a study runs. None of them changes an output or a score.
type Options struct {
	// Progress is called as work ends, by one goroutine at a time.
	Progress func(Progress)
	// Interim is called as each item ends or is found saved, by one goroutine at a time.
	// It leaves out the items that a program or a judge scores.
	Interim func(report.Interim)
	// Parallel bounds the items in flight. With 0, items start as lanes end, so that
	// some 64 lanes share a batch.
	Parallel int
	// Acquire lets a scheduler hold back each item, until release is called for it.
	// With alone, a timing follows, and nothing else should run on the model.
	Acquire func(ctx context.Context, alone bool) (release func(), err error)
	// With Shards set, only the items of Shard, counted from 1, are run. The
	// first shard also takes the timings.
	Shard, Shards int
	// Retime takes the timings again, in place of those that the store has.
	Retime bool
	// Remote has each item computed elsewhere, by Work. Equal keys mean equal jobs.
	Remote func(ctx context.Context, key string, job []byte) ([]byte, error)
}

// Progress says how far a study has come.
type Progress struct {
	// Phase is "tuning" (for the mean length), "items", "latency", "capacity" or
	// "scoring" (by a program or a judge).
	Phase string `json:"phase"`
	// Done includes what an earlier run had saved.
	Done  int `json:"done"`
	Total int `json:"total"`
	// SecondsLeft is for this phase, and 0 until it can be told.
	SecondsLeft float64 `json:"seconds_left"`
}

// failuresInARow is how many items may fail outright before the machine is blamed.
const failuresInARow = 8

// runner is one call of Run.
type runner struct {
	*Study
	Options
	model  *engine.Model
	store  Store
	engine report.Engine

	mu       sync.Mutex
	failures int
	interim  report.Interim
}

// Run computes what the store lacks, saves each item as it ends, and reports. It
// refuses input that cannot run before it starts. A shard has no report.
func (s *Study) Run(ctx context.Context, m *engine.Model, store Store, o Options) (*report.Report, error) {
	if s.env.Tokenizer == nil {
		return nil, errors.New("the study was opened without the model's tokenizer")
	}
	if o.Shards > 0 && (o.Shard < 1 || o.Shard > o.Shards) {
		return nil, experiment.Invalidf("there is no shard %d of %d; count from 1", o.Shard, o.Shards)
	}
	if m.Weights() != s.spec.Weights {
		return nil, experiment.Invalidf("the study asks for weights %q, and the model was loaded with %q; load it with the study's", s.spec.Weights, m.Weights())
	}
	e, err := engineOf(m)
	if err != nil {
		return nil, err
	}
	r := &runner{Study: s, Options: o, model: m, store: store, engine: e}
	if err := r.run(ctx); err != nil || o.Shards > 0 {
		return nil, err
	}
	return s.conclude(ctx, store, e, o)
}

func (r *runner) run(ctx context.Context) error {
	if r.spec.BudgetOf == budgetOfMeanLength {
		if err := r.phase(ctx, "tuning", r.tuningUnits(r.engine), r.arms[:1]); err != nil {
			return err
		}
	}
	arms, _, err := r.resolvedArms(r.store, r.engine)
	if err != nil {
		return err
	}
	if err := r.phase(ctx, "items", r.units(r.engine, r.Shard, r.Shards), arms); err != nil || r.Shard > 1 {
		return err
	}
	return r.measure(ctx, arms)
}

func (r *runner) phase(ctx context.Context, name string, all units, arms []arm) error {
	cost, err := r.cost(ctx, r.model, r.engine, r.store, all, arms)
	if err != nil {
		return err
	}
	if last, err := lastEngine(r.store); err != nil {
		return err
	} else if last == nil || *last != r.engine {
		if err := save(r.store, enginesKey, r.engine); err != nil {
			return err
		}
	}
	meter := newMeter(r.Progress, name, cost.Saved, cost.Runs, cost.weight)
	group, ctx := errgroup.WithContext(ctx)
	meter.quiet = cmp.Or(r.Parallel, batchItems(len(arms)))
	var lanes *batch
	switch {
	case r.Remote != nil:
		group.SetLimit(meter.quiet)
		meter.quiet = batchItems(1)
	case r.Parallel > 0:
		group.SetLimit(r.Parallel)
	default:
		group.SetLimit(mostItems)
		lanes = newBatch()
	}
	for u, err := range all {
		var have record
		if err == nil {
			have, err = u.saved(r.store, arms)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return cmp.Or(group.Wait(), err)
		}
		missing := have.missing(arms)
		if len(missing) == 0 {
			r.addToInterim(ctx, u, arms)
			continue
		}
		seats, err := lanes.admit(ctx, len(missing))
		if err != nil {
			return cmp.Or(group.Wait(), err)
		}
		group.Go(func() error {
			defer seats.keep(0)
			if err := r.compute(ctx, u, have.Outputs[0], missing, seats.follow()); err != nil {
				return err
			}
			r.addToInterim(ctx, u, arms)
			meter.add(u.weight())
			return nil
		})
	}
	return group.Wait()
}

func (s *Study) job(e report.Engine, u unit, arms []arm) job {
	j := job{Engine: e, Spec: u.spec}
	// The analysis is saved with the baseline. Asking again would run a hidden full lane for nothing.
	j.Spec.Recurrence = u.spec.Recurrence && slices.ContainsFunc(arms, func(a arm) bool { return a.role == report.RoleBaseline })
	for _, a := range arms {
		j.Lanes = append(j.Lanes, jobLane{Key: a.key(), Policy: a.lane(), Reseed: a.reseed})
	}
	return j
}

func (r *runner) acquire(ctx context.Context, alone bool) (func(), error) {
	if r.Acquire == nil {
		return func() {}, ctx.Err()
	}
	return r.Acquire(ctx, alone)
}

// compute runs some arms of a unit and saves them. full is the baseline's output, if it has one.
func (r *runner) compute(ctx context.Context, u unit, full output, arms []arm, onStep func(experiment.Step)) error {
	release, err := r.acquire(ctx, false)
	if err != nil {
		return err
	}
	defer release()
	rec, err := r.execute(ctx, r.job(r.engine, u, arms), onStep)
	if err != nil {
		return err
	}
	rec.Item, rec.Repeat, rec.Outputs = u.id, u.repeat, combine([]record{rec}, arms).Outputs
	if arms[0].role == report.RoleBaseline {
		full = rec.Outputs[0]
	}
	for i := range rec.Outputs {
		o := &rec.Outputs[i]
		o.Arm = arms[i].label
		if !u.external() {
			// A scorer's failure is the report's to tell; the reply must be saved all the same.
			o.Score, _ = u.score(*o, full)
		}
	}
	if err := save(r.store, u.key, rec); err != nil {
		return err
	}
	return r.countFailures(u, rec, arms[0].role == report.RoleBaseline)
}

func (r *runner) execute(ctx context.Context, j job, onStep func(experiment.Step)) (rec record, err error) {
	if r.Remote == nil {
		return j.run(ctx, r.model, onStep)
	}
	data, err := json.Marshal(j)
	if err != nil {
		return rec, err
	}
	data, err = r.Remote(ctx, digest(j), data)
	if err == nil {
		err = json.Unmarshal(data, &rec)
		return rec, err
	}
	for _, lane := range j.Lanes {
		rec.Outputs = append(rec.Outputs, output{Key: lane.Key, Failure: err.Error()})
	}
	return rec, ctx.Err()
}

// countFailures ends a run in which even the full cache keeps failing. An arm that
// fails alone is a finding, and the study goes on.
func (r *runner) countFailures(u unit, rec record, withBaseline bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(rec.Outputs, func(o output) bool { return o.Failure == "" }) {
		r.failures = 0
	} else if withBaseline {
		r.failures++
	}
	if r.failures >= failuresInARow {
		return fmt.Errorf("%d items in a row failed, so the study stops; run it again to go on. The last was %s: %s",
			r.failures, u, rec.Outputs[0].Failure)
	}
	return nil
}

// meter turns finished work into Progress.
type meter struct {
	mu           sync.Mutex
	tell         func(Progress)
	progress     Progress
	start        time.Time
	spent, total float64
	// quiet is how many must end before a time is told, since a batch ends all at once.
	quiet int
}

// newMeter takes the weight of the work that is left, in any unit.
func newMeter(tell func(Progress), phase string, done, total int, weight float64) *meter {
	m := &meter{tell: tell, progress: Progress{Phase: phase, Done: done, Total: total}, start: time.Now(), total: weight}
	if tell == nil {
		m.tell = func(Progress) {}
	}
	m.tell(m.progress)
	return m
}

func (m *meter) add(weight float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spent += weight
	m.progress.Done++
	m.quiet--
	if m.quiet <= 0 {
		m.progress.SecondsLeft = max(0, time.Since(m.start).Seconds()*(m.total-m.spent)/m.spent)
	}
	m.tell(m.progress)
}
