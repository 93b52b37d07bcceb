package tune

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/engine/study"
)

// Methods of search.
const (
	methodGrid  = "grid"
	methodCMAES = "cmaes"
)

// Limits of a search.
const (
	minItems      = 3
	maxItems      = 1024
	maxCandidates = 4096
)

// Spec is a study in which one policy has ranges in place of some values. Parse makes one.
type Spec struct {
	// Study gives the model, the tasks and the decoding settings. Its policies are the
	// start of the search, and then those that have no range.
	Study  study.Spec
	Search Search

	space space
}

// Search says how hard to search. It stands under the key tune.
type Search struct {
	// Method is "grid", or "cmaes" for the evolution strategy. The default is a grid, if one of two or fewer ranges will do.
	Method string `json:"method,omitempty"`
	// Candidates bounds the settings that are tried.
	Candidates int `json:"candidates,omitempty"`
	// Items bounds the tuning items that are used. A third of them is held out.
	Items int `json:"items,omitempty"`
}

// Parse reads a tuning file in YAML or JSON, fills in its defaults and validates it.
func Parse(data []byte) (Spec, error) {
	var file struct {
		study.Spec
		Tune Search `json:"tune"`
		// These are as in an experiment.
		Policy *experiment.Policy `json:"policy"`
		Budget experiment.Budget  `json:"budget"`
	}
	if err := experiment.Decode(data, &file); err != nil {
		return Spec{}, err
	}
	if file.Policy != nil {
		file.Policies = slices.Insert(file.Policies, 0, *file.Policy)
	}
	if !file.Budget.IsZero() {
		file.Budgets = append(file.Budgets, file.Budget)
	}
	s := Spec{Search: file.Tune}
	policies, err := s.readPolicies(file.Policies, file.Budgets)
	if err != nil {
		return Spec{}, err
	}
	if s.Study, err = parseStudy(data, policies); err != nil {
		return Spec{}, err
	}
	s.Search.Method = cmp.Or(strings.ToLower(strings.TrimSpace(s.Search.Method)), s.space.defaultMethod())
	s.Search.Items = cmp.Or(s.Search.Items, 24)
	s.Search.Candidates = cmp.Or(s.Search.Candidates, s.space.defaultCandidates(s.Search.Method))
	return s, s.validate()
}

// readPolicies sets the space, and returns its start and the other policies, each with its budget.
func (s *Spec) readPolicies(policies []experiment.Policy, budgets []experiment.Budget) ([]experiment.Policy, error) {
	if len(budgets) > 1 || slices.ContainsFunc(policies, func(p experiment.Policy) bool { return p.Options["budgets"] != nil }) {
		return nil, experiment.Invalidf("tuning takes one budget, as the best values depend on it; give one, as in budget: 25%%")
	}
	var others []experiment.Policy
	for _, p := range policies {
		keepsAll := p.Name == "full" || p.Name == "certificate"
		if len(budgets) > 0 && p.Options["budget"] == nil && !keepsAll {
			p = withBudget(p, budgets[0])
		}
		found, err := findSpace(p)
		switch {
		case err != nil:
			return nil, err
		case len(found.axes) > 0 && len(s.space.axes) > 0:
			return nil, experiment.Invalidf("both %s and %s have ranges; tune one policy at a time", s.space.base.Name, p.Name)
		case len(found.axes) > 0:
			s.space = found
		case p.Name != "full" || len(p.Options) > 0:
			others = append(others, p)
		}
	}
	if len(s.space.axes) == 0 {
		return nil, experiment.Invalidf("no policy has a range to search; give one, as in {name: lazy, window: [4, 64]} or params: {a: [0.1, 10]}")
	}
	return slices.Insert(others, 0, s.space.policy(s.space.start())), nil
}

// parseStudy reads the file as a study of these policies, so that it gets a study's defaults and checks.
func parseStudy(data []byte, policies []experiment.Policy) (study.Spec, error) {
	var keys map[string]json.RawMessage
	if err := experiment.Decode(data, &keys); err != nil {
		return study.Spec{}, err
	}
	maps.DeleteFunc(keys, func(key string, _ json.RawMessage) bool {
		return slices.Contains([]string{"tune", "policy", "policies", "budget", "budgets", "compare", "only"}, strings.ToLower(key))
	})
	// A study refuses an arm that is listed twice, as the start and another policy may be.
	var err error
	if keys["policies"], err = json.Marshal(policies[:1]); err != nil {
		return study.Spec{}, err
	}
	if data, err = json.Marshal(keys); err != nil {
		return study.Spec{}, err
	}
	spec, err := study.Parse(data)
	spec.Policies = policies
	return spec, err
}

func (s Spec) validate() error {
	switch search := s.Search; {
	case len(s.space.axes) == 0 || len(s.Study.Policies) == 0:
		return experiment.Invalidf("there is nothing to search; make the spec with Parse")
	case search.Method != methodGrid && search.Method != methodCMAES:
		return experiment.Unknown("method", search.Method, []string{methodGrid, methodCMAES})
	case search.Items < minItems || search.Items > maxItems:
		return experiment.Invalidf("tune has %d items; give %d to %d", search.Items, minItems, maxItems)
	case search.Candidates < 2 || search.Candidates > maxCandidates:
		return experiment.Invalidf("tune has %d candidates; give 2 to %d", search.Candidates, maxCandidates)
	case search.Method == methodGrid && s.space.gridSize(2) > search.Candidates:
		return experiment.Invalidf("the coarsest grid has more points than the %d candidates; raise candidates, or use method: cmaes", search.Candidates)
	case search.Method == methodCMAES && search.Candidates < 2*population:
		return experiment.Invalidf("cmaes tries %d candidates at a time, and needs at least %d; raise candidates", population, 2*population)
	case s.Study.BudgetOf == "mean_length":
		return experiment.Invalidf("tuning takes a share of each item's own length; remove budget_of, or give the budget in entries")
	}
	return nil
}
