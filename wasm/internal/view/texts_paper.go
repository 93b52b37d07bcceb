package view

import (
	"strings"
	"unicode"

	"kvlab/wasm/internal/flow"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/paper"
	"kvlab/wasm/internal/replay"
	"kvlab/wasm/internal/sheet"
	"kvlab/wasm/internal/ui"
)

// The saved form of the texts. A passage longer than paperLines is cut to those that start where its pane does.
const paperColumns, paperLetter, paperLine, paperLines, paperGap = 44, 7, 18, 40, 24

func (r *results) textsSVG() string {
	const width = paperColumns*paperLetter + paperGap
	shown, step := r.run.Shown(), r.run.At().Step
	across := min(len(shown), 4)
	var parts ui.Group
	y := 0
	for row := 0; row < len(shown); row += across {
		lanes := shown[row:min(row+across, len(shown))]
		for _, name := range []string{"output", "prompt"} {
			height := 0
			for i, lane := range lanes {
				content, heading := r.output(lane, step), paper.Label(0, 12, "start", lane.Label, ui.Attr("font-weight", "bold"), paper.Fill(lane.Style.Colour(look.Light)))
				if name == "prompt" {
					content, heading = r.prompt(lane), paper.Label(0, 12, "start", r.holdWords(lane, step), paper.Fill(look.Light.Muted))
				}
				drawn, lines := r.passageSVG(name, content)
				parts, height = append(parts, paper.At(i*width, y, heading, paper.At(0, paperLine+2, drawn))), max(height, lines)
			}
			y += (height + 2) * paperLine
		}
	}
	return paper.SVG(across*width-paperGap, y-paperLine/2, parts)
}

func (r *results) passageSVG(name string, content passage) (drawn ui.Part, lines int) {
	t, first := content.layOut(flow.New(paperColumns)), 0
	p := r.panes[name]
	if name == "output" {
		p = r.panes[r.outputName(content.lane)]
	}
	if p != nil && p.text.Tokens() > 0 && t.Lines() > paperLines {
		first = min(t.LineOf(p.text.Line(min(p.top/lineHeight, p.text.Lines()-1))[0].Token), t.Lines()-paperLines)
	}
	marks, lines := r.marks(content.lane, name, r.spanOf(content, t, first)), min(t.Lines(), paperLines)
	var parts ui.Group
	for i := range lines {
		x := 0
		for n, f := range t.Line(first + i) {
			if n == 0 && t.Hangs(first+i) {
				f.Text = f.Text[1:]
			}
			width := paperLetter * flow.Width(f.Text)
			parts = append(parts, paper.At(x, i*paperLine, marks.of(content.token(f.Token)).svg(f.Text, width, content.lane.Style.Colour(look.Light))))
			x += width
		}
	}
	return el("g", attr("font-family", "Menlo, Consolas, monospace"), parts), lines
}

// spanOf returns the positions on paperLines lines of a passage.
func (r *results) spanOf(content passage, t *flow.Text, first int) replay.Range {
	if content.count == 0 {
		return replay.Range{}
	}
	from := content.token(t.Line(first)[0].Token).Position
	return replay.Range{From: from, To: from + paperLines*paperColumns}
}

func (m mark) svg(piece string, width int, colour look.Colour) ui.Part {
	t, ink := look.Light, look.Light.Text
	strength := map[bool]float64{false: 0.13, true: 0.04}[colour == ink]
	var parts ui.Group
	switch {
	case m.held == 0:
		parts, ink = append(parts, paper.Rect(0, 8, width, 1, t.Muted)), t.Muted
	case m.held > 0:
		parts = append(parts, paper.Rect(0, 0, width, 16, t.Background.Mix(colour, 0.03+strength*m.held)),
			paper.Rect(0, 15, width, 1, t.Background.Mix(colour, 0.2+0.6*m.held)), ui.If(m.pinned, paper.Rect(0, 13, width, 1, colour)))
	}
	if m.differs {
		parts = append(parts, el("rect", paper.Number("width", max(width, 3)), paper.Number("height", 16), attr("fill", "none"), attr("stroke", t.Text.String())))
	}
	// Viewers differ in which spaces they keep, so a word is placed and its spaces are not written.
	shown := strings.ReplaceAll(piece, "\n", "↵")
	word, from := strings.TrimSpace(shown), width-paperLetter*flow.Width(strings.TrimLeftFunc(shown, unicode.IsSpace))
	return append(parts, ui.If(word != "", paper.Label(from, 12, "start", word, paper.Fill(ink),
		paper.Number("textLength", paperLetter*flow.Width(word)), attr("lengthAdjust", "spacingAndGlyphs"))))
}

// textsData lists every token. The share held is blank where a very large recording has not been fetched.
func (r *results) textsData() *sheet.Table {
	t := &sheet.Table{Header: []string{"lane", "position", "step", "text as JSON", "share of heads holding"}}
	for _, lane := range r.run.Shown() {
		marks := r.marks(lane, "prompt", replay.Range{To: r.run.Positions()})
		for _, content := range []passage{r.prompt(lane), writtenBy(lane, marks.at.Step, false)} {
			for i := range content.count {
				token, step := content.token(i), sheet.Text("")
				if token.Step >= 0 {
					step = sheet.Datum(token.Step)
				}
				t.Add(sheet.Text(lane.Label), sheet.Datum(token.Position), step, sheet.Exact(token.Text), sheet.Datum(marks.of(token).held))
			}
		}
	}
	return t
}
