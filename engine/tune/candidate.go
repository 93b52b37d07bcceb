package tune

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"kvlab/engine/experiment"
)

// A candidate's bytes count as equal to the start's between these shares of them. Pages make them coarse.
const (
	leastBytes = 0.95
	mostBytes  = 1.05
)

// candidate is a policy, and what it has done on the first of the search's items.
type candidate struct {
	label  string
	values point
	// written is the policy as a user writes it, and lane the same with its files read.
	written, lane experiment.Policy
	results       []measurement
	// dropped says why it cannot win.
	dropped string
}

// totals gives the mean KL and the mean bytes on the first n items.
func (c *candidate) totals(n int) (kl, bytes float64) {
	for _, m := range c.results[:n] {
		kl += m.KL / float64(n)
		bytes += float64(m.Bytes) / float64(n)
	}
	return kl, bytes
}

func (c *candidate) record(m measurement) {
	c.results = append(c.results, m)
	c.dropped = cmp.Or(c.dropped, m.Failure)
}

func lanesOf(candidates []*candidate) (lanes []experiment.Policy) {
	for _, c := range candidates {
		lanes = append(lanes, c.lane)
	}
	return lanes
}

func stillIn(candidates []*candidate) []*candidate {
	return slices.DeleteFunc(slices.Clone(candidates), func(c *candidate) bool { return c.dropped != "" })
}

func withBudget(p experiment.Policy, b experiment.Budget) experiment.Policy {
	if b.Entries > 0 {
		return p.With("budget", float64(b.Entries))
	}
	return p.With("budget", b.String())
}

func budgetOf(p experiment.Policy) (b experiment.Budget) {
	data, _ := json.Marshal(p.Options["budget"])
	_ = b.UnmarshalJSON(data) // the engine refuses a bad one
	return b
}

func scaled(b experiment.Budget, factor float64) experiment.Budget {
	switch {
	case b.Percent > 0:
		b.Percent = min(100, max(0.1, math.Round(10*b.Percent*factor)/10))
	case b.Entries > 0:
		b.Entries = max(1, int(math.Round(float64(b.Entries)*factor)))
	case b.Bytes > 0:
		b.Bytes = max(1, int64(float64(b.Bytes)*factor)>>10) << 10
	}
	return b
}

// fitting is the search for the budget at which a candidate takes the start's bytes.
type fitting struct {
	*candidate
	trying experiment.Budget
	// best is the largest result so far that is within the start's bytes.
	best *measurement
}

// equalize measures new candidates on the first item, and gives each the budget at
// which it takes as many bytes there as the start. Equal budgets would not do: a
// schedule, a cache's type and a scorer's signals all change the bytes.
func (t *tuner) equalize(ctx context.Context, candidates []*candidate) error {
	const tries = 6
	target := float64(t.start.results[0].Bytes)
	var all []*fitting
	for _, c := range stillIn(candidates) {
		all = append(all, &fitting{candidate: c, trying: budgetOf(c.lane)})
	}
	open := slices.Clone(all)
	for try := 1; try <= tries && len(open) > 0; try++ {
		lanes := make([]experiment.Policy, len(open))
		for i, f := range open {
			lanes[i] = f.tried(f.lane)
		}
		measured, err := t.measure(ctx, "budgets", t.items[:1], lanes)
		if err != nil {
			return err
		}
		var next []*fitting
		for i, f := range open {
			if f.adjust(measured[0][i], target, try) {
				next = append(next, f)
			}
		}
		open = next
	}
	for _, f := range all {
		if f.best != nil {
			f.record(*f.best)
		} else {
			f.dropped = cmp.Or(f.dropped, "it takes more bytes than the start at every budget tried")
		}
	}
	return nil
}

func (f *fitting) tried(p experiment.Policy) experiment.Policy {
	if f.trying.IsZero() {
		return p
	}
	return withBudget(p, f.trying)
}

// adjust takes in a try's result, and reports whether another budget is worth a try.
func (f *fitting) adjust(m measurement, target float64, try int) (again bool) {
	if m.Failure != "" {
		if f.best == nil {
			f.dropped = m.Failure
		}
		return false
	}
	share := float64(m.Bytes) / target
	if share <= mostBytes {
		if f.best != nil && m.Bytes <= f.best.Bytes {
			return false // a larger budget goes unused
		}
		f.best, f.written, f.lane = &m, f.tried(f.written), f.tried(f.lane)
	}
	factor := 1 / share
	if share > mostBytes {
		// Part of the bytes does not shrink with the budget, so later tries cut deeper.
		factor = math.Pow(factor, float64(try))
	}
	next := scaled(f.trying, factor)
	again = next != f.trying && (share < leastBytes || share > mostBytes)
	f.trying = next
	return again
}

// dropLarge drops the candidates that take clearly more bytes than the start over the first n items.
func (t *tuner) dropLarge(candidates []*candidate, n int) {
	// Budgets were fitted on one item, and pages round differently on others.
	const tolerance = 1.1
	_, target := t.start.totals(n)
	for _, c := range stillIn(candidates) {
		if _, bytes := c.totals(n); bytes > tolerance*target {
			c.dropped = fmt.Sprintf("it takes %.0f%% more bytes than the start", 100*(bytes/target-1))
		}
	}
}
