package main

import (
	"fmt"
	"io"
	"log"

	"kvlab/engine/experiment"
)

// sizes are a base experiment, and the same with ten times one of its numbers.
var sizes = []struct{ prompt, steps, lanes int }{{800, 64, 4}, {8000, 64, 4}, {800, 640, 4}, {800, 64, 40}}

func (a *arena) printGrowth(out io.Writer) error {
	times, peaks := make([][]float64, len(sizes)), make([][]float64, len(sizes))
	for range a.rounds {
		log.Printf("%s: growth", a.name)
		for i, size := range sizes {
			spec := experiment.Spec{Tokens: prompt(size.prompt), MaxTokens: size.steps, IgnoreEOS: true}
			for lane := range size.lanes {
				// Equal budgets would make equal lanes, which run as one.
				budget := fmt.Sprint(256 - size.lanes/2 + lane)
				spec.Policies = append(spec.Policies, experiment.Policy{Name: "h2o"}.With("budget", budget))
			}
			r, err := a.runSpec(ours16, spec)
			if err != nil {
				return err
			}
			times[i], peaks[i] = append(times[i], r.Stats.Seconds), append(peaks[i], r.megabytes)
		}
	}
	fmt.Fprintln(out, "\n| Prompt | Steps | `h2o` lanes | Time | Growth | Peak resident | Growth |\n|--:|--:|--:|--:|--:|--:|--:|")
	for i, size := range sizes {
		time, peak := median(times[i]), median(peaks[i])
		fmt.Fprintf(out, "| %d | %d | %d | %s | %.1f | %s | %.1f |\n", size.prompt, size.steps, size.lanes,
			seconds.format(time), time/median(times[0]), megabytes.format(peak), peak/median(peaks[0]))
	}
	return nil
}
