//go:build !js

package view

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"kvlab/internal/testserver"
	"kvlab/notebooks"
	"kvlab/server"
	"kvlab/wasm/internal/testhost"
	"kvlab/wasm/internal/ui"
)

func thinker(thought, said, answer string) string {
	return fmt.Sprintf("{prompt: What is six times seven, raw: true, reply: %q, answer: %s, budget: 16, policies: [full, 'streaming:sinks=4']}", "<think>"+thought+"</think>"+said, answer)
}

func TestThinkingFoldsAndOnlyWhatFollowsIsJudged(t *testing.T) {
	s := ran(t, thinker("Perhaps 41.", "It is 42.0", "42"))
	s.see("span.judged.right", "Right: 42.0")
	s.see("div.answer", "26 thinking")
	if got := textOf(s.see("div.pane.output", "")); got != "<think> … </think>It is 42.0" {
		t.Errorf("the folded text is %q", got)
	}
	s.click("button", "Show thinking")
	s.see("div.pane.output", "<think>Perhaps 41.</think>It is")
	var bands []string
	for _, row := range s.savedRows("strips") {
		bands = append(bands, row["what"]+" "+row["first step"]+"-"+row["last step"])
	}
	if want := "reply 0-35, thinking 7-25, reply 0-35, thinking 7-25, eviction 0-35"; strings.Join(bands, ", ") != want {
		t.Errorf("the strips have %v", bands)
	}
	ran(t, thinker("Perhaps 41.", "It is 42.", "41")).see("span.judged.wrong", "Wrong: 42")
	show(t, "experiment", thinker("", "", "many, scorer: number")).see("div.notice.error", "is not one number")
}

func TestAStripMarksTheDivergenceAndTheLoop(t *testing.T) {
	s := showOn(t, trial{model: filepath.Join(testserver.Model(), "..", "qwen2"),
		source: "{prompt: hello there, raw: true, max_tokens: 130, ignore_eos: true, budget: 2, policies: [full, 'streaming:sinks=0']}"})
	lane := s.only().Run.Result.Lanes[1]
	if lane.LoopAt == nil || lane.FirstDivergence == nil {
		t.Fatalf("the lane must loop and diverge, and wrote %q", lane.Text)
	}
	starts := map[string]string{}
	for _, row := range s.savedRows("strips") {
		if row["lane"] == lane.Label {
			starts[row["what"]] = row["first step"]
		}
	}
	if starts["loop"] != strconv.Itoa(*lane.LoopAt) || starts["divergence"] != strconv.Itoa(*lane.FirstDivergence) {
		t.Errorf("the bands start at %v", starts)
	}
	s.see("div.answer", fmt.Sprint("130 tokens · cut off · loops from step ", *lane.LoopAt))
}

func TestLanesScrollTogether(t *testing.T) {
	s := ran(t, thinker(strings.Repeat("a\n", 30), "42", "42"))
	s.click("button", "Show thinking")
	fire(s.see("div.pane.output", "a\na"), "scroll", ui.Event{ScrollTop: 100})
	s.host.Until("the other lane follows", func() bool { return attribute(all(s.root, "div.pane.output", "")[1], ui.ScrollTop) == "100" })
}

func TestATokenShowsWhatItAttendedToAndWhatWasLost(t *testing.T) {
	const step = 9
	tr := trial{source: thinker("Perhaps 41.", "42", "42"), model: testserver.Model()}
	want, s := tr.truth(t).steps[step], showOn(t, tr)
	position := want.Lanes[1].Position
	s.app.Select(s.only(), 1, position)
	rows, attention := all(s.see("ol.focus", ""), "button", ""), want.Trace.Attention
	ranked := slices.Sorted(slices.Values(attention))
	slices.Reverse(ranked)
	for rank, row := range rows {
		at, _ := strconv.Atoi(attribute(row, "data-position"))
		// Before the step, the lane held its 4 sinks and the 12 positions below the query's.
		lost := at >= 4 && at < position-1-12
		if attention[at] != ranked[rank] || strings.HasSuffix(textOf(row), "lost") != lost {
			t.Errorf("row %d is %q, for position %d with attention %v", rank, textOf(row), at, attention[at])
		}
	}
	if len(rows) != focusRows {
		t.Errorf("there are %d rows", len(rows))
	}
}

func TestTheFullCacheCanReadALanesOwnText(t *testing.T) {
	s := ran(t, testserver.Story)
	lane := s.only().Run.Result.Lanes[2]
	s.app.Select(s.only(), 2, s.only().Run.Series[*lane.FirstDivergence+1].Lanes[2].Position)
	s.click("button", "Run the full cache on this text")
	added := s.app.Doc.Runnable()[1]
	s.host.Until("it has run", func() bool { return added.Run != nil && added.Run.Result != nil })
	if got := added.Run.Result.Lanes; got[0].Text != lane.Text || got[1].KeptDigest != lane.KeptDigest {
		t.Errorf("the full cache read %q, and the lane wrote %q", got[0].Text, lane.Text)
	}
}

func TestANotebookOpensOnItsRecording(t *testing.T) {
	notebooks.Recordings["test.md"] = notebooks.Recordings[notebooks.Tour]
	t.Cleanup(func() { delete(notebooks.Recordings, "test.md") })
	tour, _ := fs.ReadFile(notebooks.Shipped(), notebooks.Tour)
	lab := testserver.Start(t, server.Options{})
	lab.Write("test.md", strings.ReplaceAll(string(tour), "max_tokens: 24", "max_tokens: 25"))
	s := showAt(t, testhost.New(t, lab.URL, "#notebook=test.md"))
	s.see("div.notice.recorded", "This is a recording of HuggingFaceTB/SmolLM2")
	if cells := s.app.Doc.Runnable(); cells[0].Run != nil || cells[1].Run != nil || len(cells[2].Run.Spec.Sweep) == 0 {
		t.Error("a cell shows a recording of other settings")
	}
}
