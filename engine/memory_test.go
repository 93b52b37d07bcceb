package engine

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

func TestBytesAreThoseOfKVHeadsAndIncludeThePrefill(t *testing.T) {
	m := load(t, "llama", Options{})
	lanes := mustRun(t, m, exact(t, 200, 2, 64, "h2o", "full", "h2o:cache=f16", "h2o:cache=q8", "h2o:cache=q4", "h2o:budget=32KiB", "h2o:budget=32KiB,cache=f16")).Lanes
	if l := lanes[0]; l.Evicted != 548 || l.PeakBytes != 208*tokenBytes {
		t.Errorf("h2o evicted %d with a peak of %d", l.Evicted, l.PeakBytes)
	}
	// An entry of q8 is 2 × (16 + 2) bytes, and one of q4 2 × (8 + 2).
	for i, want := range []int64{32768, 208 * tokenBytes, 16384, 64 * 4 * 36, 64 * 4 * 20, 32768, 32768} {
		if lanes[i].FinalBytes != want {
			t.Errorf("%s ends with %d bytes, want %d", lanes[i].Label, lanes[i].FinalBytes, want)
		}
	}
}

func TestEvictionFreesPages(t *testing.T) {
	m := load(t, "llama", Options{})
	job, err := m.Prepare(exact(t, 100, 2001, 64, "h2o"))
	if err != nil {
		t.Fatal(err)
	}
	var allocated []int64
	if _, err := job.Run(context.Background(), RunOptions{Step: func(experiment.Step) { allocated = append(allocated, m.Usage().Bytes) }}); err != nil {
		t.Fatal(err)
	}
	// The run has ended by the time that its last step is handed over.
	if allocated[200] != 32768 || allocated[1999] != 32768 || allocated[2000] != 0 {
		t.Errorf("allocated %d at step 200, %d at step 1,999 and %d at the end", allocated[200], allocated[1999], allocated[2000])
	}
}

func TestUnevenHeadsAreNotPadded(t *testing.T) {
	m := load(t, "llama", Options{})
	lane := mustRun(t, m, exact(t, 96, 1, 64, "mine:score=-head,allocation=adaptive")).Lanes[0]
	if len(lane.Kept[1][0]) != 96 || len(lane.Kept[1][1]) != 32 || lane.FinalBytes != 32768 {
		t.Errorf("heads of %d and %d entries take %d bytes", len(lane.Kept[1][0]), len(lane.Kept[1][1]), lane.FinalBytes)
	}
}

func TestAPromptOnlyPolicyIsSeenToGrow(t *testing.T) {
	got := mustRun(t, load(t, "llama", Options{}), exact(t, 200, 501, 64, "snapkv"))
	first, last := got.steps[0].Lanes[0], got.steps[500].Lanes[0]
	if len(got.Lanes[0].Kept[0][0]) != 564 || first.Bytes != 32768 || first.PeakBytes != 208*tokenBytes || last.Bytes != 576*tokenBytes {
		t.Errorf("%d entries; steps %+v and %+v", len(got.Lanes[0].Kept[0][0]), first, last)
	}
}

func TestChunkedEvictionBoundsThePeak(t *testing.T) {
	var peaks []int64
	for _, prompt := range []int{2000, 20000} {
		m := load(t, "llama", Options{})
		lane := mustRun(t, m, exact(t, prompt, 2, 64, "h2o:when=chunk")).Lanes[0]
		peaks = append(peaks, lane.PeakBytes, m.Usage().PeakBytes)
	}
	if want := slices.Repeat([]int64{(64 + 128) * tokenBytes}, 4); !slices.Equal(peaks, want) {
		t.Errorf("reported and allocated peaks are %v, want %v", peaks, want)
	}
}

func TestThePlanBoundsWhatIsAllocated(t *testing.T) {
	m := load(t, "llama", Options{})
	for _, lane := range slices.Concat(policyNames(), awkwardLanes) {
		for _, size := range [][3]int{{300, 20, 48}, {20, 150, 48}, {100, 70, 130}} {
			for _, shadow := range []bool{false, true} {
				spec := exact(t, size[0], size[1], size[2], lane)
				spec.Shadow = shadow
				if _, err := m.Limit(0, 0); err != nil {
					t.Fatal(err)
				}
				job, err := m.Prepare(spec)
				if err == nil {
					_, err = job.Run(context.Background(), RunOptions{})
				}
				if err != nil {
					t.Fatal(err)
				}
				if peak := m.Usage().PeakBytes; peak > job.Bytes() {
					t.Errorf("%s, %v, shadow %v: planned %d bytes and took %d", lane, size, shadow, job.Bytes(), peak)
				}
			}
		}
	}
}

