package server

import (
	"context"
	"slices"
	"sync"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
)

// experimentSlots is what an experiment takes of the queue. A completion has one lane
// and no recording, and takes 1.
const experimentSlots = 8

// queue hands out slots fairly among clients. Work is served in rounds, and each
// piece that a client adds goes into the round after its last. So a newcomer waits
// for at most one piece of each other client, however many they have sent.
type queue struct {
	mu          sync.Mutex
	slots, free int
	round       int
	waiting     []*ticket
	moved       signal
}

// queueClient is what a queue remembers of a client.
type queueClient struct{ nextRound int }

// standing is a client's place in the two queues.
type standing struct {
	runs, studies queueClient
	// started counts its runs that have not ended, those whose streams it has left too.
	started group
}

type ticket struct{ round int }

func newQueue(slots int) *queue { return &queue{slots: slots, free: slots} }

// acquire waits for so many slots, and reports each new place in the queue.
func (q *queue) acquire(ctx context.Context, c *queueClient, slots int, report func(experiment.Progress)) (release func(), err error) {
	t := q.join(c)
	var reported experiment.Progress
	for {
		place, moved := q.advance(t, slots)
		if moved == nil {
			return func() { q.leave(t, slots) }, nil
		}
		if place != reported {
			report(place)
			reported = place
		}
		if err := await(ctx, moved); err != nil {
			q.leave(t, 0)
			return nil, err
		}
	}
}

func (q *queue) join(c *queueClient) *ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	t := &ticket{round: max(q.round, c.nextRound)}
	c.nextRound = t.round + 1
	at := len(q.waiting)
	for at > 0 && q.waiting[at-1].round > t.round {
		at--
	}
	q.waiting = slices.Insert(q.waiting, at, t)
	q.moved.raise()
	return t
}

// advance takes the slots if it is the ticket's turn, and then returns no channel.
func (q *queue) advance(t *ticket, slots int) (place experiment.Progress, moved <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if at := slices.Index(q.waiting, t); at > 0 || q.free < slots {
		return experiment.Progress{Phase: protocol.PhaseQueued, Done: int64(at + 1), Total: int64(len(q.waiting))}, q.moved.next()
	}
	q.waiting, q.free, q.round = q.waiting[1:], q.free-slots, t.round
	q.moved.raise()
	return place, nil
}

func (q *queue) leave(t *ticket, slots int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = slices.DeleteFunc(q.waiting, func(other *ticket) bool { return other == t })
	q.free += slots
	q.moved.raise()
}

func (q *queue) load() (busy, waiting int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.slots - q.free, len(q.waiting)
}
