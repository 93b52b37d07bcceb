package web_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"kvlab/internal/testserver"
	"kvlab/server"
	"kvlab/web/internal/tab"
)

func TestFromNewNotebookToExport(t *testing.T) {
	want := kvlabRun(t, testserver.Story)
	s := testserver.Start(t, server.Options{})
	p := open(t, s.URL)
	p.See("h1", "forget")

	t.Log("new notebook, edit")
	p.Click(".bar button", "Notebooks")
	p.Click("dialog button", "New notebook")
	p.See("h1", "Untitled")
	p.Click(".tabs button", "YAML")
	p.Fill(".code textarea", strings.Replace(testserver.Story, "budget", "budgit", 1))
	p.See(".status .error", `Line 5: Unknown key "budgit"`)
	p.Fill(".code textarea", strings.Replace(testserver.Story, "24", "20000", 1))
	p.Click(".tabs button", "Form")
	p.See(".form", "")

	t.Log("run, cancel")
	s.Hold(6)
	p.Click(".cell-head button", "Run")
	p.See(".pane.output .token", "")
	p.Click(".cell-head button", "Cancel")
	p.See(".progress", "Cancelling")
	s.Resume()
	p.See(".status", "This run was stopped after")

	t.Log("edit in the form, run to the end")
	p.Fill(`[name="max_tokens"]`, "24")
	p.See(".badge", "Stale")
	p.Click(".cell-head button", "Run")
	p.finished()
	p.shows(want)
	p.See(".prompt .gone", "")
	p.See(`[data-figure="kl"] svg path`, "")

	t.Log("scrub")
	p.Do(chromedp.MouseClickXY(p.Locate(`.scrubber [type="range"]`, "", 0.002, 0.5)))
	p.See(".scrubber", "Step 0 of 23")
	p.Until(`document.querySelector(".pane.output").querySelectorAll(".token").length == 1`)

	t.Log("diagnose, pin and rerun")
	p.Click("button.why", "")
	p.See(".scrubber", fmt.Sprintf("Step %d of 23", *want.Lanes[1].FirstDivergence))
	p.See(".drawer .odds", "%")
	p.See(".prompt .cause", "")
	p.Click(".drawer button", "Pin and rerun")
	p.See(".pin-answer", "in the control")
	p.Locate(".cell:last-child .lane", "random", 0.5, 0.5)
	p.See(".prompt .pinned", "")
	shootAt(p, "pin", ".pin-answer")
	p.Click(".cell.experiment:not(:last-child) .cell-head button", "Delete") // the trial goes on alone
	p.Until(`document.querySelectorAll(".chip").length == 4`)

	t.Log("a token's life in one head, after a reload")
	p.Fill(`.scrubber [name="position"]`, "20")
	p.See(`[data-figure="token-score"]`, "")
	p.Do(chromedp.MouseClickXY(p.Locate(`[data-figure="heads"] canvas`, "", 0.75, 0.25)))
	p.Do(chromedp.MouseClickXY(p.Locate(`.scrubber [type="range"]`, "", 0.52, 0.5)))
	p.Until(`location.hash.includes("step=12")`)
	p.See(".saved", "Saved")
	if text := s.Read("untitled.md"); !strings.Contains(text, "pin") {
		t.Errorf("the file lacks the pinned lane:\n%s", text)
	}
	s.Hold(0) // nothing may run from here on
	p.Do(chromedp.Reload())
	samePlace := func(p *page) {
		t.Helper()
		p.See(".scrubber", "Step 12 of 23")
		p.See(".drawer h2", "The life of")
		p.See(".prompt .gone", "")
		if got := fmt.Sprint(p.count(".chip"), " lanes at ", p.value(`[name="layer"]`), p.value(`[name="head"]`), p.value(`[name="position"]`)); got != "4 lanes at 1020" {
			t.Errorf("shows %s, want layer 1, head 0 and token 20", got)
		}
	}
	samePlace(p)

	t.Log("share")
	p.Click(".cell-head button", "Share")
	p.See("dialog", "other people cannot open its links")
	p.Click("dialog button", "Create link")
	link := strings.TrimPrefix(p.value("#share-url"), s.URL)
	file := p.download("dialog button", "Export")
	p.Do(chromedp.Navigate("about:blank"))

	t.Log("the link in a fresh profile, after a restart")
	s = s.Restart()
	guest := open(t, s.URL+link)
	samePlace(guest)
	if guest.count("button.run") > 0 {
		t.Error("a link can be run")
	}
	guest.Click(".cell-head button", "Verify")
	guest.See(".verdict", "Verified")
	guest.Click(".bar button", "Fork")
	guest.See(".cell-head button", "Run")
	guest.finished()
	guest.Do(chromedp.Navigate("about:blank"))

	t.Log("the export, with the server stopped")
	s.Stop()
	offline := open(t, "file://"+file)
	samePlace(offline)
	offline.Do(chromedp.MouseClickXY(offline.Locate(`.scrubber [type="range"]`, "", 0.998, 0.5)))
	offline.Until(fmt.Sprintf(`%s.querySelectorAll(".token").length >= 24`, tab.Find(".pane.output", "")))
	if got := offline.text(".pane.output"); got != want.Lanes[0].Text {
		t.Errorf("the export shows %q, want %q", got, want.Lanes[0].Text)
	}
	offline.See(`[data-figure="retention"] canvas`, "")
	offline.See(`[data-figure="kl"] svg path`, "")
}

func TestCutConnectionLosesNoStep(t *testing.T) {
	want := kvlabRun(t, testserver.Story)
	s, p := openNotebook(t, story)
	p.expected = []string{"WebSocket"}
	s.Hold(8)
	p.Click(".cell-head button", "Run")
	p.See(".pane.output .token", "")
	s.Cut()
	s.Hold(8) // these steps pass while nobody listens
	p.Until(`Number(document.querySelector('.scrubber [type="range"]').max) > 9`)
	if sockets := s.Cut(); sockets != 2 {
		t.Errorf("the page opened %d sockets, want 2", sockets)
	}
	s.Resume()
	p.finished()
	p.See(".scrubber", "Step 23 of 23")
	p.shows(want)
	if p.count(".lost") > 0 {
		t.Error("the page still says that the connection is lost")
	}
}
