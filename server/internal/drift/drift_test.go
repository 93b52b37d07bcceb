package drift

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// runLengths simulates detectors that first see so many outcomes at the bound, and
// gives the outcomes at the rate that each then takes to fire, in rising order.
func runLengths(bound, rate float64, calm, runs int) []int {
	random := rand.New(rand.NewPCG(1, 2))
	var lengths []int
	for len(lengths) < runs {
		var e Evidence
		for i := 0; i < calm && e.Level() < 1; i++ {
			e.Observe(random.Float64() < bound, bound)
		}
		n := 0
		for ; e.Level() < 1; n++ {
			e.Observe(random.Float64() < rate, bound)
		}
		if n > 0 {
			lengths = append(lengths, n)
		}
	}
	slices.Sort(lengths)
	return lengths
}

func TestFalseAlarmsAreRare(t *testing.T) {
	for _, bound := range []float64{0.01, 0.05, 0.3} {
		const runs = 500
		total := 0
		for _, n := range runLengths(bound, bound, 0, runs) {
			total += n
		}
		t.Logf("at a bound of %g, a false alarm takes %d outcomes", bound, total/runs)
		if total/runs < 10000 {
			t.Errorf("that is under 10,000")
		}
	}
}

func TestARiseIsCaughtSoon(t *testing.T) {
	for rate, limit := range map[float64]int{0.3: 50, 0.1: 400} {
		for _, calm := range []int{0, 1000} {
			median := runLengths(0.05, rate, calm, 501)[250]
			t.Logf("after %d calm outcomes, %g is caught in a median of %d", calm, rate, median)
			if median > limit {
				t.Errorf("that is over %d", limit)
			}
		}
	}
}
