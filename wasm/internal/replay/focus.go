package replay

import (
	"encoding/json"
	"math"

	"kvlab/server/protocol"
)

// Attended is a position that the full cache looked at.
type Attended struct {
	Position  int
	Attention float64
	// Lost is the share of a lane's heads that did not hold it.
	Lost float64
}

// Focus says where the full cache looked at a step, and what a lane had lost of that
// before the step. For a reply's first token, it is after the prompt's eviction.
func (r *Run) Focus(lane *Lane, step int) (all []Attended, ready bool, problem *protocol.Problem) {
	v := protocol.NewView(protocol.ViewFocus, 0)
	v.FromStep = step
	focus, problem := fetch(r, "focus", v, func(data []byte) (*protocol.Focus, error) {
		var focus protocol.Focus
		return &focus, json.Unmarshal(data, &focus)
	})
	before := step - 1
	if lane.OpensReply(step) {
		before = step
	}
	v = protocol.NewView(protocol.ViewRetention, lane.Index)
	v.FromStep, v.ToStep, v.Width = before, before+1, protocol.MaxViewCells
	held, heldProblem := r.tile("focus held", v)
	if problem == nil {
		problem = heldProblem
	}
	if focus == nil || held == nil || held.Y0 != before || focus.Step != step {
		return nil, false, problem
	}
	for i, position := range focus.Positions[:min(len(focus.Positions), len(focus.Attention))] {
		a := Attended{Position: position, Attention: float64(focus.Attention[i])}
		if position >= 0 && position < len(held.Values) && !math.IsNaN(float64(held.Values[position])) {
			a.Lost = 1 - float64(held.Values[position])
		}
		all = append(all, a)
	}
	return all, true, nil
}
