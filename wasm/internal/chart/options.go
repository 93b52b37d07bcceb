package chart

import (
	"encoding/json"
	"math"
	"strconv"

	"github.com/go-echarts/go-echarts/v2/charts"
	"github.com/go-echarts/go-echarts/v2/opts"
	"github.com/go-echarts/go-echarts/v2/types"

	"kvlab/wasm/internal/flow"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/paper"
	"kvlab/wasm/internal/ui"
)

// The margins of the plotting area, in pixels. The page lays its cursor over that area.
const (
	Left   = 48
	Right  = 16
	Top    = 28
	Bottom = 40
)

// PaperWidth is the width of a saved chart.
const PaperWidth = 560

const (
	// buckets is about half the pixels across a line chart on the page. A saved one has twice as many.
	buckets = 100
	// maxMarks bounds the markers on a line, which would else hide it.
	maxMarks = 16
)

// Options returns the chart's ECharts options for the page.
func (c Chart) Options(t *look.Theme) []byte { return c.options(t, Top, nil) }

// Paper returns options with a legend, on white, and the height that they need.
func (c Chart) Paper() (options []byte, height int) {
	rows, used := 1, 0
	var names []string
	for _, s := range c.Series {
		width := 45 + 7*flow.Width(s.Name)
		used += width
		if used > PaperWidth-Right {
			rows, used = rows+1, width
		}
		names = append(names, ui.Printable(s.Name))
	}
	legend := opts.Legend{Show: opts.Bool(c.Kind != Bars), Left: "8", Top: "4", Data: names, TextStyle: &opts.TextStyle{Color: look.Light.Text.String()}}
	return c.options(look.Light, Top+8+24*rows, &legend), 300 + 24*rows
}

func (c Chart) options(t *look.Theme, top int, legend *opts.Legend) []byte {
	x, y := c.scale(c.X, func(p Point) float64 { return p.X }), c.scale(c.Y, func(p Point) float64 { return p.Y })
	detail := buckets
	if legend != nil {
		detail *= 2
	}
	plot := charts.NewLine()
	plot.SetGlobalOptions(
		charts.WithAnimation(false), charts.WithLegendOpts(opts.Legend{Show: opts.Bool(false)}),
		charts.WithTooltipOpts(c.tooltip(t)), charts.WithXAxisOpts(x.horizontal(t)),
		charts.WithGridOpts(opts.Grid{Left: strconv.Itoa(Left), Right: strconv.Itoa(Right), Top: strconv.Itoa(top), Bottom: strconv.Itoa(Bottom)}),
	)
	for i, s := range c.Series {
		plot.AddSeries(ui.Printable(s.Name), c.data(i, detail, x, y), c.pen(s.Style, t)...)
	}
	addLine(plot, c.Band.Points, x, y, opts.LineStyle{Color: t.Muted.String(), Width: 9, Opacity: opts.Float(0.18)})
	for _, s := range c.Series {
		for _, p := range s.Points {
			if p.Low != p.High {
				addLine(plot, []Point{{X: p.X, Y: p.Low}, {X: p.X, Y: p.High}}, x, y, opts.LineStyle{Color: s.Style.Colour(t).String(), Width: 1, Opacity: opts.Float(0.7)})
			}
		}
	}
	plot.Validate()
	options := plot.JSON()
	// go-echarts has no fields for these.
	options["yAxis"] = yAxis{
		YAxis: y.vertical(t), Tick: opts.AxisTick{Show: opts.Bool(false)}, NameStyle: map[string]any{"align": "left", "padding": []int{0, 0, 0, 8 - Left}},
		Labels: richLabels{y.labels(t), map[string]any{"power": map[string]any{"fontSize": 9, "padding": []int{0, 0, 8, 0}}}},
	}
	options["textStyle"] = opts.TextStyle{Color: t.Muted.String(), FontFamily: "-apple-system, Segoe UI, Roboto, Inter, " + paper.Font}
	if legend != nil {
		options["legend"], options["backgroundColor"] = legend, t.Background.String()
		options["textStyle"] = opts.TextStyle{Color: t.Text.String(), FontFamily: paper.Font}
	}
	data, _ := json.Marshal(options) // place lets no NaN or infinity through
	return data
}

type yAxis struct {
	opts.YAxis
	Tick      opts.AxisTick  `json:"axisTick"`
	NameStyle map[string]any `json:"nameTextStyle"`
	Labels    richLabels     `json:"axisLabel"`
}

type richLabels struct {
	*opts.AxisLabel
	Rich map[string]any `json:"rich"`
}

func (c Chart) tooltip(t *look.Theme) opts.Tooltip {
	tip := opts.Tooltip{Show: opts.Bool(true), Trigger: "axis", BackgroundColor: t.Background.String(), BorderColor: t.Rule.String()}
	if c.Kind == Curves {
		tip.Trigger = "item"
	}
	return tip
}

// Unscale returns the X of a point from the number that ECharts has for it.
func (c Chart) Unscale(x float64) float64 {
	return x * c.scale(c.X, func(p Point) float64 { return p.X }).size
}

