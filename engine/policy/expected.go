package policy

import (
	"slices"

	"kvlab/engine/experiment"
	"kvlab/engine/policy/column"
)

var expected = Definition{
	yields: true,
	Card: experiment.Card{
		Name: "expected",
		When: "prompt",
		Idea: "Takes future queries to be Gaussian, like those so far, and keeps the entries with the most expected attention times value length. " +
			"It needs no question.",
		Paper: "Expected Attention, arXiv 2510.00636",
		Options: []option{
			{Name: "sinks", Default: "4"},
			{Name: "future", Type: "int", Default: "512", Min: 1, Help: "The number of coming positions whose mean rotation the queries take."},
			{Name: "epsilon", Type: "float", Default: "0", Max: 1, Help: "Added to each entry's attention, so that the length of its value counts for more."},
		},
		Departs: "It follows kvpress, whose leaderboard adds allocation: adaptive and epsilon: 0.01. " +
			"It keeps running sums in place of the queries, so it can run under any schedule.",
		Fails: "A question is unlike the text before it, so a fact that only the question makes important can still go. Nothing protects the newest tokens. " +
			"It must see every query, so it cannot use the prefix cache.",
	},
	New: func(s Settings) (Scorer, error) {
		sinks, future, epsilon := s.Int("sinks"), s.Int("future"), float32(s.Float("epsilon"))
		return Scorer{
			Needs: Keys | ValueNorm, Tally: &Tally{Skip: sinks, Covariance: true},
			Score: func(h *Head, score []float32) {
				first, _ := slices.BinarySearch(h.Position, int32(sinks))
				for i, attention := range expectedAttention(h, first, future) {
					score[first+i] = (attention + epsilon) * h.ValueNorm[first+i]
				}
			},
		}, nil
	},
}

// expectedAttention is the group's mean softmax, over the entries from first on, of
// the logarithm of the mean of exp(logit) for a Gaussian query.
func expectedAttention(h *Head, first, future int) []float32 {
	// Turning each key backwards spares turning the covariance of each query head.
	back := column.MeanTurnOver(h.Rotation, h.Next, future).Transposed()
	keys := slices.Clone(h.Keys[first*h.HeadSize:])
	for key := range slices.Chunk(keys, h.HeadSize) {
		back.Apply(key, key)
	}
	n, scale := len(h.Position)-first, float32(h.Scale)
	mean, logits, spread := make([]float32, n), make([]float32, n), make([]float32, h.HeadSize)
	for _, queries := range h.QueryStats {
		column.Dots(logits, queries.Mean, keys)
		for i := range logits {
			key := keys[i*h.HeadSize:][:h.HeadSize]
			column.Dots(spread, key, queries.Covariance)
			logits[i] = scale*logits[i] + scale*scale*column.Dot(key, spread)/2
		}
		column.Softmax(logits, logits)
		for i, p := range logits {
			mean[i] += p / float32(h.Group)
		}
	}
	return mean
}
