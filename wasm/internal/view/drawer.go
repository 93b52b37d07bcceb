package view

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/chart"
	"kvlab/wasm/internal/heat"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/replay"
	"kvlab/wasm/internal/ui"
)

const drawerID = "drawer"

// drawer explains the active cell's divergence or its selected token. It is nil if there is neither.
func (p *Page) drawer() *ui.Node {
	d := p.app.Doc
	if d == nil || d.Active == nil || d.Active.Run == nil || len(d.Active.Run.Series) == 0 {
		return nil
	}
	r := p.resultsOf(d.Active)
	var title string
	var body ui.Part
	switch at := r.run.At(); {
	case at.Why != replay.None && r.run.Lanes[at.Why].Diverged >= 0:
		title, body = "Why did it diverge?", r.diagnosis(r.run.Lanes[at.Why])
	case at.Position != replay.None:
		title, body = "The life of "+look.Quote(r.run.Piece(r.run.Lanes[at.Lane], at.Position)), ui.Group{r.focus(at), r.life(at)}
	default:
		return nil
	}
	return el("aside.drawer", attr("id", drawerID), attr("tabindex", "-1"), attr("aria-labelledby", "drawer-title"),
		ui.On("keydown", func(e *ui.Event) { obey(r.figureCommands(), e) }),
		el("div.heading", el("h2", attr("id", "drawer-title"), text(title)), quiet("Close", func() { p.closeDrawer(r.cell) })), body)
}

func (r *results) diagnosis(lane *replay.Lane) ui.Part {
	intro := el("p", el("strong", r.laneName(lane)), textf(" first differs from the full cache at step\u00A0%s.", look.Count(lane.Diverged)))
	if r.run.Result == nil {
		return ui.Group{intro, note("The diagnosis comes when the run has ended.")}
	}
	d := r.run.Result.Lanes[lane.Index].Diagnosis
	if d == nil {
		return ui.Group{intro, note("A diagnosis needs shadow: true."), r.offer("shadow", "Run with the shadow")}
	}
	var spans ui.Group
	for i, span := range d.Spans {
		pin := button("Pin and rerun", func() { r.app.PinAndRerun(r.cell, lane.Index, span) }, ui.If(i == 0, ui.Class("primary")))
		where := "Position " + look.Count(span.Start)
		if span.End-span.Start > 1 {
			where = "Positions " + look.Count(span.Start) + " to " + look.Count(span.End-1)
		}
		spans = append(spans, el("li", el("q", text(cmp.Or(strings.TrimSpace(span.Text), look.Piece(span.Text)))), note("%s drew %s of the attention.", where, look.Percent(span.Lost)),
			el("div.actions", ui.If(!r.app.Doc.ReadOnly && !r.cell.Recorded && !r.cell.Running(), pin),
				quiet("Show its life", func() { r.app.Select(r.cell, lane.Index, span.Start) }))))
	}
	about := "Pin and rerun adds a cell that runs this lane with the span kept, beside a control that keeps as many random tokens. If only the first recovers, the span was the cause."
	if r.app.Doc.ReadOnly {
		about = "Pinning a span and running again tests whether it was the cause. That needs a copy of your own, on a kvlab server."
	}
	if len(spans) == 0 {
		about = "The lane had evicted nothing that the full cache looked at in this step."
	}
	return ui.Group{
		intro, el("h3", text("Next-token choices")),
		el("div.choices-pair", r.choices("full", look.Style{Series: look.Ink, Dash: "solid"}, d.Full), r.choices(lane.Label, lane.Style, d.Lane)),
		el("h3", text("Evicted spans that the full cache looked at")), note("%s", about), el("ol.spans", spans),
	}
}

func (r *results) choices(name string, s look.Style, choices []experiment.Choice) *ui.Node {
	var rows ui.Group
	for _, c := range choices {
		p := math.Exp(float64(c.Logprob))
		rows = append(rows, el("li", style("--lane:%s;--share:%.1f%%", s.Colour(r.theme()), 100*p), el("code", text(look.Piece(c.Text))), el("span", text(look.Percent(p)))))
	}
	return el("div", el("div.lane-name", marker(s, r.theme()), text(name)), el("ol.odds", rows))
}

func (r *results) life(at replay.Cursor) ui.Part {
	if !r.run.WasFed(r.run.Lanes[at.Lane], at.Position) {
		return note("The lane ended with or before position %s, so that was never fed to the model. It has no entry, draws no attention and cannot be evicted.", look.Count(at.Position))
	}
	where := "in the prompt"
	if at.Position >= len(r.run.Plan.Pieces) {
		where = "after the prompt, where lanes may hold different tokens"
	}
	var fates ui.Group
	for _, lane := range r.run.Shown() {
		fates = append(fates, r.fate(lane, at))
	}
	heading := "When it was evicted"
	if r.run.Plan.Windows != nil {
		heading = "When it was evicted, or left a window"
	}
	return ui.Group{note("Position %s, %s.", look.Count(at.Position), where), r.lifeCharts(at), el("h3", text(heading)), fates}
}

