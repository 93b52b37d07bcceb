package study

import (
	"strings"

	"kvlab/internal/eval/results"
	"kvlab/internal/eval/score"
)

// This file says whether an item could have shown an arm's harm. That depends on the
// full cache's reply and on the arm's schedule, and never on the arm's score.

// cannotShowHarm gives the reason, if there is one for each repeat.
func (it scoredItem) cannotShowHarm(arm int) string {
	reason := results.DecidedEarly
	for _, r := range it.records {
		switch {
		case it.nothingToAgree(r.Outputs[0]):
			reason = results.NothingToAgree
		case arm == 0 || !it.stoodBeforeSchedule(r.Outputs[0], r.Outputs[arm]):
			return ""
		}
	}
	return reason
}

func (it *item) nothingToAgree(full output) bool {
	return it.kind() == results.Agreement && it.NothingToAgree(full.Replies)
}

// stoodBeforeSchedule reports whether the full cache's answer stood before the arm's
// schedule came round. A request that fits in the budget did not, and so it counts.
func (it *item) stoodBeforeSchedule(full, o output) bool {
	switch {
	case o.Failure != "":
		return false
	case o.Exposure == nil: // only the first eviction is known, which stands in for the schedule
		return it.stoodBeforeEviction(full, o)
	}
	return o.Exposure.Never || it.stands(full, o.Exposure.Before)
}

// stoodBeforeEviction reports whether an arm evicted, but only once the answer stood.
func (it *item) stoodBeforeEviction(full, o output) bool {
	return o.Evicted > 0 && (!o.Affected || it.stands(full, o.Before))
}

// stands reports whether the opening of the full cache's reply already held its answer.
func (it *item) stands(full output, opening string) bool {
	if strings.TrimSpace(opening) == "" || len(full.Replies) != 1 || it.kind() == results.Likelihood {
		return false
	}
	whole := full.Replies[0]
	if strings.HasPrefix(strings.TrimSpace(opening), strings.TrimSpace(whole.Text)) {
		return true
	}
	if it.kind() != results.Quality || it.external() {
		return false
	}
	then, thenErr := it.Score([]score.Reply{{Text: opening, Thinking: whole.Thinking}}, nil)
	finally, finallyErr := it.Score(full.Replies, nil)
	if thenErr != nil || finallyErr != nil {
		return false
	}
	return then.Score == 1 && finally.Score == 1 || then.Answer != "" && then.Answer == finally.Answer
}

// brokeDown reports whether, in any repeat, the arm's reply broke down and the full cache's did not.
func (it scoredItem) brokeDown(arm int) bool {
	for _, r := range it.records {
		full, o := r.Outputs[0], r.Outputs[arm]
		if o.Loops && !full.Loops {
			return true
		}
		for i := range min(len(o.Replies), len(full.Replies)) {
			if score.BrokeDown(o.Replies[i], full.Replies[i]) {
				return true
			}
		}
	}
	return false
}

// disagrees holds a test item's first run against the full cache's, as an audit does
// with a live request. It is nil for other items, and for text that was fed.
func (it scoredItem) disagrees(arm int, tolerance float64) (*bool, error) {
	if it.split != results.Test || it.kind() == results.Likelihood {
		return nil, nil
	}
	full, o := it.records[0].Outputs[0], it.records[0].Outputs[arm]
	if o.Failure != "" {
		return new(true), nil
	}
	disagrees, err := results.Disagree(it.units[0].spec, o.Replies, full.Replies, tolerance)
	return &disagrees, err
}
