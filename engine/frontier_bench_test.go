package engine

import (
	"context"
	"testing"
	"time"

	"kvlab/engine/experiment"
)

// BenchmarkQueryScorers gives a run of 1,024 and 512 tokens over the full cache's. The
// budgets evict little, so that a shorter cache does not pay for the scoring.
func BenchmarkQueryScorers(b *testing.B) {
	m := loadReal(b, Options{})
	timed(b, m, 1536, 1, 0, "full", 1) // brings the weights and the pool into memory
	var expected, triattention []float64
	for b.Loop() {
		first := timed(b, m, 1024, 512, 1008, "expected", 1).Seconds
		full := timed(b, m, 1024, 512, 0, "full", 1).Seconds
		last := timed(b, m, 1024, 512, 1100, "triattention", 1).Seconds
		expected, triattention = append(expected, first/full), append(triattention, last/full)
	}
	b.ReportMetric(median(expected), "expected-x-full")
	b.ReportMetric(median(triattention), "triattention-x-full")
}

// BenchmarkKVzip gives its time to the first token of 1,024 over the full cache's.
func BenchmarkKVzip(b *testing.B) {
	m := loadReal(b, Options{})
	timed(b, m, 1024, 1, 0, "full", 1) // brings the weights into memory
	var ratios []float64
	for b.Loop() {
		own, full := timed(b, m, 1024, 1, 256, "kvzip", 1), timed(b, m, 1024, 1, 0, "full", 1)
		ratios = append(ratios, own.FirstTokenSeconds/full.FirstTokenSeconds)
	}
	b.ReportMetric(median(ratios), "prefills")
}

// BenchmarkQuestStep gives its median step at 8,000 entries and a budget of 512 over the full cache's.
func BenchmarkQuestStep(b *testing.B) {
	m := loadReal(b, Options{PrefixBytes: 1 << 28})
	steps := map[string][]float64{}
	for b.Loop() {
		for _, lane := range []string{"quest", "full"} {
			spec := exact(b, 8000, 48, 512, lane)
			spec.Cache = "f16"
			job, err := m.Prepare(spec)
			if err != nil {
				b.Fatal(err)
			}
			var last time.Time
			_, err = job.Run(context.Background(), RunOptions{Step: func(s experiment.Step) {
				if s.Step > 0 {
					steps[lane] = append(steps[lane], time.Since(last).Seconds())
				}
				last = time.Now()
			}})
			if err != nil {
				b.Fatal(err)
			}
		}
	}
	b.ReportMetric(median(steps["quest"])/median(steps["full"]), "x-full")
}

// BenchmarkMemoryOfQueryScorers gives the peak memory at 1,600 tokens over that at 400: 4 is linear, and 16 quadratic.
func BenchmarkMemoryOfQueryScorers(b *testing.B) {
	for name, lane := range map[string]string{"expected": "expected", "triattention": "triattention:every=4", "kvzip": "kvzip"} {
		b.Run(name, func(b *testing.B) {
			peak := func(prompt int) float64 {
				m := loadReal(b, Options{})
				return peakHeap(func() { timed(b, m, prompt, 5, prompt/4, lane, 1) }) + float64(m.Usage().PeakBytes)
			}
			for b.Loop() {
				b.ReportMetric(peak(1600)/peak(400), "x-memory")
			}
		})
	}
}
