package engine

import (
	"context"
	"fmt"
	"math"
	"slices"

	"kvlab/engine/backend"
)

// lockstep is the loop at the heart of the engine: at each step, every lane that is
// still running yields one token. All else watches it as an observer, or calls it.
type lockstep struct {
	ctx       context.Context
	job       *Job
	observers []observer
	// branches holds the running lanes.
	branches []*branch
	step     int
}

// run takes steps until every lane has ended.
func (s *lockstep) run() error {
	phases := []func() error{
		s.prefill,  // read any new prompt, but for its last piece
		s.predict,  // feed what is left in one pass, and choose each branch's token
		s.evictAll, // let each policy act on what that pass showed
		s.accept,   // add the tokens to the replies, and end the lanes that are done
		s.nextTurn, // where a conversation goes on, give the branch its next prompt
	}
	for ; len(s.branches) > 0; s.step++ {
		for _, phase := range phases {
			if err := phase(); err != nil {
				return err
			}
		}
	}
	return nil
}

// predict feeds each branch all that it has not read, and chooses its next token.
func (s *lockstep) predict() error {
	if err := s.splitByNextPass(); err != nil {
		return err
	}
	for _, b := range s.branches {
		b.predict = s.job.sampling(b.turn.number, len(b.reply.tokens))
		b.predict.Force = s.forcedToken(b.lanes[0])
		b.predict.Logits = slices.ContainsFunc(b.lanes, (*lane).WantsLogits)
		for _, o := range s.observers {
			o.predicting(s, b)
		}
	}
	if err := s.pass(s.branches, (*branch).feedAndPredict); err != nil {
		return err
	}
	for _, b := range s.branches {
		if p := float64(b.output.Logprob); math.IsNaN(p) || math.IsInf(p, 0) {
			return fmt.Errorf("lane %s got a NaN logit from layer %d at step %d; the weights may be damaged, or overflow f16 (try cache: f32)",
				b.lanes[0].Label, b.output.NaNLayer, s.step)
		}
		for _, l := range b.lanes {
			l.record.addToken(b)
			l.Predicted(b.output.Logits)
		}
	}
	return s.notify(observer.predicted)
}

// accept adds each branch's token to its reply, and ends the branches that have no more to say.
func (s *lockstep) accept() error {
	for _, b := range slices.Clone(s.branches) {
		text := b.reply.add(b.output.Token)
		for _, l := range b.lanes {
			l.record.endStep(l, text)
		}
		var err error
		if b.reply.stop != "" && b.turn.chat.last() {
			err = s.end(b)
		} else {
			err = b.convert(b.cache.Type) // sheds the signals that no lane needs any more
		}
		if err != nil {
			return err
		}
	}
	return s.notify(observer.stepped)
}

// pass sends a segment of each branch through the model, in one pass over the weights.
func (s *lockstep) pass(branches []*branch, feed func(*branch) (backend.Segment, error)) error {
	if err := s.ctx.Err(); err != nil {
		return err
	}
	segments := make([]backend.Segment, len(branches))
	for i, b := range branches {
		segment, err := feed(b)
		if err != nil {
			return err
		}
		segments[i] = segment
	}
	outputs, err := s.job.model.batcher.forward(segments)
	if err != nil {
		return err
	}
	for i, b := range branches {
		b.output = outputs[i]
		for _, o := range s.observers {
			if err := o.passed(b); err != nil {
				return err
			}
		}
	}
	return nil
}

// forcedToken is the token that a lane must take at this step, or noToken.
func (s *lockstep) forcedToken(l *lane) int32 {
	reply := &l.branch.reply
	if reply.given == nil && s.step < len(l.script.Tokens) {
		return int32(l.script.Tokens[s.step])
	}
	return reply.forcedToken()
}

// splitByNextPass parts the lanes of a branch that must take different tokens, or read different pages.
func (s *lockstep) splitByNextPass() error {
	for _, b := range s.branches {
		for i := len(b.lanes) - 1; i > 0; i-- {
			if s.forcedToken(b.lanes[i]) == s.forcedToken(b.lanes[0]) && b.lanes[i].sparse() == b.lanes[0].sparse() {
				continue
			}
			if err := s.detach(b.lanes[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// detach gives a lane a branch of its own.
func (s *lockstep) detach(l *lane) error {
	shared := l.branch
	if len(shared.lanes) == 1 {
		return nil
	}
	if err := s.fork(shared, l); err != nil {
		return err
	}
	shared.lanes = slices.DeleteFunc(shared.lanes, func(other *lane) bool { return other == l })
	return nil
}

// fork adds a copy of a branch to the loop, with the given lanes on it.
func (s *lockstep) fork(b *branch, lanes ...*lane) error {
	copied, err := b.fork(lanes)
	if err == nil {
		s.branches = append(s.branches, copied)
	}
	return err
}

// end completes the records of a branch's lanes, and takes it out of the loop.
func (s *lockstep) end(b *branch) error {
	for _, l := range b.lanes {
		l.record.end(l)
	}
	for _, o := range s.observers {
		if err := o.ending(b); err != nil {
			return err
		}
	}
	b.cache.Release()
	for _, l := range b.lanes {
		l.branch = nil
	}
	s.branches = slices.DeleteFunc(s.branches, func(other *branch) bool { return other == b })
	return nil
}

// release frees the caches that a failure left.
func (s *lockstep) release() {
	for _, b := range s.branches {
		b.cache.Release()
	}
}
