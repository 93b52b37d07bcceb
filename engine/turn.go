package engine

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/evict"
	"kvlab/engine/policy"
)

// turn is all that leads up to one reply. It never changes, so branches share it.
type turn struct {
	// number counts the replies before this one.
	number int
	chat   conversation
	prompt *prompt
	// roles has the role of each token of the prompt.
	roles []policy.Role
	// given is the reply to feed, or nil to generate one.
	given []int32
	// pinned is the text in which pins are sought.
	pinned *prompt
	// stable is the result of stableLength.
	stable int
}

// newTurn returns the turn of a conversation that stands at a reply, whose prompt is p.
func (j *Job) newTurn(number int, chat conversation, p *prompt) (*turn, error) {
	t := &turn{number: number, chat: chat, prompt: p, roles: p.roles(), pinned: p}
	var err error
	t.stable, err = j.stableLength(t)
	if err != nil || !chat.logged() {
		return t, err
	}
	whole, err := j.renderAfter(t, chat.replied(""), false)
	if err != nil {
		return nil, err
	}
	t.given = j.model.loggedTokens(p, whole)
	// A pin in a logged reply must hold while it is fed, or the next turn would find it gone.
	if !chat.last() && commonPrefix(p.IDs, whole.IDs) == len(p.IDs) {
		t.pinned = whole
	}
	return t, nil
}

// turnAfter returns the turn that follows a reply.
func (j *Job) turnAfter(t *turn, reply string) (*turn, error) {
	chat := t.chat.replied(reply).toReply()
	p, err := j.renderAfter(t, chat, true)
	if err != nil {
		return nil, err
	}
	return j.newTurn(t.number+1, chat, p)
}

// start puts the lanes at the job's first turn, on one empty branch for each type of cache that they begin in.
func (s *lockstep) start(lanes []*lane) error {
	exact := cacheType(s.job.spec) == backend.F32
	for kind := range backend.FP8 + 1 {
		alike := slices.DeleteFunc(slices.Clone(lanes), func(l *lane) bool { return l.FirstType() != kind })
		if len(alike) == 0 {
			continue
		}
		trunk := &branch{turn: &turn{prompt: &prompt{}}}
		trunk.cache = s.job.model.pool.New(kind, exact, signalsOf(alike))
		trunk.cache.Long = s.job.long()
		trunk.adopt(alike)
		s.branches = append(s.branches, trunk)
		if err := s.beginTurn(trunk, s.job.first); err != nil {
			return err
		}
	}
	return nil
}

// nextTurn gives each branch whose reply has ended its next prompt.
func (s *lockstep) nextTurn() error {
	type history struct {
		turn  *turn
		reply string
	}
	next := map[history]*turn{}
	for _, b := range s.branches {
		if b.reply.stop == "" {
			continue
		}
		h := history{b.turn, string(b.reply.text)}
		if next[h] == nil {
			t, err := s.job.turnAfter(h.turn, h.reply)
			if err != nil {
				return err
			}
			next[h] = t
		}
		if err := s.beginTurn(b, next[h]); err != nil {
			return err
		}
	}
	return nil
}

// beginTurn moves a branch to a turn. Lanes that cut its prompt, or prepare to cut
// a later one, do so on branches of their own.
func (s *lockstep) beginTurn(b *branch, t *turn) error {
	branches := []*branch{b}
	for _, l := range slices.Clone(b.lanes) {
		cut := truncation(l.Blueprint, t.prompt)
		apart := cut[0] < cut[1] || s.job.holdsWindowsBack(l, t)
		if !apart || len(b.lanes) == 1 {
			continue
		}
		if err := s.detach(l); err != nil {
			return err
		}
		branches = append(branches, l.branch)
	}
	for _, b := range branches {
		if err := s.moveTo(b, t); err != nil {
			return err
		}
	}
	return nil
}

// truncation is the range of a prompt that a lane cuts out.
func truncation(l *evict.Blueprint, p *prompt) [2]int {
	if l.Truncate == 0 || p.context <= l.Truncate {
		return [2]int{}
	}
	return [2]int{l.Truncate / 2, p.context - (l.Truncate - l.Truncate/2)}
}

// turnMove is what a new prompt does to a lane's positions.
type turnMove struct {
	// The cache stays as it is below kept, and the text below shared.
	kept, shared int
	// fresh is where positions begin anew. Those from kept up to it were cut before, and stay so.
	fresh int
	// cut is the range of fresh positions that truncate removes.
	cut [2]int
}

func newTurnMove(kept, shared int, cutBefore, cut [2]int) turnMove {
	move := turnMove{kept: kept, shared: shared, fresh: kept}
	if kept >= cutBefore[0] {
		move.fresh = max(kept, min(shared, cutBefore[1], cut[1]))
	}
	if from := max(cut[0], move.fresh); from < cut[1] {
		move.cut = [2]int{from, cut[1]}
	}
	return move
}

// moveTo gives a branch a turn's prompt. The cache stays as far as the old text and the
// prompt agree, which is not to the end where a template rewrites earlier turns.
func (s *lockstep) moveTo(b *branch, t *turn) error {
	ids, first := t.prompt.IDs, b.lanes[0]
	shared := b.sharedWith(ids)
	kept := min(b.fed, shared, len(ids)-1)
	cut := truncation(first.Blueprint, t.prompt)
	if cut != b.cut {
		kept = min(kept, first.Truncate/2)
		newlyCut := max(0, cut[1]-max(cut[0], b.cut[1]))
		first.record.addEvicted(newlyCut * len(b.cache.Heads))
	}
	kept, err := b.resumable(kept)
	if err != nil {
		return err
	}
	if err := b.rewind(kept); err != nil {
		return err
	}
	move := newTurnMove(kept, shared, b.cut, cut)
	b.turn, b.reply, b.cut = t, newReply(s.job.rules, t), cut
	b.cache.Cut = [2]int32{int32(cut[0]), int32(cut[1])}
	if b.fed >= cut[0] {
		b.fed = max(b.fed, cut[1])
	}
	for _, l := range b.lanes {
		l.BeginTurn(kept, len(ids), t.chat.last())
		l.record.beginTurn(len(ids))
		for _, o := range s.observers {
			o.turnBegan(l, move)
		}
	}
	return s.pin(b)
}

// rewind removes the entries from a position on. What was evicted before it stays so.
func (b *branch) rewind(position int) error {
	if position == b.fed {
		return nil
	}
	b.cache.Hide(position)
	gone := b.entriesFrom(position)
	if err := b.cache.Evict(gone); err != nil {
		return err
	}
	for _, l := range b.lanes {
		if err := l.Rewound(b.cache, gone, position); err != nil {
			return err
		}
	}
	b.fed, b.queries, b.earliest = position, nil, min(b.earliest, position)
	return nil
}

// pin finds the pins of a branch's lanes in its turn.
func (s *lockstep) pin(b *branch) error {
	for _, l := range b.lanes {
		pins, err := b.turn.pinned.locate(l.Pins, s.job.seed(), false)
		if err != nil {
			return err
		}
		l.Pin(pins)
	}
	return nil
}
