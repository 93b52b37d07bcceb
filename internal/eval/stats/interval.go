package stats

import "math"

// Interval is a two-sided confidence interval.
type Interval struct {
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

// Wilson is the score interval of a share. With no items it is all of [0, 1].
func Wilson(successes float64, n int, confidence float64) Interval {
	if n == 0 {
		return Interval{0, 1}
	}
	z, size := normalQuantile(confidence), float64(n)
	share := successes / size
	centre := share + z*z/(2*size)
	half := z * math.Sqrt(share*(1-share)/size+z*z/(4*size*size))
	scale := 1 + z*z/size
	// Rounding must not leave a share of 0 or 1 outside its own interval.
	return Interval{max(0, min(share, (centre-half)/scale)), min(1, max(share, (centre+half)/scale))}
}

// Mean is the mean of scores in [0, 1], one for each item, with its interval:
// Wilson's if each is 0 or 1, and else that of boundedMean.
func Mean(scores []float64, confidence float64) (float64, Interval) {
	if len(scores) == 0 {
		return 0, Interval{0, 1}
	}
	total := sum(scores)
	mean := total / float64(len(scores))
	if binary(scores) {
		return mean, Wilson(total, len(scores), confidence)
	}
	return mean, boundedMean(scores, 0, 1, confidence)
}

// boundedMean is the normal interval of values between two bounds, after z²/2
// imagined values are added at each bound. That is Agresti and Coull's remedy for
// shares: a few items that happen to agree cannot give an interval of no width.
func boundedMean(values []float64, low, high, confidence float64) Interval {
	z := normalQuantile(confidence)
	weight := z * z / 2
	size := float64(len(values)) + 2*weight
	total := sum(values)
	centre := (total + weight*(low+high)) / size
	squares := weight * ((low-centre)*(low-centre) + (high-centre)*(high-centre))
	for _, v := range values {
		squares += (v - centre) * (v - centre)
	}
	half, mean := z*math.Sqrt(squares)/size, total/float64(len(values))
	return Interval{max(low, min(mean, centre-half)), min(high, max(mean, centre+half))}
}

// normalQuantile is the z that leaves 1-confidence in the two tails together.
func normalQuantile(confidence float64) float64 { return math.Sqrt2 * math.Erfinv(confidence) }

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

func binary(scores []float64) bool {
	for _, s := range scores {
		if s != 0 && s != 1 {
			return false
		}
	}
	return true
}
