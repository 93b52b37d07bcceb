package engine

import (
	"sync"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
)

// passTokens is roughly how many prompt tokens one pass takes on. It bounds the
// device's scratch memory, and how long decoding runs wait for a newcomer.
const passTokens = 512

// batcher merges the passes of runs, each a plain loop on its own goroutine.
//
// A pass starts when every run that has joined is waiting in forward. A run's outputs
// therefore last until it next asks. Between passes the runs go on side by side.
type batcher struct {
	pool *cache.Pool

	mu      sync.Mutex
	changed sync.Cond
	runs    int
	// waiting has the requests for the next pass. Those of a pass in progress are not in it.
	waiting []*request
}

type request struct {
	segments []backend.Segment
	outputs  []backend.Output
	err      error
	done     bool
}

func newBatcher(pool *cache.Pool) *batcher {
	b := &batcher{pool: pool}
	b.changed.L = &b.mu
	return b
}

// join makes each pass wait for one more run, until that run leaves.
func (b *batcher) join() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.runs++
}

func (b *batcher) leave() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.runs--
	b.changed.Broadcast()
}

// forward has the segments run in a pass. The run that completes a batch runs it for all.
func (b *batcher) forward(segments []backend.Segment) ([]backend.Output, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := &request{segments: segments}
	b.waiting = append(b.waiting, r)
	for !r.done {
		if len(b.waiting) < b.runs {
			b.changed.Wait()
			continue
		}
		batch := b.takeBatch()
		b.mu.Unlock()
		b.pass(batch)
		b.mu.Lock()
		for _, served := range batch {
			served.done = true
		}
		b.changed.Broadcast()
	}
	return r.outputs, r.err
}

// takeBatch takes every request that decodes, and those that prefill in order of arrival, up to passTokens.
func (b *batcher) takeBatch() (batch []*request) {
	var left []*request
	prompt := 0
	for _, r := range b.waiting {
		tokens := r.promptTokens()
		if tokens > 0 && prompt > 0 && prompt+tokens > passTokens {
			left = append(left, r)
			continue
		}
		prompt += tokens
		batch = append(batch, r)
	}
	b.waiting = left
	return batch
}

func (r *request) promptTokens() (n int) {
	for _, s := range r.segments {
		if s.Step == 0 {
			n += len(s.Tokens)
		}
	}
	return n
}

// pass runs a batch on the device, and deals out the outputs.
func (b *batcher) pass(batch []*request) {
	var segments []backend.Segment
	for _, r := range batch {
		for _, s := range r.segments {
			if s.Predict != nil && s.Predict.Against >= 0 {
				s.Predict.Against += len(segments) // it counted from the request's first segment
			}
		}
		segments = append(segments, r.segments...)
	}
	var outputs []backend.Output
	err := b.pool.OnDevice(func(device backend.Model) (err error) {
		defer recoverAs(&err)
		outputs, err = device.Forward(segments)
		return err
	})
	for _, r := range batch {
		r.err = err
		if err == nil {
			r.outputs, outputs = outputs[:len(r.segments)], outputs[len(r.segments):]
		}
	}
}
