package view

import (
	"fmt"
	"math"

	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/paper"
	"kvlab/wasm/internal/replay"
	"kvlab/wasm/internal/sheet"
	"kvlab/wasm/internal/ui"
)

// The kinds of band in a strip, in the order in which they are drawn. Each is also a class.
const (
	bandReply, bandThinking, bandLoop = "reply", "thinking", "loop"
	bandEviction, bandTurn            = "eviction", "turn"
	bandDivergence                    = "divergence"
)

// stripDetail is about the most bands of one kind that a strip draws.
const stripDetail = 200

// band is some steps of a lane.
type band struct {
	kind  string
	steps replay.Range
}

// bands describes a lane's whole text. Bands of a kind that lie within gap steps of each other become one.
func (r *results) bands(lane *replay.Lane, gap int) (all []band) {
	add := func(kind string, from, to int) {
		if n := len(all); n > 0 && all[n-1].kind == kind && from <= all[n-1].steps.To+gap {
			all[n-1].steps.To = to
			return
		}
		all = append(all, band{kind, replay.Range{From: from, To: to}})
	}
	if len(lane.Tokens) == 0 {
		return nil
	}
	end := lane.Tokens[len(lane.Tokens)-1].Step + 1
	add(bandReply, 0, end)
	for _, token := range lane.Tokens {
		if token.Thinking {
			add(bandThinking, token.Step, token.Step+1)
		}
	}
	if r.run.Result != nil && r.run.Result.Lanes[lane.Index].LoopAt != nil {
		start := *r.run.Result.Lanes[lane.Index].LoopAt
		add(bandLoop, start, start+1)
	}
	for step := range end {
		if r.run.Evicts(lane, step) {
			add(bandEviction, step, step+1)
		}
	}
	for _, step := range lane.TurnSteps {
		add(bandTurn, step, step+1)
	}
	if lane.Diverged >= 0 {
		add(bandDivergence, lane.Diverged, lane.Diverged+1)
	}
	return all
}

func (r *results) strips() *ui.Node {
	run, steps := r.run, len(r.run.Series)
	rows := &ui.Lazy{Version: r.stillVersion(), Build: func() *ui.Node {
		var rows ui.Group
		for _, lane := range run.Shown() {
			rows = append(rows, r.strip(lane))
		}
		return el("div", rows, el("div.across", decor, ticks("left", 0, steps, 6), el("span.name", text("step"))))
	}}
	var key ui.Group
	for _, item := range [][2]string{{bandThinking, "thinking"}, {bandReply, "reply"}, {bandEviction, "evicts"}, {bandDivergence, "first differs"}, {bandLoop, "begins to loop"}} {
		key = append(key, el("span", el("span.sample", el("span.band", ui.Class(item[0]))), text(item[1])))
	}
	return r.figure(figure{name: "strips", title: "Each reply from start to end", svg: r.stripsSVG, data: r.stripsData},
		el("div.strips", el("div", rows), el("div.overlay", ui.If(run.Cursor.Step != replay.None,
			el("div.upright", style("left:%.2f%%", share(run.At().Step, 0, steps)))))),
		el("div.scale", key, el("span", text("Click a strip to go to that step."))))
}

func (r *results) strip(lane *replay.Lane) *ui.Node {
	steps := float64(len(r.run.Series))
	var drawn ui.Group
	for _, b := range r.bands(lane, int(steps)/stripDetail) {
		drawn = append(drawn, el("span.band", ui.Class(b.kind), attr("title", fmt.Sprintf("%s, from step %s", b.kind, look.Count(b.steps.From))),
			style("left:%.2f%%;--size:%.2f%%", 100*float64(b.steps.From)/steps, 100*float64(b.steps.Size())/steps)))
	}
	return el("div.strip-row", el("div.lane-name", r.laneName(lane)),
		el("div.strip", role("img"), labelled("The steps of "+lane.Label+". Its data can be saved as CSV."), style("--lane:%s", lane.Style.Colour(r.theme())),
			r.handlers(surface{name: fmt.Sprint("strip ", lane.Index), click: func(at point) { r.run.Seek(int(math.Floor(at.x * steps))) }}), drawn))
}

func (r *results) stripsData() *sheet.Table {
	t := &sheet.Table{Header: []string{"lane", "what", "first step", "last step"}}
	for _, lane := range r.run.Shown() {
		for _, b := range r.bands(lane, 0) {
			t.Add(sheet.Text(lane.Label), sheet.Text(b.kind), sheet.Datum(b.steps.From), sheet.Datum(b.steps.To-1))
		}
	}
	return t
}

func (r *results) stripsSVG() string {
	const width, rowHeight, margin = 720, 44, 16
	steps, theme := len(r.run.Series), look.Light
	var parts ui.Group
	for row, lane := range r.run.Shown() {
		colour := lane.Style.Colour(theme)
		drawn := ui.Group{paper.Label(0, -6, "start", lane.Label, attr("font-weight", "bold"))}
		for _, b := range r.bands(lane, 0) {
			x, size := b.steps.From*width/steps, max(b.steps.Size()*width/steps, 1)
			drawn = append(drawn, map[string]ui.Part{
				bandReply: paper.Rect(x, 0, size, 12, theme.Background.Mix(colour, 0.7)), bandThinking: paper.Rect(x, 0, size, 12, theme.Background.Mix(colour, 0.2)),
				bandEviction: paper.Rect(x, 14, size, 4, theme.Muted), bandTurn: paper.Rect(x, 0, 1, 12, theme.Background),
				bandDivergence: paper.Rect(x, -3, 2, 21, theme.Text), bandLoop: paper.Label(x, 11, "middle", "↻"),
			}[b.kind])
		}
		parts = append(parts, paper.At(margin, row*rowHeight+20, drawn))
	}
	y, muted := len(parts)*rowHeight+12, paper.Fill(theme.Muted)
	for _, step := range look.Ticks(0, steps, 8) {
		parts = append(parts, paper.Label(margin+step*width/steps, y, "middle", look.Count(step), muted))
	}
	key := "Steps. Pale: thinking. Grey marks below: evictions. Black line: first divergence. ↻: the start of a loop."
	return paper.SVG(width+2*margin, y+28, parts, paper.Label(margin, y+20, "start", key, muted))
}

// turnMarks numbers the starts of a lane's later replies, along a side of a figure
// over some steps. Of very many it marks some at even intervals.
func turnMarks(lane *replay.Lane, side string, steps replay.Range, percent func(step int) float64) (marks ui.Group) {
	const mostMarks, mostNumbers = 48, 8
	var inView []int
	for i, step := range lane.TurnSteps {
		if step >= steps.From && step < steps.To {
			inView = append(inView, i)
		}
	}
	for n := 0; n < len(inView); n += 1 + len(inView)/mostMarks {
		turn := inView[n]
		marks = append(marks, el("span.turn-mark", ui.Class(side), decor, style("%s:%.2f%%", side, percent(lane.TurnSteps[turn])),
			ui.If(len(inView) <= mostNumbers, text(look.Count(turn+2)))))
	}
	return marks
}

// turnsAcross marks the first shown lane's turns on an axis that runs from one step to another.
func (r *results) turnsAcross(first, last float64) ui.Part {
	if len(r.run.Turns) == 0 {
		return nil
	}
	return turnMarks(r.run.Shown()[0], "left", replay.Range{From: int(first), To: int(last) + 1},
		func(step int) float64 { return 100 * (float64(step) - first) / max(last-first, 1) })
}
