//go:build linux && !nogpu

package device

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/backend/backendtest"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
	"kvlab/gpu/internal/probe"
	"kvlab/internal/noise"
)

func TestConformance(t *testing.T) { backendtest.Run(t, card(t)) }

func TestQuickCheck(t *testing.T) {
	d := card(t)
	for i, size := range HeadSizes {
		v := probe.Variant{HeadSize: size, DType: backend.DType((i + 1) % 3), Featured: size == 32}
		if err := probe.Quick(d, engine.CPU(1), v); err != nil {
			t.Errorf("%+v: %v", v, err)
		}
	}
}

// So no result can come from a kernel that was never checked.
func TestTheQuickCheckRunsEveryKernelThatAModelDoes(t *testing.T) {
	e := emulate(t)
	must(t, probe.Sampling(e, engine.CPU(1)))
	must(t, probe.Quick(e.WithQ8(), engine.CPU(1), probe.Variant{HeadSize: 16, Q8: true, Featured: true}))
	for name := range cuda.Signatures(kernel.PTX) {
		needed := name != "sweep" && (!strings.HasPrefix(name, "prefill_") || strings.HasSuffix(name, "_16"))
		if runs := e.get(name); (runs > 0) != needed {
			t.Errorf("%s ran %d times", name, runs)
		}
	}
}

// A script decodes twice, so a prompt of n-1 gives lengths of n-1, n and n+1.
func TestKernelsMatchTheCPUAtBoundaries(t *testing.T) {
	d := card(t)
	var scripts []probe.Script
	for i, boundary := range []int{backend.PageSize, kernel.Tile, kernel.Split} {
		scripts = append(scripts,
			probe.Script{Type: backend.F16, Narrow: backend.Type(1 + i), Prompt: boundary - 1},
			probe.Script{Type: backend.F32, Narrow: backend.Type(2 - i), Prompt: boundary - 1, Exact: true})
	}
	for i, size := range HeadSizes {
		for j, group := range []int{1 + i%2, 3 + i%2} {
			t.Run(fmt.Sprintf("head%d_group%d", size, group), func(t *testing.T) {
				must(t, probe.Compare(d, engine.CPU(1), shape(size, group, backend.DType((i+j)%3)).Weights(), scripts...))
			})
		}
	}
}

// The window hides whole tiles and splits from the later queries, and none from the earlier.
func TestWindowsMatchTheCPU(t *testing.T) {
	d := card(t)
	for _, size := range []int{96, 256} {
		for _, window := range []int{1, 21} {
			w := probe.WithFeatures(shape(size, 2, backend.BFloat16), window).Weights()
			must(t, probe.Compare(d, engine.CPU(1), w,
				probe.Script{Type: backend.F16, Narrow: backend.Q4, Prompt: kernel.Split + 24}, probe.Script{Exact: true, Prompt: 40}))
		}
	}
}

func TestAwkwardShapesMatchTheCPU(t *testing.T) {
	d := card(t)
	for name, change := range map[string]func(*noise.Shape){
		"more query heads than a block serves": func(s *noise.Shape) { s.Heads, s.KVHeads = 2*(kernel.GroupTile+3), 2 },
		"sizes that suit no tile":              func(s *noise.Shape) { s.Hidden, s.FFN, s.Vocab = 37, 51, 41 },
		"several blocks of rows":               func(s *noise.Shape) { s.Hidden, s.FFN = 136, 600 },
		"the largest blocks":                   func(s *noise.Shape) { s.Hidden, s.FFN = 4100, 8 },
	} {
		t.Run(name, func(t *testing.T) {
			s := shape(16, 2, backend.BFloat16)
			change(&s)
			must(t, probe.Compare(d, engine.CPU(1), s.Weights(),
				probe.Script{Type: backend.F16, Narrow: backend.F16, Prompt: 9}, probe.Script{Exact: true, Prompt: 9}))
		})
	}
}

func TestMixedFormatsAreWidenedExactly(t *testing.T) {
	w := shape(16, 2, backend.Float16).Weights()
	w.Layers[0].Up = shape(16, 2, backend.BFloat16).Weights().Layers[0].Up
	w.Output = shape(16, 2, backend.Float32).Weights().Output
	must(t, probe.Compare(card(t), engine.CPU(1), w, probe.Script{Exact: true, Prompt: 9}))

	for half, want := range map[uint32]float64{0: 0, 1: 0x1p-24, 0x3c00: 1, 0x7bff: 65504, 0x7c00: math.Inf(1)} {
		if got := math.Float32frombits(widenMagnitude(half)); float64(got) != want {
			t.Errorf("f16 %#x is %v, want %v", half, got, want)
		}
	}
}

