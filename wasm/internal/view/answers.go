package view

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/replay"
	"kvlab/wasm/internal/sheet"
	"kvlab/wasm/internal/ui"
)

// longReply is the steps from which the texts' panes no longer give a reply at a glance.
const longReply = 128

// overview puts the lanes' answers and strips above the texts, where those do not tell at once how the lanes ended.
func (r *results) overview() ui.Part {
	run := r.run
	long := len(run.Series) >= longReply || run.Thought()
	judged := run.Spec != nil && run.Spec.Answer != ""
	return ui.Group{
		ui.If(run.Result != nil && (long || judged || len(run.Turns) > 0), r.stillFigure("answers", r.answers)),
		ui.If(long, lazily("strips", r.strips)),
	}
}

// stillFigure is a figure that the cursor does not move, and that scrubbing does not build again.
func (r *results) stillFigure(name string, build func() *ui.Node) *ui.Node {
	return el("div", ui.Key(name), &ui.Lazy{Version: r.stillVersion(), Build: build})
}

func (r *results) stillVersion() chartVersion {
	return chartVersion{run: r.run, epoch: r.run.Epoch, lanes: r.run.Cursor.Lanes, theme: r.theme()}
}

// finalAnswer is what a lane said last, without its thinking.
func (r *results) finalAnswer(lane *replay.Lane) string {
	turns := r.run.Result.Lanes[lane.Index].Turns
	if len(turns) > 0 && turns[len(turns)-1].AnswerStop != "" {
		return replay.AfterThinking(turns[len(turns)-1].Answer)
	}
	if lane.StillThinking {
		return ""
	}
	return replay.AfterThinking(lane.LastReply())
}

// judgementWords gives a judgement's word, and the class that goes with it.
func judgementWords(j *experiment.Judgement) (word, class string) {
	switch {
	case j == nil:
		return "", ""
	case j.Score >= 1:
		return "Right", "right"
	case j.Score > 0:
		return "Scores " + look.Number(j.Score), "partly"
	case j.Read == "":
		return "No answer", "wrong"
	}
	return "Wrong", "wrong"
}

func lengthWords(l experiment.LaneResult) string {
	words := look.Plural(len(l.Tokens), "token", "tokens")
	if len(l.Turns) > 1 {
		words += " in " + look.Count(len(l.Turns)) + " replies"
	}
	if l.ThinkingTokens > 0 {
		words += ", " + look.Count(l.ThinkingTokens) + " thinking"
	}
	if l.ThinkingCut {
		words += " · thinking was closed for it"
	}
	if l.Stop == experiment.StopLength {
		words += " · cut off"
	}
	if l.LoopAt != nil {
		words += " · loops from step " + look.Count(*l.LoopAt)
	}
	return words
}

// ending shortens a text to its end, where a reply states its answer.
func ending(text string, most int) string {
	runes := []rune(strings.Join(strings.Fields(text), " "))
	if len(runes) <= most {
		return string(runes)
	}
	end := string(runes[len(runes)-most:])
	if space := strings.IndexByte(end, ' '); space >= 0 && space < most/4 {
		end = end[space:]
	}
	return "…" + end
}

func (r *results) answers() *ui.Node {
	const shownLetters, readLetters = 160, 24
	caption := "The end of each lane's last reply, without its thinking."
	var cards ui.Group
	var scorer string
	for _, lane := range r.run.Shown() {
		result, said := r.run.Result.Lanes[lane.Index], r.finalAnswer(lane)
		body := el("p.said", text(ending(said, shownLetters)))
		if said == "" && lane.StillThinking {
			body = el("p.said.none", text("It ended while still thinking."))
		} else if said == "" {
			body = el("p.said.none", text("It said nothing."))
		}
		var badge *ui.Node
		if j := result.Judged; j != nil {
			word, class := judgementWords(j)
			if j.Read != "" && len(j.Read) <= readLetters {
				word += ": " + j.Read
			}
			badge, scorer = el("span.judged", ui.Class(class), text(word)), j.Scorer
		}
		cards = append(cards, el("div.answer", style("--lane:%s", lane.Style.Colour(r.theme())),
			el("div.answer-head", el("strong", r.laneName(lane)), badge), note("%s", lengthWords(result)), body))
	}
	if scorer != "" && r.run.Spec != nil {
		caption += fmt.Sprintf(" The “%s” scorer checks it against the answer “%s”.", scorer, ending(r.run.Spec.Answer, shownLetters))
	}
	return r.figure(figure{name: "answers", title: "Final answers", caption: caption,
		svg: func() string {
			return r.answersTable(func(s string) sheet.Cell { return sheet.Text(ending(s, 2*readLetters)) }).SVG()
		},
		data: func() *sheet.Table { return r.answersTable(sheet.Exact) },
	}, el("div.lanes", lanesAcross(len(cards)), cards))
}

func (r *results) answersTable(quote func(string) sheet.Cell) *sheet.Table {
	t := &sheet.Table{Header: []string{"Lane", "Final answer", "Score", "Tokens", "Thinking", "Loops from step", "Stop"}}
	for _, lane := range r.run.Shown() {
		l, score, loop := r.run.Result.Lanes[lane.Index], math.NaN(), math.NaN()
		if l.Judged != nil {
			score = l.Judged.Score
		}
		if l.LoopAt != nil {
			loop = float64(*l.LoopAt)
		}
		t.Add(sheet.Text(l.Label), quote(r.finalAnswer(lane)), sheet.Number(score, look.Number), sheet.Number(float64(len(l.Tokens)), look.Number),
			sheet.Number(float64(l.ThinkingTokens), look.Number), sheet.Number(loop, look.Number), sheet.Text(l.Stop))
	}
	return t
}

// turnAnswers shows what each lane would have said in place of each logged reply.
func (r *results) turnAnswers() *ui.Node {
	shown := r.run.Shown()
	t := &sheet.Table{Header: []string{"reply", "lane", "logged as JSON", "answer as JSON", "stop"}}
	var blocks ui.Group
	for number, logged := range r.run.Result.Lanes[shown[0].Index].Turns {
		if logged.AnswerStop == "" {
			continue
		}
		var cards ui.Group
		for _, lane := range shown {
			turns := r.run.Result.Lanes[lane.Index].Turns
			if number >= len(turns) {
				continue // a failure ended the lane
			}
			turn := turns[number]
			cards = append(cards, el("div.answer", style("--lane:%s", lane.Style.Colour(r.theme())), el("div.lane-name", r.laneName(lane)),
				el("p.said", text(cmp.Or(strings.TrimSpace(turn.Answer), "(no text)"))),
				ui.If(turn.AnswerStop == experiment.StopLength, note("Cut off.")), ui.If(turn.Loops, note("It loops."))))
			t.Add(sheet.Datum(number+1), sheet.Text(lane.Label), sheet.Exact(logged.Text), sheet.Exact(turn.Answer), sheet.Text(turn.AnswerStop))
		}
		blocks = append(blocks, el("div.turn-answers", el("p", el("strong", textf("Reply %d, as logged: ", number+1)), text(logged.Text)),
			el("div.lanes", lanesAcross(len(shown)), cards)))
	}
	if len(blocks) == 0 {
		return note("The conversation has no logged reply for answer_turns to answer.")
	}
	return r.figure(figure{name: "replies", title: "In place of the logged replies", data: func() *sheet.Table { return t },
		caption: "What each lane would have said, on a copy of its cache. The conversation went on with the logged reply."}, blocks)
}
