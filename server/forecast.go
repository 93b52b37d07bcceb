package server

import (
	"context"
	"encoding/json"
	"time"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/server/protocol"
)

// forecast answers a run with dry_run. It never starts a download.
func (st *stream) forecast(spec experiment.Spec) (done protocol.Frame, err error) {
	s := st.server
	if spec, err = s.allowSpec(spec); err != nil {
		return done, err
	}
	f := protocol.Forecast{Model: protocol.Model{Name: spec.Model, Download: !engine.Local(spec.Model)}}
	if !f.Download {
		err = st.attend(func(ctx context.Context, report func(experiment.Progress)) error {
			model, release, err := s.models.acquire(ctx, modelKey{spec.Model, spec.Weights}, report)
			if err != nil {
				return err
			}
			defer release()
			return s.fillForecast(ctx, &f, model, spec)
		})
	}
	if err == nil {
		done.Report, err = json.Marshal(f)
	}
	return done, err
}

func (s *Server) fillForecast(ctx context.Context, f *protocol.Forecast, model *engine.Model, spec experiment.Spec) error {
	job, err := s.prepareOn(ctx, model, spec)
	if err != nil {
		return err
	}
	plan := job.Plan()
	f.PromptTokens, f.Lanes, f.Steps, f.CacheBytes = len(plan.Prompt), len(plan.Lanes), plan.MaxSteps, job.Bytes()

	// The trial's lanes have different budgets, so each takes its own share of a pass.
	const steps, mostLanes, mostTokens = 8, 8, 128
	lanes := min(f.Lanes, mostLanes)
	trial := experiment.Spec{Tokens: make([]int, min(mostTokens, model.Config().Context/2)), MaxTokens: steps + 1, IgnoreEOS: true, Shadow: spec.Shadow}
	for i := range trial.Tokens {
		trial.Tokens[i] = i % model.Config().Vocab
	}
	for i := range lanes {
		trial.Policies = append(trial.Policies, experiment.Policy{Name: "streaming"}.With("budget", float64(len(trial.Tokens)-1-i)))
	}
	if job, err = model.Prepare(trial); err != nil {
		return err
	}
	start := time.Now()
	result, err := job.Run(ctx, engine.RunOptions{NoPrefix: true})
	if err != nil {
		return err
	}
	prefill := result.Stats.FirstTokenSeconds
	decoding := time.Since(start).Seconds() - prefill
	f.Seconds = prefill*float64(f.PromptTokens)/float64(len(trial.Tokens)) + decoding*float64(f.Steps*f.Lanes)/float64(steps*lanes)
	return nil
}
