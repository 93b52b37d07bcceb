package engine

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/evict"
)

func (w *wave) evictAll() error {
	for _, b := range slices.Clone(w.branches) {
		if err := w.evict(b); err != nil {
			return err
		}
	}
	return nil
}

// evict lets each lane of a branch act on the pass just made. One that changes the
// cache leaves for a branch of its own.
func (w *wave) evict(b *branch) error {
	event := b.view.Event
	for _, l := range slices.Clone(b.lanes) {
		if err := w.evictLane(l); err != nil {
			return err
		}
	}
	if event == evict.Prompt || event == evict.Question {
		// Decoding tracks activity in one way for each cache.
		var tracked backend.Signals
		for _, l := range slices.Clone(b.lanes) {
			own := l.signals()
			if tracked = evict.Union(tracked, own); own.Threshold > 0 && (own.Threshold != tracked.Threshold || own.BornActive != tracked.BornActive) {
				if err := w.detach(l); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (w *wave) evictLane(l *lane) error {
	view := l.branch.view
	drop := func(gone [][]int32) error {
		if err := w.detach(l); err != nil {
			return err
		}
		view.Cache, l.branch.pristine = l.branch.cache, false
		l.noteEvicted(gone, w.traces(l))
		return l.Evict(&view, gone)
	}
	if err := l.Observe(&view); err != nil {
		return err
	}
	if w.Watch != nil && w.Watch.Position >= 0 && w.traces(l) {
		seen, err := l.Watch(&view, *w.Watch)
		if err != nil {
			return err
		}
		if seen != nil && (seen.Scored || l.trace.Watched == nil) {
			l.trace.Watched = seen
		}
	}
	l.exposed = l.exposed || l.Due(&view)
	var err error
	if l.script.Evicted == nil || view.Event <= evict.Context {
		err = l.Apply(&view, drop)
	} else if gone := scripted(l, w.step); gone != nil {
		err = drop(gone)
	}
	if err != nil || !l.Narrows(&view) {
		return err
	}
	if err := w.detach(l); err != nil {
		return err
	}
	l.affected, l.branch.pristine = true, false
	return l.branch.retype(l.Type)
}

// scripted turns a script's positions into indices, leaving out those already gone.
func scripted(l *lane, step int) [][]int32 {
	c, found := l.branch.cache, false
	gone := make([][]int32, len(c.Heads))
	for head, positions := range l.script.Evicted(step) {
		for _, p := range positions {
			if i, held := slices.BinarySearch(c.Sorted(head), p); held {
				gone[head], found = append(gone[head], int32(i)), true
			}
		}
		slices.Sort(gone[head])
		gone[head] = slices.Compact(gone[head])
	}
	if !found {
		return nil
	}
	return gone
}

// detach gives a lane a branch of its own.
func (w *wave) detach(l *lane) error {
	old := l.branch
	if len(old.lanes) == 1 {
		return nil
	}
	b, err := old.fork(old.cache.Type, l.signals())
	if err != nil {
		return err
	}
	old.lanes = slices.DeleteFunc(old.lanes, func(o *lane) bool { return o == l })
	b.adopt(l)
	w.branches = append(w.branches, b)
	return nil
}

// splitBy detaches each lane whose key differs from that of the first lane on its branch.
func (w *wave) splitBy(key func(*lane) any) error {
	for _, b := range w.branches {
		for i := len(b.lanes) - 1; i > 0; i-- {
			if key(b.lanes[i]) != key(b.lanes[0]) {
				if err := w.detach(b.lanes[i]); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// futureOf is the attention that the full lane has yet to pay, for one layer.
func (w *wave) futureOf(layer int) ([][]float32, error) {
	heads := w.model.config.KVHeads
	future := make([][]float32, heads)
	if w.reference == nil {
		return future, nil
	}
	paid, err := w.reference.branch.cache.Read(layer, backend.Sum)
	for k := range paid {
		future[k] = paid[k][:min(len(paid[k]), len(w.future[layer*heads+k]))]
		for p, sum := range future[k] {
			future[k][p] = w.future[layer*heads+k][p] - sum
		}
	}
	return future, err
}
