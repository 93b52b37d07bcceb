package policy

import (
	"slices"

	"kvlab/engine/experiment"
	"kvlab/engine/policy/column"
)

var windowOption = option{Name: "window", Type: "int", Default: "32", Min: 1, Max: maxWindow,
	Help: "The newest queries that vote. Their own entries stay."}

func poolOption(width string) option {
	return option{Name: "pool", Type: "int", Default: width, Min: 1, Max: column.MaxPool,
		Help: "The odd number of neighbouring entries over which votes are pooled."}
}

func poolWidth(s Settings) (int, error) {
	width := s.Int("pool")
	if width%2 == 0 {
		return 0, experiment.Invalidf("pool %d has no centre; give an odd number such as %d", width, width+1)
	}
	return width, nil
}

func snapOptions(more ...option) []option {
	return slices.Concat([]option{
		windowOption, poolOption("7"),
		{Name: "pooling", Type: "choice", Default: "max", Choices: []string{"max", "mean"},
			Help: "How votes are pooled. The mean pads with zeros, which penalises the first tokens."},
	}, more)
}

var snapkv = Definition{
	Card: experiment.Card{
		Name:    "snapkv",
		When:    "prompt",
		Idea:    "The last queries of the prompt vote on what stays, and votes are pooled so that a kept token brings its neighbours.",
		Paper:   "SnapKV, arXiv 2404.14469",
		Options: snapOptions(),
		Departs: "The authors select for each query head; kvlab averages the pooled votes over the group, as kvpress does. The defaults are the authors' LongBench settings.",
		Fails:   "The vote is only as good as the end of the prompt: a question that comes later has no say. The cache grows again while decoding, and the prefill's peak is not lowered.",
	},
	New: newSnapKV,
}

func newSnapKV(s Settings) (Scorer, error) {
	width, err := poolWidth(s)
	pool, window := column.MaxPooled[float32], s.Int("window")
	if s.Text("pooling") == "mean" {
		pool = column.ZeroPaddedMean[float32]
	}
	return Scorer{
		Needs: WindowAttention, Window: evenWindow(window), Recent: window,
		Score: pooledVotes(window, width, pool),
	}, err
}

// pooledVotes pools each query head's votes outside the window, then averages the heads.
func pooledVotes(window, width int, pool func(dst, src []float32, width int)) func(*Head, []float32) {
	return func(h *Head, score []float32) {
		clear(score)
		pooled := make([]float32, max(0, len(score)-window))
		for _, votes := range h.WindowAttention {
			pool(pooled, votes[:len(pooled)], width)
			for i, v := range pooled {
				score[i] += v / float32(len(h.WindowAttention))
			}
		}
	}
}
