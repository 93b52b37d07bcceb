package engine

import (
	"io/fs"
	"math"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/notebooks"
)

func TestFormulasRestateTheBuiltIns(t *testing.T) {
	m := load(t, "qwen2", Options{})
	for builtIn, formula := range map[string]string{
		"h2o":       "mine:score=attn_sum * 1,recent=50%",
		"streaming": "mine:score=position,sinks=4",
		"tova":      "mine:score=+attn,share=layer",
		"knorm":     "mine:score=-key_norm,when=prompt",
		"keydiff":   "mine:score=-key_cos,when=prompt",
		"lazy:window=6,threshold=0.02": "mine:window=6,threshold=0.02,when=window," +
			"score=max_gap > 0 ? 2*sigmoid(-1 - idle/(max_gap + 1e-5)) + 2*sigmoid(1 - max_gap) : 0",
		"snapkv:window=8,pool=1": "mine:score=attn_window,window=8,when=prompt",
		"knorm+h2o:h2o.recent=5": "KNorm + Mine:score=attn_sum,mine={recent: 5}",
		"peak": "peak:when=window,allocation=model,sinks=1,recent=8,state={peak: 'max(0.995 * peak, age > 8 ? attn : 0)'}," +
			"score=peak * value_norm / mean(value_norm) * (1 - key_cos) ^ 2",
		"tova:share=head": "mine:score=last,state={last: attn + 0*last}",
	} {
		lanes := mustRun(t, m, exact(t, 110, 40, 40, builtIn, formula)).Lanes
		sameRun(t, formula, lanes[1], lanes[0])
		if lanes[0].Evicted == 0 {
			t.Errorf("%s evicted nothing", builtIn)
		}
	}
}

func TestAScorerRunsUnderEverySchedule(t *testing.T) {
	m := load(t, "llama", Options{})
	for _, name := range policyNames() {
		for _, when := range []string{"prompt", "question", "first-token", "step", "window", "chunk"} {
			if !evicts(name) {
				continue
			}
			spec := exact(t, 140, 18, 48, name+":when="+when, name+":allocation=pyramid,block=4,when="+when)
			if when == "window" {
				spec.Policies[0], spec.Policies[1] = spec.Policies[0].With("every", 5), spec.Policies[1].With("every", 5)
			}
			early := name == "lazy" && when != "window" && when != "first-token" || keepsPrompt(name) && (when == "prompt" || when == "question")
			if _, err := m.Prepare(spec); experiment.IsInvalid(err) != early {
				t.Fatalf("%s under %s: %v", name, when, err)
			} else if early {
				continue
			}
			for _, lane := range mustRun(t, m, spec).Lanes {
				if !keepsPrompt(name) && (lane.Evicted == 0 || lane.OverBudget) {
					t.Errorf("%s evicted %d, over budget: %v", lane.Label, lane.Evicted, lane.OverBudget)
				}
			}
		}
	}
}

func TestALaneThatWaitsForAHiddenQuestionRunsAsIfItWereSeen(t *testing.T) {
	m, text := load(t, "llama", Options{}), strings.Repeat("The tide came in over the flats. ", 9)
	for _, name := range []string{"snapkv", "h2o", "expected", "kvzip"} {
		policies := []experiment.Policy{{Name: name}, experiment.Policy{Name: name}.With("when", "question")}
		spec := experiment.Spec{MaxTokens: 8, IgnoreEOS: true, Cache: "f32", Budget: experiment.Budget{Percent: 40}}
		hidden, seen := spec, spec
		hidden.Context, hidden.Question, hidden.Policies = text, "And then?", policies
		seen.Prompt, seen.Policies = text+"\n\nAnd then?", []experiment.Policy{policies[0].With("when", "prompt")}
		lanes, want := mustRun(t, m, hidden).Lanes, mustRun(t, m, seen).Lanes[0]
		sameRun(t, name, lanes[1], want)
		if want.Evicted == 0 || lanes[0].KeptDigest == want.KeptDigest {
			t.Errorf("%s evicted %d, and kept the same without the question: %v", name, want.Evicted, lanes[0].KeptDigest == want.KeptDigest)
		}
	}
}

