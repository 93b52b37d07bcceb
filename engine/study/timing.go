package study

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
)

// timing is one request that ran alone.
type timing struct {
	Seconds   float64 `json:"seconds"`
	Disturbed bool    `json:"disturbed,omitempty"`
}

func summarize(timings []timing) report.Latency {
	l := report.Latency{Requests: len(timings)}
	if len(timings) == 0 {
		return l
	}
	slices.SortFunc(timings, func(a, b timing) int { return cmp.Compare(a.Seconds, b.Seconds) })
	n := len(timings)
	l.MedianSeconds = (timings[(n-1)/2].Seconds + timings[n/2].Seconds) / 2
	l.P95Seconds = timings[int(math.Ceil(0.95*float64(n)))-1].Seconds
	l.Disturbed = slices.ContainsFunc(timings, func(t timing) bool { return t.Disturbed })
	return l
}

// Times belong to a device, so its name is in their keys.
func latencyKey(e report.Engine, u unit, a arm) string { return digest("latency", e, u.key, a.key()) }

func (s *Study) replayKey(e report.Engine, requests []unit, a arm) string {
	keys := make([]string, len(requests))
	for i, u := range requests {
		keys[i] = u.key
	}
	return digest("replay", e, s.spec.Capacity, keys, a.key())
}

// measure takes the timings that the store lacks, each with nothing else running.
func (r *runner) measure(ctx context.Context, arms []arm) error {
	arms = slices.DeleteFunc(slices.Clone(arms), func(a arm) bool { return a.role == report.RoleNoise })
	sample, err := r.sample(r.engine, r.spec.LatencyItems)
	if err != nil {
		return err
	}
	// Arms take turns on each item, so that a machine's drift falls on all alike.
	var latencies, replays []measurement
	for _, u := range sample {
		for _, a := range arms {
			latencies = append(latencies, measurement{latencyKey(r.engine, u, a), func() (any, error) { return r.firstToken(ctx, u, a) }})
		}
	}
	if err := r.take(ctx, "latency", latencies); err != nil || r.spec.Capacity == nil {
		return err
	}
	requests, err := r.sample(r.engine, r.spec.Capacity.Requests)
	if err != nil {
		return err
	}
	for _, a := range arms {
		replays = append(replays, measurement{r.replayKey(r.engine, requests, a), func() (any, error) { return r.replay(ctx, requests, a) }})
	}
	return r.take(ctx, "capacity", replays)
}

type measurement struct {
	key string
	// take returns nil for an arm that fails, which the items have shown already.
	take func() (any, error)
}

func (r *runner) take(ctx context.Context, phase string, all []measurement) error {
	var left []measurement
	for _, m := range all {
		if saved, err := r.store.Lookup(m.key); err != nil {
			return err
		} else if len(saved) == 0 || r.Retime {
			left = append(left, m)
		}
	}
	if len(left) == 0 {
		return nil
	}
	meter := newMeter(r.Progress, phase, len(all)-len(left), len(all), float64(len(left)))
	for _, m := range left {
		release, err := r.acquire(ctx, true)
		if err != nil {
			return err
		}
		value, err := m.take()
		release()
		err = cmp.Or(ctx.Err(), err)
		if err == nil && value != nil {
			err = save(r.store, m.key, value)
		}
		if err != nil {
			return fmt.Errorf("measure %s: %w", phase, err)
		}
		meter.add(1)
	}
	return nil
}

func (r *runner) prepare(u unit, a arm) (*engine.Job, error) {
	u.spec.Shadow, u.spec.Recurrence, u.spec.AnswerTurns = false, false, false
	j := r.job(r.engine, u, []arm{a})
	return j.prepare(r.model, j.Lanes)
}

// firstToken times a cold request, and stops it at its first token.
func (r *runner) firstToken(ctx context.Context, u unit, a arm) (any, error) {
	prepared, err := r.prepare(u, a)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var measured any
	busy, start := r.model.Usage().Running > 0, time.Now()
	_, err = prepared.Run(ctx, engine.RunOptions{NoPrefix: true, Step: func(experiment.Step) {
		if measured == nil {
			measured = timing{Seconds: time.Since(start).Seconds(), Disturbed: busy}
		}
		stop()
	}})
	if errors.Is(err, backend.ErrLost) {
		return nil, err
	}
	return measured, nil
}

// replay sends the requests, in the same order and at the same times for every arm.
func (r *runner) replay(ctx context.Context, requests []unit, a arm) (any, error) {
	c := r.spec.Capacity
	restore, err := r.model.Limit(int64(c.Pool), int64(c.Prefix))
	if err != nil {
		return nil, err
	}
	defer restore()
	results, errs := make([]*experiment.Result, c.Requests), make([]error, c.Requests)
	arrivals := rand.New(rand.NewPCG(uint64(r.spec.Seed), 0))
	var group sync.WaitGroup
	start, due := time.Now(), 0.0
	for i := range c.Requests {
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(start.Add(time.Duration(due * float64(time.Second))))):
		}
		prepared, err := r.prepare(requests[i%len(requests)], a)
		errs[i] = err
		if err == nil {
			group.Go(func() { results[i], errs[i] = prepared.Run(ctx, engine.RunOptions{}) })
		}
		if c.Rate > 0 {
			due += arrivals.ExpFloat64() / c.Rate
		}
	}
	group.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, backend.ErrLost) }); i >= 0 {
		return nil, errs[i]
	}
	return newReplay(results, errs, r.model.Usage(), time.Since(start).Seconds()), nil
}

func newReplay(results []*experiment.Result, errs []error, usage engine.Usage, seconds float64) report.Replay {
	replay := report.Replay{
		Requests: len(results), PeakConcurrency: usage.PeakRunning, PeakBytes: usage.PeakBytes,
		PrefixHits: usage.PrefixHits, Seconds: seconds,
	}
	var timings []timing
	for i, result := range results {
		switch err := errs[i]; {
		case err == nil:
			replay.Completed++
			replay.MeanConcurrency += (result.Stats.Seconds - result.Stats.WaitSeconds) / seconds
			timings = append(timings, timing{Seconds: result.Stats.FirstTokenSeconds})
		case experiment.IsInvalid(err) || errors.Is(err, backend.ErrOutOfMemory):
			replay.Refused++
		}
	}
	replay.FirstToken, replay.PerSecond = summarize(timings), float64(replay.Completed)/seconds
	return replay
}
