package study

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
)

func TestBadStudiesNameTheirFault(t *testing.T) {
	const needle = "tasks: [needle]\n"
	for text, want := range map[string]string{
		"policies: [h2o]": "has 0 tasks",
		"tasks: [neddle]": `did you mean "needle"`,
		"tasks: [{kind: needle, name: a}, {kind: relay, name: a}]": "two tasks are named",
		needle + "budget: 50%":                                          `line 2: unknown key "budget"; did you mean "budgets"`,
		needle + "policies: [h2o]":                                      "policy h2o: it has no budget",
		needle + "policies: [h20]\nbudgets: [50%]":                      `did you mean "h2o"`,
		needle + "policies: [h2o]\nbudgets: [0.5]":                      "is not possible",
		needle + "policies: [h2o]\nbudgets: [50%, 64]":                  "cannot be put in order",
		needle + "policies: [h2o, h2o]\nbudgets: [50%]":                 "h2o 50% is listed twice",
		needle + "policies: [{name: h2o, budgets: []}]":                 "list of budgets is empty",
		needle + "policies: [{name: h2o, budget: 8, budgets: 9}]":       "both budget and budgets",
		needle + "policies: [h2o]\nbudgets: 64\ncompare: [[h2o, tova]]": `unknown arm "tova"`,
		needle + "compare: [full, full]":                                "each entry is a pair",
		needle + "limits: {risk: 0}":                                    "risk is 0",
		needle + "limits: {confidence: 95}":                             "confidence is 95",
		needle + "limits: {peak_bytes: 50%}":                            "is no size",
		needle + "improve: speed":                                       "unknown metric to improve",
		needle + "improve: first_token\nlatency_items: 0":               "depends on the first token",
		needle + "noise: seed":                                          "at temperature 0",
		needle + "only: [train]":                                        `unknown split "train"`,
		needle + "split: {test: -1}":                                    "negative share",
		needle + "repeats: 0":                                           "repeats is 0",
		needle + "temperature: -1":                                      "temperature is -1",
		needle + "capacity: {pool: 1MiB, prefix: 2MiB}":                 "larger than its pool",
	} {
		if _, err := Parse([]byte(text)); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", text, want, err)
		}
	}
}

func TestPoliciesByBudgets(t *testing.T) {
	spec, err := Parse([]byte(`
tasks: [needle]
budgets: [25%, 50%]
policies:
  - full
  - {name: h2o, budget: 32}
  - {name: tova, cache: q8}
  - {name: h2o, budgets: [16, 64]}
  - {name: full, cache: q4}
  - {name: streaming, label: full, budget: 10%}`))
	must(t, err)
	arms, _, err := spec.armsAndPairs("")
	must(t, err)
	var got []string
	for _, a := range arms {
		got = append(got, fmt.Sprintf("%s: %g", a.label, a.retention(arms, "", 128, 0)))
	}
	want := []string{
		"full: 1", "h2o 64: 0.5", "h2o 32: 0.25", "h2o 16: 0.125", "tova cache=q8 50%: 0.25", "tova cache=q8 25%: 0.125",
		"full cache=q4: 0.25", "full #2 10%: 0.1",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestEveryFileGoesThroughOpen(t *testing.T) {
	for text, want := range map[string]string{
		"tasks: [a.jsonl]": "a.jsonl", "tasks: [needle]\npolicies: [{certificate: c.json}]": "c.json",
	} {
		spec, err := Parse([]byte(text))
		must(t, err)
		_, err = Open(t.Context(), spec, Env{Open: func(path string) (*os.File, error) { return nil, errors.New("refused " + path) }})
		contains(t, fmt.Sprint(err), "refused "+want)
		if !slices.Equal(spec.Files(), []string{want}) {
			t.Errorf("the files are %v", spec.Files())
		}
	}
}

func TestAnItemInTwoTasksIsOneTrial(t *testing.T) {
	spec, err := Parse([]byte("tasks: [{kind: needle, items: 2}, {kind: needle, items: 3}]\nsplit: {calibration: 1}"))
	must(t, err)
	s, err := Open(t.Context(), spec, Env{})
	must(t, err)
	contains(t, s.Power()+fmt.Sprint(s.notes), "5 calibration items, which are 3 trials", "input of 2 items came before")
}

func TestShippedStudiesOpen(t *testing.T) {
	for _, name := range []string{"mild.yaml", "harsh.yaml"} {
		data, err := os.ReadFile(filepath.Join("../../studies", name))
		must(t, err)
		spec, err := Parse(data)
		must(t, err)
		s, err := Open(t.Context(), spec, Env{})
		must(t, err)
		e, err := s.Estimate(t.Context(), nil, nil)
		must(t, err)
		if n := e.Splits.Calibration; n < e.LeastItems || name == "mild.yaml" && n < 200 {
			t.Errorf("%s has %d calibration items", name, n)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("tasks: [needle]\npolicies: [h2o, {name: lazy, budgets: [64, 32]}]\nbudgets: [50%]\ncompare: [[h2o, lazy]]")
	f.Add(`{"tasks": ["a.csv"], "limits": {"peak_bytes": "1MiB"}, "capacity": {"pool": 4096}, "split": {"test": 1}}`)
	f.Fuzz(func(t *testing.T, text string) {
		spec, err := Parse([]byte(text))
		if err != nil {
			if !experiment.IsInvalid(err) {
				t.Fatalf("not an input error: %v", err)
			}
			return
		}
		data, err := json.Marshal(spec)
		must(t, err)
		again, err := Parse(data)
		must(t, err)
		if digest(again) != digest(spec) {
			t.Fatalf("%s does not read back", data)
		}
	})
}
