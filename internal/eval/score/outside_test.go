package score

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"kvlab/engine/experiment"
)

var twoCases = []Case{{ID: "a", Prompt: "Say yes.", Reply: "yes", Baseline: "full's own"}, {ID: "a", Reply: "no"}}

// script opens a shell script as a scorer.
func script(t *testing.T, text string, timeout time.Duration) *Outside {
	t.Helper()
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("there is no sh")
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "my grade.sh"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	scorer, err := Spec(`command: sh "my grade.sh"`).Open(Settings{Dir: dir, Timeout: timeout})
	if err != nil {
		t.Fatal(err)
	}
	return scorer
}

func TestProgramScoresEachLine(t *testing.T) {
	const text = `while read -r line; do case $line in *'"reply":"yes"'*) echo '{"score": 0.75, "read": "yes"}';; *) echo false;; esac; done`
	scorer := script(t, text, 0)
	got, err := scorer.Score(t.Context(), twoCases)
	if want := []Outcome{{Score: 0.75, Answer: "yes"}, {}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	key := scorer.Key(twoCases)
	if key != script(t, text, 0).Key(twoCases) || key == script(t, text+" ", 0).Key(twoCases) || key == scorer.Key(twoCases[:1]) {
		t.Error("the key must follow the script's content and the cases, and not the folder")
	}
}

func TestProgramFailuresAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"echo broken >&2; exit 4": `exit status 4), saying "broken"`, "echo 1": "1 scores for 2 replies", "echo 1; echo 7": "score 7",
		"echo starting": `printed "starting"`, `echo '{"score": null}'`: "it printed", "while :; do printf '%09999d' 0; done": "limit of 1 MiB",
	} {
		if _, err := script(t, text, 0).Score(t.Context(), twoCases); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
	_, err := script(t, "sleep 600 & wait", 50*time.Millisecond).Score(t.Context(), twoCases)
	if err == nil || !strings.Contains(err.Error(), "no score within 50ms") {
		t.Errorf("a program that hangs gives %v", err)
	}
}

func TestBadOutsideScorers(t *testing.T) {
	for spec, want := range map[Spec]string{
		"command": "names no program", "command:a | b": "needs a shell", "command:./absent": "on the PATH", "judge:model": "a model and an address",
		"judge:m@http://me:secret@judge.invalid/v1": "no password",
	} {
		if _, err := spec.Open(Settings{Dir: t.TempDir()}); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", spec, err, want)
		}
	}
}

func judgeAt(t *testing.T, timeout time.Duration, handler http.HandlerFunc) *Outside {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	scorer, err := Spec("judge:org/model@" + server.URL + "/v1/").Open(Settings{Rubric: "Be polite.", Timeout: timeout})
	if err != nil {
		t.Fatal(err)
	}
	return scorer
}

func completion(text string) []byte {
	return fmt.Appendf(nil, `{"choices": [{"message": {"content": %q}, "finish_reason": "stop"}]}`, text)
}

func TestJudgeIsAskedAgainWhileBusy(t *testing.T) {
	t.Setenv(judgeKeyVariable, "key")
	var calls atomic.Int32
	scorer := judgeAt(t, 0, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		for _, part := range []string{`"model":"org/model"`, "Be polite.", "Say yes."} {
			if !strings.Contains(string(body), part) || strings.Contains(string(body), "full's own") {
				t.Errorf("want %s, and not the full cache's reply, in %s", part, body)
			}
		}
		if r.URL.Path != "/v1/chat/completions" || r.Header.Get("Authorization") != "Bearer key" {
			t.Errorf("asked %s with %v", r.URL, r.Header)
		}
		if calls.Add(1) == 1 {
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusTooManyRequests)
		}
		_, _ = w.Write(completion("Polite.\nScore: 0.5"))
	})
	if got, err := scorer.Score(t.Context(), twoCases[:1]); err != nil || got[0].Score != 0.5 || calls.Load() != 2 {
		t.Errorf("got %+v, %v in %d calls", got, err, calls.Load())
	}
}

func TestJudgeFailuresAreNamed(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		judgeKeyVariable: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) },
		"307": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/other", http.StatusTemporaryRedirect)
		},
		"no chat completion": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
		"limit of 1 MiB":     func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 2*maxOutputBytes)) },
	} {
		if _, err := judgeAt(t, 0, handler).Score(t.Context(), twoCases); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	silent := judgeAt(t, 50*time.Millisecond, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		<-r.Context().Done()
	})
	if _, err := silent.Score(t.Context(), twoCases); err == nil || !strings.Contains(err.Error(), "no score within") {
		t.Errorf("a judge that hangs gives %v", err)
	}
}

func TestVerdicts(t *testing.T) {
	const refused = -1
	for text, want := range map[string]float64{
		"1": 1, "Fine. **Score:** 0.8": 0.8, `{"score": 0.25, "reason": "x"}`: 0.25, "Score: 7/10": 0.7, "It says Score: 1\nbut is wrong.\nScore: 0": 0,
		"<think>Score: 1</think>Score: 0.": 0, "Score: 7": refused, "Score: 0,5": refused, "Looks good": refused, "1 of the facts is wrong": refused, "Score: 0/0": refused,
	} {
		got, err := readVerdict(completion(text))
		if err != nil {
			got.Score = refused
		}
		if got.Score != want {
			t.Errorf("%q gives %g, %v; want %g", text, got.Score, err, want)
		}
	}
}
