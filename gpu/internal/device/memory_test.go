//go:build linux && !nogpu

package device

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/probe"
)

func TestFreedPagesServeAnotherType(t *testing.T) {
	e := emulate(t)
	e.limit(48 << 20)
	r := load(t, e.Device, shape(128, 1, backend.BFloat16))
	c := backend.Cache{Type: backend.F16}
	want := r.step(r.lane(c, 1, 70))[0]

	// The lane's pages end up one to a slab, in a pool that is otherwise free.
	var filler []backend.Page
	for page, err := r.Alloc(backend.F16); err == nil; page, err = r.Alloc(backend.F16) {
		filler = append(filler, page)
	}
	release := func(keep func(i int) bool) {
		for i, page := range filler {
			if page >= 0 && !keep(i) {
				r.Free(backend.F16, page)
				filler[i] = -1
			}
		}
	}
	release(func(i int) bool { return i%16 != 0 })
	l := r.lane(c, 1, 70)
	release(func(i int) bool { return i%8 == 1 })

	epoch := r.epoch
	for r.pageBytes+int64(r.pages[backend.Q4].bytes) <= r.Available() {
		get(r.Alloc(backend.Q4))(t)
	}
	if _, err := r.Alloc(backend.Q4); !errors.Is(err, backend.ErrOutOfMemory) {
		t.Errorf("past Available, got %v", err)
	}
	if r.epoch == epoch {
		t.Error("no page had to move")
	}
	sameBits(t, "logits after pages moved", r.step(l)[0], want)
}

// Under Windows and WSL a full card spills into host memory, and no allocation fails.
// Anywhere, a card that is full of idle pages has no room for a graph.
func TestIdlePagesNeverTakeTheDriversShare(t *testing.T) {
	const size = 48 << 20
	e := emulate(t)
	e.limit(size)
	r := load(t, e.Device, shape(128, 1, backend.BFloat16))
	e.set("memory", 8*size)
	r.lane(backend.Cache{Type: backend.F16}, 1, 3) // An empty pool would give its slabs back at once.
	for _, kind := range []backend.Type{backend.F32, backend.F16, backend.Q8, backend.Q4} {
		var pages []backend.Page
		for r.pageBytes+int64(r.pages[kind].bytes) <= r.Available() {
			pages = append(pages, get(r.Alloc(kind))(t))
			if taken := int64(e.get("allocated")); taken > size-r.driverShare() {
				t.Fatalf("%v pages bring the model to %d bytes on a card of %d", kind, taken, size)
			}
		}
		for _, page := range pages {
			r.Free(kind, page)
		}
	}
}

func TestMemoryIsReturned(t *testing.T) {
	e := emulate(t)
	r := load(t, e.Device, shape(16, 2, backend.Float16))
	c := backend.Cache{Type: backend.F16, Signals: backend.Signals{Last: true, Sum: true, Queries: 4}}
	use := func() int {
		l := r.lane(c, 1, 40)
		r.step(l)
		l.Release()
		return e.get("allocated")
	}
	if first, second := use(), use(); second != first || len(r.pages[backend.F16].slabs) > 0 {
		t.Errorf("%d bytes after one run, %d after two, with %d slabs", first, second, len(r.pages[backend.F16].slabs))
	}
	r.lane(c, 1, 40)
	must(t, r.Close())
	if e.get("allocated") != 0 || e.get("graphs") != 0 {
		t.Errorf("%d bytes and %d graphs are left after Close", e.get("allocated"), e.get("graphs"))
	}
	if _, err := r.Forward(nil); err == nil {
		t.Error("a closed model ran")
	}
}

func TestColumnsShrinkAfterABulkEviction(t *testing.T) {
	r := load(t, card(t), shape(16, 1, backend.Float32))
	l := longLane(t, r.model, r.config, 20_000)
	must(t, l.Evict(func(int) int { return 100 }))
	r.step(l)
	if slots := mirrorOf(&l.Cache).heads[1].Start; slots > 200 {
		t.Errorf("101 entries have columns of %d slots", slots)
	}
}

