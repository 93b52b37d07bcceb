package stats

import (
	"math"
)

// Power is the chance that a candidate of the given true risk is certified at a risk of
// alpha and an error probability of delta, if each of so many draws counts as a trial
// with the chance counting.
func Power(draws int, counting, trueRisk, alpha, delta float64) float64 {
	mean := float64(draws) * counting
	spread := math.Sqrt(mean * (1 - counting))
	// The number of trials is summed over in some 40 classes, each taken at its middle.
	width := max(1, int(spread/5))
	first := max(0, int(mean-4*spread)-1)
	power, below := 0.0, 0.0
	for n := first; n <= min(draws, int(mean+4*spread)+1); n += width {
		upTo := BinomialCDF(n+width-1, draws, counting)
		trials := n + width/2
		power += (upTo - below) * BinomialCDF(MaxHarms(trials, alpha, delta), trials, trueRisk)
		below = upTo
	}
	return power
}

// DrawsNeeded is, to within 1%, the fewest draws whose Power reaches the given one. It
// fails if no practical number will do.
func DrawsNeeded(counting, trueRisk, alpha, delta, power float64) (draws int, ok bool) {
	trials, ok := ItemsNeeded(trueRisk, alpha, delta, power)
	if !ok || !(counting*maxItems*100 >= float64(trials)) {
		return 0, false
	}
	draws = int(math.Ceil(float64(trials) / counting))
	for Power(draws, counting, trueRisk, alpha, delta) < power {
		draws += max(1, draws/100)
	}
	return draws, true
}
