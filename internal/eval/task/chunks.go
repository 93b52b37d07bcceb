package task

import (
	"fmt"
	"strings"

	"kvlab/engine/experiment"
)

// chunks imitates a retriever's output: windows of one document that overlap, in no
// order, so that each sentence is there several times and much of the cache is redundant.
func chunks(d *draw) Item {
	var things, facts, numbers []string
	for i := range d.Keys {
		things, numbers = append(things, d.fresh(func() string { return needleKey(d.Rand) })), append(numbers, d.number())
		facts = append(facts, fmt.Sprintf("The serial number of the %s is %s.", things[i], numbers[i]))
	}
	document := d.scatter(shuffled(d.Rand, facts), d.filler())
	// Windows begin before the document and end after it, so its edges get all their copies.
	var windows []string
	for start := 1 - d.Copies; start < len(document); start++ {
		windows = append(windows, strings.Join(document[max(0, start):min(len(document), start+d.Copies)], " "))
	}
	windows = shuffled(d.padding, windows)
	for i, window := range windows {
		windows[i] = fmt.Sprintf("Passage %d: %s", i+1, window)
	}
	return Item{
		Input: experiment.Spec{
			Context:   "A search found these passages.\n\n" + strings.Join(windows, "\n"),
			Question:  "What is the serial number of the " + things[0] + "?",
			Prefix:    "The serial number of the " + things[0] + " is",
			MaxTokens: d.Digits + 8,
		},
		References: [][]string{numbers[:1]},
		Scorer:     "contains",
	}
}
