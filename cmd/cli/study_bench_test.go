//go:build unix

package cli

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"kvlab/engine"
	"kvlab/engine/experiment"
)

// BenchmarkStudyMemory sets the peak resident memory of a whole study of 10,000
// items against that of 1,000. The tiny model leaves no weights to hide behind.
func BenchmarkStudyMemory(b *testing.B) {
	peak := func(items int) float64 {
		path := writeStudy(b, items, "policies: [streaming]\nbudgets: [7, 6, 5, 10, 20, 30]\nmax_tokens: 2")
		p := startStudyProcess(b, "study", path, "--out", b.TempDir(), "--threads", "1")
		p.awaitExit(b, 0)
		return float64(p.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
	}
	for b.Loop() {
		small, large := peak(1000), peak(10000)
		b.ReportMetric(small, "maxrss@1000")
		b.ReportMetric(large/small, "ratio")
	}
}

// BenchmarkStudyWorkers sets two one-thread workers against one, from when they
// have loaded the model to the last item.
func BenchmarkStudyWorkers(b *testing.B) {
	if !engine.Local(experiment.DefaultModel) {
		b.Skip("the default model is not in the cache")
	}
	const items = 48
	seconds := func(n int) float64 {
		path, out := writeStudy(b, items, "policies: [h2o]\nbudgets: [50%]\nmax_tokens: 8\nignore_eos: true\nlatency_items: 0"), b.TempDir()
		coordinator, join, _ := startCoordinator(b, path, out, "127.0.0.1:0", "--no-work", "--model", experiment.DefaultModel)
		var workers []*studyProcess
		for range n {
			workers = append(workers, startStudyProcess(b, join...))
		}
		coordinator.await(b, func() bool {
			return slices.ContainsFunc(workers, func(w *studyProcess) bool { return strings.Contains(w.output(), "Joining") })
		})
		start := time.Now()
		<-workers[0].ended
		elapsed := time.Since(start).Seconds()
		coordinator.awaitExit(b, 0)
		return elapsed
	}
	for b.Loop() {
		one, two := seconds(1), seconds(2)
		b.ReportMetric(items/one, "items/s@1")
		b.ReportMetric(one/two, "ratio")
	}
}
