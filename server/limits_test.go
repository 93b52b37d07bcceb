package server

import (
	"context"
	"encoding/json"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"kvlab/engine"
	"kvlab/server/protocol"
)

func runFrame(spec string) string { return `{"type": "run", "id": "a", "spec": ` + spec + `}` }

func studyFrame(text string) string { return `{"type": "study", "id": "a", "study": "` + text + `"}` }

// pastLimits has input just past each of the default limits, or as far past as a frame can hold.
func pastLimits() []struct{ name, frame, words string } {
	const nearly = 8<<20 - 200
	return []struct{ name, frame, words string }{
		{"frame", runFrame(`{"prompt": "` + strings.Repeat("x", 9<<20) + `"}`), "8388608 bytes"},
		{"values", runFrame(`{"tokens": [` + strings.Repeat("1,", nearly/2) + `1]}`), "values"},
		{"tokens", runFrame(`{"tokens": [` + strings.Repeat("1,", 1<<18) + `1]}`), "262144"},
		{"prompt", runFrame(`{"prompt": "` + strings.Repeat("a b ", 1<<19) + `"}`), "more tokens"},
		{"spaces", runFrame(`{"prompt": "` + strings.Repeat(" ", nearly) + `"}`), "bytes of prompt"},
		{"lines", studyFrame(`tasks:` + strings.Repeat(`\r- a`, nearly/5-9)), "values"},
		{"dashes", studyFrame(`tasks:` + strings.Repeat(`\n`+strings.Repeat("- ", 999), 999)), "values"},
		{"tasks", studyFrame(`tasks:` + strings.Repeat(`\n- a`, studyValues/2)), "256"},
		{"lanes", runFrame(`{"prompt": "Hi", "policies": [` + strings.Repeat(`"full",`, 64) + `"full"]}`), "64 lanes"},
		{"steps", runFrame(`{"prompt": "Hi", "max_tokens": 131073}`), "131072"},
		{"study", studyFrame(`{tasks: [{kind: needle, length: [262145]}], policies: [h2o], budgets: [8]}`), "262144"},
		{"context", studyFrame(`{tasks: [{kind: needle, items: 1000, length: [200000]}], policies: [h2o], budgets: [8]}`), "context"},
		{"nesting", runFrame(`{"template": {"a": ` + strings.Repeat("[", 65) + strings.Repeat("]", 65) + `}}`), "64 deep"},
		{"brackets", runFrame(strings.Repeat("[", 1<<18)), "64 deep"},
	}
}

// cappedLab serves from a process that dies if it asks for more than 256 MiB.
func cappedLab(t testing.TB) *lab {
	if testing.Short() || runtime.GOOS != "linux" {
		t.Skip("the cap needs Linux, and leaves no room for the race detector")
	}
	c, kill := startVictim(t, t.TempDir(), "sh", "-c", `ulimit -d 262144 && exec "$0"`)
	t.Cleanup(kill)
	return &lab{Client: c, t: t}
}

func TestInputPastALimitIsRefusedUnderAMemoryCap(t *testing.T) {
	l := cappedLab(t)
	w := l.wire()
	for _, c := range pastLimits() {
		if f := w.say(c.frame).last("a"); f.Problem == nil || !strings.Contains(f.Message, c.words) {
			t.Errorf("%s: got %.200s, want %q", c.name, asJSON(f), c.words)
		}
	}
	l.run(parse(t, story))
}

func BenchmarkRefusal(b *testing.B) {
	l := cappedLab(b)
	for _, c := range pastLimits() {
		b.Run(c.name, func(b *testing.B) {
			for w := l.wire(); b.Loop(); {
				w.say(c.frame).last("a")
			}
		})
	}
}

func TestOperatorsLimits(t *testing.T) {
	l := newLab(t, Options{Limits: protocol.Limits{FrameBytes: 2000, PromptTokens: 200, Lanes: 3, Steps: 100, RecordingBytes: 30000}})
	for words, spec := range map[string]string{
		"limit is 200": `{prompt: ` + strings.Repeat("x", 200) + `, max_tokens: 1}`,
		"4 lanes":      `{prompt: Hi, policies: [full, h2o], sweep: [8, 16, 32]}`,
		"200 steps":    `{prompt: Hi}`,
		"recording":    `{prompt: Hi, max_tokens: 100, budget: 50, policies: [full, h2o, tova]}`,
		"2000 bytes":   `{prompt: ` + strings.Repeat("x", 2000) + `}`,
	} {
		_, _, err := l.dial().Run(t.Context(), parse(t, spec), nil)
		wantProblem(t, err, protocol.CodeTooLarge, words)
	}
	wantProblem(t, l.try(protocol.RouteCreateNotebook, protocol.Notebook{Text: strings.Repeat("x", 2000)}), protocol.CodeTooLarge, "2000 bytes")
	l.run(parse(t, story))
	wantProblem(t, newLab(t, Options{}).try(protocol.RouteSession, protocol.Session{Token: strings.Repeat("x", 1<<16)}), protocol.CodeTooLarge, "65536 bytes")
}

