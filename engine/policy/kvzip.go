package policy

import (
	"slices"

	"kvlab/engine/experiment"
)

// kvzipCue is the number of tokens that tell the model where to go on repeating.
const kvzipCue = 8

var kvzip = Definition{
	yields: true,
	Card: experiment.Card{
		Name:  "kvzip",
		When:  "prompt",
		Idea:  "Asks the model to repeat the text, and keeps the entries that this needed, whatever is asked later. All heads compete for the slots.",
		Paper: "KVzip, arXiv 2505.23416",
		Options: []option{
			{Name: "sinks", Default: "4"},
			{Name: "allocation", Default: "model"},
			{Name: "piece", Type: "int", Default: "2048", Min: 1, Help: "The number of tokens repeated at a time."},
		},
		Departs: "It follows kvpress. A short head really frees its pages. The tokens that open the chat score 0, so pin a system prompt that matters.",
		Fails: "Each eviction costs two to three prefills and holds one more piece, which count in the first token's time and in the peak. " +
			"The text and one piece must fit in the model's context. A model that cannot repeat its text gives poor scores.",
	},
	New: func(s Settings) (Scorer, error) {
		sinks, piece := s.Int("sinks"), s.Int("piece")
		return Scorer{
			Rehearse: func(t Transcript) []Rehearsal { return repetitions(t, sinks, piece) },
			Score:    func(h *Head, score []float32) { copy(score, h.PeakAttention) },
		}, nil
	},
}

// repetitions asks for each piece of the text in turn.
func repetitions(t Transcript, sinks, piece int) (all []Rehearsal) {
	request := t.Encode("\n\nRepeat the previous context exactly.")
	resume := t.Encode("\n\nRepeat the part of the previous context exactly, starting with")
	for start := t.Opening; start < len(t.Tokens); start += piece {
		end := min(start+piece, len(t.Tokens))
		all = append(all, Rehearsal{
			Tokens: slices.Concat(request, t.Handover, t.Tokens[start:end]),
			Spans:  [][2]int{{0, sinks}, {start, end}},
		})
		request = slices.Concat(resume, t.Tokens[max(start, end-kvzipCue):end])
	}
	return all
}
