//go:build !js

package state

import (
	"slices"
	"strings"
	"testing"
	"time"

	"kvlab/engine/experiment"
	"kvlab/internal/testserver"
	"kvlab/server/protocol"
)

// run runs the first experiment to its end.
func (v *visit) run() *Cell {
	v.t.Helper()
	c := v.Doc.Runnable()[0]
	v.Run(c)
	v.host.Until("the run ends", func() bool { return !c.Running() })
	if c.Run == nil || c.Run.Result == nil {
		v.t.Fatalf("the run failed: %+v", c.Job.Problem)
	}
	return c
}

func (v *visit) result() *Cell {
	v.t.Helper()
	c := v.Doc.Runnable()[0]
	v.host.Until("the result shows", func() bool { return c.Run != nil })
	return c
}

func TestOnlyAChangeOfMeaningIsStale(t *testing.T) {
	v := serve(t, story)
	c := v.run()
	v.Edit(c, "# a comment\n"+testserver.Story)
	if c.Stale() {
		t.Error("a comment makes the cell stale")
	}
	v.Edit(c, testserver.Story+"\nraw: true")
	if !c.Stale() || c.Link() != "" {
		t.Error("another setting leaves the result current")
	}
	v.saved()
	if again := v.open("#notebook=test.md"); !again.result().Stale() {
		t.Error("after a reload, the old result passes for current")
	}
	v.Undo()
	if c.Stale() {
		t.Error("undo leaves the cell stale")
	}
}

func TestResultsComeBackWithoutRunning(t *testing.T) {
	v := serve(t, story)
	first := v.run().Run
	v.host = nil // another browser
	again := v.open("#notebook=test.md")
	second := again.result().Run
	for i, lane := range first.Lanes {
		if !slices.Equal(lane.Tokens, second.Lanes[i].Tokens) || lane.Diverged != second.Lanes[i].Diverged {
			t.Errorf("lane %s differs", lane.Label)
		}
	}
	if len(again.host.Sent) > 0 {
		t.Errorf("sent %s", again.host.Sent)
	}
}

func TestReloadJoinsARunUnderWay(t *testing.T) {
	v := serve(t, story)
	v.server.Hold(6)
	v.Run(v.Doc.Cells[1])
	v.result()
	again := v.open("#notebook=test.md")
	c := again.result()
	v.server.Resume()
	again.host.Until("the run ends", func() bool { return !c.Running() })
	if len(c.Run.Series) != 24 || c.Run.Problem != nil {
		t.Errorf("got %d steps and %v", len(c.Run.Series), c.Run.Problem)
	}
}

func TestLostConnectionIsToldAndMended(t *testing.T) {
	v := serve(t, story)
	v.server.Hold(6)
	v.Run(v.Doc.Cells[1])
	c := v.result()
	v.host.Down = true
	v.server.Cut()
	v.host.Until("the loss is told", func() bool { return v.Client.Lost })
	v.server.Resume()
	v.host.Pass(10 * time.Second)
	v.host.Down = false
	v.host.Until("the run ends", func() bool { return !c.Running() })
	for i, lane := range c.Run.Lanes {
		text := ""
		for _, token := range lane.Tokens {
			text += token.Text
		}
		if len(lane.Tokens) != 24 || text != c.Run.Result.Lanes[i].Text || v.Client.Lost {
			t.Errorf("%s has %d tokens: %q", lane.Label, len(lane.Tokens), text)
		}
	}
}

func TestRunAllPassesBrokenCells(t *testing.T) {
	v := serve(t, testserver.Block("experiment", "prompt: a\nbudgit: 3")+testserver.Block("experiment", "{prompt: a, budget: 2, policies: [{name: streaming, sinks: 4}]}")+story)
	v.RunAll()
	cells := v.Doc.Runnable()
	v.host.Until("the last has run", func() bool { return cells[2].Run != nil && cells[2].Run.Result != nil })
	if p := cells[0].Check.Problem; p == nil || p.Line != 2 || !strings.Contains(p.Message, "budget") {
		t.Errorf("the misspelt key gives %+v", p)
	}
	if cells[1].Run != nil || cells[1].Check.Problem == nil && cells[1].Job.Problem == nil {
		t.Error("the impossible budget gives no problem")
	}
}

