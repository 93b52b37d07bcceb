package cpu

import (
	"slices"
	"strings"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/backend/backendtest"
	"kvlab/engine/internal/cpu/kernel"
	"kvlab/internal/noise"
)

var small = noise.Shape{
	Config: backend.Config{Layers: 2, Hidden: 96, FFN: 176, Vocab: 259, Heads: 6, KVHeads: 2, HeadSize: 16}, DType: backend.BFloat16,
}

func TestConformance(t *testing.T) {
	defer func(before string) { must(t, kernel.Use(before)) }(kernel.Active())
	sets := kernel.Sets()
	if testing.Short() {
		sets = sets[:1]
	}
	for _, set := range sets {
		must(t, kernel.Use(set))
		t.Run(set, func(t *testing.T) { backendtest.Run(t, New(3)) })
	}
}

func TestThreadsChangeNoBit(t *testing.T) {
	var want []float32
	for _, threads := range []int{1, 2, 7, 32} {
		r := load(t, threads, small.Weights())
		c := r.prefill(backend.Q4, backend.Signals{Last: true, Sum: true}, 600)
		got := slices.Clone(r.forward([]backend.Segment{decodeStep(c, greedy)})[0].Logits)
		for _, columns := range r.stateOf(&c.Cache).heads {
			got = slices.Concat(got, columns[backend.Last], columns[backend.Sum])
		}
		if threads == 1 {
			want = got
		} else if !slices.Equal(got, want) {
			t.Errorf("%d threads give other logits or signals than one", threads)
		}
	}
}

func TestStepAllocatesNothing(t *testing.T) {
	r := load(t, 2, small.Weights())
	signals := backend.Signals{Last: true, Sum: true, Threshold: 0.01, Queries: 4}
	full, narrow := r.prefill(backend.F16, signals, 300), r.prefill(backend.Q8, signals, 300)
	sampled := &backend.Predict{Temperature: 1, TopK: 20, TopP: 0.9, Force: -1, Against: 0, Attention: true}
	segments := []backend.Segment{decodeStep(full, greedy), decodeStep(narrow, sampled)}
	moves, norms := []backend.Move{{Head: 1, From: 299, To: 3}}, [][]float32{make([]float32, 300), make([]float32, 300)}
	// Each worker's scratch grows once, which the average rounds away.
	allocations := testing.AllocsPerRun(100, func() {
		r.forward(segments)
		must(t, r.Move(&narrow.Cache, moves))
		must(t, r.Read(&narrow.Cache, 1, backend.KeyNorm, norms))
	})
	if allocations != 0 {
		t.Errorf("a step makes %v allocations", allocations)
	}
}

func TestLoadReleasesEachMatrixOnce(t *testing.T) {
	shape := small
	shape.Vocab, shape.Tied = 12_003, true
	w, released := shape.Weights(), 0
	w.Release = func(data []byte) { released += len(data) }
	load(t, 2, w)
	if want := 2 * 96 * (12_003 + 2*(96+32+32+96+3*176)); released != want {
		t.Errorf("released %d bytes, want %d", released, want)
	}
}

func TestPoolReturnsMemory(t *testing.T) {
	p := pool{pageBytes: 64}
	expectSlabs := func(want int) {
		t.Helper()
		if got := len(slices.DeleteFunc(slices.Clone(p.slabs), func(s slab) bool { return s.memory == nil })); got != want {
			t.Fatalf("%d slabs hold memory for %d pages, want %d", got, p.used, want)
		}
	}
	for range 2 {
		for want := range backend.Page(5 * slabPages) {
			if page, err := p.alloc(); err != nil || page != want {
				t.Fatalf("got page %d and error %v, want page %d", page, err, want)
			}
		}
		expectSlabs(5)
		for page := range backend.Page(5*slabPages - 1) {
			p.free(page)
		}
		expectSlabs(2)
		p.free(5*slabPages - 1)
		expectSlabs(0)
	}
}

func TestForwardRefusesBadSegments(t *testing.T) {
	r := load(t, 1, small.Weights())
	c := r.prefill(backend.F16, backend.Signals{}, 3)
	for want, spoil := range map[string]func(*backend.Segment){
		"token 259 is outside":     func(s *backend.Segment) { s.Tokens[0] = 259 },
		"0 tokens at step 1":       func(s *backend.Segment) { s.Tokens = nil },
		"forced token 300":         func(s *backend.Segment) { s.Predict.Force = 300 },
		"to compare with":          func(s *backend.Segment) { s.Predict.Against = 0 },
		"needs the last attention": func(s *backend.Segment) { s.Predict.Attention = true },
	} {
		s := decodeStep(c, new(*greedy))
		spoil(&s)
		if _, err := r.Forward([]backend.Segment{s}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
