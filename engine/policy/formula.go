package policy

import (
	"fmt"
	"maps"
	"slices"

	"kvlab/engine/experiment"
	"kvlab/engine/internal/formula"
)

const maxStates = 8

var formulaPolicy = Definition{
	Card: experiment.Card{
		Name: "formula",
		When: "step",
		Idea: "Your own score in one line, evaluated on whole columns. Any name that is not a known policy's runs as a formula if it has a score.",
		Options: []option{
			{Name: "score", Type: "text", Default: "attn_sum / (age + 1)", Help: "What an entry is worth; higher stays."},
			{Name: "state", Type: "formulas", Help: `Values kept for each entry, each with its update: {ema: "0.9*ema + attn"}.`},
			{Name: "params", Type: "numbers", Help: "Named constants, whose values kvlab tune can search: {decay: 0.9}."},
			{Name: "window", Type: "int", Min: 1, Max: maxWindow,
				Help: "If given: the newest entries that stay, the default of every, and the queries of attn_window (else 32)."},
			thresholdOption,
			{Name: "every", Default: "window"},
		},
		Fails: "A score that is NaN, as 0/0 is, ends the run with an error.",
	},
	Defaults: func(budget int) map[string]any { return map[string]any{"threshold": defaultThreshold(budget)} },
	New:      newFormula,
}

// bareColumns are the formulas that need no evaluation.
var bareColumns = map[string]Signal{"attn": Attention, "attn_sum": AttentionSum, "last_active": LastActive}

func newFormula(s Settings) (Scorer, error) {
	states, _ := s.Values["state"].(map[string]string)
	params, _ := s.Values["params"].(map[string]float64)
	names := slices.Sorted(maps.Keys(states))
	known, err := formulaVariables(names, params)
	if err != nil {
		return Scorer{}, err
	}
	scorer := Scorer{State: len(names), Recent: s.Int("window"), Window: evenWindow(32), Threshold: float32(s.Float("threshold"))}
	if scorer.Recent > 0 {
		scorer.Window = evenWindow(scorer.Recent)
	}
	updates := make([]*formula.Program[*Head], len(names))
	for i, name := range names {
		updates[i], err = compileFor(&scorer, states[name], known)
		if err != nil {
			return Scorer{}, fmt.Errorf("state %s: %w", name, err)
		}
	}
	score, err := compileFor(&scorer, s.Text("score"), known)
	if err != nil {
		return Scorer{}, fmt.Errorf("score: %w", err)
	}
	if len(updates) > 0 {
		scorer.Observe = updateStates(updates)
	}
	scorer.Column = bareColumns[s.Text("score")]
	if scorer.Column == 0 {
		scorer.Score = score.Run
	}
	return scorer, nil
}

// compileFor compiles a formula, and makes the scorer ask for what it reads.
func compileFor(scorer *Scorer, source string, known map[string]variable) (*formula.Program[*Head], error) {
	scope := formula.Scope[*Head]{Columns: map[string]func(*Head, []float64){}, Words: roleNames}
	for name, v := range known {
		scope.Columns[name] = v.fill
	}
	program, err := formula.Compile(source, scope)
	if err != nil {
		return nil, err
	}
	for _, name := range program.Reads {
		scorer.Needs |= known[name].needs
		if ask := known[name].ask; ask != nil {
			ask(scorer)
		}
	}
	if slices.Contains(program.Quotes, Reasoning.String()) {
		scorer.Needs |= ReasoningRoles
	}
	return program, nil
}

// formulaVariables gives the names that a formula can read: the signals, its states and its constants.
func formulaVariables(states []string, params map[string]float64) (map[string]variable, error) {
	if len(states) > maxStates {
		return nil, experiment.Invalidf("state has %d names; the limit is %d", len(states), maxStates)
	}
	known := maps.Clone(yieldingVariables)
	maps.Copy(known, variables)
	for k, name := range states {
		if _, taken := variables[name]; taken {
			return nil, experiment.Invalidf("state %q has the name of a signal; rename it", name)
		}
		known[name] = each(0, func(h *Head, i int) float64 { return float64(h.State[i*len(states)+k]) })
	}
	for _, name := range slices.Sorted(maps.Keys(params)) {
		if _, taken := variables[name]; taken || slices.Contains(states, name) {
			return nil, experiment.Invalidf("the constant %q has the name of a signal or a state; rename it", name)
		}
		known[name] = each(0, func(*Head, int) float64 { return params[name] })
	}
	return known, nil
}

// updateStates runs all updates on the old values, so that their order does not matter.
func updateStates(updates []*formula.Program[*Head]) func(*Head) {
	return func(h *Head) {
		n := len(h.Position)
		next := make([]float32, n*len(updates))
		for k, update := range updates {
			update.Run(h, next[k*n:(k+1)*n])
		}
		for k := range updates {
			for i, v := range next[k*n : (k+1)*n] {
				h.State[i*len(updates)+k] = v
			}
		}
	}
}
