package study

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"kvlab/engine"
	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/engine/study/internal/words"
	"kvlab/engine/study/report"
)

// maxArms leaves an experiment a lane for a hidden full cache.
const maxArms = experiment.MaxLanes - 1

// arm is a policy at a budget.
type arm struct {
	label, ladder, role string
	// policy has neither a budget nor a label.
	policy experiment.Policy
	budget experiment.Budget
	// entries stands in for a share of the mean length, once that is known.
	entries int
	// reseed runs the arm with another seed, and so in an experiment of its own.
	reseed bool
}

var fullCache = experiment.Policy{Name: certify.Baseline}

// lane is the policy as the engine gets it.
func (a arm) lane() experiment.Policy {
	switch {
	case a.entries > 0:
		return a.policy.With("budget", float64(a.entries))
	case a.budget.Entries > 0:
		return a.policy.With("budget", float64(a.budget.Entries))
	case !a.budget.IsZero():
		return a.policy.With("budget", a.budget.String())
	}
	return a.policy
}

// key leaves out the label, so that renaming an arm computes nothing.
func (a arm) key() string { return digest(a.lane(), a.reseed)[:16] }

// arms expands policies by budgets: the baseline, each ladder from the top down, and the noise arm.
func (s Spec) arms(noise string) ([]arm, error) {
	arms := []arm{{label: certify.Baseline, ladder: certify.Baseline, role: report.RoleBaseline, policy: fullCache}}
	ladders := map[string]string{digest(fullCache): certify.Baseline}
	for _, p := range s.Policies {
		bare, budgets, err := s.rungs(p)
		if err != nil {
			return nil, fmt.Errorf("policy %s: %w", p.Name, err)
		}
		name, known := ladders[digest(bare)]
		if name == certify.Baseline {
			continue
		} else if !known {
			name = unusedName(strings.TrimSpace(words.OneLine(without(p, "budget", "budgets").Label())), slices.Collect(maps.Values(ladders)))
			ladders[digest(bare)] = name
		}
		for _, b := range budgets {
			if arms, err = addRung(arms, arm{label: name, ladder: name, role: report.RoleCandidate, policy: bare, budget: b}); err != nil {
				return nil, err
			}
		}
	}
	switch noise {
	case noiseSeed:
		arms = append(arms, arm{label: "noise (another seed)", role: report.RoleNoise, policy: fullCache, reseed: true})
	case noiseQ8:
		arms = append(arms, arm{label: "noise (q8 cache)", role: report.RoleNoise, policy: fullCache.With("cache", "q8")})
	}
	return arms, nil
}

// unusedName ignores letter case, as readers of the results do.
func unusedName(name string, names []string) string {
	taken := func(other string) bool { return strings.EqualFold(other, name) }
	for i, base := 2, name; slices.ContainsFunc(names, taken); i++ {
		name = fmt.Sprintf("%s #%d", base, i)
	}
	return name
}

// rungs splits a policy into what it does and its budgets.
func (s Spec) rungs(p experiment.Policy) (experiment.Policy, []experiment.Budget, error) {
	bare := without(p, "budget", "budgets", "label")
	one, many := p.Options["budget"], p.Options["budgets"]
	switch {
	case one != nil && many != nil:
		return bare, nil, experiment.Invalidf("it has both budget and budgets; keep one")
	case p.Name == certify.Baseline:
		return without(p, "label"), []experiment.Budget{{}}, nil
	case one != nil:
		many = one
	case many == nil && len(s.Budgets) == 0:
		return bare, nil, experiment.Invalidf("it has no budget; give the study budgets, such as [75%%, 50%%], or give the policy its own")
	case many == nil:
		return bare, s.Budgets, nil
	}
	var budgets []experiment.Budget
	data, err := json.Marshal(many)
	if err == nil {
		err = experiment.Decode(data, &budgets)
	}
	if err == nil && len(budgets) == 0 {
		err = experiment.Invalidf("its list of budgets is empty; give one or more")
	}
	return bare, budgets, err
}

func without(p experiment.Policy, keys ...string) experiment.Policy {
	p.Options = maps.Clone(p.Options)
	maps.DeleteFunc(p.Options, func(key string, _ any) bool { return slices.Contains(keys, key) })
	return p
}

