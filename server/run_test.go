package server

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/server/protocol"
)

func TestRunStreamsWhatTheEngineGives(t *testing.T) {
	l, spec := newLab(t, Options{}), parse(t, story)
	wantSteps, want := direct(t, spec, engine.RunOptions{})
	var order string
	var steps []experiment.Step
	w := l.wire().say(protocol.Request{Type: protocol.TypeRun, ID: "a", Spec: &spec})
	done := w.until(func(f protocol.Frame) bool {
		if f.ID != "a" {
			t.Errorf("a frame has the id %q", f.ID)
		}
		order += f.Type[:1]
		if f.Plan != nil {
			order += "!"
		}
		if f.Step != nil {
			steps = append(steps, *f.Step)
			if size := len(asJSON(f)); size > 2000*len(f.Lanes) {
				t.Errorf("a step takes %d bytes", size)
			}
		}
		return isLast(f)
	})
	if !regexp.MustCompile(`^ap+!p*s{24}d$`).MatchString(order) {
		t.Fatalf("the frames were %s, ending in %s", order, asJSON(done))
	}
	if asJSON(steps) != asJSON(wantSteps) || asJSON(done.Result.Lanes) != asJSON(want.Lanes) {
		t.Errorf("streamed\n%s\nwant\n%s", asJSON(steps), asJSON(wantSteps))
	}
}

func TestSpecMayBeYAML(t *testing.T) {
	l := newLab(t, Options{})
	l.run(parse(t, story))
	if done := l.wire().say(runFrame(asJSON(story))).last("a"); !done.Reused {
		t.Errorf("the same spec as text got %.300s", asJSON(done))
	}
}

