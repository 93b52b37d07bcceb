package cli

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func TestANotebooksTuningRunsAndExports(t *testing.T) {
	model, err := filepath.Abs(tinyLlama)
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	text := "```study\nmodel: " + strconv.Quote(model) + "\ntasks: [{kind: needle, items: 3, length: 256}]\nsplit: {tuning: 1}\nmax_tokens: 2\n" +
		"budget: 40%\npolicy: {name: h2o, recent: [4, 32]}\ntune: {candidates: 2, items: 3}\n```\n"
	if err := os.WriteFile("book.md", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if status, stdout, stderr := command("", "run", "book.md"); status != 0 || !strings.Contains(stdout, "On held-out items") {
		t.Error(status, stdout, stderr)
	}
	if status, _, stderr := command("", "export", "book.md", "--bundle", "-o", "book.zip"); status != 0 {
		t.Error(status, stderr)
	}
}
