package study

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kvlab/engine/study/internal/words"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/results"
)

// weakBaseline is the score below which a task says little about eviction.
const weakBaseline = 0.25

type warnings []report.Warning

func (w *warnings) add(code, format string, args ...any) {
	*w = append(*w, report.Warning{Code: code, Text: fmt.Sprintf(format, args...)})
}

// arms adds one warning, which ends in a list of the arms whose count is above 0.
func (w *warnings) arms(r *report.Report, code, text string, count func(report.Arm) int) {
	var list []string
	for _, a := range r.Arms {
		if n := count(a); n > 0 {
			list = append(list, fmt.Sprintf("%s on %d", a.Label, n))
		}
	}
	if list != nil {
		w.add(code, "%s: %s of %s.", text, strings.Join(list, ", "), words.Plural(r.Items, "item"))
	}
}

func (t *tally) warnings(r *report.Report) []report.Warning {
	w := warnings{}
	if t.lost > 0 {
		w.add("baseline_failed", "The full cache failed on %s, which no figure includes. The first was %s.", words.Plural(t.lost, "item"), t.lostExample)
	}
	for _, a := range t.arms {
		if a.sum.Failed > 0 {
			w.add("failed", "%s failed on %s, each scored 0. The first was %s.", a.label, words.Plural(a.sum.Failed, "item"), a.failure)
		}
		if a.sum.Sparse {
			w.add("sparse", "%s holds the full cache and saves no memory. Its budget and retention are what a step reads.", a.label)
		}
	}
	for _, note := range t.notes {
		w.add("input", "%s.", note)
	}
	for _, note := range t.templateNotes.list("item") {
		w.add("template", "%s.", note)
	}
	w.tasks(r)
	w.arms(r, "no_eviction", "Nothing was evicted, so the budget was not put to the test", func(a report.Arm) int {
		if a.Budget == 0 || a.Sparse {
			return 0
		}
		return r.Items - a.Failed - a.Evicted
	})
	w.arms(r, "decided_early", "The answer was decided before anything was evicted, so no loss could show",
		func(a report.Arm) int { return a.DecidedEarly })
	w.sameKept(t.arms)
	w.arms(r, "over_budget", "Protected entries kept the cache above its budget", func(a report.Arm) int { return a.OverBudget })
	w.arms(r, "cut_off", "Outputs met max_tokens, and were scored as they stood", func(a report.Arm) int { return a.CutOff })
	w.arms(r, "loops", "Replies fell into a loop", func(a report.Arm) int { return a.Looped })
	for _, a := range r.Arms {
		if a.Role == report.RoleNoise && float64(a.Harmed) > r.Limits.Risk*float64(r.Items) {
			w.add("noisy", "With no eviction, %s harms %d of %s, which is above the limit of %s. So some of each arm's harms may be noise; "+
				"give answers, a scorer that ignores wording, or repeats.", a.Label, a.Harmed, words.Plural(r.Items, "item"), words.Share(r.Limits.Risk))
		}
	}
	full := r.Arms[0].Score
	if r.Items < 100 && strings.Contains(r.Measure, results.Quality) {
		w.add("few_items", "With %s the full cache's own score could be anywhere from %s to %s. "+
			"Read no ranking into arms whose difference is not clear.", words.Plural(r.Items, "item"), words.Percent(full.Low), words.Percent(full.High))
	}
	if slices.ContainsFunc(r.Arms, func(a report.Arm) bool { return a.Latency != nil && a.Latency.Disturbed }) {
		w.add("disturbed", "Other work was on the model while first tokens were timed, so those times may be too long.")
	}
	return w
}

// noteCounts counts how often each note came, for the first notes that did.
type noteCounts map[string]int

func (c *noteCounts) add(notes []string) {
	const most = 20
	if *c == nil {
		*c = noteCounts{}
	}
	for _, note := range notes {
		if (*c)[note] > 0 || len(*c) < most {
			(*c)[note]++
		}
	}
}

func (c noteCounts) list(noun string) (lines []string) {
	for _, note := range slices.Sorted(maps.Keys(c)) {
		lines = append(lines, fmt.Sprintf("On %s, %s", words.Plural(c[note], noun), strings.TrimSuffix(note, ".")))
	}
	return lines
}

