package policy

import (
	"math"

	"kvlab/engine/experiment"
	"kvlab/engine/policy/column"
)

var triattention = Definition{
	yields: true,
	Card: experiment.Card{
		Name: "triattention",
		When: "window",
		Idea: "Before rotation, a head's queries cluster round their mean. It keeps the prompt, and the generated entries that this mean query " +
			"would favour at distances from 1 to 65,536, or that have long keys where queries scatter.",
		Paper: "TriAttention, arXiv 2604.04921",
		Options: []option{
			{Name: "every", Default: "128"},
			{Name: "profile", Type: "profile", Help: "The file from kvlab profile that has the queries' statistics."},
		},
		Departs: "This is the authors' mode that selects for each layer and head. They measure the queries beforehand on a long text. " +
			"Without a profile, kvlab uses the prompt's own queries past the first four, of which a short prompt has few.",
		Fails: "A prompt as long as the budget leaves no room, and the lane reports over_budget. " +
			"Nothing protects the newest tokens, and a reply shorter than every evicts nothing.",
	},
	New: func(s Settings) (Scorer, error) {
		profile, _ := s.Values["profile"].(*Profile)
		scorer := Scorer{Needs: Keys, KeepPrompt: true, Score: func(h *Head, score []float32) {
			group := h.QueryStats
			if profile != nil {
				group = profile.Queries[h.Layer][h.Index*h.Group:][:h.Group]
			}
			scoreByMeanQueries(h, group, score)
		}}
		if profile == nil {
			scorer.Tally = &Tally{Skip: usualSinks, PromptOnly: true}
		}
		return scorer, nil
	},
}

// scoreByMeanQueries gives each generated entry its best standard score from any query head.
func scoreByMeanQueries(h *Head, group []QueryStats, score []float32) {
	var entries []int
	var keys []float32
	for i, generated := range h.Generated {
		if generated {
			entries, keys = append(entries, i), append(keys, h.Key(i)...)
			score[i] = float32(math.Inf(-1))
		}
	}
	pairs := h.HeadSize / 2
	lengths := make([]float32, len(entries)*pairs)
	for k := range entries {
		column.PairLengths(lengths[k*pairs:], keys[k*h.HeadSize:][:h.HeadSize], h.Rotation)
	}
	var coming []int
	for distance := 1; distance <= 65536; distance *= 2 {
		coming = append(coming, h.Next+distance)
	}
	turn := column.MeanTurn(h.Rotation, coming...)

	query, scatter, z := make([]float32, h.HeadSize), make([]float32, pairs), make([]float32, len(entries))
	for _, stats := range group {
		turn.Apply(query, stats.Mean)
		column.PairLengths(scatter, stats.Mean, h.Rotation)
		for f, length := range stats.PairLength {
			scatter[f] = length - scatter[f]
		}
		column.Dots(z, query, keys)
		for k := range z {
			z[k] += column.Dot(scatter, lengths[k*pairs:])
		}
		column.Standardise(z)
		for k, i := range entries {
			score[i] = max(score[i], z[k])
		}
	}
}
