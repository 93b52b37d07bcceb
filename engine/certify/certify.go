// Package certify chooses the smallest cache whose risk of harming an item is shown
// to be within a limit, by Learn-then-Test (Angelopoulos et al., arXiv 2110.01052),
// and reads and writes the certificate that records the choice. It runs no model:
// its input is per-item scores, from a study or from any other tool.
package certify

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/results"
	"kvlab/internal/eval/stats"
)

// Baseline is the arm of the full cache.
const Baseline = "full"

// Limits must be fixed before the scores are seen.
type Limits struct {
	// Risk is the highest acceptable chance that an item is harmed.
	Risk float64 `json:"risk"`
	// Confidence is the least chance that the certified choice keeps within Risk.
	Confidence float64 `json:"confidence"`
	// Tolerance is the loss of score above which an item is harmed.
	Tolerance float64 `json:"tolerance"`
}

// DefaultLimits allow, with 95% confidence, 5% of items to lose more than 0.1.
func DefaultLimits() Limits { return Limits{Risk: 0.05, Confidence: 0.95, Tolerance: 0.1} }

// Check reports a limit that is out of range.
func (l Limits) Check() error {
	switch {
	case !(l.Risk > 0 && l.Risk < 1):
		return experiment.Invalidf("risk is %g; give a share above 0 and below 1, such as 0.05", l.Risk)
	case !(l.Confidence > 0 && l.Confidence < 1):
		return experiment.Invalidf("confidence is %g; give a share above 0 and below 1, such as 0.95", l.Confidence)
	case !(l.Tolerance >= 0 && l.Tolerance < 1):
		return experiment.Invalidf("tolerance is %g; give a loss of score from 0 to below 1, such as 0.1", l.Tolerance)
	}
	return nil
}

// Harmed reports whether a score lies more than the tolerance below the full cache's.
func (l Limits) Harmed(full, score float64) bool { return results.Harmed(full, score, l.Tolerance) }

// ItemsNeeded is the fewest items that give a rung of the stated true risk an 80%
// chance of passing, among so many ladders. It fails if no practical number does.
func (l Limits) ItemsNeeded(trueRisk float64, ladders int) (int, bool) {
	return stats.ItemsNeeded(trueRisk, l.Risk, l.level(ladders), 0.8)
}

// level is each ladder's share of the error probability.
func (l Limits) level(ladders int) float64 { return (1 - l.Confidence) / float64(max(1, ladders)) }

// Choice is a rung of a ladder, or the full cache.
type Choice struct {
	// Arm names the ladder.
	Arm string `json:"arm"`
	// Retention is the nominal share of the cache that is kept.
	Retention float64 `json:"retention"`
}

// IsFull reports whether the choice is to keep the full cache.
func (c Choice) IsFull() bool { return c.Arm == Baseline }

// Rung is a choice with the number of items that it harmed.
type Rung struct {
	Choice
	Harms int `json:"harms"`
}

// Verdict says why a candidate passed or did not.
type Verdict string

// The verdicts.
const (
	Certified Verdict = "certified"
	// Harmful means that the risk is shown to be above the limit.
	Harmful Verdict = "shown harmful"
	// TooFew means that the items show neither that it is above nor that it is within.
	TooFew Verdict = "too few items"
	// NotReached means that a milder rung failed first, so this one was not tested.
	NotReached Verdict = "not reached"
)

// Candidate is a rung with the outcome of its test.
type Candidate struct {
	Choice
	Harms int `json:"harms"`
	// PValue is the exact binomial p-value against "the risk is above the limit".
	PValue float64 `json:"p_value"`
	// Passed says that this rung and all milder ones of its ladder are certified.
	Passed bool `json:"passed"`
	// Risk is the share of items harmed, and RiskBound its Clopper-Pearson upper bound.
	Risk      float64 `json:"risk"`
	RiskBound float64 `json:"risk_bound"`
	Verdict   Verdict `json:"verdict"`
	// BrokeDown counts the items set aside on which the rung broke down or lost score.
	BrokeDown int `json:"broke_down,omitempty"`
	// Objection says why a rung that passed is not to be shipped.
	Objection string `json:"objection,omitempty"`
}

// SetAside counts the calibration items that could show no harm, by the reason.
type SetAside struct {
	// DecidedEarly items had their answer before any arm's schedule could act.
	DecidedEarly int `json:"decided_early"`
	// NothingToAgree items had a reply with which any sound one agrees.
	NothingToAgree int `json:"nothing_to_agree"`
}

// Total counts them all.
func (s SetAside) Total() int { return s.DecidedEarly + s.NothingToAgree }

// String says what was set aside, and is empty if nothing was.
func (s SetAside) String() string {
	var parts []string
	if s.DecidedEarly > 0 {
		parts = append(parts, english.Plural(s.DecidedEarly, "item", "")+" whose answer was decided before any arm could act")
	}
	if s.NothingToAgree > 0 {
		parts = append(parts, english.Plural(s.NothingToAgree, "item", "")+" whose reply held nothing to agree on")
	}
	return strings.Join(parts, ", and ")
}

