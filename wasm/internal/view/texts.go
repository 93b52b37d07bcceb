package view

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sort"
	"strconv"

	"kvlab/engine/experiment"
	"kvlab/wasm/internal/flow"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/replay"
	"kvlab/wasm/internal/ui"
)

const (
	lineHeight = 24
	// A pane is so many lines high at most, and builds spareLines more on each side for scrolling.
	outputLines, promptLines, spareLines = 7, 9, 2
	// A text of up to wholeLines is built whole, so that it can be searched and copied.
	wholeLines = 40
)

// pane is a window on a text. The prompts of all lanes share one, and so scroll together.
type pane struct {
	text    *flow.Text
	columns int
	top     int
	// followed is the token that was last scrolled into view.
	followed int
	// scrolled is set once the user has moved it.
	scrolled bool
}

// passage is the tokens that a pane shows for one lane.
type passage struct {
	lane *replay.Lane
	// count is how many exist at the cursor's step, and ahead how many more show in grey.
	count, ahead int
	token        func(i int) replay.Token
}

func (r *results) prompt(lane *replay.Lane) passage {
	pieces := r.run.Plan.Pieces
	return passage{lane, len(pieces), 0, func(i int) replay.Token {
		return replay.Token{Text: pieces[i], Position: i, Step: -1, Replaced: lane.PromptReplaced(i)}
	}}
}

func (r *results) output(lane *replay.Lane, step int) passage {
	return writtenBy(lane, step, r.run.Folded())
}

func writtenBy(lane *replay.Lane, step int, folded bool) passage {
	all, token := lane.Text(folded)
	count := sort.Search(all, func(i int) bool { return token(i).Step > step })
	return passage{lane, count, all - count, token}
}

// outputName is that of a lane's pane, which is another while thinking is folded.
func (r *results) outputName(lane *replay.Lane) string {
	return fmt.Sprint("output ", lane.Index, " ", r.run.Folded())
}

// scrollTogether brings the other lanes' panes to the step at the top of one lane's.
func (r *results) scrollTogether(leader *pane, content passage, rows int) {
	line := leader.text.Line(min(leader.top/lineHeight, leader.text.Lines()-1))
	if len(line) == 0 {
		return
	}
	step := content.token(line[0].Token).Step
	// A turn's text has one step and may fill many lines.
	lineOf := func(p *pane, lane *replay.Lane) int {
		return p.text.LineOf(min(r.output(lane, step-1).count, p.text.Tokens()-1))
	}
	past := leader.top - lineOf(leader, content.lane)*lineHeight
	for _, lane := range r.run.Shown() {
		if p := r.panes[r.outputName(lane)]; p != nil && p != leader && p.text.Tokens() > 0 {
			p.top = max(min(lineOf(p, lane)*lineHeight+past, (p.text.Lines()-rows)*lineHeight), 0)
		}
	}
}

func (p passage) layOut(t *flow.Text) *flow.Text {
	for i := t.Tokens(); i < p.count; i++ {
		t.Add(p.token(i).Text)
	}
	return t
}

// pane returns the named pane, with all of a passage laid out. It is empty until its width is known.
func (r *results) pane(name string, whole passage) *pane {
	columns := 0
	if r.letter > 0 {
		columns = r.widths["text"] * 100 / (r.letter + 1)
	}
	p := r.panes[name]
	if p == nil || p.columns != columns {
		p = &pane{text: flow.New(columns), columns: columns, followed: -1}
		r.panes[name] = p
	}
	if columns > 0 {
		whole.layOut(p.text)
	}
	return p
}

// follow scrolls a token into view, once, with so many lines below it.
func (p *pane) follow(token, rows, below int) {
	if token == p.followed || token < 0 || token >= p.text.Tokens() {
		return
	}
	y := p.text.LineOf(token) * lineHeight
	p.followed = token
	if y < p.top || y > p.top+(rows-1-below)*lineHeight {
		p.top = min(max(y-rows/2*lineHeight, 0), max(p.text.Lines()-rows, 0)*lineHeight)
	}
}

