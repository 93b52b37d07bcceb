package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/notebooks"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/prose"
	"kvlab/wasm/internal/state"
	"kvlab/wasm/internal/ui"
)

var kindNames = map[notebooks.Kind]string{notebooks.Prose: "Prose", notebooks.Experiment: "Experiment", notebooks.Study: "Study"}

func (p *Page) cell(c *state.Cell, number int) *ui.Node {
	d, name := p.app.Doc, fmt.Sprint(kindNames[c.Kind], " ", number)
	if c.IsTuning() {
		name = fmt.Sprint("Tuning ", number)
	}
	common := ui.Group{
		ui.Key(c.ID), attr("id", c.ID), attr("tabindex", "-1"), role("group"), labelled(name), ui.If(d.Active == c, ui.Class("active")),
		ui.On("focusin", func(*ui.Event) { d.Active = c }),
	}
	if c.Kind == notebooks.Prose {
		return el("section.cell", common, p.proseCell(c))
	}
	r := p.resultsOf(c)
	if r != nil && len(c.Run.Series) > 0 {
		common = append(common, ui.On("keydown", func(e *ui.Event) { obey(r.figureCommands(), e) }))
	}
	return el("section.cell.wide", ui.Class(c.Kind), common,
		el("div.panel", p.cellHead(c, name), p.editor(c), p.status(c)), r.build(name),
		ui.If(!d.ReadOnly, el("div.between", p.adders(c))))
}

func (p *Page) proseCell(c *state.Cell) ui.Part {
	type version struct {
		source string
		canRun bool
	}
	a, source := p.app, c.Source
	shown := el("div.prose", &ui.Lazy{Version: version{source, a.CanRun()}, Build: func() *ui.Node { return el("div", prose.Render(source, a.NotebookURL)) }})
	if a.Doc.ReadOnly {
		return shown
	}
	toggle := quiet("Edit", func() { a.EditProse(c) })
	if c.Open {
		toggle = quiet("Done", func() { a.FinishProse(c) })
		shown = el("div.markdown", p.textEditor(c, "Markdown"))
	} else if strings.TrimSpace(source) == "" {
		shown = el("p.note", text("This prose is empty."))
	}
	return ui.Group{
		el("div.sheet", ui.If(!c.Open, ui.On("dblclick", func(*ui.Event) { a.EditProse(c) })), shown),
		el("div.between", el("div.tools", toggle, p.cellTools(c)), p.adders(c)),
	}
}

func (p *Page) cellTools(c *state.Cell) ui.Part {
	a := p.app
	return ui.Group{
		quiet("Up", func() { a.Move(c, -1) }, repeatable), quiet("Down", func() { a.Move(c, 1) }, repeatable),
		quiet("Duplicate", func() { a.Duplicate(c) }), quiet("Delete", func() { a.Delete(c) }),
	}
}

func (p *Page) adders(after *state.Cell) *ui.Node {
	var buttons ui.Group
	for _, kind := range []notebooks.Kind{notebooks.Prose, notebooks.Experiment, notebooks.Study} {
		buttons = append(buttons, quiet("+ "+kindNames[kind], func() { p.add(after, kind) }))
	}
	return el("div.tools", buttons, quiet("+ Tuning", func() { p.addTuning(after) }))
}

func (p *Page) addTuning(after *state.Cell) {
	p.app.Add(p.app.Doc.After(after), notebooks.Study, state.ExampleTuning)
}

func (p *Page) add(after *state.Cell, kind notebooks.Kind) {
	source := map[notebooks.Kind]string{notebooks.Experiment: state.ExampleExperiment, notebooks.Study: state.ExampleStudy}[kind]
	p.app.Add(p.app.Doc.After(after), kind, source)
}

func (p *Page) cellHead(c *state.Cell, name string) *ui.Node {
	a := p.app
	var action *ui.Node
	switch {
	case !a.Doc.ReadOnly && c.Running():
		action = button("Cancel", func() { a.Cancel(c) }, ui.Class("run"))
	case !a.Doc.ReadOnly:
		action = primary("Run", func() { a.Run(c) }, ui.Class("run"))
	}
	canVerify := !a.Offline && c.Link() != "" && c.Run.Result != nil
	return el("div.cell-head", action,
		el("div.cell-title", el("strong", text(name)), ui.If(c.Stale(), el("span.badge.stale", text("Stale"))), p.decision(c), el("span.note", text(p.describe(c)))),
		el("div.tools",
			quiet("Settings", c.ToggleSettings, attr("aria-expanded", fmt.Sprint(c.Open))),
			ui.If(c.CanEstimate() && !a.Doc.ReadOnly, quiet("Estimate", func() { a.Estimate(c) }, ui.If(c.Kind != notebooks.Study, optional),
				attr("title", "What it would cost, without running it"))),
			ui.If(canVerify, quiet("Verify", func() { a.Verify(c) }, attr("title", "Run it again and compare"))),
			ui.If(!a.Doc.ReadOnly, quiet("Share", func() { a.Share(c) }), p.cellTools(c))))
}

