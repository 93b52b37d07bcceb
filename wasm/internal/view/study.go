package view

import (
	"cmp"
	"encoding/json"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/wasm/internal/api"
	"kvlab/wasm/internal/chart"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/sheet"
	"kvlab/wasm/internal/ui"
)

// study is a report, with what is derived from it once.
type study struct {
	report.Report
	// Tuning is set, and nothing else, if the cell was a tuning.
	Tuning   *tuning
	sections []report.Section
	// ladders and styles have an item for each arm.
	ladders []string
	styles  []look.Style
}

// readReport sets r.study, once.
func (r *results) readReport() error {
	if r.study != nil {
		return nil
	}
	var s study
	if err := json.Unmarshal(r.run.Report, &s); err != nil {
		return err
	}
	r.study = &s
	if s.Tuning != nil {
		return nil
	}
	for _, arm := range s.Arms {
		s.ladders = append(s.ladders, cmp.Or(arm.Ladder, arm.Label))
	}
	s.sections, s.styles = s.Sections(), look.Styles(s.ladders)
	return nil
}

func (r *results) studyReport() *ui.Node {
	if err := r.readReport(); err != nil {
		return problemNotice(api.Damaged(err))
	}
	s := r.study
	if s.Tuning != nil {
		return r.tuningReport(s.Tuning)
	}
	var facts, sections, warnings ui.Group
	for _, fact := range s.Facts() {
		facts = append(facts, note("%s", fact))
	}
	for i, section := range s.sections {
		sections = append(sections, r.section(strconv.Itoa(i+1), section))
	}
	for _, w := range s.Warnings {
		warnings = append(warnings, el("li.notice.warning", el("p", text(w.Text))))
	}
	return el("div.report", el("div.facts", facts), r.studyCharts(), sections, r.regressions(),
		ui.If(len(warnings) > 0, el("div", el("strong", text("Warnings")), el("ul", warnings))),
		el("div.notice.verdict", el("p", el("strong", text("Verdict: ")), text(s.Verdict.Text)),
			ui.If(!r.app.Offline, button("Download the report", func() { r.app.DownloadReport(r.cell) })),
			ui.If(s.Certificate != nil, button("Download the certificate", func() { r.browser.Download(r.certificateName(), s.Certificate) }))),
		r.next())
}

// shellSpecial matches what a file's name cannot have in a command without quotes.
var shellSpecial = regexp.MustCompile(`[^\pL\pN._-]+`)

// certificateName differs between the studies of a notebook.
func (r *results) certificateName() string {
	return shellSpecial.ReplaceAllString(r.fileName(figure{name: "certificate"}), "-") + ".json"
}

// next says what to do with the arm that ships.
func (r *results) next() *ui.Node {
	next := r.study.Next
	if next == nil {
		return nil
	}
	var others ui.Group
	for _, near := range next.Elsewhere {
		others = append(others, el("dt", text(near.Tool)), el("dd", el("code", text(cmp.Or(near.Setting, "none"))), ui.If(near.Note != "", note("%s", near.Note))))
	}
	serve := strings.Replace(next.Serve, "=certificate.json", "="+r.certificateName(), 1)
	return el("div.next", el("strong", text("To serve it, from the folder with its certificate")), el("pre", text(serve)),
		el("div.actions", button("Copy the command", func() { r.app.Copy("command", serve) })),
		el("strong", text("The nearest settings elsewhere")), el("dl", others), note("%s", next.Caveat))
}