func TestSharedChoicesAndWholeBlocks(t *testing.T) {
	lanes := mustRun(t, load(t, "qwen3", Options{}), exact(t, 150, 20, 64, "h2o", "h2o:share=layer", "h2o:share=model,block=16")).Lanes
	for i, want := range []int{6, 3, 1} {
		if sets := slices.CompactFunc(heads(lanes[i]), slices.Equal); len(sets) != want || lanes[i].PerHead != (want > 1) {
			t.Errorf("%s has %d different heads, want %d", lanes[i].Label, len(sets), want)
		}
	}
	held := lanes[2].Kept[0][0]
	for _, p := range held {
		if start := int(p) / 16 * 16; !holdsAll(held, positions(start, min(start+16, 169))) || len(held) > 64 {
			t.Fatalf("not whole blocks within the budget: %v", held)
		}
	}
}

func TestAChainThinsThenEvicts(t *testing.T) {
	got := mustRun(t, load(t, "llama", Options{}), exact(t, 200, 20, 60, "kmeans+h2o", "kmeans", "kmeans+h2o:kmeans.budget=100,h2o.when=window,every=10"))
	first := got.steps[0].Trace.Lanes
	if asJSON(t, first[0].Evicted) != asJSON(t, first[1].Evicted) || len(got.Lanes[0].Kept[0][0]) != 60 || len(got.Lanes[1].Kept[0][0]) != 79 {
		t.Error("kmeans+h2o does not begin as kmeans and then hold its budget")
	}
	if before, after := got.steps[9].Lanes[2].Entries, got.steps[10].Lanes[2].Entries; before != 4*109 || after != 4*60 {
		t.Errorf("stages with their own budgets hold %d, then %d entries", before, after)
	}
}

func TestKMeansKeepsOneOfEachRepeatedToken(t *testing.T) {
	// In the first layer a key depends on its token alone, once its rotation is undone.
	spec := exact(t, 0, 1, 20, "kmeans:recent=0")
	spec.Tokens = slices.Repeat(positionsAsInts(100, 120), 6)
	for _, held := range mustRun(t, load(t, "llama", Options{}), spec).Lanes[0].Kept[0] {
		seen := map[int32]bool{}
		for _, p := range held {
			seen[p%20] = true
		}
		if len(seen) != 20 {
			t.Errorf("kept %v", held)
		}
	}
}

func positionsAsInts(start, end int) []int { return convertIDs[int](positions(start, end)) }

func TestTheOracleKeepsWhatTheFullLaneWillAttendTo(t *testing.T) {
	got := mustRun(t, load(t, "llama", Options{}), exact(t, 60, 12, 20, "full", "oracle:when=prompt,recent=0"))
	masked, future := newNaive(t, "llama"), make([]float64, 60)
	masked.feedAll(got.plan.Prompt)
	for _, token := range got.Lanes[0].Tokens[:11] {
		masked.feed(token)
		for p := range future {
			future[p] += masked.attention[3][p]
		}
	}
	least := slices.Sorted(slices.Values(future))[40]
	want := slices.DeleteFunc(positions(0, 60), func(p int32) bool { return future[p] < least })
	if held := got.Lanes[1].Kept[1][1][:20]; !slices.Equal(held, want) || !got.Lanes[1].Hindsight {
		t.Errorf("kept %v, want %v", held, want)
	}
}

const pinnedChat = `
max_tokens: 20
ignore_eos: true
budget: 50
messages:
  - {role: system, content: Answer in French.}
  - {role: user, content: "The key is under the third pot. The rest of this message is only here to be long."}
`

