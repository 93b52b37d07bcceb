package server

import (
	"context"
	"flag"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/internal/recording"
	"kvlab/server/protocol"
)

var fullSize = flag.Bool("full", false, "soak for two minutes with 100 clients, and kill the server 50 times")

func footprint() (goroutines int, heap uint64) {
	runtime.GC()
	runtime.GC() // pools are emptied by the second
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return runtime.NumGoroutine(), m.HeapAlloc
}

func TestManyClientsStallingAndDropping(t *testing.T) {
	clients, duration := 20, 2*time.Second
	if *fullSize {
		clients, duration = 100, 2*time.Minute
	}
	l := newLab(t, Options{})
	link, _ := l.run(seeded(t, 0))
	// The device keeps the scratch memory of its largest pass, so it first gets one larger than any below.
	// One prompt is read in small pieces, so that takes the many prompts of truncate.
	largest := parse(t, `{prompt: `+strings.Repeat("x", 700)+`, max_tokens: 3, shadow: true, policies: [full, h2o, truncate]}`)
	for entries := range 20 {
		largest.Sweep = append(largest.Sweep, experiment.Budget{Entries: 40 + entries})
	}
	l.run(largest)
	goroutines, heap := footprint()
	ctx, stop := context.WithTimeout(t.Context(), duration)
	defer stop()
	var whole, cuts, seed atomic.Int64
	var all sync.WaitGroup
	for i := range clients {
		if i%20 == 3 {
			stalled := l.wire().stall(link, 30)
			all.Go(func() { <-ctx.Done(); _ = stalled.Close() })
			continue
		}
		all.Go(func() {
			for random := rand.New(rand.NewPCG(uint64(i), 0)); ctx.Err() == nil; whole.Add(1) {
				// Most runs are asked for by two clients at about the same time.
				cuts.Add(soakOnce(t, l, int(seed.Add(1)/2), random, i%4 == 1, i%4 == 2))
			}
		})
	}
	all.Wait()
	var goroutinesNow int
	var heapNow uint64
	defer func() {
		t.Logf("%d whole streams, %d cuts; goroutines %d to %d; heap %d to %d KiB",
			whole.Load(), cuts.Load(), goroutines, goroutinesNow, heap>>10, heapNow>>10)
	}()
	eventually(t, "goroutines and memory are back where they began", func() bool {
		l.log.forget()
		goroutinesNow, heapNow = footprint()
		return goroutinesNow <= goroutines && heapNow <= heap+1<<20
	})
}

// stall follows a run many times over and reads nothing, so that the server's writes block.
func (w wire) stall(link string, streams int) wire {
	_ = w.NetConn().(*net.TCPConn).SetReadBuffer(socketBuffer)
	for i := range streams {
		w.say(protocol.Request{Type: protocol.TypeFollow, ID: strings.Repeat("b", i+1), Experiment: link, Detail: true})
	}
	return w
}

// soakOnce follows one run to its end, and counts the times that it cut the connection.
func soakOnce(t *testing.T, l *lab, seed int, random *rand.Rand, stalls, drops bool) (cuts int64) {
	spec := seeded(t, seed)
	request := protocol.Request{Type: protocol.TypeRun, Spec: &spec, Detail: true}
	var tokens []int
	for ; ; cuts++ {
		conn, err := l.Dial(t.Context())
		if err != nil {
			t.Error(err)
			return cuts
		}
		cut := false
		done, err := conn.Do(t.Context(), request, func(f protocol.Frame) {
			if f.Type == protocol.TypeAccepted {
				request = protocol.Request{Type: protocol.TypeFollow, Experiment: f.Experiment}
			} else if f.Step != nil {
				if f.Step.Step != len(tokens) {
					t.Errorf("step %d came after %d steps", f.Step.Step, len(tokens))
				}
				tokens = append(tokens, f.Lanes[1].Token)
			}
			request.From = len(tokens)
			if stalls && random.IntN(20) == 0 {
				time.Sleep(500 * time.Millisecond)
			} else if drops && random.IntN(10) == 0 {
				cut = true
				_ = conn.Close()
			}
		})
		_ = conn.Close()
		if err != nil && cut {
			continue
		}
		if err != nil || asJSON(tokens) != asJSON(done.Result.Lanes[1].Tokens) || len(tokens) != spec.MaxTokens {
			t.Errorf("a stream of %d steps ended in %v", len(tokens), err)
		}
		return cuts
	}
}

