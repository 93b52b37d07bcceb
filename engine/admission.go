package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
)

var errClosed = errors.New("the model is closed")

// admission lets runs start, in order of arrival, when the memory that they may need is free.
type admission struct {
	mu      sync.Mutex
	changed sync.Cond

	limits   memoryLimits
	reserved int64
	// queue has the runs that wait.
	queue                []*reservation
	running, peakRunning int
	closed               bool
}

// memoryLimits bounds the caches of all runs together, and the prefix cache's part of that.
type memoryLimits struct{ pool, prefixes int64 }

// reservation is the memory that one run may use.
type reservation struct {
	admission *admission
	bytes     int64
}

func newAdmission(limits memoryLimits) *admission {
	a := &admission{limits: limits}
	a.changed.L = &a.mu
	return a
}

// reserve waits until so many bytes are free. It calls onWait once if there is a wait.
func (a *admission) reserve(ctx context.Context, bytes int64, onWait func()) (*reservation, error) {
	if a.isShortOf(bytes) {
		onWait()
	}
	stopWaking := context.AfterFunc(ctx, func() { a.change(func() {}) })
	defer stopWaking()

	a.mu.Lock()
	defer a.mu.Unlock()
	r := &reservation{a, bytes}
	a.queue = append(a.queue, r)
	for !a.admits(r) && ctx.Err() == nil && !a.closed {
		a.changed.Wait()
	}
	a.queue = slices.DeleteFunc(a.queue, func(other *reservation) bool { return other == r })
	a.changed.Broadcast()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if a.closed {
		return nil, errClosed
	}
	a.reserved += bytes
	a.running++
	a.peakRunning = max(a.peakRunning, a.running)
	return r, nil
}

func (a *admission) isShortOf(bytes int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.queue) > 0 || a.reserved+bytes > a.limits.pool
}

// admits reports whether a waiting run may start. One that was prepared before the
// limit was lowered may be too large for it, and then runs alone.
func (a *admission) admits(r *reservation) bool {
	return a.queue[0] == r && (a.reserved+r.bytes <= a.limits.pool || a.running == 0)
}

// change makes a change under the lock, and wakes whoever waits for one.
func (a *admission) change(edit func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	edit()
	a.changed.Broadcast()
}

// shrinkTo gives back what the reservation has beyond so many bytes.
func (r *reservation) shrinkTo(bytes int64) {
	if bytes < r.bytes {
		r.admission.change(func() {
			r.admission.reserved -= r.bytes - bytes
			r.bytes = bytes
		})
	}
}

func (r *reservation) release() {
	r.admission.change(func() {
		r.admission.reserved -= r.bytes
		r.admission.running--
	})
}

func (a *admission) keepsPrefixes() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.limits.prefixes > 0
}

// prefixRoom is the most that the prefix cache may hold at present.
func (a *admission) prefixRoom() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return min(a.limits.prefixes, a.limits.pool-a.reserved)
}

// restart, if no run is in progress, takes the limits that begin returns and forgets the
// past. No run starts meanwhile. restore brings the earlier limits back.
func (a *admission) restart(begin func() memoryLimits) (restore func(), err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed || a.running+len(a.queue) > 0 {
		return nil, errors.New("the model is in use or closed, so its memory limit cannot change; try again when it is idle")
	}
	earlier := a.limits
	a.limits, a.peakRunning = begin(), 0
	return func() { a.change(func() { a.limits = earlier }) }, nil
}

// usage fills the fields of a Usage that are about runs and limits.
func (a *admission) usage() Usage {
	a.mu.Lock()
	defer a.mu.Unlock()
	return Usage{PoolBytes: a.limits.pool, Running: a.running, PeakRunning: a.peakRunning}
}

// close turns away the runs to come, and waits for those in progress. It reports
// whether this call was the first.
func (a *admission) close() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return false
	}
	a.closed = true
	a.changed.Broadcast()
	for a.running > 0 {
		a.changed.Wait()
	}
	return true
}
