package certify

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"
)

// Calibrate reaches the verdict, for a study and for kvlab certify alike. It tests the
// ladders on the calibration trials, and chooses among the rungs that pass and meet
// no objection: the one of least cost if the file gives costs, and else the one of
// lowest retention. Learn-then-Test covers all the rungs that pass at once, so any
// choice among them keeps its guarantee.
func (s *Scores) Calibrate(l Limits) (*Result, error) {
	trials := s.evidence(s.calibrates)
	rungs, count := make([]Rung, len(s.rungs)), 0
	for i, rung := range s.rungs {
		seen := s.observe(trials, s.harmedBy(rung, l))
		rungs[i], count = Rung{rung.Choice, seen.Harms}, seen.Items
	}
	r, err := testLadders(count, rungs, l)
	if err != nil {
		return nil, err
	}
	aside := s.countItems(r, trials)
	for i := range r.Candidates {
		c := &r.Candidates[i]
		rung := s.rung(c.Choice)
		for _, item := range aside {
			if rung.marks[item].has(brokeDown) || l.Harmed(s.full.means[item], rung.means[item]) {
				c.BrokeDown++
			}
		}
		if c.Passed {
			c.Objection = s.objection(r, *c, trials)
		}
	}
	safest := r.Certified
	r.Certified = s.cheapest(r.Candidates)
	if r.Certified.IsFull() {
		r.Reason = s.whyNot(r, safest, trials)
	}
	return r, nil
}

// countItems enters what the trials hold and what was set aside, and returns the latter.
func (s *Scores) countItems(r *Result, trials []bool) (aside []int) {
	requests := 0
	for i, it := range s.items {
		if !s.calibrates(it) {
			continue
		}
		if trials[it.trial] {
			requests++
		}
		switch s.setAside(i) {
		case decidedEarly:
			r.SetAside.DecidedEarly++
			aside = append(aside, i)
		case nothingToAgree:
			r.SetAside.NothingToAgree++
			aside = append(aside, i)
		}
	}
	if requests > r.Items {
		r.Requests = requests
	}
	return aside
}

// vacuous reports whether the rungs would pass even if they answered nothing wherever
// they can act. It also counts the trials on which they have something to lose. Only
// a study's results are held to it; other tools' scores may mean anything by 0.
func (s *Scores) vacuous(r *Result, trials []bool, rungs ...*rungScores) (vacuous bool, harmable int) {
	harmable = s.observe(trials, func(i int) bool {
		acts := slices.ContainsFunc(rungs, func(rung *rungScores) bool { return rung.marks[i].has(canShowHarm) })
		return acts && r.Limits.Harmed(s.full.means[i], 0)
	}).Harms
	return (s.fromStudy || s.judged) && harmable <= r.MaxHarms, harmable
}

// objection says why a rung that passed is not to be shipped, and is empty if it can be.
func (s *Scores) objection(r *Result, c Candidate, trials []bool) string {
	rung := s.rung(c.Choice)
	failures := 0
	for _, m := range rung.marks {
		if m.has(failed) {
			failures++
		}
	}
	vacuous, _ := s.vacuous(r, trials, rung)
	switch aside := r.SetAside.Total(); {
	case vacuous:
		return "these items cannot show its harm"
	case failures > 0:
		return "it failed on " + english.Plural(failures, "item", "")
	case aside > 0 && float64(c.BrokeDown)/float64(aside) > r.Limits.Risk:
		return fmt.Sprintf("it broke down on %d of the %s set aside", c.BrokeDown, english.Plural(aside, "item", ""))
	}
	return rung.objection
}

func (s *Scores) cheapest(candidates []Candidate) Choice {
	priced := slices.DeleteFunc(slices.Clone(candidates), func(c Candidate) bool { return !c.Passed || c.Objection != "" })
	if len(priced) == 0 {
		return Choice{Baseline, 1}
	}
	cost := func(c Candidate) float64 { return s.rung(c.Choice).cost }
	if slices.ContainsFunc(priced, func(c Candidate) bool { return cost(c) == 0 }) {
		cost = func(Candidate) float64 { return 0 }
	}
	return slices.MinFunc(priced, func(a, b Candidate) int {
		return cmp.Or(cmp.Compare(cost(a), cost(b)), cmp.Compare(a.Retention, b.Retention))
	}).Choice
}

// whyNot explains a verdict for the full cache. passed is the lowest rung that passed its test, if any did.
func (s *Scores) whyNot(r *Result, passed Choice, trials []bool) string {
	vacuous, harmable := s.vacuous(r, trials, s.rungs...)
	counted := english.Plural(r.Items, "calibration item", "")
	if r.Requests > 0 {
		counted = english.Plural(r.Items, "calibration conversation", "")
	}
	if r.SetAside.Total() > 0 {
		counted += fmt.Sprintf(" (after setting aside %s)", r.SetAside)
	}
	switch {
	case r.Items == 0 && r.SetAside.Total() == 0:
		return "no calibration item ran, so nothing can be certified"
	case r.Items == 0:
		return fmt.Sprintf("no calibration item could show harm, as there are only %s; "+
			"give answers, hide the question or allow longer replies", r.SetAside)
	case vacuous:
		return fmt.Sprintf("its own replies have something to lose on only %d of %s, so any arm would pass; "+
			"use tasks that the model can solve and the scorer can judge", harmable, counted)
	case !passed.IsFull():
		return fmt.Sprintf("%s is certified, but %s, and no other arm meets all limits", s.name(passed), r.candidate(passed).Objection)
	case !slices.ContainsFunc(r.Candidates, func(c Candidate) bool { return c.Verdict == TooFew }):
		return "the mildest budget of each policy is shown harmful"
	case r.MaxHarms < 0:
		return fmt.Sprintf("%s are too few to certify anything, which takes at least %d", counted, r.LeastItems)
	}
	return fmt.Sprintf("no arm is certified, and %s are too few to tell whether the mildest are harmful", counted)
}

// name is a choice's label in its study, or else its arm and retention.
func (s *Scores) name(c Choice) string {
	if label := s.rung(c).label; s.fromStudy && label.text != "" {
		return label.text
	}
	return fmt.Sprintf("%s at retention %g", c.Arm, c.Retention)
}

// candidate returns the zero Candidate for a choice that is none.
func (r *Result) candidate(c Choice) Candidate {
	if i := slices.IndexFunc(r.Candidates, func(k Candidate) bool { return k.Choice == c }); i >= 0 {
		return r.Candidates[i]
	}
	return Candidate{}
}

// Caveats say what the file leaves unsaid, and where the limits depart from its study's.
func (s *Scores) Caveats(l Limits) (caveats []string) {
	if s.fromStudy && !s.judged {
		caveats = append(caveats, "These results do not say which items could show harm, or which belong together, so each counts. "+
			"Run their study again, which computes nothing new, for results that do.")
	}
	if fixed := s.StudyLimits(l); fixed != l {
		caveats = append(caveats, fmt.Sprintf("The study fixed other limits, so this verdict is exploratory. "+
			"For the study's own, give --risk %g --confidence %g --tolerance %g.", fixed.Risk, fixed.Confidence, fixed.Tolerance))
	} else if s.setup != nil && s.setup.Exploratory {
		caveats = append(caveats, "The study changed after a look at its items, so this verdict is exploratory.")
	}
	return caveats
}

// StudyLimits are those that the file's study fixed, or else the given ones.
func (s *Scores) StudyLimits(otherwise Limits) Limits {
	if s.setup == nil {
		return otherwise
	}
	return Limits{Risk: s.setup.Risk, Confidence: s.setup.Confidence, Tolerance: s.setup.Tolerance}
}
