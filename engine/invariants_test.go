package engine

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

// Every listed policy, with drawn lengths and protections, must keep the same promises.
func TestEveryPolicyKeepsTheInvariants(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "8", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			_ = flag.Set(name, value)
		}
	}
	t.Run("qwen3", func(t *testing.T) { checkInvariants(t, "qwen3") })
	if f := flag.Lookup("rapid.checks"); f.Value.String() == "8" {
		_ = f.Value.Set("2")
		defer func() { _ = f.Value.Set("8") }()
	}
	t.Run("mixed windows", func(t *testing.T) { checkInvariants(t, "families/gemma3") })
	t.Run("unrotated layers", func(t *testing.T) { checkInvariants(t, "families/smollm3") })
	t.Run("partial rotation", func(t *testing.T) { checkInvariants(t, "families/phi3") })
}

func checkInvariants(t *testing.T, model string) {
	m, masked := load(t, model, Options{}), newNaive(t, model)
	for _, name := range policyNames() {
		t.Run(name, rapid.MakeCheck(func(rt *rapid.T) {
			prompt, steps := rapid.IntRange(30, 70).Draw(rt, "prompt"), rapid.IntRange(18, 24).Draw(rt, "steps")
			budget, sinks, recent := rapid.IntRange(20, 44).Draw(rt, "budget"), rapid.IntRange(0, 4).Draw(rt, "sinks"), rapid.IntRange(0, 6).Draw(rt, "recent")
			pin := rapid.IntRange(5, 20).Draw(rt, "pin")
			spec := exact(t, prompt, steps, budget, "full", name)
			spec.Seed = rapid.Int64Range(0, 1000).Draw(rt, "seed")
			spec.Tokens = randomTokens(prompt, uint64(spec.Seed))
			scored := evicts(name)
			if scored {
				spec.Policies[1] = policies(t, fmt.Sprintf("%s:sinks=%d,recent=%d,pin={range: [%d, %d]}", name, sinks, recent, pin, pin+3))[0]
			}
			if name == "rkv" || name == "triattention" {
				spec.Policies[1] = spec.Policies[1].With("every", 8)
			}
			masked.sparse = backend.Sparse{}
			if name == "quest" {
				spec.Policies[1], masked.sparse = spec.Policies[1].With("dense_layers", 1), backend.Sparse{Pages: 3, FirstLayer: 1}
			}
			got := mustRun(rt, m, spec)
			lane := got.Lanes[1]

			if m.config.Windowed() {
				checkWindows(rt, got)
			} else {
				checkBudget(rt, got, name, prompt, sinks+recent+3)
			}
			for head, held := range heads(lane) {
				protected := positions(0, sinks, pin, pin+3, prompt+steps-1-recent, prompt+steps-1)
				if window := m.config.Block(head / m.config.KVHeads).Window; window > 0 {
					protected = slices.DeleteFunc(protected, func(p int32) bool { return int(p) < prompt+steps-window })
				}
				if scored && !holdsAll(held, protected) {
					rt.Fatalf("a protected entry was evicted: %v", held)
				}
			}
			sameRun(rt, "a second run", mustRun(rt, m, spec).Lanes[1], lane)

			if name == "truncate" && prompt > budget {
				cut := exact(t, 0, steps, 0, "full")
				cut.Tokens = slices.Concat(spec.Tokens[:budget/2], spec.Tokens[prompt-(budget+1)/2:])
				if want := mustRun(rt, m, cut).Lanes[0]; !slices.Equal(lane.Logprobs, want.Logprobs) {
					rt.Fatalf("truncate gives %v, and the cut prompt %v", lane.Logprobs, want.Logprobs)
				}
			} else if worst := slices.Max(masked.replay(got, 1)); !(worst <= 2e-4) {
				rt.Fatalf("the masked model differs by %g", worst)
			}

			spec.Budget = experiment.Budget{Entries: prompt + steps - 1}
			if name == "quest" { // it counts whole pages
				spec.Budget.Entries += backend.PageSize - 1
			}
			sameRun(rt, "below the budget", mustRun(rt, m, spec).Lanes[1], got.Lanes[0])
		}))
	}
}

