package engine

import (
	"sync"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
)

// usualPassTokens serves a device that does not choose. It bounds the device's scratch
// memory, and how long decoding runs wait for a newcomer.
const usualPassTokens = 512

// batcher merges the passes of runs, each a plain loop on its own goroutine.
//
// A pass starts when every run that has joined is waiting in forward. A run's outputs
// therefore last until it next asks. Between passes the runs go on side by side, but
// that those which gather first wait for each other.
type batcher struct {
	pool *cache.Pool
	// passTokens is roughly how many prompt tokens one pass takes on, and pieceTokens
	// the most that one branch feeds in it.
	passTokens, pieceTokens int
	// gathers is set if the device is a backend.Gatherer.
	gathers bool

	mu      sync.Mutex
	changed sync.Cond
	runs    int
	// waiting has the requests that no run is serving yet.
	waiting []*request
}

// request has segments for a pass, or else questions to gather.
type request struct {
	segments  []backend.Segment
	questions []backend.Question
	outputs   []backend.Output
	err       error
	done      bool
}

func newBatcher(pool *cache.Pool) *batcher {
	b := &batcher{pool: pool, passTokens: usualPassTokens, pieceTokens: usualPassTokens / 2}
	_ = pool.OnDevice(func(device backend.Model) error {
		if sizer, ok := device.(backend.PassSizer); ok {
			b.passTokens, b.pieceTokens = sizer.PassTokens(), sizer.PassTokens()
		}
		_, b.gathers = device.(backend.Gatherer)
		return nil
	})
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

// forward has the segments run in a pass.
func (b *batcher) forward(segments []backend.Segment) ([]backend.Output, error) {
	r := &request{segments: segments}
	b.await(r)
	return r.outputs, r.err
}

// gather has the device read ahead what the run's policies are about to ask, together
// with what those of the other runs are.
func (b *batcher) gather(questions []backend.Question) error {
	if len(questions) == 0 {
		return nil
	}
	r := &request{questions: questions}
	b.await(r)
	return r.err
}

// await returns once a request is done. The run that completes a batch serves it for all.
func (b *batcher) await(r *request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = append(b.waiting, r)
	for !r.done {
		if len(b.waiting) < b.runs {
			b.changed.Wait()
			continue
		}
		batch, serve := b.takeQuestions(), b.gatherFor
		if len(batch) == 0 {
			batch, serve = b.takeBatch(), b.pass
		}
		b.mu.Unlock()
		serve(batch)
		b.mu.Lock()
		for _, served := range batch {
			served.done = true
		}
		b.changed.Broadcast()
	}
}

func (b *batcher) takeQuestions() (batch []*request) {
	var left []*request
	for _, r := range b.waiting {
		if r.questions != nil {
			batch = append(batch, r)
		} else {
			left = append(left, r)
		}
	}
	b.waiting = left
	return batch
}

func (b *batcher) gatherFor(batch []*request) {
	var questions []backend.Question
	for _, r := range batch {
		questions = append(questions, r.questions...)
	}
	err := b.pool.OnDevice(func(device backend.Model) (err error) {
		defer recoverAs(&err)
		return device.(backend.Gatherer).Gather(questions)
	})
	for _, r := range batch {
		r.err = err
	}
}

// takeBatch takes every request that decodes, and those that prefill in order of arrival, up to passTokens.
func (b *batcher) takeBatch() (batch []*request) {
	var left []*request
	prompt := 0
	for _, r := range b.waiting {
		tokens := r.promptTokens()
		if tokens > 0 && prompt > 0 && prompt+tokens > b.passTokens {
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
