package study

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"kvlab/engine/study/internal/words"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/stats"
)

// wantedPower is the chance of passing for which a study says how many items it needs.
const wantedPower = 0.8

// Power says in a sentence how many calibration items the study has and needs.
func (s *Study) Power() string { return s.blank().power() }

// addPower says what the items can show, if the share counting of the trials is not set aside.
func (s *Study) addPower(e *Estimate, counting float64) {
	var ladders []string
	for _, a := range s.arms {
		if a.role == report.RoleCandidate {
			ladders = append(ladders, a.ladder)
		}
	}
	level := (1 - s.limits.Confidence) / float64(max(1, len(slices.Compact(ladders))))
	e.SetAside = 1 - counting
	e.LeastItems = stats.LeastItems(s.limits.Risk, level)
	e.Chance = stats.Power(e.Trials.Calibration, counting, e.TrueRisk, s.limits.Risk, level)
	e.ItemsNeeded, _ = stats.ItemsNeeded(e.TrueRisk, s.limits.Risk, level, wantedPower)

	split := s.spec.Split
	calibrating := split.Calibration / (split.Tuning + split.Calibration + split.Test)
	trials, _ := stats.DrawsNeeded(calibrating*counting, e.TrueRisk, s.limits.Risk, level, wantedPower)
	have := e.Trials.Tuning + e.Trials.Calibration + e.Trials.Test
	e.ItemsInAll = int(math.Ceil(float64(trials) * float64(e.Items) / float64(have)))
}

func (e *Estimate) power() string {
	if e.SetAside == 1 {
		return "No item seen so far can show harm: each has its answer before any arm can act, or nothing to agree on. " +
			"Give answers, hide the question or allow longer replies."
	}
	needed := "no practical number of items"
	if e.ItemsNeeded > 0 {
		needed = strconv.Itoa(e.ItemsNeeded)
	}
	if e.ItemsInAll > e.ItemsNeeded {
		needed += fmt.Sprintf(" (about %d items in all)", e.ItemsInAll)
	}
	have := words.Plural(e.Splits.Calibration, "calibration item")
	if e.Trials.Calibration < e.Splits.Calibration {
		have += ", which are " + words.Plural(e.Trials.Calibration, "trial")
	}
	if e.SetAside > 0 {
		have += fmt.Sprintf(", of which about %.0f%% will be set aside", 100*e.SetAside)
	}
	return fmt.Sprintf("With the study's %s, an arm whose true risk is %s passes with a chance of %.0f%%. "+
		"Certifying anything takes %d, and a chance of 80%% comes with %s.",
		have, words.Share(e.TrueRisk), math.Floor(100*e.Chance), e.LeastItems, needed)
}

// countingShare is the share of trials that could show harm, among those whose outputs
// are saved. Where there are none, known is false.
func (s *Study) countingShare(store Store, e report.Engine, arms []arm) (share float64, known bool, err error) {
	counts := map[*trial]bool{}
	for u, err := range s.selected(e, 1, func() func(*item) bool { return func(*item) bool { return true } }) {
		if err != nil {
			return 0, false, err
		}
		r, err := u.saved(store, arms)
		if err != nil {
			return 0, false, err
		}
		it := scoredItem{item: u.item, records: []record{r}}
		for i, a := range arms {
			if a.role == report.RoleCandidate && r.has(0) && r.has(i) {
				counts[u.trial] = counts[u.trial] || it.cannotShowHarm(i) == ""
			}
		}
	}
	for _, counted := range counts {
		if counted {
			share++
		}
	}
	return share / float64(max(1, len(counts))), len(counts) > 0, nil
}
