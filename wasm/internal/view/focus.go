package view

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/replay"
	"kvlab/wasm/internal/ui"
)

// focusRows is how many attended tokens the drawer lists.
const focusRows = 8

// focus lists what the selected token attended to, and which of that its lane had lost.
func (r *results) focus(at replay.Cursor) ui.Part {
	lane := r.run.Lanes[at.Lane]
	token, written := lane.Written(at.Position, at.Step)
	if !written {
		return nil
	}
	heading := el("h3", text("What it attended to"))
	if r.run.Plan.Full < 0 && !r.shadowed() {
		return ui.Group{heading, note("This needs a lane with the policy full, or shadow: true.")}
	}
	// Past its divergence, a lane has only the positions before that in common with the full cache.
	common, about := math.MaxInt, fmt.Sprintf("Where the full cache looked at step %s, as a mean over all heads, and what %s held of that.", look.Count(token.Step), lane.Label)
	var offer ui.Part
	if lane.Diverged >= 0 && token.Step > lane.Diverged {
		common, offer = r.run.Series[lane.Diverged].Lanes[lane.Index].Position, r.offerOwnText(lane)
		about += " It was writing another text by then, so only what the two share is listed."
	}
	attended, ready, problem := r.run.Focus(lane, token.Step)
	switch {
	case problem != nil && problem.Code == protocol.CodeNotStored:
		return ui.Group{heading, note("This recording lacks that. Run the experiment again to get it.")}
	case !ready:
		return ui.Group{heading, problemNotice(problem)}
	case len(attended) == 0:
		return ui.Group{heading, note("The full cache's text had ended by step %s.", look.Count(token.Step)), offer}
	}
	attended = slices.DeleteFunc(attended, func(a replay.Attended) bool { return a.Position >= common })
	if lane.Index != r.run.Plan.Full && lane.OpensReply(token.Step) {
		about += " What is lost counts the eviction that followed the prompt."
	}
	var rows ui.Group
	for _, a := range attended[:min(len(attended), focusRows)] {
		rows = append(rows, r.attendedRow(lane, a))
	}
	return ui.Group{heading, note("%s", about), el("ol.focus", rows), offer}
}

func (r *results) attendedRow(lane *replay.Lane, a replay.Attended) *ui.Node {
	const leadIn = 3 // tokens
	var before strings.Builder
	for position := max(0, a.Position-leadIn); position < a.Position; position++ {
		before.WriteString(r.run.Piece(lane, position))
	}
	state := "held"
	if a.Lost == 1 {
		state = "lost"
	} else if a.Lost > 0 {
		state = "lost in " + look.Percent(a.Lost)
	}
	return el("li", ui.If(a.Lost > 0, ui.Class("lost")), el("button", attr("type", "button"), attr("data-position", fmt.Sprint(a.Position)),
		attr("title", fmt.Sprintf("Position %s, which %s of this lane's heads had lost", look.Count(a.Position), look.Percent(a.Lost))),
		ui.OnClick(func() { r.app.Select(r.cell, lane.Index, a.Position) }),
		el("span.lead-in", el("span", text(strings.ReplaceAll(before.String(), "\n", "↵")))), el("code", text(look.Piece(r.run.Piece(lane, a.Position)))),
		el("span.share", text(look.Percent(a.Attention))), el("span.state", text(state))))
}

// offerOwnText adds an experiment in which the full cache reads a lane's reply, so that it has attention for every token.
func (r *results) offerOwnText(lane *replay.Lane) ui.Part {
	if r.app.Doc.ReadOnly || r.cell.Recorded || r.run.Result == nil || r.run.Spec == nil || len(r.run.Spec.Turns) > 0 {
		return nil
	}
	return el("div.actions", button("Run the full cache on this text", func() {
		spec := *r.run.Spec
		policy := spec.Lanes()[lane.Index]
		if lane.Budget > 0 { // a share would be of another length
			policy = policy.With("budget", fmt.Sprint(lane.Budget))
		}
		spec.Policies, spec.Sweep, spec.Shadow = []experiment.Policy{{Name: "full"}, policy}, nil, true
		spec.Reply, spec.ReplyTokens = "", r.run.Result.Lanes[lane.Index].Tokens
		r.app.OpenExperiment(r.cell, spec)
	}))
}
