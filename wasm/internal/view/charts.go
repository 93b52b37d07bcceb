package view

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"kvlab/engine/experiment"
	"kvlab/wasm/internal/chart"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/replay"
	"kvlab/wasm/internal/sheet"
	"kvlab/wasm/internal/ui"
)

// chartVersion is all that a chart depends on. The cursor is not part of it, so scrubbing redraws no chart.
type chartVersion struct {
	run   *replay.Run
	epoch int
	steps replay.Range
	lanes uint64
	theme *look.Theme
	// data is comparable, and stands for whatever else the chart was made from.
	data any
}

type cachedChart struct {
	version chartVersion
	chart   chart.Chart
}

// plot is a figure that holds one chart.
type plot struct {
	name, title, caption string
	data                 any
	follows              cursorParts
	// overSteps links the chart to the scrubber.
	overSteps bool
	build     func() chart.Chart
}

func (r *results) plot(p plot) *ui.Node {
	version := chartVersion{r.run, r.run.Epoch, r.run.Cursor.Steps, r.run.Cursor.Lanes, r.theme(), p.data}
	if r.charts[p.name].version != version {
		c := p.build()
		if p.overSteps {
			steps := r.run.At().Steps
			c.X = chart.Axis{Name: "step", Unit: chart.Whole, Min: float64(steps.From), Max: float64(max(steps.To-1, steps.From+1))}
		}
		r.charts[p.name] = cachedChart{version, c}
	}
	c := r.charts[p.name].chart
	svg := func() string {
		options, height := c.Paper()
		return r.browser.ChartSVG(options, chart.PaperWidth, height)
	}
	frame := el("div.plot", role("img"), labelled(p.title+". Its data can be saved as CSV."), el("div.echart", &ui.Plot{
		Version: version,
		Options: func() []byte { return c.Options(version.theme) },
		Tip:     func(series int, x float64) *ui.Node { return tooltip(c, series, c.Unscale(x), version.theme) },
	}))
	if p.overSteps {
		frame = el("div.linked", frame, r.stepCursor(p.name, c.X))
	}
	return r.figure(figure{name: p.name, title: p.title, caption: p.caption, follows: p.follows, svg: svg, data: func() *sheet.Table { return c.Data() }}, frame)
}

// stepCursor lays the scrubber's step over a chart, and lets the pointer move it.
func (r *results) stepCursor(name string, x chart.Axis) ui.Part {
	width, steps := float64(max(r.widths[name], 2*(chart.Left+chart.Right))), r.run.At().Steps
	share := (float64(r.run.At().Step) - x.Min) / (x.Max - x.Min)
	if r.run.Running() {
		share = min(share, 1) // the chart is drawn less often than steps come
	}
	from, to, dragged := r.pointer.dragged(name)
	return ui.Group{
		r.measures(name),
		r.handlers(surface{
			name: name, left: chart.Left / width, right: chart.Right / width,
			click: func(at point) { r.run.Seek(int(math.Round(x.Min + at.x*(x.Max-x.Min)))) },
			drag:  func(from, to point) { r.run.Cursor.Steps = part(steps, from.x, to.x) },
		}),
		el("div.overlay", style("inset:%dpx %dpx %dpx %dpx", chart.Top, chart.Right, chart.Bottom, chart.Left), r.turnsAcross(x.Min, x.Max),
			ui.If(r.run.Cursor.Step != replay.None && share >= 0 && share <= 1, el("div.upright", style("left:%.2f%%", 100*share))),
			ui.If(dragged, el("div.brush", style("inset:0 %.1f%% 0 %.1f%%", 100*(1-to.x), 100*from.x)))),
	}
}

func tooltip(c chart.Chart, series int, x float64, t *look.Theme) *ui.Node {
	rows := ui.Group{el("div.note", text(c.X.Name+" "+c.X.Format(x)))}
	for i, s := range c.Series {
		if p, ok := s.At(x); ok && (c.Kind != chart.Curves || i == series) {
			if p.Marked {
				p.Note = "evicts"
			}
			rows = append(rows, el("div.row", el("span", marker(s.Style, t), text(s.Name)), el("span.note", text(p.Note)), el("strong", text(c.Y.Format(p.Y)))))
		}
	}
	return el("div.tip", rows)
}

