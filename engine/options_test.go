package engine

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/oracle"
	"kvlab/engine/policy"
)

func lengthsOf(lane experiment.LaneResult) (lengths []int) {
	for _, held := range heads(lane) {
		lengths = append(lengths, len(held))
	}
	return lengths
}

// Each lane must equal itself alone and the masked model, fit its planned memory, and equal full within its budget.
func TestLaterPoliciesAndOptionsOnEveryFamily(t *testing.T) {
	lanes := []string{
		"expected:when=chunk,chunk=25,allocation=adaptive", "kvzip:piece=40,pin={range: [9, 12]}", "triattention:every=3,budget=62", "quest:dense_layers=0",
		"h2o:allocation=model", "knorm:allocation={weights: 1 + layer + 2*head},when=step", "tova:layers=1-", "h2o:share=model,block=4",
		"mine:score=attn,below=0.01,budget=100%", "snapkv:window=4,merge=true",
	}
	for _, family := range everyFamily {
		t.Run(family, func(t *testing.T) {
			m, masked := load(t, family, Options{}), newNaive(t, family)
			together := mustRun(t, m, exact(t, 58, 8, 24, lanes...))
			if m.config.Windowed() {
				checkWindows(t, together)
			}
			for i, lane := range lanes {
				spec := exact(t, 58, 8, 24, lane)
				if _, err := m.Limit(0, 0); err != nil {
					t.Fatal(err)
				}
				alone := mustRun(t, m, spec)
				sameRun(t, "alone", alone.Lanes[0], together.Lanes[i])
				if job, _ := m.Prepare(spec); m.Usage().PeakBytes > job.Bytes() || alone.Lanes[0].OverBudget || slices.Min(lengthsOf(alone.Lanes[0])) == 0 {
					t.Errorf("%s took %d of %d planned bytes, and ended as %+v", lane, m.Usage().PeakBytes, job.Bytes(), alone.Lanes[0])
				}
				masked.sparse = backend.Sparse{}
				if alone.Lanes[0].Sparse {
					masked.sparse.Pages = 3
				}
				// The oracle cannot follow an eviction inside a prompt, and merging has its own test.
				if strings.Contains(lane, "merge") || strings.Contains(lane, "chunk") {
					continue
				}
				if worst := slices.Max(masked.replay(alone, 0)); !(worst <= 2e-4) {
					t.Errorf("%s differs from the masked model by %g", lane, worst)
				}
			}
			roomy := mustRun(t, m, exact(t, 40, 8, 48, append([]string{"full"}, slices.Delete(slices.Clone(lanes), 8, 9)...)...))
			for _, lane := range roomy.Lanes {
				sameRun(t, "within the budget", lane, roomy.Lanes[0])
			}
		})
	}
}

func TestAllocationsGiveTheLengthsAskedFor(t *testing.T) {
	for _, c := range []struct {
		model, lane string
		want        []int
	}{
		{"llama", "knorm:allocation={weights: [[1, 3], 2]}", []int{10, 30, 20, 20}},
		{"llama", "knorm:allocation={weights: 'layer == 0 ? 0 : 1'},sinks=3", []int{3, 3, 37, 37}},
		{"llama", "knorm:allocation={weights: [[1, 999], 1]}", []int{4, 70, 3, 3}},
		{"llama", "knorm:layers=1", []int{70, 70, 20, 20}},
		{"llama", "knorm+tova:knorm.layers=0,tova.layers=1,tova.budget=9", []int{20, 20, 9, 9}},
		{"llama", "mine:score=position,below=25", []int{45, 45, 45, 45}},
		{"llama", "mine:score=position,below=25,budget=30", []int{30, 30, 30, 30}},
		{"llama", "mine:score=position,below=99", []int{1, 1, 1, 1}},
		{"llama", "mine:score=a * position,params={a: -1},below=-4", []int{5, 5, 5, 5}},
		{"llama", "tova:allocation=pyramid,budget=1", []int{1, 1, 1, 1}},
		{"llama", "pyramid:budget=1", []int{1, 1, 1, 1}},
		{"llama", "mine:score=layer + head,allocation=model,budget=2", []int{1, 1, 1, 5}},
		{"llama", "mine:score=head,allocation=adaptive,budget=2", []int{1, 3, 1, 3}},
	} {
		if got := lengthsOf(mustRun(t, load(t, c.model, Options{}), exact(t, 70, 1, 20, c.lane)).Lanes[0]); !slices.Equal(got, c.want) {
			t.Errorf("%s keeps %v, want %v", c.lane, got, c.want)
		}
	}
	m := load(t, "families/gemma3", Options{})
	for head, n := range lengthsOf(mustRun(t, m, exact(t, 70, 1, 20, "knorm:layers=global")).Lanes[0]) {
		if window := m.config.Block(head / m.config.KVHeads).Window; n != max(20, window-1) {
			t.Errorf("with layers: global, a head with a window of %d keeps %d", window, n)
		}
	}
}

