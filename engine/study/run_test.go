package study

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/stats"
)

const twoLadders = "policies: [h2o, random]\nbudgets: [25%, 75%, 50%]\ntemperature: 0.8\nrepeats: 2\nnoise: none"

func TestARegressionRunsAgainAsItsExperiment(t *testing.T) {
	f := newFixture(t)
	f.items(6, "")
	r := f.run("tasks: [{file: items.jsonl, scorer: agreement_text}]\n"+twoLadders, Options{})
	if want := "full, h2o 75%, h2o 50%, h2o 25%, random 75%, random 50%, random 25%"; labels(r) != want {
		t.Errorf("the arms are %s", labels(r))
	}
	if len(r.Regressions) < 6 {
		t.Fatalf("only %d regressions", len(r.Regressions))
	}
	for _, g := range r.Regressions {
		data, err := experiment.Encode(g.Experiment)
		must(t, err)
		spec, err := experiment.Parse(data)
		must(t, err)
		result, err := f.model.Run(t.Context(), spec)
		must(t, err)
		if full, arm := result.Lanes[0].Text, result.Lanes[1].Text; full != g.FullOutput || arm != g.Output || full == arm {
			t.Errorf("%s under %s gave %q and %q, and in the study %q and %q", g.Item, g.Arm, full, arm, g.FullOutput, g.Output)
		}
	}
}

func TestOnlyWhatIsNewIsComputed(t *testing.T) {
	f := newFixture(t)
	var r *report.Report
	for _, step := range []struct {
		name, answer, text string
		items, lanes       int
	}{
		{"first run", "a", "policies: [h2o]\nbudgets: [50%]", 4, 8},
		{"again", "a", "policies: [h2o]\nbudgets: [50%]", 4, 0},
		{"new label and limits", "a", "policies: [{name: h2o, label: mine}]\nbudgets: [50%]\nlimits: {risk: 0.2}", 4, 0},
		{"new answers, name and scorer", "b", "tasks: [{file: items.jsonl, name: x, scorer: f1}]\npolicies: [h2o]\nbudgets: [50%]", 4, 0},
		{"more items", "a", "policies: [h2o]\nbudgets: [50%]", 5, 2},
		{"more arms and repeats", "a", twoLadders, 5, 70},
		{"one more budget", "a", strings.Replace(twoLadders, "25%", "25%, 90%", 1), 5, 20},
	} {
		var lanes atomic.Int64
		f.items(step.items, step.answer)
		r = f.run(step.text, f.counting(&lanes))
		if int(lanes.Load()) != step.lanes {
			t.Errorf("%s: %d lanes ran, not %d", step.name, lanes.Load(), step.lanes)
		}
	}
	whole := strings.Replace(twoLadders, "25%", "25%, 90%", 1)
	pieced := f.outputs(whole, r)
	f.store = &memory{}
	if atOnce := f.outputs(whole, f.run(whole, Options{Parallel: 1})); atOnce != pieced {
		t.Errorf("in one go:\n%s\npiece by piece:\n%s", atOnce, pieced)
	}
}

func TestANewArmDoesNotRepeatTheRecurrenceAnalysis(t *testing.T) {
	f := newFixture(t)
	f.items(2, "a")
	const study = "recurrence: true\nbudgets: [50%]\npolicies: "
	first := f.run(study+"[h2o]", Options{})
	var jobs atomic.Int64
	second := f.run(study+"[h2o, tova]", Options{Remote: func(ctx context.Context, _ string, data []byte) ([]byte, error) {
		jobs.Add(1)
		if strings.Contains(string(data), `"recurrence":true`) {
			t.Errorf("the job of a new arm is %s", data)
		}
		return Work(ctx, f.model, data)
	}})
	if a, b := first.Tasks[0].Recurrence, second.Tasks[0].Recurrence; jobs.Load() != 2 || a == nil || !reflect.DeepEqual(a, b) {
		t.Errorf("after %d jobs, the analysis went from %+v to %+v", jobs.Load(), a, b)
	}
}

func TestANewScorerRescores(t *testing.T) {
	f := newFixture(t)
	f.items(3, "yes")
	wordy := scripted(func(_ int, _ string, o *output) { o.Replies = says("well, yes") })
	exact := f.run("tasks: [{file: items.jsonl, scorer: exact}]", wordy)
	lenient := f.run("tasks: [{file: items.jsonl, scorer: contains}]", scripted(func(int, string, *output) { t.Error("an item ran again") }))
	if a, b := exact.Arms[0].Score.Mean, lenient.Arms[0].Score.Mean; a != 0 || b != 1 {
		t.Errorf("exact gave %g and contains %g", a, b)
	}
}

