package engine

import (
	"context"
	"math"
	"path/filepath"
	"sync"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

func footprintOf(t testing.TB, dir string, spec experiment.Spec) Footprint {
	t.Helper()
	sizer, err := NewSizer(context.Background(), dir, nil)
	if err != nil {
		t.Fatal(err)
	}
	footprints, err := sizer.Footprints(spec)
	if err != nil {
		t.Fatal(err)
	}
	return footprints[0]
}

func TestFootprintsAreWhatARunHolds(t *testing.T) {
	const page = backend.PageSize * tokenBytes
	m := load(t, "llama", Options{})
	for _, lane := range []string{
		"full", "full:cache=q8", "full:cache=fp8,narrow=start", "h2o", "h2o:cache=q4", "h2o:when=chunk", "snapkv", "deferkv", "lazy", "truncate", "quest",
	} {
		for _, size := range [][2]int{{320, 33}, {40, 70}} {
			spec := exact(t, size[0], size[1], 64, lane)
			got, f := mustRun(t, m, spec), footprintOf(t, filepath.Join(referenceDir, "llama"), spec)
			var steady int64
			for _, step := range got.steps {
				if l := step.Lanes[0]; l.Evicted > 0 || got.Lanes[0].Evicted == 0 {
					steady = max(steady, l.Bytes)
				}
			}
			peak := got.Lanes[0].PeakBytes
			if f.PeakBytes < peak || f.PeakBytes > peak+page || f.SteadyBytes < steady || f.SteadyBytes > steady+page {
				t.Errorf("%s, %v: planned %d and %d bytes, and held %d and %d", lane, size, f.PeakBytes, f.SteadyBytes, peak, steady)
			}
			if job, _ := m.Prepare(spec); job.Bytes() != f.ReservedBytes {
				t.Errorf("%s, %v: planned to reserve %d bytes, and reserved %d", lane, size, f.ReservedBytes, job.Bytes())
			}
		}
	}
}

func TestAFootprintCountsARehearsal(t *testing.T) {
	spec := exact(t, 320, 2, 64, "kvzip")
	got, f := mustRun(t, load(t, "llama", Options{}), spec), footprintOf(t, filepath.Join(referenceDir, "llama"), spec)
	if f.PeakBytes != got.Lanes[0].PeakBytes || f.PeakBytes <= 2*320*tokenBytes {
		t.Errorf("planned a peak of %d bytes, and held %d", f.PeakBytes, got.Lanes[0].PeakBytes)
	}
}

func TestConcurrentByHand(t *testing.T) {
	flat := Footprint{ReservedBytes: 100, SettledBytes: 100, reads: 100, piece: 256, steps: 1000}
	peaked := flat
	peaked.SettledBytes = 10
	brief := peaked
	brief.steps = 1
	for name, c := range map[string]struct {
		pool     int64
		requests []Footprint
		want     int
	}{
		"flat": {1050, []Footprint{flat}, 10}, "too large": {99, []Footprint{flat}, 0}, "scaled": {100 << 30, []Footprint{flat}, 1 << 30},
		"one prefill beside settled requests": {1000, []Footprint{peaked}, 91}, "over before it settles": {1000, []Footprint{brief}, 10},
	} {
		if got := Concurrent(c.pool, c.requests); got != c.want {
			t.Errorf("%s: %d, want %d", name, got, c.want)
		}
	}
}

// BenchmarkPlannedConcurrency gives the planned count over the peak of a replay in a fixed pool,
// made as a study's capacity replay is. It fails beyond 15%.
func BenchmarkPlannedConcurrency(b *testing.B) {
	const pool = 4 << 20
	m := load(b, "llama", Options{})
	for _, lane := range []string{"full", "full:cache=q8", "h2o", "h2o:when=chunk", "snapkv", "lazy"} {
		for name, size := range map[string][2]int{"long-prompt": {1000, 24}, "long-reply": {400, 150}} {
			b.Run(lane+"/"+name, func(b *testing.B) {
				spec := exact(b, size[0], size[1], 64, lane)
				planned := Concurrent(pool, []Footprint{footprintOf(b, filepath.Join(referenceDir, "llama"), spec)})
				for b.Loop() {
					ratio := float64(planned) / float64(replayPeak(b, m, spec, pool, 4*planned))
					b.ReportMetric(ratio, "x-replay")
					if !(math.Abs(ratio-1) <= 0.15) {
						b.Errorf("%d planned, which is %.2f times the replay's", planned, ratio)
					}
				}
			})
		}
	}
}

func replayPeak(b *testing.B, m *Model, spec experiment.Spec, pool int64, requests int) int {
	if _, err := m.Limit(pool, 0); err != nil {
		b.Fatal(err)
	}
	var runs sync.WaitGroup
	for range requests {
		runs.Go(func() {
			if _, err := m.Run(context.Background(), spec); err != nil {
				b.Error(err)
			}
		})
	}
	runs.Wait()
	return m.Usage().PeakRunning
}