func TestABudgetInBytesHolds(t *testing.T) {
	const budget = 16 << 10
	spec := exact(t, 400, 20, 0, "pyramid:when=step", "ada:when=step", "h2o:allocation=pyramid", "h2o:allocation=adaptive", "h2o:allocation=model",
		"h2o:allocation={weights: 1 + 3*head}", "expected:allocation=adaptive,when=step,block=4", "raas+h2o")
	spec.Budget, spec.Cache = experiment.Budget{Bytes: budget}, "f16"
	got := mustRun(t, load(t, "llama", Options{}), spec)
	for i, lane := range got.Lanes {
		for _, s := range got.steps {
			if s.Lanes[i].Bytes != budget || lane.OverBudget {
				t.Fatalf("%s holds %d bytes at step %d; over budget: %v", lane.Label, s.Lanes[i].Bytes, s.Step, lane.OverBudget)
			}
		}
	}
	spec.Policies, spec.Budget.Bytes = policies(t, "raas", "h2o:layers=1,budget=64KiB"), budget
	if lanes := mustRun(t, load(t, "llama", Options{}), spec).Lanes; !lanes[0].OverBudget || lanes[1].FinalBytes != 64<<10 {
		t.Errorf("raas is over budget: %v; one layer of h2o ends with %d bytes", lanes[0].OverBudget, lanes[1].FinalBytes)
	}
}

func TestQuestHoldsEverythingAndReadsLess(t *testing.T) {
	spec := exact(t, 640, 4, 48, "full", "quest:dense_layers=1")
	spec.Shadow = true
	lanes := mustRun(t, load(t, "llama", Options{}), spec).Lanes
	// In its second layer, each of two KV heads reads the bounds of 41 pages, and four query heads three pages each.
	const page = backend.PageSize * tokenBytes / 4
	const want = 2*41*page + 2*(41*2*16*4+4*3*page)
	if q := lanes[1]; q.MeanReadBytes != want || q.FinalBytes != lanes[0].FinalBytes || q.Evicted != 0 || *q.FirstAffected != 1 || *q.FirstExposed != 1 || !(q.Shadow.KL > 0) {
		t.Errorf("want %d bytes read: %+v", want, q)
	}
}

func TestKVzipFramesItsRehearsalWithTheTemplate(t *testing.T) {
	m := load(t, "llama", Options{})
	job, err := m.Prepare(parse(t, "{messages: [{role: system, content: Be brief.}, {role: user, content: Hello}], prefix: Well, budget: 8, policies: kvzip}"))
	if err != nil {
		t.Fatal(err)
	}
	script := job.lanes[0].Stages[0].Script
	opening, handover := strings.Join(job.Plan().Pieces[:script.Opening], ""), strings.Join(m.pieces(script.Handover), "")
	if !strings.HasSuffix(opening, "Be brief.<|im_end|>\n<|im_start|>user\n") || handover != "<|im_end|>\n<|im_start|>assistant\n" {
		t.Errorf("the opening is %q, and the handover %q", opening, handover)
	}
}

// lastHead is the latest that the policy test-sees was shown of the model's first head.
var lastHead policy.Head

var registerSees = sync.OnceFunc(func() {
	policy.Register(policy.Definition{
		Card: experiment.Card{Name: "test-sees", When: "window"},
		New: policy.Fixed(policy.Scorer{
			Needs: policy.Values | policy.Tokens | policy.Predictions, Queries: 2, Tally: &policy.Tally{Skip: 1},
			Score: func(h *policy.Head, _ []float32) {
				if h.Layer == 0 && h.Index == 0 {
					lastHead = *h
					lastHead.Values, lastHead.Queries = slices.Clone(h.Values), [][]float32{slices.Concat(h.Queries...)}
					lastHead.Generated = slices.Clone(h.Generated)
				}
			},
		}),
	})
})

func TestAScorerSeesQueriesValuesAndTokens(t *testing.T) {
	registerSees()
	m, n := load(t, "families/phi3", Options{}), newNaive(t, "families/phi3")
	spec := parse(t, `{raw: true, cache: f32, prompt: "a1, \n", reply: "b2.c", budget: 4, policies: "test-sees:every=3"}`)
	got := mustRun(t, m, spec)
	const d, p, l = policy.Digit, policy.Punctuation, policy.Newline
	h, text := &lastHead, slices.Concat(got.plan.Prompt, got.Lanes[0].Tokens[:3])
	if !slices.Equal(h.Token, convertIDs[int32](text)) || !slices.Equal(h.Class, []policy.Class{0, d, p, 0, l, 0, d, p}) || slices.Index(h.Generated, true) != 5 {
		t.Fatalf("tokens %v, classes %v, generated %v", h.Token, h.Class, h.Generated)
	}
	logprob, entropy := make([]float64, 5), make([]float64, 5)
	next := n.feedAll(text[:5])
	for _, token := range text[5:] {
		var sum float64
		for _, probability := range next {
			sum -= probability * math.Log(probability)
		}
		logprob, entropy = append(logprob, math.Log(next[token])), append(entropy, sum)
		next = n.feed(token)
	}
	var values []float64
	for _, e := range n.memory.Heads[0] {
		values = append(values, e.Value...)
	}
	mean, _ := n.queryMeans(0, h.Group-1, 1, 8)
	group := h.Group * h.HeadSize
	for what, c := range map[string]struct {
		got  []float32
		want []float64
	}{
		"logprob": {h.Logprob, logprob}, "entropy": {h.Entropy, entropy}, "values": {h.Values, values}, "mean query": {h.QueryStats[h.Group-1].Mean, mean},
		"queries": {h.Queries[0], slices.Concat(n.memory.Queries[0][6][:group], n.memory.Queries[0][7][:group])},
	} {
		if !slices.EqualFunc(c.got, c.want, func(got float32, want float64) bool { return math.Abs(float64(got)-want) <= 1e-4 }) {
			t.Errorf("%s: got %v, want %v", what, c.got, c.want)
		}
	}
}

