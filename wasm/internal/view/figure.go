package view

import (
	"fmt"
	"slices"
	"strings"

	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/paper"
	"kvlab/wasm/internal/replay"
	"kvlab/wasm/internal/sheet"
	"kvlab/wasm/internal/state"
	"kvlab/wasm/internal/ui"
)

// figure is anything with a caption that can be saved.
type figure struct {
	// name is the figure's class, and is part of the names of its files.
	name, title, caption string
	// follows has the parts of the cursor that the figure depends on, which its files name.
	follows cursorParts
	svg     func() string
	// data gives the CSV's table. fetchData takes its place where that must first be fetched.
	data      func() *sheet.Table
	fetchData func(done func(*sheet.Table))
	// table is set if the figure is one, and then also saves as LaTeX.
	table *sheet.Table
}

type cursorParts int

const (
	followsHeads cursorParts = 1 << iota
	followsStep
	followsToken
)

// circumstance is something that a saved figure must say of itself to stand alone.
type circumstance struct {
	// name heads a column of the CSV, which has the value in every row.
	name, value string
	// words are for a caption, and tag, which may be empty, for the file's name.
	words, tag string
}

func (r *results) circumstances(f figure) (all []circumstance) {
	if len(r.run.Series) == 0 {
		return nil // a study's figures name their arms and tasks
	}
	at, model := r.run.At(), strings.TrimRight(r.run.Plan.Model, "/")
	model = model[strings.LastIndexByte(model, '/')+1:]
	if r.run.Spec != nil && r.run.Spec.Weights != "" {
		model += " (" + r.run.Spec.Weights + ")"
	}
	all = append(all, circumstance{name: "model", value: model, words: model})
	if f.follows&followsHeads != 0 {
		tag := ""
		if at.Layer != replay.None {
			tag = fmt.Sprint("-layer", at.Layer)
		}
		if at.Head != replay.None {
			tag += fmt.Sprint("-head", at.Head)
		}
		all = append(all, circumstance{"heads", r.headWords(), r.headWords(), tag})
	}
	if f.follows&followsStep != 0 {
		all = append(all, circumstance{"at step", fmt.Sprint(at.Step), "at step " + look.Count(at.Step), fmt.Sprint("-step", at.Step)})
	}
	if f.follows&followsToken != 0 {
		words := fmt.Sprintf("the token %s at position %s", look.Quote(r.run.Piece(r.run.Lanes[at.Lane], at.Position)), look.Count(at.Position))
		all = append(all, circumstance{"of position", fmt.Sprint(at.Position), words, fmt.Sprint("-position", at.Position)})
	}
	return all
}

// fileName differs between the cells of a notebook, and between the places that a figure can show.
func (r *results) fileName(f figure) string {
	d := r.app.Doc
	sameKind := slices.DeleteFunc(d.Runnable(), func(c *state.Cell) bool { return c.Kind != r.cell.Kind })
	name := fmt.Sprint(d.FileName(), "-", r.cell.Kind, slices.Index(sameKind, r.cell)+1, "-", f.name)
	for _, c := range r.circumstances(f) {
		name += c.tag
	}
	if r.run.Zoomed() {
		zoom := r.run.Cursor
		name += fmt.Sprintf("-zoom%d-%d-%d-%d", zoom.Positions.From, zoom.Positions.To, zoom.Steps.From, zoom.Steps.To)
	}
	return name
}

func (r *results) circumstanceWords(f figure) string {
	var words []string
	for _, c := range r.circumstances(f) {
		words = append(words, c.words)
	}
	return strings.Join(words, ", ")
}

func (r *results) saveCSV(f figure) {
	name, circumstances := r.fileName(f)+".csv", r.circumstances(f)
	save := func(t *sheet.Table) {
		for _, c := range circumstances {
			t = t.WithColumn(c.name, c.value)
		}
		r.browser.Download(name, t.CSV())
	}
	if f.fetchData != nil {
		f.fetchData(save)
	} else {
		save(f.data())
	}
}

func (r *results) figure(f figure, body ...ui.Part) *ui.Node {
	save := func(kind string, do func()) ui.Part { return quiet(kind, do, labelled(kind+" of "+f.title)) }
	if f.table != nil {
		f.svg = f.table.SVG
	}
	svg := func() string { return paper.Titled(f.svg(), f.title, r.circumstanceWords(f)) }
	latex := func() []byte {
		return f.table.LaTeX(strings.TrimSuffix(f.title+": "+r.circumstanceWords(f), ": "), f.caption)
	}
	var saves ui.Part
	if f.svg != nil || f.data != nil {
		saves = el("span.saves",
			ui.If(f.svg != nil,
				save("SVG", func() { r.browser.Download(r.fileName(f)+".svg", []byte(svg())) }),
				save("PNG", func() { r.savePNG(r.fileName(f)+".png", svg()) })),
			save("CSV", func() { r.saveCSV(f) }),
			ui.If(f.table != nil, save("LaTeX", func() { r.browser.Download(r.fileName(f)+".tex", latex()) })))
	}
	return el("figure", attr("data-figure", f.name), el("div.figure-head", el("strong", text(f.title)), saves),
		ui.Group(body), ui.If(f.caption != "", el("figcaption", text(f.caption))))
}

func (r *results) savePNG(name, svg string) {
	r.browser.PNG(svg, func(data []byte) {
		if data == nil {
			r.app.Notify("The browser could not draw this figure as PNG. Save it as SVG.")
			return
		}
		r.browser.Download(name, data)
	})
}