func TestFramesAndRunsMatchTheServedSchemas(t *testing.T) {
	l := newLab(t, Options{})
	validate := func(name, text string) error {
		var value any
		if err := json.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		return must(call[*jsonschema.Schema](l, protocol.RouteSchema, nil, name).Resolve(nil))(t).Validate(value)
	}
	spec, w := parse(t, story), l.wire()
	spec.MaxTokens = 3
	link := w.start("a", spec)
	w.last("a")
	view := protocol.NewView(protocol.ViewKept, 1)
	for _, r := range []protocol.Request{
		{Type: protocol.TypeRun, Spec: &spec, Detail: true},
		{Type: protocol.TypeReplay, Experiment: link, Watch: &experiment.Watch{Position: 5}},
		{Type: protocol.TypeVerify, Experiment: link},
		{Type: protocol.TypeFetch, Experiment: link, View: &view},
		{Type: protocol.TypeFollow, Experiment: "unknown"},
	} {
		if err := validate("request", asJSON(r)); err != nil {
			t.Error(err)
		}
		w.say(r).until(func(f protocol.Frame) bool {
			if err := validate("frame", asJSON(f)); err != nil {
				t.Errorf("%s: %v", asJSON(f), err)
			}
			return isLast(f)
		})
	}
	for name, body := range map[string][]byte{
		"run":      call[[]byte](l, protocol.RouteRun, nil, link),
		"info":     call[[]byte](l, protocol.RouteInfo, nil),
		"check":    call[[]byte](l, protocol.RouteCheck, []byte(story), protocol.KindExperiment),
		"link":     call[[]byte](l, protocol.RouteShare, protocol.Share{Text: "# Notes", Cells: []string{link}}),
		"notebook": call[[]byte](l, protocol.RouteCreateNotebook, protocol.Notebook{Text: "# Notes"}),
	} {
		if err := validate(name, string(body)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if err := validate("request", runFrame(asJSON(story))); err != nil {
		t.Error(err)
	}
	if validate("request", `{"type": "run", "id": "a", "spec": {"promt": "x"}}`) == nil || validate("frame", `{"type": "step", "id": "a", "step": "0"}`) == nil {
		t.Error("the schemas pass what is wrong")
	}
}

func TestCutConnectionResumes(t *testing.T) {
	l, spec := newLab(t, Options{}), parse(t, story)
	want, _ := direct(t, spec, engine.RunOptions{})
	var steps []experiment.Step
	collect := func(stop func(protocol.Frame) bool) func(protocol.Frame) bool {
		return func(f protocol.Frame) bool {
			if f.Step != nil {
				steps = append(steps, *f.Step)
			}
			return stop(f)
		}
	}
	l.device.hold(15)
	w := l.wire()
	link := w.start("a", spec)
	w.until(collect(atStep(4)))
	// The run is under way at the first cut, and stored at the second.
	for _, stop := range []func(protocol.Frame) bool{atStep(8), isLast} {
		_ = w.NetConn().Close()
		w = l.wire().say(protocol.Request{Type: protocol.TypeFollow, ID: "a", Experiment: link, From: len(steps)})
		w.until(collect(stop))
		l.device.resume()
		eventually(t, "the run is done", func() bool { return must(l.Read(t.Context(), link))(t).State == protocol.StateDone })
	}
	if asJSON(steps) != asJSON(want) {
		t.Errorf("got %d steps that differ from the engine's %d", len(steps), len(want))
	}
}

func TestEqualRunsAreComputedOnce(t *testing.T) {
	l, spec := newLab(t, Options{}), parse(t, story)
	l.run(seeded(t, 1))
	before := l.device.count()
	l.device.hold(5)
	first, second, third := l.wire(), l.wire(), l.wire()
	links := []string{first.start("a", spec)}
	first.until(atStep(0))
	links = append(links, second.start("a", spec), third.start("a", spec))
	second.until(atStep(0))
	third.until(atStep(0))

	// The one who started it leaves, and the others still get their result.
	wantProblem(t, first.say(`{"type": "cancel", "id": "a"}`).last("a").Problem, protocol.CodeCancelled, "")
	l.device.resume()
	a, b := second.last("a"), third.last("a")
	if a.Result == nil || !a.Reused || asJSON(a) != asJSON(b) {
		t.Fatalf("got %s and %s", asJSON(a), asJSON(b))
	}
	if passes := l.device.count() - before; passes > before+2 {
		t.Errorf("three equal runs took %d passes, and one takes %d", passes, before)
	}
	if len(slices.Compact(slices.Sorted(slices.Values(links)))) != 3 {
		t.Errorf("the links %v repeat, so they follow from the spec", links)
	}

	l = l.restart()
	spec.Cache = "f16" // the same, written otherwise
	if done := must(l.do(protocol.Request{Type: protocol.TypeRun, Spec: &spec}))(t); !done.Reused || l.device.count() != 0 {
		t.Errorf("after a restart it took %d passes", l.device.count())
	}
	if runs := call[[]protocol.Summary](l, protocol.RouteRuns, nil); len(runs) != 2 {
		t.Errorf("stored %s", asJSON(runs))
	}
}

func TestCancelKeepsTheStepsAndLeaveKeepsTheRun(t *testing.T) {
	l := newLab(t, Options{})
	l.device.hold(6)
	w := l.wire()
	cancelled := w.start("a", seeded(t, 1))
	w.until(atStep(2))
	left := w.start("b", seeded(t, 2))
	wantProblem(t, w.say(`{"type": "leave", "id": "b"}`).last("b").Problem, protocol.CodeCancelled, "goes on")
	w.say(`{"type": "cancel", "id": "a"}`)
	eventually(t, "the cancel is seen", func() bool { _, task, _ := l.server.resolve(cancelled); return task == nil || task.ctx.Err() != nil })
	l.device.resume()
	wantProblem(t, w.last("a").Problem, protocol.CodeCancelled, "")
	if run := must(l.Read(t.Context(), cancelled))(t); run.State != protocol.StateFailed || run.Steps < 3 || run.Steps > 8 {
		t.Errorf("the cancelled run is %s with %d steps", run.State, run.Steps)
	}
	must(l.do(protocol.Request{Type: protocol.TypeFollow, Experiment: left}))(t)
	spec := seeded(t, 1)
	if must(l.do(protocol.Request{Type: protocol.TypeRun, Spec: &spec}))(t).Reused {
		t.Error("a cancelled run stood for a whole one")
	}
}

func TestCheckFindsResultsWithoutRunning(t *testing.T) {
	l := newLab(t, Options{})
	check := func(text string) protocol.Check {
		return call[protocol.Check](l, protocol.RouteCheck, []byte(text), protocol.KindExperiment)
	}
	if c := check("prompt: Hi\nbudgit: 3\n"); c.Problem == nil || c.Problem.Line != 2 || !strings.Contains(c.Problem.Message, `"budget"`) {
		t.Errorf("got %s", asJSON(c))
	}
	if c := check("prompt: Hi\nmodel: nobody/nothing\n"); c.Problem != nil || !c.Download {
		t.Errorf("got %s", asJSON(c))
	}
	link, result := l.run(parse(t, story))
	if c := check(story); c.PromptTokens != result.PromptTokens || len(c.Lanes) != 3 {
		t.Errorf("with the model in memory, got %s", asJSON(c))
	}
	l = l.restart()
	if c := check("# a comment changes nothing\n" + story); c.Experiment != link || c.State != protocol.StateDone {
		t.Errorf("got %s, want the link %s", asJSON(c), link)
	}
	if c := check(strings.Replace(story, "40", "41", 1)); c.Experiment != "" || len(l.server.models.byName) > 0 {
		t.Errorf("another budget found %q, with %d models loaded", c.Experiment, len(l.server.models.byName))
	}
	if run := must(l.Read(t.Context(), link))(t); asJSON(run.Result) != asJSON(result) || run.Steps != 24 {
		t.Errorf("the stored run is %s", asJSON(run))
	}
}

func TestServerGoesOnAfterEachFailure(t *testing.T) {
	cut := filepath.Join(t.TempDir(), "cut")
	if err := os.CopyFS(cut, os.DirFS(tinyModel)); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(filepath.Join(cut, "model.safetensors"), 5000); err != nil {
		t.Fatal(err)
	}
	l := newLab(t, Options{Models: []string{cut, "nobody/nothing"}})
	w := l.wire()
	for i, c := range []struct{ frame, words string }{
		{`{"type": "run", "id": "a", "spec": {"prompt": "Hi", "policies": ["h2"]}}`, `"h2o"`},
		{`{"type": "run", "id": "a", "spec": {"promt": "Hi"}}`, `"prompt"`},
		{`{"type": "run", "id": "a", "spec": {"prompt": "Hi", "budget": 2, "policies": ["streaming"]}}`, "budget"},
		{`{"type": "run", "id": "a", "spec": {"prompt": "` + strings.Repeat("x", 33000) + `"}}`, "32768"},
		{`{"type": "run", "id": "a", "spec": {"prompt": "Hi", "model": ` + asJSON(cut) + `}}`, "model.safetensors"},
		{`{"type": "run", "id": "a", "spec": {"prompt": "Hi", "model": "nobody/nothing"}}`, "HF_HUB_OFFLINE"},
		{`{"type": "rum", "id": "a"}`, `"run"`},
		{`{"type": "run", "id": "a"}`, "needs the key spec"},
		{`{"type": "run", "id": "a", "spec": {"prompt": "Hi"}, "form": 3}`, `"form"`},
		{`{"type": "follow", "id": "a", "experiment": 7}`, "give a string"},
		{`{"type": "run", "id": "a", "spec": "prompt: Hi\nbudgit: 3"}`, `line 2: unknown key "budgit"`},
		{`{"type": "follow", "id": "a", "experiment": "none"}`, "no such link"},
		{`{"id": "a", "type": "run", "spec": {`, "JSON object"},
	} {
		if f := w.say(c.frame).until(isLast); f.ID != "a" || f.Problem == nil || !strings.Contains(f.Message, c.words) {
			t.Errorf("case %d: got %.300s, want an error with %q", i, asJSON(f), c.words)
		}
	}
	w.start("b", seeded(t, 1))
	if f := w.last("b"); f.Result == nil {
		t.Errorf("got %s", asJSON(f))
	}
}

func TestPanicFailsOneRun(t *testing.T) {
	l := newLab(t, Options{})
	l.device.fault = "a broken kernel"
	_, _, err := l.dial().Run(t.Context(), seeded(t, 1), nil)
	wantProblem(t, err, protocol.CodeFailed, "a broken kernel")
	if log := l.log.text(); !strings.Contains(log, "a broken kernel") || !strings.Contains(log, "gatedModel.Forward") {
		t.Error("the log does not say why and where the run failed")
	}

	link, _, err := l.server.start(&standing{}, protocol.Run{}, "", func(*task) error { panic("a broken server") })
	_, err = l.do(protocol.Request{Type: protocol.TypeFollow, Experiment: must(link, err)(t)})
	wantProblem(t, err, protocol.CodeFailed, "a broken server")
	l.run(seeded(t, 1))
}

func TestShutdownDrains(t *testing.T) {
	l := newLab(t, Options{})
	l.device.hold(3)
	w := l.wire()
	link := w.start("a", seeded(t, 1))
	stopped := make(chan error)
	go func() { stopped <- l.server.Shutdown(context.Background()) }()
	eventually(t, "health fails", func() bool { r, _ := l.get("healthz"); return r.StatusCode == http.StatusServiceUnavailable })
	_, _, err := l.dial().Run(t.Context(), seeded(t, 2), nil)
	wantProblem(t, err, protocol.CodeStopping, "")
	l.device.resume()
	if f := w.last("a"); f.Result == nil || <-stopped != nil {
		t.Errorf("the run under way ended in %s", asJSON(f))
	}
	l = l.restart()
	if run := must(l.Read(t.Context(), link))(t); run.State != protocol.StateDone {
		t.Errorf("it is stored as %s", run.State)
	}

	// Past the time for draining, a run is told why it stops.
	l.device.hold(3)
	w = l.wire()
	w.start("a", seeded(t, 3))
	go func() { stopped <- l.server.Close() }()
	<-l.server.work.Done()
	l.device.resume()
	wantProblem(t, w.last("a").Problem, protocol.CodeStopping, "run it again")
	must(0, <-stopped)(t)
}

func TestOneServerAFolder(t *testing.T) {
	if _, err := New(newLab(t, Options{}).server.options); err == nil || !strings.Contains(err.Error(), "another kvlab") {
		t.Errorf("got %v", err)
	}
}

func TestFullStoreFailsTheRunAndDamagesNothing(t *testing.T) {
	l := newLab(t, Options{Limits: protocol.Limits{StoredBytes: 200 << 10}})
	long := seeded(t, -1)
	long.MaxTokens = 3000
	_, _, err := l.dial().Run(t.Context(), long, nil)
	wantProblem(t, err, protocol.CodeDiskFull, "could take")
	if l.device.count() > 0 {
		t.Error("a run that cannot be stored was computed")
	}

	// These all begin while there is room, and not all of them fit.
	l.device.hold(0)
	var wires []wire
	for seed := range 20 {
		w := l.wire()
		w.start("a", seeded(t, seed))
		w.until(inPhase(protocol.PhasePlan))
		wires = append(wires, w)
	}
	l.device.resume()
	var links []string
	for _, w := range wires {
		if f := w.last("a"); f.Problem != nil {
			wantProblem(t, f.Problem, protocol.CodeDiskFull, "not saved")
		}
	}
	l = l.restart()
	for _, run := range call[[]protocol.Summary](l, protocol.RouteRuns, nil) {
		if run.State == protocol.StateDone {
			links = append(links, run.ID)
		}
	}
	if len(links) < 3 || len(links) == len(wires) {
		t.Fatalf("%d of %d runs were stored", len(links), len(wires))
	}
	for _, link := range links {
		must(l.do(protocol.Request{Type: protocol.TypeFollow, Experiment: link, Detail: true}))(t)
	}
	for _, link := range links[:3] {
		must(0, l.try(protocol.RouteDeleteRun, nil, link))(t)
	}
	l.run(seeded(t, -1))
}

func TestDeleteStopsARun(t *testing.T) {
	l := newLab(t, Options{})
	spec := seeded(t, 1)
	spec.MaxTokens = 30000
	w := l.wire()
	link := w.start("a", spec)
	w.until(atStep(1))
	must(0, l.try(protocol.RouteDeleteRun, nil, link))(t)
	wantProblem(t, w.last("a").Problem, protocol.CodeCancelled, "")
	wantProblem(t, l.try(protocol.RouteRun, nil, link), protocol.CodeNotFound, "")
}

func TestPrefixCacheAndMetrics(t *testing.T) {
	l := newLab(t, Options{Engine: engine.Options{PrefixBytes: 8 << 20}})
	var result *experiment.Result
	for _, budget := range []int{40, 50, 50} {
		_, result = l.run(parse(t, fmt.Sprintf("{prompt: %s, max_tokens: 2, budget: %d, policies: [h2o]}", strings.Repeat("words ", 120), budget)))
	}
	if result.Stats.PrefixTokens == 0 {
		t.Error("another budget prefilled the prompt again")
	}
	_, text := l.get("metrics")
	for _, line := range []string{`kvlab_runs_total{kind="experiment",outcome="done"} 2`, `outcome="reused"} 1`, "kvlab_steps_total 4", "kvlab_sockets 3", "go_goroutines"} {
		if !strings.Contains(text, line) {
			t.Errorf("the metrics lack %s", line)
		}
	}
}
