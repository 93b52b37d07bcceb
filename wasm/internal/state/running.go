package state

import (
	"encoding/json"
	"slices"
	"time"

	"kvlab/engine/experiment"
	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/replay"
)

// replayAfter lets the selection rest before a replay is queued for it.
const replayAfter = 400 * time.Millisecond

// Run runs a cell, or closes the editor of prose.
func (a *App) Run(c *Cell) {
	a.Doc.typing = fieldOf{} // what is typed after a run is another step of undo
	switch {
	case a.Doc.ReadOnly || c.Running():
	case c.Kind == notebooks.Prose:
		a.FinishProse(c)
	case c.Kind == notebooks.Study && c.Err() == nil:
		c.dropEstimate()
		a.start(c, protocol.Request{Type: protocol.TypeStudy, Study: c.studyText()})
	case c.Spec != nil:
		c.dropEstimate()
		a.start(c, protocol.Request{Type: protocol.TypeRun, Spec: c.Spec})
	default:
		c.Open = true
		a.host.Focus(c.FaultID())
	}
}

// CanEstimate reports whether the cell is a study or a sound experiment.
func (c *Cell) CanEstimate() bool {
	return c.Spec != nil || c.Kind == notebooks.Study && !c.IsTuning()
}

// Estimate asks what a cell would cost, without running it.
func (a *App) Estimate(c *Cell) {
	c.dropEstimate()
	request := protocol.Request{Type: protocol.TypeRun, Spec: c.Spec, DryRun: true}
	if c.Kind == notebooks.Study {
		request.Type, request.Study = protocol.TypeStudy, c.studyText()
	}
	c.Estimate = replay.Start(a.Client, request, nil, func() {})
}

func (c *Cell) dropEstimate() {
	if c.Estimate != nil {
		c.Estimate.Task.Cancel()
		c.Estimate = nil
	}
}

func (c *Cell) studyText() json.RawMessage {
	text, _ := json.Marshal(c.Source + "\n") // a string always encodes
	return text
}

// RunAll runs, one after another, the cells that lack a whole and current result.
func (a *App) RunAll() {
	a.Doc.waiting = slices.DeleteFunc(a.Doc.Runnable(), func(c *Cell) bool { return c.Link() != "" && c.Run.Problem == nil })
	if len(a.Doc.waiting) == 0 {
		a.Notify("Every result is up to date.")
	}
	a.runNext(a.Doc)
}

func (a *App) runNext(d *Doc) {
	for len(d.waiting) > 0 && !slices.ContainsFunc(d.Cells, (*Cell).Running) {
		c := d.waiting[0]
		d.waiting = d.waiting[1:]
		if slices.Contains(d.Cells, c) {
			a.Run(c)
		}
	}
}

// Cancel stops all that a cell waits for, and the rest of RunAll.
func (a *App) Cancel(c *Cell) {
	c.dropEstimate()
	if c.Running() {
		a.Doc.waiting = nil
		c.Job.Task.Cancel()
	}
	if c.Run != nil {
		c.Run.Replay.Cancel()
		c.Run.Verify.Cancel()
	}
}

func (a *App) start(c *Cell, request protocol.Request) {
	d, ranDigest := a.Doc, c.digest
	if request.Type != protocol.TypeFollow {
		c.cursor = replay.NewCursor()
	}
	var job *replay.Run
	job = replay.Start(a.Client, request, c.Spec, func() {
		switch {
		case c.Run != job && (len(job.Series) > 0 || job.Report != nil):
			c.adopt(job, ranDigest)
			a.downloaded(c.Check.Model)
			a.rememberResults()
		case job.Task.Progress.Phase == "download" && d.Name == notebooks.Tour:
			a.showRecording(c, (*replay.Run).TogglePlay)
		}
		if !job.Running() {
			if c.Kind == notebooks.Study {
				c.Check.Stopped = nil
				a.checkAgain(c)
			}
			a.runNext(d)
		}
	})
	job.ID, c.Job = request.Experiment, job
}

func (a *App) downloaded(model string) {
	for _, c := range a.Doc.Cells {
		c.Check.Download = c.Check.Download && c.Check.Model != model
	}
}

// CanReplay reports whether the server can be asked for finer detail of the cell's result.
func (a *App) CanReplay(c *Cell) bool {
	return a.CanRun() && !c.Recorded && c.Run.State == protocol.StateDone
}

// Select chooses a token. In the user's own notebook it also fetches the token's life.
func (a *App) Select(c *Cell, lane, position int) {
	run := c.Run
	run.Select(lane, position)
	a.Doc.Active = c
	watch := run.Watch()
	run.Replay.Cancel()
	if watch.Position == replay.None || !run.WasFed(run.Lanes[run.At().Lane], watch.Position) || a.Doc.ReadOnly || c.Check.Download {
		return
	}
	a.host.After(replayAfter, func() {
		if c.Run == run && a.CanReplay(c) && run.Watch() == watch && !run.Replayed(watch) {
			run.StartReplay(a.Client)
		}
	})
}

// Verify runs a result's spec again and compares.
func (a *App) Verify(c *Cell) {
	a.whenSignedIn(func() { c.Run.StartVerify(a.Client) })
}

// OpenExperiment adds a spec below a cell, and runs it.
func (a *App) OpenExperiment(below *Cell, spec experiment.Spec) {
	if c := a.Add(a.Doc.After(below), notebooks.Experiment, encode(spec)); c != nil {
		c.Open = false
		a.host.Focus(c.ID)
		a.Run(c)
	}
}
