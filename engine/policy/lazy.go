package policy

import (
	"kvlab/engine/experiment"
	"kvlab/engine/policy/column"
)

var lazy = Definition{
	Card: experiment.Card{
		Name:  "lazy",
		When:  "window",
		Idea:  "Tracks how long each token has gone between bursts of attention, and every few steps drops those that are most overdue.",
		Paper: "LazyEviction, arXiv 2506.15969",
		Options: []option{
			{Name: "window", Type: "int", Default: "min(128, B/4)", Min: 1, Help: "Steps between evictions, and the newest entries that stay."},
			thresholdOption,
			{Name: "score", Type: "choice", Default: "code", Choices: []string{"code", "paper"},
				Help: "The score of the authors' code, or the one that notes on the paper give."},
			{Name: "every", Default: "window"},
		},
		Departs: groupDeparts + " Steps are exact where their code rounds them, and the default threshold scales with the budget. " +
			"The paper's equations were not seen: score: paper takes its first term from second-hand notes and its second from the code.",
		Fails: "A token that was active only right after its birth outranks every token that recurs at long gaps. " +
			"The prompt is not observed, nor protected, and the cache runs up to a window over the budget.",
	},
	Defaults: func(budget int) map[string]any {
		return map[string]any{"window": min(128, budget/4), "threshold": defaultThreshold(budget)}
	},
	New: func(s Settings) (Scorer, error) {
		window, paper := s.Int("window"), s.Text("score") == "paper"
		if window >= s.Budget {
			return Scorer{}, experiment.Invalidf("budget %d must be above window %d; raise budget or lower window", s.Budget, window)
		}
		return Scorer{
			Needs: LastActive | MaxGap, Threshold: float32(s.Float("threshold")), Recent: window,
			Score: func(h *Head, score []float32) {
				for i := range score {
					score[i] = float32(recurrence(float64(h.Step)-float64(h.LastActive[i]), float64(h.MaxGap[i]), paper))
				}
			},
		}, nil
	},
}

func recurrence(idle, gap float64, paper bool) float64 {
	switch {
	case gap == 0 && paper && idle == 0:
		return 1
	case gap == 0:
		return 0
	case paper:
		return 2*column.Sigmoid(-idle/gap) + 2*column.Sigmoid(1-gap)
	}
	return 2*column.Sigmoid(-1-idle/(gap+1e-5)) + 2*column.Sigmoid(1-gap)
}