// addRung keeps each ladder together and in order, whatever the order of the file.
func addRung(arms []arm, a arm) ([]arm, error) {
	if !a.budget.IsZero() {
		a.label += " " + a.budget.String()
	}
	at := -1
	for i, other := range arms {
		switch {
		case other.ladder != a.ladder:
			continue
		case other.budget == a.budget:
			return nil, experiment.Invalidf("%s is listed twice; keep one", a.label)
		case (other.budget.Percent > 0) != (a.budget.Percent > 0) || (other.budget.Bytes > 0) != (a.budget.Bytes > 0):
			return nil, experiment.Invalidf("%s has the budgets %s and %s, which cannot be put in order; "+
				"give one policy only shares, only entries or only bytes", a.ladder, other.budget, a.budget)
		case size(other.budget) > size(a.budget):
			at = i + 1
		case at < 0:
			at = i
		}
	}
	if at < 0 {
		at = len(arms)
	}
	if len(arms) >= maxArms-1 {
		return nil, experiment.Invalidf("the study has more than %d arms; use fewer policies or budgets, or split it", maxArms-2)
	}
	return slices.Insert(arms, at, a), nil
}

// size is the budget in its own unit.
func size(b experiment.Budget) float64 {
	return cmp.Or(b.Percent, float64(b.Entries), float64(b.Bytes))
}

// resolve turns each share into entries, as a share of the full cache's mean length.
func resolve(arms []arm, meanLength float64) []arm {
	arms = slices.Clone(arms)
	for i, a := range arms {
		if a.budget.Percent > 0 {
			arms[i].entries = max(1, int(math.Round(a.budget.Percent/100*meanLength)))
		}
	}
	return arms
}

// retention is an arm's nominal share of the cache. Entries and bytes are set
// against the most that the full cache held, or the largest budget if that is more,
// so that rungs stay distinct and below 1.
func (a arm) retention(all []arm, cache string, fullEntries int, fullBytes int64) float64 {
	for _, other := range all {
		fullEntries, fullBytes = max(fullEntries, other.budget.Entries+1), max(fullBytes, other.budget.Bytes+1)
	}
	bits := map[any]float64{"f32": 32, "f16": 16, "q8": 8, "fp8": 8, "q4": 4}
	whole := bits[cmp.Or(cache, "f16")]
	width := min(1, cmp.Or(bits[fmt.Sprint(a.policy.Options["cache"])], whole)/whole)
	switch {
	case a.budget.Percent > 0:
		return width * a.budget.Percent / 100
	case a.budget.Entries > 0:
		return width * float64(a.budget.Entries) / float64(fullEntries)
	case a.budget.Bytes > 0:
		return float64(a.budget.Bytes) / float64(fullBytes)
	}
	return width
}

// armsAndPairs gives the arms, each checked against its policy, and the pairs of them to compare.
func (s Spec) armsAndPairs(noise string) (arms []arm, pairs [][2]int, err error) {
	arms, err = s.arms(noise)
	if err != nil {
		return nil, nil, err
	}
	for _, a := range arms {
		spec := s.experiment(experiment.Spec{Prompt: "any", MaxTokens: s.MaxTokens, Policies: []experiment.Policy{a.lane()}})
		if err := engine.Check(spec); err != nil {
			return nil, nil, err
		}
	}
	if len(s.Compare) > maxArms*maxArms {
		return nil, nil, experiment.Invalidf("compare has %d pairs; give at most %d", len(s.Compare), maxArms*maxArms)
	}
	for _, names := range s.Compare {
		found, err := findPairs(arms, names)
		if err != nil {
			return nil, nil, fmt.Errorf("compare: %w", err)
		}
		pairs = append(pairs, found...)
	}
	return arms, pairs, nil
}

// findPairs takes two arms, or two ladders, whose rungs it pairs by budget.
func findPairs(arms []arm, names []string) ([][2]int, error) {
	if len(names) != 2 {
		return nil, experiment.Invalidf("each entry is a pair, as in compare: [[lazy, h2o], [lazy 25%%, h2o 50%%]]")
	}
	var sides [2][]int
	for side, name := range names {
		var labels []string
		for i, a := range arms {
			labels = append(labels, a.label)
			if strings.EqualFold(name, a.label) || strings.EqualFold(name, a.ladder) {
				sides[side] = append(sides[side], i)
			}
		}
		if sides[side] == nil {
			return nil, experiment.Unknown("arm", name, labels)
		}
	}
	var pairs [][2]int
	for _, i := range sides[0] {
		for _, j := range sides[1] {
			if i != j && (len(sides[0]) == 1 || len(sides[1]) == 1 || arms[i].budget == arms[j].budget) {
				pairs = append(pairs, [2]int{i, j})
			}
		}
	}
	if pairs == nil {
		return nil, experiment.Invalidf("%s and %s have no budget in common; name two arms, each with its budget", names[0], names[1])
	}
	return pairs, nil
}
