package results

import (
	"strings"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/score"
)

// scorerOf is the scorer that a spec names, or the one that suits its answer.
func scorerOf(spec experiment.Spec) score.Spec {
	const number score.Spec = "number"
	switch {
	case spec.Scorer != "":
		return score.Spec(spec.Scorer)
	case number.CheckReference(spec.Answer) == nil:
		return number
	}
	return "contains"
}

// CheckAnswer finds what would keep Judge from judging a spec's lanes.
func CheckAnswer(spec experiment.Spec) error {
	if spec.Answer == "" && spec.Scorer == "" {
		return nil
	}
	scorer, turns := scorerOf(spec), spec.Turns
	endsLogged := len(turns) > 0 && turns[len(turns)-1].Role == "assistant"
	switch {
	case strings.TrimSpace(spec.Answer) == "":
		return experiment.Invalidf("answer is empty, so there is nothing to score; give it, or remove answer and scorer")
	case scorer.External() || scorer.Agreement():
		return experiment.Invalidf("scorer %.40q works only in a study; choose one that compares with the answer, such as number or contains", spec.Scorer)
	case endsLogged && !spec.AnswerTurns:
		return experiment.Invalidf("answer judges the last reply, which is logged here; remove that turn, or set answer_turns")
	}
	if err := scorer.Check(); err != nil {
		return err
	}
	return scorer.CheckReference(spec.Answer)
}

// Judge scores the last reply of each lane that ended, if the spec has an answer. The result may be nil.
func Judge(spec experiment.Spec, plan experiment.Plan, result *experiment.Result) error {
	if spec.Answer == "" || result == nil {
		return nil
	}
	scorer := scorerOf(spec)
	for i, lane := range result.Lanes {
		replies := Replies(spec, plan, lane)
		if lane.Stop == "" || len(replies) == 0 {
			continue
		}
		outcome, err := scorer.Score(replies[len(replies)-1], score.Target{References: []string{spec.Answer}})
		if err != nil {
			return err
		}
		result.Lanes[i].Judged = &experiment.Judgement{Scorer: string(scorer), Read: outcome.Answer, Score: outcome.Score}
	}
	return nil
}