// decision gives a study's verdict in short, as the report ends with it, far below.
func (p *Page) decision(c *state.Cell) *ui.Node {
	r := p.resultsOf(c)
	if r == nil || r.run.Report == nil || r.readReport() != nil || r.study.Tuning != nil {
		return nil
	}
	words := "Keep the full cache"
	if r.study.Verdict.Ship {
		words = "Ship " + r.study.Verdict.Arm
	}
	if r.study.Exploratory {
		return el("span.badge.exploratory", attr("title", "The study changed after its items had been looked at"), text(words+" (exploratory)"))
	}
	return el("span.badge", text(words))
}

// describe sums up a cell for when its settings are closed.
func (p *Page) describe(c *state.Cell) string {
	if c.Kind == notebooks.Study && c.Form != nil {
		var policies []string
		for _, policy := range c.Form.Policies() {
			policies = append(policies, cmp.Or(policy.Option("label"), policy.Name()))
		}
		facts := []string{c.Form.Text("name"), strings.Join(policies, ", "), cmp.Or(c.Form.List("budgets"), c.Form.Text("budget"))}
		return strings.Join(slices.DeleteFunc(facts, func(fact string) bool { return fact == "" }), " · ")
	}
	if c.Spec == nil {
		return ""
	}
	model := cmp.Or(c.Spec.Model, c.Check.Model)
	if c.Link() != "" && c.Run.Plan != nil {
		model = c.Run.Plan.Model
	}
	var facts []string
	model = strings.TrimRight(model, "/")
	if model != "" {
		facts = append(facts, model[strings.LastIndexByte(model, '/')+1:])
	}
	facts = append(facts, look.Plural(len(c.Spec.Lanes()), "lane", "lanes"))
	if len(c.Spec.Sweep) > 0 {
		facts = append(facts, look.Plural(len(c.Spec.Sweep), "budget", "budgets"))
	} else if !c.Spec.Budget.IsZero() {
		facts = append(facts, "budget "+c.Spec.Budget.String())
	}
	return strings.Join(append(facts, "up to "+look.Plural(cmp.Or(c.Spec.MaxTokens, experiment.DefaultMaxTokens), "token", "tokens")), " · ")
}

// status says what the cell waits for, or why it has nothing new to show.
func (p *Page) status(c *state.Cell) *ui.Node {
	parts := ui.Group{problemNotice(c.Check.Problem), p.stopped(c)}
	switch job := c.Job; {
	case c.Running() && p.app.Client.Locked:
		parts = append(parts, note("Waiting for you to sign in."))
	case c.Running() && len(job.Series) > 0:
		task := job.Task
		if task.Progress.Phase == "" {
			task.Progress = experiment.Progress{Done: int64(len(job.Series)), Total: int64(job.Plan.MaxSteps)}
		}
		parts = append(parts, progress(&task, "Generating"))
	case c.Running():
		parts = append(parts, progress(&job.Task, "Running"))
	case p.app.Doc.Waiting(c):
		parts = append(parts, note("Waiting for its turn."))
	case c.Loading:
		parts = append(parts, el("p.note", role("status"), text("Fetching the stored result…")))
	case c.Check.Stopped != nil && (job == nil || job.Problem == nil || slices.Contains([]string{protocol.CodeCancelled, protocol.CodeStopping}, job.Problem.Code)):
		// The notice above says it all.
	case job != nil && job.Problem != nil && job.Problem.Code != protocol.CodeCancelled:
		parts = append(parts, ui.If(c.Check.Problem == nil || c.Check.Problem.Message != job.Problem.Message, problemNotice(job.Problem)))
	case c.Run != nil && c.Run.Problem != nil && !c.Stale():
		parts = append(parts, note("This run was stopped after %s.", look.Plural(len(c.Run.Series), "step", "steps")))
	case job != nil && job.Problem != nil:
		parts = append(parts, note("The run was cancelled."))
	case c.FilesChanged():
		parts = append(parts, el("p.note.stale", text("A file that this cell reads has changed since the results below were made. Run the cell to bring them up to date.")))
	case c.Stale():
		parts = append(parts, el("p.note.stale", text("The settings have changed since the results below were made. Run the cell to bring them up to date.")))
	case c.Run == nil && p.app.Doc.ReadOnly:
		parts = append(parts, note("This cell had no result when it was shared."))
	case c.Run == nil && c.Check.Download:
		parts = append(parts, note("Ready. The first run downloads %s.", c.Check.Model))
	}
	return el("div.status", parts, interim(c), estimate(c), p.verdict(c))
}

func (p *Page) verdict(c *state.Cell) ui.Part {
	switch run := c.Run; {
	case run == nil:
		return nil
	case run.Verify.Active():
		return el("div.actions", progress(&run.Verify, "Verifying"), quiet("Cancel", run.Verify.Cancel))
	case run.Verdict == nil:
		return problemNotice(run.Verify.Problem)
	case run.Verdict.Same:
		return notice("verdict", "Verified: a fresh run on "+run.Verdict.Device+" gave the same tokens, probabilities and kept entries.")
	default:
		return notice("warning verdict", "A fresh run on "+run.Verdict.Device+" differs. "+strings.Join(run.Verdict.Differences, " "))
	}
}
