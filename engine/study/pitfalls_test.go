package study

import (
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/score"
)

// Each test here is a fault that evaluations of eviction are known to have.

func TestWhetherTheQuestionIsSeenIsStatedAndMatters(t *testing.T) {
	f := newFixture(t)
	f.write("items.csv", "context,question,answer\nThe gate code is 4471 and the rest of this is filler text.,What is the code?,4471\n")
	var kept []string
	for setting, want := range map[string]string{"hidden": "hidden from eviction", "seen": "seen before eviction"} {
		study := "tasks: [{file: items.csv, question: " + setting + "}]\npolicies: [snapkv]\nbudgets: [24]"
		r := f.run(study, Options{})
		contains(t, text(t, r), "The question was "+want)
		var results strings.Builder
		must(t, f.open(study).WriteResults(t.Context(), &results, f.store, r))
		contains(t, results.String(), ","+setting+",")
		kept = append(kept, fmt.Sprint(r.Arms[1].MeanBytes))
	}
	if kept[0] == kept[1] {
		t.Errorf("a hidden question stays on top of the budget, yet both runs hold %s bytes", kept[0])
	}
}

func TestAnAnswerDecidedBeforeEvictionIsWarnedOf(t *testing.T) {
	f := newFixture(t)
	f.items(4, "a")
	const study = "policies: [snapkv]\nbudgets: [40]\nmax_tokens: "
	contains(t, warning(f.run(study+"1", Options{}), "decided_early"), "snapkv 40 on 4 of 4 items")
	if got := warning(f.run(study+"12\nignore_eos: true", Options{}), "decided_early"); got != "" {
		t.Errorf("long answers: %s", got)
	}
	f.items(4, "yes")
	r := f.run("policies: [h2o]\nbudgets: [50%]", scripted(func(item int, _ string, o *output) {
		o.Replies, o.Before = says("yes, it is"), []string{"yes", "ye", "", "yes, it is"}[item]
	}))
	contains(t, warning(r, "decided_early"), "h2o 50% on 2 of 4 items")
}

func TestSettingsThatDoNothingAreWarnedOf(t *testing.T) {
	f := newFixture(t)
	f.items(3, "a")
	r := f.run("policies: [{name: h2o, budget: 500}, streaming, {name: streaming, sinks: 4}, tova]\nbudgets: [20]", Options{})
	if r.Arms[1].Evicted != 0 || r.Arms[2].Evicted != 3 {
		t.Errorf("evicted on %d and %d items", r.Arms[1].Evicted, r.Arms[2].Evicted)
	}
	contains(t, warning(r, "no_eviction"), ": h2o 500 on 3 of 3 items")
	if got := warning(r, "same_kept"); !strings.HasPrefix(got, "streaming 20 and streaming sinks=4 20 kept the same") {
		t.Errorf("got %q", got)
	}
}

func TestRatiosAreRealBytesAgainstTheFullCache(t *testing.T) {
	f := newFixture(t)
	f.items(1, "a")
	r := f.run("policies: [h2o]\nbudgets: [16]\nignore_eos: true", Options{})
	result, err := f.model.Run(t.Context(), experiment.Spec{
		Prompt: "0 is the number of this item, and here is some text to evict.", MaxTokens: 6, IgnoreEOS: true,
		Budget: experiment.Budget{Entries: 16}, Policies: []experiment.Policy{{Name: "full"}, {Name: "h2o"}},
	})
	must(t, err)
	full, lane, a := result.Lanes[0], result.Lanes[1], r.Arms[1]
	if want := float64(lane.MeanBytes+lane.MeanSignalBytes) / float64(full.MeanBytes); lane.MeanSignalBytes == 0 || !near(a.MeanRatio, want) {
		t.Errorf("the mean ratio is %g, not %g", a.MeanRatio, want)
	}
	// The whole prompt was in the cache once, however small the budget.
	if a.MeanRatio > 0.3 || a.PeakRatio < 0.8 {
		t.Errorf("the ratios are %g on average and %g at the peak", a.MeanRatio, a.PeakRatio)
	}
}

func TestFewItemsShowTheirIntervalAndRepeatsAddNone(t *testing.T) {
	f := newFixture(t)
	f.items(30, "yes")
	eleven := scripted(func(item int, _ string, o *output) {
		if item >= 11 {
			o.Replies = says("no")
		}
	})
	for _, study := range []string{"", "repeats: 5"} {
		r := f.run(study, eleven)
		contains(t, text(t, r), "full 36.7% 21.9 to 54.5", "30 items")
		contains(t, warning(r, "few_items"), "21.9% to 54.5%")
	}
}

