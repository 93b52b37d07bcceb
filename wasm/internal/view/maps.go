package view

import (
	"cmp"
	"fmt"
	"image"
	"math"
	"slices"
	"strconv"

	"kvlab/server/protocol"
	"kvlab/wasm/internal/chart"
	"kvlab/wasm/internal/heat"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/replay"
	"kvlab/wasm/internal/sheet"
	"kvlab/wasm/internal/ui"
)

// The heights of maps, in pixels.
const retentionHeight, attentionHeight = 132, 168

// canvas is a map on the page.
type canvas struct {
	heat.Map
	// name is unique in the cell, and maps of one kind have the same width.
	name, kind string
	height     int
	// source is what the tile was made from, if that is not the tile itself.
	source  *protocol.Tile
	problem *protocol.Problem
	// lines are laid over the map. Click, drag and about, which describes a place, may be nil.
	lines ui.Part
	click func(x, y int)
	drag  func(from, to point)
	about func(x, y int) string
}

func (r *results) canvas(c canvas) *ui.Node {
	width, t := r.widths[c.kind], c.Tile
	area := ui.Group{style("height:%dpx", c.height), r.measures(c.kind)}
	if t == nil || width == 0 {
		waiting := "Loading…"
		if c.problem != nil {
			waiting = sentence(c.problem.Message)
		}
		return el("div.map", el("div.down"), el("div.area", area, el("p.note", text(waiting))), el("div.across"))
	}
	type version struct {
		tile          *protocol.Tile
		theme         *look.Theme
		width, height int
		most          float64
	}
	v := version{cmp.Or(c.source, t), r.theme(), width, c.height, slices.Max(c.Scale.Marks)}
	s := surface{name: c.name, drag: c.drag}
	if c.click != nil {
		s.click = func(at point) {
			x, y, _ := c.At(at.x, at.y)
			c.click(x, y)
		}
	}
	return el("div.map", el("div.down", decor, ticks("top", t.Y0, t.Y1, max(c.height/24, 3)), el("span.name", text(c.Y))),
		el("div.area", area, r.handlers(s), role("img"), labelled(fmt.Sprintf("%s: %s by %s and %s", c.Title, c.Scale.Name, c.X, c.Y)),
			el("canvas", &ui.Picture{Version: v, Paint: func() *image.RGBA { return c.Paint(v.theme, v.width, v.height) }}),
			el("div.overlay", c.lines, r.hover(c))),
		el("div.across", decor, ticks("left", t.X0, t.X1, max(width/(20+7*len(look.Count(t.X1))), 2)), el("span.name", text(c.X))))
}

// share places the middle of a unit in its range, in percent.
func share(unit, from, to int) float64 { return 100 * (float64(unit-from) + 0.5) / float64(to-from) }

func ticks(side string, from, to, n int) (labels ui.Group) {
	for _, tick := range look.Ticks(from, to, n) {
		labels = append(labels, el("span.tick", style("%s:%.2f%%", side, share(tick, from, to)), text(look.Count(tick))))
	}
	return labels
}

func (r *results) hover(c canvas) ui.Part {
	p := r.pointer
	if from, to, dragged := p.dragged(c.name); dragged && c.drag != nil {
		return el("div.brush", style("inset:%.1f%% %.1f%% %.1f%% %.1f%%", 100*from.y, 100*(1-to.x), 100*(1-to.y), 100*from.x))
	}
	if p.over != c.name {
		return nil
	}
	x, y, value := c.At(p.at.x, p.at.y)
	place := fmt.Sprintf("%s %s, %s %s", c.X, look.Count(x), c.Y, look.Count(y))
	if c.about != nil {
		place = c.about(x, y)
	}
	return el("div.tip.floating", style("left:%.1f%%;top:%.1f%%;translate:-%.0f%% 16px", 100*p.at.x, 100*p.at.y, 100*p.at.x),
		el("div.note", text(place)), ui.If(!math.IsNaN(value), el("div.row", el("span", text(c.Scale.Name)), el("strong", text(c.Scale.Format(value))))))
}