func TestRepeatsDifferAndArmsShareTheirSeeds(t *testing.T) {
	f := newFixture(t)
	f.items(1, "a")
	const study = "policies: [h2o]\nbudgets: [5000]\ntemperature: 1\nrepeats: 2\nnoise: seed"
	var replies []string
	for line := range strings.Lines(f.outputs(study, f.run(study, Options{}))) {
		var o outputLine
		must(t, json.Unmarshal([]byte(line), &o))
		replies = append(replies, o.Replies[0].Text)
	}
	full, arm, noise, again := replies[0], replies[1], replies[2], replies[3]
	if full != arm || full == noise || full == again {
		t.Errorf("full %q, an arm that evicts nothing %q, another seed %q, another repeat %q", full, arm, noise, again)
	}
}

func TestTasksWithoutAnswersGetAgreementAndANoiseArm(t *testing.T) {
	f := newFixture(t)
	f.items(3, "")
	for settings, want := range map[string]string{"": "full, noise (q8 cache)", "temperature: 1": "full, noise (another seed)", "noise: none": "full"} {
		r := f.run(settings, Options{})
		if labels(r) != want || r.Measure != "agreement" || r.Arms[0].Score.Mean != 1 {
			t.Errorf("%q: arms %s, measure %s, score %g", settings, labels(r), r.Measure, r.Arms[0].Score.Mean)
		}
		contains(t, text(t, r), "Agreement against cache bytes", "not quality")
	}
}

func TestNoiseAboveTheLimitIsWarnedOf(t *testing.T) {
	for changed, want := range map[int]bool{1: false, 2: true} {
		f := newFixture(t)
		f.items(20, "")
		r := f.run("tasks: [{file: items.jsonl, scorer: agreement_text}]", scripted(func(item int, lane string, o *output) {
			if lane != "full" && item < changed {
				o.Replies = says("no")
			}
		}))
		if got := warning(r, "noisy"); (got != "") != want {
			t.Errorf("%d of 20 replies changed, and the warning is %q", changed, got)
		}
	}
}

func TestAConversationIsOneItem(t *testing.T) {
	f := newFixture(t)
	f.write("chats.jsonl", `{"messages": [{"role": "user", "content": "My order is 4471."}, {"role": "assistant", "content": "Noted."},`+
		`{"role": "user", "content": "Which order?"}, {"role": "assistant", "content": "4471"}]}`)
	const study = "tasks: [{file: chats.jsonl, turns: all, scorer: agreement_text}]\npolicies: [streaming]\nbudgets: [16]\nnoise: none"
	r := f.run(study, Options{})
	var o outputLine
	must(t, json.NewDecoder(strings.NewReader(f.outputs(study, r))).Decode(&o))
	if r.Items != 1 || len(o.Replies) != 2 || o.Replies[0].Text == "Noted." || r.Arms[1].Evicted != 1 {
		t.Errorf("%d items, replies %v, evicted on %d", r.Items, o.Replies, r.Arms[1].Evicted)
	}
}

func TestBudgetsAsAShareOfTheMeanLength(t *testing.T) {
	f := newFixture(t)
	f.items(12, "yes")
	lengths := scripted(func(item int, _ string, o *output) { o.Length = 100 + 10*item })
	sum, n := 0, 0
	for item := range 12 {
		if (Split{Tuning: 1, Calibration: 1}).of(strconv.Itoa(item)) == splitTuning {
			sum, n = sum+100+10*item, n+1
		}
	}
	r := f.run("policies: [h2o]\nbudgets: [20%]\nbudget_of: mean_length\nsplit: {tuning: 1, calibration: 1}\nonly: [calibration]", lengths)
	mean := float64(sum) / float64(n)
	if a := r.Arms[1]; r.Items != 12-n || !near(r.MeanLength, mean) || a.Policy.Options["budget"] != math.Round(mean/5) || a.Retention != 0.2 {
		t.Errorf("%d items, mean length %g for %g, policy %v at %g", r.Items, r.MeanLength, mean, a.Policy, a.Retention)
	}
}

