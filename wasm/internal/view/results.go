package view

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/replay"
	"kvlab/wasm/internal/state"
	"kvlab/wasm/internal/ui"
)

// results builds the figures of one cell's run.
type results struct {
	*Page
	cell *state.Cell
	run  *replay.Run

	// widths has what the browser measured, by the name of a kind of element.
	widths  map[string]int
	panes   map[string]*pane
	charts  map[string]cachedChart
	pointer pointer
	study   *study
}

// resultsOf returns nil for a cell that has no run to show.
func (p *Page) resultsOf(c *state.Cell) *results {
	if c.Run == nil {
		return nil
	}
	r := p.results[c]
	if r == nil {
		r = &results{Page: p, cell: c, widths: map[string]int{}}
		p.results[c] = r
	}
	if r.run != c.Run {
		r.run, r.panes, r.charts, r.study = c.Run, map[string]*pane{}, map[string]cachedChart{}, nil
		if c.Running() && p.app.Doc.Active == c {
			p.browser.Reveal(c.ID + "-legend")
		}
	}
	return r
}

func (r *results) theme() *look.Theme { return r.app.Theme() }

// measures records an element's width under a name. All elements of that name are equally wide.
func (r *results) measures(name string) ui.Part {
	return ui.On(ui.Resize, func(e *ui.Event) {
		if e.Width > 0 {
			r.widths[name] = e.Width
		}
	})
}

// lazily defers a figure that is out of view.
func lazily(name string, build func() *ui.Node) *ui.Node {
	return el("div.lazy", ui.Key(name), &ui.Lazy{Build: build})
}

func (r *results) build(name string) *ui.Node {
	if r == nil {
		return nil
	}
	frame := ui.Group{ui.If(r.cell.Stale(), ui.Class("stale")), attr("data-state", r.run.State)}
	if r.run.Report != nil {
		return el("div.results", ui.Key(r.run.ID), frame, lazily("report", r.studyReport))
	}
	if len(r.run.Series) == 0 {
		return nil
	}
	// A lazy figure outlives the build that made it, so another run gets other elements.
	return el("div.results", ui.Key(r.run.ID), frame, role("group"), labelled("Figures of "+name),
		ui.If(r.cell.Recorded, notice("warning recorded", fmt.Sprintf(
			"This is a recording of %s on the settings that this cell was shipped with, made on another machine. A run of your own takes its place when it begins.", r.run.Plan.Model))),
		r.inputNotes(), r.pinAnswer(), r.scrubber(), r.legend(), r.overview(),
		ui.If(r.run.Spec != nil && len(r.run.Spec.Sweep) > 0, lazily("sweep", r.sweep)),
		lazily("texts", r.texts),
		ui.If(r.run.Result != nil && r.run.Spec != nil && r.run.Spec.AnswerTurns, r.stillFigure("replies", r.turnAnswers)),
		lazily("series", r.series), lazily("retention", r.retention),
		lazily("heads", r.heads), lazily("attention", r.attention),
		ui.If(r.run.Result != nil, lazily("summary", r.summary)))
}

// inputNotes shows what the model's template ignored or changed.
func (r *results) inputNotes() (notices ui.Group) {
	for _, words := range r.run.Plan.Notes {
		notices = append(notices, notice("warning", sentence(words)))
	}
	return notices
}

func (r *results) scrubber() *ui.Node {
	run, at, last := r.run, r.run.At(), len(r.run.Series)-1
	number := func(label string, value, size int, set *int) *ui.Node {
		options := make([]string, size)
		for i := range options {
			options[i] = strconv.Itoa(i)
		}
		return field(label, choice(blankIfNone(value), "all", options, func(s string) { *set = noneIfBlank(s) }, attr("name", strings.ToLower(label))))
	}
	verb := map[bool]string{false: "Play", true: "Pause"}[run.Playing]
	return el("div.scrubber",
		el("button.play", attr("type", "button"), labelled(verb), ui.If(run.Playing, ui.Class("playing")), ui.OnClick(run.TogglePlay)),
		el("div.track", r.measures("track"), el("input", attr("type", "range"), labelled("Step"), attr("min", "0"), attr("max", strconv.Itoa(last)), attr(ui.Value, strconv.Itoa(at.Step)),
			ui.On("input", func(e *ui.Event) { run.Seek(noneIfBlank(e.Value)) })), el("div.turns", r.turnsAcross(0, float64(last))), r.divergences()),
		el("span.step", style("min-width:%dch", 9+2*len(look.Count(last))), textf("Step %s of %s", look.Count(at.Step), look.Count(last))),
		el("div.choices", number("Layer", at.Layer, run.Plan.Layers, &run.Cursor.Layer), number("Head", at.Head, run.Plan.KVHeads, &run.Cursor.Head),
			field("Token", input(blankIfNone(at.Position), "none", func(s string) { r.app.Select(r.cell, at.Lane, noneIfBlank(s)) },
				attr("inputmode", "numeric"), attr("name", "position"))),
			ui.If(run.Zoomed(), quiet("Reset zoom", run.Unzoom)),
			ui.If(run.Task.Active(), quiet("Cancel the run", func() { r.app.Cancel(r.cell) }))))
}

// divergences puts each lane's marker on the scrubber, at its first divergence or beside the marker that is there.
func (r *results) divergences() (markers ui.Group) {
	const thumb, gap = 14, 9 // pixels
	lanes, x := r.run.Shown(), 0
	slices.SortStableFunc(lanes, func(a, b *replay.Lane) int { return a.Diverged - b.Diverged })
	for _, lane := range lanes {
		if lane.Diverged >= 0 && r.widths["track"] > 0 {
			x = max(x+gap, thumb/2+(r.widths["track"]-thumb)*lane.Diverged/max(len(r.run.Series)-1, 1))
			markers = append(markers, el("span.marker", ui.Class(lane.Style.Marker()), style("color:%s;left:%dpx", lane.Style.Colour(r.theme()), x)))
		}
	}
	return markers
}

func blankIfNone(n int) string {
	if n == replay.None {
		return ""
	}
	return strconv.Itoa(n)
}

func noneIfBlank(s string) int {
	if n, err := strconv.Atoi(strings.TrimSpace(s)); err == nil && n >= 0 {
		return n
	}
	return replay.None
}

func (r *results) legend() *ui.Node {
	var chips ui.Group
	for _, lane := range r.run.Lanes {
		chips = append(chips, el("button.chip", attr("type", "button"), pressed(r.run.IsShown(lane)), repeatable, attr("title", "Show or hide this lane"),
			ui.OnClick(func() { r.run.Toggle(lane) }), r.laneName(lane)))
	}
	return el("div.legend", attr("id", r.cell.ID+"-legend"), role("group"), labelled("Lanes on show"), chips)
}

func (r *results) laneName(lane *replay.Lane) ui.Part {
	return ui.Group{marker(lane.Style, r.theme()), text(lane.Label)}
}

// headWords names the heads under the cursor.
func (r *results) headWords() string {
	switch at := r.run.At(); {
	case at.Layer == replay.None && at.Head == replay.None:
		return "all " + look.Count(r.run.Heads()) + " heads"
	case at.Head == replay.None:
		return fmt.Sprintf("the heads of layer %d", at.Layer)
	case at.Layer == replay.None:
		return fmt.Sprintf("head %d of each layer", at.Head)
	default:
		return fmt.Sprintf("layer %d, head %d", at.Layer, at.Head)
	}
}