// Each number of lanes takes another kernel. The deep matrices are taken in slices and the
// shallow ones whole, with one step to a slice or several.
func TestBitsDoNotDependOnTheNumberOfLanes(t *testing.T) {
	d := card(t)
	for name, c := range map[string]struct {
		device *Device
		hidden int
	}{"sliced": {d, 1100}, "whole": {d, 700}, "q8": {d.WithQ8(), 1100}} {
		t.Run(name, func(t *testing.T) {
			s := shape(16, 2, backend.BFloat16)
			s.Hidden = c.hidden
			r := load(t, c.device, s)
			root := r.lane(backend.Cache{Type: backend.F16}, 1, 5)
			want := r.step(get(root.Fork(backend.F16))(t))[0]
			for _, n := range []int{8, 9, 17, 64, 131} {
				lanes := make([]*probe.Lane, n)
				for i := range lanes {
					lanes[i] = get(root.Fork(backend.F16))(t)
				}
				for _, got := range r.step(lanes...) {
					sameBits(t, fmt.Sprint("logits of ", n, " lanes"), got, want)
				}
			}
		})
	}
}

func TestQ8IsTheModelThatTheCPURuns(t *testing.T) {
	d, cpu := card(t), engine.CPU(1).(backend.Q8Backend).Q8()
	s := shape(16, 2, backend.BFloat16)
	s.Tied = true
	script := probe.Script{Type: backend.F16, Narrow: backend.F16, Prompt: 20}
	must(t, probe.Compare(d.WithQ8(), cpu, s.Weights(), script))
	if d.WithQ8().Numerics() == d.Numerics() {
		t.Error("the numerics do not tell 8-bit weights apart")
	}
	// The exact mode's tolerance is far below what rounding the weights changes.
	s.DType, script = backend.Float32, probe.Script{Exact: true, Prompt: 9}
	must(t, probe.Compare(d.WithQ8(), probe.Rounding{Backend: engine.CPU(1)}, s.Weights(), script))
	if probe.Compare(d.WithQ8(), engine.CPU(1), s.Weights(), script) == nil {
		t.Error("the weights were not rounded")
	}
}

func TestMoreLanesThanOnePassHolds(t *testing.T) {
	r := load(t, card(t), shape(16, 1, backend.BFloat16))
	var segments []backend.Segment
	for i := range r.PassTokens() + 3 {
		l := probe.NewLane(r.model, r.config, backend.Cache{Type: backend.F16, Signals: backend.Signals{Last: true}})
		segments = append(segments, get(l.Decode(int32(i%2)))(t))
		segments[i].Predict.Against = 0
	}
	out := get(r.Forward(segments))(t)
	for i, o := range out {
		sameBits(t, fmt.Sprint("logits of lane ", i), o.Logits, out[i%2].Logits)
		if (o.KL == 0) != (i%2 == 0) {
			t.Fatalf("lane %d has KL %v", i, o.KL)
		}
	}
}

// A prompt this long takes several passes, and in the exact mode runs out of splits first.
func TestLongPromptsEqualTheirChunks(t *testing.T) {
	r := load(t, card(t), shape(16, 1, backend.BFloat16))
	n := 2*r.PassTokens() + 70
	for _, exact := range []bool{false, true} {
		c := backend.Cache{Type: backend.F16, Exact: exact, Signals: backend.Signals{Sum: true, Queries: 2}}
		whole, cut := r.lane(c, 1, n), probe.NewLane(r.model, r.config, c)
		for chunk := range slices.Chunk(r.tokens(1, n), 250) {
			r.logits(get(cut.Prefill(chunk))(t))
		}
		sums := func(l *probe.Lane) []float32 {
			dst := [][]float32{make([]float32, n)}
			must(t, r.Read(&l.Cache, 0, backend.Sum, dst))
			return dst[0]
		}
		sameBits(t, "sums", sums(whole), sums(cut))
		var total float64
		for _, v := range sums(whole) {
			total += float64(v)
		}
		if !(math.Abs(total-float64(n)) < 0.01) {
			t.Errorf("%d queries gave attention of %v in all", n, total)
		}
		rows := r.step(whole, cut)
		sameBits(t, "logits", rows[0], rows[1])
	}
}

