package task

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

var (
	commonSettings = []string{"name", "kind", "items", "scorer", "max_tokens", "question", "stop", "rubric", "timeout"}
	// A study hands its max_tokens to every task, so perplexity takes that, though it has no use for it.
	perplexitySettings = []string{"name", "kind", "items", "max_tokens", "file", "length", "prefill", "columns", "template", "tags", "bad_rows"}
	generatorSettings  = []string{"seed", "length"}
	fileSettings       = []string{"file", "columns", "template", "tags", "turns", "raw", "truncate", "decimal", "bad_rows"}
)

// Check reports all that is wrong with the spec and needs no file or model to see.
func (s Spec) Check() error {
	err := cmp.Or(s.checkKind(), s.checkRanges(), s.checkWords(), s.checkParts(), s.checkScorer(),
		experiment.Spec{Prompt: "any", Stop: s.Stop}.Validate())
	if err != nil {
		return fmt.Errorf("task %s: %w", s.Label(), err)
	}
	return nil
}

// checkKind also refuses a setting that the kind would ignore.
func (s Spec) checkKind() error {
	g, generated := generators[s.kind()]
	_, format := formats[s.kind()]
	allowed := slices.Concat(fileSettings, commonSettings)
	switch {
	case generated:
		allowed = slices.Concat(generatorSettings, g.settings, commonSettings)
	case s.kind() == kindPerplexity && s.File != "":
		allowed = perplexitySettings
	case s.Kind == "" && s.File == "":
		return experiment.Invalidf("give a file, or a kind: %s", strings.Join(Kinds(), ", "))
	case s.Kind != "" && !format && s.kind() != kindPerplexity:
		return experiment.Unknown("kind", s.Kind, Kinds())
	case s.File == "" && s.kind() != kindGSM8K:
		return experiment.Invalidf("kind %s is read from a file; add file: PATH", s.kind())
	}
	var given map[string]json.RawMessage
	data, err := json.Marshal(s)
	if err := cmp.Or(err, json.Unmarshal(data, &given)); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(allowed, key) {
			return experiment.Invalidf("%s does not apply to %s; remove it, or use %s", key, cmp.Or(s.kind(), "a file"), strings.Join(allowed, ", "))
		}
	}
	if s.kind() == kindPerplexity {
		return s.checkPassages()
	}
	if generated {
		return s.withDefaults(g.defaults).checkCounts()
	}
	return nil
}

func (s Spec) checkCounts() error {
	if s.Keys > 0 && s.Queries > s.Keys {
		return experiment.Invalidf("queries is %d, above keys %d; ask for fewer, or raise keys", s.Queries, s.Keys)
	}
	if s.kind() == "conversation" && s.Keys > len(accountFacts) {
		return experiment.Invalidf("keys is %d; a conversation has at most %d facts", s.Keys, len(accountFacts))
	}
	if s.kind() == "relay" && s.Hops < 2 {
		return experiment.Invalidf("hops is %d; a relay has at least 2", s.Hops)
	}
	if s.kind() == "relay" && s.Chains*(shownSteps+s.Hops+1) > maxRelay {
		return experiment.Invalidf("%d chains of %d hops need more than %d places; lower chains or hops", s.Chains, s.Hops, maxRelay)
	}
	if word(s.Filler) == "needles" && s.Keys == 0 {
		return experiment.Invalidf("filler needles is for the needle tasks; give prose or noise")
	}
	for _, list := range [][]int{s.Length, s.Depth} {
		if len(slices.Compact(slices.Sorted(slices.Values(list)))) < len(list) {
			return experiment.Invalidf("%v has a value twice; give each length and depth once", list)
		}
	}
	return nil
}

func (s Spec) checkRanges() error {
	for _, r := range []struct {
		name      string
		values    []int
		low, high int
	}{
		{"items", set(s.Items), 1, MaxItems}, {"max_tokens", set(s.MaxTokens), 1, experiment.MaxSteps},
		{"length", s.Length, 1, MaxLength}, {"depth", s.Depth, 0, 100}, {"truncate", set(s.Truncate), 8, MaxLength},
		{"digits", set(s.Digits), 4, 18}, {"keys", set(s.Keys), 1, 64}, {"values", set(s.Values), 1, 32},
		{"queries", set(s.Queries), 1, 32}, {"hops", set(s.Hops), 1, 200}, {"chains", set(s.Chains), 1, 32},
		{"copies", set(s.Copies), 1, 16}, {"prefill", set(s.Prefill), 1, MaxLength},
	} {
		for _, v := range r.values {
			if v < r.low || v > r.high {
				return experiment.Invalidf("%s is %d; give %d to %d", r.name, v, r.low, r.high)
			}
		}
	}
	return nil
}

// set lists a setting unless it is left out.
func set(v int) []int { return slices.DeleteFunc([]int{v}, func(v int) bool { return v == 0 }) }

func (s Spec) checkWords() error {
	for _, w := range []struct{ name, value, known string }{
		{"question", s.Question, "hidden seen"}, {"filler", s.Filler, "prose noise needles"},
		{"order", s.Order, "route shuffled"}, {"value", s.Value, "number uuid"}, {"turns", s.Turns, "last all"},
		{"decimal", s.Decimal, "point comma"}, {"bad_rows", s.BadRows, "refuse skip"},
	} {
		if known := strings.Fields(w.known); w.value != "" && !slices.Contains(known, word(w.value)) {
			return experiment.Unknown(w.name+" setting", w.value, known)
		}
	}
	return nil
}

func (s Spec) checkParts() error {
	known, given := slices.Sorted(maps.Keys(partColumns)), map[string]bool{}
	for _, parts := range []map[string]string{s.Columns, s.Template} {
		for _, part := range slices.Sorted(maps.Keys(parts)) {
			if !slices.Contains(known, word(part)) {
				return experiment.Unknown("part", part, known)
			}
			if given[word(part)] {
				return experiment.Invalidf("%s is given twice under columns and template; keep one", word(part))
			}
			given[word(part)] = true
		}
	}
	return nil
}
