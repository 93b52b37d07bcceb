package view

import (
	"encoding/json"
	"fmt"

	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/sheet"
	"kvlab/wasm/internal/state"
	"kvlab/wasm/internal/ui"
)

// studyStage names the stage of a study or a tuning, and is empty for a study's items.
func studyStage(p experiment.Progress) string {
	names := map[string]string{"items": "", "tuning": "the mean length", "latency": "timing first tokens", "capacity": "measuring capacity"}
	if name, known := names[p.Detail]; known {
		return name
	}
	return p.Detail
}

// stopped offers to go on with a study that was cut short.
func (p *Page) stopped(c *state.Cell) *ui.Node {
	at := c.Check.Stopped
	if at == nil || c.Running() {
		return nil
	}
	words := fmt.Sprintf("Stopped at %s of %s", look.Count(int(at.Done)), look.Count(int(at.Total)))
	if stage := studyStage(*at); stage != "" {
		words += " (" + stage + ")"
	}
	return notice("warning stopped", words+". What has ended is saved.", button("Resume", func() { p.app.Run(c) }))
}

// interim shows a running study's scores so far.
func interim(c *state.Cell) *ui.Node {
	var now report.Interim
	if !c.Running() || json.Unmarshal(c.Job.Task.Interim, &now) != nil {
		return nil
	}
	t := &sheet.Table{Header: []string{"Arm", "Score", "Mean cache", "Worse", "Better"}}
	for _, arm := range now.Arms {
		t.Add(sheet.Text(arm.Label), sheet.Number(arm.Score, look.Percent), sheet.Number(arm.MeanBytes, look.Bytes),
			sheet.Number(float64(arm.Worse), look.Number), sheet.Number(float64(arm.Better), look.Number))
	}
	return el("div.interim", table("Scores so far", t, nil),
		note("Over the %s that ended first, against the full cache. This is no verdict: only the report tests anything.", look.Plural(now.Runs, "run", "runs")))
}