func TestWavesEqualLockstep(t *testing.T) {
	for _, shadow := range []bool{false, true} {
		spec := exact(t, 200, 30, 64, "h2o", "full", "snapkv", "lazy", "tova", "oracle", "streaming", "ada", "random")
		spec.Shadow, spec.Temperature, spec.IgnoreEOS = shadow, 3, false
		want := mustRun(t, load(t, "llama", Options{}), spec)
		const pool = 400_000
		small := load(t, "llama", Options{PoolBytes: pool})
		got := mustRun(t, small, spec)
		if got.Stats.Waves < 2 || want.Stats.Waves != 1 || small.Usage().PeakBytes > pool {
			t.Fatalf("%d waves, with a peak of %d", got.Stats.Waves, small.Usage().PeakBytes)
		}
		if asJSON(t, got.Lanes) != asJSON(t, want.Lanes) || asJSON(t, got.steps) != asJSON(t, want.steps) {
			t.Errorf("shadow %v: waves give other results or steps", shadow)
		}
	}
}

func TestALaneThatCannotFitIsToldTheLongestPrompt(t *testing.T) {
	m := load(t, "llama", Options{PoolBytes: 100_000})
	_, err := m.Prepare(exact(t, 1000, 10, 64, "h2o"))
	match := regexp.MustCompile(`needs \d+ bytes .* 100000 bytes are free .* fit has (\d+) tokens`).FindStringSubmatch(err.Error())
	if match == nil {
		t.Fatal(err)
	}
	longest, _ := strconv.Atoi(match[1])
	mustRun(t, m, exact(t, longest, 10, 64, "h2o"))
	if _, err := m.Prepare(exact(t, longest+1, 10, 64, "h2o")); err == nil {
		t.Errorf("a prompt of %d fits too", longest+1)
	}
}

// failing loses its device after so many passes.
type failing struct {
	backend.Backend
	passes int
}

type failingModel struct {
	backend.Model
	passes int
}

func (f failing) Load(w *backend.Weights) (backend.Model, error) {
	m, err := f.Backend.Load(w)
	return &failingModel{m, f.passes}, err
}

func (m *failingModel) Forward(segments []backend.Segment) ([]backend.Output, error) {
	m.passes--
	if m.passes < 0 {
		return nil, errors.New("context lost")
	}
	return m.Model.Forward(segments)
}