// overLanes makes a series for each shown lane from a function, which may skip steps.
func (r *results) overLanes(value func(lane *replay.Lane, step int) (float64, bool)) (all []chart.Series) {
	for _, lane := range r.run.Shown() {
		s := chart.Series{Name: lane.Label, Style: lane.Style, Points: make([]chart.Point, 0, len(r.run.Series))}
		for step := range r.run.Series {
			if y, ok := value(lane, step); ok {
				s.Points = append(s.Points, chart.Point{X: float64(step), Y: y, Marked: r.run.Evicts(lane, step)})
			}
		}
		if len(s.Points) > 0 {
			all = append(all, s)
		}
	}
	return all
}

func (r *results) shadowPlot(name, title, caption string, y chart.Axis, value func(step int, s *experiment.Shadow) float64) *ui.Node {
	return r.plot(plot{name: name, title: title, caption: caption, overSteps: true, build: func() chart.Chart {
		return chart.Chart{Y: y, Series: r.overLanes(func(lane *replay.Lane, step int) (float64, bool) {
			if s := r.run.Series[step].Lanes[lane.Index].Shadow; s != nil && lane.Index != r.run.Plan.Full {
				return value(step, s), true
			}
			return 0, false
		})}
	}})
}

func (r *results) shadowed() bool {
	return slices.ContainsFunc(r.run.Series[0].Lanes, func(s experiment.LaneStep) bool { return s.Shadow != nil })
}

func (r *results) series() *ui.Node {
	bytes := r.plot(plot{
		name: "bytes", title: "Cache size", overSteps: true,
		caption: "Keys and values held after each step. Markers show where a lane evicts.",
		build: func() chart.Chart {
			return chart.Chart{Y: chart.Axis{Name: "cache", Unit: chart.Bytes}, Series: r.overLanes(func(lane *replay.Lane, step int) (float64, bool) {
				s := r.run.Series[step].Lanes[lane.Index]
				return float64(s.Bytes), s.Token >= 0
			})}
		},
	})
	if !r.shadowed() {
		return el("div.pair", bytes, el("div.absent", note("KL, agreement and lost attention compare each policy with the full cache. They need shadow:\u00A0true."),
			r.offer("shadow", "Compare with the full cache")))
	}
	agreed := 0
	plots := el("div.plots", bytes,
		r.shadowPlot("kl", "Divergence", klWords, chart.Axis{Name: "KL (nats)"}, func(_ int, s *experiment.Shadow) float64 { return float64(s.KL) }),
		r.shadowPlot("agreement", "Top-1 agreement", "The share of steps so far at which a lane and the full cache find the same token likeliest.",
			chart.Axis{Name: "share of steps", Unit: chart.Share, Max: 1}, func(step int, s *experiment.Shadow) float64 {
				if step == 0 {
					agreed = 0
				}
				if s.Agree {
					agreed++
				}
				return float64(agreed) / float64(step+1)
			}),
		r.shadowPlot("lost", "Lost attention", "The share of the full cache's attention that falls on entries a lane has evicted.",
			chart.Axis{Name: "share of attention", Unit: chart.Share}, func(_ int, s *experiment.Shadow) float64 { return float64(s.Lost) }))
	last := r.run.FullSteps() - 1
	return el("div.series", r.lineKey(), plots, ui.If(last < len(r.run.Series)-1, note("The comparisons stop at step %s, where the full cache's text ends.", look.Count(last))))
}

// lineKey names the lines of the charts, since the legend has scrolled away by then.
func (r *results) lineKey() *ui.Node {
	var names ui.Group
	for _, lane := range r.run.Shown() {
		names = append(names, r.keyItem(lane.Style, lane.Label))
	}
	return el("div.names", names)
}

