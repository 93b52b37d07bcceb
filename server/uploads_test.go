package server

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"kvlab/engine"
	"kvlab/server/protocol"
)

func TestUploadsAreBoundedListedAndDeleted(t *testing.T) {
	l := newLab(t, Options{Limits: protocol.Limits{FrameBytes: 1024}})
	rows := []byte("Frage;Lösung\n" + strings.Repeat("x", 2000) + "?;yes\nWhy?;because\n")
	upload := func(data []byte) protocol.Upload {
		return call[protocol.Upload](l, protocol.RouteUpload, data, "my items.csv")
	}
	first, again, other := upload(rows), upload(rows), upload([]byte("question\nHow?\n"))
	if again != first || other.Name != "my items-2.csv" || len(call[[]protocol.Upload](l, protocol.RouteUploads, nil)) != 2 {
		t.Errorf("got %v, %v and %v", first, again, other)
	}
	for _, name := range []string{"../x.csv", ".hidden.csv", "notes.md"} {
		wantProblem(t, l.try(protocol.RouteUpload, rows, name), protocol.CodeInvalid, "")
	}
	wantProblem(t, l.try(protocol.RouteUpload, []byte{}, "empty.csv"), protocol.CodeInvalid, "empty")

	preview := func(task string) protocol.Preview {
		return call[protocol.Preview](l, protocol.RoutePreview, []byte(task))
	}
	if p := preview("file: " + first.Path); p.Problem == nil || !slices.Equal(p.Columns, []string{"frage", "lösung"}) {
		t.Errorf("unmapped, it shows %s", asJSON(p))
	}
	if p := preview("file: " + first.Path + "\ncolumns: {question: frage, answer: lösung}"); p.Problem != nil || p.Count != 2 || p.Items[1].Answers[0] != "because" {
		t.Errorf("mapped, it shows %s", asJSON(p))
	}
	wantProblem(t, preview("file: "+uploadsFolder+"/../../kvlab.db").Problem, protocol.CodeNotFound, "no uploaded file")
	must(0, l.try(protocol.RouteDeleteUpload, nil, first.Name))(t)
	wantProblem(t, preview("file: "+first.Path).Problem, protocol.CodeNotFound, "upload it again")

	parquet := call[protocol.Upload](l, protocol.RouteUpload, must(os.ReadFile("../internal/eval/table/testdata/pyarrow.parquet"))(t), "rows.parquet")
	if p := preview("file: " + parquet.Path); len(p.Columns) != 6 {
		t.Errorf("of Parquet it shows %s", asJSON(p))
	}

	folder := uploadFolder{dir: t.TempDir()}
	must(0, os.WriteFile(folder.path("large.csv"), nil, 0o600))(t)
	must(0, os.Truncate(folder.path("large.csv"), maxUploadsBytes-10))(t)
	must(0, folder.checkRoom(10))(t)
	wantProblem(t, folder.checkRoom(11), protocol.CodeDiskFull, "delete some")
}

func TestStudyIsKnownByItsFilesContent(t *testing.T) {
	dir := t.TempDir()
	writeItems(t, dir, 2)
	l, path := newLab(t, Options{Folders: []string{dir}}), filepath.Join(dir, "items.jsonl")
	must(l.do(studyRequest(false)))(t)
	found := func() bool {
		return call[protocol.Check](l, protocol.RouteCheck, []byte(studyText), protocol.KindStudy).Experiment != ""
	}
	was := must(os.Stat(path))(t).ModTime()
	must(0, os.Chtimes(path, was, was.Add(time.Hour)))(t)
	if !found() {
		t.Error("the same bytes with another date lost the result")
	}
	must(0, os.WriteFile(path, []byte(strings.ReplaceAll(string(must(os.ReadFile(path))(t)), "1001", "1002")), 0o600))(t)
	must(0, os.Chtimes(path, was, was))(t)
	if found() {
		t.Error("other bytes of the same size and date kept the result")
	}
}

func TestDryRunOfAnExperimentStoresNothing(t *testing.T) {
	l := newLab(t, Options{})
	spec := parse(t, "{prompt: Hello there, max_tokens: 40, budget: 16, policies: [full, streaming]}")
	var f protocol.Forecast
	must(0, json.Unmarshal(must(l.do(protocol.Request{Type: protocol.TypeRun, Spec: &spec, DryRun: true}))(t).Report, &f))(t)
	if f.Lanes != 2 || f.Steps != 40 || f.Seconds <= 0 || len(call[[]protocol.Summary](l, protocol.RouteRuns, nil)) != 0 {
		t.Errorf("got %+v", f)
	}
}

func TestModelFactsHaveTheCPUsFreeMemory(t *testing.T) {
	s := &Server{options: Options{Model: tinyModel, Engine: engine.Options{Backend: engine.CPU(1)}}, models: newModels(engine.Options{})}
	facts := must(s.modelFacts(httptest.NewRequest(http.MethodGet, "/", nil)))(t)
	if facts.Download || facts.WeightBytes < facts.Parameters || runtime.GOOS == "linux" && facts.FreeBytes == 0 {
		t.Errorf("got %+v", facts)
	}
	_, err := s.modelFacts(httptest.NewRequest(http.MethodGet, "/?model="+url.QueryEscape(t.TempDir()), nil))
	wantProblem(t, err, protocol.CodeForbidden, "is a path")
}
