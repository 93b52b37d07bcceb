package cli

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// gateStudy writes a study of items with a gate code each. Every 75th is 20 times as long.
func gateStudy(t *testing.T, items int, settings string) (path, out string) {
	t.Helper()
	var rows strings.Builder
	for i := range items {
		prompt := fmt.Sprintf("item %d the gate code is %d and so on", i, 252+i)
		if i%75 == 0 {
			prompt = strings.Repeat(prompt+" ", 20)
		}
		fmt.Fprintf(&rows, "{\"id\": %d, \"prompt\": %q}\n", i, prompt)
	}
	dir := t.TempDir()
	path = filepath.Join(dir, "study.yaml")
	study := "model: " + studyModel + "\ntasks: [{file: items.jsonl, raw: true, scorer: agreement_text}]\nnoise: none\nlatency_items: 0\n" + settings
	for name, text := range map[string]string{path: study, filepath.Join(dir, "items.jsonl"): rows.String()} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return path, filepath.Join(dir, "out")
}

func wantIn(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

func TestBothCommandsRefuseAnArmThatSavesNothing(t *testing.T) {
	path, out := gateStudy(t, 300, "policies: [h2o]\nbudgets: [64]\nmax_tokens: 4")
	const reason = "h2o 64 is certified, but it does not cut mean cache bytes by 5%"
	stdout, _ := studyCLI(t, exitGateMissed, "study", path, "--out", out, "--check")
	wantIn(t, stdout, reason)
	file := filepath.Join(out, "again.json")
	stdout, _ = studyCLI(t, exitGateMissed, "certify", filepath.Join(out, "results.csv"), "--out", file, "--check")
	written, _ := os.ReadFile(file)
	wantIn(t, stdout+string(written), reason, `"policy": "full"`)
}

func TestBothCommandsCertifyTheBudgetThatRan(t *testing.T) {
	path, out := gateStudy(t, 200, "policies: [streaming]\nbudgets: [64]\nmax_tokens: 4\nimprove_by: 0.001")
	stdout, _ := studyCLI(t, 0, "study", path, "--out", out, "--check")
	studied, again := filepath.Join(out, "certificate.json"), filepath.Join(out, "again.json")
	wantIn(t, stdout, "Verdict: ship streaming 64", "kvlab serve --serve streaming="+studied+" --audit 5%", "StreamingLLMPress", "vLLM none", "does not carry over")

	results := filepath.Join(out, "results.csv")
	stdout, _ = studyCLI(t, 0, "certify", results, "--out", again, "--check")
	wantIn(t, stdout, "kvlab serve --serve streaming="+again)
	first, _ := os.ReadFile(studied)
	second, _ := os.ReadFile(again)
	wantIn(t, string(second), `"policy": { "name": "streaming", "budget": 64 }`, `"upper_limit"`)
	if !bytes.Equal(first, bytes.TrimSpace(second)) {
		t.Errorf("the study wrote\n%s\nand certify\n%s", first, second)
	}

	_, stderr := studyCLI(t, 2, "certify", results, "--out", again, "--policy", "streaming:budget=7.58%")
	wantIn(t, stderr, "ran as streaming budget=64")
	_, stderr = studyCLI(t, 2, "certify", results, "--out", again, "--model", "org/other")
	wantIn(t, stderr, "not org/other")
	stdout, _ = studyCLI(t, 0, "certify", results, "--risk", "0.2")
	wantIn(t, stdout, "exploratory", "--risk 0.05")

	stdout, _ = studyCLI(t, 0, "report", out)
	wantIn(t, stdout, "### Certification", "| streaming 64 |")
	stdout, _ = studyCLI(t, 0, "report", out, filepath.Join(out, "report.json"), "--format", "LaTeX")
	wantIn(t, stdout, `\caption{Models compared.`, "llama (2) & streaming 64 &")
	_, stderr = studyCLI(t, 2, "report", studied)
	wantIn(t, stderr, "no whole report")
}

func TestCertifyTakesTheLimitsOfTheStudy(t *testing.T) {
	path, out := gateStudy(t, 30, "policies: [streaming]\nbudgets: [64]\nmax_tokens: 4\nimprove_by: 0\nlimits: {risk: 0.4, confidence: 0.8, tolerance: 0.3}")
	studyCLI(t, 0, "study", path, "--out", out)
	results, again := filepath.Join(out, "results.csv"), filepath.Join(out, "again.json")
	studyCLI(t, 0, "certify", results, "--out", again)
	first, _ := os.ReadFile(filepath.Join(out, "certificate.json"))
	second, _ := os.ReadFile(again)
	if !bytes.Equal(first, bytes.TrimSpace(second)) {
		t.Errorf("the study wrote\n%s\nand certify\n%s", first, second)
	}
	stdout, _ := studyCLI(t, 0, "certify", results, "--risk", "0.05")
	wantIn(t, stdout, "more than 0.3", "at most 5% of items harmed, with 80% confidence", "exploratory")
}

func TestAnswersThatCouldNotChangeShipNothing(t *testing.T) {
	path, out := gateStudy(t, 200, "policies: [knorm]\nbudgets: [1]\nmax_tokens: 1")
	stdout, _ := studyCLI(t, exitGateMissed, "study", path, "--out", out, "--check")
	wantIn(t, stdout, "Verdict: keep the full cache: no calibration item could show harm")
	stdout, _ = studyCLI(t, exitGateMissed, "certify", filepath.Join(out, "results.csv"), "--check")
	wantIn(t, stdout, "0 items", "decided before any arm could act")
	stdout, _ = studyCLI(t, 0, "study", path, "--out", out, "--dry-run")
	wantIn(t, stdout, "No item seen so far can show harm")
}