func (r *results) keyItem(s look.Style, name string) *ui.Node {
	return el("span", r.stroke(s), ui.If(s.Series != look.Ink, marker(s, r.theme())), text(name))
}

func (r *results) stroke(s look.Style) *ui.Node {
	return el("span.stroke", style("border-top:2px %s %s", s.Dash, s.Colour(r.theme())))
}

// curveKey names each family once. A curve in ink has rings for points.
func (r *results) curveKey(names []string, styles []look.Style) *ui.Node {
	var items ui.Group
	for i, name := range names {
		switch s := styles[i]; {
		case slices.Index(names, name) < i:
		case s.Series == look.Ink:
			items = append(items, el("span", ui.If(s.Dash != "solid", r.stroke(s)), el("span.marker.ring"), text(name)))
		default:
			items = append(items, r.keyItem(s, name))
		}
	}
	return el("div.names", items)
}

// offer is a button that turns a setting on and runs the cell again.
func (r *results) offer(key, label string) ui.Part {
	c := r.cell
	return ui.If(!r.app.Doc.ReadOnly && c.Form != nil && !c.Form.Is(key) && !c.Running(), button(label, func() {
		r.app.Edit(c, c.Form.SetValue(key, "true"))
		r.app.Run(c)
	}))
}

func (r *results) sweep() *ui.Node {
	result := r.run.Result
	if result == nil {
		return note("The sweep is drawn when all lanes have ended.")
	}
	curves := func(y chart.Axis, value func(experiment.LaneResult) float64) func() chart.Chart {
		return func() chart.Chart {
			return chart.Chart{Kind: chart.Curves, X: chart.Axis{Name: "mean cache", Unit: chart.Bytes}, Y: y, Series: r.families(value)}
		}
	}
	first := r.plot(plot{
		name: "sweep-steps", title: "How long the text stays the same",
		caption: "The step of the first divergence, or the lane's length if there is none. Bytes count pages and signals, as a mean over steps.",
		build: curves(chart.Axis{Name: "steps", Unit: chart.Whole}, func(l experiment.LaneResult) float64 {
			if l.FirstDivergence != nil {
				return float64(*l.FirstDivergence)
			}
			return float64(len(l.Tokens))
		}),
	})
	if !r.shadowed() && r.run.Plan.Full < 0 {
		return el("div.absent", note("A sweep needs the full cache to compare with."), r.offer("shadow", "Compare with the full cache"))
	}
	var names []string
	var styles []look.Style
	for _, lane := range r.run.Lanes {
		if r.run.InSweep(lane) {
			names, styles = append(names, lane.Family), append(styles, lane.Style)
		}
	}
	if !r.shadowed() {
		return el("div.series", r.curveKey(names, styles), el("div.pair.tall", first))
	}
	return el("div.series", r.curveKey(names, styles), el("div.pair.tall", r.plot(plot{
		name: "sweep", title: "Divergence against cache size", caption: "One curve a policy and one point a budget. Lower and further left is better.",
		build: curves(chart.Axis{Name: "mean KL (nats)"}, func(l experiment.LaneResult) float64 { return cmp.Or(l.Shadow, &experiment.ShadowMeans{}).KL }),
	}), first))
}

// families makes a curve over bytes for each policy of a sweep.
func (r *results) families(value func(experiment.LaneResult) float64) (curves []chart.Series) {
	for _, lane := range r.run.Lanes {
		if !r.run.InSweep(lane) {
			continue
		}
		i := slices.IndexFunc(curves, func(s chart.Series) bool { return s.Name == lane.Family })
		if i < 0 {
			i, curves = len(curves), append(curves, chart.Series{Name: lane.Family, Style: lane.Style})
		}
		l := r.run.Result.Lanes[lane.Index]
		p := chart.Point{X: float64(l.MeanBytes + l.MeanSignalBytes), Y: value(l)}
		if l.Budget > 0 {
			p.Note = fmt.Sprint("budget ", l.Budget)
		}
		curves[i].Add(p)
	}
	return curves
}
