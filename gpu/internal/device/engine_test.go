//go:build linux && !nogpu

package device

import (
	"errors"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/policy"
	"kvlab/gpu/internal/cuda"
	"kvlab/internal/reference"
)

const checkpoints = "../../../testdata/reference"

func open(t *testing.T, name string, o engine.Options) *engine.Model {
	t.Helper()
	m := get(engine.Load(t.Context(), filepath.Join(checkpoints, name), o))(t)
	t.Cleanup(func() { must(t, m.Close()) })
	return m
}

func specOf(t *testing.T, cache string, policies ...string) experiment.Spec {
	t.Helper()
	spec := experiment.Spec{MaxTokens: 10, IgnoreEOS: true, Cache: cache, Budget: get(experiment.ParseBudget("48"))(t)}
	for i := range 70 {
		spec.Tokens = append(spec.Tokens, int(backend.Mix(7, uint64(i))%256))
	}
	for _, p := range policies {
		spec.Policies = append(spec.Policies, get(experiment.ParsePolicy(p))(t))
	}
	return spec
}

func run(t *testing.T, m *engine.Model, spec experiment.Spec, o engine.RunOptions) *experiment.Result {
	t.Helper()
	o.Kept = true
	return get(get(m.Prepare(spec))(t).Run(t.Context(), o))(t)
}

func worstGap(a, b []float32) (worst float64) {
	for i := range a {
		worst = math.Max(worst, math.Abs(float64(a[i]-b[i])))
	}
	return worst
}

// The command's tests run these cases on the stand-in. This runs them in one
// process, which compute-sanitizer can follow.
func TestReferenceCases(t *testing.T) {
	if !onSystemDriver {
		t.Skip("package gpu runs them through --device cuda")
	}
	d := card(t)
	for _, set := range reference.Sets {
		for _, c := range get(reference.Cases(filepath.Join(checkpoints, set)))(t) {
			t.Run(c.Name, func(t *testing.T) {
				m := open(t, get(filepath.Rel(checkpoints, c.Spec.Model))(t), engine.Options{Backend: d})
				must(t, c.Check(run(t, m, c.Spec, engine.RunOptions{}).Lanes[0]))
			})
		}
	}
}

func TestEveryPolicyAndOptionMatchesTheCPU(t *testing.T) {
	policies := []string{
		"streaming:renumber=true", "h2o:when=chunk,chunk=16", "h2o:share=model,block=4", "tova:share=layer", "h2o:pin=[{range: [3, 9]}]",
		"h2o:cache=f16", "h2o:cache=q8", "full:cache=q4", "kmeans+h2o",
		`mine:score="attn_sum / (age + 1) * value_norm"`,
	}
	for _, c := range policy.Cards() {
		policies = append(policies, c.Name)
	}
	spec := specOf(t, "f32", policies...)
	spec.Shadow, spec.Recurrence, spec.Temperature, spec.TopP, spec.TopK = true, true, 0.7, 0.9, 30
	got := run(t, open(t, "qwen3", engine.Options{Backend: card(t)}), spec, engine.RunOptions{})
	want := run(t, open(t, "qwen3", engine.Options{}), spec, engine.RunOptions{})
	for i, w := range want.Lanes {
		g := got.Lanes[i]
		if !slices.Equal(g.Tokens, w.Tokens) || !reflect.DeepEqual(g.Kept, w.Kept) || g.FinalBytes != w.FinalBytes {
			t.Errorf("%s: tokens, kept positions or bytes differ from the CPU's", w.Label)
		} else if gap := worstGap(g.Logprobs, w.Logprobs); !(gap <= reference.Tolerance) {
			t.Errorf("%s: log-probabilities differ by %g", w.Label, gap)
		}
		if w.Shadow != nil && !(math.Abs(g.Shadow.KL-w.Shadow.KL)+math.Abs(g.Shadow.Lost-w.Shadow.Lost) <= reference.Tolerance) {
			t.Errorf("%s: the shadow is %+v, and the CPU's %+v", w.Label, g.Shadow, w.Shadow)
		}
	}
}

func TestTensorCoresAreHeldToTheExactMode(t *testing.T) {
	d := card(t)
	// Both round the cache to f16. Activations have 8 bits with llama's bf16 weights, and 11 with qwen2's f16.
	for name, tolerance := range map[string]float64{"llama": 0.05, "qwen2": 0.025} {
		m, policies := open(t, name, engine.Options{Backend: d}), []string{"full", "h2o", "snapkv:window=8"}
		var traces []*experiment.Trace
		exact := run(t, m, specOf(t, "f32", policies...), engine.RunOptions{Trace: true, Step: func(s experiment.Step) { traces = append(traces, s.Trace) }})
		var script []engine.LaneScript
		for i, l := range exact.Lanes {
			script = append(script, engine.LaneScript{Tokens: l.Tokens, Evicted: func(step int) [][]int32 { return traces[step].Lanes[i].Evicted }})
		}
		for i, l := range run(t, m, specOf(t, "f16", policies...), engine.RunOptions{Script: script}).Lanes {
			gap := worstGap(l.Logprobs, exact.Lanes[i].Logprobs)
			t.Logf("%s, %s: log-probabilities differ by %.2g at most", name, l.Label, gap)
			if !(gap > 0 && gap <= tolerance) || !reflect.DeepEqual(l.Kept, exact.Lanes[i].Kept) {
				t.Errorf("%s, %s: want the same positions, and a difference above 0 and up to %g", name, l.Label, tolerance)
			}
		}
	}
}

