package server

import (
	"cmp"
	"encoding/json"

	"kvlab/engine"
	"kvlab/engine/study"
	"kvlab/engine/tune"
)

func (s *Server) runTuning(t *task, model *engine.Model, spec tune.Spec) error {
	items := s.store.Items(t.id)
	env := study.Env{Open: s.openFile, AllowScorer: s.allowScorer}
	result, err := tune.Run(t.ctx, spec, env, model, items, tune.Options{Progress: s.studyOptions(t).Progress})
	if err := cmp.Or(err, items.Flush()); err != nil {
		return err
	}
	data, err := json.Marshal(map[string]*tune.Result{"tuning": result})
	t.change(func(now *snapshot) { now.Run.Report = data })
	return err
}