func TestRateIsLimited(t *testing.T) {
	l := newLab(t, Options{Limits: protocol.Limits{Rate: 1}})
	w := l.wire()
	for _, ask := range []func() error{
		func() error { return w.say(`{"type": "follow", "id": "a", "experiment": "none"}`).last("a").Problem },
		func() error { return l.try(protocol.RouteRun, nil, "none") },
	} {
		var codes []string
		for range 60 {
			p, _ := errors.AsType[*protocol.Problem](ask())
			codes = append(codes, p.Code)
		}
		if got := strings.Join(codes, " "); !strings.HasPrefix(got, strings.Repeat("not_found ", burstSeconds-1)) || !strings.Contains(got, protocol.CodeBusy) {
			t.Errorf("got %s", got)
		}
	}
}

func TestCancelIsNeverTooFast(t *testing.T) {
	l, endless := newLab(t, Options{Limits: protocol.Limits{Rate: 1}}), seeded(t, 1)
	endless.MaxTokens = 30000
	w := l.wire()
	w.start("a", endless)
	eventually(t, "the rate is used up", func() bool {
		return w.say(`{"type": "follow", "id": "b", "experiment": "none"}`).last("b").Code == protocol.CodeBusy
	})
	wantProblem(t, w.say(`{"type": "cancel", "id": "a"}`).last("a").Problem, protocol.CodeCancelled, "")
}

func TestQueueIsBoundedAndShowsThePlace(t *testing.T) {
	l := newLab(t, Options{Limits: protocol.Limits{Running: 1, Queue: 3, Streams: 3, Sockets: 2}})
	l.device.hold(3)
	script, notebook := l.wire(), l.wire()
	ask := func(w wire, id string, seed int) wire {
		spec := seeded(t, seed)
		return w.say(protocol.Request{Type: protocol.TypeRun, ID: id, Spec: &spec})
	}
	placed := func(id string, place int64) func(protocol.Frame) bool {
		return func(f protocol.Frame) bool { return f.ID == id && inPhase(protocol.PhaseQueued)(f) && f.Done == place }
	}
	ask(script, "1", 1).until(atStep(0))
	ask(script, "2", 2).until(placed("2", 1))
	ask(script, "3", 3).until(placed("3", 2))
	wantProblem(t, ask(script, "4", 4).last("4").Problem, protocol.CodeBusy, "3 streams")
	wantProblem(t, ask(script, "3", 4).last("3").Problem, protocol.CodeInvalid, "in use")

	// The newcomer goes before the script's backlog.
	ask(notebook, "a", 5).until(placed("a", 1))
	script.until(placed("3", 3))
	wantProblem(t, ask(notebook, "b", 6).last("b").Problem, protocol.CodeBusy, "queue is full")
	_, err := l.Dial(t.Context())
	wantProblem(t, err, protocol.CodeBusy, "2 sockets")
	l.device.resume()
	if notebook.last("a").Result == nil || script.last("3").Result == nil {
		t.Error("a queued run failed")
	}
}

func TestOneSocketCannotFillTheQueue(t *testing.T) {
	l := newLab(t, Options{Limits: protocol.Limits{Running: 1, Queue: 4, Streams: 1}})
	l.device.hold(0)
	script, notebook := l.wire(), l.wire()
	for seed := range 2 {
		script.start("a", seeded(t, seed))
		script.say(`{"type": "leave", "id": "a"}`).last("a")
	}
	wantProblem(t, script.say(runFrame(asJSON(story))).last("a").Problem, protocol.CodeBusy, "share of the queue")
	notebook.start("a", seeded(t, 2))
	l.device.resume()
	eventually(t, "the script has room again", func() bool { return script.say(runFrame(asJSON(story))).last("a").Result != nil })
}