func TestPinsStay(t *testing.T) {
	m, spec := load(t, "llama", Options{}), parse(t, pinnedChat)
	spec.Policies = policies(t, "tova:pin=system", `snapkv:pin={text: third pot}`, `mine:score=role == "system"`, "streaming:pin={random: 9, outside: [0, 60]}")
	got := mustRun(t, m, spec)
	for i, want := range []string{"<|im_start|>system\nAnswer in French.<|im_end|>", "third pot", "<|im_start|>system\nAnswer in French.<|im_end|>"} {
		for _, held := range heads(got.Lanes[i]) {
			var text strings.Builder
			for _, p := range held {
				if int(p) < got.PromptTokens {
					text.WriteString(got.plan.Pieces[p])
				}
			}
			if !strings.Contains(text.String(), want) {
				t.Errorf("%s holds %q", got.Lanes[i].Label, text.String())
			}
		}
	}
	var random []int32
	for _, span := range got.Lanes[3].Pinned {
		random = append(random, positions(span[0], span[1])...)
	}
	if len(random) != 9 || random[0] < 60 || !holdsAll(got.Lanes[3].Kept[0][0], random) {
		t.Errorf("random pins %v", random)
	}
}

func TestShadowMeasuresOnTheFullLanesText(t *testing.T) {
	spec := exact(t, 60, 16, 20, "full", "streaming", "h2o:budget=500")
	spec.Shadow = true
	got := mustRun(t, load(t, "llama", Options{}), spec)
	lane := got.Lanes[1]
	if d := lane.FirstDivergence; d == nil || *d > 12 || lane.Diagnosis.Step != *d || !got.steps[*d].Lanes[1].Diverged || *lane.FirstAffected != 1 {
		t.Fatalf("%+v", lane)
	}
	full, small := newNaive(t, "llama"), newNaive(t, "llama")
	p, q := full.feedAll(got.plan.Prompt), small.feedAll(got.plan.Prompt)
	for step, token := range got.Lanes[0].Tokens {
		var kl, lost float64
		for i := range p {
			kl += p[i] * math.Log(p[i]/q[i])
		}
		for head, row := range full.attention {
			for position, a := range row {
				if !slices.Contains(small.visible[head], int32(position)) {
					lost += a / 4
				}
			}
		}
		agree := slices.Index(p, slices.Max(p)) == slices.Index(q, slices.Max(q))
		s := got.steps[step].Lanes[1].Shadow
		if !(math.Abs(float64(s.KL)-kl) <= 1e-3 && math.Abs(float64(s.Lost)-lost) <= 1e-4) || s.Agree != agree {
			t.Errorf("step %d: %+v, want KL %g, lost %g, agree %v", step, s, kl, lost, agree)
		}
		if s := got.steps[step].Lanes[2].Shadow; *s != (experiment.Shadow{Agree: true}) {
			t.Errorf("step %d: a lane that evicted nothing has %+v", step, s)
		}
		small.mask(slices.Repeat([][]int32{positions(4, 60+step-16)}, 4))
		p, q = full.feed(token), small.feed(token)
	}
	spec.Shadow = false
	sameRun(t, "without a shadow", mustRun(t, load(t, "llama", Options{}), spec).Lanes[1], lane)
}

func TestWatchFollowsAPositionUntilItLeaves(t *testing.T) {
	m, spec := load(t, "llama", Options{}), exact(t, 30, 12, 32, "full", "mine:score=position")
	recorded := mustRun(t, m, spec)
	got := runWith(t, m, spec, RunOptions{Watch: &experiment.Watch{Position: 2, Layer: 1, Head: 0}, Script: recorded.script()})
	for step, s := range got.steps {
		full, own := s.Trace.Lanes[0].Watched, s.Trace.Lanes[1].Watched
		if full.Attention != s.Trace.Attention[2] || full.Scored || (own == nil) != (step > 5) || own != nil && own.Score != 2 {
			t.Errorf("step %d: %+v and %+v", step, full, own)
		}
	}
	sameRun(t, "the replay", got.Lanes[1], recorded.Lanes[1])
}

