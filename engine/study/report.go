package study

import (
	"context"
	"fmt"
	"slices"

	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/stats"
)

// Report gives what Run would, from the outputs of the engine that last ran on the
// store. It needs no model, and fails if an item has no output yet.
func (s *Study) Report(ctx context.Context, store Store) (*report.Report, error) {
	engines, err := load[report.Engine](store, enginesKey)
	if err != nil {
		return nil, err
	} else if len(engines) == 0 {
		return nil, experiment.Invalidf("there are no results to report on; run the study first")
	}
	e, err := s.timedEngine(store, engines)
	if err != nil {
		return nil, err
	}
	return s.conclude(ctx, store, e, Options{})
}

// timedEngine picks the last engine, or an earlier one with its weights and numerics
// if that has the timings: shards run on many devices, and only the first takes them.
func (s *Study) timedEngine(store Store, engines []report.Engine) (report.Engine, error) {
	last := engines[len(engines)-1]
	for _, e := range slices.Backward(engines) {
		if admit(last, e) != nil {
			continue
		}
		r := report.Report{Engine: e, Arms: make([]report.Arm, 1)}
		if err := s.addTimings(&r, store, s.arms[:1]); err != nil || r.Arms[0].Latency != nil || r.Arms[0].Replay != nil {
			return e, err
		}
	}
	return last, nil
}

// conclude scores the saved outputs and weighs them against the limits. The store
// remembers it as a look at the items.
func (s *Study) conclude(ctx context.Context, store Store, e report.Engine, o Options) (*report.Report, error) {
	arms, meanLength, err := s.resolvedArms(store, e)
	if err != nil {
		return nil, err
	}
	if err := s.judgeAll(ctx, store, e, arms, o); err != nil {
		return nil, err
	}
	t := newTally(s, arms)
	for it, err := range s.scored(ctx, store, e, arms) {
		if err != nil {
			return nil, err
		}
		t.add(it)
	}
	if t.items() == 0 {
		return nil, fmt.Errorf("the full cache failed on every item, such as %s", t.lostExample)
	}
	r := t.summary(e)
	r.MeanLength = meanLength
	if err := s.addTimings(r, store, arms); err != nil {
		return nil, err
	}
	r.Warnings = t.warnings(r)
	if err := t.look(r, store); err != nil {
		return nil, err
	}
	return r, s.decide(ctx, store, r)
}

// addTimings reads the timings that were last taken on the report's device.
func (s *Study) addTimings(r *report.Report, store Store, arms []arm) error {
	sample, err := s.sample(r.Engine, s.spec.LatencyItems)
	if err != nil {
		return err
	}
	var requests []unit
	if s.spec.Capacity != nil {
		if requests, err = s.sample(r.Engine, s.spec.Capacity.Requests); err != nil {
			return err
		}
	}
	for i, a := range arms {
		if a.role == report.RoleNoise {
			continue
		}
		var timings []timing
		for _, u := range sample {
			saved, err := load[timing](store, latencyKey(r.Engine, u, a))
			if err != nil {
				return err
			}
			timings = append(timings, saved[max(0, len(saved)-1):]...)
		}
		if len(timings) > 0 {
			r.Arms[i].Latency = new(summarize(timings))
		}
		replays, err := load[report.Replay](store, s.replayKey(r.Engine, requests, a))
		if err != nil {
			return err
		}
		if len(replays) > 0 {
			last := &replays[len(replays)-1]
			r.Arms[i].Replay = last
			if last.Completed > 0 {
				last.CostPer1000 = 1000 * s.spec.Price / 3600 / last.PerSecond
			}
		}
	}
	return nil
}

func newMean(values []float64, confidence float64) report.Mean {
	mean, interval := stats.Mean(values, confidence)
	return report.Mean{Mean: mean, Low: interval.Low, High: interval.High}
}
