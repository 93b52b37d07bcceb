package engine

import (
	"math"

	"kvlab/engine/experiment"
)

// answerer finds what each lane would have said in place of each logged reply. It
// generates those answers on copies of the caches, in a loop of their own.
type answerer struct{ inattentive }

// awaitsAnswer reports whether a branch is reading the prompt of a logged reply.
func awaitsAnswer(b *branch) bool {
	return b.turn.given != nil && b.prefilling() && b.lanes[0].index != unlisted
}

// pieceEnd leaves one token of the prompt, which is all that the copy must read again.
func (answerer) pieceEnd(b *branch, end int) int {
	if last := b.promptEnd() - 1; awaitsAnswer(b) && b.fed < last {
		return min(end, last)
	}
	return end
}

func (answerer) prefilled(s *lockstep) error {
	side := &lockstep{ctx: s.ctx, job: s.job}
	defer side.release()
	copies := map[*lane]*lane{}
	for _, b := range s.branches {
		if !awaitsAnswer(b) {
			continue
		}
		var lanes []*lane
		for _, l := range b.lanes {
			copies[l] = l.clone()
			lanes = append(lanes, copies[l])
		}
		if err := side.fork(b, lanes...); err != nil {
			return err
		}
		if err := side.dropLog(lanes[0].branch); err != nil {
			return err
		}
	}
	if err := side.run(); err != nil {
		return err
	}
	for l, copied := range copies {
		noteAnswer(&l.record.turn, copied.record.result)
	}
	return nil
}

// dropLog has a branch generate its reply, and end with it.
func (s *lockstep) dropLog(b *branch) error {
	open := *b.turn
	open.given, open.chat.rest, open.pinned = nil, nil, open.prompt
	open.stable = math.MaxInt
	b.turn, b.reply = &open, newReply(s.job.rules, &open)
	return s.pin(b)
}

func noteAnswer(turn *experiment.TurnResult, answer experiment.LaneResult) {
	turn.Answer, turn.AnswerStop = answer.Text, answer.Stop
	turn.Loops, turn.AnswerExposed = answer.LoopAt != nil, answer.FirstExposed != nil
}
