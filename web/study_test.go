package web_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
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
	p.Drop(".drop", file)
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

func TestAPlainTextIsStudiedToItsCertificate(t *testing.T) {
	var book strings.Builder
	for i := range 50 {
		fmt.Fprintf(&book, "In the year %d the keeper of lighthouse %d wrote a letter. ", 1800+7*i, i*i)
	}
	file := filepath.Join(t.TempDir(), "book.txt")
	if err := os.WriteFile(file, []byte(book.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	_, p := openNotebook(t, testserver.Block("study", "policies: [streaming]\nbudgets: [50%, 25%]\nlimits: {risk: 0.5, tolerance: 0.9}\nlatency_items: 0"))
	p.Drop(".drop", file)
	p.See(".preview > .error", "set Read as to perplexity")
	shootAt(p, "text-unread", ".task")
	p.choose("task-kind", "perplexity")
	p.Fill(`[name="task-length"]`, "128")
	p.See(".preview", "In the year 1800")
	shootAt(p, "text-read", ".task")

	p.Click("button.run", "Run")
	p.See(`.series:has([data-figure^="loss"] svg) .names`, "streaming 25%")
	shootAt(p, "loss", `[data-figure^="loss"]`)
	certificate := filepath.Base(p.download(".verdict button", "Download the certificate"))
	if command := p.text(".next pre"); !strings.HasSuffix(command, "="+certificate) {
		t.Errorf("the certificate is saved as %s, and the command is %s", certificate, command)
	}
	shootAt(p, "next", ".next")

	p.Click("button", "Uploaded files")
	p.Click("dialog button", "Delete")
	p.Click("dialog button", "Delete for good")
	p.See("dialog", "No file has been uploaded")
}

func TestTheExampleTuningLeadsToAStudy(t *testing.T) {
	_, p := openNotebook(t, "# Tuning\n")
	p.Click(".between button", "+ Tuning")
	p.Click("button.run", "Run")
	p.See(`[data-figure="held-out"]`, "tuned: ")
	shootAt(p, "tuning-form", ".form")
	p.Click("button", "Settings")
	shoot(p, "tuning")
	p.Click("button", "Confirm it in a study")
	p.See(".cell-title", "Study")
}
