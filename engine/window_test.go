package engine

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/internal/noise"
)

// mixedWindow is that of the two middle layers of mixedModel.
const mixedWindow = 24

// mixedModel writes the tiny SmolLM3 with windows, so that its four layers have each
// mix of window and rotation, and returns its name for load.
func mixedModel(t *testing.T, template string) string {
	dir := t.TempDir()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	check(os.CopyFS(dir, os.DirFS(filepath.Join(referenceDir, "families/smollm3"))))
	config, err := os.ReadFile(filepath.Join(dir, "config.json"))
	check(err)
	changed := strings.TrimSuffix(strings.TrimSpace(string(config)), "}") + fmt.Sprintf(
		`, "sliding_window": %d, "layer_types": ["full_attention", "sliding_attention", "sliding_attention", "full_attention"]}`, mixedWindow)
	check(os.WriteFile(filepath.Join(dir, "config.json"), []byte(changed), 0o600))
	if template != "" {
		check(os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(template), 0o600))
	}
	base, err := filepath.Abs(referenceDir)
	check(err)
	name, err := filepath.Rel(base, dir)
	check(err)
	return name
}

// checkWindows follows each head of a run without turns through its trace. After every
// step it must hold nothing outside its window, and the counts must agree.
func checkWindows(t fataler, got outcome) {
	t.Helper()
	for i, lane := range got.Lanes {
		held := make([][]int32, len(heads(lane)))
		fed, evicted := 0, 0
		for step, s := range got.steps {
			now, trace, entries := s.Lanes[i], s.Trace.Lanes[i], 0
			for head := range held {
				held[head] = append(held[head], positions(fed, now.Position)...)
				window := got.plan.Windows[head/got.plan.KVHeads]
				outside := func(p int32) bool { return window > 0 && int(p) <= now.Position-window }
				if trace.Evicted != nil {
					held[head] = without(t, held[head], trace.Evicted[head])
					evicted += len(trace.Evicted[head])
				}
				if trace.Expired != nil {
					held[head] = without(t, held[head], trace.Expired[head])
					if slices.ContainsFunc(trace.Expired[head], func(p int32) bool { return !outside(p) }) {
						t.Fatal(lane.Label, " at step ", step, ": ", trace.Expired[head], " expired too soon")
					}
				}
				cut := strings.HasPrefix(lane.Label, "truncate") // Its window reaches over the cut.
				if !cut && slices.ContainsFunc(held[head], outside) {
					t.Fatal(lane.Label, " at step ", step, ": head ", head, " still holds ", held[head])
				}
				evenly := lane.When == "step" && lane.Label == lane.Policy && !lane.OverBudget && !cut
				if evenly && len(held[head]) > lane.Budget {
					t.Fatal(lane.Label, " at step ", step, ": head ", head, " is over its budget with ", held[head])
				}
				entries += len(held[head])
			}
			fed = now.Position
			if entries != now.Entries || evicted != now.Evicted {
				t.Fatal(fmt.Sprintf("%s at step %d: %+v, but the trace leaves %d entries and evicts %d", lane.Label, step, now, entries, evicted))
			}
		}
		if !slices.EqualFunc(held, heads(lane), slices.Equal) {
			t.Fatal(lane.Label, " kept ", lane.Kept, ", but its trace leaves ", held)
		}
	}
}

func without(t fataler, held, gone []int32) []int32 {
	t.Helper()
	if !holdsAll(held, gone) {
		t.Fatal(gone, " left a head that held ", held)
	}
	return slices.DeleteFunc(held, func(p int32) bool { return slices.Contains(gone, p) })
}