// loss draws each arm's loss above the full cache's, along the text that was fed.
func (r *results) loss(number string, bands []report.LossBand) ui.Part {
	if len(bands) == 0 {
		return nil
	}
	s := r.study
	var labels []string
	for _, arm := range s.Arms {
		labels = append(labels, arm.Label)
	}
	return el("div.series", r.curveKey(labels, s.styles), r.plot(plot{name: "loss-" + number, title: "Loss above the full cache's",
		caption: "One curve an arm, by position in the text that was fed.",
		build: func() chart.Chart {
			c := chart.Chart{Kind: chart.Curves, X: chart.Axis{Name: "position", Unit: chart.Whole}, Y: chart.Axis{Name: "nats a token"}}
			for i, arm := range s.Arms {
				curve := chart.Series{Name: arm.Label, Style: s.styles[i]}
				for _, band := range bands {
					curve.Add(chart.Point{X: float64(band.From+band.To) / 2, Y: band.Loss[i] - band.Loss[0], Note: arm.Label})
				}
				c.Series = append(c.Series, curve)
			}
			return c
		}}))
}

func (r *results) studyCharts() ui.Part {
	s := r.study
	return el("div.series", r.curveKey(s.ladders, s.styles), el("div.pair",
		r.plot(plot{name: "frontier", title: "Score against cache size",
			caption: "One curve a policy and one point a budget, with its interval. Higher and further left is better; the grey band is the frontier.",
			build: func() chart.Chart {
				c := s.curves(chart.Axis{Name: s.Measure, Unit: chart.Share, Max: 1}, func(arm report.Arm) report.Mean { return arm.Score })
				for _, arm := range s.Arms {
					if arm.Frontier {
						c.Band.Add(chart.Point{X: float64(arm.MeanBytes), Y: arm.Score.Mean})
					}
				}
				return c
			}}),
		r.plot(plot{name: "differences", title: "Difference from the full cache",
			caption: "Paired item by item. The intervals are not corrected for the number of arms; the table's p-values are.",
			build: func() chart.Chart {
				return s.curves(chart.Axis{Name: "points", Unit: chart.Points}, func(arm report.Arm) report.Mean {
					return cmp.Or(arm.Difference, &report.Difference{}).Mean
				})
			}})))
}

func (r *results) section(number string, s report.Section) ui.Part {
	t := &sheet.Table{}
	for _, c := range s.Columns {
		t.Header = append(t.Header, c.Name)
	}
	for _, row := range s.Rows {
		var cells []sheet.Cell
		for i, c := range row.Cells {
			value, err := strconv.ParseFloat(c, 64)
			cells = append(cells, sheet.Cell{Text: c, Value: value, Numeric: err == nil && !s.Columns[i].Words, Right: !s.Columns[i].Words})
		}
		t.Add(cells...)
	}
	var notes ui.Group
	for _, n := range s.Notes {
		notes = append(notes, note("%s", n))
	}
	return ui.Group{
		r.loss(number, s.Loss),
		r.figure(figure{name: "table-" + number, title: s.Title, table: t, data: func() *sheet.Table { return t }},
			table(s.Title, t, func(row int) ui.Part { return marker(r.study.styles[s.Rows[row].Arm], r.theme()) }), el("div", notes)),
		r.needles(number, s.Task),
	}
}

// curves sets a value of each arm against its bytes.
func (s *study) curves(y chart.Axis, value func(report.Arm) report.Mean) chart.Chart {
	c := chart.Chart{Kind: chart.Curves, X: chart.Axis{Name: "mean cache", Unit: chart.Bytes}, Y: y}
	for i, arm := range s.Arms {
		n := slices.IndexFunc(c.Series, func(curve chart.Series) bool { return curve.Name == s.ladders[i] })
		if n < 0 {
			n, c.Series = len(c.Series), append(c.Series, chart.Series{Name: s.ladders[i], Style: s.styles[i]})
		}
		v := value(arm)
		p := chart.Point{X: float64(arm.MeanBytes), Y: v.Mean, Low: v.Low, High: v.High, Note: arm.Label}
		if arm.Frontier {
			p.Note += ", on the frontier"
		}
		c.Series[n].Add(p)
	}
	return c
}

