package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/device"
	"kvlab/gpu/internal/probe"
	"kvlab/internal/noise"
)

// cost is what the launches of one kernel took.
type cost struct {
	launches int
	total    time.Duration
}

// stopwatch runs a model's kernels one at a time, and prints what each took.
type stopwatch struct {
	subject
	model backend.Model
	costs map[string]cost
}

// measureKernels prints a table of the kernels in a prompt and in steps of one and of many lanes.
func (s subject) measureKernels(d device.Device) (err error) {
	w := &stopwatch{subject: s, costs: map[string]cost{}}
	d.Debug, d.Timed = true, func(kernel string, elapsed time.Duration) {
		w.costs[kernel] = cost{w.costs[kernel].launches + 1, w.costs[kernel].total + elapsed}
	}
	if w.model, err = d.Load(s.shape.Weights()); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.model.Close()) }()
	fmt.Print("\nEach kernel alone. A time includes the launch and the wait for it, which the shortest show.\n\n")
	fmt.Println("| Work | Kernel | Launches | Each, µs | In all, ms | Share |")
	fmt.Println("|---|---|---|---|---|---|")
	err = w.workloads()
	if errors.Is(err, backend.ErrOutOfMemory) {
		fmt.Printf("\nThe rest was not run: %v.\n", err)
		return nil
	}
	return err
}

func (w *stopwatch) workloads() error {
	first := probe.NewLane(w.model, w.shape.Config, backend.Cache{Type: backend.F16, Signals: backend.Signals{Sum: true}})
	prompt, err := first.Prefill(noise.Tokens(w.shape.Vocab, 1, w.entries))
	if err != nil {
		return err
	}
	prompt.Predict.Logits = false
	err = w.time(fmt.Sprintf("a prompt of %d", w.entries), func() error {
		_, err := w.model.Forward([]backend.Segment{prompt})
		return err
	})
	if err != nil {
		return err
	}
	lanes := []*probe.Lane{first}
	for _, count := range []int{1, w.crowd} {
		for len(lanes) < count {
			fork, err := first.Fork(backend.F16)
			if err != nil {
				return err
			}
			lanes = append(lanes, fork)
		}
		if err := w.time(fmt.Sprintf("a step of %d", count), func() error { return w.step(lanes) }); err != nil {
			return err
		}
	}
	return nil
}

// step makes the calls of a policy that drops one entry by its summed attention.
func (w *stopwatch) step(lanes []*probe.Lane) error {
	var segments []backend.Segment
	var questions []backend.Question
	for _, l := range lanes {
		segment, err := l.Decode(1)
		if err != nil {
			return err
		}
		segment.Predict.Logits = false
		selection := &backend.Selection{Column: backend.Sum, RecentFrom: slices.Repeat([]int32{int32(w.entries)}, len(l.Heads))}
		segments, questions = append(segments, segment), append(questions, backend.Question{Cache: &l.Cache, Selection: selection})
	}
	if _, err := w.model.Forward(segments); err != nil {
		return err
	}
	if err := w.model.(backend.Gatherer).Gather(questions); err != nil {
		return err
	}
	for _, l := range lanes {
		if err := l.Evict(func(int) int { return w.entries }); err != nil {
			return err
		}
	}
	// Moves wait for the next call.
	return w.model.CopyPages(backend.F16, backend.F16, nil)
}

// time prints a row for each kernel that some work launches, the costliest first.
func (w *stopwatch) time(name string, work func() error) error {
	clear(w.costs)
	if err := work(); err != nil {
		return err
	}
	var all time.Duration
	for _, c := range w.costs {
		all += c.total
	}
	costliest := func(a, b string) int { return cmp.Compare(w.costs[b].total, w.costs[a].total) }
	for _, kernel := range slices.SortedFunc(maps.Keys(w.costs), costliest) {
		c := w.costs[kernel]
		seconds := c.total.Seconds()
		fmt.Printf("| %s | %s | %d | %.1f | %.2f | %.1f%% |\n", name, kernel, c.launches, 1e6*seconds/float64(c.launches), 1e3*seconds, 100*seconds/all.Seconds())
	}
	return nil
}