// Result is the outcome of a calibration.
type Result struct {
	// Items counts the trials: each is an item or a group of them, and could show harm.
	Items int `json:"items"`
	// Requests counts the items in those trials, and is 0 unless some trial has several.
	Requests int `json:"requests,omitempty"`
	// SetAside is what did not count.
	SetAside SetAside `json:"set_aside,omitzero"`
	// Certified is the verdict. Reason says why, if that is the full cache.
	Certified Choice `json:"certified"`
	Reason    string `json:"reason,omitempty"`
	// Uncertified is the pick of the same walk if the share harmed is taken for the
	// risk. It carries no guarantee.
	Uncertified Choice `json:"uncertified"`
	// Candidates are ladder by ladder, each from the top down.
	Candidates []Candidate `json:"candidates"`
	Limits     Limits      `json:"limits"`
	Ladders    int         `json:"ladders"`
	// MaxHarms is the most harms that pass. It is -1 with fewer items than LeastItems.
	MaxHarms   int `json:"max_harms"`
	LeastItems int `json:"least_items"`
}

// Calibrate tests each ladder from its highest retention down to its first failure,
// at an equal share of the error probability. The lowest certified retention wins, a
// tie going to the ladder that comes first; with none, the full cache stays.
func Calibrate(items int, rungs []Rung, l Limits) (*Result, error) {
	if items < 1 {
		return nil, experiment.Invalidf("there are no items to certify on; give at least one")
	}
	return testLadders(items, rungs, l)
}

// testLadders also takes no items at all, on which nothing passes.
func testLadders(items int, rungs []Rung, l Limits) (*Result, error) {
	if err := l.Check(); err != nil {
		return nil, err
	}
	ladders, err := arrange(items, rungs)
	if err != nil {
		return nil, err
	}
	level, full := l.level(len(ladders)), Choice{Baseline, 1}
	r := &Result{
		Items: items, Certified: full, Uncertified: full, Candidates: []Candidate{}, Limits: l, Ladders: len(ladders),
		MaxHarms: stats.MaxHarms(items, l.Risk, level), LeastItems: stats.LeastItems(l.Risk, level),
	}
	for _, ladder := range ladders {
		r.descend(ladder, level)
	}
	return r, nil
}

func (r *Result) descend(ladder []Rung, level float64) {
	reached, plausible := true, r.Items > 0
	for _, rung := range ladder {
		c := Candidate{
			Choice: rung.Choice, Harms: rung.Harms, Risk: float64(rung.Harms) / float64(max(1, r.Items)),
			PValue:    stats.BinomialCDF(rung.Harms, r.Items, r.Limits.Risk),
			RiskBound: stats.ClopperPearson(rung.Harms, r.Items, level),
		}
		c.Passed = reached && c.PValue <= level
		switch {
		case c.Passed:
			c.Verdict, r.Certified = Certified, smaller(r.Certified, c.Choice)
		case stats.BinomialTail(c.Harms, r.Items, r.Limits.Risk) <= level:
			c.Verdict = Harmful
		case reached:
			c.Verdict = TooFew
		default:
			c.Verdict = NotReached
		}
		plausible = plausible && c.Risk <= r.Limits.Risk
		if plausible {
			r.Uncertified = smaller(r.Uncertified, c.Choice)
		}
		reached = c.Passed
		r.Candidates = append(r.Candidates, c)
	}
}

func smaller(best, next Choice) Choice {
	if best.IsFull() || next.Retention < best.Retention {
		return next
	}
	return best
}

// arrange groups rungs into ladders, in order of first appearance and from the top down.
func arrange(items int, rungs []Rung) ([][]Rung, error) {
	var ladders [][]Rung
	index, seen := map[string]int{}, map[Choice]bool{}
	for _, rung := range rungs {
		switch {
		case rung.IsFull() || rung.Arm == "":
			return nil, experiment.Invalidf("a ladder is named %q; give it a name of its own", rung.Arm)
		case !(rung.Retention >= 0 && rung.Retention <= 1):
			return nil, experiment.Invalidf("%s has retention %g; give a share from 0 to 1", rung.Arm, rung.Retention)
		case rung.Harms < 0 || rung.Harms > items:
			return nil, experiment.Invalidf("%s harms %d of %d items; count each item once", rung.Arm, rung.Harms, items)
		case seen[rung.Choice]:
			return nil, experiment.Invalidf("%s has retention %g twice; keep one", rung.Arm, rung.Retention)
		}
		if _, known := index[rung.Arm]; !known {
			index[rung.Arm] = len(ladders)
			ladders = append(ladders, nil)
		}
		seen[rung.Choice] = true
		ladders[index[rung.Arm]] = append(ladders[index[rung.Arm]], rung)
	}
	for _, ladder := range ladders {
		slices.SortFunc(ladder, func(a, b Rung) int { return cmp.Compare(b.Retention, a.Retention) })
	}
	return ladders, nil
}
