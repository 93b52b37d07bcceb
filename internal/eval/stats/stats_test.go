package stats

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance) {
		t.Errorf("%s is %.8g, want %.8g", what, got, want)
	}
}

func TestLargestCertifiableHarms(t *testing.T) {
	sizes := []int{50, 59, 100, 200, 300, 500, 1000}
	for _, c := range []struct {
		alpha, delta      float64
		binomial, bentkus []int
		least             int
	}{
		{0.05, 0.05, []int{-1, 0, 1, 4, 8, 16, 38}, []int{-1, 0, 0, 3, 7, 14, 35}, 59},
		{0.05, 0.10, []int{0, 0, 1, 5, 9, 18, 40}, []int{0, 0, 1, 4, 8, 16, 37}, 45},
		{0.10, 0.05, []int{1, 1, 4, 12, 21, 38, 84}, []int{0, 1, 3, 11, 19, 35, 80}, 29},
		{0.01, 0.05, []int{-1, -1, -1, -1, 0, 1, 4}, []int{-1, -1, -1, -1, 0, 0, 3}, 299},
	} {
		var binomial, bentkus []int
		for _, n := range sizes {
			binomial, bentkus = append(binomial, MaxHarms(n, c.alpha, c.delta)), append(bentkus, maxBentkus(n, c.alpha, c.delta))
		}
		if least := LeastItems(c.alpha, c.delta); !slices.Equal(binomial, c.binomial) || !slices.Equal(bentkus, c.bentkus) || least != c.least {
			t.Errorf("got %v, %v and %d, want %v", binomial, bentkus, least, c)
		}
	}
	if b, h := MaxHarms(1200, 0.05, 0.05), maxBentkus(1200, 0.05, 0.05); b != 47 || h != 44 {
		t.Errorf("at 1200 items got %d and %d, want 47 and 44", b, h)
	}
}

// hoeffdingBentkus is the p-value against "the mean loss is above alpha" that holds
// for any loss in [0, 1]. k is the summed loss of n items, rounded up. For losses
// of 0 and 1 BinomialCDF is never weaker.
func hoeffdingBentkus(k, n int, alpha float64) float64 {
	mean := min(float64(k)/float64(n), alpha)
	divergence := (1 - mean) * math.Log((1-mean)/(1-alpha))
	if mean > 0 {
		divergence += mean * math.Log(mean/alpha)
	}
	return min(math.Exp(-float64(n)*divergence), math.E*BinomialCDF(k, n, alpha))
}

func maxBentkus(n int, alpha, delta float64) int {
	k := -1
	for hoeffdingBentkus(k+1, n, alpha) <= delta {
		k++
	}
	return k
}

func TestPValuesAndBounds(t *testing.T) {
	for _, c := range []struct {
		k, n                int
		p, bentkus, u5, u10 float64
	}{
		{0, 59, .048495, .048495, .049508, .038275},
		{1, 100, .037081, .084280, .046560, .038339},
		{2, 100, .118263, .296919, .061619, .052345},
		{4, 200, .026447, .071890, .045180, .039570},
		{5, 200, .062342, .169464, .051843, .045879},
		{47, 1200, .045057, .122479, .049675, .047354},
	} {
		near(t, "p", BinomialCDF(c.k, c.n, 0.05), c.p, 6e-7)
		near(t, "Hoeffding-Bentkus", hoeffdingBentkus(c.k, c.n, 0.05), c.bentkus, 6e-7)
		near(t, "the bound at 0.05", ClopperPearson(c.k, c.n, 0.05), c.u5, 6e-7)
		near(t, "the bound at 0.10", ClopperPearson(c.k, c.n, 0.10), c.u10, 6e-7)
	}
	near(t, "the bound with all harmed", ClopperPearson(7, 7, 0.05), 1, 0)
	near(t, "the chance of 8 heads in 10", BinomialTail(8, 10, 0.5), 56.0/1024, 1e-14)
	near(t, "the chance of at most 8", BinomialCDF(8, 10, 0.5), 1013.0/1024, 1e-14)
	near(t, "half of a million and one", BinomialCDF(500_000, 1_000_001, 0.5), 0.5, 1e-8)
	near(t, "p at the bound", BinomialCDF(50_000, 1_000_000, ClopperPearson(50_000, 1_000_000, 0.01)), 0.01, 1e-6)
}

