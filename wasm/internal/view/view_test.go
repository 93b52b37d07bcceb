//go:build !js

package view

import (
	"bytes"
	"encoding/csv"
	"encoding/xml"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"kvlab/internal/testserver"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
	"kvlab/wasm/internal/state"
	"kvlab/wasm/internal/testhost"
	"kvlab/wasm/internal/ui"
)

// heldIn draws a lane's prompt, with # for a token that is kept and . for one that is gone.
func (s *screen) heldIn(lane int) string {
	var b strings.Builder
	for _, token := range all(all(s.root, "div.pane.prompt", "")[lane], "span.token", "") {
		b.WriteString(map[bool]string{true: "#", false: "."}[strings.Contains(token.Class, "kept")])
	}
	return b.String()
}

// The lane keeps 4 sinks and the newest 36 positions, so the picture follows from the step alone.
func (s *screen) wantStreaming(steps ...int) {
	s.t.Helper()
	s.see("span.token.gone", "")
	prompt := len(s.only().Run.Plan.Pieces)
	for _, step := range steps {
		s.enter("input[range]", strconv.Itoa(step))
		want := "####" + strings.Repeat(".", prompt-40+step) + strings.Repeat("#", 36-step)
		s.host.Until(fmt.Sprintf("the prompt is %s", want), func() bool { return s.heldIn(2) == want && s.heldIn(0) == strings.Repeat("#", prompt) })
		if written := all(all(s.root, "div.pane.output", "")[2], "span.token", ""); len(written) != step+1 {
			s.t.Errorf("%d tokens show at step %d", len(written), step)
		}
	}
}

func TestTokensAreStruckAsTheyGoLiveStoredAndOffline(t *testing.T) {
	live := ran(t, testserver.Story)
	live.wantStreaming(23, 0, 9)

	link := live.only().Link()
	showAt(t, testhost.New(t, live.host.URL, "e/"+link+"#layer=1&head=0")).wantStreaming(5, 20)

	offline := testhost.New(t, "", "")
	live.app.Client.Bytes(api.To(protocol.RouteBundle, link), func(data []byte, _ *protocol.Problem) { offline.Exported = data })
	live.host.Until("the bundle comes", func() bool { return offline.Exported != nil })
	offline.Down = true
	s := showAt(t, offline)
	s.wantStreaming(11, 2)
	s.enter("input[position]", "10")
	s.see("aside.drawer", "From 4 of 4 heads, at step 0")
	s.see("aside.drawer", "stored detail only")
}

func TestOnlyTheFirstDivergenceIsBoxedAndExplained(t *testing.T) {
	s := ran(t, testserver.Story)
	s.see("span.token.differs", "")
	lanes := s.only().Run.Result.Lanes
	for i, pane := range all(s.root, "div.pane.output", "") {
		var boxed, want []string
		for _, token := range all(pane, "span.differs", "") {
			boxed = append(boxed, attribute(token, "data-item"))
		}
		if step := lanes[i].FirstDivergence; step != nil {
			want = []string{strconv.Itoa(*step)}
		}
		if !slices.Equal(boxed, want) {
			t.Errorf("%s has the tokens %v boxed, want %v", lanes[i].Label, boxed, want)
		}
	}
	fire(all(s.root, "div.pane.output", "")[2], "click", ui.Event{Item: strconv.Itoa(*lanes[2].FirstDivergence)})
	spans := all(s.see("aside.drawer", "streaming first differs"), "q", "")
	if len(spans) != len(lanes[2].Diagnosis.Spans) || textOf(spans[0]) != strings.TrimSpace(lanes[2].Diagnosis.Spans[0].Text) {
		t.Errorf("%d spans show, of %+v", len(spans), lanes[2].Diagnosis.Spans)
	}
}

func TestLinkToOneCellGivesItsText(t *testing.T) {
	live := ran(t, testserver.Story)
	for _, opens := range []string{"Settings", "Download"} {
		s := showAt(t, testhost.New(t, live.host.URL, "e/"+live.only().Link()))
		s.see("figure[summary]", "")
		s.click("button", opens)
		if !strings.Contains(s.only().Source, "The code is 4711") || s.only().Stale() {
			t.Errorf("after %s the text is %q", opens, s.only().Source)
		}
	}
}

func TestLaneThatEvictedNothingSaysSo(t *testing.T) {
	s := ran(t, "{prompt: Hi, max_tokens: 3, budget: 500, policies: [full, h2o]}")
	s.see("p.holds", "Evicted nothing at a budget of 500")
	s.click("button", "Compare with the full cache")
	s.see("figure[kl]", "KL is")
}

