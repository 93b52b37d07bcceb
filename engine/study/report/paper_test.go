package report

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const hostile = `[x]*|\input{a}$&#%_^~<b>é日本`

func sample(model string, arms int) *Report {
	r := &Report{
		Model: model, Items: 1200, Measure: "quality", Limits: Limits{Risk: 0.05, Confidence: 0.95, Tolerance: 0.1}, Price: 2,
		Capacity: &Capacity{}, Calibration: &Calibration{}, Splits: Counts{Calibration: 1000, Test: 200},
		Tasks: []TaskReport{{Name: hostile, Items: 1200}}, Verdict: Verdict{Arm: "full"},
	}
	for i := range arms {
		label := []string{"full", "h2o 50%", hostile, "streaming cache=q8 sinks=4 when=chunk 12.5%"}[min(i, 3)]
		a := Arm{Scores: Scores{Label: label, Score: Mean{1, 0.981, 1}}, MeanBytes: 123 << 20, MeanRatio: 1, Latency: &Latency{}, Replay: &Replay{Completed: 100, Requests: 100}}
		if i > 0 {
			a.Difference = &Difference{Mean: Mean{-0.123, -0.234, -0.101}, Corrected: 1}
			a.Rung, a.Objection = &Rung{Harms: 10, Passed: true, Outcome: "certified"}, "it does not cut mean cache bytes by 5%"
		}
		r.Arms, r.Tasks[0].Arms = append(r.Arms, a), append(r.Tasks[0].Arms, a.Scores)
		r.Comparisons = []Comparison{{Arm: label, Against: label}}
	}
	return r
}

func TestMarkdownKeepsTextInItsCell(t *testing.T) {
	var out strings.Builder
	other := sample("org/large", 2)
	other.Items, other.Tasks[0].Items, other.Weights = 7, 7, "q8"
	if err := WriteMarkdown(&out, []Section{Join([]*Report{sample("org/small", 3), other})}); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"| small | full | 100.0% | 98.1–100.0 | 100.0% |  | the verdict |\n", "| large q8 | h2o 50% |",
		`| \[x\]\*\|\\input{a}\$&amp;\#%\_^\~&lt;b>é日本 |`, "Items differ: 1200 of", "Limits: a risk of 5%",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("%q is not in\n%s", want, out.String())
		}
	}
}

func TestLaTeXCompilesAndFitsAnArticle(t *testing.T) {
	if _, err := exec.LookPath("pdflatex"); err != nil {
		t.Skip("pdflatex is not installed")
	}
	var out strings.Builder
	out.WriteString("\\documentclass{article}\n\\begin{document}\n")
	for _, sections := range [][]Section{
		sample("m", 2).Sections(), sample("m", 40).Sections(),
		{Join([]*Report{sample("HuggingFaceTB/SmolLM2-135M-Instruct", 4), sample("HuggingFaceTB/SmolLM3-3B", 4)})},
	} {
		if err := WriteLaTeX(&out, sections); err != nil {
			t.Fatal(err)
		}
		out.WriteString("\\clearpage\n")
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "paper.tex"), []byte(out.String()+"\\end{document}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex")
	cmd.Dir = dir
	log, err := cmd.CombinedOutput()
	if faults := regexp.MustCompile(`(?m)^(Overfull.*\n.*|!.*\n.*|.*Float too large.*)`).FindAll(log, 12); err != nil || faults != nil {
		t.Errorf("%v: %s", err, faults)
	}
}
