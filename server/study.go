package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/engine/study"
	"kvlab/internal/recording"
	"kvlab/server/protocol"
)

// reportPolicy gives a report, which holds users' and models' text, no access to the server.
const reportPolicy = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"

// allowStudy checks all that needs no model and no task's content. asked changes when a file does.
func (s *Server) allowStudy(text []byte) (spec study.Spec, asked string, err error) {
	if err := allowValues(text, studyValues); err != nil {
		return spec, "", err
	}
	if spec, err = study.Parse(text); err != nil {
		return spec, "", err
	}
	sources, err := s.allowSources(experiment.Spec{Model: spec.Model, Weights: spec.Weights, Policies: spec.Policies})
	if err != nil {
		return spec, "", err
	}
	spec.Model, spec.Weights, spec.Policies = sources.Model, sources.Weights, sources.Policies
	promptTokens, steps := 0, spec.MaxTokens
	for _, t := range spec.Tasks {
		steps = max(steps, t.MaxTokens)
		for _, length := range t.Length {
			promptTokens = max(promptTokens, length)
		}
	}
	if err := s.allowSize(promptTokens, len(spec.Policies)*max(1, len(spec.Budgets)), steps); err != nil {
		return spec, "", err
	}
	request := []any{spec}
	for _, t := range spec.Tasks {
		if t.Scorer.External() {
			version, err := s.scorerVersion(t.Scorer)
			if err != nil {
				return spec, "", err
			}
			request = append(request, version)
		}
	}
	for _, name := range spec.Files() {
		path, err := s.allowFile(name)
		if err != nil {
			return spec, "", err
		}
		if info, err := os.Stat(path); err == nil {
			request = append(request, info.Size(), info.ModTime().UnixNano())
		}
	}
	return spec, s.asked(protocol.KindStudy, request), nil
}

// allowLengths spares the minutes that it takes to generate items which the full cache could not run.
func allowLengths(model *engine.Model, spec study.Spec) error {
	limit := model.Config().Context
	for _, t := range spec.Tasks {
		if t.Truncate == 0 && len(t.Length) > 0 && slices.Max(t.Length) > limit {
			return experiment.Invalidf("task %s has a length of %d tokens, and the model's context is %d; lower it", t.Label(), slices.Max(t.Length), limit)
		}
	}
	return nil
}

func (s *Server) checkStudy(_ context.Context, text []byte, check *protocol.Check) (string, error) {
	spec, asked, err := s.allowStudy(text)
	check.Model = spec.Model
	return asked, err
}

func (st *stream) study(r protocol.Request) (done protocol.Frame, err error) {
	s, text := st.server, string(r.Study)
	_ = json.Unmarshal(r.Study, &text) // what is no string of YAML is the study's own JSON
	spec, asked, err := s.allowStudy([]byte(text))
	if err != nil {
		return done, err
	}
	if r.DryRun {
		err = st.attend(func(ctx context.Context, report func(experiment.Progress)) (err error) {
			done.Report, err = s.estimate(ctx, spec, report)
			return err
		})
		return done, err
	}
	name := cmp.Or(shorten(spec.Name), shorten("A study of "+spec.Tasks[0].Label()))
	run := protocol.Run{Summary: protocol.Summary{Kind: protocol.KindStudy, Model: spec.Model, Title: name}, Study: text}
	link, id, err := s.start(&st.standing, run, asked, func(t *task) error { return s.runStudy(t, &st.standing, spec) })
	if err != nil {
		return done, err
	}
	return st.relay(protocol.Frame{Experiment: link}, id, false)
}

// estimate never starts a download: without the model, it counts tokens roughly.
func (s *Server) estimate(ctx context.Context, spec study.Spec, report func(experiment.Progress)) ([]byte, error) {
	var model *engine.Model
	env := study.Env{Open: s.openFile, AllowScorer: s.allowScorer}
	if engine.Local(spec.Model) {
		loaded, release, err := s.models.acquire(ctx, modelKey{spec.Model, spec.Weights}, report)
		if err != nil {
			return nil, err
		}
		defer release()
		if err := allowLengths(loaded, spec); err != nil {
			return nil, err
		}
		model, env.Tokenizer = loaded, loaded.Tokenizer()
	}
	opened, err := study.Open(ctx, spec, env)
	if err != nil {
		return nil, err
	}
	estimate, err := opened.Estimate(ctx, model, s.store.Items(0))
	if err != nil {
		return nil, err
	}
	return json.Marshal(estimate)
}

func (s *Server) runStudy(t *task, c *standing, spec study.Spec) error {
	leave, err := s.studyQueue.acquire(t.ctx, &c.studies, 1, t.report)
	if err != nil {
		return err
	}
	defer leave()
	model, release, err := s.models.acquire(t.ctx, modelKey{spec.Model, spec.Weights}, t.report)
	if err != nil {
		return err
	}
	defer release()
	if err := allowLengths(model, spec); err != nil {
		return err
	}
	t.report(experiment.Progress{Phase: protocol.PhaseStudy, Detail: "reading"})
	opened, err := study.Open(t.ctx, spec, study.Env{Open: s.openFile, AllowScorer: s.allowScorer, Tokenizer: model.Tokenizer()})
	if err != nil {
		return err
	}
	items := s.store.Items(t.id)
	report, err := opened.Run(t.ctx, model, items, s.studyOptions(t))
	if err := cmp.Or(err, items.Flush()); err != nil {
		return err
	}
	var page bytes.Buffer
	data, err := json.Marshal(report)
	if err := cmp.Or(err, report.WriteHTML(&page)); err != nil {
		return fmt.Errorf("writing the report: %w", err)
	}
	t.change(func(now *snapshot) {
		now.Run.Report, now.Parts = data, recording.Map{recording.ReportPart: page.Bytes()}
	})
	return nil
}

func (s *Server) studyOptions(t *task) study.Options {
	var timings queueClient
	return study.Options{
		Progress: func(p study.Progress) {
			t.change(func(now *snapshot) {
				now.progress = experiment.Progress{Phase: protocol.PhaseStudy, Detail: p.Phase, Done: int64(p.Done), Total: int64(p.Total)}
				now.secondsLeft = p.SecondsLeft
			})
		},
		// Items share the engine's passes with experiments. A timing needs the device
		// to itself, so it takes its turn in their queue, for all the slots.
		Acquire: func(ctx context.Context, alone bool) (func(), error) {
			if !alone {
				return func() {}, ctx.Err()
			}
			return s.queue.acquire(ctx, &timings, s.limits.Running*experimentSlots, t.report)
		},
	}
}

func (s *Server) serveReport(w http.ResponseWriter, r *http.Request) error {
	now, _, err := s.find(arg(r))
	if err != nil {
		return err
	}
	if now.Run.Report == nil {
		return protocol.Problemf(protocol.CodeConflict, "the link is not to a study that has run to its end, so it has no report")
	}
	page, err := now.Parts.Part(recording.ReportPart)
	if err == nil {
		w.Header().Set("Content-Security-Policy", reportPolicy)
		write(w, r, htmlType, page)
	}
	return err
}
