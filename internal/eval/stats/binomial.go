// Package stats holds the intervals and exact tests behind reports and
// certificates. It imports nothing else of kvlab's.
package stats

import (
	"math"
	"sort"

	"gonum.org/v1/gonum/mathext"
)

// maxItems ends the search of ItemsNeeded: no study is that large.
const maxItems = 1_000_000

// BinomialCDF is the chance of at most k successes in n trials of chance p. It is
// the exact p-value of k harms in n items against "the risk is above p".
func BinomialCDF(k, n int, p float64) float64 {
	switch {
	case k < 0:
		return 0
	case k >= n || p <= 0:
		return 1
	case p >= 1:
		return 0
	case float64(k) > float64(n)*p:
		return 1 - lowerTail(n-k-1, n, 1-p)
	}
	return lowerTail(k, n, p)
}

// BinomialTail is the chance of at least k successes in n trials of chance p.
func BinomialTail(k, n int, p float64) float64 { return BinomialCDF(n-k, n, 1-p) }

// lowerTail needs k at or below the mean. The terms then fall from k downwards, so
// they are summed relative to the k-th, which alone is taken in log space.
func lowerTail(k, n int, p float64) float64 {
	sum, term := 1.0, 1.0
	for i := k; i > 0 && term > sum*1e-17; i-- {
		term *= float64(i) * (1 - p) / (float64(n-i+1) * p)
		sum += term
	}
	logTerm := logFactorial(n) - logFactorial(k) - logFactorial(n-k) + float64(k)*math.Log(p) + float64(n-k)*math.Log1p(-p)
	return min(1, math.Exp(logTerm+math.Log(sum)))
}

func logFactorial(n int) float64 {
	v, _ := math.Lgamma(float64(n + 1))
	return v
}

// ClopperPearson is the exact upper bound on a risk after k harms in n items. The
// true risk lies above it with a chance of at most delta.
func ClopperPearson(k, n int, delta float64) float64 {
	if k >= n {
		return 1
	}
	return mathext.InvRegIncBeta(float64(k+1), float64(n-k), 1-delta)
}

// MaxHarms is the most harms in n items that still certify a risk of alpha at the
// error probability delta. It is -1 if even none is too many.
func MaxHarms(n int, alpha, delta float64) int {
	return firstTrue(0, n, func(k int) bool { return BinomialCDF(k, n, alpha) > delta }) - 1
}

// LeastItems is the fewest items that can certify a risk of alpha at all.
func LeastItems(alpha, delta float64) int {
	return int(min(math.Ceil(math.Log(delta)/math.Log1p(-alpha)), math.MaxInt32))
}

// ItemsNeeded is the fewest items with which a candidate of the given true risk is
// certified with at least the chance power. It fails if no practical number will do.
func ItemsNeeded(trueRisk, alpha, delta, power float64) (n int, ok bool) {
	if !(trueRisk >= 0 && trueRisk < alpha) {
		return 0, false
	}
	// Power is a sawtooth in n. Its peaks lie where one more harm becomes allowed, and
	// rise with that number, so it is the number of harms that is searched for.
	allowing := func(k int) int {
		return firstTrue(k+1, maxItems, func(n int) bool { return BinomialCDF(k, n, alpha) <= delta })
	}
	most := MaxHarms(maxItems, alpha, delta)
	k := firstTrue(0, most+1, func(k int) bool { return BinomialCDF(k, allowing(k), trueRisk) >= power })
	if k > most {
		return 0, false
	}
	return allowing(k), true
}

// firstTrue bisects for the least value from low to high at which f holds, or high.
func firstTrue(low, high int, f func(int) bool) int {
	return low + sort.Search(high-low, func(i int) bool { return f(low + i) })
}