func (r *results) fate(lane *replay.Lane, at replay.Cursor) *ui.Node {
	name := "departures " + strconv.Itoa(lane.Index)
	head := ui.Group{ui.Key(name), el("div.lane-name", r.laneName(lane))}
	if r.run.Counts(lane, len(r.run.Series)-1).Evicted == 0 && r.run.Plan.Windows == nil {
		return el("div.fate", head, note("Never: this lane evicted nothing."))
	}
	tile, problem := r.run.Departures(lane)
	if tile == nil {
		return el("div.fate", head, problemNotice(problem))
	}
	left := slices.DeleteFunc(slices.Clone(tile.Values), func(step float32) bool { return math.IsNaN(float64(step)) })
	if len(left) == 0 {
		return el("div.fate", head, note("Never: no head evicted it."))
	}
	first, last := int(slices.Min(left)), int(slices.Max(left))
	words := fmt.Sprintf("From %s of %s, at step %s", look.Count(len(left)), look.Plural(len(tile.Values), "head", "heads"), look.Count(first))
	if last > first {
		words += " to " + look.Count(last)
	}
	plan := r.run.Plan
	c := r.grid(canvas{name: name, kind: "departures", source: tile, Map: heat.Map{
		Title: lane.Label, Scale: heat.Steps("step at which it left", len(r.run.Series)-1),
		Tile: heat.Transpose(&protocol.Tile{Width: plan.KVHeads, Height: plan.Layers, X1: plan.KVHeads, Y1: plan.Layers, Values: tile.Values}),
	}})
	if len(left) == len(tile.Values) && first == last {
		return el("div.fate", head, note("%s.", words), ui.If(at.Step != first, quiet("Go to that step", func() { r.run.Seek(first) })))
	}
	return el("div.fate", head, r.mapFigure(figure{name: "evictions-" + strconv.Itoa(lane.Index), title: words, follows: followsToken, caption: "Blank heads kept it to the end."},
		[]canvas{c}, c.height*3/2, r.canvas(c), r.key(c.Scale)))
}

func (r *results) lifeCharts(at replay.Cursor) ui.Part {
	attention := chart.Axis{Name: "attention", Log: true, Min: 1e-4, Max: 1}
	life := r.run.Life()
	if life == nil {
		return ui.Group{r.pooledLife(attention), ui.If(!r.run.Replayed(r.run.Watch()), r.replayOffer("Its attention and score in each lane"))}
	}
	type version struct {
		life       *protocol.Life
		departures int
	}
	v, left := version{life: life}, map[string][]float32{}
	for _, lane := range r.run.Shown() {
		if tile, _ := r.run.Departures(lane); tile != nil {
			v.departures++
			for i, step := range tile.Values {
				if layer, head := i/r.run.Plan.KVHeads, i%r.run.Plan.KVHeads; (at.Layer == replay.None || at.Layer == layer) && (at.Head == replay.None || at.Head == head) {
					left[lane.Label] = append(left[lane.Label], step)
				}
			}
		}
	}
	over := func(y chart.Axis, value func(w *experiment.Watched) (float32, bool)) func() chart.Chart {
		return func() chart.Chart {
			all := r.overLanes(func(lane *replay.Lane, step int) (float64, bool) {
				if steps := life.Lanes[lane.Index]; step < len(steps) && steps[step] != nil {
					v, ok := value(steps[step])
					return float64(v), ok
				}
				return 0, false
			})
			for _, s := range all {
				for i, p := range s.Points {
					s.Points[i].Marked = slices.Contains(left[s.Name], float32(p.X))
				}
			}
			return chart.Chart{Y: y, Series: all}
		}
	}
	var scores ui.Group
	for _, lane := range r.run.Shown() {
		if steps := life.Lanes[lane.Index]; at.Step < len(steps) && steps[at.Step] != nil && steps[at.Step].Scored {
			scores = append(scores, el("div.row", el("span", r.laneName(lane)), el("strong", text(look.Number(float64(steps[at.Step].Score))))))
		}
	}
	return ui.Group{
		r.plot(plot{name: "token-attention", title: "Its attention", data: v, follows: followsHeads | followsToken, overSteps: true,
			caption: "Over " + r.headWords() + ", as a mean of those that hold it. Markers show where it leaves heads.",
			build:   over(attention, func(w *experiment.Watched) (float32, bool) { return w.Attention, true })}),
		r.plot(plot{name: "token-score", title: "Its score", data: v, follows: followsHeads | followsToken, overSteps: true,
			caption: "At the steps when a policy scored it. Scales differ, so this is the share of a head's entries that score lower.",
			build:   over(chart.Axis{Name: "rank", Unit: chart.Share, Max: 1}, func(w *experiment.Watched) (float32, bool) { return w.Rank, w.Scored })}),
		ui.If(len(scores) > 0, el("div.scores", note("Scores at step %s", look.Count(at.Step)), scores)),
	}
}

// pooledLife charts what the stored attention map knows of the token.
func (r *results) pooledLife(y chart.Axis) *ui.Node {
	if r.run.Plan.Full < 0 && !r.shadowed() {
		return nil
	}
	tile, _ := r.run.PooledAttention()
	return r.plot(plot{
		name: "token-attention", title: "Its attention", data: tile, follows: followsToken, overSteps: true,
		caption: "In the full cache, as a mean over all heads. In a long run it is pooled with its neighbours.",
		build: func() chart.Chart {
			s := chart.Series{Name: "full", Style: look.Style{Series: look.Ink, Dash: "solid"}}
			for row := 0; tile != nil && row < tile.Height; row++ {
				if v := float64(tile.At(0, row)); !math.IsNaN(v) {
					s.Points = append(s.Points, chart.Point{X: float64(tile.Y0 + row*(tile.Y1-tile.Y0)/tile.Height), Y: v})
				}
			}
			return chart.Chart{Y: y, Series: []chart.Series{s}}
		},
	})
}
