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
	"kvlab/engine/study/report"
	"kvlab/engine/tune"
	"kvlab/internal/recording"
	"kvlab/server/protocol"
)

// reportPolicy gives a report, which holds users' and models' text, no access to the server.
const reportPolicy = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"

// allowedStudy is a study or a tuning that may run.
type allowedStudy struct {
	study.Spec
	// tuning is set for a text with the key tune.
	tuning *tune.Spec
	// asked changes when the content of a file does. Databases of the first release
	// know a study by askedByDate, which has its files' sizes and dates instead.
	asked, askedByDate string
}

// allowStudy checks all that needs no model and no task's items.
func (s *Server) allowStudy(text []byte) (a allowedStudy, err error) {
	if err := allowValues(text, studyValues); err != nil {
		return a, err
	}
	if tune.Asked(text) {
		a.tuning = new(tune.Spec)
		*a.tuning, err = tune.Parse(text)
		a.Spec = a.tuning.Study
	} else {
		a.Spec, err = study.Parse(text)
	}
	if err != nil {
		return a, err
	}
	sources, err := s.allowSources(experiment.Spec{Model: a.Model, Weights: a.Weights, Policies: a.Policies})
	if err != nil {
		return a, err
	}
	a.Model, a.Weights, a.Policies = sources.Model, sources.Weights, sources.Policies
	promptTokens, steps := 0, a.MaxTokens
	for _, t := range a.Tasks {
		steps = max(steps, t.MaxTokens)
		for _, length := range t.Length {
			promptTokens = max(promptTokens, length)
		}
	}
	if err := s.allowSize(promptTokens, len(a.Policies)*max(1, len(a.Budgets)), steps); err != nil {
		return a, err
	}
	request := []any{a.Spec}
	if a.tuning != nil {
		a.tuning.Study.Model, a.tuning.Study.Weights = a.Model, a.Weights
		var written map[string]any            // it has the ranges, which the spec keeps to itself
		_ = experiment.Decode(text, &written) // it was just parsed
		request = append(request, written)
	}
	a.asked, a.askedByDate, err = s.nameStudy(a.Spec, request)
	return a, err
}

// nameStudy allows a study's scorers and files, and names the request together with them.
func (s *Server) nameStudy(spec study.Spec, request []any) (asked, askedByDate string, err error) {
	for _, t := range spec.Tasks {
		if t.Scorer.External() {
			version, err := s.scorerVersion(t.Scorer)
			if err != nil {
				return "", "", err
			}
			request = append(request, version)
		}
	}
	byDate := slices.Clone(request)
	for _, name := range spec.Files() {
		path, err := s.allowFile(name)
		if err != nil {
			return "", "", err
		}
		content, err := fileDigest(path)
		if err != nil {
			return "", "", err
		}
		request = append(request, content)
		if info, err := os.Stat(path); err == nil {
			byDate = append(byDate, info.Size(), info.ModTime().UnixNano())
		}
	}
	return s.asked(protocol.KindStudy, request), s.asked(protocol.KindStudy, byDate), nil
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

func (s *Server) checkStudy(ctx context.Context, text []byte, check *protocol.Check) (asked string, err error) {
	var a allowedStudy
	err = s.limitCostly(ctx, func() (err error) {
		a, err = s.allowStudy(text)
		return err
	})
	check.Model = a.Model
	if err != nil {
		return "", err
	}
	for _, asked := range []string{a.asked, a.askedByDate} {
		if _, _, err := s.store.Newest(asked); err == nil {
			return asked, nil
		}
	}
	if progress, err := s.store.Stopped(a.asked); err == nil {
		check.Stopped = &progress
	}
	return a.asked, nil
}

func (st *stream) study(r protocol.Request) (done protocol.Frame, err error) {
	s, text := st.server, string(r.Study)
	_ = json.Unmarshal(r.Study, &text) // what is no string of YAML is the study's own JSON
	a, err := s.allowStudy([]byte(text))
	if err != nil {
		return done, err
	}
	what := "A study of "
	if a.tuning != nil {
		what = "A tuning on "
	}
	if r.DryRun && a.tuning != nil {
		return done, experiment.Invalidf("a tuning has no estimate; its time grows with candidates and items under tune")
	}
	if r.DryRun {
		err = st.attend(func(ctx context.Context, report func(experiment.Progress)) (err error) {
			done.Report, err = s.estimate(ctx, a.Spec, report)
			return err
		})
		return done, err
	}
	name := cmp.Or(shorten(a.Name), shorten(what+a.Tasks[0].Label()))
	run := protocol.Run{Summary: protocol.Summary{Kind: protocol.KindStudy, Model: a.Model, Title: name}, Study: text}
	link, id, err := s.start(&st.standing, run, a.asked, func(t *task) error { return s.runStudy(t, &st.standing, a) })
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
	return json.Marshal(struct {
		*study.Estimate
		Text []string `json:"text"`
	}{estimate, estimate.Paragraphs()})
}

func (s *Server) runStudy(t *task, c *standing, a allowedStudy) error {
	spec := a.Spec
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
	if a.tuning != nil {
		return s.runTuning(t, model, *a.tuning)
	}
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
			progress := experiment.Progress{Phase: protocol.PhaseStudy, Detail: p.Phase, Done: int64(p.Done), Total: int64(p.Total)}
			_ = s.store.NoteProgress(t.id, progress) // a store that fails will also fail the next item
			t.change(func(now *snapshot) { now.progress, now.secondsLeft = progress, p.SecondsLeft })
		},
		Interim: func(scores report.Interim) {
			data, _ := json.Marshal(scores) // scores are finite
			t.change(func(now *snapshot) { now.interim = data })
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
