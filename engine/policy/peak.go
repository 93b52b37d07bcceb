package policy

import "kvlab/engine/experiment"

const (
	// peakUpdate passes over the attention that an entry draws while it is new, which is mostly local.
	peakUpdate = "max(decay * peak, age > 8 ? attn : 0)"
	// peakScore takes a value's length relative to its head's, so that heads can compete.
	peakScore = "peak * value_norm / mean(value_norm) * max(1 - key_cos, 0) ^ novelty"
)

var peak = Definition{
	yields: true,
	Card: experiment.Card{
		Name: "peak",
		When: "window",
		Idea: "For long reasoning. Keeps the entries that drew strong attention even once, above all those with an unusual key and a long value. " +
			"All heads compete for the slots. It was tested with cache: q8.",
		Options: []option{
			{Name: "decay", Type: "float", Default: "0.995", Max: 1, Help: "The share of an entry's highest attention that is left after each step."},
			{Name: "novelty", Type: "float", Default: "2", Max: 8, Help: "The power of a key's distance from the head's mean direction."},
			{Name: "sinks", Default: "1"},
			{Name: "recent", Default: "min(32, B/5)"},
			{Name: "allocation", Default: "model"},
		},
		Departs: "No paper defines it. The distance of keys is that of keydiff.",
		Fails: "It was tuned and tested on one model, one task and one budget: SmolLM3-3B thinking on GSM8K, with 160 entries. " +
			"It learns from the reply, so it is not meant for a long prompt with a short answer. " +
			"Its heads differ in length, which paged servers do not allow.",
	},
	Defaults: func(budget int) map[string]any { return map[string]any{"recent": min(32, budget/5)} },
	New: func(s Settings) (Scorer, error) {
		return newFormula(Settings{Budget: s.Budget, Values: map[string]any{
			"score":  peakScore,
			"state":  map[string]string{"peak": peakUpdate},
			"params": map[string]float64{"decay": s.Float("decay"), "novelty": s.Float("novelty")},
		}})
	},
}
