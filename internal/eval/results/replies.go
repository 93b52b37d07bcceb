package results

import (
	"strings"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/score"
	"kvlab/internal/eval/task"
)

// Replies gives what a lane said, as scorers take it. The lane ran the spec, whose plan is given.
func Replies(spec experiment.Spec, plan experiment.Plan, lane experiment.LaneResult) []score.Reply {
	replies := task.Item{Input: spec}.Replies(lane)
	thinking := score.OpensThinking(strings.Join(plan.Pieces, "")) // the template, too, may open the block
	for i := range replies {
		replies[i].Thinking = thinking
	}
	return replies
}

// Disagree reports whether the replies to a spec fall short of agreeing with the full
// cache's by more than the tolerance. A study and an audit of live requests share it.
func Disagree(spec experiment.Spec, replies, full []score.Reply, tolerance float64) (bool, error) {
	outcome, err := task.Item{Input: spec, Scorer: "agreement"}.Score(replies, full)
	return Harmed(1, outcome.Score, tolerance), err
}

// Harmed reports whether a score lies more than the tolerance below the full cache's.
func Harmed(full, score, tolerance float64) bool {
	const slack = 1e-9 // in floating point 0.8 - 0.7 is above 0.1
	return full-score > tolerance+slack
}
