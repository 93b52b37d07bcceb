package main

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// millinats is a mean KL with its bounds, in thousandths of a nat.
type millinats struct{ mean, low, high float64 }

// Point leaves out the interval.
func (v millinats) Point() string { return fmt.Sprintf("%.1f", v.mean) }

func (v millinats) String() string { return fmt.Sprintf("%s (%.1f to %.1f)", v.Point(), v.low, v.high) }

// KL is an arm's mean KL from the full cache, with Student's interval over the items.
func (s scores) KL(arm string) (millinats, error) {
	values, err := s.column(arm, "kl")
	if err != nil {
		return millinats{}, err
	}
	n := float64(len(values))
	mean, deviation := stat.MeanStdDev(values, nil)
	reach := distuv.StudentsT{Sigma: deviation / math.Sqrt(n), Nu: n - 1}.Quantile((1 + confidence) / 2)
	return millinats{1000 * mean, 1000 * max(0, mean-reach), 1000 * (mean + reach)}, nil
}
