package view

import (
	"fmt"
	"slices"
	"strconv"

	"kvlab/wasm/internal/form"
	"kvlab/wasm/internal/ui"
)

// foldedStudyKeys are those of a study's fields that are folded away.
var foldedStudyKeys = []string{"name", "repeats", "temperature", "seed", "thinking_budget"}

// study is the form of a study or a tuning.
func (s settings) study() *ui.Node {
	f := s.cell.Form
	budgets, goal := s.list("Budgets", "budgets", "50%, 25%"), s.limits()
	if s.cell.IsTuning() {
		goal = s.search()
		if !f.Has("budgets") {
			budgets = s.value("Budget", "budget", "128, 25%")
		}
	}
	return el("div.form",
		el("div.input", s.tasks()),
		el("div.options", s.model(),
			el("div.fields", budgets, s.value("Max tokens", "max_tokens", "each task's own")),
			s.policies("Policies, each at every budget"),
			ui.If(f.Has("policy"), note("The key policy is edited as YAML.")),
			goal,
			el("details", ui.If(slices.Contains(foldedStudyKeys, s.fault.Key), attr(ui.Opened, "")), el("summary", el("span", text("Name, repeats and sampling"))),
				el("div.fields", s.value("Name", "name", "after its tasks"), s.value("Repeats", "repeats", "1"), s.value("Temperature", "temperature", "0"),
					s.value("Seed", "seed", "0"), s.value("Thinking budget", "thinking_budget", "none")),
				el("div.flags", s.flag("Compare with the full cache (shadow)", "shadow")))))
}

func (s settings) list(label, key, placeholder string) *ui.Node {
	return field(label, input(s.cell.Form.List(key), placeholder, s.writes((*form.Form).SetList, key), attr("name", key), invalid(s.fault.Key == key)), s.faulty(key))
}

// innerSetter is writes for a key of the mapping under outer.
func (s settings) innerSetter(outer, key string) func(string) {
	return s.writes(func(f *form.Form, _, value string) string { return f.SetInner(outer, key, value) }, outer+" "+key)
}

func (s settings) inner(label, outer, key, placeholder string) *ui.Node {
	return field(label, input(s.cell.Form.Inner(outer, key), placeholder, s.innerSetter(outer, key), attr("name", key)))
}

func (s settings) limits() *ui.Node {
	const limits = "limits"
	improve := choice(s.cell.Form.Text("improve"), "mean_bytes", []string{"peak_bytes", "first_token", "throughput"}, s.writes((*form.Form).SetValue, "improve"), attr("name", "improve"))
	return el("fieldset.group", s.faulty(limits), el("legend", text("Limits, to be fixed before the first run")),
		el("div.fields.three",
			s.inner("Risk", limits, "risk", "0.05"), s.inner("Confidence", limits, "confidence", "0.95"), s.inner("Tolerance", limits, "tolerance", "0.1"),
			field("Must improve", improve, s.faulty("improve")), s.inner("Peak cache", limits, "peak_bytes", "any"), s.inner("First token (s)", limits, "first_token_seconds", "any")),
		note("An item is harmed if its score drops by more than the tolerance. The risk is the share of harmed items that an arm may have and still ship."))
}

func (s settings) search() *ui.Node {
	method := choice(s.cell.Form.Inner(form.Tune, "method"), "by the ranges", []string{"grid", "cmaes"}, s.innerSetter(form.Tune, "method"), attr("name", "method"))
	return el("fieldset.group", s.faulty(form.Tune), el("legend", text("Search")),
		el("div.fields.three", field("Method", method), s.inner("Candidates", form.Tune, "candidates", "by the method"), s.inner("Tuning items", form.Tune, "items", "24")),
		note("Give one policy's options as ranges, such as [4, 32]. A policy without a range is a yardstick."))
}

func (s settings) tasks() *ui.Node {
	c := s.cell
	var rows ui.Group
	for i, task := range c.Form.Tasks() {
		remove := quiet("Remove", func() { s.app.Edit(c, c.Form.RemoveTask(i)) }, labelled(fmt.Sprint("Remove task ", i+1)))
		if task.Text("file") == "" {
			rows = append(rows, el("li.task", s.generatedTask(i, task, remove)))
		} else {
			rows = append(rows, el("li.task", s.fileTask(i, task, remove)))
		}
	}
	return el("fieldset.group.tasks", s.faulty(form.Tasks), el("legend", text("Tasks")), el("ul", rows), s.dropZone(),
		el("div.actions", quiet("+ Generated task", func() { s.app.Edit(c, c.Form.AddTask("kind", "needle")) }, repeatable),
			quiet("Uploaded files", func() { s.page.openUploads(c) })))
}

func (s settings) taskSetter(i int, key string) func(string) {
	return s.writes(func(f *form.Form, _, value string) string { return f.SetTask(i, key, value) }, "task "+strconv.Itoa(i)+" "+key)
}

func (s settings) taskValue(i int, task form.Task, label, key, placeholder string) *ui.Node {
	return field(label, input(task.Text(key), placeholder, s.taskSetter(i, key), attr("name", "task-"+key)))
}

// scoring has the fields that tasks of all kinds share.
func (s settings) scoring(i int, task form.Task) ui.Part {
	return ui.Group{
		field("Scorer", choice(task.Text("scorer"), "the task's own", s.app.Info.Scorers, s.taskSetter(i, "scorer"), attr("name", "task-scorer"))),
		field("Question is", choice(task.Text("question"), "as usual", []string{"hidden", "seen"}, s.taskSetter(i, "question"),
			attr("name", "task-question"), attr("title", "Whether eviction runs before the question is read"))),
	}
}

func (s settings) generatedTask(i int, task form.Task, remove ui.Part) ui.Part {
	return ui.Group{
		el("div.heading", el("strong", text(task.Text("kind"))), remove),
		el("div.fields.three", field("Kind", choice(task.Text("kind"), "", s.app.Info.Generators, s.taskSetter(i, "kind"), attr("name", "task-kind"))),
			s.taskValue(i, task, "Items", "items", "default"), s.taskValue(i, task, "Length", "length", "default"), s.scoring(i, task)),
	}
}