func (w *warnings) tasks(r *report.Report) {
	for _, tr := range r.Tasks {
		if score := tr.Arms[0].Score.Mean; score < weakBaseline {
			w.add("weak_baseline", "The full cache scores only %s on %s. What it gets wrong cannot be harmed, "+
				"so this task makes every arm look safe.", words.Percent(score), tr.Name)
		}
		if tr.Cut > 0 {
			w.add("cut_input", "%d of the %d prompts of %s lost their middle to the rule truncate.", tr.Cut, tr.Items, tr.Name)
		}
		if tr.Measure == "agreement" {
			w.add("agreement", "The scores of %s are agreement with the full cache's reply, not quality. "+
				"A noise arm shows how much replies change with no eviction.", tr.Name)
		}
		if tr.NothingToAgree > 0 {
			w.add("nothing_to_agree", "On %d of the %s of %s the full cache's reply has no tool call, JSON or fact from the prompt, "+
				"so any sound reply agrees, and they count toward no certificate. Give answers, or set scorer: agreement_text.", tr.NothingToAgree, words.Plural(tr.Items, "item"), tr.Name)
		}
	}
}

// sameKept finds arms that evicted, and ended with the same entries on every item.
func (w *warnings) sameKept(arms []armTally) {
	var order []string
	groups := map[string][]string{}
	for _, a := range arms {
		key := fmt.Sprint(a.kept, a.policy.Options["cache"])
		if a.sum.Evicted > 0 {
			if groups[key] == nil {
				order = append(order, key)
			}
			groups[key] = append(groups[key], a.label)
		}
	}
	for _, key := range order {
		if labels := groups[key]; len(labels) > 1 {
			w.add("same_kept", "%s kept the same entries on every item: what tells them apart does nothing here.", strings.Join(labels, " and "))
		}
	}
}

// look is a report that someone may have read.
type look struct {
	Weights string `json:"weights"`
	// The digests are of the arms with their decoding, of the limits with the
	// scorers, and of the calibration items.
	Arms        string `json:"arms"`
	Rules       string `json:"rules"`
	Calibration string `json:"calibration"`
	// Seen holds a fingerprint of 8 bytes for each item of any split.
	Seen []byte `json:"seen"`
}

// look marks what has changed since the calibration items were first looked at,
// and remembers this look.
func (t *tally) look(r *report.Report, store Store) error {
	slices.Sort(t.calibrated)
	now := t.newLook(r)
	earlier, err := load[look](store, looksKey)
	if err != nil {
		return err
	}
	var arms, rules, items, repeated bool
	for _, l := range earlier {
		repeated = digest(l) == digest(now)
		if repeated {
			break
		}
		if l.Weights == now.Weights && l.saw(t.calibrated) {
			arms, rules, items = arms || l.Arms != now.Arms, rules || l.Rules != now.Rules, items || l.Calibration != now.Calibration
		}
	}
	w := warnings(r.Warnings)
	if arms {
		w.add("calibration_reused", "These calibration items were used before with other candidates, which may have been chosen to suit them.")
	}
	if rules {
		w.add("limits_changed", "The limits or the scorers changed after these calibration items had been looked at.")
	}
	if items {
		w.add("items_added", "Calibration items, their answers or their max_tokens were added or changed after a look, and testing until a pass breaks the guarantee.")
	}
	r.Warnings, r.Exploratory = w, arms || rules || items
	if repeated {
		return nil
	}
	return save(store, looksKey, now)
}

func (t *tally) newLook(r *report.Report) look {
	var keys, scorers []string
	for _, a := range t.arms {
		if a.role == report.RoleCandidate {
			keys = append(keys, a.key())
		}
	}
	for _, tr := range r.Tasks {
		scorers = append(scorers, tr.Scorer)
	}
	slices.Sort(keys)
	slices.Sort(scorers)
	l := look{
		Weights: r.Engine.Weights, Arms: digest(keys, t.spec.settings()),
		Rules: digest(t.limits, slices.Compact(scorers)), Calibration: digest(t.content),
	}
	for _, fingerprint := range t.seen {
		l.Seen = binary.BigEndian.AppendUint64(l.Seen, fingerprint)
	}
	return l
}

func (l look) saw(sorted []uint64) bool {
	for i := 0; i+8 <= len(l.Seen); i += 8 {
		if _, found := slices.BinarySearch(sorted, binary.BigEndian.Uint64(l.Seen[i:])); found {
			return true
		}
	}
	return false
}