func TestQueueTakesClientsInTurn(t *testing.T) {
	q, clients, served := newQueue(1), map[rune]*queueClient{'a': {}, 'b': {}, 'c': {}}, make(chan rune, 9)
	release := must(q.acquire(t.Context(), &queueClient{}, 1, nil))(t)
	gaveUp, giveUp := context.WithCancel(t.Context())
	for i, name := range "aaaabbxcc" {
		ctx, c := t.Context(), clients[name]
		if name == 'x' {
			ctx, c = gaveUp, &queueClient{}
		}
		go func() {
			release, err := q.acquire(ctx, c, 1, ignoreProgress)
			served <- name
			if err == nil {
				release()
			}
		}()
		eventually(t, "it waits", func() bool { _, waiting := q.load(); return waiting == i+1 })
	}
	giveUp()
	order := string(<-served)
	release()
	for range 8 {
		order += string(<-served)
	}
	if order != "xabcabcaa" {
		t.Errorf("served in the order %s", order)
	}
}

func TestAdmissionGoesByMemory(t *testing.T) {
	model := must(engine.Load(t.Context(), tinyModel, engine.Options{Backend: engine.CPU(1)}))(t)
	defer model.Close()
	one := must(model.Prepare(seeded(t, 1)))(t).Bytes()
	l := newLab(t, Options{Engine: engine.Options{PoolBytes: one * 3 / 2}})
	l.device.hold(3)
	first, second := l.wire(), l.wire()
	first.start("a", seeded(t, 1))
	first.until(atStep(0))
	second.start("a", seeded(t, 2))
	second.until(inPhase("waiting"))
	l.device.resume()
	if first.last("a").Result == nil || second.last("a").Result == nil {
		t.Error("runs that fit one after the other failed")
	}
	if f := first.say(runFrame(`{"prompt": "Hi", "max_tokens": 30000}`)).last("a"); f.Problem == nil {
		t.Error("a run that cannot fit was not refused")
	}
}

func FuzzFrame(f *testing.F) {
	l := newLab(f, Options{Limits: protocol.Limits{PromptTokens: 200, Steps: 24, Lanes: 5}, Models: []string{tinyModel}})
	link, _ := l.run(parse(f, story))
	for _, seed := range []string{
		`"run", "detail": true, "spec": {"prompt": "Hi", "max_tokens": 2, "budget": "50%", "policies": ["h2o:recent=1", {"name": "f", "score": "attn"}]}`,
		`"run", "spec": "prompt: Hi\nmax_tokens: 2\nturns: [Why?]\nsweep: [8, 50%]\npolicies:\n- snapkv"`,
		`"follow", "experiment": "LINK", "from": 22, "detail": true`,
		`"pin", "experiment": "LINK", "lane": 1, "span": {"start": 3, "end": 9}`,
		`"replay", "experiment": "LINK", "watch": {"position": 3, "layer": 1, "head": 0}`,
		`"verify", "experiment": "LINK"`,
		`"fetch", "experiment": "LINK", "view": "retention?lane=1&layer=0&from=3&to=90&width=7&height=3&mean=1"`,
		`"fetch", "experiment": "LINK", "view": "lost?lane=2&from_step=3&to_step=9"`,
		`"study", "dry_run": true, "study": "{tasks: [needle], policies: [h2o], budgets: [8]}"`,
		`"cancel"`,
	} {
		f.Add(`{"id": "a", "type": ` + seed + `}`)
	}
	w := l.wire()
	f.Fuzz(func(t *testing.T, frame string) {
		frame = strings.ReplaceAll(frame, "LINK", link)
		r, err := l.server.parseRequest([]byte(frame))
		if id := requestID([]byte(frame)); !json.Valid([]byte(asJSON(id))) || len(id) > maxIDBytes {
			t.Errorf("the id is %q", id)
		}
		switch {
		case err != nil:
			if p := l.server.problem(t.Context(), err); p.Code != protocol.CodeInvalid && p.Code != protocol.CodeTooLarge {
				t.Errorf("a bad frame got %+v", p)
			}
		case r.Type == protocol.TypeStudy: // it may rightly run for hours
			_, _ = l.server.allowStudy(r.Study)
		case r.Type != protocol.TypeCancel && r.Type != protocol.TypeLeave:
			w.t = t
			last := w.say(frame).last(r.ID)
			if last.Problem != nil && last.Code == protocol.CodeBusy {
				time.Sleep(time.Second / 10)
			} else if last.Problem != nil && strings.Contains(last.Message, "runtime error") {
				t.Errorf("%s\n%s", last.Message, l.log.text())
			}
		}
	})
}
