package task

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/score"
)

func countWords(text string) int { return len(strings.Fields(text)) }

func readAll(spec string, env Env) (items []Item, err error) {
	var s Spec
	if err := experiment.Decode([]byte(spec), &s); err != nil {
		return nil, err
	}
	env.Count = countWords
	for it, err := range s.Read(env) {
		if err != nil {
			return items, err
		}
		items = append(items, it)
	}
	return items, nil
}

func mustRead(t *testing.T, spec string, env Env) []Item {
	t.Helper()
	items, err := readAll(spec, env)
	if err != nil {
		t.Fatal(err)
	}
	return items
}

func groups(pattern, text string) (all []string) {
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		all = append(all, m[1])
	}
	return all
}

func solveNeedle(it Item) (codes []string) {
	for _, key := range groups(`(?:for the|,|and) (\w+ \w+)`, it.Input.Question) {
		codes = append(codes, groups(`code for the `+key+` is ([\w-]+)\.`, it.Input.Context)...)
	}
	return []string{strings.Join(codes, ", ")}
}

func solveCounting(it Item) []string {
	counts := map[string]int{}
	_, text, _ := strings.Cut(it.Input.Context, "\n\n")
	for _, word := range groups(`([a-z]+)`, text) {
		counts[word]++
	}
	// Ties would go against the references, so only a clear lead passes.
	asked := it.References[0]
	for _, word := range asked {
		counts[word]--
	}
	ranked := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return counts[b] - counts[a] })
	if counts[ranked[len(asked)-1]] < counts[ranked[len(asked)]] {
		return nil
	}
	return []string{strings.Join(ranked[:len(asked)], " ")}
}

// solvers answer from an item's text alone, as a flawless model would.
var solvers = map[string]func(Item) []string{
	"needle": solveNeedle, "needle_multikey": solveNeedle, "needle_multivalue": solveNeedle, "needle_multiquery": solveNeedle,
	"common_words": solveCounting, "frequent_words": solveCounting,
	"tracking": func(it Item) []string {
		var names []string
		for next := groups(`to (\d+)`, it.Input.Question); len(next) > 0; names = append(names, next...) {
			next = groups(`(\w+) = `+next[0]+`\.`, it.Input.Context)
		}
		return []string{strings.Join(names, " ")}
	},
	"chunks": func(it Item) []string { return groups(it.Input.Prefix+` (\d+)`, it.Input.Context)[:1] },
	"conversation": func(it Item) (replies []string) {
		for _, fact := range groups(`What is my ([a-z ]+)\?`, it.Text()) {
			replies = append(replies, groups(`My `+fact+` is (\d+)`, it.Text())...)
		}
		return replies
	},
	"relay": func(it Item) []string {
		var lines string
		next := groups(`from the (\w+ \w+)`, it.Input.Question)
		for step := 1; len(next) > 0; step++ {
			from := next[0]
			next = groups(`The `+from+` points to the (\w+ \w+)`, it.Input.Context)
			if len(next) > 0 {
				lines += fmt.Sprintf("%d. The %s points to the %s.\n", step, from, next[0])
			}
		}
		if reply, ok := strings.CutPrefix(lines, it.Input.Prefix); ok {
			return []string{reply}
		}
		return nil
	},
}

func replies(texts []string) (all []score.Reply) {
	for _, text := range texts {
		all = append(all, score.Reply{Text: text})
	}
	return all
}

func TestGeneratedItemsFitAndCanBeSolved(t *testing.T) {
	specs := []string{"needle, filler: needles, value: uuid", "needle_multikey, filler: noise", "tracking, chains: 3", "relay, hops: 12, chains: 4, order: shuffled"}
	for _, spec := range slices.AppendSeq(specs, maps.Keys(generators)) {
		kind, _, _ := strings.Cut(spec, ",")
		for _, it := range mustRead(t, "{kind: "+spec+", items: 10, length: [600, 3000]}", Env{}) {
			length, _ := strconv.Atoi(it.Tags[TagLength])
			if got := countWords(it.Text()); got > length || got < length*85/100 {
				t.Errorf("%s %s has %d tokens", spec, it.ID, got)
			}
			if err := it.Input.Validate(); err != nil || replyCount(it.Input) != len(it.References) {
				t.Errorf("%s %s: %v, with %d replies", spec, it.ID, err, replyCount(it.Input))
			}
			if got, err := it.Score(replies(solvers[kind](it)), nil); err != nil || got.Score != 1 {
				t.Errorf("%s %s: the solver gets %+v, %v against %v", spec, it.ID, got, err, it.References)
			}
			echo := slices.Repeat([]string{it.Input.Question + it.Input.Prefix}, len(it.References))
			if got, err := it.Score(replies(echo), nil); err != nil || got.Score != 0 {
				t.Errorf("%s %s: an echo of the question gets %+v, %v", spec, it.ID, got, err)
			}
		}
	}
}