func TestStalledClientHoldsUpNothing(t *testing.T) {
	l, spec := newLab(t, Options{}), seeded(t, 1)
	spec.MaxTokens = 100
	stalled := l.wire()
	l.device.hold(0)
	link := stalled.start("a", spec)
	// Together these streams are several times what the system buffers for a socket.
	const followers = 10
	stalled.stall(link, followers)
	l.device.resume()
	must(l.do(protocol.Request{Type: protocol.TypeFollow, Experiment: link}))(t)
	l.run(seeded(t, 2))
	eventually(t, "only the stalled streams are open", func() bool { n, _ := l.server.streaming.state(); return n <= followers+1 })
	if open, _ := l.server.streaming.state(); open == 0 {
		t.Fatal("the client never fell behind")
	}
	next := 0
	stalled.until(func(f protocol.Frame) bool {
		if f.ID == "a" && f.Step != nil && f.Step.Step == next {
			next++
		}
		return f.ID == "a" && isLast(f)
	})
	if next != spec.MaxTokens {
		t.Errorf("once awake it got %d steps in order", next)
	}
}

func TestStoredRecordingLeavesMemory(t *testing.T) {
	l := newLab(t, Options{})
	l.device.hold(3)
	w := l.wire()
	link := w.start("a", parse(t, story))
	w.until(atStep(0))
	now, _, err := l.server.find(link)
	recorder := weak.Make(must(now, err)(t).Parts.(*recording.Recorder))
	l.device.resume()
	w.last("a")
	eventually(t, "nothing refers to the recorder", func() bool { runtime.GC(); return recorder.Value() == nil })
}

// BenchmarkBesideStalledClients times runs that 20 clients follow without reading,
// against runs that nobody else follows.
func BenchmarkBesideStalledClients(b *testing.B) {
	l, seed := newLab(b, Options{}), 0
	w := l.wire()
	timeRun := func(stalled int) time.Duration {
		seed++
		spec := seeded(b, seed)
		spec.MaxTokens = 1000
		l.device.hold(0)
		link := w.start("a", spec)
		earlier := must(l.server.store.List(2, 0))(b)[1].ID
		for range stalled {
			// The stored run fills the socket, so that its stream of the new one is stuck from the start.
			defer l.wire().stall(earlier, 1).say(protocol.Request{Type: protocol.TypeFollow, ID: "a", Experiment: link}).Close()
		}
		time.Sleep(time.Second / 2)
		start := time.Now()
		l.device.resume()
		w.last("a")
		return time.Since(start)
	}
	l.run(seeded(b, 0))
	timeRun(0)
	reportRatio(b, "beside/alone", func() time.Duration { return timeRun(20) }, func() time.Duration { return timeRun(0) })
}

// BenchmarkRecordingAndStreaming times a run on the default model through the server,
// as the page asks for it and with the client's decoding, against the engine alone.
func BenchmarkRecordingAndStreaming(b *testing.B) {
	spec := parse(b, `{prompt: "`+strings.Repeat("The lamp in the north tower burns all night. ", 25)+`Tell me a story about it.",
  max_tokens: 64, ignore_eos: true, shadow: true, budget: 128, policies: [full, random, streaming, h2o, tova, snapkv, deferkv, lazy]}`)
	o := Options{Model: defaultModel(b)}
	l := newLab(b, o)
	l.device.Backend = engine.CPU(0)
	model, release, err := l.server.models.acquire(b.Context(), modelKey{name: o.Model}, ignoreProgress)
	must(model, err)(b)
	defer release()
	must(model.Digest())(b)
	must(model.Run(b.Context(), spec))(b)
	conn := l.dial()
	reportRatio(b, "served/alone", func() time.Duration {
		spec.Seed++ // or the server would reuse the result
		start := time.Now()
		must(conn.Do(b.Context(), protocol.Request{Type: protocol.TypeRun, Spec: &spec, Detail: true}, nil))(b)
		return time.Since(start)
	}, func() time.Duration {
		start := time.Now()
		must(model.Run(b.Context(), spec))(b)
		return time.Since(start)
	})
}

// reportRatio gives the median over pairs of timings. Each of the two goes first in turn.
func reportRatio(b *testing.B, unit string, measured, base func() time.Duration) {
	var ratios []float64
	for b.Loop() {
		var over, under time.Duration
		if len(ratios)%2 == 0 {
			over, under = measured(), base()
		} else {
			under, over = base(), measured()
		}
		ratios = append(ratios, float64(over)/float64(under))
	}
	slices.Sort(ratios)
	b.Logf("%s: %.3f", unit, ratios)
	b.ReportMetric((ratios[(len(ratios)-1)/2]+ratios[len(ratios)/2])/2, unit)
}
