package main

import (
	"strings"
	"testing"
)

func TestContestAlternatesAndTakesRatiosWithinRounds(t *testing.T) {
	var order string
	scripted := func(s side, name string, values ...float64) contestant {
		return contestant{s, name, func() (float64, error) {
			order += name
			return values[strings.Count(order, name)-1], nil
		}}
	}
	entries, err := contest([]contestant{
		scripted(oursQ8, "k", 2, 20, 3), scripted(rival16, "a", 8, 60, 9), scripted(rival16, "b", 20), scripted(rivalQ8, "c", 4, 30, 9),
	}, seconds, 3)
	if err != nil || order != "kabccakkac" {
		t.Fatalf("got %v in the order %s", err, order)
	}
	for want, l := range map[string]line{
		"| x | k | 3.00 s | a | 9.00 s | 3.00 (3.00 to 4.00) | 3: met |":          {oursQ8, []side{rival16}, 3},
		"| x | k | 3.00 s | c | 9.00 s | 2.00 (1.50 to 3.00) | 2.5: **missed** |": {oursQ8, []side{rivalQ8}, 2.5},
		"| x | k | 3.00 s | no peer given | | | |":                                {oursQ8, []side{ours16}, 1},
	} {
		if got := (row{title: "x", unit: seconds}).format(l, entries); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
