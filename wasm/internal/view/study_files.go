package view

import (
	"path"
	"strconv"
	"strings"

	"kvlab/server/protocol"
	"kvlab/wasm/internal/form"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/state"
	"kvlab/wasm/internal/ui"
)

// itemParts are the parts of an item that the form can give a column to.
var itemParts = []struct{ label, name string }{
	{"Question", "question"}, {"Context", "context"}, {"Answer", "answer"},
	{"Whole prompt", "prompt"}, {"Messages", "messages"}, {"Choices", "choices"},
	{"System prompt", "system"}, {"Id", "id"}, {"Conversation", "group"},
}

// perplexity is the kind of task that takes its file for a text to feed.
const perplexity = "perplexity"

// dropZone is covered by its file input, onto which browsers let a file be dropped.
func (s settings) dropZone() ui.Part {
	c := s.cell
	words := "Drop a CSV, JSON Lines or Parquet file here, or click to pick one"
	if c.Uploading != "" {
		words = "Uploading " + c.Uploading + "…"
	}
	return ui.Group{
		el("label.drop", el("span", role("status"), text(words)),
			el("input", attr("type", "file"), attr("id", c.FocusID()), attr("accept", ".csv,.tsv,.jsonl,.ndjson,.json,.parquet,.txt"),
				ui.On(ui.Upload, func(e *ui.Event) { s.app.Upload(c, e.Name, e.Value) }))),
		problemNotice(c.UploadProblem),
	}
}

func (s settings) fileTask(i int, task form.Task, remove ui.Part) ui.Part {
	heading := el("div.heading", el("strong", text(path.Base(task.Text("file")))), remove)
	preview := s.cell.Preview(i, task)
	if preview == nil {
		return ui.Group{heading, note("Reading the file…")}
	}
	var columns ui.Group
	for _, part := range itemParts {
		set := s.writes(func(f *form.Form, _, column string) string { return f.SetColumn(i, part.name, column) }, "column "+strconv.Itoa(i)+" "+part.name)
		columns = append(columns, field(part.label, choice(task.Column(part.name), "by its name", preview.Columns, set, attr("name", "column-"+part.name))))
	}
	// A field of the other kind stays while it has a value, so that it can be cleared.
	isText := task.Text("kind") == perplexity
	reading := ui.Group{
		ui.If(!isText || task.Text("scorer") != "" || task.Text("question") != "", s.scoring(i, task)),
		ui.If(isText || task.Text("length") != "", s.taskValue(i, task, "Passage length", "length", "512")),
	}
	return ui.Group{
		heading,
		ui.If(len(preview.Columns) > 0, el("div.fields.three", columns[:3]),
			el("details", el("summary", el("span", text("More columns"))), el("div.fields.three", columns[3:]))),
		el("div.fields.three", field("Read as", choice(task.Text("kind"), "a table", []string{perplexity}, s.taskSetter(i, "kind"), attr("name", "task-kind"))),
			s.taskValue(i, task, "Items", "items", "all"), reading),
		previewOf(preview, isText),
	}
}

// previewOf shows a file's first items. The passages of a text are counted without the model's tokenizer.
func previewOf(preview *protocol.Preview, isText bool) *ui.Node {
	pair := func(name, value string) ui.Part {
		return ui.If(value != "", el("dt", text(name)), el("dd", text(value)))
	}
	var notes, items ui.Group
	for _, words := range preview.Notes {
		notes = append(notes, notice("warning", words))
	}
	for _, item := range preview.Items {
		items = append(items, el("dl", pair("Input", item.Input), pair("Question", item.Question), pair("Answer", strings.Join(item.Answers, " or ")), pair("Scorer", item.Scorer)))
	}
	count := look.Plural(preview.Count, "item", "items")
	if preview.More {
		count = "More than " + count
	} else if isText {
		count = "Roughly " + count
	}
	caption := count + ". The first, as they were read:"
	if len(items) == 0 && len(preview.Columns) > 0 {
		var cells ui.Group
		for i, column := range preview.Columns {
			cells = append(cells, pair(column, preview.FirstRow[i]))
		}
		caption, items = "No item could be read. Say above which column is which. The first row has:", ui.Group{el("dl", cells)}
	}
	return el("div.preview", ui.If(len(items) > 0, note("%s", caption), el("div.items", focusable, role("group"), labelled("First items"), items)),
		notes, previewProblem(preview))
}

// previewProblem folds away a long complaint, such as the list of all the names that a column may have.
func previewProblem(preview *protocol.Preview) ui.Part {
	const long = 400 // bytes
	problem := preview.Problem
	if problem == nil || len(problem.Message) < long || len(preview.Items) > 0 {
		return problemNotice(problem)
	}
	return ui.Group{
		ui.If(len(preview.Columns) == 0, notice("error", "No item could be read. A table needs a header row. For a plain text, set Read as to perplexity.")),
		el("details", el("summary", el("span", text("The whole error"))), problemNotice(problem)),
	}
}

func (p *Page) openUploads(c *state.Cell) {
	p.editing = c
	p.opens(state.DialogUploads)()
}

// uploadList keeps in entry the name of the file whose deletion waits to be confirmed.
func (p *Page) uploadList() ui.Part {
	a := p.app
	var rows ui.Group
	for _, upload := range a.Uploads {
		actions := ui.Group{
			button("Use", func() { a.UseFile(p.editing, upload.Path) }, labelled("Use "+upload.Name)),
			button("Delete", func() { p.entry = upload.Name }, labelled("Delete "+upload.Name)),
		}
		if p.entry == upload.Name {
			actions = ui.Group{primary("Delete for good", func() { a.DeleteUpload(upload.Name) }), button("Keep it", func() { p.entry = "" })}
		}
		rows = append(rows, el("li", ui.Key(upload.Name),
			el("div", el("strong", text(upload.Name)), note("%s · %s", look.Bytes(float64(upload.Bytes)), upload.Modified.Local().Format("2 Jan 2006, 15:04"))),
			el("div.actions", actions)))
	}
	if len(rows) == 0 {
		return el("p", text("No file has been uploaded. Drop one on a study's form."))
	}
	return ui.Group{el("ul.choices-list", rows), note("A study keeps its report and its items' replies when its file is deleted, but cannot run again.")}
}