func TestSplitsKeepTheirSharesAndTheirItems(t *testing.T) {
	f := newFixture(t)
	f.items(2000, "yes")
	c := f.open("").counts
	if c.Tuning < 160 || c.Tuning > 240 || c.Test < 345 || c.Test > 455 {
		t.Errorf("the splits are %v", c)
	}
	if other := f.open("seed: 5\ntasks: [{file: items.jsonl, name: renamed}]").counts; other != c {
		t.Errorf("another seed and name gave %v, not %v", other, c)
	}
}

func TestTheIDCoversLimitsAndData(t *testing.T) {
	f := newFixture(t)
	f.items(3, "yes")
	id := f.open("").ID()
	if same := f.open("# spelt out\nLimits: {risk: 0.05}").ID(); same != id {
		t.Errorf("the same study has the ids %s and %s", id, same)
	}
	ids := []string{id, f.open("limits: {risk: 0.1}").ID(), f.open("limits: {peak_bytes: 1MiB}").ID(), f.open("improve: peak_bytes").ID()}
	f.items(3, "no")
	ids = append(ids, f.open("").ID())
	if len(slices.Compact(slices.Sorted(slices.Values(ids)))) != len(ids) {
		t.Errorf("different studies share an id: %v", ids)
	}
}

func TestAFailingArmCostsTheOthersNothing(t *testing.T) {
	f := newFixture(t)
	f.items(12, "")
	r := f.run(`policies: [h2o, {name: broken, score: "log(-1 - age)"}]`+"\nbudgets: [50%]", Options{})
	if r.Items != 12 || r.Arms[1].Failed != 0 || r.Arms[1].Evicted != 12 || r.Arms[2].Failed != 12 || r.Arms[2].Score.Mean != 0 {
		t.Errorf("%d items, arms %+v", r.Items, r.Arms)
	}
	contains(t, warning(r, "failed"), "failed on 12 items", "NaN")
}

func TestFailuresAreNamedAndTriedAgain(t *testing.T) {
	f := newFixture(t)
	f.items(30, "yes")
	broken := Options{Parallel: 1, Remote: func(context.Context, string, []byte) ([]byte, error) { return nil, errors.New("the card is lost") }}
	if _, err := f.open("").Run(t.Context(), f.model, f.store, broken); err == nil || !strings.Contains(err.Error(), "8 items in a row") {
		t.Errorf("a lost card gave %v", err)
	}
	r := f.run("", scripted(func(item int, _ string, o *output) {
		if item == 2 {
			o.Failure = "once more"
		}
	}))
	contains(t, warning(r, "baseline_failed"), "1 item", "items/2: once more")
	if after := f.run("", allRight); r.Items != 29 || after.Items != 30 {
		t.Errorf("%d items with the failure, and %d after it", r.Items, after.Items)
	}
}

func TestAnEstimateSaysHowTheFileWasRead(t *testing.T) {
	f := newFixture(t)
	f.write("items.csv", "Tickets of May\nprompt,gold\nHello,hi\n")
	e, err := f.open("tasks: [items.csv]").Estimate(t.Context(), nil, nil)
	must(t, err)
	var out strings.Builder
	must(t, e.WriteText(&out))
	contains(t, out.String(), "items: 1 item, replies of up to 6 tokens, scored by agreement against the full cache's reply", "line 1 was passed over as a title")
}

func TestAStudySaysItsChanceOfPassing(t *testing.T) {
	f := newFixture(t)
	const study = "policies: [h2o]\nbudgets: [50%]\nsplit: "
	// 59 items allow no harm, and 0.99 to the 59th is 0.553.
	for items, want := range map[int]string{58: "a chance of 0%", 59: "a chance of 55%"} {
		f.items(items, "yes")
		contains(t, f.open(study+"{calibration: 1}").Power(), want, "takes 59", "comes with 124.")
	}
	// Twice 124 would fall short half of the time.
	contains(t, f.open(study+"{calibration: 1, test: 1}").Power(), "124 (about 256 items in all)")
}