func TestWindowsFreePagesAndEvictNothing(t *testing.T) {
	m := load(t, "families/mistral", Options{})
	job, err := m.Prepare(exact(t, 1500, 20, 0, "full"))
	if err != nil {
		t.Fatal(err)
	}
	got := mustRun(t, m, exact(t, 1500, 20, 0, "full"))
	checkWindows(t, got)
	const entryBytes = 2 * 2 * 32 * 4 // two layers of one head
	lane, peak := got.Lanes[0], m.Usage().PeakBytes
	if !slices.Equal(lane.Kept[1][0], positions(1519-55, 1519)) || lane.Evicted != 0 || lane.FirstAffected != nil || lane.FinalBytes != 64*entryBytes {
		t.Errorf("%+v", lane)
	}
	if peak != 320*entryBytes || job.Bytes() < peak || job.Bytes() > 2*peak {
		t.Errorf("the pool held %d bytes at most, of %d reserved; want a window and a piece, %d", peak, job.Bytes(), 320*entryBytes)
	}
}

func TestWindowsChangeNoBitWithPiecesNeighboursOrPrefixes(t *testing.T) {
	name := mixedModel(t, "")
	m, spec := load(t, name, Options{PrefixBytes: 1 << 26}), exact(t, 300, 8, 20)
	spec.Cache = "f16"
	spec.Policies = policies(t, slices.Concat(policyNames(), awkwardLanes, []string{"h2o:layers=global", "tova:merge=true", "h2o:allocation=model"})...)
	for i, p := range spec.Policies {
		if p.Name != "full" {
			spec.Policies[i] = p.With("budget", 48) // above the window; those below follow
		}
	}
	spec.Policies = append(spec.Policies, policies(t, "h2o", "keyformer", "streaming:renumber=true", "snapkv:window=4,when=chunk,chunk=50")...)
	job, err := m.Prepare(spec)
	if err != nil {
		t.Fatal(err)
	}
	together := runWith(t, m, spec, RunOptions{Trace: true, NoPrefix: true})
	checkWindows(t, together)
	if peak := m.Usage().PeakBytes; peak > job.Bytes() {
		t.Errorf("the run took %d bytes, and reserved %d", peak, job.Bytes())
	}
	hits := 0
	for i, p := range spec.Lanes() {
		spec.Policies = []experiment.Policy{p}
		alone := mustRun(t, m, spec)
		checkWindows(t, alone)
		sameRun(t, "alone", alone.Lanes[0], together.Lanes[i])
		if alone.Stats.PrefixTokens >= 256 {
			hits++
		}
	}
	if hits < 10 {
		t.Errorf("only %d lanes resumed a prefix", hits)
	}
}

func TestLongFactorsAreChosenOnceAndKeyThePrefixCache(t *testing.T) {
	m := load(t, "families/phi3", Options{PrefixBytes: 1 << 26})
	masked := newNaive(t, "families/phi3")
	for i, c := range []struct {
		steps     int
		long, hit bool
	}{{7, false, false}, {8, true, false}, {9, true, true}} {
		got := mustRun(t, m, exact(t, 250, c.steps, 0, "full"))
		masked.long = c.long
		if worst := slices.Max(masked.replay(got, 0)); !(worst <= 2e-4) || (got.Stats.PrefixTokens > 0) != c.hit {
			t.Errorf("run %d is %g from the model with long=%v, and resumed %d tokens", i, worst, c.long, got.Stats.PrefixTokens)
		}
	}
}

