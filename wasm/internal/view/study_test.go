//go:build !js

package view

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"kvlab/engine/study/report"
	"kvlab/internal/testserver"
	"kvlab/server"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/state"
	"kvlab/wasm/internal/testhost"
	"kvlab/wasm/internal/ui"
)

const fileStudy = "tasks: [items.csv]\nmax_tokens: 4\npolicies: [streaming]\nbudgets: [16]\nlatency_items: 0"

func lockers(header string, first, n int) string {
	rows := header + "\n"
	for i := range n {
		rows += fmt.Sprintf("The code of locker %d is %d. What is it?,%[2]d\n", i, first+i)
	}
	return rows
}

// showFileStudy returns the screen, its server, and what replaces the study's file.
func showFileStudy(t *testing.T, source, rows string) (*screen, *testserver.Server, func(string)) {
	dir := t.TempDir()
	write := func(rows string) {
		if err := os.WriteFile(filepath.Join(dir, "items.csv"), []byte(rows), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(rows)
	lab := testserver.Start(t, server.Options{Folders: []string{dir}})
	lab.Write("test.md", testserver.Block("study", source))
	return showAt(t, testhost.New(t, lab.URL, "#notebook=test.md")), lab, write
}

func (s *screen) reload() *screen {
	host := testhost.New(s.t, s.host.URL, "#notebook=test.md")
	host.Storage = s.host.Storage
	return showAt(s.t, host)
}

func (s *screen) wantCurrent(after string) {
	s.t.Helper()
	s.see("div.report", "Verdict")
	s.host.Pass(2 * time.Second)
	if s.only().Stale() {
		s.t.Errorf("it is stale after %s", after)
	}
}

func TestStudyIsStaleByContent(t *testing.T) {
	rows := lockers("question,answer", 1000, 4)
	s, _, write := showFileStudy(t, fileStudy, rows)
	s.click("button.run", "Run")
	s.wantCurrent("its run")
	s.app.Edit(s.only(), "# A comment\n"+fileStudy)
	if s.only().Stale() {
		t.Error("a comment made it stale at once")
	}
	s.wantCurrent("a comment")
	s.app.Undo()
	s.wantCurrent("undo")

	write(lockers("question,answer", 2000, 4))
	s.app.Refresh()
	s.see("p.stale", "A file that this cell reads has changed")
	s = s.reload()
	s.see("span.badge.stale", "")
	write(rows)
	s = s.reload()
	s.wantCurrent("the same bytes were saved again")

	s.enter("input[risk]", "0.3")
	s.click("button.run", "Run")
	s.see("span.badge.exploratory", "(exploratory)")
}

func TestStoppedStudyResumes(t *testing.T) {
	s, lab, _ := showFileStudy(t, fileStudy, lockers("question,answer", 1000, 3))
	s.click("button.run", "Run")
	s.see("div.report", "3 items")
	// With three of its items saved, the longer study is held at a known count.
	if err := os.WriteFile(filepath.Join(lab.Options.Folders[0], "items.csv"), []byte(lockers("question,answer", 1000, 5)), 0o600); err != nil {
		t.Fatal(err)
	}
	lab.Hold(0)
	s.click("button.run", "Run")
	s.see("div.progress", "3 of 5 items")
	s.see("div.interim", "Over the 3 runs")
	s.click("button.run", "Cancel")
	s.host.Pass(time.Second)
	lab.Resume()
	s.see("div.stopped", "Stopped at 3 of 5")

	lab = lab.Restart()
	s = showAt(t, testhost.New(t, lab.URL, "#notebook=test.md"))
	s.see("div.stopped", "Stopped at 3 of 5")
	s.click("button", "Resume")
	s.see("div.report", "5 items")
	if len(all(s.root, "div.stopped", "")) > 0 {
		t.Error("it still offers to resume")
	}
}

func TestStudyOfAnUploadedFile(t *testing.T) {
	s := show(t, "study", state.ExampleStudy)
	upload := func(name, content string) {
		fire(s.see("input[file]", ""), ui.Upload, ui.Event{Name: name, Value: content})
	}
	upload("lockers.xlsx", "PK")
	s.see("div.error", "no task file")
	upload("lockers.csv", lockers("Ask,Code", 1000, 4))
	s.see("div.preview", "No item could be read")
	s.enter("select[column-question]", "ask")
	s.enter("select[column-answer]", "code")
	s.enter("select[task-scorer]", "number")
	s.enter("input[max_tokens]", "4")
	s.enter("input[budgets]", "16")
	s.see("div.preview", "Answer1001Scorernumber")
	if source := s.only().Source; strings.Contains(source, "needle") {
		t.Errorf("the example's task stayed: %s", source)
	}
	s.click("button[Remove snapkv]", "")
	s.click("button", "Estimate")
	s.see("div.estimate", "lockers: 4 items, replies of up to 4 tokens, scored by number")
	s.click("button.run", "Run")
	s.see("div.report", "Replies")

	s.click("button", "Uploaded files")
	s.click("button[Delete lockers.csv]", "")
	s.click("button", "Delete for good")
	s.see("dialog", "No file has been uploaded")
	s.see("div.preview", "upload it again")
	s.see("span.badge.stale", "")
	upload("lockers.csv", lockers("Ask,Code", 1000, 4))
	s.host.Until("the report is current again", func() bool { return !s.only().Stale() && s.only().Check.Problem == nil })
}

func TestReportShowsNextStepsLossAndQuestions(t *testing.T) {
	s := show(t, "study", "tasks: [{kind: needle, items: 4, length: 256, scorer: agreement_text}]\nmax_tokens: 8\npolicies: [streaming]\nbudgets: [10%]")
	s.click("button.run", "Run")
	s.see("li.regression", "")
	shown := s.results[s.only()].study.Report
	first := shown.Regressions[0]
	s.see("li.regression", "Question"+first.Experiment.Question+"Answer"+first.Answers[0])

	shown.Next = &report.Next{Serve: "kvlab serve --serve x=certificate.json", Elsewhere: []report.Nearest{{Tool: "kvpress", Setting: "StreamingLLMPress"}}}
	shown.Tasks[0].Loss = []report.LossBand{{To: 64, Tokens: 64, Loss: make([]float64, len(shown.Arms))}}
	s.only().Run.Report, _ = json.Marshal(shown)
	s.results[s.only()].study = nil
	s.see("div.next", "kvpressStreamingLLMPress")
	s.see("figure", "Loss above the full cache's")
}

func TestTuningCellFindsAPolicyToStudy(t *testing.T) {
	s := show(t, "study", "tasks: [{kind: needle, items: 3, length: 256}]\nsplit: {tuning: 1}\nmax_tokens: 4\nbudget: 40%\npolicies: [{name: h2o, recent: [4, 32]}]\ntune: {candidates: 3, items: 3}")
	s.see("div.cell-title", "Tuning 1")
	s.click("button.run", "Run")
	s.see("figure[held-out]", "tuned: recent=")
	s.reload().see("figure[candidates]", "candidates (grid)")
	s.click("button", "Confirm it in a study")
	s.app.Add(2, "study", state.ExampleTuning)
	s.host.Pass(2 * time.Second)
	for _, c := range s.app.Doc.Cells[1:] {
		if c.Check.Problem != nil || c.Check.Model == "" {
			t.Errorf("%s\nhas the problem %v", c.Source, c.Check.Problem)
		}
	}
	if c := s.app.Doc.Cells[1]; c.IsTuning() || len(c.Form.Policies()) != 1 {
		t.Errorf("the study is %s", c.Source)
	}
}

func TestModelPickerSaysWhatItKnows(t *testing.T) {
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	s := show(t, "experiment", testserver.Story)
	s.click("button", "Choose…")
	s.see("li", "On this machine · ")
	s.see("li", "SmolLM3-3BNot on this machine. Its size is not known")
	s.click("button", "Use q8")
	if s.only().Spec.Weights != "q8" {
		t.Errorf("the cell is %s", s.only().Source)
	}
	s.click("button", "Choose…")
	s.click("button[Use: "+testserver.Model()+"]", "")
	s.see("div.estimate", "24 steps of 3 lanes")
	for free, want := range map[int64]string{0: "not known", 50: "does not fit", 150: "only as q8", 250: "It fits: "} {
		if got, _ := fitWords(&protocol.ModelFacts{Parameters: 100, WeightBytes: 200, FreeBytes: free}); !strings.Contains(got, want) {
			t.Errorf("with %d bytes free it says %q", free, got)
		}
	}
}

func TestFormHidesAPolicysFiles(t *testing.T) {
	s := show(t, "experiment", "prompt: Hi\nbudget: 16\npolicies: [{name: h2o, sinks: 2, files: {a.json: QUJD}}]")
	if policies := s.see("fieldset.policies", "sinks 2"); strings.Contains(textOf(policies), "QUJD") || len(all(policies, "input[files]", "")) > 0 {
		t.Errorf("the form shows %.200s", textOf(policies))
	}
}
