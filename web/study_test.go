package web_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"kvlab/internal/testserver"
	"kvlab/web/internal/tab"
)

func (p *page) choose(name, value string) {
	p.t.Helper()
	selector := fmt.Sprintf("select[name=%q]", name)
	p.See(selector, value)
	tab.Eval[bool](p.Tab, fmt.Sprintf(`(e => { e.value = %q; return e.dispatchEvent(new Event("change", {bubbles: true})) })(%s)`, value, tab.Find(selector, "")))
	p.Settle()
}

func TestStudyOfAnUploadedFile(t *testing.T) {
	rows := "Ask;Code\r\n"
	for i := range 6 {
		rows += fmt.Sprintf("The code of locker %d is %d. What is it?;%[2]d\r\n", i, 1000+i)
	}
	file := filepath.Join(t.TempDir(), "my lockers.csv")
	if err := os.WriteFile(file, []byte(rows), 0o600); err != nil {
		t.Fatal(err)
	}
	_, p := openNotebook(t, testserver.Block("study", "max_tokens: 6\npolicies: [streaming]\nbudgets: [12]"))
	p.Upload(".drop input", file)
	p.choose("column-question", "ask")
	p.choose("column-answer", "code")
	p.choose("task-scorer", "agreement_text")
	p.See(".preview", "6 items")
	p.Click("button", "Estimate")
	p.See(".estimate", "6 items")
	shoot(p, "study-form")

	p.Click("button.run", "Run")
	p.See(".regression", "The code of locker")
	p.Locate(".regression", "", 0.5, 0.5)
	shoot(p, "regressions")

	p.expected = append(p.expected, "models/facts", "status of") // the hub is out of reach
	p.Click("button", "Choose…")
	p.See("dialog li", "parameters")
	shoot(p, "models")
}

func TestTheExampleTuningLeadsToAStudy(t *testing.T) {
	_, p := openNotebook(t, "# Tuning\n")
	p.Click(".between button", "+ Tuning")
	p.Click("button.run", "Run")
	p.See(`[data-figure="held-out"]`, "tuned: ")
	p.Click("button", "Settings")
	shoot(p, "tuning")
	p.Click("button", "Confirm it in a study")
	p.See(".cell-title", "Study")
}
