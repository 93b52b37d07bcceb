package evict

import (
	"kvlab/engine/backend"
	"kvlab/engine/policy"
)

// Questions foretells what Observe and Apply will ask the device at this moment, for a
// backend.Gatherer. A wrong guess costs time and changes no result. They last until Observe.
func (l *Lane) Questions(v *View) (questions []backend.Question) {
	for _, s := range l.stages {
		if s.spent {
			continue
		}
		if n := s.queriesToTally(v); n > 0 {
			questions = append(questions, backend.Question{Cache: &v.Cache.Cache, Queries: n})
		}
		evicts := s.fires(v) && l.mustEvict(s, v)
		lowest := evicts && l.dropsLowest(s, v)
		if lowest && s.Column != 0 {
			selection := l.selection(s, v)
			questions = append(questions, backend.Question{Cache: &v.Cache.Cache, Selection: &selection})
		}
		observes := s.Observe != nil && !s.observesEachQuery(v) && s.sees(v)
		if s.Needs != 0 && (observes || evicts && !lowest) {
			questions = append(questions, l.signalsQuestion(s, v))
		}
		if evicts && l.Merges {
			questions = append(questions, backend.Question{Cache: &v.Cache.Cache, Columns: []backend.Column{backend.Keys}, Values: true})
		}
	}
	return questions
}

// signalsQuestion is what reader.load reads for a stage.
func (l *Lane) signalsQuestion(s *stage, v *View) backend.Question {
	q := backend.Question{Cache: &v.Cache.Cache, Values: s.Needs&policy.Values != 0, Queries: len(v.newestQueries(s.Queries))}
	for _, plain := range plainColumns {
		if s.Needs&plain.signal != 0 {
			q.Columns = append(q.Columns, plain.column)
		}
	}
	if s.Needs&(policy.Keys|policy.UnrotatedKeys) != 0 {
		q.Columns = append(q.Columns, backend.Keys)
	}
	q.Windows = make([][]backend.Window, l.Env.Config.Layers)
	for _, layer := range s.Layers {
		if s.Needs&policy.WindowLogits != 0 {
			q.Windows[layer] = append(q.Windows[layer], s.window(v, layer, backend.GroupLogits))
		}
		if s.Needs&policy.WindowAttention != 0 {
			q.Windows[layer] = append(q.Windows[layer], s.window(v, layer, backend.WeightedAttention))
		}
	}
	return q
}