func (r *results) texts() *ui.Node {
	run, at, shown := r.run, r.run.At(), r.run.Shown()
	prompt, rows := r.pane("prompt", r.prompt(shown[0])), 2
	outputs := make([]*pane, len(shown))
	for i, lane := range shown {
		outputs[i] = r.pane(r.outputName(lane), r.output(lane, math.MaxInt))
		rows = min(max(rows, outputs[i].text.Lines()), outputLines)
	}
	promptRows, wanted := min(prompt.text.Lines(), promptLines), at.Position
	if prompt.columns == 0 { // a low figure would bring the next ones into view, and have them built first
		rows, promptRows = outputLines, promptLines
	}
	if causes := r.causes(); len(causes) > 0 {
		wanted = causes[0].Start
	} else if wanted == replay.None && !prompt.scrolled && prompt.followed < 0 {
		wanted = r.mostMissed()
	}
	prompt.follow(wanted, promptRows, promptRows/4)
	var cards ui.Group
	for i, lane := range shown {
		written := r.output(lane, at.Step)
		outputs[i].follow(written.count-1, rows, 0)
		if run.Playing {
			written.ahead = 0
		}
		cards = append(cards, el("div.lane", ui.Key(strconv.Itoa(lane.Index)), style("--lane:%s", lane.Style.Colour(r.theme())),
			ui.If(lane.Style.Series == look.Ink, ui.Class("ink")),
			el("div.lane-head", el("strong", r.laneName(lane)), r.divergence(lane)),
			r.window("output", outputs[i], written, rows),
			el("p.note.holds", el("strong.narrow", r.laneName(lane)), text(r.holdWords(lane, at.Step))),
			r.window("prompt", prompt, r.prompt(lane), promptRows)))
	}
	caption := fmt.Sprintf("First what each lane has written by step %s, with the first token that differs from the full cache's boxed. "+
		"Then the prompt as the lane now holds it, over %s: the stronger the tint, the more heads hold a token, and one that is struck through is gone. "+
		"Click a token to see its life.", look.Count(at.Step), r.headWords())
	if len(run.Turns) > 0 {
		caption += " What later turns add is in italics, and what the chat template then rewrote is faint and dotted. The marks that number the turns are those of " + shown[0].Label + ", but each lane's own on its map."
	}
	if run.Plan.QuestionAt > 0 {
		caption += " The question was hidden until eviction had run."
	}
	caption += r.windowWords()
	return r.figure(figure{name: "texts", title: "What each lane writes, and what it still holds", caption: caption, follows: followsHeads | followsStep, svg: r.textsSVG, data: r.textsData},
		r.foldButton(), el("div.lanes", lanesAcross(len(shown)), ui.If(slices.ContainsFunc(shown, hasLongLabel), ui.Class("long-labels")), cards))
}

func (r *results) foldButton() *ui.Node {
	if !r.run.Thought() {
		return nil
	}
	folded, label := r.run.Folded(), "Fold thinking away"
	if folded {
		label = "Show thinking"
	}
	return quiet(label, func() { r.run.Fold(!folded) }, ui.Class("fold-toggle"))
}

// windowWords is the sentence that a caption needs if some layers have a sliding window.
func (r *results) windowWords() string {
	windows := slices.DeleteFunc(slices.Clone(r.run.Plan.Windows), func(w int) bool { return w == 0 })
	if len(windows) == 0 {
		return ""
	}
	return fmt.Sprintf(" In %s of its %s this model sees only the last %s positions. Older entries leave those layers in every lane, which is no eviction.",
		look.Count(len(windows)), look.Plural(r.run.Plan.Layers, "layer", "layers"), look.Count(slices.Max(windows)))
}

// hasLongLabel reports whether a lane's name leaves no room beside it.
func hasLongLabel(lane *replay.Lane) bool { return len(lane.Label) > 10 }

// mostMissed returns where the prompt's pane opens: at the start of the evicted span, of
// those in the diagnoses, that drew the most attention. Else it would show only the chat template.
func (r *results) mostMissed() int {
	most := experiment.Span{Start: replay.None}
	for _, lane := range cmp.Or(r.run.Result, &experiment.Result{}).Lanes {
		if d := lane.Diagnosis; d != nil && len(d.Spans) > 0 && d.Spans[0].Lost > most.Lost {
			most = d.Spans[0]
		}
	}
	return most.Start
}

// lanesAcross fills rows evenly, with at most four lanes in one.
func lanesAcross(lanes int) ui.Part {
	rows := (lanes + 3) / 4
	return style("--across:%d", (lanes+rows-1)/max(rows, 1))
}

