package study

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"kvlab/engine/study/report"
)

// A program's or a judge's scores cost time or money, so they are saved like outputs.
// They are asked for in a phase of their own, and a report only reads them.

// judgesAtOnce bounds the calls in flight.
const judgesAtOnce = 4

// judgement is an external scorer's answer for one output.
type judgement struct {
	Item    string  `json:"item"`
	Score   float64 `json:"score"`
	Failure string  `json:"failure,omitempty"`
}

// judgementKey is shared by arms that said the same, so that they also score the same.
func (u unit) judgementKey(o, full output) string {
	return digest("judgement", u.JudgeKey(o.Replies, full.Replies))
}

// savedJudgement returns the first that succeeded, or else the last that failed, or nil.
func savedJudgement(store Store, key string) (*judgement, error) {
	all, err := load[judgement](store, key)
	if len(all) == 0 {
		return nil, err
	}
	if i := slices.IndexFunc(all, func(j judgement) bool { return j.Failure == "" }); i >= 0 {
		return &all[i], nil
	}
	return &all[len(all)-1], nil
}

// recallJudgement gives an output its saved score, or the scorer's failure as its own.
func (u unit) recallJudgement(store Store, o *output, full output) error {
	o.Score = 0
	if o.Failure != "" || full.Failure != "" {
		return nil
	}
	j, err := savedJudgement(store, u.judgementKey(*o, full))
	switch {
	case err != nil:
		return err
	case j == nil:
		o.Failure = "the scorer changed while the study ran"
	case j.Failure != "":
		o.Failure = "the scorer failed: " + j.Failure
	default:
		o.Score = j.Score
	}
	return nil
}

// judging is one pass over the outputs that lack a score.
type judging struct {
	store Store
	// failures counts the items in a row on which the scorer failed.
	failures atomic.Int64
	// asked has the keys that this pass has taken on, as rows may repeat each other.
	asked sync.Map
}

// judgeAll gets the scores that the store lacks, and tries those again that failed.
func (s *Study) judgeAll(ctx context.Context, store Store, e report.Engine, arms []arm, o Options) error {
	if !s.judged {
		return nil
	}
	runs := s.total * s.spec.Repeats
	j, meter := &judging{store: store}, newMeter(o.Progress, "scoring", 0, runs, float64(runs))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(judgesAtOnce)
	for u, err := range s.units(e, 1, 1) {
		if err := cmp.Or(err, groupCtx.Err()); err != nil {
			return cmp.Or(group.Wait(), err)
		}
		group.Go(func() error {
			defer meter.add(1)
			return j.judgeUnit(groupCtx, u, arms)
		})
	}
	return group.Wait()
}

func (j *judging) judgeUnit(ctx context.Context, u unit, arms []arm) error {
	r, err := u.saved(j.store, arms)
	if err != nil || !u.external() || !r.has(0) {
		return err
	}
	for i, o := range r.Outputs {
		if !r.has(i) {
			continue
		}
		failure, err := j.judge(ctx, u, o, r.Outputs[0])
		if err != nil {
			return err
		}
		if failure != "" && i == 0 { // without the full cache's score the others are of no use
			return j.countFailure(u, failure)
		}
	}
	return nil
}

// judge asks for one output's score unless it is saved, and returns the scorer's failure.
func (j *judging) judge(ctx context.Context, u unit, o, full output) (failure string, err error) {
	key := u.judgementKey(o, full)
	saved, err := savedJudgement(j.store, key)
	if err != nil || saved != nil && saved.Failure == "" {
		return "", err
	}
	if _, taken := j.asked.LoadOrStore(key, nil); taken {
		return "", nil
	}
	outcome, scorerErr := u.Judge(ctx, o.Replies, full.Replies)
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	if scorerErr != nil {
		failure = scorerErr.Error()
	} else {
		j.failures.Store(0)
	}
	return failure, save(j.store, key, judgement{Item: u.id, Score: outcome.Score, Failure: failure})
}

func (j *judging) countFailure(u unit, failure string) error {
	if n := j.failures.Add(1); n >= failuresInARow {
		return fmt.Errorf("the scorer failed on %d items in a row, so the study stops; the replies are saved, "+
			"so mend it and run the study again. The last was %s: %s", n, u, failure)
	}
	return nil
}