// longLane has n entries with no prefill, which would take the stand-in minutes: its
// pages are copies of those of a short prompt.
func longLane(t *testing.T, m backend.Model, config backend.Config, n int) *probe.Lane {
	const period = 3 * backend.PageSize
	c := backend.Cache{Exact: true, Signals: backend.Signals{Last: true, Sum: true}}
	short, long := probe.NewLane(m, config, c), probe.NewLane(m, config, c)
	get(m.Forward([]backend.Segment{get(short.Prefill(rig{t, &model{config: config}}.tokens(1, period)))(t)}))(t)
	get(long.Prefill(make([]int32, n)))(t)
	var pairs []backend.PagePair
	for i, page := range long.Heads[0].Pages {
		pairs = append(pairs, backend.PagePair{From: short.Heads[0].Pages[i*i%5%3], To: page})
	}
	must(t, m.CopyPages(backend.F32, backend.F32, pairs))
	must(t, m.SetSums(&long.Cache, 0, [][]float32{make([]float32, n)}))
	return long
}

// This many entries overflow a list of patches, a warp's splits and a stretch of marks.
func TestAVeryLongCacheMatchesTheCPU(t *testing.T) {
	const n = 270_000
	var traces []probe.Trace
	for _, b := range []backend.Backend{card(t), engine.CPU(1)} {
		w := shape(16, 1, backend.Float32).Weights()
		m := get(b.Load(w))(t)
		full := longLane(t, m, w.Config, n)
		fork := get(full.Fork(backend.F32))(t)
		must(t, fork.Evict(func(int) int { return n / 7 }))
		segments := []backend.Segment{get(full.Decode(1))(t), get(fork.Decode(1))(t)}
		segments[0].Predict.Attention, segments[1].Predict.Against = true, 0
		out := get(m.Forward(segments))(t)
		traces = append(traces, probe.Trace{
			"logits": slices.Concat(out[0].Logits, out[1].Logits), "attention": slices.Clone(out[0].Attention), "lost": slices.Clone(out[1].Lost),
		})
		must(t, m.Close())
	}
	must(t, traces[0].Near(traces[1], 1e-3))
}

func TestSamplingMatchesTheCPUOnALargeVocabulary(t *testing.T) {
	s := shape(16, 1, backend.Float32)
	s.Vocab = 3000
	var choices [2][]int32
	for i, b := range []backend.Backend{card(t), engine.CPU(1)} {
		w := s.Weights()
		m := get(b.Load(w))(t)
		var segments []backend.Segment
		for key := range 60 {
			segment := get(probe.NewLane(m, w.Config, backend.Cache{Exact: true}).Decode(5))(t)
			p := segment.Predict
			p.Key, p.Temperature = uint64(key), []float32{0.3, 1, 4}[key%3]
			p.TopK, p.TopP = []int{0, 1, 40, 1500, 5000}[key%5], []float32{1, 0.95, 0.5, 0.01}[key%4]
			segments = append(segments, segment)
		}
		for _, out := range get(m.Forward(segments))(t) {
			choices[i] = append(choices[i], out.Token)
		}
		must(t, m.Close())
	}
	if !slices.Equal(choices[0], choices[1]) {
		t.Errorf("drew %v, and the CPU %v", choices[0], choices[1])
	}
}

func TestGraphReplayEqualsDirectLaunches(t *testing.T) {
	d := card(t)
	var runs [2][]float32
	for i := range runs {
		d.Debug = i == 1
		r := load(t, d, shape(32, 3, backend.BFloat16))
		c := backend.Cache{Type: backend.F16, Signals: backend.Signals{Sum: true}}
		lanes := []*probe.Lane{r.lane(c, 1, kernel.Split-4), r.lane(c, 2, 14), r.lane(backend.Cache{Exact: true}, 3, 3)}
		// Graphs of one shape meet other lanes, new pages and, at the split, a new shape.
		for step := range 12 {
			runs[i] = append(runs[i], slices.Concat(r.step(lanes[step%3:]...)...)...)
		}
		if replayed := len(r.graphs) > 0; replayed == d.Debug {
			t.Errorf("%d graphs with Debug %v", len(r.graphs), d.Debug)
		}
	}
	sameBits(t, "logits", runs[0], runs[1])
}

func TestBandwidth(t *testing.T) {
	if rate := get(card(t).Bandwidth(1 << 20))(t); !(rate > 0) || math.IsInf(rate, 0) {
		t.Errorf("%v bytes a second", rate)
	}
}
