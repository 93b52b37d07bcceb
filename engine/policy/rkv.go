package policy

import (
	"kvlab/engine/experiment"
	"kvlab/engine/policy/column"
)

var rkv = Definition{
	Card: experiment.Card{
		Name:  "rkv",
		When:  "window",
		Idea:  "Weighs attention from the newest queries against redundancy, the likeness of a key to all others, so that repeated reasoning goes first.",
		Paper: "R-KV, arXiv 2505.24133",
		Options: []option{
			{Name: "every", Default: "128"},
			{Name: "window", Type: "int", Default: "8", Min: 1, Max: maxWindow, Help: windowOption.Help},
			poolOption("7"),
			{Name: "lambda", Type: "float", Default: "0.07", Max: 1, Help: "The weight of attention; redundancy has the rest."},
		},
		Departs: "It follows the authors' code, whose lambda is 0.07, but never holds the matrix of cosines, so memory is linear in the length.",
		Fails:   "A reply shorter than every evicts nothing, and the cache runs that many entries over the budget.",
	},
	New: func(s Settings) (Scorer, error) {
		width, err := poolWidth(s)
		window, lambda := s.Int("window"), float32(s.Float("lambda"))
		return Scorer{
			Needs: WindowLogits | Keys | KeyNorm, Window: evenWindow(window), Recent: window,
			Score: func(h *Head, score []float32) {
				redundancy(h, score)
				for i, v := range importance(h, max(0, len(score)-window), width) {
					score[i] = lambda*v - (1-lambda)*score[i]
				}
			},
		}, err
	},
}

// importance is the pooled mean of each query's softmax over the first n entries.
func importance(h *Head, n, width int) []float32 {
	mean, row := make([]float32, n), make([]float32, n)
	for _, logits := range h.WindowLogits {
		column.Softmax(row, logits[:n])
		for i, p := range row {
			mean[i] += p / float32(len(h.WindowLogits))
		}
	}
	column.MaxPooled(row, mean, width)
	return row
}

// redundancy is the softmax of the column means of the keys' cosine matrix, less
// its diagonal and, in each row, the latest near-duplicate.
func redundancy(h *Head, out []float32) {
	column.Dots(out, unitSum(h), h.Keys)
	for j := range out {
		out[j] = out[j]/max(h.KeyNorm[j], tiny) - 1
	}
	dots := make([]float32, 64)
	for i := range out {
		if j, cosine := latestDuplicate(h, i, dots); j != i {
			out[j] -= cosine
		}
	}
	for j := range out {
		out[j] /= float32(len(out))
	}
	column.Softmax(out, out)
}

// latestDuplicate finds the last other key whose cosine with key i exceeds 0.5, or else key 0.
func latestDuplicate(h *Head, i int, dots []float32) (j int, cosine float32) {
	for end := len(h.KeyNorm); end > 0; end -= len(dots) {
		start := max(0, end-len(dots))
		column.Dots(dots[:end-start], h.Key(i), h.Keys[start*h.HeadSize:end*h.HeadSize])
		for j := end - 1; j >= start; j-- {
			cosine = dots[j-start] / max(h.KeyNorm[i]*h.KeyNorm[j], tiny)
			if cosine > 0.5 && j != i {
				return j, cosine
			}
		}
	}
	return 0, cosine
}
