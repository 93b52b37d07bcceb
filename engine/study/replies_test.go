package study

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"kvlab/engine"
	"kvlab/engine/experiment"
)

func TestPerplexityIsReportedByPosition(t *testing.T) {
	f := newFixture(t)
	passage := strings.Repeat("The quick brown fox jumps over the lazy dog. ", 2)
	f.write("text.txt", passage)
	const study = "tasks: [{kind: perplexity, file: text.txt, length: 200}]\npolicies: [streaming]\nbudgets: [40]\nsplit: {calibration: 1}"
	r, _ := f.runBoth(study, Options{})
	var input experiment.Spec
	for it := range f.open(study).items() {
		input = it.Input
	}
	input.Policies = []experiment.Policy{fullCache, r.Arms[1].Policy}
	result, err := f.model.Run(t.Context(), input)
	must(t, err)
	loss := func(lane, from, to int) (mean float64) {
		for _, logprob := range result.Lanes[lane].Logprobs[from:to] {
			mean -= float64(logprob) / float64(to-from)
		}
		return mean
	}
	bands, tokens := r.Tasks[0].Loss, len(result.Lanes[0].Tokens)
	for _, b := range bands {
		if !near(b.Loss[0], loss(0, b.From, b.To)) || !near(b.Loss[1], loss(1, b.From, b.To)) {
			t.Errorf("the band %+v has the losses %g and %g in an experiment", b, loss(0, b.From, b.To), loss(1, b.From, b.To))
		}
	}
	first, last := bands[0], bands[len(bands)-1]
	if first.Loss[0] != first.Loss[1] || last.Loss[0] == last.Loss[1] || last.To != tokens {
		t.Errorf("want equal losses within the budget and others past it, up to %d: %+v", tokens, bands)
	}
	if want := min(1, math.Exp(loss(0, 0, tokens)-loss(1, 0, tokens))); !near(r.Arms[1].Score.Mean, want) || r.Measure != "likelihood" {
		t.Errorf("the score is %g by %s, not %g", r.Arms[1].Score.Mean, r.Measure, want)
	}
	var page strings.Builder
	must(t, r.WriteHTML(&page))
	contains(t, text(t, r)+page.String(), "Loss by position: perplexity", "Position in the text")
}

func TestAStudyPassesItsKeysOn(t *testing.T) {
	f := newFixture(t)
	f.items(1, "yes")
	const study = "tasks: [items.jsonl, {kind: needle, items: 1, stop: [own]}]\nstop: [END]\nthinking_budget: 7\ndate: 2026-01-15\nreply: Well then."
	var stops []string
	for u, err := range f.open(study).units(f.run(study, Options{}).Engine, 1, 1) {
		must(t, err)
		stops = append(stops, u.spec.Stop...)
		if s := u.spec; *s.ThinkingBudget != 7 || s.Date != "2026-01-15" || s.Reply != "Well then." || u.scorerName() != "perplexity" {
			t.Errorf("%s runs %+v", u, s)
		}
	}
	if !slices.Equal(stops, []string{"END", "own"}) {
		t.Errorf("the items stop at %q", stops)
	}
}

func TestWeightsAreNamedEverywhere(t *testing.T) {
	f := newFixture(t)
	f.items(2, "yes")
	const study = oneArm + "weights: q8"
	_, err := f.open(study).Run(t.Context(), f.model, f.store, Options{})
	contains(t, fmt.Sprint(err), `asks for weights "q8"`)
	f.run(oneArm, Options{})
	f.model, err = engine.Load(t.Context(), tinyModel, engine.Options{Backend: engine.CPU(1), Weights: "q8"})
	must(t, err)
	defer f.model.Close()
	var lanes atomic.Int64
	r, c := f.runBoth(study, f.counting(&lanes))
	contains(t, text(t, r)+f.results(study, r), "with q8 weights", ",q8,")
	if c.Spec().Weights != "q8" || lanes.Load() != 4 {
		t.Errorf("%d lanes ran again, for the settings %v", lanes.Load(), c.Settings)
	}
}

func TestLengthsCutsAndLoopsAreReported(t *testing.T) {
	f := newFixture(t)
	f.items(8, "yes")
	r := f.run(oneArm, scripted(func(item int, lane string, o *output) {
		if lane != "full" && item < 4 {
			o.Tokens, o.ThinkingTokens, o.Replies[0].CutOff, o.Loops = 6, 5, true, item < 2
		}
	}))
	contains(t, text(t, r), "Tokens Of full Cut off Loops Thinking full 2.0 100.0% 0.0% 0.0% 0.0 h2o 50% 4.0 200.0% 50.0% 25.0% 2.5")
	if got := strings.Count(f.results(oneArm, r), ",true,5,"); got != 2 {
		t.Errorf("%d rows of the results loop", got)
	}
}

func TestAJudgesScoresAreSavedAndItsFailuresNamed(t *testing.T) {
	var calls atomic.Int64
	var refuses atomic.Value
	judge := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		body, _ := io.ReadAll(r.Body)
		if strings.Contains(string(body), refuses.Load().(string)) {
			http.Error(w, "not this one", http.StatusBadRequest)
			return
		}
		verdict := "Score: 1"
		if strings.Contains(string(body), "wrongly") {
			verdict = "Score: 0"
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"choices": []any{map[string]any{"message": map[string]any{"content": verdict}}}})
	}))
	defer judge.Close()
	f := newFixture(t)
	f.items(12, "")
	study := oneArm + "tasks: [{file: items.jsonl, scorer: 'judge:m@" + judge.URL + "'}]"
	replies := scripted(func(item int, lane string, o *output) {
		if lane != "full" && item < 2 {
			o.Replies = says("wrongly")
		}
	})

	refuses.Store("is the number")
	_, err := f.open(study).Run(t.Context(), f.model, f.store, replies)
	contains(t, fmt.Sprint(err), "the scorer failed on", "in a row", "not this one")

	refuses.Store("11 is the number")
	r := f.run(study, scripted(func(int, string, *output) { t.Error("an item ran again") }))
	contains(t, warning(r, "baseline_failed"), "items/11: the scorer failed", "not this one")

	refuses.Store("nothing at all")
	for _, want := range []int64{1, 0} {
		calls.Store(0)
		r, _ = f.runBoth(study, replies)
		if calls.Load() != want || r.Items != 12 || r.Arms[1].Harmed != 2 {
			t.Errorf("%d calls, not %d, for %d items and %d harms", calls.Load(), want, r.Items, r.Arms[1].Harmed)
		}
	}
}

func TestSeatsComeFreeAsLanesEnd(t *testing.T) {
	b := newBatch()
	first, err := b.admit(t.Context(), 32)
	must(t, err)
	_, err = b.admit(t.Context(), 32)
	must(t, err)
	ends := func(lanes int) experiment.Step {
		return experiment.Step{Lanes: slices.Repeat([]experiment.LaneStep{{Last: true}}, lanes)}
	}
	first.follow()(ends(5))
	if b.free.TryAcquire(6) {
		t.Error("an item of six lanes got the seats of five")
	}
	first.follow()(ends(1))
	if !b.free.TryAcquire(6) {
		t.Error("six lanes ended, and an item of six still waits")
	}
	first.keep(0)
	if !b.free.TryAcquire(26) || b.free.TryAcquire(1) {
		t.Error("the item did not give back exactly its other seats")
	}
}