// key shows what a scale's colours mean.
func (r *results) key(s heat.Scale) *ui.Node {
	var items ui.Group
	for _, v := range s.Marks {
		swatch, label := el("span.swatch", style("background:%s", s.Colour(r.theme(), v))), s.Format(v)
		if v == 0 && s.Hatch {
			swatch, label = el("span.swatch.hatched"), "evicted"
			if r.run.Plan.Windows != nil {
				label = "evicted, or past a window"
			}
		}
		items = append(items, el("span", swatch, text(label)))
	}
	return el("div.scale", el("span", text(s.Name)), items)
}

// mapFigure saves those of the maps that have come.
func (r *results) mapFigure(f figure, canvases []canvas, height int, body ...ui.Part) *ui.Node {
	var maps []heat.Map
	for _, c := range canvases {
		if c.Tile != nil {
			maps = append(maps, c.Map)
		}
	}
	f.svg, f.data = func() string { return heat.SVG(maps, 460, height) }, func() *sheet.Table { return heat.Data(maps) }
	return r.figure(f, body...)
}

// refetched saves maps from tiles that do not depend on the screen, one for each canvas.
func (r *results) refetched(canvases []canvas, fetch func(done func([]*protocol.Tile, *protocol.Problem))) func(func(*sheet.Table)) {
	return func(done func(*sheet.Table)) {
		fetch(func(tiles []*protocol.Tile, problem *protocol.Problem) {
			if problem != nil {
				r.app.Notify(problem.Message)
				return
			}
			maps := make([]heat.Map, min(len(tiles), len(canvases)))
			for i := range maps {
				maps[i] = canvases[i].Map
				maps[i].Tile = tiles[i]
			}
			done(heat.Data(maps))
		})
	}
}

// timeline completes a map of position by step with the cursor and its gestures.
func (r *results) timeline(c canvas, lane *replay.Lane) canvas {
	run, at, t := r.run, r.run.At(), c.Tile
	c.X, c.Y = "position", "step"
	if t == nil {
		return c
	}
	step := at.Step
	if run.Running() {
		step = min(step, t.Y1-1)
	}
	c.lines = ui.Group{
		turnMarks(lane, "top", replay.Range{From: t.Y0, To: t.Y1}, func(step int) float64 { return share(step, t.Y0, t.Y1) }),
		ui.If(run.Cursor.Step != replay.None && step >= t.Y0 && step < t.Y1, el("div.level", style("top:%.2f%%", share(step, t.Y0, t.Y1)))),
		ui.If(at.Position >= t.X0 && at.Position < t.X1, el("div.upright", style("left:%.2f%%", share(at.Position, t.X0, t.X1)))),
	}
	c.click = func(position, step int) {
		run.Seek(step)
		r.opener = r.cell.ID
		r.app.Select(r.cell, lane.Index, position)
	}
	c.drag = func(from, to point) {
		run.Cursor.Positions = part(replay.Range{From: t.X0, To: t.X1}, from.x, to.x)
		if to.y-from.y > 4*leastDrag {
			run.Cursor.Steps = part(replay.Range{From: t.Y0, To: t.Y1}, from.y, to.y)
		}
	}
	c.about = func(position, step int) string {
		return fmt.Sprintf("%s at position %s, step %s", look.Quote(run.Piece(lane, position)), look.Count(position), look.Count(step))
	}
	return c
}

