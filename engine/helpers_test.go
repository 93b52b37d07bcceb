package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

const referenceDir = "../testdata/reference"

// tokenBytes is one token's K and V in the tiny llama, in f32: 2 layers of 2 heads of 16.
const tokenBytes = 512

func load(t testing.TB, name string, o Options) *Model {
	t.Helper()
	if o.Backend == nil {
		o.Backend = CPU(1)
	}
	m, err := Load(context.Background(), filepath.Join(referenceDir, name), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if u := m.Usage(); u.Running != 0 || u.Bytes > u.PrefixBytes {
			t.Errorf("after the test: %+v", u)
		}
		if err := m.Close(); err != nil {
			t.Error(err)
		}
	})
	return m
}

func loadReal(t testing.TB, o Options) *Model {
	t.Helper()
	if !Local(experiment.DefaultModel) {
		t.Skipf("%s is not downloaded; make test fetches it", experiment.DefaultModel)
	}
	m, err := Load(context.Background(), experiment.DefaultModel, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func randomTokens(n int, seed uint64) []int {
	tokens := make([]int, n)
	for i := range tokens {
		tokens[i] = int(backend.Mix(seed, uint64(i)) % 256)
	}
	return tokens
}

func policies(t testing.TB, texts ...string) (all []experiment.Policy) {
	t.Helper()
	for _, text := range texts {
		p, err := experiment.ParsePolicy(text)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, p)
	}
	return all
}

func policyNames() (names []string) {
	for _, card := range policy.Cards() {
		if !strings.HasPrefix(card.Name, "test-") {
			names = append(names, card.Name)
		}
	}
	return names
}

// evicts reports whether a policy scores entries, and so takes all the common options.
func evicts(name string) bool {
	d, _ := policy.Lookup(name)
	return d.Kind == policy.Evicts
}

func keepsPrompt(name string) bool {
	return strings.Contains(name, "raas") || strings.Contains(name, "triattention")
}

// exact is an f32 experiment on random tokens that never stops early.
func exact(t testing.TB, prompt, steps, budget int, lanes ...string) experiment.Spec {
	return experiment.Spec{
		Tokens: randomTokens(prompt, 1), MaxTokens: steps, IgnoreEOS: true, Cache: "f32",
		Budget: experiment.Budget{Entries: budget}, Policies: policies(t, lanes...),
	}
}

func parse(t testing.TB, yaml string) experiment.Spec {
	t.Helper()
	spec, err := experiment.Parse([]byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

type outcome struct {
	*experiment.Result
	plan  experiment.Plan
	steps []experiment.Step
}

type fataler interface {
	Helper()
	Fatal(args ...any)
}

func runWith(t fataler, m *Model, spec experiment.Spec, o RunOptions) outcome {
	t.Helper()
	job, err := m.Prepare(spec)
	if err != nil {
		t.Fatal(err)
	}
	out := outcome{plan: job.Plan()}
	o.Kept, o.Step = true, func(s experiment.Step) { out.steps = append(out.steps, s) }
	if out.Result, err = job.Run(context.Background(), o); err != nil {
		t.Fatal(err)
	}
	return out
}

func mustRun(t fataler, m *Model, spec experiment.Spec) outcome {
	t.Helper()
	return runWith(t, m, spec, RunOptions{Trace: true})
}

// script replays the tokens and evictions of a traced run.
func (o outcome) script() (script []LaneScript) {
	for i, lane := range o.Lanes {
		script = append(script, LaneScript{Tokens: lane.Tokens, Evicted: func(step int) [][]int32 { return o.steps[step].Trace.Lanes[i].Evicted }})
	}
	return script
}

func asJSON(t fataler, v any) string {
	t.Helper()
	data, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// sameRun fails unless two lanes agree in every bit of their output and in what they kept.
func sameRun(t fataler, what string, got, want experiment.LaneResult) {
	t.Helper()
	if !slices.Equal(got.Tokens, want.Tokens) || !slices.Equal(got.Logprobs, want.Logprobs) || got.KeptDigest != want.KeptDigest {
		t.Fatal(fmt.Sprintf("%s: %s and %s differ:\n%v %v\n%v %v\n%v\n%v", what, got.Label, want.Label,
			got.Tokens, got.Logprobs, want.Tokens, want.Logprobs, got.Kept, want.Kept))
	}
}

func positions(ranges ...int) (all []int32) {
	for i := 0; i < len(ranges); i += 2 {
		for p := ranges[i]; p < ranges[i+1]; p++ {
			all = append(all, int32(p))
		}
	}
	return all
}

func heads(lane experiment.LaneResult) [][]int32 { return slices.Concat(lane.Kept...) }

func holdsAll(held, want []int32) bool {
	return !slices.ContainsFunc(want, func(p int32) bool { return !slices.Contains(held, p) })
}
