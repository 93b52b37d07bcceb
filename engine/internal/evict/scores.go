package evict

import "slices"

// Scores gives what one layer's entries are worth, by KV head and in order of position,
// before heads that share a choice take their mean. It is nil if no stage scores the
// layer at this moment. Scores that are costly are given only when they are used.
func (l *Lane) Scores(v *View, layer int) ([][]float32, error) {
	s := l.watchedStage(v)
	if s == nil || !slices.Contains(s.Layers, layer) {
		return nil, nil
	}
	if err := l.rehearse(s, v); err != nil {
		return nil, err
	}
	r := new(reader)
	if err := r.loadForScore(l, s, v, layer, l.protected(s)); err != nil {
		return nil, err
	}
	scores := make([][]float32, len(r.heads))
	for k := range scores {
		scores[k] = slices.Clone(r.score(s, k))
	}
	return scores, nil
}
