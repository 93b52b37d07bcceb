package policy

import (
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

// questPages is the fewest pages that a query head reads.
const questPages = 3

var quest = Definition{
	yields: true,
	Kind:   AttendsSparsely,
	Card: experiment.Card{
		Name: "quest",
		Idea: "Evicts nothing. At each step, each query head reads only the budget's worth of pages whose keys could score highest. " +
			"It shows what a budget costs when no choice is final.",
		Paper:   "Quest, arXiv 2406.10774",
		Options: []option{{Name: "dense_layers", Type: "int", Default: "2", Help: "The number of first layers that read every page."}},
		Departs: "As in the authors' code, a page is 16 positions, a head reads at least three, and the newest is not protected. " +
			"The prompt and layers with a window are read whole.",
		Fails: "It saves reading and no memory: it holds the full cache, and bounds for each page beside it. " +
			"The query heads of a group may choose different pages, so together they read more than the budget.",
	},
	New: func(s Settings) (Scorer, error) {
		return Scorer{Sparse: backend.Sparse{Pages: max(questPages, s.Budget/backend.PageSize), FirstLayer: s.Int("dense_layers")}}, nil
	},
}
