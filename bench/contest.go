package main

import (
	"fmt"
	"log"
	"slices"
)

// unit says what a figure counts, and so whether more is better.
type unit string

const (
	tokensPerSecond unit = "tokens/s"
	seconds         unit = "s"
	megabytes       unit = "MB"
)

// lead is how many times better a is than b.
func (u unit) lead(a, b float64) float64 {
	if u == tokensPerSecond {
		return a / b
	}
	return b / a
}

func (u unit) format(v float64) string {
	switch {
	case v < 1:
		return fmt.Sprintf("%.3f %s", v, u)
	case v < 10:
		return fmt.Sprintf("%.2f %s", v, u)
	case v < 100:
		return fmt.Sprintf("%.1f %s", v, u)
	}
	return fmt.Sprintf("%.0f %s", v, u)
}

// A side is the contestants of which only the best counts, such as a peer's 16-bit settings.
type side int

const (
	ours16 side = iota
	oursQ8
	rival16
	rivalQ8
)

// contestant is a program in one setting.
type contestant struct {
	side    side
	name    string
	measure func() (float64, error)
}

// entry is a contestant's figures, one for each round.
type entry struct {
	contestant
	values []float64
}

// hopeless is how far behind the best of its side a setting may be, and still be run again.
const hopeless = 1.25

// contest runs the contestants in turn, so that a change in the machine's pace falls on
// all of them. Every other round goes backwards, so that none is always first.
func contest(contestants []contestant, u unit, rounds int) ([]*entry, error) {
	var entries []*entry
	for _, c := range contestants {
		entries = append(entries, &entry{contestant: c})
	}
	for range rounds {
		for _, e := range entries {
			value, err := e.measure()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", e.name, err)
			}
			log.Printf("  %s: %s", e.name, u.format(value))
			e.values = append(e.values, value)
		}
		all := slices.Clone(entries)
		entries = slices.DeleteFunc(entries, func(e *entry) bool {
			return u.lead(median(best(all, u, e.side).values), median(e.values)) > hopeless
		})
		slices.Reverse(entries)
	}
	return entries, nil
}

// best is the entry of some sides with the best median, or nil.
func best(entries []*entry, u unit, sides ...side) (found *entry) {
	for _, e := range entries {
		if slices.Contains(sides, e.side) && (found == nil || u.lead(median(e.values), median(found.values)) > 1) {
			found = e
		}
	}
	return found
}

// spread is the median and the range of a ratio that is taken within each round.
type spread struct{ median, least, most float64 }

func (u unit) leads(a, b *entry) spread {
	leads := make([]float64, len(a.values))
	for round := range leads {
		leads[round] = u.lead(a.values[round], b.values[round])
	}
	return spread{median(leads), slices.Min(leads), slices.Max(leads)}
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
