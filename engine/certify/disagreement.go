package certify

import (
	"kvlab/engine/experiment"
	"kvlab/internal/eval/results"
	"kvlab/internal/eval/stats"
)

// Disagreement bounds how often the policy's reply disagrees with the full cache's, by
// the scorer agreement, whatever scored the task. It comes from the test split, which
// took no part in choosing the policy. Nothing is set aside for it, and a group
// disagrees if any of its items does.
type Disagreement struct {
	Items     int `json:"items"`
	Disagreed int `json:"disagreed"`
	// Tolerance is how far below 1 a reply's agreement may be.
	Tolerance float64 `json:"tolerance"`
	// UpperLimit is the exact (Clopper-Pearson) bound at the Confidence.
	Confidence float64 `json:"confidence"`
	UpperLimit float64 `json:"upper_limit"`
}

// disagreement is nil if no test item's replies were compared.
func (s *Scores) disagreement(rung *rungScores, l Limits) *Disagreement {
	trials := s.trials(s.tests, func(i int) bool { return rung.marks[i].has(compared) })
	seen := s.observe(trials, func(i int) bool { return rung.marks[i].has(disagrees) })
	if seen.Items == 0 {
		return nil
	}
	return &Disagreement{
		Items: seen.Items, Disagreed: seen.Harms, Tolerance: s.StudyLimits(l).Tolerance,
		Confidence: l.Confidence, UpperLimit: stats.ClopperPearson(seen.Harms, seen.Items, 1-l.Confidence),
	}
}

// Between decides, exactly as the study did, whether a lane's reply disagrees with the
// full cache's. Both ran the spec, whose plan is given.
func (d *Disagreement) Between(spec experiment.Spec, plan experiment.Plan, full, lane experiment.LaneResult) (bool, error) {
	return results.Disagree(spec, results.Replies(spec, plan, lane), results.Replies(spec, plan, full), d.Tolerance)
}