func TestPinAndRerunLeavesTheUsersTextAlone(t *testing.T) {
	source := strings.NewReplacer("budget: 40", "sweep: [40, 60] # mine", "streaming]", "truncate]").Replace(testserver.Story)
	v := serve(t, testserver.Block("experiment", source))
	c := v.run()
	span := c.Run.Result.Lanes[1].Diagnosis.Spans[0]
	edited := source + "\nseed: ["
	v.Type(c, edited)
	for range 3 {
		cells := len(v.Doc.Cells)
		v.PinAndRerun(c, 1, span)
		v.host.Until("the trial ends", func() bool { return len(v.Doc.Cells) > cells && !v.Doc.Cells[1].Running() })
	}
	trial := v.Doc.Cells[1].Run
	pinned := func(lane int) (n int) {
		for _, p := range trial.Lanes[lane].Pinned {
			n += p[1] - p[0]
		}
		return n
	}
	if lanes := trial.Shown(); len(lanes) != 4 || lanes[2].Pinned[0] != [2]int{span.Start, span.End} || pinned(2) != pinned(3) || lanes[3].Budget != 40 {
		t.Errorf("lanes are %+v", trial.Plan.Lanes)
	}

	v.PinAndRerun(c, 3, span)
	v.host.Until("a pin on truncate is refused", func() bool { return v.Notice != nil && strings.Contains(v.Notice.Text, "cannot be pinned") })
	if c.Source != edited || len(v.Doc.Cells) != 4 {
		t.Errorf("of %d cells, the first is %q", len(v.Doc.Cells), c.Source)
	}
}

func TestLinkWithSpecStartsNothing(t *testing.T) {
	v := serve(t, story)
	v.Share(v.Doc.Cells[1])
	guest := (&visit{server: v.server, t: t}).open(strings.TrimPrefix(v.Sharing.SpecURL, v.server.URL))
	guest.host.Pass(5 * time.Second)
	if c := guest.Doc.Runnable()[0]; c.Source != testserver.Story || c.Job != nil || len(guest.host.Sent) > 0 || guest.Doc.Name != "" {
		t.Errorf("the link shows %q as %q, and sent %s", c.Source, guest.Doc.Name, guest.host.Sent)
	}
	for packed, want := range map[string]string{
		PackSpec(testserver.Story)[:40]: "cut short", "2.abc": "newer",
		PackSpec(strings.Repeat("a", experiment.MaxSpecBytes+1)): "larger than the limit",
	} {
		if p := v.open("#spec=" + packed).Problem; p == nil || !strings.Contains(p.Message, want) {
			t.Errorf("got %v, want %q", p, want)
		}
	}
}

func TestSharedNotebookOpensAtItsPlaceUntilRevoked(t *testing.T) {
	v := serve(t, story)
	c := v.run()
	c.Run.Seek(7)
	c.Run.MoveLayer(2)
	v.Share(nil)
	v.MakeLink()
	v.host.Until("the link is made", func() bool { return len(v.Links) > 0 })
	address := strings.TrimPrefix(v.SharedURL(v.Links[0].ID), v.server.URL)
	guest := v.open(address)
	if got := guest.result().Run.At(); got != c.Run.At() || !guest.Doc.ReadOnly || guest.Doc.Title != "A story" {
		t.Errorf("the link opens %q at %+v", guest.Doc.Title, got)
	}
	guest.Run(guest.Doc.Cells[1])
	if guest.Doc.Cells[1].Running() {
		t.Error("a link runs")
	}
	v.Revoke(v.Links[0].ID)
	if p := v.open(address).Problem; p == nil || p.Code != protocol.CodeNotFound {
		t.Errorf("a revoked link gives %v", p)
	}
}
