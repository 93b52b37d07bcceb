package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func TestANotebookRunsAProgramOnlyIfAllowed(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("there is no sh")
	}
	model, err := filepath.Abs(tinyLlama)
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	const scorer = "command:sh grade.sh"
	for name, text := range map[string]string{
		"grade.sh":   "echo >> ran; echo 1",
		"chat.jsonl": `{"messages": [{"role": "system", "content": "The code of the gate is 259."}, {"role": "user", "content": "The code?"}]}`,
		"book.md": "```study\n{model: " + strconv.Quote(model) + ", max_tokens: 2, policies: [snapkv], budgets: [40], latency_items: 0,\n" +
			" tasks: [{file: chat.jsonl, question: hidden, scorer: '" + scorer + "'}]}\n```\n",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, args := range [][]string{{"run", "book.md"}, {"export", "book.md", "--bundle", "-o", "book.zip"}} {
		status, _, stderr := command("", args...)
		if _, err := os.Stat("ran"); status == 0 || err == nil || !strings.Contains(stderr, "--allow-scorer") {
			t.Fatal(args, status, err, stderr)
		}
	}
	status, stdout, stderr := command("", "run", "book.md", "--allow-scorer", scorer)
	if _, err := os.Stat("ran"); status != 0 || err != nil || !strings.Contains(stdout, "hidden") {
		t.Fatal(status, err, stdout, stderr)
	}
}
