package study

import (
	"kvlab/engine/study/report"
	"kvlab/internal/eval/stats"
)

// Mean is the mean of scores from 0 to 1, one for each item, with the interval that a report gives it.
func Mean(scores []float64, confidence float64) report.Mean { return newMean(scores, confidence) }

// Compare is a report's paired test of scores minus against, which must hold the
// same items in the same order.
func Compare(scores, against []float64, confidence float64) report.Difference {
	p := stats.Compare(against, scores, confidence)
	return report.Difference{
		Mean:   report.Mean{Mean: p.Difference, Low: p.Interval.Low, High: p.Interval.High},
		Better: p.Better, Worse: p.Worse, Test: p.Test, P: p.P, Corrected: p.P,
	}
}

// Correct sets each Corrected for a family of comparisons that are read together.
func Correct(family []*report.Difference) { correct(family) }
