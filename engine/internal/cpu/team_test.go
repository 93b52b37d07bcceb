package cpu

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func startTeam(t *testing.T, threads int) *team {
	team := newTeam(nil, threads)
	t.Cleanup(team.stop)
	return team
}

func TestTeamRunsEachTaskOnce(t *testing.T) {
	team := startTeam(t, 5)
	for job := range 3000 {
		counts := make([]int, job%23)
		team.run(len(counts), func(_ *worker, i int) { counts[i]++ })
		if slices.ContainsFunc(counts, func(n int) bool { return n != 1 }) {
			t.Fatalf("the tasks of job %d ran %v times", job, counts)
		}
	}
}

// together returns a function that blocks until n threads are in it.
func together(n int64) func() {
	var arrived atomic.Int64
	all := make(chan struct{})
	return func() {
		if arrived.Add(1) == n {
			close(all)
		}
		<-all
	}
}

func TestIdleWorkersSleepAndWake(t *testing.T) {
	team := startTeam(t, 4)
	for range 3 {
		meet := together(4)
		team.run(4, func(*worker, int) { meet() })
		deadline := time.Now().Add(time.Minute)
		for slices.ContainsFunc(team.workers[1:], func(w *worker) bool { return !w.asleep.Load() }) {
			if time.Now().After(deadline) {
				t.Fatal("an idle worker keeps spinning")
			}
			time.Sleep(time.Millisecond)
		}
	}
}

func TestWorkerPanicReachesCaller(t *testing.T) {
	team := startTeam(t, 2)
	defer func() {
		if f, _ := recover().(*failure); f == nil || f.Error() != "broken task" || !strings.Contains(string(f.Stack()), "team_test.go") {
			t.Errorf("recovered %v, want the bare cause with its stack aside", f)
		}
		team.run(2, func(*worker, int) {})
	}()
	var turn atomic.Int64
	meet := together(2)
	team.run(2, func(w *worker, _ int) {
		meet()
		if w != team.workers[0] {
			panic("broken task")
		}
		team.inTurn(w, &turn, 1, 2, func() {})
	})
}
