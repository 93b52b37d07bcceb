package server

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/engine/study"
	"kvlab/server/protocol"
)

const studyText = "name: <b>Codes</b>\ntasks: [items.jsonl]\nmax_tokens: 4\npolicies: [streaming]\nbudgets: [16]\nlatency_items: 1\n"

func writeItems(t *testing.T, dir string, n int) {
	var lines string
	for i := range n {
		lines += fmt.Sprintf(`{"prompt": "The code of locker %d is %d. What is it?", "answer": "%[2]d"}`+"\n", i, 1000+i)
	}
	must(0, os.WriteFile(filepath.Join(dir, "items.jsonl"), []byte(lines), 0o600))(t)
}

func studyRequest(dryRun bool) protocol.Request {
	return protocol.Request{Type: protocol.TypeStudy, ID: "s", Study: json.RawMessage(asJSON(studyText)), DryRun: dryRun}
}

func TestStudyIsStoredResumedAndDeleted(t *testing.T) {
	dir := t.TempDir()
	writeItems(t, dir, 8)
	l := newLab(t, Options{Folders: []string{dir}})
	saved := func() int {
		var estimate study.Estimate
		must(0, json.Unmarshal(must(l.do(studyRequest(true)))(t).Report, &estimate))(t)
		return estimate.Saved
	}
	found := func() string {
		return call[protocol.Check](l, protocol.RouteCheck, []byte(studyText), protocol.KindStudy).Experiment
	}
	if saved() != 0 || found() != "" {
		t.Error("a dry run stored something")
	}
	done := must(l.do(studyRequest(false)))(t)
	var report struct{ Items int }
	must(0, json.Unmarshal(done.Report, &report))(t)
	if report.Items != 8 {
		t.Errorf("the report is %.300s", done.Report)
	}

	l = l.restart()
	first := found()
	if again := must(l.do(protocol.Request{Type: protocol.TypeFollow, Experiment: first}))(t); string(again.Report) != string(done.Report) {
		t.Errorf("after a restart the report is %.300s", again.Report)
	}
	r, page := l.get("api/v1/runs/" + first + "/report")
	if !strings.Contains(page, "&lt;b&gt;Codes") || !strings.HasPrefix(r.Header.Get("Content-Security-Policy"), "sandbox") {
		t.Errorf("the page is %.300s", page)
	}

	writeItems(t, dir, 10)
	if found() != "" || saved() != 8 {
		t.Errorf("with two more items it finds %q, and %d saved", found(), saved())
	}
	must(l.do(studyRequest(false)))(t)
	must(0, l.try(protocol.RouteDeleteRun, nil, first))(t)
	if saved() != 10 {
		t.Errorf("deleting one study left the other %d items", saved())
	}
	must(0, l.try(protocol.RouteDeleteRun, nil, found()))(t)
	if saved() != 0 {
		t.Errorf("deleting both left %d items", saved())
	}
}

func TestLongStudyDoesNotStarveANotebook(t *testing.T) {
	dir := t.TempDir()
	writeItems(t, dir, 1000)
	l := newLab(t, Options{Folders: []string{dir}, Limits: protocol.Limits{Running: 1}})
	w := l.wire().say(studyRequest(false))
	w.until(func(f protocol.Frame) bool { return inPhase(protocol.PhaseStudy)(f) && f.Done > 0 && f.SecondsLeft > 0 })
	w.start("a", seeded(t, 1))
	if first := w.until(isLast); first.ID != "a" || first.Result == nil {
		t.Errorf("the first to end was %.200s", asJSON(first))
	}
	wantProblem(t, w.say(`{"type": "cancel", "id": "s"}`).last("s").Problem, protocol.CodeCancelled, "")
}
