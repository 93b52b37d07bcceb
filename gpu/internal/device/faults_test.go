//go:build linux && !nogpu

package device

import (
	"errors"
	"reflect"
	"testing"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/probe"
)

const (
	outOfMemory    = 2
	illegalAddress = 700
	outOfResources = 701
)

// Each call in turn fails once. The script must then report it or not be affected,
// and the same model must go on to give the right results.
func TestEveryRecoverableFailureIsSurvived(t *testing.T) {
	script, s := probe.Script{Type: backend.F16, Narrow: backend.Q8, Prompt: 4}, shape(16, 1, backend.BFloat16)
	for call, code := range map[string]int{"alloc": outOfMemory, "launch": outOfResources, "graph": outOfMemory} {
		t.Run(call, func(t *testing.T) {
			e, w := emulate(t), s.Weights()
			want := get(probe.Traces(e, w, script))(t)[0]
			for after := 0; ; after++ {
				e.fail(call, after, code)
				m, err := e.Load(w)
				var got probe.Trace
				if err == nil {
					got, err = script.Run(m, w.Config)
				}
				reached := e.get("fail_"+call) < 0
				e.set("fail_"+call, -1)
				var failure *cuda.Error
				if err != nil && (!errors.As(err, &failure) || failure.Code != code || errors.Is(err, backend.ErrOutOfMemory) != (code == outOfMemory)) {
					t.Fatalf("call %d: got %v", after, err)
				}
				if m != nil {
					if err != nil {
						got = get(script.Run(m, w.Config))(t)
					}
					must(t, m.Close())
					if !reflect.DeepEqual(got, want) {
						t.Fatalf("call %d: the results changed", after)
					}
				}
				if e.get("allocated") != 0 || e.get("graphs") != 0 {
					t.Fatalf("call %d: %d bytes and %d graphs leaked", after, e.get("allocated"), e.get("graphs"))
				}
				if !reached {
					if after == 0 {
						t.Fatal("no failure was injected")
					}
					return
				}
			}
		})
	}
}

func TestForwardCanBeRepeatedAfterRunningOutOfMemory(t *testing.T) {
	e, s := emulate(t), shape(16, 2, backend.BFloat16)
	c := backend.Cache{Type: backend.F16, Signals: backend.Signals{Sum: true, Queries: 2}}
	var sums [2][]float32
	for i := range sums {
		r := load(t, e.Device, s)
		l := r.lane(c, 1, 5)
		segments := []backend.Segment{get(l.Prefill(r.tokens(2, 100)))(t)}
		if i == 1 {
			e.fail("alloc", 0, outOfMemory)
			if _, err := r.Forward(segments); !errors.Is(err, backend.ErrOutOfMemory) {
				t.Fatalf("got %v", err)
			}
		}
		r.logits(segments...)
		sums[i] = make([]float32, 105)
		must(t, r.Read(&l.Cache, 0, backend.Sum, sums[i:i+1]))
	}
	sameBits(t, "sums", sums[1], sums[0])
}

func TestGatheringDoesWithoutPageLockedMemory(t *testing.T) {
	e := emulate(t)
	r := load(t, e.Device, shape(16, 2, backend.BFloat16))
	// Each lane's answers are too large for the room of the one before.
	for _, c := range []struct {
		entries int
		refused bool
	}{{3, false}, {9, true}, {20, false}} {
		l := r.lane(backend.Cache{Type: backend.F16, Signals: backend.Signals{Sum: true}}, 1, c.entries)
		want, got := make([]float32, c.entries), make([]float32, c.entries)
		must(t, r.Read(&l.Cache, 0, backend.Sum, [][]float32{want}))
		if c.refused {
			e.fail("pin", 0, outOfMemory)
		}
		must(t, r.Gather([]backend.Question{{Cache: &l.Cache, Columns: []backend.Column{backend.Sum}}}))
		waits := e.get("synchronisations")
		must(t, r.Read(&l.Cache, 0, backend.Sum, [][]float32{got}))
		if e.get("fail_pin") >= 0 || e.get("synchronisations") != waits {
			t.Errorf("%+v: the refusal was not reached, or nothing was gathered", c)
		}
		sameBits(t, "sums", got, want)
	}
}

func TestALostCardFailsEveryLaterCall(t *testing.T) {
	e, s := emulate(t), shape(16, 1, backend.BFloat16)
	e.Debug = true
	r := load(t, e.Device, s)
	l := r.lane(backend.Cache{Type: backend.F16}, 1, 5)
	segments := []backend.Segment{get(l.Decode(1))(t)}
	e.fail("work", 1, illegalAddress)
	_, err := r.Forward(segments)
	wantError(t, err, "launching embed: a kernel failed")

	_, again := r.Forward(segments)
	_, loading := e.Load(s.Weights())
	for _, err := range []error{err, again, loading, r.CopyPages(backend.F16, backend.F16, nil)} {
		if !errors.Is(err, cuda.ErrLost) || errors.Is(err, backend.ErrOutOfMemory) {
			t.Errorf("got %v", err)
		}
	}
	l.Release()
}

func TestWrongArgumentsAreCaught(t *testing.T) {
	r := load(t, card(t), shape(16, 1, backend.Float32))
	one, list := cuda.Grid{1, 1, 1}, r.work.lists
	for want, launch := range map[string]func(){
		"argument 1 has 8 bytes, and the kernel takes 4": func() { r.stream.Launch("patch", one, 128, list, 0, list) },
		"it takes 3 arguments, not 2":                    func() { r.stream.Launch("patch", one, 128, list, int32(0)) },
		"no such kernel":                                 func() { r.stream.Launch("absent", one, 128) },
		"cuLaunchKernel gave":                            func() { r.stream.Launch("patch", cuda.Grid{1, 65536, 1}, 128, list, int32(0), list) },
	} {
		wantError(t, r.do(launch), want)
	}
	must(t, r.do(func() { r.stream.Launch("patch", one, 128, list, int32(0), list) }))
}

func TestASpoiledCaptureIsEnded(t *testing.T) {
	r := load(t, emulate(t).Device, shape(16, 1, backend.Float32))
	wantError(t, r.do(func() { r.stream.Capture(func() { r.alloc(16) }) }), "900")
	r.step(r.lane(backend.Cache{}, 1, 2))
}
