package server

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/server/protocol"
)

func TestAClientNamesOnlyTheScorersThatTheOperatorAllows(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("there is no sh")
	}
	dir := t.TempDir()
	writeItems(t, dir, 2)
	trace := filepath.ToSlash(filepath.Join(dir, "ran"))
	program := `command:sh -c "echo >> ` + trace + `; echo 1"`
	judge := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the judge was called") }))
	defer judge.Close()
	textWith := func(scorer string) string {
		return strings.Replace(studyText, "[items.jsonl]", "[{file: items.jsonl, scorer: "+asJSON(scorer)+"}]", 1)
	}
	request := func(scorer string, dryRun bool) protocol.Request {
		return protocol.Request{Type: protocol.TypeStudy, ID: "s", Study: json.RawMessage(asJSON(textWith(scorer))), DryRun: dryRun}
	}

	closed, open := newLab(t, Options{Folders: []string{dir}}), newLab(t, Options{Folders: []string{dir}, Scorers: []string{program}})
	for l, scorers := range map[*lab][]string{closed: {program, " Command" + program[len("command"):]}, open: {program + " more", "judge:m@" + judge.URL}} {
		for _, scorer := range scorers {
			for _, dryRun := range []bool{true, false} {
				_, err := l.do(request(scorer, dryRun))
				wantProblem(t, err, protocol.CodeForbidden, "--allow-scorer")
			}
		}
	}
	if _, err := os.Stat(trace); err == nil {
		t.Fatal("a program ran that was not allowed")
	}
	must(open.do(request(program, false)))(t)
	must(os.Stat(trace))(t)
}