func (c Chart) data(series, detail int, x, y scale) []opts.LineData {
	points := thin(c.Series[series].Points, c.X.Min, c.X.Max, detail)
	// Each series has its own phase, so that lines that coincide all show their markers.
	gap := 1 + len(points)/maxMarks
	phase := series * gap / len(c.Series)
	data := make([]opts.LineData, len(points))
	for i, next := 0, 0; i < len(points); i++ {
		p := points[i]
		data[i].Value = [2]float64{x.place(p.X), y.place(p.Y)}
		switch {
		case c.Kind != Lines || len(points) == 1:
		case p.Marked && i >= next:
			next, phase = i+gap+phase, 0
		default:
			data[i].Symbol = "none"
		}
	}
	return data
}

func (c Chart) pen(style look.Style, t *look.Theme) []charts.SeriesOpts {
	colour, size := style.Colour(t).String(), 6
	if c.Kind == Curves {
		size = 10
	} else if style.Series == look.Ink {
		size = 4 // a ring is larger by its line
	}
	symbol, fill := style.Symbol(), opts.ItemStyle{Color: colour}
	if style.Series == look.Ink && c.Kind != Bars && t != look.Light { // ECharts fills its own ring with white
		symbol, fill = "circle", opts.ItemStyle{Color: t.Background.String(), BorderColor: colour, BorderWidth: 2}
	}
	return []charts.SeriesOpts{
		charts.WithLineChartOpts(opts.LineChart{Symbol: symbol, SymbolSize: size}),
		charts.WithLineStyleOpts(opts.LineStyle{Color: colour, Width: 1.5, Type: style.Dash}),
		charts.WithItemStyleOpts(fill),
		charts.WithSeriesOpts(func(s *charts.SingleSeries) {
			if c.Kind == Bars {
				s.Type, s.BarMaxWidth = types.ChartBar, "24"
			}
		}),
	}
}

// addLine draws a line that has no name, markers or tooltip.
func addLine(plot *charts.Line, points []Point, x, y scale, pen opts.LineStyle) {
	var data []opts.LineData
	for _, p := range points {
		data = append(data, opts.LineData{Value: [2]float64{x.place(p.X), y.place(p.Y)}})
	}
	if len(data) > 1 {
		plot.AddSeries("", data, charts.WithLineChartOpts(opts.LineChart{Symbol: "none"}), charts.WithLineStyleOpts(pen))
	}
}

// scale is an axis with the size of the unit in which its labels count.
type scale struct {
	Axis
	size float64
}

func (c Chart) scale(a Axis, of func(Point) float64) scale {
	switch a.Unit {
	case Share, Points:
		return scale{a, 0.01}
	case Bytes:
		most := 0.0
		for _, s := range c.Series {
			for _, p := range s.Points {
				most = max(most, of(p))
			}
		}
		unit, size := look.ByteUnit(most)
		a.Name += " (" + unit + ")"
		return scale{a, size}
	}
	return scale{a, 1}
}

// place gives ECharts exponents for a log axis. Its own rounds the bounds to the data's decimals, and so to 0.
func (s scale) place(v float64) float64 {
	if math.IsNaN(v) || s.Log && v < s.Min {
		v = s.Min
	}
	if s.Log {
		return math.Round(1e6*math.Log10(v)) / 1e6
	}
	return min(max(v/s.size, -math.MaxFloat32), math.MaxFloat32)
}

func (s scale) bounds() (low, high any, interval float64) {
	if s.Min < s.Max {
		low, high = s.place(s.Min), s.place(s.Max)
	}
	if s.Unit == Whole || s.Log {
		interval = 1
	}
	return low, high, interval
}

func (s scale) labels(t *look.Theme) *opts.AxisLabel {
	labels := &opts.AxisLabel{Show: opts.Bool(true), Color: t.Muted.String(), FontSize: 11, HideOverlap: opts.Bool(true)}
	if s.Unit == Share {
		labels.Formatter = "{value}%"
	} else if s.Log {
		labels.Formatter = "10{power|{value}}"
	}
	return labels
}

func (s scale) horizontal(t *look.Theme) opts.XAxis {
	low, high, interval := s.bounds()
	labels := s.labels(t)
	if high != nil { // the last step is seldom round, and would crowd the label before it
		labels.ShowMaxLabel = opts.Bool(false)
	}
	return opts.XAxis{
		Type: "value", Min: low, Max: high, MinInterval: interval, Name: s.Name, NameLocation: "middle", NameGap: 24,
		AxisLabel: labels, SplitLine: &opts.SplitLine{Show: opts.Bool(false)},
		AxisLine: &opts.AxisLine{Show: opts.Bool(true), OnZero: opts.Bool(false), LineStyle: &opts.LineStyle{Color: t.Muted.String()}},
	}
}

func (s scale) vertical(t *look.Theme) opts.YAxis {
	low, high, interval := s.bounds()
	splits := 4
	if s.Unit == Share && s.Max == 1 {
		splits = 5 // with 4, ECharts would count in thirties
	} else if s.Unit == Points {
		splits = 6 // with fewer, it would run past -100
	}
	return opts.YAxis{
		Type: "value", Min: low, Max: high, MinInterval: interval, Name: s.Name, NameGap: 12, SplitNumber: splits,
		SplitLine: &opts.SplitLine{Show: opts.Bool(true), LineStyle: &opts.LineStyle{Color: t.Rule.String()}},
		AxisLine:  &opts.AxisLine{Show: opts.Bool(false), LineStyle: &opts.LineStyle{Color: t.Muted.String()}},
	}
}
