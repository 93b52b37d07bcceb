package evict

import (
	"math"
	"slices"

	"kvlab/engine/policy"
)

// tokenNotes is what a lane has noted of its tokens, by position. Each list is empty
// unless a scorer reads it, and may end before the newest position.
type tokenNotes struct {
	classes     []policy.Class
	predictions []prediction
	// latest has the logits of the latest pass, and earlier those from which its token
	// followed. They are replaced, never changed.
	latest, earlier []float32
}

type prediction struct{ logprob, entropy float32 }

func (n tokenNotes) clone() tokenNotes {
	return tokenNotes{slices.Clone(n.classes), slices.Clone(n.predictions), n.latest, n.earlier}
}

// cutAt forgets the positions from one on.
func (n *tokenNotes) cutAt(position int) {
	n.classes, n.predictions = n.classes[:min(position, len(n.classes))], n.predictions[:min(position, len(n.predictions))]
}

func (l *Lane) classify(v *View) {
	for p := len(l.notes.classes); p < v.Fed; p++ {
		l.notes.classes = append(l.notes.classes, policy.ClassOf(l.Env.Text.Piece(v.Token(int32(p)))))
	}
}

// WantsLogits reports whether the lane must be told of each prediction.
func (p *Blueprint) WantsLogits() bool { return p.Needs(policy.Predictions) }

// Predicted gives the lane the logits of a pass, before Observe. It copies them if it wants them.
func (l *Lane) Predicted(logits []float32) {
	if l.WantsLogits() {
		l.notes.latest, l.notes.earlier = slices.Clone(logits), l.notes.latest
	}
}

// notePrediction describes the token that a decode step has just read, which may have been forced.
func (l *Lane) notePrediction(v *View) {
	position, token, logits := v.Fed-1, v.Token(int32(v.Fed-1)), l.notes.earlier
	top := slices.Max(logits)
	var total, weighted float64
	for _, logit := range logits {
		gap := float64(logit - top)
		if weight := math.Exp(gap); weight > 0 {
			total, weighted = total+weight, weighted+weight*gap
		}
	}
	logTotal := math.Log(total)
	l.notes.predictions = append(l.notes.predictions, make([]prediction, max(0, position+1-len(l.notes.predictions)))...)
	l.notes.predictions[position] = prediction{float32(float64(logits[token]-top) - logTotal), float32(logTotal - weighted/total)}
}

// loadTokens fills the columns that depend on the position alone.
func (r *reader) loadTokens(needs policy.Signal) error {
	notes := &r.lane.notes
	for k := range r.heads {
		h := &r.heads[k]
		if needs&(policy.Roles|policy.ReasoningRoles) != 0 {
			h.Roles = columnOf(h, func(p int32) policy.Role {
				role := r.view.Role(p)
				if role == policy.Reasoning && needs&policy.ReasoningRoles == 0 {
					return policy.Assistant
				}
				return role
			})
		}
		if needs&policy.Tokens != 0 {
			h.Token = columnOf(h, r.view.Token)
			h.Class = columnOf(h, func(p int32) policy.Class { return notes.classes[p] })
		}
		if needs&policy.Predictions != 0 {
			h.Logprob = columnOf(h, func(p int32) float32 { return notes.predictionAt(p).logprob })
			h.Entropy = columnOf(h, func(p int32) float32 { return notes.predictionAt(p).entropy })
		}
	}
	return nil
}

func (n *tokenNotes) predictionAt(position int32) prediction {
	if int(position) < len(n.predictions) {
		return n.predictions[position]
	}
	return prediction{}
}

func columnOf[T any](h *policy.Head, at func(position int32) T) []T {
	out := make([]T, len(h.Position))
	for i, p := range h.Position {
		out[i] = at(p)
	}
	return out
}
