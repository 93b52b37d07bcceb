package view

import (
	"fmt"
	"strconv"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/replay"
	"kvlab/wasm/internal/sheet"
	"kvlab/wasm/internal/ui"
)

// Short names for what nearly every line of a view uses.
var (
	el, text, textf, attr = ui.El, ui.Text, ui.Textf, ui.Attr

	// optional controls give way on a narrow screen, where the commands still have them.
	optional   = ui.Class("optional")
	repeatable = attr(ui.Repeatable, "")
	focusable  = attr("tabindex", "0")
	decor      = attr("aria-hidden", "true")
)

func role(name string) ui.Part     { return attr("role", name) }
func labelled(name string) ui.Part { return attr("aria-label", name) }
func pressed(on bool) ui.Part      { return attr("aria-pressed", strconv.FormatBool(on)) }

// disabled leaves a button in the tab order, so the focus is not lost when pressing it disables it.
func disabled(off bool) ui.Part { return ui.If(off, attr("aria-disabled", "true")) }

func style(format string, args ...any) ui.Part { return attr("style", fmt.Sprintf(format, args...)) }

func button(label string, do func(), more ...ui.Part) *ui.Node {
	return el("button.button", attr("type", "button"), ui.OnClick(do), ui.Group(more), text(label))
}

func primary(label string, do func(), more ...ui.Part) *ui.Node {
	return button(label, do, ui.Class("primary"), ui.Group(more))
}

// quiet is a button that looks like small text.
func quiet(label string, do func(), more ...ui.Part) *ui.Node {
	return el("button.quiet", attr("type", "button"), ui.OnClick(do), ui.Group(more), text(label))
}

func field(label string, control *ui.Node, more ...ui.Part) *ui.Node {
	return el("label.field", ui.Group(more), el("span", text(label)), control)
}

func input(value, placeholder string, set func(string), more ...ui.Part) *ui.Node {
	return el("input", attr("type", "text"), attr("spellcheck", "false"), attr("autocomplete", "off"), attr("placeholder", placeholder),
		attr(ui.Value, value), ui.On("input", func(e *ui.Event) { set(e.Value) }), ui.Group(more))
}

func checkbox(label string, on bool, set func(bool)) *ui.Node {
	return el("label.check", el("input", attr("type", "checkbox"), ui.If(on, attr(ui.Checked, "")),
		ui.On("change", func(e *ui.Event) { set(e.Checked) })), text(label))
}

// choice is a select whose value "" reads as blank. A value that is not among the options is added.
func choice(value, blank string, options []string, set func(string), more ...ui.Part) *ui.Node {
	items, known := ui.Group{ui.If(blank != "", el("option", attr("value", ""), text(blank)))}, value == ""
	for _, o := range options {
		items, known = append(items, el("option", attr("value", o), text(o))), known || o == value
	}
	return el("select", items, ui.If(!known, el("option", attr("value", value), text(value))),
		attr(ui.Value, value), ui.On("change", func(e *ui.Event) { set(e.Value) }), ui.Group(more))
}

func notice(class, message string, actions ...ui.Part) *ui.Node {
	kind := "status"
	if strings.HasPrefix(class, "error") {
		kind = "alert"
	}
	return el("div.notice", ui.Class(class), role(kind), el("p", text(message)), ui.Group(actions))
}

func problemNotice(problem *protocol.Problem) *ui.Node {
	if problem == nil {
		return nil
	}
	message, formula := cutFormula(problem.Message)
	if problem.Line > 0 {
		return notice("error", fmt.Sprintf("Line %d: %s", problem.Line, sentence(message)), formula)
	}
	return notice("error", sentence(message), formula)
}

// cutFormula takes from a message's end a formula and the caret that a terminal shows
// under it. The formula may wrap on a page, so the character itself is marked.
func cutFormula(message string) (rest string, formula ui.Part) {
	lines := strings.Split(message, "\n")
	n := len(lines)
	if n < 3 || strings.TrimLeft(lines[n-1], " ") != "^" {
		return message, nil
	}
	source := []rune(lines[n-2] + " ")
	at := min(len(lines[n-1])-1, len(source)-1)
	return strings.Join(lines[:n-2], "\n"), el("code.formula",
		text(strings.TrimLeft(string(source[:at]), " ")), el("mark", text(string(source[at]))), text(string(source[at+1:])))
}

func note(format string, args ...any) *ui.Node { return el("p.note", textf(format, args...)) }

// progress shows a task's phase, its count and a way to cancel it. Doing names work that has no phase.
func progress(t *replay.Task, doing string) *ui.Node {
	phase, count := progressWords(t.Progress, doing)
	if t.Cancelling {
		phase = "Cancelling"
	}
	if t.SecondsLeft > 0 {
		count += ", about " + look.Seconds(t.SecondsLeft) + " left"
	}
	known := t.Progress.Total > 0 && t.Progress.Phase != protocol.PhaseQueued
	return el("div.progress", el("span.phase", role("status"), text(phase+"…")),
		el("progress", labelled(phase), ui.If(known, attr("max", fmt.Sprint(t.Progress.Total)), attr("value", fmt.Sprint(t.Progress.Done)))),
		el("span.count", text(count)))
}

func progressWords(p experiment.Progress, doing string) (phase, count string) {
	of := func(unit string) string {
		if p.Total == 0 {
			return ""
		}
		return look.Count(int(p.Done)) + " of " + look.Count(int(p.Total)) + " " + unit
	}
	switch p.Phase {
	case "download":
		return strings.TrimSpace("Downloading " + p.Detail), look.Bytes(float64(p.Done)) + " of " + look.Bytes(float64(p.Total))
	case "paused":
		return "Paused", p.Detail
	case "load":
		return "Loading the model", ""
	case "waiting":
		return "Waiting for memory", ""
	case "prefill":
		return "Reading the prompt", of("tokens")
	case "wave":
		return "Running lanes in turns", of("steps")
	case protocol.PhaseQueued:
		return "Waiting in the queue", "place " + of("")
	case protocol.PhaseStudy:
		if stage := studyStage(p); stage != "" {
			return doing + ": " + stage, strings.TrimSpace(of(""))
		}
		return doing, of("items")
	}
	return doing, of("steps")
}

// marker shows a style's sign in its colour.
func marker(s look.Style, t *look.Theme) *ui.Node {
	return el("span.marker", ui.Class(s.Marker()), style("color:%s", s.Colour(t)))
}

// table shows a sheet. Lead, if set, puts something before the first cell of a row.
func table(name string, t *sheet.Table, lead func(row int) ui.Part) *ui.Node {
	head, body := el("tr"), el("tbody")
	for i, title := range t.Header {
		head.Children = append(head.Children, el("th", attr("scope", "col"), ui.If(t.Numeric(i), ui.Class("number")), text(title)))
	}
	for i, row := range t.Rows {
		var first ui.Part
		if lead != nil {
			first = lead(i)
		}
		cells := ui.Group{el("th", attr("scope", "row"), first, text(row[0].Text))}
		for _, c := range row[1:] {
			cells = append(cells, el("td", ui.If(c.Numeric || c.Right, ui.Class("number")), text(c.Text)))
		}
		body.Children = append(body.Children, el("tr", cells))
	}
	return el("div.table", focusable, role("group"), labelled(name), el("table", el("thead", head), body))
}