// checkBudget holds a lane to its budget at each step where its schedule fires.
func checkBudget(t *rapid.T, got outcome, name string, prompt, protected int) {
	lane, count := got.Lanes[1], len(heads(got.Lanes[1]))
	before := prompt - 1
	for step, s := range got.steps {
		entries, grown := s.Lanes[1].Entries, (before+1)*count
		every := map[string]int{"lazy": lane.Budget / 4, "rkv": 8, "triattention": 8, "peak": 16}[name]
		fires := map[string]bool{"prompt": step == 0, "first-token": step == 1, "step": true, "window": step > 0 && step%max(every, 1) == 0}[lane.When]
		want := grown
		switch {
		case !fires || before+1 <= lane.Budget:
		case keepsPrompt(name) && (lane.OverBudget || prompt > lane.Budget):
			want = max(entries, prompt*count) // the prompt stays
		case name == "scissorhands":
			want = max(protected, min(lane.Budget, before+1-lane.Budget/2)) * count
		default:
			want = lane.Budget * count
		}
		if entries != want || s.Lanes[1].Evicted != (prompt+step)*count-entries {
			t.Fatalf("step %d: %d entries after evicting %d, want %d", step, entries, s.Lanes[1].Evicted, want)
		}
		before = entries / count
	}
	if !keepsPrompt(name) && lane.OverBudget || keepsPrompt(name) && prompt > lane.Budget && !lane.OverBudget || name == "raas" && prompt == lane.Budget && !lane.OverBudget {
		t.Fatalf("over_budget is %v", lane.OverBudget)
	}
}

func TestShortPromptsRunUnderEveryPolicy(t *testing.T) {
	m := load(t, "llama", Options{})
	for _, prompt := range []int{1, 2, 31, 32, 33, 63, 64, 65} {
		got := mustRun(t, m, exact(t, prompt, 4, 64, policyNames()...))
		for _, lane := range got.Lanes {
			if len(lane.Tokens) != 4 {
				t.Errorf("prompt %d, %s: tokens %v", prompt, lane.Label, lane.Tokens)
			}
			if prompt+3 <= 64 {
				sameRun(t, fmt.Sprint("prompt ", prompt), lane, got.Lanes[0])
			}
		}
	}
}

var awkwardLanes = []string{
	"h2o:when=chunk,chunk=50", "snapkv:when=step,window=8", "lazy:threshold=0.02", "lazy:threshold=0.01", "rkv:every=5",
	"kmeans+h2o", "truncate+h2o", "full:cache=q8", "tova:cache=q4,when=chunk,chunk=70", "streaming:renumber=true",
	"h2o:share=model,block=4", "oracle:when=chunk,chunk=60", "mine:score=ema,state={ema: 0.9*ema + attn},when=chunk,chunk=33",
	"full:cache=fp8,narrow=start", "h2o:cache=q4,narrow=start", "quest:dense_layers=0", "expected:when=chunk,chunk=90,merge=true", "truncate+kvzip:piece=20,kvzip.budget=24",
	"mine:score=entropy - logprob + digit + mean_logit,layers=1", "knorm:allocation={weights: 1 + head},when=step",
	"keyformer:when=chunk,chunk=45", "h2o:allocation=adaptive", "tova:allocation=pyramid",
}

func TestLaneIsTheSameAloneInABatchAndOnAnyThreads(t *testing.T) {
	one, three := load(t, "qwen2", Options{}), load(t, "qwen2", Options{Backend: CPU(3)})
	spec := experiment.Spec{
		Context: strings.Repeat("The tide came in over the flats. ", 9), Question: "And then?", Raw: true,
		MaxTokens: 20, IgnoreEOS: true, Temperature: 0.8, TopP: 0.9, Seed: 3, Shadow: true, Budget: experiment.Budget{Entries: 48},
		Policies: policies(t, slices.Concat(policyNames(), awkwardLanes)...),
	}
	together := mustRun(t, three, spec)
	for i, p := range spec.Lanes() {
		spec.Policies = []experiment.Policy{p}
		alone := mustRun(t, one, spec).Lanes[0]
		alone.Label, alone.FirstDivergence = together.Lanes[i].Label, together.Lanes[i].FirstDivergence
		if got, want := asJSON(t, together.Lanes[i]), asJSON(t, alone); got != want {
			t.Errorf("%s in a batch:\n%s\nalone:\n%s", alone.Label, got, want)
		}
	}
}

func TestPrefillPiecesChangeNoResult(t *testing.T) {
	m, spec := load(t, "llama", Options{}), exact(t, 300, 10, 48, slices.Concat(policyNames(), awkwardLanes)...)
	want := mustRun(t, m, spec)
	m.batcher.pieceTokens = 7
	for i, lane := range mustRun(t, m, spec).Lanes {
		sameRun(t, "pieces of 7", lane, want.Lanes[i])
	}
}

func TestNothingLeaksFromOneRunIntoTheNext(t *testing.T) {
	m := load(t, "llama", Options{})
	a, b := exact(t, 90, 20, 40, policyNames()...), exact(t, 70, 30, 36, policyNames()...)
	b.Tokens, b.Temperature = randomTokens(70, 2), 1
	first := asJSON(t, mustRun(t, m, a).Lanes)
	if between := asJSON(t, mustRun(t, m, b).Lanes); between == first || asJSON(t, mustRun(t, m, a).Lanes) != first {
		t.Error("runs A, B, A: the two A differ, or B equals them")
	}
}
