package report

import (
	"cmp"
	"fmt"

	"kvlab/engine/study/internal/words"
)

// evidence also serves reports that have none of their own.
func (r *Report) evidence() Evidence {
	return *cmp.Or(r.Calibration.Evidence, &Evidence{Trials: r.Splits.Calibration, TestTrials: r.Splits.Test})
}

func (r *Report) certificateSection() Section {
	s := Section{Title: "Certification", Columns: columns("<Arm", "Harmed", "Risk at most", "p", "On test items", "<Outcome")}
	c := r.Calibration
	if c == nil {
		return s
	}
	e := r.evidence()
	for i, a := range r.Arms {
		if k := a.Rung; k != nil {
			outcome := k.Outcome
			if k.Passed && a.Objection != "" {
				outcome += ", but " + a.Objection
			}
			s.row(i, a.Label, fmt.Sprintf("%d/%d", k.Harms, e.Trials), words.Percent(k.RiskBound), words.PValue(k.P),
				fmt.Sprintf("%d/%d", a.TestHarms, e.TestTrials), outcome)
		}
	}
	unit := "item"
	if r.Trials > 0 {
		unit = "trial"
	}
	passing := fmt.Sprintf("A rung passes with at most %s.", words.Plural(c.MaxHarms, "harmed "+unit))
	if c.MaxHarms < 0 {
		passing = fmt.Sprintf("No rung can pass on fewer than %s.", words.Plural(c.LeastItems, unit))
	}
	s.note("Learn-then-Test on %s, down %s. %s", words.Plural(e.Trials, "calibration "+unit), words.Plural(c.Ladders, "ladder"), passing)
	if aside := e.DecidedEarly + e.NothingToAgree; aside > 0 {
		s.note("Set aside for all arms: %s, of which %d had their answer before any arm could act, and %d nothing to agree on.",
			words.Plural(aside, "calibration item"), e.DecidedEarly, e.NothingToAgree)
	}
	s.note("Certified pick: %s. Uncertified pick, which takes the share harmed for the risk: %s.", r.pick(c.Certified), r.pick(c.Uncertified))
	if d := c.Disagreement; d != nil {
		s.note("%s disagreed with the full cache's reply on %d of %s, so with %s confidence on at most %s. An audit watches that limit.",
			r.Verdict.Arm, d.Disagreed, words.Plural(d.Trials, "test "+unit), words.Share(r.Limits.Confidence), words.Percent(d.UpperLimit))
	}
	return s
}

func (r *Report) pick(label string) string {
	a, tested := r.Arms[r.index(label)], r.evidence().TestTrials
	if a.Role == RoleBaseline || tested == 0 {
		return label
	}
	return fmt.Sprintf("%s, which harmed %s of the test items", label, words.Percent(float64(a.TestHarms)/float64(tested)))
}