func TestFormulasReadTheLaterSignals(t *testing.T) {
	m, n := load(t, "llama", Options{}), newNaive(t, "llama")
	spec := parse(t, `{raw: true, cache: f32, prompt: "a1, \n", reply: "<think>7</think>ab", budget: 99}`)
	spec.Policies = policies(t, "full")
	full := mustRun(t, m, spec)
	n.feedAll(slices.Concat(full.plan.Prompt, full.Lanes[0].Tokens[:17]))

	const seven = 12 // the position of the digit inside the thinking block
	entries, meanQueries := n.memory.Heads[0], []float64{}
	for head := range n.Config.Heads {
		mean, _ := n.queryMeans(0, head, 4, n.fed)
		meanQueries = append(meanQueries, n.turned(0, mean, false, n.fed)...)
	}
	direction := make([]float64, n.Config.HeadSize)
	for _, e := range entries {
		oracle.AddScaled(direction, e.Value, 1/math.Sqrt(oracle.Dot(e.Value, e.Value)))
	}
	value := entries[seven].Value
	for formula, want := range map[string]float64{
		"token": float64(full.Lanes[0].Tokens[7]), "digit + 2*punctuation + 4*newline": 1, "sum(newline) + sum(punctuation)": 1 + 6,
		"logprob":    float64(full.Lanes[0].Logprobs[7]),
		"logit":      meanVector(n.model.Scores(entries, n.memory.Queries[0][n.fed-1], 0, 0))[seven],
		"mean_logit": meanVector(n.model.Scores(entries, meanQueries, 0, 0))[seven],
		"value_cos":  oracle.Dot(value, direction) / math.Sqrt(oracle.Dot(value, value)*oracle.Dot(direction, direction)),
		// A formula that does not know of reasoning finds it among the assistant's tokens.
		`sum(role == "assistant")`: 17, `sum(role == "reasoning") + 100*sum(role == "assistant")`: 116,
	} {
		spec.Policies = []experiment.Policy{{Name: "mine", Options: map[string]any{"score": formula}}}
		got := runWith(t, m, spec, RunOptions{Watch: &experiment.Watch{Position: seven}}).steps[17].Trace.Lanes[0].Watched
		if !(math.Abs(float64(got.Score)-want) <= 1e-4) {
			t.Errorf("%s is %g, want %g", formula, got.Score, want)
		}
	}
}

func TestAUsersFormulaOrStateShadowsALaterName(t *testing.T) {
	m := load(t, "llama", Options{})
	pairs := map[string]string{"h2o+quest:score=-key_norm,quest.budget=20": "h2o+mine:score=-key_norm,mine.budget=20", "kvzip+tova:kvzip.score=age,share=head": "mine+tova:mine.score=age,share=head"}
	for _, name := range []string{"expected", "kvzip", "triattention", "quest", "peak"} {
		pairs[name+":score=-key_norm"] = "mine:score=-key_norm"
	}
	for _, name := range []string{"token", "digit", "punctuation", "newline", "logprob", "entropy", "value_cos", "logit", "mean_logit"} {
		pairs[fmt.Sprintf("mine:score=%s,state={%[1]s: 0.5*%[1]s + attn}", name)] = "mine:score=ema,state={ema: 0.5*ema + attn}"
	}
	pairs["expected+mine:score=age,expected.budget=40"] = "expected+mine:mine.score=age,expected.budget=40" // here it is the built-in one
	for named, plain := range pairs {
		lanes := mustRun(t, m, exact(t, 60, 6, 30, named, plain)).Lanes
		sameRun(t, named, lanes[0], lanes[1])
		if lanes[0].Evicted == 0 || lanes[0].PeakSignalBytes != lanes[1].PeakSignalBytes {
			t.Errorf("%s evicted %d, with %d bytes of signals in place of %d", named, lanes[0].Evicted, lanes[0].PeakSignalBytes, lanes[1].PeakSignalBytes)
		}
	}
}
