package evict

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/policy"
)

// ObserveQueries serves the scorers that see every query of a prompt. It comes right after
// a pass, before the entries that the first of those queries saw are hidden by a window.
func (l *Lane) ObserveQueries(v *View) error {
	for _, s := range l.stages {
		if s.spent || !s.observesEachQuery(v) {
			continue
		}
		err := l.eachLayer(s.Layers, true, func(r *reader, layer int) error {
			r.begin(l, v, layer)
			return r.observeEachQuery(s)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) observesEachQuery(v *View) bool {
	return s.Observe != nil && s.EveryQuery && v.Event < FirstToken
}

// Observe updates what the lane keeps for its scorers after a pass. It comes before Apply.
func (l *Lane) Observe(v *View) error {
	if l.Needs(policy.Tokens) {
		l.classify(v)
	}
	if l.WantsLogits() && v.Event >= FirstToken {
		l.notePrediction(v)
	}
	for _, s := range l.stages {
		if s.spent {
			continue
		}
		s.peaks = nil
		if s.Tally != nil {
			if err := l.tallyQueries(s, v); err != nil {
				return err
			}
		}
		if err := l.updateStates(s, v); err != nil {
			return err
		}
	}
	l.prompting = v.Event <= Context
	return nil
}

// updateStates calls the scorer's Observe.
func (l *Lane) updateStates(s *stage, v *View) error {
	if s.Observe == nil || s.observesEachQuery(v) || !s.sees(v) {
		return nil
	}
	return l.eachLayer(s.Layers, v.Cache.Entries() > parallelEntries, func(r *reader, layer int) error {
		if err := r.load(l, s, v, layer); err != nil {
			return err
		}
		for k := range r.heads {
			s.Observe(&r.heads[k])
		}
		return nil
	})
}

// observeEachQuery shows the scorer each new query of a prompt in turn.
func (r *reader) observeEachQuery(s *stage) error {
	r.loadState(s)
	queries := r.view.newestQueries(r.view.Added)
	rows, err := r.rows(backend.Window{Kind: backend.GroupAttention, Positions: queries})
	if err != nil {
		return err
	}
	for k, whole := range r.heads {
		h := whole
		for q, row := range rows[k] {
			from, _ := slices.BinarySearch(whole.Position, r.view.Cache.OldestIn(r.layer, int(queries[q])))
			to := len(whole.Position) - (len(queries) - 1 - q)
			h.Newest, h.Position, h.Attention = queries[q], whole.Position[from:to], row[from:to]
			h.State = whole.State[from*s.State : to*s.State]
			s.Observe(&h)
		}
	}
	return nil
}