func TestRelayGivesNoCreditForSkippingToTheEnd(t *testing.T) {
	it := mustRead(t, "{kind: relay, items: 1, hops: 3, length: 200}", Env{})[0]
	places := groups(`to the (\w+ \w+)`, solvers["relay"](it)[0])
	skipped := fmt.Sprintf(" points to the %s.\n4. The %[1]s points to the %s.\n5. The %[2]s points to the %[2]s.", places[1], places[2])
	if got, err := it.Score(replies([]string{skipped}), nil); err != nil || got.Score != 0 {
		t.Errorf("%q gets %+v, %v", skipped, got, err)
	}
}

func TestItemsAreSeededAndStayWhenATaskGrows(t *testing.T) {
	grown := map[string]Item{}
	for _, it := range mustRead(t, "{kind: needle, items: 40, length: [100, 200]}", Env{}) {
		grown[it.ID] = it
	}
	if len(grown) != 40 {
		t.Errorf("40 items have %d ids", len(grown))
	}
	other := mustRead(t, "{kind: needle, items: 10, length: 200, seed: 1}", Env{})
	for i, it := range mustRead(t, "{kind: needle, items: 10, length: 200}", Env{}) {
		if !reflect.DeepEqual(it, grown[it.ID]) || it.Digest() == other[i].Digest() {
			t.Errorf("item %s must stay as the task grows, and change with the seed", it.ID)
		}
	}
}

func TestTheNeedleLiesAtItsDepth(t *testing.T) {
	for _, it := range mustRead(t, "{kind: needle_multikey, items: 5, length: 2000}", Env{}) {
		depth, _ := strconv.Atoi(it.Tags[TagDepth])
		if at := 100 * strings.Index(it.Input.Context, it.References[0][0]) / len(it.Input.Context); at < depth-3 || at > depth+3 {
			t.Errorf("the needle of depth %d lies at %d", depth, at)
		}
	}
}

func TestTheQuestionIsHiddenOrSeenAsStated(t *testing.T) {
	hidden, seen := mustRead(t, "{kind: needle, items: 1}", Env{})[0], mustRead(t, "{kind: needle, items: 1, question: Seen}", Env{})[0]
	if hidden.Tags[TagQuestion] != "hidden" || hidden.Input.Question == "" || seen.Tags[TagQuestion] != "seen" || seen.Input.Prompt == "" || seen.Text() != hidden.Text() {
		t.Errorf("got %+v and %+v", hidden, seen)
	}
}

func TestALongConversationStaysWithinTheLimitOnMessages(t *testing.T) {
	if err := mustRead(t, "{kind: conversation, items: 1, length: 100000}", Env{})[0].Input.Validate(); err != nil {
		t.Error(err)
	}
}

func TestAGuessedLengthRefusesNothing(t *testing.T) {
	if items := mustRead(t, "{kind: needle, items: 3, length: 9}", Env{Rough: true}); len(items) != 3 {
		t.Errorf("got %d items, want 3", len(items))
	}
}

func TestBadSpecs(t *testing.T) {
	for spec, want := range map[string]string{
		"neadle":                              `did you mean "needle"`,
		"{kind: needle, lenght: 9}":           `did you mean "length"`,
		"{kind: needle, length: 9}":           "length 9 is below the",
		"{kind: needle, length: [99, 99]}":    "twice",
		"{kind: needle, depth: 101}":          "depth is 101",
		"{kind: needle, hops: 2}":             "hops does not apply to needle",
		"{kind: needle, keys: 2, queries: 3}": "above keys 2",
		"{kind: needle, question: shown}":     "hidden, seen",
		"{kind: needle, scorer: bleu}":        "unknown scorer",
		"{kind: conversation, keys: 9}":       "at most 8",
		"{kind: relay, hops: 200, chains: 9}": "lower chains or hops",
		"{file: a.csv, length: 9}":            "length does not apply to a file",
		"{file: a.csv, columns: {promt: x}}":  `did you mean "prompt"`,
		"{items: 3}":                          "give a file, or a kind",
		"math":                                "add file",
		"./":                                  "a folder or a pipe",
		"missing.csv":                         "missing.csv",
	} {
		if _, err := readAll(spec, Env{}); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", spec, err, want)
		}
	}
}
