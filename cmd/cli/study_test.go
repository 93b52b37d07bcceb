package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/engine/certify"
	"kvlab/engine/study/report"
)

const studyModel = "../../testdata/reference/llama"

// writeStudy writes a study of so many items without answers, and returns its path.
func writeStudy(t testing.TB, items int, settings string) string {
	t.Helper()
	dir := t.TempDir()
	var rows strings.Builder
	for i := range items {
		fmt.Fprintf(&rows, "{\"prompt\": \"Item %d has some text that can be evicted.\"}\n", i)
	}
	text := "model: " + studyModel + "\ntasks: [{file: items.jsonl, scorer: agreement_text}]\n" + settings
	path := filepath.Join(dir, "s.yaml")
	if err := errors.Join(os.WriteFile(path, []byte(text), 0o600), os.WriteFile(filepath.Join(dir, "items.jsonl"), []byte(rows.String()), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

// studyCLI runs a command line in this process, and holds it to an exit status.
func studyCLI(t testing.TB, status int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	if got := execute(t.Context(), args, strings.NewReader(""), &out, &errOut); got != status {
		t.Fatalf("%v ended with %d, not %d:\n%s", args, got, status, errOut.String())
	}
	return out.String(), errOut.String()
}

// perItem is all that a study found of each item: replies, scores and bytes.
func perItem(t testing.TB, dir string) string {
	t.Helper()
	outputs, err := os.ReadFile(filepath.Join(dir, "outputs.jsonl"))
	results, resultsErr := os.ReadFile(filepath.Join(dir, "results.csv"))
	if err := errors.Join(err, resultsErr); err != nil {
		t.Fatal(err)
	}
	return string(outputs) + string(results)
}

func TestStudyCertifiesAsCertifyDoes(t *testing.T) {
	path, out := writeStudy(t, 40, "policies: [streaming]\nbudgets: [500, 8]\nmax_tokens: 6\nlimits: {risk: 0.2}\nimprove_by: 0"), t.TempDir()
	stdout, _ := studyCLI(t, 3, "study", path, "--out", out, "--json", "--check")
	var r report.Report
	if err := json.Unmarshal([]byte(stdout), &r); err != nil {
		t.Fatal(err)
	}
	// The budget that evicts nothing is safe, and saves nothing.
	if r.Calibration.Certified != "streaming 500" || r.Verdict.Ship {
		t.Errorf("calibration %+v, verdict %+v", r.Calibration, r.Verdict)
	}
	stdout, _ = studyCLI(t, 3, "certify", filepath.Join(out, "results.csv"), "--risk", "0.2", "--json", "--check")
	var c certify.Result
	if err := json.Unmarshal([]byte(stdout), &c); err != nil {
		t.Fatal(err)
	}
	if c.Items != r.Splits.Calibration || c.Candidates[0].Objection != r.Arms[1].Objection || c.Candidates[1].Harms != r.Arms[2].Rung.Harms {
		t.Errorf("certify found %+v", c)
	}
	studyCLI(t, 0, "run", filepath.Join(out, "regressions", "1.yaml"))
}

func TestStudyCellsRunAndResume(t *testing.T) {
	model, err := filepath.Abs(studyModel)
	dir := filepath.Dir(writeStudy(t, 3, ""))
	const cell = "```study\ntasks: [items.jsonl]\npolicies: [h2o]\nbudgets: [50%]\nlatency_items: 0\n```\n\n"
	path := filepath.Join(dir, "book.md")
	if err := errors.Join(err, os.WriteFile(path, []byte(cell+strings.Replace(cell, "budgets", "budgts", 1)), 0o600)); err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	for range 2 {
		stdout, _ := studyCLI(t, 2, "run", path, "--model", model, "--max-tokens", "2", "--budget", "9")
		if !strings.Contains(stdout, "h2o 9") || !strings.Contains(stdout, "Verdict: keep") || !strings.Contains(stdout, `line 11: unknown key "budgts"`) {
			t.Error(stdout)
		}
	}
	if n := savedItems(filepath.Join("book.out", "study-1")); n != 3 {
		t.Errorf("two runs of 3 items saved %d", n)
	}
}

func TestStudyDryRunNeedsNoModelAndWritesNothing(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out")
	t.Setenv("HF_HUB_OFFLINE", "1")
	for model, want := range map[string]string{studyModel: "That is roughly", "kvlab-tests/absent": "not on this machine"} {
		if stdout, _ := studyCLI(t, 0, "study", writeStudy(t, 5, ""), "--dry-run", "--out", out, "--model", model); !strings.Contains(stdout, want) {
			t.Error(stdout)
		}
	}
	if _, err := os.Stat(out); err == nil {
		t.Error("a dry run made the folder")
	}
}

func TestStudyRefusesBadFlags(t *testing.T) {
	path := writeStudy(t, 2, "")
	for flags, want := range map[string]string{
		"--shard 0/4": "K from 1 to N", "--shard 5/4": "K from 1 to N", "--shard 1/4x": "K from 1 to N",
		"--shard 1/2 --cluster": "exclude each other", "--dry-run --check": "needs a verdict",
		"--merge --retime": "takes timings", "--no-work": "add --cluster", "--merge": "no results", "extra": "one study file",
	} {
		args := append([]string{"study", path, "--out", t.TempDir()}, strings.Fields(flags)...)
		if _, stderr := studyCLI(t, 2, args...); !strings.Contains(stderr, want) {
			t.Errorf("%s: %s", flags, stderr)
		}
	}
}

func TestRunSendsAStudyToItsCommand(t *testing.T) {
	if _, stderr := studyCLI(t, 2, "run", writeStudy(t, 1, "")); !strings.Contains(stderr, "run it with kvlab study") {
		t.Error(stderr)
	}
}

func TestStudyShardsMerge(t *testing.T) {
	path, whole, out := writeStudy(t, 10, "policies: [h2o]\nbudgets: [50%]\nmax_tokens: 4"), t.TempDir(), t.TempDir()
	studyCLI(t, 0, "study", path, "--out", whole)
	studyCLI(t, 0, "study", path, "--out", out, "--shard", "2/2", "--threads", "2")
	if _, stderr := studyCLI(t, 2, "study", path, "--out", out, "--merge"); !strings.Contains(stderr, "merge all of its shards") {
		t.Error(stderr)
	}
	studyCLI(t, 0, "study", path, "--out", out, "--shard", "1/2", "--threads", "1")
	// In a fresh folder the last shard to be merged is not the one that was timed.
	for _, merge := range [][]string{{"--out", out}, {"--out", t.TempDir(), out}} {
		stdout, _ := studyCLI(t, 0, append([]string{"study", path, "--merge"}, merge...)...)
		if !strings.Contains(stdout, "median and p95 of 3 requests") {
			t.Error("the first shard's timings are missing:\n" + stdout)
		}
	}
	if perItem(t, out) != perItem(t, whole) {
		t.Error("the shards differ from the whole study")
	}
}
