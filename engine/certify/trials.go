package certify

import (
	"slices"

	"kvlab/internal/eval/results"
)

// A trial is an item, or all the items of a group. It counts if any of its items
// could show harm, and it is harmed if any of them is.

func (s *Scores) calibrates(it item) bool { return !s.split || it.split == results.Calibration }

func (s *Scores) tests(it item) bool { return s.split && it.split == results.Test }

// setAside gives the reason for which an item can show no arm's harm, or 0 if it can
// show some. No score enters into it, and an arm that failed on the item has no say.
func (s *Scores) setAside(i int) marks {
	var all marks
	for _, rung := range s.rungs {
		if !rung.marks[i].has(failed) {
			all |= rung.marks[i]
		}
	}
	switch {
	case all.has(canShowHarm):
		return 0
	case all.has(nothingToAgree):
		return nothingToAgree
	}
	return all & decidedEarly
}

// trials gives, for each item, whether it is the first of a trial in which some
// selected item meets the test.
func (s *Scores) trials(selected func(item) bool, test func(i int) bool) []bool {
	found := make([]bool, len(s.items))
	for i, it := range s.items {
		if selected(it) && test(i) {
			found[it.trial] = true
		}
	}
	return found
}

// evidence finds the trials that count among the selected items.
func (s *Scores) evidence(selected func(item) bool) []bool {
	return s.trials(selected, func(i int) bool { return s.setAside(i) == 0 })
}

// observe counts the given trials, and those of them in which some item meets the test.
func (s *Scores) observe(trials []bool, test func(i int) bool) (seen Observed) {
	met := s.trials(func(it item) bool { return trials[it.trial] }, test)
	for i, counts := range trials {
		if counts {
			seen = seen.with(met[i])
		}
	}
	return seen
}

func (s *Scores) harmedBy(rung *rungScores, l Limits) func(i int) bool {
	return func(i int) bool { return l.Harmed(s.full.means[i], rung.means[i]) }
}

func (o Observed) with(harmed bool) Observed {
	o.Items++
	if harmed {
		o.Harms++
	}
	return o
}

// rung returns nil for the full cache, and for a choice that the file lacks.
func (s *Scores) rung(c Choice) *rungScores {
	if i := slices.IndexFunc(s.rungs, func(r *rungScores) bool { return r.Choice == c }); i >= 0 {
		return s.rungs[i]
	}
	return nil
}

// Test counts a choice's harms on the trials that the column split holds out as test.
// It is nil if there are none.
func (s *Scores) Test(c Choice, l Limits) *Observed {
	rung := s.rung(c)
	if rung == nil {
		return nil
	}
	if seen := s.observe(s.evidence(s.tests), s.harmedBy(rung, l)); seen.Items > 0 {
		return &seen
	}
	return nil
}

// ByTask counts a choice's harms on each task's calibration items, since a
// certificate for the mixture can hide one task that suffers.
func (s *Scores) ByTask(c Choice, l Limits) map[string]Observed {
	tasks := map[string]Observed{}
	rung := s.rung(c)
	for i, it := range s.items {
		if rung != nil && it.task != "" && s.calibrates(it) && s.setAside(i) == 0 {
			tasks[it.task] = tasks[it.task].with(l.Harmed(s.full.means[i], rung.means[i]))
		}
	}
	return tasks
}

// BaselineScore is the full cache's mean score on the calibration items. An item
// that it fails cannot be harmed, so a low one makes any policy look safe.
func (s *Scores) BaselineScore() float64 {
	var total, count float64
	for i, it := range s.items {
		if s.calibrates(it) {
			total += s.full.means[i]
			count++
		}
	}
	return total / max(1, count)
}