// needles shows each arm's score by the needle's depth and the text's length, as a tinted table.
func (r *results) needles(number string, task *report.TaskReport) *ui.Node {
	if task == nil || len(task.Heat) == 0 {
		return nil
	}
	var depths []float64
	var lengths []int
	for _, c := range task.Heat {
		depths, lengths = append(depths, c.Depth), append(lengths, c.Length)
	}
	depths, lengths = slices.Compact(slices.Sorted(slices.Values(depths))), slices.Compact(slices.Sorted(slices.Values(lengths)))
	all := &sheet.Table{Header: []string{"Arm", "Length"}}
	for _, depth := range depths {
		all.Header = append(all.Header, "Depth "+look.Percent(depth))
	}
	var maps ui.Group
	for arm, scores := range task.Arms {
		head, rows := ui.Group{el("td")}, ui.Group{}
		for _, depth := range depths {
			head = append(head, el("th", attr("scope", "col"), text(look.Percent(depth))))
		}
		for _, length := range lengths {
			row, cells := ui.Group{el("th", attr("scope", "row"), text(look.Count(length)))}, []sheet.Cell{sheet.Text(scores.Label), sheet.Number(float64(length), look.Number)}
			for _, depth := range depths {
				score := math.NaN()
				if i := slices.IndexFunc(task.Heat, func(c report.HeatCell) bool { return c.Depth == depth && c.Length == length }); i >= 0 {
					score = task.Heat[i].Scores[arm]
				}
				cell := sheet.Number(score, look.Percent)
				if !math.IsNaN(score) {
					cell.Tint = new(scoreTint(look.Light, score))
				}
				row, cells = append(row, r.heatCell(score)), append(cells, cell)
			}
			rows = append(rows, el("tr", row))
			all.Add(cells...)
		}
		maps = append(maps, el("table.heat", el("caption.lane-name", marker(r.study.styles[arm], r.theme()), text(scores.Label)), el("thead", el("tr", head)), el("tbody", rows)))
	}
	return r.figure(figure{name: "needles-" + number, title: "Depth and length: " + task.Name, table: all, data: func() *sheet.Table { return all },
		caption: "Mean score in percent, by the needle's depth in the text (across) and the text's length in tokens (down)."}, el("div.heats", maps))
}

func (r *results) heatCell(score float64) *ui.Node {
	if math.IsNaN(score) {
		return el("td", text(look.None))
	}
	return el("td", style("background:%s", scoreTint(r.theme(), score)), textf("%.0f", 100*score))
}

func scoreTint(t *look.Theme, score float64) look.Colour {
	return t.Background.Mix(t.Ramp[3], 0.05+0.55*score)
}

// questionOf is an item's question, or else the end of its last input.
func questionOf(spec experiment.Spec) string {
	const longest = 400
	question := spec.Prompt
	for _, m := range slices.Concat(spec.Messages, spec.Turns) {
		if m.Role == "user" {
			question = m.Content
		}
	}
	question = strings.TrimSpace(cmp.Or(spec.Question, question))
	if len(question) > longest && spec.Question == "" {
		return "…" + strings.ToValidUTF8(question[len(question)-longest:], "")
	}
	return question
}

func (r *results) regressions() *ui.Node {
	if len(r.study.Regressions) == 0 {
		return nil
	}
	var items ui.Group
	for _, item := range r.study.Regressions {
		output := func(name string, score float64, said string) *ui.Node {
			return el("div", note("%s, scoring %s", name, look.Number(score)), el("q", focusable, text(strings.TrimSpace(said))))
		}
		items = append(items, el("li.regression",
			el("div", el("div.item", text(item.Item)),
				ui.If(!r.app.Doc.ReadOnly, quiet("Open as an experiment", func() { r.app.OpenExperiment(r.cell, item.Experiment) }))),
			el("div.asked", el("dl", el("dt", text("Question")), el("dd", text(questionOf(item.Experiment))),
				ui.If(len(item.Answers) > 0, el("dt", text("Answer")), el("dd", text(strings.Join(item.Answers, " or ")))))),
			output("full", item.FullScore, item.FullOutput), output(item.Arm, item.Score, item.Output)))
	}
	return el("details", attr("open", ""), el("summary.title", text("Regressions")), el("ul.regressions", items))
}
