// Package drift watches a stream of yes-or-no outcomes for a rate above a bound.
//
// It is a Shiryaev-Roberts e-detector. For each of a few higher rates it keeps the
// likelihood ratio against the bound, summed over every moment at which the rise
// could have begun. While the true rate is at most the bound, the mean of those sums
// grows by at most 1 an outcome. So it takes FalseAlarmRun outcomes or more, on
// average, to reach FalseAlarmRun, whatever the bound.
package drift

// FalseAlarmRun is the least mean number of outcomes before a false alarm.
const FalseAlarmRun = 10000

// oddsRatios are the rises looked for. The small ones notice a slight rise at all,
// and the large ones a steep rise soon.
var oddsRatios = [...]float64{1.5, 2, 4, 8}

// Evidence is a detector's state. The zero value has seen nothing.
type Evidence [len(oddsRatios)]float64

// Observe adds one outcome, whose rate should be at most bound.
func (e *Evidence) Observe(happened bool, bound float64) {
	for i, odds := range oddsRatios {
		ratio := 1 / (1 - bound + bound*odds)
		if happened {
			ratio *= odds
		}
		e[i] = (e[i] + 1) * ratio
	}
}

// Level is the evidence as a share of what raises the alarm: at 1 or more, the rate has risen.
func (e *Evidence) Level() float64 {
	sum := 0.0
	for _, value := range e {
		sum += value
	}
	return sum / float64(len(e)) / FalseAlarmRun
}