func TestLoadingReleasesTheHostCopy(t *testing.T) {
	w, released := shape(16, 2, backend.BFloat16).Weights(), 0
	w.Release = func(data []byte) { released += len(data) }
	must(t, get(card(t).Load(w))(t).Close())
	l, want := w.Layers[0], 0
	for _, tensor := range []backend.Tensor{w.Embed, w.Output, l.Q, l.K, l.V, l.O, l.Gate, l.Up, l.Down} {
		want += len(tensor.Data)
	}
	if released != want {
		t.Errorf("released %d bytes of %d", released, want)
	}
}

func TestLayoutIsWhatLoadingTakes(t *testing.T) {
	e, s := emulate(t), shape(64, 4, backend.BFloat16)
	w := s.Weights()
	_, planned := newModel(e.Device, w.Config).layout(w)
	r := load(t, e.Device, s)
	if taken := int64(e.get("allocated")); taken != planned || r.Available() != r.spare(e.ctx.Card.Bytes-planned) {
		t.Errorf("planned %d bytes, took %d, and %d are available", planned, taken, r.Available())
	}
}

func TestRefusals(t *testing.T) {
	e := emulate(t)
	_, err := e.Load(shape(48, 1, backend.Float32).Weights())
	wantError(t, err, "this model has 48; use --device cpu")

	e.limit(1 << 20)
	_, err = e.Load(shape(16, 1, backend.Float32).Weights())
	wantError(t, err, "has 1.0 MiB free")
	if !errors.Is(err, backend.ErrOutOfMemory) || e.get("allocated") != 0 {
		t.Errorf("got %v with %d bytes allocated", err, e.get("allocated"))
	}
}

func TestBadCallsNeverReachAKernel(t *testing.T) {
	r := load(t, card(t), shape(16, 1, backend.Float32))
	for want, spoil := range map[string]func(*backend.Segment){
		"token 67 is outside": func(s *backend.Segment) { s.Tokens[0] = 67 },
		"token 99 is outside": func(s *backend.Segment) { s.Predict.Force = 99 },
		"0 tokens":            func(s *backend.Segment) { s.Tokens = nil },
		"no room":             func(s *backend.Segment) { s.Cache.Heads[0].Pages = nil },
		"to compare with":     func(s *backend.Segment) { s.Predict.Against = 0 },
		"mean attention":      func(s *backend.Segment) { s.Predict.Attention = true },
	} {
		s := get(probe.NewLane(r.model, r.config, backend.Cache{}).Decode(1))(t)
		spoil(&s)
		_, err := r.Forward([]backend.Segment{s})
		wantError(t, err, want)
	}
	l, dst := r.lane(backend.Cache{}, 1, 3), [][]float32{make([]float32, 3)}
	wantError(t, r.Read(&l.Cache, 0, backend.Sum, dst), "does not keep")
	wantError(t, r.Lowest(&l.Cache, backend.Selection{}, nil), "does not keep")
	wantError(t, r.ReadWindow(&l.Cache, 0, backend.Window{Positions: []int32{2}}, dst), "keeps 0")
	wantError(t, r.Move(&l.Cache, []backend.Move{{From: 3}}), "head of 3")
	wantError(t, r.SetKeys(&l.Cache, 4, nil), "head of 3")
	r.step(l)
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

// The driver of a GB10 reports as free only what no cached file takes.
func TestUnifiedMemoryIsSizedByTheSystem(t *testing.T) {
	proc, e := t.TempDir(), emulate(t)
	must(t, os.WriteFile(filepath.Join(proc, "meminfo"), []byte("MemTotal: 524288 kB\nMemFree: 1024 kB\nMemAvailable: 409600 kB\n"), 0o644))
	defer func(usual string) { cuda.Proc = usual }(cuda.Proc)
	cuda.Proc = proc
	e.set("integrated", 1)
	e.set("cached", 511<<20)
	r := load(t, get(Open(e.library, 0))(t), shape(16, 1, backend.BFloat16))
	if want := r.spare((400 - 512/8) << 20); r.Available() != want {
		t.Errorf("%d bytes are available, want %d", r.Available(), want)
	}
}
