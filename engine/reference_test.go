package engine

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/internal/reference"
)

func TestReferenceCases(t *testing.T) { checkCases(t, "", 54) }

func TestFamilyCases(t *testing.T) { checkCases(t, "families", 27) }

func TestFrontierCases(t *testing.T) { checkCases(t, "frontier", 18) }

func checkCases(t *testing.T, set string, count int) {
	cases, err := reference.Cases(filepath.Join(referenceDir, set))
	if err != nil || len(cases) != count {
		t.Fatalf("%d cases, %v", len(cases), err)
	}
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			name, _ := filepath.Rel(referenceDir, c.Spec.Model)
			m := load(t, name, Options{})
			for _, neighbours := range [][]experiment.Policy{nil, policies(t, "random", "full")} {
				spec := c.Spec
				spec.Policies = append(neighbours, spec.Policies...)
				if err := c.Check(mustRun(t, m, spec).Lanes[len(neighbours)]); err != nil {
					t.Errorf("beside %d lanes: %v", len(neighbours), err)
				}
			}
		})
	}
}

func TestRealModelEqualsTransformers(t *testing.T) {
	checkGreedy(t, loadReal(t, Options{}), "smollm2", 5)
}

// It takes 7 GB and some minutes, and so runs only on request.
func TestSmolLM3EqualsTransformers(t *testing.T) {
	if os.Getenv("KVLAB_TEST_SMOLLM3") == "" {
		t.Skip("set KVLAB_TEST_SMOLLM3=1 to download and run HuggingFaceTB/SmolLM3-3B")
	}
	m, err := Load(t.Context(), "HuggingFaceTB/SmolLM3-3B", Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	checkGreedy(t, m, "smollm3", 3)
}

// checkGreedy runs at once the chats that scripts/expect/greedy.py recorded.
func checkGreedy(t *testing.T, m *Model, folder string, count int) {
	data, err := os.ReadFile(filepath.Join("../testdata", folder, "greedy.json"))
	if err != nil {
		t.Fatal(err)
	}
	var cases []struct {
		Messages  []experiment.Message
		Template  map[string]any
		PromptIDs []int `json:"prompt_ids"`
		Tokens    []int
	}
	if err := json.Unmarshal(data, &cases); err != nil || len(cases) != count {
		t.Fatalf("%d cases, %v", len(cases), err)
	}
	var runs sync.WaitGroup
	for i, c := range cases {
		runs.Go(func() {
			t.Run(strconv.Itoa(i), func(t *testing.T) {
				got := mustRun(t, m, experiment.Spec{Messages: c.Messages, Template: c.Template, MaxTokens: len(c.Tokens), IgnoreEOS: true, Cache: "f32"})
				if !slices.Equal(got.plan.Prompt, c.PromptIDs) || !slices.Equal(got.Lanes[0].Tokens, c.Tokens) {
					t.Errorf("got %v then %v, want %v then %v", got.plan.Prompt, got.Lanes[0].Tokens, c.PromptIDs, c.Tokens)
				}
			})
		})
	}
	runs.Wait()
}

// halfTolerance is the stated bound on what the f16 cache does to a log-probability.
const halfTolerance = 0.02

func TestHalfCacheStaysNearExactMode(t *testing.T) {
	check := func(t *testing.T, m *Model, spec experiment.Spec) {
		want := mustRun(t, m, spec)
		spec.Cache = "f16"
		got := runWith(t, m, spec, RunOptions{Script: want.script()})
		worst := 0.0
		for i, lane := range got.Lanes {
			if lane.KeptDigest != want.Lanes[i].KeptDigest || !slices.Equal(lane.Tokens, want.Lanes[i].Tokens) {
				t.Fatalf("%s did not follow the script", lane.Label)
			}
			for step, p := range lane.Logprobs {
				worst = max(worst, math.Abs(float64(p-want.Lanes[i].Logprobs[step])))
			}
		}
		t.Logf("largest difference %.2g", worst)
		if !(worst <= halfTolerance) || worst == 0 {
			t.Errorf("largest difference is %g, want above 0 and at most %g", worst, halfTolerance)
		}
	}
	lanes := []string{"full", "h2o", "snapkv", "lazy", "ada"}
	for _, name := range []string{"llama", "qwen2", "qwen3"} {
		t.Run(name, func(t *testing.T) { check(t, load(t, name, Options{}), exact(t, 150, 40, 48, lanes...)) })
	}
	t.Run("real", func(t *testing.T) {
		spec := exact(t, 0, 40, 40, lanes...)
		spec.Prompt = "A lighthouse keeper writes down the wind, the tide and every passing ship, four times a day. Explain why such a log could matter a century later."
		check(t, loadReal(t, Options{}), spec)
	})
}
