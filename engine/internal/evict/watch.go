package evict

import (
	"math"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

// costly reports whether the stage's scores take more than a few columns.
func (s *stage) costly() bool {
	const signals = policy.Keys | policy.UnrotatedKeys | policy.Values | policy.WindowAttention | policy.WindowLogits
	return s.Needs&signals != 0 || s.Rehearse != nil || s.Tally != nil
}

// watchedStage is the first stage that fires, or else the last that is cheap to score, or nil.
func (l *Lane) watchedStage(v *View) (watched *stage) {
	for _, s := range slices.Backward(l.stages) {
		// A rehearsal that only a watcher asked for would count in the lane's peak.
		fires := s.fires(v) && (s.Rehearse == nil || l.mustEvict(s, v))
		if !s.spent && (fires || watched == nil && !s.costly() && s.sees(v)) {
			watched = s
		}
	}
	return watched
}

// Watch reports on one position, or returns nil if no watched head holds it. The
// cache must keep Last. Scores that are costly are given only when they are used.
func (l *Lane) Watch(v *View, w experiment.Watch) (*experiment.Watched, error) {
	s := l.watchedStage(v)
	if s == nil && v.Event <= Context {
		return nil, nil
	}
	var sum watchSum
	for layer := range l.Env.Config.Layers {
		if w.Layer >= 0 && layer != w.Layer {
			continue
		}
		if err := l.watchLayer(&sum, s, v, layer, w); err != nil {
			return nil, err
		}
	}
	if sum.heads == 0 {
		return nil, nil
	}
	watched := &experiment.Watched{Attention: sum.attention / sum.heads}
	if sum.scored > 0 {
		watched.Scored, watched.Score, watched.Rank = true, sum.score/sum.scored, sum.rank/sum.scored
	}
	if score := float64(watched.Score); math.IsInf(score, 0) || math.IsNaN(score) { // JSON cannot carry it
		watched.Scored, watched.Score = false, 0
	}
	return watched, nil
}

// watchSum adds up over the watched heads that hold the position, and those of them that score it.
type watchSum struct{ heads, attention, scored, score, rank float32 }

func (l *Lane) watchLayer(sum *watchSum, s *stage, v *View, layer int, w experiment.Watch) error {
	last, err := v.Cache.Read(layer, backend.Last)
	if err != nil {
		return err
	}
	r, scores := new(reader), s != nil && slices.Contains(s.Layers, layer)
	if scores {
		if err := l.rehearse(s, v); err != nil {
			return err
		}
		if err := r.loadForScore(l, s, v, layer, l.protected(s)); err != nil {
			return err
		}
	}
	for k := range last {
		head := layer*len(last) + k
		i, held := slices.BinarySearch(v.Cache.Sorted(head), int32(w.Position))
		if !held || w.Head >= 0 && k != w.Head {
			continue
		}
		sum.heads++
		sum.attention += last[k][v.Cache.Order(head)[i]]
		if scores {
			score := r.score(s, k)
			sum.scored++
			sum.score, sum.rank = sum.score+score[i], sum.rank+shareBelow(score, score[i])
		}
	}
	return nil
}

func shareBelow(scores []float32, own float32) (share float32) {
	for _, s := range scores {
		if s < own {
			share++
		}
	}
	return share / float32(len(scores))
}
