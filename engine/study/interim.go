package study

import (
	"context"
	"slices"

	"kvlab/engine/study/report"
)

// addToInterim counts a unit that has all its outputs, and tells Options.Interim.
func (r *runner) addToInterim(ctx context.Context, u unit, arms []arm) {
	// The phase that finds the mean length runs only the full cache.
	if r.Interim == nil || u.external() || len(arms) < len(r.arms) {
		return
	}
	rec, err := r.rescore(ctx, u, r.store, arms)
	if err != nil || rec.Outputs[0].Failure != "" {
		return // the report will tell of it
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := report.Interim{Runs: r.interim.Runs + 1, Arms: slices.Clone(r.interim.Arms)}
	if now.Arms == nil {
		now.Arms = make([]report.InterimArm, len(arms))
	}
	for i, o := range rec.Outputs {
		a := &now.Arms[i]
		a.Label = arms[i].label
		a.Score += (o.Score - a.Score) / float64(now.Runs)
		a.MeanBytes += (float64(o.MeanBytes) - a.MeanBytes) / float64(now.Runs)
		if full := rec.Outputs[0].Score; o.Score < full {
			a.Worse++
		} else if o.Score > full {
			a.Better++
		}
	}
	r.interim = now
	r.Interim(now)
}
