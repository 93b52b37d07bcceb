package study

import (
	"math"

	"kvlab/engine/study/report"
)

// An item with a reply is fed that text, and is judged by its loss: minus the
// log-probability of each token, in nats.

const (
	// lossBlock is how many positions share one saved sum.
	lossBlock = 8
	// lossBands is the most points that a report's curve has.
	lossBands = 32
)

func sumLosses(logprobs []float32) []float32 {
	sums := make([]float32, (len(logprobs)+lossBlock-1)/lossBlock)
	for position, logprob := range logprobs {
		sums[position/lossBlock] -= logprob
	}
	return sums
}

func (o output) meanLoss() float64 {
	total := 0.0
	for _, sum := range o.Losses {
		total += float64(sum)
	}
	return total / float64(max(1, o.Tokens))
}

// likelihood is the full cache's perplexity over the arm's, and at most 1.
func likelihood(o, full output) float64 { return min(1, math.Exp(full.meanLoss()-o.meanLoss())) }

// lossTally adds up a task's losses, block by block.
type lossTally struct {
	tokens []int
	// sums is by block, then by arm.
	sums [][]float64
	// longest is the length of the longest text.
	longest int
}

// add passes over a run in which any arm failed, so that all arms have the same texts.
func (t *lossTally) add(r record) {
	full := r.Outputs[0]
	for _, o := range r.Outputs {
		if o.Failure != "" || len(o.Losses) != len(full.Losses) {
			return
		}
	}
	for block := range full.Losses {
		if block == len(t.sums) {
			t.sums = append(t.sums, make([]float64, len(r.Outputs)))
			t.tokens = append(t.tokens, 0)
		}
		t.tokens[block] += min(lossBlock, full.Tokens-block*lossBlock)
		for arm, o := range r.Outputs {
			t.sums[block][arm] += float64(o.Losses[block])
		}
		t.longest = max(t.longest, full.Tokens)
	}
}

func (t *lossTally) bands() (bands []report.LossBand) {
	width := (len(t.sums) + lossBands - 1) / lossBands
	for first := 0; first < len(t.sums); first += width {
		band := report.LossBand{From: first * lossBlock, To: min((first+width)*lossBlock, t.longest), Loss: make([]float64, len(t.sums[0]))}
		for block := first; block < min(first+width, len(t.sums)); block++ {
			band.Tokens += t.tokens[block]
			for arm, sum := range t.sums[block] {
				band.Loss[arm] += sum
			}
		}
		for arm := range band.Loss {
			band.Loss[arm] /= float64(band.Tokens)
		}
		bands = append(bands, band)
	}
	return bands
}