func (r *results) retention() *ui.Node {
	var canvases []canvas
	var cards ui.Group
	for _, lane := range r.run.Shown() {
		c := canvas{Map: heat.Map{Title: lane.Label, Scale: heat.Held(lane.Style)}, name: "retention " + strconv.Itoa(lane.Index), kind: "retention", height: retentionHeight}
		if width := r.widths[c.kind]; width > 0 {
			c.Tile, c.problem = r.run.Retention(lane, width, c.height)
		}
		c = r.timeline(c, lane)
		canvases, cards = append(canvases, c), append(cards, el("div.lane", ui.Key(c.name), el("div.lane-name", r.laneName(lane)), r.canvas(c)))
	}
	return r.mapFigure(figure{name: "retention", title: "Retention", follows: followsHeads, fetchData: r.refetched(canvases, r.run.ExactRetention), caption: fmt.Sprintf(
		"Which positions each lane holds after each step, over %s. Where a pixel covers several, it shows the best kept. Drag to zoom.%s", r.headWords(), r.windowWords())},
		canvases, 200, el("div.lanes", lanesAcross(len(cards)), cards), r.key(heat.Held(look.Style{Series: look.Ink})))
}

// gridHeight gives a grid's rows a height that suits their number.
func (r *results) gridHeight() int {
	return r.run.Plan.KVHeads * min(max(96/r.run.Plan.KVHeads, 3), 14)
}

// grid completes a map of layer by head with the cursor. A click chooses a head, or all again.
func (r *results) grid(c canvas) canvas {
	run, at := r.run, r.run.At()
	c.X, c.Y, c.Cells, c.height = "layer", "head", true, r.gridHeight()
	inset := func(choice, n int) (before, after float64) {
		if choice == replay.None {
			return 0, 0
		}
		return 100 * float64(choice) / float64(n), 100 * float64(n-1-choice) / float64(n)
	}
	left, right := inset(at.Layer, run.Plan.Layers)
	top, bottom := inset(at.Head, run.Plan.KVHeads)
	c.lines = ui.If(at.Layer != replay.None || at.Head != replay.None, el("div.chosen", style("inset:%.2f%% %.2f%% %.2f%% %.2f%%", top, right, bottom, left)))
	c.click = func(layer, head int) {
		if layer == at.Layer && head == at.Head {
			layer, head = replay.None, replay.None
		}
		run.Cursor.Layer, run.Cursor.Head = layer, head
	}
	return c
}

func (r *results) heads() *ui.Node {
	lanes := slices.DeleteFunc(r.run.Shown(), func(l *replay.Lane) bool { return l.Index == r.run.Plan.Full && len(r.run.Shown()) > 1 })
	views := []string{protocol.ViewKept}
	if r.shadowed() {
		views = append(views, protocol.ViewLost)
	}
	var canvases []canvas
	most := 1.0
	for _, lane := range lanes {
		for _, name := range views {
			c := canvas{name: name + strconv.Itoa(lane.Index), kind: "grid"}
			c.source, c.problem = r.run.Grid(name, lane)
			c.Title, c.Tile = lane.Label, heat.Transpose(c.source)
			if name == protocol.ViewKept && c.Tile != nil {
				most = max(most, float64(slices.Max(c.Tile.Values)))
			}
			canvases = append(canvases, r.grid(c))
		}
	}
	scales := func(style look.Style) []heat.Scale {
		return []heat.Scale{heat.Kept(style, most), heat.Linear("attention lost", 1, look.Percent)}[:len(views)]
	}
	var cards, keys ui.Group
	for i, lane := range lanes {
		card := ui.Group{ui.Key(strconv.Itoa(lane.Index)), el("div.lane-name", r.laneName(lane))}
		for j, scale := range scales(lane.Style) {
			c := &canvases[i*len(views)+j]
			c.Scale = scale
			card = append(card, el("div.note", text(scale.Name+spread(c.Map))), r.canvas(*c))
		}
		cards = append(cards, el("div.lane", card))
	}
	for _, scale := range scales(look.Style{Series: look.Ink}) {
		keys = append(keys, r.key(scale))
	}
	caption := fmt.Sprintf("Each KV head at step %s. Click one to see only that head in the texts and maps.", look.Count(r.run.At().Step))
	if step := r.run.ShadowStep(); r.shadowed() && step < r.run.At().Step {
		caption += fmt.Sprintf(" Lost attention is that of step %s, the full cache's last.", look.Count(step))
	}
	return r.mapFigure(figure{name: "heads", title: "Layers and heads", follows: followsStep, caption: caption},
		canvases, r.gridHeight()*3/2, el("div.lanes", lanesAcross(len(cards)), cards), el("div.scales", keys))
}