func TestEveryFigureSaves(t *testing.T) {
	s := ran(t, strings.Replace(testserver.Story, "budget: 40", "sweep: [40, 60]\nrecurrence: true", 1))
	s.enter("input[position]", "30")
	s.see("figure[token-score]", "")
	s.host.Until("the maps have come", func() bool { return len(all(s.root, "p.note", "Loading")) == 0 })
	for _, saves := range all(s.root, "span.saves", "") {
		for _, b := range saves.Children {
			fire(b, "click", ui.Event{})
		}
	}
	s.see("div.toast", "Save it as SVG")
	const file = "test-experiment1-"
	s.host.Until("the maps' data have come", func() bool {
		return s.host.Downloads[file+"retention.csv"] != nil && s.host.Downloads[file+"attention.csv"] != nil
	})
	for _, name := range strings.Fields("sweep texts-step23 bytes kl agreement lost retention heads-step23 attention recurrence summary token-attention-position30 token-score-position30") {
		if s.host.Downloads[file+name+".svg"] == nil {
			t.Errorf("the figure %s is missing", name)
		}
	}
	for name, data := range s.host.Downloads {
		switch path.Ext(name) {
		case ".csv":
			if rows, err := csv.NewReader(bytes.NewReader(data)).ReadAll(); err != nil || len(rows) < 2 {
				t.Errorf("%s has %d rows: %v", name, len(rows), err)
			}
		case ".svg":
			if xml.Unmarshal(data, new(struct{})) != nil || !bytes.Contains(data, []byte("#FFFFFF")) {
				t.Errorf("%s is broken, or not on white: %.200s", name, data)
			}
		}
	}
	if svg := string(s.host.Downloads[file+"texts-step23.svg"]); strings.Contains(svg, `spacingAndGlyphs"> `) || !strings.Contains(svg, `spacingAndGlyphs">`) {
		t.Error("a saved token starts with a space, which viewers drop before they stretch it")
	}
	last := s.only().Run.Series[23].Lanes[1]
	if want := fmt.Sprintf(",23,%d,", last.Bytes); !strings.Contains(string(s.host.Downloads[file+"bytes.csv"]), want) {
		t.Errorf("the bytes lack %s", want)
	}
	if tex := string(s.host.Downloads[file+"summary.tex"]); strings.Count(tex, `\tabularnewline`) != 6 || !strings.Contains(tex, `\%`) {
		t.Errorf("the table is %s", tex)
	}
}

func TestFormAndYAMLStayInStep(t *testing.T) {
	s := show(t, "experiment", "# mine\nprompt: Hi\npolicies: [full]")
	s.see("option", "snapkv")
	s.enter("input[budget]", "25%")
	s.click("button", "+ Policy")
	s.enter("select[Policy 2]", "snapkv")
	s.enter("input[window]", "8") // from the policy's own description
	if got, want := s.only().Source, "# mine\nprompt: Hi\npolicies:\n  - full\n  - {name: snapkv, window: 8}\nbudget: 25%"; got != want {
		t.Errorf("the text is %q, want %q", got, want)
	}
	s.click("button", "YAML")
	s.enter("textarea[YAML]", "prompt: Ho\nmax_tokens: many")
	s.see("div.notice.error", "Line 2")
	s.see("div.line.fault", "max_tokens")
	s.click("button", "Form")
	if got := attribute(s.see("textarea[prompt]", ""), ui.Value); got != "Ho" {
		t.Errorf("the form's prompt is %q", got)
	}
}

func TestStudyCellShowsItsReport(t *testing.T) {
	s := show(t, "study", "tasks: [{kind: needle, items: 6, length: 256}]\nmax_tokens: 6\npolicies: [streaming]\nbudgets: [50%, 25%]")
	s.click("button", "Estimate")
	s.see("div.estimate", "6 items")
	s.click("button.run", "Run")
	report := s.see("div.report", "Verdict")
	for _, selector := range []string{"figure[frontier]", "figure[differences]", "table.heat", "li.warning"} {
		if len(all(report, selector, "")) == 0 {
			t.Errorf("the report lacks %s", selector)
		}
	}
	s.see("span.badge", "Keep the full cache")
	s.click("button", "Download the report")
	s.host.Until("it is downloaded", func() bool { return bytes.Contains(s.host.Downloads["test-report.html"], []byte("<html")) })
	showAt(t, testhost.New(t, s.host.URL, "#notebook=test.md")).see("div.report", s.results[s.only()].study.Verdict.Text)
}

func TestRegressionOpensAsAnExperiment(t *testing.T) {
	// Without answers the score is agreement, which a harsh budget ruins on any model.
	s := show(t, "study", "tasks: [{kind: needle, items: 4, length: 256, scorer: agreement_text}]\nmax_tokens: 8\npolicies: [streaming]\nbudgets: [10%]")
	s.click("button.run", "Run")
	s.click("button", "Open as an experiment")
	s.see("figure[summary]", "streaming")
	if got, want := s.app.Doc.Cells[1].Run.Result.Lanes[1].Text, s.results[s.only()].study.Regressions[0].Output; got != want {
		t.Errorf("the experiment writes %q, and the study had %q", got, want)
	}
}

func TestKeysHaveOneMeaningEach(t *testing.T) {
	s := show(t, "experiment", testserver.Story)
	s.see("section.cell", "")
	seen := map[string]string{}
	for _, c := range append(s.commands(), new(results).figureCommands()...) {
		if other, taken := seen[c.keys]; taken && c.keys != "" {
			t.Errorf("%s is both %q and %q", c.keys, other, c.name)
		}
		seen[c.keys] = c.name
	}
	for want, e := range map[string]ui.Event{
		"Mod+Shift+Z": {Key: "z", Mod: true, Shift: true}, "?": {Key: "?", Shift: true}, "Alt+↑": {Key: "ArrowUp", Alt: true},
		"[": {Key: "[", Mod: true, Alt: true}, // AltGr on a German keyboard
	} {
		if got := keyName(&e); got != want || seen[got] == "" {
			t.Errorf("%+v is %q, want %q", e, got, want)
		}
	}
}

func TestPaletteObeysWhatWasTypedSinceTheLastFrame(t *testing.T) {
	s := show(t, "experiment", testserver.Story)
	s.see("section.cell", "")
	s.click("button", "Commands")
	box := s.see("input[combobox]", "")
	fire(box, "input", ui.Event{Value: "help"})
	fire(box, "keydown", ui.Event{Key: "Enter"})
	if s.app.Dialog != state.DialogHelp {
		t.Errorf("the open dialog is %q, want the help", s.app.Dialog)
	}
}