func TestObserversGoByPositionInWindows(t *testing.T) {
	name := mixedModel(t, "")
	m, spec := load(t, name, Options{}), exact(t, 60, 30, 12, "full", "streaming", "oracle:when=prompt,recent=0")
	spec.Shadow, spec.Recurrence = true, true
	got := mustRun(t, m, spec)
	full, small := newNaive(t, name), newNaive(t, name)
	full.feedAll(got.plan.Prompt)
	small.feedAll(got.plan.Prompt)
	const windowed = 2 // a head of the second layer
	future, active, seen := make([]float64, 60), map[[2]int]bool{}, map[[2]int]bool{}
	for step, token := range got.Lanes[0].Tokens {
		trace, mean := got.steps[step].Trace, make([]float64, 60+step)
		for head, row := range full.attention {
			lost := 0.0
			for p, a := range row {
				mean[p] += a / 8
				if !slices.Contains(small.visible[head], int32(p)) {
					lost += a
				}
				if a > 0 {
					seen[[2]int{head, p}] = true
				}
				if a >= got.Recurrence.Threshold {
					active[[2]int{head, p}] = true
				}
				if head == windowed && step > 0 && p < 60 {
					future[p] += a
				}
			}
			if !(math.Abs(float64(trace.Lanes[1].Lost[head])-lost) <= 1e-4) {
				t.Fatalf("step %d: head %d lost %g, want %g", step, head, trace.Lanes[1].Lost[head], lost)
			}
		}
		if !slices.EqualFunc(trace.Attention, mean, func(a float32, b float64) bool { return math.Abs(float64(a)-b) <= 1e-4 }) {
			t.Fatalf("step %d: the attention is %v, want %v", step, trace.Attention, mean)
		}
		small.mask(streamingInWindows(small, 60+step))
		full.feed(token)
		small.feed(token)
	}
	if want := float64(len(active)) / float64(len(seen)); math.Abs(got.Recurrence.ActiveShare-want) > 0.01 {
		t.Errorf("%g of the entries were active, want %g", got.Recurrence.ActiveShare, want)
	}
	least := slices.Sorted(slices.Values(future))[60-12]
	want := slices.DeleteFunc(positions(60-mixedWindow+1, 60), func(p int32) bool { return future[p] >= least })
	if evicted := got.steps[0].Trace.Lanes[2].Evicted[windowed]; !slices.Equal(evicted, want) {
		t.Errorf("hindsight evicted %v, want %v", evicted, want)
	}
	for i, lane := range runWith(t, m, spec, RunOptions{Script: got.script()}).Lanes {
		sameRun(t, "replayed", lane, got.Lanes[i])
	}
}

// streamingInWindows is all that streaming lacks at a budget of 12, once a window has passed its 4 sinks.
func streamingInWindows(n *naive, fed int) (gone [][]int32) {
	for head := range n.visible {
		if n.Config.Block(head/n.Config.KVHeads).Window > 0 {
			gone = append(gone, positions(0, fed-12))
		} else {
			gone = append(gone, positions(4, fed-8))
		}
	}
	return gone
}

func TestRenumberingFollowsSinksOutOfAWindow(t *testing.T) {
	name := mixedModel(t, "")
	masked := newNaive(t, name)
	masked.renumber = true
	for _, prompt := range []int{8, 10} {
		got := mustRun(t, load(t, name, Options{}), exact(t, prompt, 40, 12, "streaming:renumber=true"))
		if worst := slices.Max(masked.replay(got, 0)); !(worst <= 2e-4) {
			t.Errorf("the renumbered model differs by %g", worst)
		}
	}
}

// Each template rewrites what a turn has fed, so the next needs entries that a window had passed.
func TestTurnsGoBackThroughWindows(t *testing.T) {
	const each = `{% for m in messages %}<|im_start|>{{ m.role }}: `
	const end = `<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant: {% endif %}`
	for name, c := range map[string]struct {
		content string
		refused bool
	}{
		"replies shortened":          {`{{ m.content[:3] if m.role == 'assistant' else m.content }}`, false},
		"a note on the last message": {`{{ 'Note! ' if loop.last }}{{ m.content }}`, false},
		"the start changed late":     {`{{ '!' if loop.first and messages|length > 3 }}{{ m.content }}`, true},
	} {
		m := load(t, mixedModel(t, each+c.content+end), Options{})
		spec := exact(t, 0, 40, 20, "full", "truncate:budget=70")
		spec.Tokens = nil
		for i := range 3 {
			spec.Turns = append(spec.Turns, experiment.Message{Role: "user", Content: strings.Repeat(fmt.Sprint("question ", i, " "), 5)})
		}
		got := mustRun(t, m, spec)
		for i, lane := range got.Lanes {
			fresh := spec
			fresh.Turns, fresh.Policies = nil, spec.Policies[i:i+1]
			for turn, asked := range spec.Turns {
				fresh.Messages = append(fresh.Messages, asked, experiment.Message{Role: "assistant", Content: lane.Turns[turn].Text})
			}
			fresh.Messages = fresh.Messages[:5]
			want := mustRun(t, m, fresh).Lanes[0]
			near := func(a, b float32) bool { return math.Abs(float64(a-b)) <= 2e-4 }
			if !slices.EqualFunc(lane.Logprobs[80:], want.Logprobs, near) || lane.KeptDigest != want.KeptDigest {
				t.Errorf("%s, %s: the last turn gives %v, and its text as messages %v", name, lane.Label, lane.Logprobs[80:], want.Logprobs)
			}
		}

		spec.Policies = policies(t, "h2o", "scissorhands", "lazy", "streaming:renumber=true", "snapkv:window=4")
		_, err := m.Run(t.Context(), spec)
		if c.refused != (err != nil) || c.refused && !strings.Contains(err.Error(), "give the conversation as messages") {
			t.Errorf("%s, with eviction: %v", name, err)
		}
	}
}

