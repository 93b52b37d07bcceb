package engine

import (
	"math"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/evict"
	"kvlab/engine/internal/resolve"
)

// This file drops the entries that have left the window of a layer.
//
// After each pass they are hidden, so that no policy sees them. Freeing them moves other
// entries, and so changes the order of later sums. It must therefore happen at the same
// positions however a prompt was cut into pieces: at the end of a prompt, at each step,
// and inside a prompt at the multiples of resolve.FreeEvery.

// slide moves a branch's windows past the pass just made.
func (s *lockstep) slide(b *branch) error {
	if !s.job.model.config.Windowed() {
		return nil
	}
	b.cache.Hide(b.fed)
	if b.view.Event == evict.Piece && b.tokensRead()%resolve.FreeEvery != 0 {
		return nil
	}
	// The next turn may go back to rewrite the text, and need what was in the window there.
	back := min(b.fed, b.turn.stable)
	if l := b.lanes[0]; s.job.holdsWindowsBack(l, b.turn) {
		back = min(back, l.Truncate/2)
	}
	expiring := b.cache.Expiring(back)
	if expiring == nil {
		return nil
	}
	b.earliest = max(b.earliest, back)
	if err := s.announceExpiry(b, expiring); err != nil {
		return err
	}
	for _, l := range b.lanes {
		l.Expired(expiring)
	}
	return b.cache.Expire(expiring)
}

// holdsWindowsBack reports whether a lane keeps entries that have left a window, because a
// later turn may cut its prompt and go back to the cut. Its slots then differ from other lanes'.
func (j *Job) holdsWindowsBack(l *lane, t *turn) bool {
	return l.Truncate > 0 && !t.chat.last() && j.model.config.Windowed()
}

func (s *lockstep) announceExpiry(b *branch, positions [][]int32) error {
	for _, o := range s.observers {
		if err := o.expiring(b, positions); err != nil {
			return err
		}
	}
	return nil
}

// slideResumed catches up with a prefill that the prefix cache has stood in for.
func (s *lockstep) slideResumed(b *branch) error {
	if b.fed == 0 || !s.job.model.config.Windowed() {
		return nil
	}
	b.earliest = b.fed
	gone := make([][]int32, len(b.cache.Heads))
	for head := range gone {
		for position := range b.cache.Sorted(head)[0] {
			gone[head] = append(gone[head], position)
		}
	}
	if err := s.announceExpiry(b, gone); err != nil {
		return err
	}
	return s.slide(b)
}

// tokensRead is the number of positions that have been fed, which leaves out a cut.
func (b *branch) tokensRead() int {
	if b.fed >= b.cut[1] {
		return b.fed - (b.cut[1] - b.cut[0])
	}
	return b.fed
}

// nextFreeing is the position at which a piece of a prompt must end for windows to be freed.
func (s *lockstep) nextFreeing(b *branch) int {
	if !s.job.model.config.Windowed() {
		return math.MaxInt
	}
	return b.fed + resolve.FreeEvery - b.tokensRead()%resolve.FreeEvery
}

// stableLength is how many tokens of a turn's prompt the next turn will leave as they are.
// It is worked out only where windows need it.
func (j *Job) stableLength(t *turn) (int, error) {
	// A reply may join with the last tokens before it, or have the template rewrite them.
	const margin = backend.PageSize
	if t.chat.last() || !j.model.config.Windowed() {
		return math.MaxInt, nil
	}
	next, err := j.renderAfter(t, t.chat.replied(placeholderReply).toReply(), true)
	if err != nil {
		return 0, err
	}
	return max(0, commonPrefix(t.prompt.IDs, next.IDs)-margin), nil
}

// resumable is the position from which a branch can go on, if its text stays up to another.
// Where a window there lacks entries, a lane that has evicted nothing reads it all again.
func (b *branch) resumable(position int) (int, error) {
	if position >= b.earliest {
		return position, nil
	}
	if l := b.lanes[0]; l.record.affected && len(l.Stages) > 0 {
		return 0, experiment.Invalidf("lane %s cannot go on: the chat template rewrites the conversation from token %d, "+
			"whose entries have left the model's sliding window; give the conversation as messages, not turns", l.Label, position)
	}
	return 0, nil
}

// windowsOf lists each layer's window, or is nil if none has one.
func windowsOf(config *backend.Config) (windows []int) {
	for layer := 0; config.Windowed() && layer < config.Layers; layer++ {
		windows = append(windows, config.Block(layer).Window)
	}
	return windows
}
