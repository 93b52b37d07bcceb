package engine

import (
	"kvlab/engine/backend"
	"kvlab/engine/internal/evict"
)

// observer hears of the moments of a lockstep loop, listed here in the order of a step.
// One that embeds inattentive defines only the methods that it needs.
type observer interface {
	// turnBegan follows a lane's move to a new prompt.
	turnBegan(l *lane, move turnMove)
	// pieceEnd may bring forward the position at which a piece of a prompt ends.
	pieceEnd(b *branch, end int) int
	// prefilling precedes each pass over such pieces, and names its first branch.
	prefilling(b *branch)
	// prefilled comes when every prompt is read but for its last piece.
	prefilled(s *lockstep) error
	// predicting may ask for more in b.predict.
	predicting(s *lockstep, b *branch)
	// passed follows each pass of a branch, before any policy acts.
	passed(b *branch) error
	// predicted comes when each branch has its output, whose slices last until this returns.
	predicted(s *lockstep) error
	// gathering may add to what the policies are about to ask the device.
	gathering(questions []backend.Question) []backend.Question
	// expiring precedes the freeing of each head's given positions, which have left its window.
	expiring(b *branch, positions [][]int32) error
	// deciding comes when a policy has seen a pass, and has yet to act on it.
	deciding(l *lane, v *evict.View) error
	// dropping precedes an eviction. The entries are given as in cache.Cache.Evict.
	dropping(l *lane, drop [][]int32)
	// evicted follows a step's last eviction. The tokens are not yet accepted.
	evicted(s *lockstep) error
	// ending comes before the cache of a finished branch is freed.
	ending(b *branch) error
	// stepped closes a step.
	stepped(s *lockstep) error
}

// notify tells each observer of a moment of the whole loop.
func (s *lockstep) notify(moment func(observer, *lockstep) error) error {
	for _, o := range s.observers {
		if err := moment(o, s); err != nil {
			return err
		}
	}
	return nil
}

// inattentive is an observer that does nothing.
type inattentive struct{}

func (inattentive) turnBegan(*lane, turnMove)         {}
func (inattentive) pieceEnd(_ *branch, end int) int   { return end }
func (inattentive) prefilling(*branch)                {}
func (inattentive) prefilled(*lockstep) error         { return nil }
func (inattentive) predicting(*lockstep, *branch)     {}
func (inattentive) passed(*branch) error              { return nil }
func (inattentive) predicted(*lockstep) error         { return nil }
func (inattentive) expiring(*branch, [][]int32) error { return nil }
func (inattentive) deciding(*lane, *evict.View) error { return nil }
func (inattentive) dropping(*lane, [][]int32)         {}
func (inattentive) evicted(*lockstep) error           { return nil }
func (inattentive) ending(*branch) error              { return nil }
func (inattentive) stepped(*lockstep) error           { return nil }

func (inattentive) gathering(questions []backend.Question) []backend.Question { return questions }
