package server

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/internal/eval/results"
	"kvlab/internal/recording"
	"kvlab/internal/store"
	"kvlab/server/protocol"
)

// asked names a request by what can be known without a model, so that a page finds
// its results again at no cost. Whether they may stand for a new run is for the key to say.
func (s *Server) asked(kind string, request any) string {
	data, _ := json.Marshal(request) // it was decoded from JSON
	return digest(kind, string(data), s.options.Engine.Backend.Numerics())
}

func (s *Server) startExperiment(c *standing, spec experiment.Spec) (link string, id store.RunID, err error) {
	if spec, err = s.allowSpec(spec); err != nil {
		return "", 0, err
	}
	run := protocol.Run{Summary: protocol.Summary{Kind: protocol.KindExperiment, Model: spec.Model, Title: title(spec)}, Spec: &spec}
	return s.start(c, run, s.asked(run.Kind, spec), func(t *task) error { return s.runExperiment(t, &c.runs, spec) })
}

func (s *Server) runExperiment(t *task, c *queueClient, spec experiment.Spec) error {
	job, release, err := s.prepare(t.ctx, spec, t.report)
	if err != nil {
		return err
	}
	defer release()
	key, err := job.Key()
	if err != nil {
		return err
	}
	if err := s.claim(t, key); err != nil {
		return err
	}
	plan := job.Plan()
	if err := s.allowStoring(plan); err != nil {
		return err
	}
	recorder := recording.NewRecorder(plan)
	t.change(func(now *snapshot) { now.Run.Plan, now.Parts, now.progress = &plan, recorder, experiment.Progress{} })
	result, err := s.runJob(t.ctx, c, job, engine.RunOptions{Trace: true, CutsApart: true, Progress: t.report, Step: func(step experiment.Step) {
		recorder.Add(step)
		s.metrics.steps.Inc()
		t.change(func(now *snapshot) {
			recorder.Describe(&now.Run)
			now.progress = experiment.Progress{}
		})
	}})
	err = cmp.Or(err, results.Judge(spec, plan, result))
	t.change(func(now *snapshot) { now.Run.Result = result })
	return err
}

// prepare loads a spec's model, which stays in memory until release is called.
func (s *Server) prepare(ctx context.Context, spec experiment.Spec, report func(experiment.Progress)) (job *engine.Job, release func(), err error) {
	model, release, err := s.models.acquire(ctx, modelKey{spec.Model, spec.Weights}, report)
	if err != nil {
		return nil, nil, err
	}
	if job, err = s.prepareOn(ctx, model, spec); err != nil {
		release()
		return nil, nil, err
	}
	return job, release, nil
}

func (s *Server) prepareOn(ctx context.Context, model *engine.Model, spec experiment.Spec) (job *engine.Job, err error) {
	err = safely(func() error {
		return s.limitCostly(ctx, func() (err error) {
			if err := s.allowPrompt(model.Tokenizer(), spec); err != nil {
				return err
			}
			if job, err = model.Prepare(spec); err != nil {
				return err
			}
			return s.allowPlan(job.Plan())
		})
	})
	return job, err
}

// runJob waits for its turn. The engine then admits the job when there is memory for it.
func (s *Server) runJob(ctx context.Context, c *queueClient, job *engine.Job, o engine.RunOptions) (*experiment.Result, error) {
	release, err := s.queue.acquire(ctx, c, experimentSlots, o.Progress)
	if err != nil {
		return nil, err
	}
	defer release()
	return job.Run(ctx, o)
}

// title is the start of what the user asked.
func title(spec experiment.Spec) string {
	texts := []string{spec.Question, spec.Prompt}
	for _, messages := range [][]experiment.Message{spec.Turns, spec.Messages} {
		for _, m := range messages {
			if m.Role == "user" {
				texts = append(texts, m.Content)
			}
		}
	}
	for _, text := range texts {
		text = shorten(text)
		if text != "" {
			return text
		}
	}
	return "Untitled experiment"
}

func shorten(text string) string {
	const longest = 80
	var runes []rune
	for word := range strings.FieldsSeq(text) {
		runes = append(append(runes, []rune(word)...), ' ')
		if len(runes) > longest+1 {
			return strings.TrimSpace(string(runes[:longest-1])) + "…"
		}
	}
	return strings.TrimSpace(string(runes))
}
