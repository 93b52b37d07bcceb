package experiment

import (
	"strings"
	"testing"
)

func TestLoopStart(t *testing.T) {
	const none = -1
	for text, want := range map[string]int{
		"":                      none,
		"a plain reply":         none,
		"it is 1000000":         none,
		"so: abcdeabcde":        none,
		"ToToToToToTo":          0,
		"so: abcdeabcdeabcdeab": 4,
		"so: abcdeabcdeabcde and then the answer":     none,
		"so:" + strings.Repeat(" wait,", 16) + "done": 3,
	} {
		var tokens []int
		for _, r := range text {
			tokens = append(tokens, int(r))
		}
		got, loops := LoopStart(tokens)
		if !loops {
			got = none
		}
		if got != want {
			t.Errorf("%q: the loop starts at %d, want %d", text, got, want)
		}
	}
}
