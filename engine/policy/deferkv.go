package policy

import (
	"math"

	"kvlab/engine/experiment"
	"kvlab/engine/policy/column"
)

var deferkv = Definition{
	Card: experiment.Card{
		Name:  "deferkv",
		When:  "first-token",
		Idea:  "Waits for the first decoded token, then lets it and the last prompt queries vote, the newest counting most.",
		Paper: "DeferKV, arXiv 2610.06286",
		Options: []option{
			windowOption,
			{Name: "decay", Type: "float", Default: "0.7", Max: 1, Help: "The weight of each query relative to the next."},
			poolOption("5"),
		},
		Departs: "The paper's equations were not seen: this follows an unofficial port. The decoded token counts as an entry, " +
			"pooling divides by the neighbours that exist, and groups are averaged as in snapkv; none of the three is confirmed.",
		Fails: "A first token that is boilerplate says little about what the answer needs. The whole prompt stays one step longer, so the peak is not lowered.",
	},
	New: func(s Settings) (Scorer, error) {
		width, err := poolWidth(s)
		weights := make([]float32, max(s.Int("window"), 1))
		for i := range weights {
			weights[i] = float32(math.Pow(s.Float("decay"), float64(len(weights)-1-i)))
		}
		recent := len(weights) - 1
		return Scorer{
			Needs: WindowAttention, Window: weights, Recent: recent,
			Score: pooledVotes(recent, width, column.MeanPooled[float32]),
		}, err
	},
}
