package study

import (
	"context"

	"golang.org/x/sync/semaphore"

	"kvlab/engine/experiment"
)

const (
	// batchLanes is how many lanes a study keeps running.
	batchLanes = 64
	// mostItems bounds the items in flight, which is reached when each has few lanes left.
	mostItems = 32
)

// batchItems is how many items fill a batch while all their lanes run.
func batchItems(arms int) int { return min(16, max(2, batchLanes/arms)) }

// batch admits items by the lanes that are still running. Counting items would let
// the batch run thin, since an item stays for as long as its longest reply. A nil
// batch admits everything.
type batch struct{ free *semaphore.Weighted }

func newBatch() *batch { return &batch{semaphore.NewWeighted(batchLanes)} }

// admit waits for room for an item's lanes. An item never takes more than half, so
// that one can be read while another decodes.
func (b *batch) admit(ctx context.Context, lanes int) (*seats, error) {
	if b == nil {
		return nil, nil
	}
	s := &seats{batch: b, running: lanes, held: min(lanes, batchLanes/2)}
	return s, b.free.Acquire(ctx, int64(s.held))
}

// seats is an item's part of the batch. One goroutine at a time uses it, and it may be nil.
type seats struct {
	batch         *batch
	running, held int
}

// follow gives back the seat of each lane as it ends.
func (s *seats) follow() func(experiment.Step) {
	if s == nil {
		return nil
	}
	return func(step experiment.Step) {
		for _, lane := range step.Lanes {
			if lane.Last {
				s.running--
			}
		}
		s.keep(max(1, s.running))
	}
}

// keep gives back all seats but so many.
func (s *seats) keep(n int) {
	if s != nil && n < s.held {
		s.batch.free.Release(int64(s.held - n))
		s.held = n
	}
}