// llamaOnly hides all but the methods that the first release asked of a back end.
type llamaOnly struct{ backend.Backend }

func TestABackEndGetsOnlyWhatItDeclares(t *testing.T) {
	options := Options{Backend: llamaOnly{CPU(1)}}
	mustRun(t, load(t, "qwen3", options), exact(t, 20, 2, 10, "h2o"))
	shape := noise.Shape{Config: backend.Config{
		Layers: 1, Hidden: 16, FFN: 16, Vocab: 16, Heads: 1, KVHeads: 1, HeadSize: 16, Blocks: []backend.Block{{Window: 8}},
	}}
	if _, err := New(shape.Weights(), options); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), "sliding windows") {
		t.Errorf("got %v", err)
	}
}

func TestFootprintsCoverLayersOfDifferentLengths(t *testing.T) {
	m := load(t, "families/gemma3", Options{})
	for _, lane := range []string{"full", "h2o", "h2o:when=chunk"} {
		spec := exact(t, 600, 4, 100, lane)
		got, f := mustRun(t, m, spec).Lanes[0], footprintOf(t, filepath.Join(referenceDir, "families/gemma3"), spec)
		if f.SteadyBytes < got.FinalBytes || f.PeakBytes < got.PeakBytes || f.PeakBytes > 2*got.PeakBytes {
			t.Errorf("%s: planned %d and %d bytes, and held %d and %d", lane, f.PeakBytes, f.SteadyBytes, got.PeakBytes, got.FinalBytes)
		}
	}
}

// The first turn fits in truncate's budget, and the second goes back to the middle of it.
func TestALaterCutInWindowsDependsOnNoNeighbourOrPrefix(t *testing.T) {
	m := load(t, "families/mistral", Options{PrefixBytes: 1 << 26})
	spec := exact(t, 0, 8, 320, "full", "truncate+h2o:h2o.budget=999", "truncate", "h2o")
	spec.Tokens = nil
	for _, text := range []string{sampleText()[:290], "And the code of the gate that came first?"} {
		spec.Turns = append(spec.Turns, experiment.Message{Role: "user", Content: text})
	}
	all := spec.Policies
	together := runWith(t, m, spec, RunOptions{NoPrefix: true}).Lanes
	for _, i := range []int{2, 0, 1, 3} { // Each finds the prefixes of those before it.
		spec.Policies = all[i : i+1]
		sameRun(t, "alone", mustRun(t, m, spec).Lanes[0], together[i])
	}
}

func TestQuestSaysWhenItHasNoLayerToReadSparsely(t *testing.T) {
	got := mustRun(t, load(t, "families/mistral", Options{}), exact(t, 80, 3, 16, "quest:dense_layers=0"))
	if lane := got.Lanes[0]; lane.FirstAffected != nil || lane.FirstExposed != nil {
		t.Errorf("a lane that read every page counts as changed: %+v", lane)
	}
	if len(got.Notes) != 1 || !strings.Contains(got.Notes[0], "reads every page") {
		t.Errorf("the notes are %q", got.Notes)
	}
}
