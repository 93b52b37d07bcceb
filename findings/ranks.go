package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"gonum.org/v1/gonum/stat"

	"kvlab/engine/certify"
)

// resamplings is how often the items are weighted anew for a correlation's interval.
const resamplings = 2000

// harms says, by arm, how badly it did on each item. The arms may come from several studies.
type harms map[string]harm

type harm struct {
	items  []string
	values []float64
}

// KLs measures harm as the KL from the full cache.
func (s scores) KLs() (harms, error) {
	return s.harms(func(arm string) ([]float64, error) { return s.column(arm, "kl") })
}

// Losses measures harm as the full cache's score minus the arm's.
func (s scores) Losses() (harms, error) {
	return s.harms(func(arm string) ([]float64, error) {
		own, lost, err := s.pair(arm, certify.Baseline, "score")
		for i := range own {
			lost[i] -= own[i]
		}
		return lost, err
	})
}

func (s scores) harms(measure func(arm string) ([]float64, error)) (harms, error) {
	all := harms{}
	for _, arm := range s.Policies() {
		values, err := measure(arm)
		if err != nil {
			return nil, err
		}
		all[arm] = harm{s.distinct("item"), values}
	}
	return all, nil
}

// And adds the arms of another study.
func (h harms) And(more harms) harms {
	both := maps.Clone(more)
	maps.Copy(both, h)
	return both
}

// RanksLike is Spearman's correlation between the mean harm of these arms and that by another
// measure. Its interval is from the Bayesian bootstrap. An item has one weight wherever it
// stands, so arms and studies that share it stay paired.
func (h harms) RanksLike(other harms) (correlation, error) {
	arms := slices.Sorted(maps.Keys(h))
	for _, arm := range arms {
		if _, ok := other[arm]; !ok {
			return correlation{}, fmt.Errorf("%q has only one of the two measures; give both studies that arm", arm)
		}
	}
	spearman := func(weight func(item string) float64) float64 {
		return stat.Correlation(ranks(h.means(arms, weight)), ranks(other.means(arms, weight)), nil)
	}
	random := rand.New(rand.NewPCG(1, 1))
	draws := make([]float64, resamplings)
	for i := range draws {
		draws[i] = spearman(randomWeights(random))
	}
	slices.Sort(draws)
	return correlation{Arms: len(arms), interval: interval{
		Mean: spearman(func(string) float64 { return 1 }),
		Low:  stat.Quantile((1-confidence)/2, stat.Empirical, draws, nil),
		High: stat.Quantile((1+confidence)/2, stat.Empirical, draws, nil),
	}}, nil
}

// randomWeights draws an item's weight when it is first asked for.
func randomWeights(random *rand.Rand) func(item string) float64 {
	drawn := map[string]float64{}
	return func(item string) float64 {
		if _, ok := drawn[item]; !ok {
			drawn[item] = random.ExpFloat64()
		}
		return drawn[item]
	}
}

func (h harms) means(arms []string, weight func(item string) float64) (means []float64) {
	for _, arm := range arms {
		var weights []float64
		for _, item := range h[arm].items {
			weights = append(weights, weight(item))
		}
		means = append(means, stat.Mean(h[arm].values, weights))
	}
	return means
}

// ranks counts the values below each one, and half of those that equal it.
func ranks(values []float64) []float64 {
	ranked := make([]float64, len(values))
	for i, v := range values {
		for _, other := range values {
			switch {
			case other < v:
				ranked[i]++
			case other == v:
				ranked[i] += 0.5
			}
		}
	}
	return ranked
}

// correlation runs from −1 to 1.
type correlation struct {
	interval
	Arms int
}

// Positive holds if the whole interval is above 0.
func (c correlation) Positive() verdict { return decide(c.Low > 0, c.High < 0) }

func (c correlation) String() string {
	return strings.ReplaceAll(fmt.Sprintf("%.2f (%.2f to %.2f)", c.Mean, c.Low, c.High), "-", "−")
}