func TestAnEstimateCountsWhatIsLeft(t *testing.T) {
	f := newFixture(t)
	const study = "policies: [h2o, tova]\nbudgets: [50%]\ntrue_risk: 0.02"
	f.items(3, "yes")
	var last Progress
	f.run(study, Options{Progress: func(p Progress) { last = p }})
	if last.Phase != "items" || last.Done != 3 || last.Total != 3 {
		t.Errorf("progress ended at %+v", last)
	}
	f.items(5, "yes")
	e, err := f.open(study).Estimate(t.Context(), f.model, f.store)
	must(t, err)
	// A prompt is 61 bytes and 19 tokens of template. Two ladders leave each a level of 0.025.
	if e.Runs != 5 || e.Saved != 3 || e.PromptTokens != 2*80 || e.OutputTokens != 2*3*6 || e.Seconds <= 0 || e.LeastItems != 72 {
		t.Errorf("the estimate is %+v", e)
	}
	if most := stats.MaxHarms(e.ItemsNeeded, 0.05, 0.025); stats.BinomialCDF(most, e.ItemsNeeded, 0.02) < 0.8 {
		t.Errorf("%d items do not give an 80%% chance", e.ItemsNeeded)
	}
}

func TestTimingsRunAloneAndEvictionRaisesCapacity(t *testing.T) {
	f := newFixture(t)
	f.items(8, "yes")
	var held, alone atomic.Int64
	acquire := func(_ context.Context, solo bool) (func(), error) {
		if held.Add(1) > 1 && solo {
			t.Error("a timing began beside other work")
		}
		if solo {
			alone.Add(1)
		}
		return func() { held.Add(-1) }, nil
	}
	const study = "policies: [{name: streaming, when: chunk, chunk: 16}]\nbudgets: [16]\nlatency_items: 2\nmax_tokens: 200\nignore_eos: true\nprice: 3.6\n"
	r := f.run(study+"capacity: {pool: 200KiB, requests: 8}", Options{Acquire: acquire})
	full, arm := r.Arms[0].Replay, r.Arms[1].Replay
	if alone.Load() != 2*2+2 || r.Arms[1].Latency.Requests != 2 || r.Arms[1].Latency.MedianSeconds <= 0 {
		t.Errorf("%d timings, latency %+v", alone.Load(), r.Arms[1].Latency)
	}
	if full.Completed != 8 || arm.Completed != 8 || full.PeakConcurrency > 2 || arm.PeakConcurrency <= 2 || max(full.PeakBytes, arm.PeakBytes) > 200<<10 {
		t.Errorf("full %+v\narm %+v", full, arm)
	}
	if !near(full.CostPer1000, full.Seconds/8) {
		t.Errorf("8 requests in %g s cost %g a thousand", full.Seconds, full.CostPer1000)
	}
	contains(t, text(t, r), "kvlab's own", "Evicts by head", "Cost of 1,000")

	r = f.run(study+"capacity: {pool: 48KiB, requests: 8}", Options{})
	if full, arm := r.Arms[0].Replay, r.Arms[1].Replay; full.Refused != 8 || arm.Completed != 8 {
		t.Errorf("in a pool too small for the full cache: full %+v\narm %+v", full, arm)
	}
}

func TestTimingsStandUntilTheyAreTakenAgain(t *testing.T) {
	f := newFixture(t)
	f.items(2, "yes")
	times := func(o Options) [2]float64 {
		full := f.run("latency_items: 1\ncapacity: {requests: 1}", o).Arms[0]
		return [2]float64{full.Latency.MedianSeconds, full.Replay.Seconds}
	}
	first, saved, again, later := times(Options{}), times(Options{}), times(Options{Retime: true}), times(Options{})
	if saved != first || again == first || later != again {
		t.Errorf("timed %v, then read %v, timed %v and read %v", first, saved, again, later)
	}
}

func TestLatencyPercentiles(t *testing.T) {
	var timings []timing
	for i := range 40 {
		timings = append(timings, timing{Seconds: float64(40 - i)})
	}
	if l := summarize(timings); l.MedianSeconds != 20.5 || l.P95Seconds != 38 {
		t.Errorf("got %+v", l)
	}
}

func TestWorkRefusesOtherWeights(t *testing.T) {
	f := newFixture(t)
	f.items(1, "yes")
	other, err := engine.Load(t.Context(), "../../testdata/reference/qwen2", engine.Options{})
	must(t, err)
	defer other.Close()
	_, err = f.open("").Run(t.Context(), f.model, f.store, Options{Remote: func(ctx context.Context, _ string, job []byte) ([]byte, error) {
		return Work(ctx, other, job)
	}})
	contains(t, fmt.Sprint(err), "differ from the study's")
}