func (r *results) divergence(lane *replay.Lane) *ui.Node {
	switch {
	case lane.Index == r.run.Plan.Full:
		return el("span.note", text("the reference"))
	case lane.Diverged >= 0:
		id := fmt.Sprint(r.cell.ID, "-why-", lane.Index)
		return quiet("Differs at step "+look.Count(lane.Diverged)+". Why?", func() { r.explain(lane, id) }, ui.Class("why"), attr("id", id))
	case r.run.Result != nil && (r.run.Plan.Full >= 0 || r.run.Result.Lanes[lane.Index].Shadow != nil):
		return el("span.note", text("same text as the full cache"))
	}
	return nil
}

func (r *results) explain(lane *replay.Lane, opener string) {
	r.run.Explain(lane)
	r.app.Doc.Active, r.opener = r.cell, opener
	r.browser.Focus(opener) // scrolls it clear of the drawer
	r.browser.Focus(drawerID)
}

func (r *results) holdWords(lane *replay.Lane, step int) string {
	s, end := r.run.Counts(lane, step), r.run.Counts(lane, len(r.run.Series)-1)
	size := look.Bytes(float64(s.Bytes))
	switch {
	case end.Evicted == 0 && lane.Budget == 0 && r.run.Plan.Windows != nil:
		return "Keeps all that the model can see · " + size
	case end.Evicted == 0 && lane.Budget == 0:
		return "Keeps everything · " + size
	case end.Evicted == 0 && r.run.Result != nil:
		return fmt.Sprintf("Evicted nothing at a budget of %s · %s", look.Count(lane.Budget), size)
	case s.Evicted == 0:
		return "Nothing evicted yet · " + size
	}
	return fmt.Sprintf("Budget %s · %s evicted · %s", look.Count(lane.Budget), look.Percent(float64(s.Evicted)/float64(s.Evicted+s.Entries)), size)
}

// causes returns the spans of the diagnosis on show.
func (r *results) causes() []experiment.Span {
	if why := r.run.At().Why; why != replay.None && r.run.Result != nil && r.run.Result.Lanes[why].Diagnosis != nil {
		return r.run.Result.Lanes[why].Diagnosis.Spans
	}
	return nil
}

// window keeps the place of a pane, which is built only while it is in view.
func (r *results) window(name string, p *pane, content passage, rows int) *ui.Node {
	return el("div.window", ui.Class(name), style("--rows:%d;--lines:%d", rows, p.text.Lines()),
		ui.If(p.top > 0, ui.Class("more-above")), ui.If(p.top < (p.text.Lines()-rows)*lineHeight, ui.Class("more-below")),
		&ui.Lazy{Build: func() *ui.Node { return r.scroller(name, p, content, rows) }})
}

// scroller builds the lines of a pane that are in view.
func (r *results) scroller(name string, p *pane, content passage, rows int) *ui.Node {
	first, end := 0, p.text.Lines()
	if end > wholeLines {
		first = min(max(p.top/lineHeight-spareLines, 0), end-1)
		end = min(first+rows+2*spareLines, end)
	}
	var lines ui.Group
	if p.text.Tokens() > 0 && content.count > 0 {
		lines = r.lines(name, p.text, content, first, end)
	}
	id := fmt.Sprint(r.cell.ID, "-", name, "-", content.lane.Index)
	pick := func(token int) {
		if t := content.token(token); t.Fold {
			r.run.Fold(false)
		} else if t.Step >= 0 && t.Step == content.lane.Diverged && !t.Fed {
			r.explain(content.lane, id)
		} else {
			r.opener = id
			if name == "prompt" {
				p.followed = token // it is in view, and must stay under the pointer
			}
			r.browser.Focus(id) // on a narrow screen, the drawer would cover it
			r.app.Select(r.cell, content.lane.Index, t.Position)
		}
	}
	return el("div.pane", ui.Class(name), attr("id", id), focusable, role("group"), labelled("The "+name+" of "+content.lane.Label),
		attr(ui.ScrollTop, strconv.Itoa(p.top)), r.measures("text"),
		ui.On("scroll", func(e *ui.Event) {
			p.top, p.scrolled = e.ScrollTop, true
			if name == "output" {
				r.scrollTogether(p, content, rows)
			}
		}),
		ui.On("click", func(e *ui.Event) {
			if token := noneIfBlank(e.Item); token != replay.None && token < content.count {
				pick(token)
			}
		}),
		ui.On("keydown", func(e *ui.Event) {
			if line := p.text.Line(min(p.top/lineHeight, p.text.Lines()-1)); keyName(e) == "Enter" && len(line) > 0 && content.count > 0 {
				e.Handled = true
				pick(min(line[0].Token, content.count-1))
			}
		}),
		el("div.lines", style("height:%dpx;padding-top:%dpx", p.text.Lines()*lineHeight, first*lineHeight), lines))
}

