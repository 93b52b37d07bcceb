package engine

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
)

var combinations = flag.Int("combinations", 12, "the number of experiments in TestAnyCombinationOfParts")

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// drawPolicy may give one that is refused.
func drawPolicy(r *rand.Rand) string {
	scorers := slices.DeleteFunc(policyNames(), func(name string) bool { return !evicts(name) })
	name := oneOf(r, "", "", "", "truncate+", oneOf(r, scorers...)+"+") + oneOf(r, scorers...)
	options := []string{fmt.Sprint("budget=", oneOf(r, 1, 5, 17, 32, 50))}
	if r.IntN(8) == 0 {
		name, options = "streaming", append(options, "renumber=true")
	} else if r.IntN(8) == 0 {
		name, options = "mine", append(options, "score=ema + rank(attn_window) - key_cos,state={ema: 0.9*ema + attn}")
	}
	for _, choices := range [][]string{
		{"when=prompt", "when=question", "when=first-token", "when=step", "when=window,every=3", "when=chunk,chunk=21", "when=chunk,chunk=70"},
		{"share=layer", "share=model", "allocation=pyramid", "allocation=adaptive,safeguard=0", "allocation=model", "allocation={weights: 1 + layer * head}"},
		{"merge=true", "layers=1", "below=0.01"},
		{"block=4", "block=7"}, {"cache=q8", "cache=q4", "cache=fp8", "cache=q8,narrow=start"}, {"sinks=3", "recent=2"}, {"pin={range: [7, 11]}", "pin={text: tide}"},
	} {
		if r.IntN(3) == 0 {
			options = append(options, oneOf(r, choices...))
		}
	}
	return name + ":" + strings.Join(options, ",")
}

func drawInput(r *rand.Rand) string {
	text := "The tide came in. " + strings.Repeat("Gulls rose. ", r.IntN(9))
	logged := `{role: assistant, content: "<think>` + strings.Repeat("Hm. ", r.IntN(12)) + `</think>Yes."}`
	return fmt.Sprintf("{max_tokens: %d, temperature: %d, shadow: %v, cache: %s, %s}", oneOf(r, 1, 2, 9), r.IntN(2), r.IntN(2) == 0, oneOf(r, "f16", "f32"),
		oneOf(r, "prompt: "+text, "question: And then, context: "+text, "turns: ["+text+", Go on, More]",
			"answer_turns: true, turns: ["+text+", "+logged+", Go on, "+logged+", More]"))
}

// Whatever is accepted runs, stays within its planned memory, and gives the same alone and cold as in company and warm.
func TestAnyCombinationOfParts(t *testing.T) {
	cold, warm := rewriting(t), rewriting(t)
	if _, err := warm.Limit(0, 1<<20); err != nil {
		t.Fatal(err)
	}
	for seed := range uint64(*combinations) {
		r := rand.New(rand.NewPCG(seed, 0))
		input := drawInput(r)
		spec, lanes := parse(t, input), []string{"full"}
		for len(lanes) < 5 {
			lane := drawPolicy(r)
			spec.Policies = policies(t, lane)
			if _, err := cold.Prepare(spec); err == nil {
				lanes = append(lanes, lane)
			} else if !experiment.IsInvalid(err) {
				t.Fatalf("%s: %v", lane, err)
			}
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Log(input, lanes)
			spec.Policies = policies(t, lanes...)
			for i, together := range mustRun(t, warm, spec).Lanes {
				spec.Policies = policies(t, lanes[i])
				if _, err := cold.Limit(0, 0); err != nil {
					t.Fatal(err)
				}
				alone := mustRun(t, cold, spec).Lanes[0]
				if job, _ := cold.Prepare(spec); cold.Usage().PeakBytes > job.Bytes() {
					t.Errorf("%s: planned %d bytes and took %d", lanes[i], job.Bytes(), cold.Usage().PeakBytes)
				}
				if alone.OverBudget && !keepsPrompt(lanes[i]) {
					t.Errorf("%s is over its budget", lanes[i])
				}
				for what, other := range map[string]experiment.LaneResult{"in company": together, "warm": mustRun(t, warm, spec).Lanes[0]} {
					other.Label, other.FirstDivergence = alone.Label, alone.FirstDivergence
					if asJSON(t, other) != asJSON(t, alone) {
						t.Errorf("%s differs %s:\n%s\n%s", lanes[i], what, asJSON(t, other), asJSON(t, alone))
					}
				}
			}
		})
	}
}