// The first experiment of the tour is the one that the page opens on.
func TestTheOpeningExperimentLosesTheFactAndAPinBringsItBack(t *testing.T) {
	m := loadReal(t, Options{})
	data, err := fs.ReadFile(notebooks.Shipped(), notebooks.Tour)
	if err != nil {
		t.Fatal(err)
	}
	tour, err := notebooks.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	spec := parse(t, tour.Cells[1].Source)
	spec.Policies = spec.Policies[:2]
	top := mustRun(t, m, spec).Lanes[1].Diagnosis.Spans[0]
	if spec, err = spec.PinAndRerun(1, top); err != nil {
		t.Fatal(err)
	}
	for i, lane := range mustRun(t, m, spec).Lanes {
		if strings.Contains(lane.Text, "4827") != (i%2 == 0) {
			t.Errorf("with %+v pinned, %s says %q", top, lane.Label, lane.Text)
		}
	}
}

func TestRecurrenceByHand(t *testing.T) {
	r := &recurrence{threshold: 0.2, heads: make([][]entryHistory, 1)}
	for step, row := range [][]float32{{.7, .3, 0, 0}, {.95, 0, .05, 0}, {1, 0, 0, 0}, {.7, .3, 0, 0}, {.75, 0, 0, .25}} {
		r.heads[0] = append(r.heads[0], make([]entryHistory, len(row)-len(r.heads[0]))...)
		r.add(0, positions(0, len(row)), 0, row, step)
	}
	want := experiment.Recurrence{HeavyShare: .5, Threshold: .2, ActiveShare: .75, RecurringShare: .25, Gaps: []int{0, 1, 0, 1}, Window: 3,
		Stricter: []experiment.RecurrenceLevel{{Threshold: 2}, {Threshold: 20}}}
	if got := r.report(); asJSON(t, got) != asJSON(t, want) {
		t.Errorf("got %+v", got)
	}

	// The first entry is idle only by the highest bar, the second by the two higher ones, and the third never reaches those.
	r = &recurrence{threshold: 1. / 256, heads: [][]entryHistory{make([]entryHistory, 4)}}
	for step, row := range [][]float32{{.8, .1, .01, 0}, {.3, .01, .01, 0}, {.8, .1, .01, 0}} {
		r.add(0, positions(0, len(row)), 0, row, step)
	}
	stricter := []experiment.RecurrenceLevel{
		{Threshold: 10. / 256, ActiveShare: .5, RecurringShare: .25}, {Threshold: 100. / 256, ActiveShare: .25, RecurringShare: .25},
	}
	if got := r.report(); got.ActiveShare != .75 || got.RecurringShare != 0 || !slices.Equal(got.Stricter, stricter) {
		t.Errorf("at several thresholds: %+v", got)
	}

	spec := exact(t, 50, 20, 30, "h2o")
	spec.Recurrence = true
	if got := mustRun(t, load(t, "llama", Options{}), spec); len(got.Lanes) != 1 || got.Recurrence.Threshold != 0.005 || got.Recurrence.Window < 1 {
		t.Errorf("got %+v", got.Recurrence)
	}
	spec.Budget = experiment.Budget{Bytes: 32 * tokenBytes}
	if got := mustRun(t, load(t, "llama", Options{}), spec).Recurrence; got.Threshold != 0.15/32 {
		t.Errorf("with a budget in bytes: %+v", got)
	}
}

func TestLostSpansCoverWholeWords(t *testing.T) {
	pieces := []string{"The", " code", " ", "4", "8", "2", "7", ".", " It", " is", " very", " old"}
	got := lostSpans([]float64{0, 0, 0, 0.01, 0.5, 0, 0, 0, 0, 0, 0, 0.25}, pieces)
	if want := []experiment.Span{{Start: 3, End: 7, Text: "4827", Lost: 0.51}, {Start: 11, End: 12, Text: " old", Lost: 0.25}}; !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}