func TestItemsNeededIsTheFirstWithPower(t *testing.T) {
	for _, risk := range []float64{0, 0.005, 0.01, 0.02, 0.03} {
		want := 1
		for BinomialCDF(MaxHarms(want, 0.05, 0.05), want, risk) < 0.8 {
			want++
		}
		if got, ok := ItemsNeeded(risk, 0.05, 0.05, 0.8); !ok || got != want {
			t.Errorf("at a true risk of %g got %d, want %d", risk, got, want)
		}
	}
	for _, risk := range []float64{0.05, 0.0499999, 0.2, math.NaN()} {
		if n, ok := ItemsNeeded(risk, 0.05, 0.05, 0.8); ok {
			t.Errorf("at a true risk of %g got %d, want none", risk, n)
		}
	}
}

func repeated(counts []int, values ...float64) (all []float64) {
	for i, n := range counts {
		all = append(all, slices.Repeat(values[i:i+1], n)...)
	}
	return all
}

func TestThirtyItemsShowTheirInterval(t *testing.T) {
	mean, in := Mean(repeated([]int{11, 19}, 1, 0), 0.95)
	near(t, "the mean", mean, 11.0/30, 1e-15)
	near(t, "the low end", in.Low, 0.219, 5e-4)
	near(t, "the high end", in.High, 0.545, 5e-4)
	if _, in := Mean([]float64{0.5, 0.5, 0.5}, 0.95); in.High-in.Low < 0.3 {
		t.Errorf("three equal scores give the narrow interval %v", in)
	}
}

func TestPairedResultsGetAPairedTest(t *testing.T) {
	counts := []int{58, 12, 2, 28}
	p := Compare(repeated(counts, 1, 1, 0, 0), repeated(counts, 1, 0, 1, 0), 0.95)
	near(t, "the difference", p.Difference, -0.10, 1e-15)
	near(t, "p", p.P, 0.0129, 5e-5)
	if p.Test != TestMcNemar || p.Worse != 12 || p.Better != 2 || p.Interval.High >= 0 || p.Interval.Low > -0.15 {
		t.Errorf("got %+v", p)
	}
	// With no item differing, the score interval is ±z²/(n+z²).
	same := Compare(repeated(counts, 1, 1, 0, 0), repeated(counts, 1, 1, 0, 0), 0.95)
	near(t, "the high end", same.Interval.High, 3.841459/103.841459, 1e-6)
	near(t, "the low end", same.Interval.Low, -3.841459/103.841459, 1e-6)
	near(t, "p", same.P, 1, 0)
}

func TestSignFlipEqualsEnumeration(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		differences := make([]float64, 1+r.IntN(10))
		for i := range differences {
			differences[i] = float64(1+r.IntN(6)) / 6 * float64(1-2*r.IntN(2))
		}
		extreme := 0.0
		for signs := range 1 << len(differences) {
			total := 0.0
			for i, d := range differences {
				total += d * float64(1-2*(signs>>i&1))
			}
			if math.Abs(total) >= math.Abs(sum(differences))-1e-9 {
				extreme++
			}
		}
		near(t, "p", signFlip(differences), extreme/float64(int(1)<<len(differences)), 1e-12)
	}
}

func TestPairedIntervalsCover(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for _, loss := range []float64{1, 0.5} {
		const trials, items, worse, better = 1000, 60, 0.08, 0.02
		covered := 0
		for range trials {
			baseline, candidate := make([]float64, items), make([]float64, items)
			for i := range baseline {
				if u := r.Float64(); u < worse {
					baseline[i] = loss
				} else if u < worse+better {
					candidate[i] = loss
				}
			}
			if in, truth := Compare(baseline, candidate, 0.95).Interval, (better-worse)*loss; in.Low <= truth && truth <= in.High {
				covered++
			}
		}
		if covered < 935 {
			t.Errorf("with losses of %g, %d of %d intervals cover the truth", loss, covered, trials)
		}
	}
}

func TestHolm(t *testing.T) {
	for i, got := range Holm([]float64{0.01, 0.04, 0.03, 0.005, 0.9}) {
		near(t, "the corrected p", got, []float64{0.04, 0.09, 0.09, 0.025, 0.9}[i], 1e-15)
	}
}
