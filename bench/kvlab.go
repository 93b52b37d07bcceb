package main

import (
	"encoding/json"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"kvlab/engine/bench"
	"kvlab/engine/experiment"
)

var names = map[side]string{ours16: "16 bits", oursQ8: "`q8`"}

// ownTarget is how many times faster than 16-bit weights 8-bit ones are to be.
func ownTarget() float64 {
	if cpu.X86.HasAVX512VNNI || cpu.X86.HasAVXVNNI {
		return 2.5
	}
	return 1.5
}

// runKvlab runs a command on the CPU, with one side's weights.
func (a *arena) runKvlab(into any, stdin []byte, s side, threads int, args ...any) (process, error) {
	args = append(args, "--json", "--device", "cpu", "--threads", threads)
	if s == oursQ8 {
		args = append(args, "--weights", "q8")
	}
	return a.execute(into, stdin, a.kvlab, args...)
}

// work is one round of kvlab bench.
func (a *arena) work(s side, work string, u unit, threads int) contestant {
	return contestant{s, names[s], func() (float64, error) {
		var report bench.Report
		_, err := a.runKvlab(&report, nil, s, threads, "bench", "--model", a.model, "--work", work, "--rounds", 1, "--steps", a.steps)
		switch {
		case err != nil:
			return 0, err
		case u == seconds:
			return report.Rows[0].Seconds, nil
		}
		return report.Rows[0].TokensPerSecond, nil
	}}
}

func (a *arena) both(work string, u unit) []contestant {
	return []contestant{a.work(ours16, work, u, a.threads), a.work(oursQ8, work, u, a.threads)}
}

func (a *arena) speed(work string) contestant {
	return a.work(ours16, work, tokensPerSecond, a.threads)
}

func (a *arena) comparison(threads int) contestant {
	return a.work(ours16, "comparison", seconds, threads)
}

// run is a finished kvlab run.
type run struct {
	process
	experiment.Result
}

func (a *arena) runSpec(s side, spec experiment.Spec) (r run, _ error) {
	spec.Model = a.model
	text, err := json.Marshal(spec)
	if err != nil {
		return r, err
	}
	r.process, err = a.runKvlab(&r.Result, text, s, a.threads, "run", "-")
	return r, err
}

func prompt(n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = i * i % 251
	}
	return ids
}

func (a *arena) firstToken(s side, tokens int) contestant {
	return contestant{s, names[s], func() (float64, error) {
		r, err := a.runSpec(s, experiment.Spec{Tokens: prompt(tokens), MaxTokens: 1})
		return r.seconds, err
	}}
}

// q8Share is the size of 64 codes and their scale, beside 64 weights in 16 bits.
const q8Share = 66.0 / 128

// memory sets the comparison's peak beside what it is allowed, which its caches decide.
func (a *arena) memory(s, allowance side) []contestant {
	var last run
	peak := func() (_ float64, err error) {
		last, err = a.runSpec(s, bench.Comparison())
		return last.megabytes, err
	}
	allowed := func() (float64, error) {
		weights, err := a.checkpointBytes()
		total := float64(weights)
		if s == oursQ8 {
			total *= q8Share
		}
		for _, lane := range last.Lanes {
			total += float64(lane.FinalBytes)
		}
		return total/1e6 + 150, err
	}
	return []contestant{{s, names[s], peak}, {allowance, "weights, caches and 150 MB", allowed}}
}

// withNeighbour keeps one more thread busy while a contestant runs.
func withNeighbour(c contestant) contestant {
	return contestant{c.side, c.name, func() (float64, error) {
		var done atomic.Bool
		defer done.Store(true)
		go func() {
			for !done.Load() {
				continue
			}
		}()
		return c.measure()
	}}
}
