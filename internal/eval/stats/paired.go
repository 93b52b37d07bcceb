package stats

import (
	"cmp"
	"math"
	"slices"
)

// Names of the tests that Compare chooses from.
const (
	TestMcNemar  = "exact McNemar"
	TestSignFlip = "exact sign-flip"
)

// equalWithin is the difference below which two scores count as the same.
const equalWithin = 1e-9

// Paired compares a candidate with the baseline on the same items.
type Paired struct {
	N int `json:"n"`
	// Difference is the mean of candidate minus baseline.
	Difference float64  `json:"difference"`
	Interval   Interval `json:"interval"`
	// Better and Worse count the items on which the candidate differs.
	Better int `json:"better"`
	Worse  int `json:"worse"`
	// P is the two-sided p-value of Test.
	P    float64 `json:"p"`
	Test string  `json:"test"`
}

// Compare takes two equally long lists of scores in [0, 1], one for each item.
func Compare(baseline, candidate []float64, confidence float64) Paired {
	p := Paired{N: len(baseline), Interval: Interval{-1, 1}, P: 1, Test: TestMcNemar}
	if p.N == 0 {
		return p
	}
	differences := make([]float64, p.N)
	var changes []float64
	for i := range differences {
		d := candidate[i] - baseline[i]
		if math.Abs(d) < equalWithin {
			continue
		}
		differences[i], changes = d, append(changes, d)
		if d > 0 {
			p.Better++
		} else {
			p.Worse++
		}
	}
	p.Difference = sum(differences) / float64(p.N)
	if binary(baseline) && binary(candidate) {
		p.Interval, p.P = tango(p.Worse, p.Better, p.N, confidence), McNemar(p.Worse, p.Better)
	} else {
		p.Interval, p.P, p.Test = boundedMean(differences, -1, 1, confidence), signFlip(changes), TestSignFlip
	}
	return p
}

// McNemar is the exact two-sided p-value where b items favour one arm and c the other.
func McNemar(b, c int) float64 { return min(1, 2*BinomialCDF(min(b, c), b+c, 0.5)) }

// tango is the score interval of a paired difference of shares (Tango, Statistics
// in Medicine 17, 1998). It keeps its coverage where few items or none differ.
func tango(worse, better, n int, confidence float64) Interval {
	z, size := normalQuantile(confidence), float64(n)
	b, c := float64(better), float64(worse)
	plausible := func(d float64) bool {
		linear := -b - c + (2*size-b+c)*d
		likeliestWorse := (math.Sqrt(max(0, linear*linear+8*size*c*d*(1-d))) - linear) / (4 * size)
		return math.Abs(b-c-size*d) <= z*math.Sqrt(max(0, size*(2*likeliestWorse+d*(1-d))))
	}
	edge := func(outside float64) float64 {
		inside := (b - c) / size
		for range 50 {
			if middle := (inside + outside) / 2; plausible(middle) {
				inside = middle
			} else {
				outside = middle
			}
		}
		return inside
	}
	return Interval{edge(-1), edge(1)}
}

// signFlip is the two-sided p-value of the summed differences among all ways to
// flip their signs. It counts these on a grid of whole steps. The grid depends on
// the sizes alone, never on the signs, so the test stays exact where it rounds.
func signFlip(differences []float64) float64 {
	const (
		finest = 2520 // divisible by 1 to 10, so usual partial scores lose nothing
		work   = 2e8  // bounds items × total steps
	)
	var largest, total float64
	for _, d := range differences {
		largest, total = max(largest, math.Abs(d)), total+math.Abs(d)
	}
	scale := max(1/largest, min(finest, work/(total*float64(len(differences)))))
	steps := make([]int, len(differences))
	up, down := 0, 0
	for i, d := range differences {
		steps[i] = max(1, int(math.Round(math.Abs(d)*scale)))
		if d > 0 {
			up += steps[i]
		} else {
			down += steps[i]
		}
	}
	if up+down == len(steps) {
		return McNemar(up, down)
	}
	// chance[s] is the chance that the steps flipped to one side add up to s.
	chance := make([]float64, min(up, down)+1)
	chance[0] = 1
	for _, step := range steps {
		for s := len(chance) - 1; s >= 0; s-- {
			if s >= step {
				chance[s] += chance[s-step]
			}
			chance[s] /= 2
		}
	}
	return min(1, 2*sum(chance))
}

// Holm corrects p-values for their number, and returns them in the same order.
func Holm(p []float64) []float64 {
	order := make([]int, len(p))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(p[a], p[b]) })
	corrected, floor := make([]float64, len(p)), 0.0
	for rank, i := range order {
		floor = max(floor, min(1, float64(len(p)-rank)*p[i]))
		corrected[i] = floor
	}
	return corrected
}