var wavePolicies = []string{"full", "h2o", "tova", "snapkv:window=8", "streaming:cache=q8", "lazy:window=4"}

// smallPool holds any one of wavePolicies on the llama checkpoint, and not all.
const smallPool = 64 << 10

func TestWavesEqualLockstep(t *testing.T) {
	d, spec := card(t), specOf(t, "f16", wavePolicies...)
	lockstep := run(t, open(t, "llama", engine.Options{Backend: d}), spec, engine.RunOptions{})
	waves := run(t, open(t, "llama", engine.Options{Backend: d, PoolBytes: smallPool}), spec, engine.RunOptions{})
	if lockstep.Stats.Waves != 1 || waves.Stats.Waves < 3 {
		t.Fatalf("ran in %d and %d waves", lockstep.Stats.Waves, waves.Stats.Waves)
	}
	if !reflect.DeepEqual(waves.Lanes, lockstep.Lanes) {
		t.Errorf("in waves:\n%+v\nin lockstep:\n%+v", waves.Lanes, lockstep.Lanes)
	}
}

func TestAPrefixHitChangesNoBit(t *testing.T) {
	m, spec := open(t, "llama", engine.Options{Backend: card(t), PrefixBytes: 1 << 20}), specOf(t, "f16", "h2o", "snapkv:window=8")
	spec.Tokens = slices.Repeat(spec.Tokens, 5)
	cold, warm := run(t, m, spec, engine.RunOptions{}), run(t, m, spec, engine.RunOptions{})
	if warm.Stats.PrefixTokens == 0 || !reflect.DeepEqual(warm.Lanes, cold.Lanes) {
		t.Errorf("with %d tokens from the prefix cache:\n%+v\ncold:\n%+v", warm.Stats.PrefixTokens, warm.Lanes, cold.Lanes)
	}
}

func TestALaneThatCannotFitIsRefused(t *testing.T) {
	e := emulate(t)
	e.limit(40 << 20)
	spec := specOf(t, "f32", "full")
	spec.Tokens = make([]int, 32_000)
	_, err := open(t, "llama", engine.Options{Backend: e}).Prepare(spec)
	wantError(t, err, "bytes are free on cuda:0")
	wantError(t, err, "the longest prompt that would fit")
}

func TestFinishedLanesOutliveAFailure(t *testing.T) {
	for _, f := range []struct {
		call string
		code int
		is   error
	}{{"work", illegalAddress, backend.ErrLost}, {"launch", outOfResources, nil}, {"alloc", outOfMemory, backend.ErrOutOfMemory}} {
		t.Run(f.call, func(t *testing.T) {
			e, spec := emulate(t), specOf(t, "f16", wavePolicies...)
			m := open(t, "llama", engine.Options{Backend: e, PoolBytes: smallPool})
			want := run(t, m, spec, engine.RunOptions{})
			e.set("fail_for_good", 1)
			got, err := get(m.Prepare(spec))(t).Run(t.Context(), engine.RunOptions{Kept: true, Progress: func(p experiment.Progress) {
				if strings.HasPrefix(p.Detail, "wave 2 ") {
					e.fail(f.call, 0, f.code)
				}
			}})
			if err == nil || f.is != nil && !errors.Is(err, f.is) || got == nil {
				t.Fatalf("got %v and %v", got, err)
			}
			if !reflect.DeepEqual(got.Lanes[0], want.Lanes[0]) || got.Lanes[len(got.Lanes)-1].Stop != "" {
				t.Errorf("want the first lane whole and the last unfinished, got %+v", got.Lanes)
			}
			e.set("fail_"+f.call, -1)
			if !errors.Is(err, cuda.ErrLost) && !reflect.DeepEqual(run(t, m, spec, engine.RunOptions{}).Lanes, want.Lanes) {
				t.Error("the next run differs")
			}
		})
	}
}

func TestADecodeStepReplaysAGraphAndCopiesBackLittle(t *testing.T) {
	e := emulate(t)
	m := open(t, "llama", engine.Options{Backend: e})
	for _, name := range []string{"full", "h2o", "tova", "streaming", "random", "raas", `mine:score="attn_sum"`} {
		spec := specOf(t, "f16", name)
		if name == "raas" { // It keeps the whole prompt, so it evicts from step 3 on.
			spec.Tokens = spec.Tokens[:46]
		}
		count := func(steps int) (replays, bytes int) {
			spec.MaxTokens = steps
			replays, bytes = e.get("replays"), e.get("downloaded")
			run(t, m, spec, engine.RunOptions{})
			return e.get("replays") - replays, e.get("downloaded") - bytes
		}
		replays, bytes := count(5)
		moreReplays, moreBytes := count(6)
		// One answer, and one slot for each of 4 heads.
		if moreReplays != replays+1 || moreBytes-bytes > 64+4*4 {
			t.Errorf("%s: a step takes %d replays and copies back %d bytes", name, moreReplays-replays, moreBytes-bytes)
		}
	}
}
