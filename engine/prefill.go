package engine

import (
	"slices"

	"kvlab/engine/backend"
)

// prefill feeds every prompt but for its last piece, which predict takes together
// with the other branches' tokens. Policies may evict between the pieces.
func (s *lockstep) prefill() error {
	for {
		branches, length := s.nextPiece()
		if len(branches) == 0 {
			return s.notify(observer.prefilled)
		}
		for _, o := range s.observers {
			o.prefilling(branches[0])
		}
		err := s.pass(branches, func(b *branch) (backend.Segment, error) { return b.feed(b.fed + length) })
		if err != nil {
			return err
		}
		if err := s.evict(branches); err != nil {
			return err
		}
	}
}

// nextPiece picks the branches of the next pass, and the number of tokens that each feeds.
// Branches that read the same prompt stay level, so that one can be compared with another.
func (s *lockstep) nextPiece() (branches []*branch, length int) {
	var reading []*branch
	for _, b := range s.branches {
		if b.prefilling() {
			reading = append(reading, b)
		}
	}
	batcher := s.job.model.batcher
	limit := min(batcher.pieceTokens, max(32, batcher.passTokens/max(1, len(reading))))
	length = limit
	// unfinished has the branches that need more than one further piece.
	var unfinished []*branch
	for _, b := range reading {
		if end := s.pieceEnd(b, limit); end < b.promptEnd() {
			unfinished = append(unfinished, b)
			length = min(length, end-b.fed)
		}
	}
	for _, b := range reading {
		if slices.ContainsFunc(unfinished, b.levelWith) {
			branches = append(branches, b)
		}
	}
	return branches, length
}

// pieceEnd is the position at which a branch's next piece, of at most limit tokens, must end.
func (s *lockstep) pieceEnd(b *branch, limit int) int {
	for _, l := range b.lanes {
		limit = l.PieceLimit(b.fed, limit)
	}
	end := min(b.fed+limit, b.promptEnd(), s.nextFreeing(b))
	for _, boundary := range []int{b.turn.prompt.context, b.cut[0]} {
		if boundary > b.fed {
			end = min(end, boundary)
		}
	}
	for _, o := range s.observers {
		end = o.pieceEnd(b, end)
	}
	return end
}