// spread gives the least and the most of a grid.
func spread(m heat.Map) string {
	if m.Tile == nil {
		return ""
	}
	switch low, high := float64(slices.Min(m.Tile.Values)), float64(slices.Max(m.Tile.Values)); {
	case math.IsNaN(low):
		return ""
	case low == high:
		return ": " + m.Scale.Format(low) + " in every head"
	default:
		return ": " + m.Scale.Format(low) + " to " + m.Scale.Format(high)
	}
}

func (r *results) attention() *ui.Node {
	run := r.run
	if run.Plan.Full < 0 && !r.shadowed() {
		return note("The attention map needs a lane with the policy full, or shadow: true.")
	}
	c := canvas{Map: heat.Map{Title: "full", Scale: heat.Attention("attention")}, name: "attention", kind: "attention", height: attentionHeight}
	exact, heads := true, r.headWords()
	if width := r.widths[c.kind]; width > 0 {
		c.Tile, exact, c.problem = run.Attention(width, c.height)
	}
	follows := followsHeads
	if !exact {
		heads, follows = "all heads", 0
	}
	c = r.timeline(c, run.Lanes[max(run.Plan.Full, 0)])
	attention := r.mapFigure(figure{name: "attention", title: "Where the full cache looks", follows: follows, fetchData: r.refetched([]canvas{c}, run.StoredAttention), caption: fmt.Sprintf(
		"The attention that each step pays to each position, as a mean over %s. An upright stripe is a token that keeps mattering.", heads)},
		[]canvas{c}, 240, r.canvas(c), r.key(c.Scale), ui.If(!exact, r.replayOffer("The attention of "+r.headWords())))
	if run.Result == nil || run.Result.Recurrence == nil {
		return el("div", attention, el("div.actions", r.offer("recurrence", "Add the recurrence analysis")))
	}
	return el("div.pair", attention, r.recurrence())
}

// replayOffer says that some detail is not stored, and asks the server for it if that is possible.
func (r *results) replayOffer(what string) ui.Part {
	switch task := &r.run.Replay; {
	case task.Active():
		return el("div.actions", progress(task, "Replaying"), quiet("Cancel", task.Cancel))
	case r.app.CanReplay(r.cell):
		return ui.Group{problemNotice(task.Problem), el("div.actions", note("%s needs a replay of the run.", what),
			button("Replay", func() { r.run.StartReplay(r.app.Client) }))}
	case r.run.Result == nil:
		return note("%s needs a run that has ended.", what)
	}
	return note("%s is not stored, and this page has stored detail only.", what)
}

func (r *results) recurrence() *ui.Node {
	a := r.run.Result.Recurrence
	return r.plot(plot{
		name: "recurrence", title: "Recurrence",
		caption: fmt.Sprintf("%s of entries draw 90%% of a head's attention. %s reach a weight of %s at some step, and %s do so again after lying idle. "+
			"Four in five of the longest gaps are within %s, which suggests that window for lazy.",
			look.Percent(a.HeavyShare), look.Percent(a.ActiveShare), look.Number(a.Threshold), look.Percent(a.RecurringShare), look.Plural(a.Window, "step", "steps")),
		build: func() chart.Chart {
			s := chart.Series{Name: "entries", Style: look.Style{Series: look.Ink, Dash: "solid"}}
			for gap := 1; gap < len(a.Gaps); gap++ {
				s.Points = append(s.Points, chart.Point{X: float64(gap), Y: float64(a.Gaps[gap])})
			}
			return chart.Chart{Kind: chart.Bars, Series: []chart.Series{s},
				X: chart.Axis{Name: "longest gap between active steps", Unit: chart.Whole, Max: float64(len(a.Gaps))}, Y: chart.Axis{Name: "entries", Unit: chart.Whole}}
		},
	})
}