func TestPairedResultsGetAPairedTest(t *testing.T) {
	f := newFixture(t)
	f.items(100, "yes")
	r := f.run("policies: [h2o, tova]\nbudgets: [50%]\ncompare: [[tova, h2o]]", scripted(func(item int, lane string, o *output) {
		right := item < 70
		if lane == "h2o budget=50%" {
			right = item < 58 || item >= 98
		}
		if !right {
			o.Replies = says("no")
		}
	}))
	d := r.Arms[1].Difference
	if !near(d.Mean.Mean, -0.1) || math.Abs(d.P-0.0129) > 5e-5 || !near(d.Corrected, 2*d.P) || d.Worse != 12 || d.Better != 2 || r.Arms[1].Harmed != 12 {
		t.Errorf("got %+v", d)
	}
	if c := r.Comparisons[0]; c.Arm != "tova 50%" || !near(c.Difference.Mean.Mean, 0.1) || c.Difference.Corrected != d.P {
		t.Errorf("got %+v", c)
	}
}

func TestOverlongInputIsRefusedOrCutAndCounted(t *testing.T) {
	f := newFixture(t)
	f.write("items.csv", "id,prompt,answer\nshort,Hello,a\nlong,"+strings.Repeat("word ", 7000)+"end,a\n")
	var lanes atomic.Int64
	_, err := f.open("tasks: [items.csv]").Run(t.Context(), f.model, f.store, f.counting(&lanes))
	contains(t, fmt.Sprint(err), "items/long", "35022", "32768", "truncate: N")
	if !experiment.IsInvalid(err) || lanes.Load() != 0 {
		t.Errorf("%d lanes ran before %v", lanes.Load(), err)
	}
	r := f.run("tasks: [{file: items.csv, truncate: 100}]", Options{})
	contains(t, warning(r, "cut_input"), "1 of the 2 prompts", "truncate")
}

func TestRepliesAreReadAsAPersonWould(t *testing.T) {
	for _, c := range []struct {
		scorer, answer string
		reply          score.Reply
		want           float64
	}{
		{"contains", "1234", score.Reply{Text: "It is 51234."}, 0},
		{"ruler", "1234", score.Reply{Text: "It is 51234."}, 1},
		{"number", "41", score.Reply{Text: "She pays $41.00."}, 1},
		{"number", "12500", score.Reply{Text: "12,500"}, 1},
		{"number", "3", score.Reply{Text: "−3"}, 0},
		{"contains", "7", score.Reply{Text: "<think>7?</think>It is 8."}, 0},
		{"contains", "7", score.Reply{Text: "7?</think>It is 8.", Thinking: true}, 0},
		{"contains", "8", score.Reply{Text: "7?</think>It is 8.", Thinking: true}, 1},
		{"contains", "7", score.Reply{Text: "perhaps 7, or", Thinking: true, CutOff: true}, 0},
	} {
		f := newFixture(t)
		f.items(1, c.answer)
		r := f.run("tasks: [{file: items.jsonl, scorer: "+c.scorer+"}]", scripted(func(_ int, _ string, o *output) { o.Replies[0] = c.reply }))
		if a := r.Arms[0]; a.Score.Mean != c.want || (a.CutOff == 1) != c.reply.CutOff || (warning(r, "cut_off") != "") != c.reply.CutOff {
			t.Errorf("%s on %+v: score %g, %d cut off", c.scorer, c.reply, a.Score.Mean, a.CutOff)
		}
	}
}

func TestAThinkingBlockThatThePromptOpensIsKnown(t *testing.T) {
	f := newFixture(t)
	f.items(1, "a")
	for prompt, want := range map[string]bool{"Why?": false, "Why?\n<think>\n": true} {
		j := job{Spec: experiment.Spec{Prompt: prompt, Raw: true, MaxTokens: 2, IgnoreEOS: true}, Lanes: []jobLane{{Policy: fullCache}}}
		r, err := j.run(t.Context(), f.model, nil)
		must(t, err)
		if reply := r.Outputs[0].Replies[0]; reply.Thinking != want || !reply.CutOff {
			t.Errorf("%q gave %+v", prompt, reply)
		}
	}
}
