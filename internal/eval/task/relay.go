package task

import (
	"fmt"
	"strings"

	"kvlab/engine/experiment"
)

const (
	// maxRelay is the most places in one item.
	maxRelay = 1000
	// shownSteps open the reply, so that a small model takes up their form.
	shownSteps = 2
)

// relay is reasoning in many steps: a trail is followed from sign to sign, one written
// line a step. Each step needs the line before it and a sign that has lain idle since
// the prompt. Every whole line is scored, since a reply that skips ahead and then
// repeats itself would end in the right place too.
func relay(d *draw) Item {
	steps := shownSteps + d.Hops
	text, name := d.filler(), d.placeNamer(d.Chains*(steps+1))
	var route, signs []string
	for range d.Chains {
		route, signs = []string{name()}, nil
		for i := range steps {
			route = append(route, name())
			signs = append(signs, fmt.Sprintf("The %s points to the %s.", route[i], route[i+1]))
		}
		if word(d.Order) == "shuffled" {
			text = d.scatter(shuffled(d.Rand, signs), text)
		} else {
			text = d.scatter(signs, text)
		}
	}
	lines := make([]string, steps)
	for i, sign := range signs {
		lines[i] = fmt.Sprintf("%d. %s", i+1, strings.TrimSuffix(sign, "."))
	}
	return Item{
		Input: experiment.Spec{
			Context:   strings.Join(text, " "),
			Question:  fmt.Sprintf("Follow the trail from the %s for %d steps, one step a line.", route[0], steps),
			Prefix:    fmt.Sprintf("%s.\n%d. The %s", strings.Join(lines[:shownSteps], ".\n"), shownSteps+1, route[shownSteps]),
			MaxTokens: 8 + 16*d.Hops,
		},
		References: [][]string{lines[shownSteps+1:]},
		Scorer:     "contains_all",
	}
}

// placeNamer gives names that share no word while the word lists allow it.
func (d *draw) placeNamer(count int) func() string {
	if count > len(adjectives) {
		return func() string { return d.fresh(func() string { return needleKey(d.Rand) }) }
	}
	first, second, i := shuffled(d.Rand, adjectives), shuffled(d.Rand, nouns), -1
	return func() string {
		i++
		return first[i] + " " + second[i]
	}
}
