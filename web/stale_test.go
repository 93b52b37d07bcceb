package web_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"

	"kvlab/internal/testserver"
	"kvlab/server"
)

func TestAStudyFollowsItsFileItsLimitsAndACrash(t *testing.T) {
	const study = "tasks: [items.csv]\nmax_tokens: 4\npolicies: [streaming]\nbudgets: [16]\nlatency_items: 0"
	folder := t.TempDir()
	writeItems := func(count int) {
		rows := "question,answer\n"
		for i := range count {
			rows += fmt.Sprintf("The code of locker %d is %d. What is it?,%[2]d\n", i, 1000+i)
		}
		if err := os.WriteFile(filepath.Join(folder, "items.csv"), []byte(rows), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	writeItems(3)
	s := testserver.Start(t, server.Options{Folders: []string{folder}})
	s.Write("test.md", testserver.Block("study", study))
	p := open(t, s.URL+"#notebook=test.md")
	p.Click("button.run", "Run")
	p.See(".report", "3 items")

	t.Log("the file is replaced")
	writeItems(5)
	p.Do(chromedp.Reload())
	p.See(".badge.stale", "")
	p.See(".status", "A file that this cell reads has changed")

	t.Log("the first bytes are saved again, and the cell gains a comment")
	writeItems(3)
	s.Write("test.md", testserver.Block("study", "# A comment\n"+study))
	p.Do(chromedp.Reload())
	p.See(".results:not(.stale) .report", "3 items")
	if p.count(".badge.stale, .badge.exploratory") > 0 {
		t.Errorf("the cell is headed %q", p.text(".cell-title"))
	}

	t.Log("the server dies with three of five items saved")
	writeItems(5)
	s.Hold(0)
	p.Click("button.run", "Run")
	p.See(".progress", "3 of 5 items")
	p.See(".interim", "Over the 3 runs")
	shootAt(p, "interim", ".status")
	// A copy of the data in mid-run is what a killed server leaves behind.
	crashed := t.TempDir()
	if err := os.CopyFS(crashed, os.DirFS(s.Options.Data)); err != nil {
		t.Fatal(err)
	}
	p = open(t, testserver.Start(t, server.Options{Data: crashed, Folders: []string{folder}}).URL+"#notebook=test.md")
	p.See(".stopped", "Stopped at 3 of 5")
	shootAt(p, "stopped", ".status")
	p.Click(".stopped button", "Resume")
	p.See(".report", "5 items")
	p.Until(`!document.querySelector(".stopped, .progress")`)

	t.Log("the limits change after a report")
	p.Fill(`[name="risk"]`, "0.3")
	p.See(".badge.stale", "")
	p.Click("button.run", "Run")
	p.See(".cell:not(:has(.badge.stale)) .badge.exploratory", "(exploratory)")
	shootAt(p, "exploratory", ".cell-head")
}
