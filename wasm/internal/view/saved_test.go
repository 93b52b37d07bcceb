//go:build !js

package view

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"kvlab/engine/experiment"
	"kvlab/internal/testserver"
	"kvlab/wasm/internal/testhost"
	"kvlab/wasm/internal/ui"
)

// save presses a figure's button, and returns the one file that it gives.
func (s *screen) save(figure, kind string) (name string, data []byte) {
	s.t.Helper()
	clear(s.host.Downloads)
	fire(all(s.see("figure["+figure+"]", ""), "button", kind)[0], "click", ui.Event{})
	s.host.Until("it is saved", func() bool { return len(s.host.Downloads) > 0 })
	for name, data = range s.host.Downloads {
	}
	return name, data
}

// savedRows gives the rows of a figure's CSV by the names of its columns.
func (s *screen) savedRows(figure string) (rows []map[string]string) {
	s.t.Helper()
	_, data := s.save(figure, "CSV")
	records, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	if err != nil {
		s.t.Fatal(err)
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

func TestRetentionIsSavedExactlyWhateverTheScreen(t *testing.T) {
	// The prompt has more positions than the screen has pixels.
	s := ran(t, fmt.Sprintf("{prompt: %q, raw: true, max_tokens: 3, ignore_eos: true, budget: 8, policies: [full, 'streaming:sinks=4']}", strings.Repeat("x", 900)))
	s.see("figure[retention]", "")
	cells := 0
	for _, row := range s.savedRows("retention") {
		var position, step int
		if _, err := fmt.Sscan(row["position"]+" "+row["step"], &position, &step); err != nil {
			t.Fatal(err)
		}
		held := row["map"] == "full" || position < 4 || position >= 896+step
		cells++
		if row["value"] != map[bool]string{false: "0", true: "1"}[held] || row["heads"] != "all 4 heads" {
			t.Fatalf("wrong row %v", row)
		}
	}
	if cells != 2*(900+901+902) {
		t.Errorf("there are %d cells", cells)
	}
}

func TestASavedFigureStandsAlone(t *testing.T) {
	const prompt = "+ =1\t-\n'@x\"é"
	s := ran(t, fmt.Sprintf("{prompt: %q, raw: true, max_tokens: 4, ignore_eos: true, shadow: true, budget: 8, policies: [h2o]}", prompt))
	s.enter("select[layer]", "1")
	s.enter("input[Step]", "2")
	s.see("figcaption", "by step 2")
	name, svg := s.save("texts", "SVG")
	if name != "test-experiment1-texts-layer1-step2.svg" || !bytes.Contains(svg, []byte("llama, the heads of layer 1, at step 2")) {
		t.Errorf("%s starts with %.600s", name, svg)
	}
	joined := ""
	for _, row := range s.savedRows("texts") {
		var piece string
		if err := json.Unmarshal([]byte(row["text as JSON"]), &piece); err != nil {
			t.Fatal(err)
		}
		if row["step"] == "" {
			joined += piece
		}
	}
	if joined != prompt {
		t.Errorf("the saved tokens join to %q", joined)
	}
}

func TestTheSavedSummaryCompilesAndFits(t *testing.T) {
	s := ran(t, strings.Replace(testserver.Story, "[full, h2o, streaming]", `[full, {name: h2o, label: "α ≥ 0.5 & a_long #name, 好"}, "lazy:window=8"]`, 1))
	_, tex := s.save("summary", "LaTeX")
	if !bytes.Contains(tex, []byte(`$\alpha$ $\geq$`)) || !bytes.Contains(tex, []byte("(KiB)")) || bytes.Contains(tex, []byte(" KiB")) {
		t.Errorf("the table is %s", tex)
	}
	if _, err := exec.LookPath("pdflatex"); err != nil {
		t.Skip("pdflatex is not installed")
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "paper.tex"), fmt.Appendf(nil, "\\documentclass{article}\\begin{document}\n%s\\end{document}\n", tex), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex")
	cmd.Dir = dir
	if log, err := cmd.CombinedOutput(); err != nil || bytes.Contains(log, []byte("Overfull")) {
		t.Errorf("%v:\n%s\n%s", err, log, tex)
	}
}

func TestASweepIsSharedAndExportedAsItIsShown(t *testing.T) {
	source := strings.Replace(testserver.Story, "budget: 40", "sweep: [40, 60]", 1)
	s := ran(t, strings.Replace(source, "[full, h2o, streaming]", "[{name: h2o, label: mine}, streaming]", 1))
	s.click("button.chip", "streaming budget=40")
	s.click("button.chip", "streaming budget=60")
	s.enter("input[Step]", "5")
	if rows := s.savedRows("sweep"); len(rows) != 2 || rows[0]["series"] != "mine" {
		t.Errorf("with two lanes on show, the sweep has %v", rows)
	}
	if len(all(s.root, "span.note", "same text")) > 0 {
		t.Error("a lane that diverged from the hidden full cache has the same text")
	}

	s.app.Share(s.only())
	s.click("button", "Create link")
	link := attribute(s.see("input[share-url]", ""), ui.Value)
	clear(s.host.Downloads)
	s.app.Export()
	s.host.Until("the export is answered", func() bool { return !s.app.Sharing.Exporting })

	offline := testhost.New(t, s.host.URL, "")
	place := link[strings.Index(link, "#")+1:]
	s.host.Fetch("GET", "api/v1/links/"+s.app.Links[0].ID+"/bundle?place="+url.QueryEscape(place), nil, func(_ int, data []byte) { offline.Exported = data })
	s.host.Until("the bundle has come", func() bool { return offline.Exported != nil })
	for _, host := range []*testhost.Host{testhost.New(t, s.host.URL, strings.TrimPrefix(link, s.host.URL)), offline} {
		guest := showAt(t, host)
		guest.see("span.step", "Step 5 of")
		if shown := guest.only().Run.Shown(); len(shown) != 2 || shown[1].Label != "mine budget=60" {
			t.Errorf("%d lanes are on show", len(shown))
		}
	}
}

func TestTheLastTokenOfACutOffReplyHasAState(t *testing.T) {
	s := ran(t, testserver.Story)
	s.enter("input[position]", fmt.Sprint(s.only().Run.Series[23].Lanes[0].Position))
	s.see("aside.drawer", "was never fed")
	s.host.Pass(time.Second)
	if strings.Contains(strings.Join(s.host.Sent, ""), `"replay"`) || len(all(s.root, "div.notice.error", "")) > 0 {
		t.Errorf("the page sent %v", s.host.Sent)
	}
}

func TestAPinIsJudgedByItsControl(t *testing.T) {
	lane := func(kl float64, divergence *int) experiment.LaneResult {
		return experiment.LaneResult{Shadow: &experiment.ShadowMeans{KL: kl}, FirstDivergence: divergence}
	}
	for kls, want := range map[[3]float64]string{
		{1, 0.1, 1}: "The pin helped. Mean KL is 0.1 with it, 1 without, and 1 in the control. The text equals the full cache's with it, first differs at step 5 without",
		{1, 0.7, 1}: "a little", {1, 0.1, 0.1}: "no more than", {1, 0.95, 1}: "did not help",
	} {
		if got := pinWords(lane(kls[0], new(5)), lane(kls[1], nil), lane(kls[2], new(5))); !strings.Contains(got, want) {
			t.Errorf("%v gives %q", kls, got)
		}
	}
}
