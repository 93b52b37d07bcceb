package policy

import (
	"kvlab/engine/experiment"
	"kvlab/engine/policy/column"
)

var keydiff = Definition{
	Card: experiment.Card{
		Name:    "keydiff",
		When:    "prompt",
		Idea:    "Keeps the keys that point furthest from the head's mean direction. It needs no attention scores.",
		Paper:   "KeyDiff, arXiv 2504.15364",
		Departs: "It evicts once, as in kvpress; the paper evicts after each block of the prompt, which is when: chunk here.",
		Fails:   "An unusual key need not be a useful one, and nothing protects the newest tokens.",
	},
	New: Fixed(Scorer{Needs: Keys | KeyNorm, Score: func(h *Head, score []float32) {
		keySimilarity(h, score)
		for i := range score {
			score[i] = -score[i]
		}
	}}),
}

// keySimilarity writes the cosine between each key and the mean of the unit keys.
func keySimilarity(h *Head, cosine []float32) {
	anchor := unitSum(h)
	column.Dots(cosine, anchor, h.Keys)
	length := column.Norm(anchor)
	for i := range cosine {
		cosine[i] /= max(length*h.KeyNorm[i], tiny)
	}
}

// tiny stands in for the length of a zero vector.
const tiny = 1e-12

// unitSum adds the keys, each scaled to length 1.
func unitSum(h *Head) []float32 {
	sum := make([]float32, h.HeadSize)
	for i, norm := range h.KeyNorm {
		scale := 1 / max(norm, tiny)
		for c, v := range h.Key(i) {
			sum[c] += v * scale
		}
	}
	return sum
}
