package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/engine/internal/chat"
)

// allocated is the bytes that f takes from the heap, freed or not.
func allocated(f func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

func TestLanesThatCutAPromptShareIt(t *testing.T) {
	m := load(t, "llama", Options{})
	cost := func(lanes int) float64 {
		spec := exact(t, 261_000, 2, 16, slices.Repeat([]string{"truncate+h2o:h2o.budget=8"}, lanes)...)
		return allocated(func() {
			got := runWith(t, m, spec, RunOptions{Trace: true, CutsApart: true})
			if trace := got.steps[0].Trace.Lanes[lanes-1]; trace.Cut != [2]int{8, 261_000 - 8} || len(trace.Evicted[0]) != 8 {
				t.Errorf("the trace has the cut %v and %d evictions", trace.Cut, len(trace.Evicted[0]))
			}
		})
	}
	if one, many := cost(1), cost(64); many > 1.5*one {
		t.Errorf("one lane allocates %g bytes, and 64 lanes %g", one, many)
	}
}

func TestAVastInputIsRefusedBeforeItIsTokenized(t *testing.T) {
	m, text := load(t, "llama", Options{}), strings.Repeat("The gate code is 259. ", 700_000)
	many := slices.Repeat([]experiment.Message{{Role: "user", Content: text[:4000]}}, 3000)
	for i, spec := range []experiment.Spec{
		{Prompt: text}, {Prompt: text, Raw: true}, {Context: text, Question: "?"}, {Prompt: "Hi", Reply: text}, {Messages: many}, {Turns: many},
	} {
		var err error
		bytes := allocated(func() { _, err = m.Prepare(spec) })
		if !experiment.IsInvalid(err) || !strings.Contains(err.Error(), "context of 32768") || bytes > float64(len(text))/2 {
			t.Errorf("input %d: %v, after allocating %g bytes", i, err, bytes)
		}
	}
	cut := experiment.Spec{Prompt: text[:300_000], Policies: policies(t, "truncate:budget=32")}
	if _, err := m.Prepare(cut); err != nil {
		t.Errorf("a long prompt that its lane cuts gave %v", err)
	}
}

// withTemplate is the tiny model with a template whose loop over the messages m has the given body.
func withTemplate(t *testing.T, body string) *Model {
	m, dir := load(t, "llama", Options{}), t.TempDir()
	config, _ := json.Marshal(map[string]string{"chat_template": `{% set ns = namespace(user=0) %}` +
		`{% for m in messages %}{% if m.role == 'user' %}{% set ns.user = loop.index0 %}{% endif %}{% endfor %}` +
		`{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}` + body + `{{ '<|im_end|>\n' }}{% endfor %}` +
		`{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`})
	err := os.WriteFile(filepath.Join(dir, "tokenizer_config.json"), config, 0o644)
	if err == nil {
		m.template, err = chat.Load(dir, m.tokenizer)
	}
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// longLog has thinking, runs of tool calls, and replies that are left to the model.
func longLog(rounds int) experiment.Spec {
	spec := experiment.Spec{MaxTokens: 2, Turns: []experiment.Message{{Role: "system", Content: "Be brief."}}}
	for i := range rounds {
		spec.Turns = append(spec.Turns, experiment.Message{Role: "user", Content: fmt.Sprint("Question ", i)})
		for call := range []int{0, 1, 7}[i%3] {
			thought := strings.Repeat("<think>hm</think>", 1-min(call, 1))
			spec.Turns = append(spec.Turns, experiment.Message{Role: "assistant", Content: thought + "Look."}, experiment.Message{Role: "tool", Content: "Seen."})
		}
	}
	return spec
}

func TestSplicedPromptsEqualWholeRenderings(t *testing.T) {
	for body, wantSpliced := range map[string]bool{
		`{{ m.content }}`: true,
		`{{ m.content if loop.index0 > ns.user else m.content.split('</think>')[-1] }}`: true,
		`{{ 'Mind the rules. ' if loop.index0 == ns.user else '' }}{{ m.content }}`:     true,
		`{{ loop.index }}: {{ m.content }}`:                                             false,
		`{{ m.content if loop.revindex < 40 else 'forgotten' }}`:                        false,
	} {
		job, err := withTemplate(t, body).Prepare(longLog(9))
		if err != nil {
			t.Fatal(err)
		}
		spliced := 0
		for turn := job.first; !turn.chat.last(); {
			next, err := job.turnAfter(turn, "Said.")
			if err != nil {
				t.Fatal(err)
			}
			if job.splices && job.splice(turn, next.chat, true) != nil {
				spliced++
			}
			want, _ := job.model.render(job.spec, next.chat, true)
			got := next.prompt
			if got.Text != want.Text || !slices.Equal(got.IDs, want.IDs) || !slices.Equal(got.Offsets, want.Offsets) ||
				!slices.Equal(next.roles, want.roles()) || !slices.Equal(got.given(), want.given()) {
				t.Fatalf("%s, turn %d:\n%q\nwant\n%q", body, next.number, got.Text, want.Text)
			}
			turn = next
		}
		if (spliced > 10) != wantSpliced {
			t.Errorf("%s: %d turns were spliced", body, spliced)
		}
	}
}

// BenchmarkTurns gives the time of 400 turns over that of 40: 10 is linear.
func BenchmarkTurns(b *testing.B) {
	m := load(b, "llama", Options{})
	seconds := func(turns int) float64 {
		spec := parse(b, "{max_tokens: 4, budget: 64, policies: h2o, turns: ["+strings.Repeat("And so on, ", turns)+"]}")
		result, err := m.Run(context.Background(), spec)
		if err != nil {
			b.Fatal(err)
		}
		return result.Stats.Seconds
	}
	var ratios []float64
	for b.Loop() {
		ratios = append(ratios, seconds(400)/seconds(40))
	}
	b.ReportMetric(median(ratios), "x-time")
}
