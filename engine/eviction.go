package engine

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/evict"
)

// evictAll ends a step's evictions.
func (s *lockstep) evictAll() error {
	if err := s.evict(slices.Clone(s.branches)); err != nil {
		return err
	}
	return s.notify(observer.evicted)
}

// evict lets each lane of the branches act on the pass just made. One that changes
// the cache leaves for a branch of its own.
func (s *lockstep) evict(branches []*branch) error {
	for _, b := range branches {
		for _, l := range b.lanes {
			if err := l.ObserveQueries(&b.view); err != nil {
				return err
			}
		}
		if err := s.slide(b); err != nil {
			return err
		}
	}
	if err := s.gather(branches); err != nil {
		return err
	}
	for _, b := range branches {
		for _, l := range slices.Clone(b.lanes) {
			if err := s.applyPolicy(l); err != nil {
				return err
			}
		}
		if b.view.Event == evict.Prompt || b.view.Event == evict.Question {
			if err := s.splitForDecoding(b); err != nil {
				return err
			}
		}
	}
	return nil
}

// gather lets a device that waits for every answer read all that the lanes will ask at once.
func (s *lockstep) gather(branches []*branch) error {
	batcher := s.job.model.batcher
	if !batcher.gathers {
		return nil
	}
	var questions []backend.Question
	for _, b := range branches {
		for _, l := range b.lanes {
			questions = append(questions, l.Questions(&b.view)...)
		}
	}
	for _, o := range s.observers {
		questions = o.gathering(questions)
	}
	return batcher.gather(questions)
}

func (s *lockstep) applyPolicy(l *lane) error {
	view := s.viewFor(l)
	if err := l.Observe(&view); err != nil {
		return err
	}
	for _, o := range s.observers {
		if err := o.deciding(l, &view); err != nil {
			return err
		}
	}
	l.record.exposed = l.record.exposed || l.Due(&view)

	drop := func(entries [][]int32) error { return s.drop(l, &view, entries) }
	var err error
	if l.script.Evicted == nil || view.Event <= evict.Context {
		err = l.Apply(&view, drop)
	} else if entries := l.scriptedDrop(s.step); entries != nil {
		err = drop(entries)
	}
	if err != nil || !l.Narrows(&view) {
		return err
	}
	return s.narrow(l)
}

// drop evicts entries from one lane, and points the view at the cache that it then has.
func (s *lockstep) drop(l *lane, view *evict.View, entries [][]int32) error {
	if err := s.detach(l); err != nil {
		return err
	}
	view.Cache = l.branch.cache
	for _, o := range s.observers {
		o.dropping(l, entries)
	}
	for _, head := range entries {
		l.record.addEvicted(len(head))
	}
	return l.Evict(view, entries)
}

// narrow rounds a lane's cache to the lane's own type.
func (s *lockstep) narrow(l *lane) error {
	if err := s.detach(l); err != nil {
		return err
	}
	l.record.affected = true
	return l.branch.convert(l.Type)
}

// splitForDecoding parts the lanes that track activity in different ways, as a cache tracks it in one.
func (s *lockstep) splitForDecoding(b *branch) error {
	var tracked backend.Signals
	for _, l := range slices.Clone(b.lanes) {
		own := l.signals()
		tracked = evict.Union(tracked, own)
		if own.Threshold == 0 || own.Threshold == tracked.Threshold && own.BornActive == tracked.BornActive {
			continue
		}
		if err := s.detach(l); err != nil {
			return err
		}
	}
	return nil
}
