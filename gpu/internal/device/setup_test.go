//go:build linux && !nogpu

package device

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ebitengine/purego"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
	"kvlab/gpu/internal/probe"
	"kvlab/gpu/internal/standin"
	"kvlab/internal/noise"
)

// With KVLAB_TEST_DRIVER=system, the tests use the driver that the library path gives.
var onSystemDriver = os.Getenv("KVLAB_TEST_DRIVER") == "system"

// emulator is a card on a stand-in of its own.
type emulator struct {
	*Device
	library *cuda.Driver
	set     func(name string, value int)
	get     func(name string) int
	// watch gives the bytes that kernels have read from an allocation since the first call for it.
	watch func(at cuda.Ptr) int
}

func emulate(t *testing.T) *emulator {
	t.Helper()
	if onSystemDriver {
		t.Skip("only the stand-in can be made to fail or to count")
	}
	dir, err := standin.Build(kernel.Source())
	if errors.Is(err, standin.ErrUnavailable) {
		t.Skip(err)
	}
	must(t, err)
	// The loader gives a copy its own state.
	path := filepath.Join(t.TempDir(), "standin.so")
	must(t, os.WriteFile(path, get(os.ReadFile(standin.Library(dir)))(t), 0o755))
	driver := get(cuda.Load(path))(t)
	e := &emulator{Device: get(Open(driver, 0))(t), library: driver}
	library := get(purego.Dlopen(path, purego.RTLD_NOW))(t)
	purego.RegisterLibFunc(&e.set, library, "standinSet")
	purego.RegisterLibFunc(&e.get, library, "standinGet")
	purego.RegisterLibFunc(&e.watch, library, "standinWatch")
	return e
}

// fail makes the stand-in return code at a kind of call, after so many successes.
func (e *emulator) fail(call string, after, code int) {
	e.set("fail_code", code)
	e.set("fail_"+call, after)
}

func (e *emulator) limit(bytes int) {
	e.set("memory", bytes)
	e.ctx.Card.Bytes = int64(bytes)
}

func card(t *testing.T) *Device {
	t.Helper()
	if onSystemDriver {
		return get(Open(get(cuda.System())(t), 0))(t)
	}
	return emulate(t).Device
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func get[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		must(t, err)
		return value
	}
}

func shape(headSize, group int, dtype backend.DType) noise.Shape {
	return noise.Shape{
		Config: backend.Config{Layers: 1, Hidden: 40, FFN: 52, Vocab: 67, Heads: group, KVHeads: 1, HeadSize: headSize},
		DType:  dtype, Bias: true, HeadNorm: true,
	}
}

// rig is a loaded model, driven by hand.
type rig struct {
	*testing.T
	*model
}

func load(t *testing.T, d *Device, s noise.Shape) rig {
	t.Helper()
	m := get(d.Load(s.Weights()))(t).(*model)
	t.Cleanup(func() { must(t, m.Close()) })
	return rig{t, m}
}

func (r rig) tokens(seed, n int) []int32 {
	return noise.Tokens(r.config.Vocab, uint64(seed), n)
}

// lane has been through a prompt of n tokens.
func (r rig) lane(c backend.Cache, seed, n int) *probe.Lane {
	r.Helper()
	l := probe.NewLane(r.model, r.config, c)
	r.logits(get(l.Prefill(r.tokens(seed, n)))(r.T))
	return l
}

func (r rig) logits(segments ...backend.Segment) (rows [][]float32) {
	r.Helper()
	for _, out := range get(r.Forward(segments))(r.T) {
		rows = append(rows, out.Logits)
	}
	return rows
}

func (r rig) step(lanes ...*probe.Lane) [][]float32 {
	r.Helper()
	var segments []backend.Segment
	for _, l := range lanes {
		segments = append(segments, get(l.Decode(3))(r.T))
	}
	return r.logits(segments...)
}

func sameBits(t *testing.T, what string, got, want []float32) {
	t.Helper()
	if len(want) == 0 || !slices.EqualFunc(got, want, func(a, b float32) bool { return a == b && math.Signbit(float64(a)) == math.Signbit(float64(b)) }) {
		t.Fatalf("%s differ:\n got %v\nwant %v", what, got[:min(len(got), 8)], want[:min(len(want), 8)])
	}
}
