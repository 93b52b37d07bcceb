package cli

import (
	"os/exec"
	"strings"
	"testing"
)

func TestScorePrintsALineForEach(t *testing.T) {
	const lines = `{"scorer": "choice", "reply": "Answer: $C$", "answer": "C"}
{"scorer": "numbr", "reply": "1", "answer": 1}
{"reply": "ant", "answer": ["ant", "bee"]}
{"scorer": "agreement", "reply": "ToToToTo", "answer": "Hello."}
{"scorer": "agreement", "reply": "Hi.", "answer": "Hello."}
{"scorer": "command:sh", "reply": "x"}`
	status, stdout, stderr := command(lines, "score", "--json", "--scorer", "contains_all")
	got := strings.Split(strings.TrimSpace(stdout), "\n")
	want := []string{`{"score":1,"read":"C"}`, `did you mean \"number\"`, `"score":0.5`, `{"score":0,"read":"ToToToTo","note":"the reply loops"}`, "nothing to agree on", "give it with --scorer"}
	if status != exitBadInput || len(got) != len(want) || !strings.Contains(stderr, "line 2") {
		t.Fatal(status, stdout, stderr)
	}
	for i, part := range want {
		if !strings.Contains(got[i], part) {
			t.Errorf("line %d is %s, want %s in it", i+1, got[i], part)
		}
	}
}

func TestScoreRunsTheProgramThatItsFlagNames(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("there is no sh")
	}
	if status, stdout, stderr := command("Reply\nx\n", "score", "--scorer", `command:sh -c "echo 0.5"`); status != 0 || stdout != "0.5   read \"\"\n" {
		t.Error(status, stdout, stderr)
	}
	if status, _, stderr := command("reply\nx\n", "score", "--scorer", `command:sh -c "exit 1"`); status != exitFailed || !strings.Contains(stderr, "line 2: scorer") {
		t.Error(status, stderr)
	}
}