func TestAFailureKeepsFinishedLanes(t *testing.T) {
	m := load(t, "llama", Options{Backend: failing{CPU(1), 15}, PoolBytes: 150_000})
	result, err := m.Run(context.Background(), exact(t, 200, 10, 64, "h2o", "tova"))
	if err == nil || result == nil || len(result.Lanes[0].Tokens) != 10 || result.Lanes[1].Stop != "" {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestOverlappingRunsShareAPoolAndKeepTheirBits(t *testing.T) {
	const pool = 700_000
	m := load(t, "llama", Options{PoolBytes: pool, PrefixBytes: 200_000})
	specs, want := make([]experiment.Spec, 12), make([]string, 12)
	for i := range specs {
		specs[i] = exact(t, 100+9*i, 25+i, 48, "full", "h2o", "snapkv")
		specs[i].Shadow = i%2 == 0
		want[i] = asJSON(t, runWith(t, m, specs[i], RunOptions{NoPrefix: true}).Lanes)
	}
	var runs sync.WaitGroup
	for i, spec := range specs {
		runs.Go(func() {
			if asJSON(t, mustRun(t, m, spec).Lanes) != want[i] {
				t.Errorf("run %d differs in company", i)
			}
		})
	}
	runs.Wait()
	if u := m.Usage(); u.PeakBytes > pool || u.PeakRunning == len(specs) {
		t.Errorf("%+v", u)
	}
}

func TestCancellingEndsARunningOrWaitingRun(t *testing.T) {
	m := load(t, "llama", Options{PoolBytes: 300_000})
	job, err := m.Prepare(exact(t, 100, 300, 0))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	steps := 0
	_, err = job.Run(ctx, RunOptions{Step: func(experiment.Step) {
		steps++
		if steps == 3 {
			_, err := job.Run(ctx, RunOptions{Progress: func(p experiment.Progress) {
				if p.Phase == "waiting" {
					cancel()
				}
			}})
			if !errors.Is(err, context.Canceled) {
				t.Errorf("the waiting run gave %v", err)
			}
		}
	}})
	if !errors.Is(err, context.Canceled) || steps != 3 {
		t.Errorf("after %d steps: %v", steps, err)
	}
}

func TestWarmAndColdPrefixesAgree(t *testing.T) {
	cold, warm := load(t, "llama", Options{}), load(t, "llama", Options{PrefixBytes: 1 << 20})
	mustRun(t, warm, exact(t, 400, 1, 100, "h2o", "snapkv"))
	for _, lane := range slices.Concat(policyNames(), awkwardLanes) {
		spec := exact(t, 400, 12, 48, lane)
		got := mustRun(t, warm, spec)
		sameRun(t, "warm", got.Lanes[0], mustRun(t, cold, spec).Lanes[0])
		reads := !regexp.MustCompile("start|chunk|truncate|scissorhands|keyformer|expected|triattention|mean_logit").MatchString(lane)
		if s := got.Stats; reads && (s.PrefixTokens < 352 || s.PrefixBytes != int64(s.PrefixTokens*tokenBytes)) {
			t.Errorf("%s: %+v", lane, s)
		}
	}
}

func TestASharedSystemPromptIsReused(t *testing.T) {
	m := load(t, "llama", Options{PrefixBytes: 1 << 20})
	ask := func(question string) experiment.Stats {
		return mustRun(t, m, parse(t, "{max_tokens: 2, budget: 40, policies: h2o, messages: [{role: system, content: "+
			strings.Repeat("Be brief. ", 20)+"}, "+strings.Repeat(question, 20)+"]}")).Stats
	}
	if first, second := ask("Why so "), ask("How come "); first.PrefixTokens != 0 || second.PrefixTokens != 192 || m.Usage().PrefixHits != 1 {
		t.Errorf("reused %d, then %d tokens", first.PrefixTokens, second.PrefixTokens)
	}
}

func TestThePrefixCacheDropsTheLeastRecentlyUsed(t *testing.T) {
	const limit = 2 * 64 * tokenBytes
	m := load(t, "llama", Options{PrefixBytes: limit})
	var reused []int
	for _, prompt := range []uint64{1, 2, 1, 3, 1, 2} {
		spec := exact(t, 65, 1, 0)
		spec.Tokens = randomTokens(65, prompt)
		reused = append(reused, mustRun(t, m, spec).Stats.PrefixTokens)
		if m.Usage().Bytes > limit {
			t.Fatalf("%+v", m.Usage())
		}
	}
	if !slices.Equal(reused, []int{0, 0, 64, 0, 64, 0}) {
		t.Errorf("reused %v", reused)
	}
}

// A template drops old reasoning, so the last prompt is not the longest that the cache gets.
func TestThePlanCoversWhatATemplateRewrites(t *testing.T) {
	m := rewriting(t)
	logged := func(n int) string {
		return `turns: [Hi, {role: assistant, content: "<think>` + strings.Repeat("x", n) + `</think>Yes."}, More]`
	}
	for _, input := range []string{
		"max_tokens: 2, " + logged(500),
		"max_tokens: 300, temperature: 0.01, ignore_eos: true, budget: 20, policies: h2o, turns: [Hi, More]",
	} {
		if _, err := m.Limit(0, 0); err != nil {
			t.Fatal(err)
		}
		spec := parse(t, "{"+input+"}")
		// The marker is not part of the reply's text, so the next turn reads all of it again.
		said := append([]int{256}, m.Tokenizer().Encode(strings.Repeat("a", 299))...)
		runWith(t, m, spec, RunOptions{Script: []LaneScript{{Tokens: said}}})
		if job, _ := m.Prepare(spec); m.Usage().PeakBytes > job.Bytes() {
			t.Errorf("%.50s: planned %d bytes and took %d", input, job.Bytes(), m.Usage().PeakBytes)
		}
	}
	if _, err := m.Prepare(parse(t, logged(33000))); err == nil || !strings.Contains(err.Error(), "the model's context is 32768") {
		t.Errorf("reasoning beyond the context gave %v", err)
	}
	calls := strings.Repeat("{role: assistant, content: Look.}, {role: tool, content: Seen.}, ", 600)
	if _, err := m.Prepare(parse(t, "turns: [Hi, "+calls+"More]")); err != nil {
		t.Errorf("a long log of tool calls that fits gave %v", err)
	}
}