func (r *results) lines(name string, t *flow.Text, content passage, first, end int) (lines ui.Group) {
	position := func(f flow.Fragment) int { return content.token(min(f.Token, content.count-1)).Position }
	last := t.Line(end - 1)
	from, to := position(t.Line(first)[0]), position(last[len(last)-1])
	marks := r.marks(content.lane, name, replay.Range{From: min(from, to), To: max(from, to) + 1})
	for i := first; i < end; i++ {
		line := &ui.Node{Tag: "div"} // without a key, as changing a line's tokens costs less than making them anew
		if t.Hangs(i) {
			line.Class = "hangs"
		}
		ahead := ""
		for _, f := range t.Line(i) {
			if f.Token < content.count {
				line.Children = append(line.Children, &ui.Node{
					Tag: "span", Class: marks.of(content.token(f.Token)).class(f.Text),
					Attrs: []ui.Attribute{attr("data-item", strconv.Itoa(f.Token))}, Children: []*ui.Node{text(f.Text)},
				})
			} else if f.Token < content.count+content.ahead {
				ahead += f.Text
			}
		}
		if ahead != "" {
			line.Children = append(line.Children, el("span.ahead", text(ahead)))
		}
		lines = append(lines, line)
	}
	return lines
}

// mark is the state of a token at the cursor.
type mark struct {
	// held is the share of heads that hold it, or NaN.
	held                                  float64
	pinned, differs, selected, cause, fed bool
	replaced, fold                        bool
}

type marks struct {
	lane   *replay.Lane
	at     replay.Cursor
	held   func(position int) float32
	causes []experiment.Span
}

func (r *results) marks(lane *replay.Lane, place string, span replay.Range) marks {
	m := marks{lane: lane, at: r.run.At(), held: r.run.Held(lane, place, span)}
	if m.at.Why == lane.Index || lane.Index == r.run.Plan.Full {
		causes := r.causes()
		m.causes = causes[:min(len(causes), 1)]
	}
	return m
}

func (m marks) of(t replay.Token) mark {
	if t.Fold {
		return mark{held: math.NaN(), fold: true}
	}
	if t.Replaced > 0 && t.Replaced <= m.at.Step {
		return mark{held: math.NaN(), replaced: true, fed: t.Fed, differs: !t.Fed && t.Step >= 0 && t.Step == m.lane.Diverged}
	}
	return mark{
		held:     float64(m.held(t.Position)),
		pinned:   slices.ContainsFunc(m.lane.Pinned, func(p [2]int) bool { return t.Position >= p[0] && t.Position < p[1] }),
		differs:  t.Step >= 0 && t.Step == m.lane.Diverged && !t.Fed,
		selected: t.Position == m.at.Position && (t.Step < 0 || m.lane.Index == m.at.Lane),
		cause:    slices.ContainsFunc(m.causes, func(s experiment.Span) bool { return t.Position >= s.Start && t.Position < s.End }),
		fed:      t.Fed,
	}
}

var heldClasses = []string{"token gone", "token kept k1", "token kept k2", "token kept k3", "token kept k4"}

func (m mark) class(piece string) string {
	class := "token"
	if !math.IsNaN(m.held) {
		class = heldClasses[min(max(int(math.Ceil(4*m.held)), 0), 4)]
	}
	for _, extra := range [...]struct {
		on   bool
		name string
	}{
		{m.pinned, " pinned"}, {m.differs, " differs"}, {m.selected, " selected"}, {m.cause, " cause"}, {m.fed, " fed"},
		{m.replaced, " replaced"}, {m.fold, " fold"},
		{m.differs && piece == "", " silent"}, {m.differs && piece == "\n", " newline"},
	} {
		if extra.on {
			class += extra.name
		}
	}
	return class
}
