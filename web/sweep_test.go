package web_test

import (
	"encoding/csv"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"kvlab/internal/testserver"
	"kvlab/web/internal/tab"
)

// savedRows saves a figure as CSV, and gives its rows by the names of their columns.
func (p *page) savedRows(figure string) (rows []map[string]string) {
	p.t.Helper()
	file := p.download(fmt.Sprintf(`[data-figure=%q] .saves button`, figure), "CSV")
	records, err := csv.NewReader(strings.NewReader(read(p.t, file))).ReadAll()
	if err != nil {
		p.t.Fatal(err)
	}
	for _, record := range records[1:] {
		row := map[string]string{}
		for i, name := range records[0] {
			row[name] = record[i]
		}
		rows = append(rows, row)
	}
	return rows
}

func TestASweepWithNoFullLaneIsComparedSharedAndPinned(t *testing.T) {
	sweep := strings.NewReplacer("shadow: true\n", "", "budget: 40", "sweep: [40, 60]", "full, ", "").Replace(testserver.Story)
	s, p := openNotebook(t, testserver.Block("experiment", sweep))
	p.Click("button.run", "Run")
	p.finished()
	p.See(".lane-head", "")
	if p.count("button.why") > 0 || strings.Contains(p.text(".results"), "same text") {
		t.Error("a lane is judged, with no full cache to compare it with")
	}
	p.Click(".absent button", "Compare with the full cache")
	p.See(`.results[data-state="done"] [data-figure="sweep"] svg`, "")

	t.Log("two lanes are on show, and each diverges where the command line says")
	p.Click(".chip", "streaming budget=40")
	p.Click(".chip", "streaming budget=60")
	want := kvlabRun(t, sweep+"\nshadow: true")
	var shown []string
	for _, lane := range want.Lanes {
		if strings.HasPrefix(lane.Label, "h2o") {
			shown = append(shown, lane.Label)
			p.Until(fmt.Sprintf(`/step %d\b/.test(%s?.querySelector(".why")?.textContent)`, *lane.FirstDivergence, tab.Find(".lane-head", lane.Label)))
		}
	}

	t.Log("a link shows those two")
	p.Click(".cell-head button", "Share")
	p.Click("dialog button", "Create link")
	guest := open(t, p.value("#share-url"))
	guest.finished()
	got := tab.Eval[[]string](guest.Tab, `[...document.querySelectorAll('.chip[aria-pressed="true"]')].map(e => e.textContent)`)
	if len(got) != 2 || !slices.Equal(got, shown) {
		t.Errorf("the link shows %q, want %q", got, shown)
	}
	p.Press(kb.Escape)
	p.Until(`!document.querySelector("dialog")`)

	t.Log("a pin leaves the sweep, and an edit that has not been run, as they are")
	edited := "# My comment\n" + strings.Replace(sweep, "max_tokens: 24", "max_tokens: 12", 1)
	p.Click("button.why", "")
	p.Click(".tabs button", "YAML")
	p.Fill(".code textarea", edited)
	p.Click(".drawer button", "Pin and rerun")
	p.See(".pin-answer", "in the control")
	p.Until(`document.querySelectorAll('.cell:last-child .chip[aria-pressed="true"]').length == 4`)
	p.See(".cell:last-child .chip", "mere filler")
	shootAt(p, "sweep-pin", ".pin-answer")
	p.See(".saved", "Saved")
	if file := s.Read("test.md"); !strings.HasPrefix(file, testserver.Block("experiment", edited)) || !strings.Contains(file, "pin") {
		t.Errorf("the file is:\n%s", file)
	}
}

func TestACutOffRunSavesExactFilesAndItsLastTokenHasAState(t *testing.T) {
	const prompt, steps, sinks, budget = 500, 3, 4, 8
	_, p := openNotebook(t, testserver.Block("experiment", fmt.Sprintf(
		"{prompt: %q, raw: true, max_tokens: %d, ignore_eos: true, budget: %d, policies: [full, {name: streaming, sinks: %d, label: α ≥ 1}]}",
		strings.Repeat("x", prompt), steps, budget, sinks)))
	p.Resize(390, 800) // the prompt has more positions than the screen has pixels
	p.Click("button.run", "Run")
	p.finished()

	rows := p.savedRows("retention")
	if want := 2 * (prompt + prompt + 1 + prompt + 2); len(rows) != want {
		t.Errorf("the retention has %d cells, want %d", len(rows), want)
	}
	for _, row := range rows {
		var position, step int
		if _, err := fmt.Sscan(row["position"]+" "+row["step"], &position, &step); err != nil {
			t.Fatal(err)
		}
		held := row["map"] == "full" || position < sinks || position >= prompt+step-(budget-sinks)
		if row["value"] != map[bool]string{false: "0", true: "1"}[held] {
			t.Fatalf("wrong row %v", row)
		}
	}

	// That this table compiles and fits its page is checked in wasm/internal/view.
	file := p.download(`[data-figure="summary"] .saves button`, "LaTeX")
	if tex := read(t, file); filepath.Base(file) != "test-experiment1-summary.tex" || !strings.Contains(tex, `$\alpha$ $\geq$ 1`) || !strings.Contains(tex, "(KiB)") {
		t.Errorf("%s holds:\n%s", file, tex)
	}

	p.Click(fmt.Sprintf(`.lane:nth-child(2) .pane.output [data-item="%d"]`, steps-1), "")
	p.See(".drawer", "was never fed")
	shoot(p, "last-token")
	if p.count(".notice.error") > 0 {
		t.Errorf("the page says %q", p.text(".notice.error"))
	}
}
