package server

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/internal/recording"
	"kvlab/server/protocol"
)

// finished returns a link's experiment, if it is done.
func (s *Server) finished(link string) (snapshot, error) {
	now, _, err := s.find(link)
	switch {
	case err != nil:
		return now, err
	case now.Run.Kind != protocol.KindExperiment:
		return now, experiment.Invalidf("the link is to a %s; give an experiment's", now.Run.Kind)
	case now.Run.State != protocol.StateDone:
		return now, protocol.Problemf(protocol.CodeConflict, "the experiment has not run to its end; let it finish, or run it again")
	}
	return now, nil
}

// rerun runs a stored spec again for one stream, and ends with that stream.
func (st *stream) rerun(run protocol.Run, o engine.RunOptions, take func(experiment.Step)) (result *experiment.Result, err error) {
	s := st.server
	spec, err := s.allowSpec(*run.Spec)
	if err != nil {
		return nil, err
	}
	err = st.attend(func(ctx context.Context, report func(experiment.Progress)) error {
		job, release, err := s.prepare(ctx, spec, report)
		if err != nil {
			return err
		}
		defer release()
		o.Progress, o.Step = report, func(step experiment.Step) {
			take(step)
			report(experiment.Progress{Phase: protocol.PhaseReplay, Done: int64(step.Step + 1), Total: int64(run.Steps)})
		}
		result, err = s.runJob(ctx, &st.runs, job, o)
		return err
	})
	return result, err
}

// attend does work that is not stored, and passes its progress on without ever
// making it wait for the client.
func (st *stream) attend(work func(context.Context, func(experiment.Progress)) error) (err error) {
	s := st.server
	if err := s.admit(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(st.ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.work, func() { cancel(errStopping) })()
	var t task
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer s.working.leave()
		if err = safely(func() error { return work(ctx, t.report) }); err != nil {
			err = s.problem(ctx, err)
		}
	}()
	for {
		now, changed := t.look()
		_ = st.progress(now) // a socket that fails ends the stream, and so the work
		select {
		case <-changed:
		case <-ended:
			return err
		}
	}
}

func (st *stream) replay(r protocol.Request) (done protocol.Frame, err error) {
	now, err := st.server.finished(r.Experiment)
	if err != nil {
		return done, err
	}
	if done.Life, err = now.Life(*r.Watch); !errors.Is(err, recording.ErrNotStored) {
		done.Reused = true
		return done, err
	}
	replay, err := now.NewReplay(*r.Watch)
	if err != nil {
		return done, err
	}
	script := make([]engine.LaneScript, len(now.Run.Result.Lanes))
	for lane := range script {
		script[lane].Tokens = now.Run.Result.Lanes[lane].Tokens
		if script[lane].Evicted, err = now.Evicted(lane); err != nil {
			return done, err
		}
	}
	if _, err := st.rerun(now.Run, engine.RunOptions{Trace: true, CutsApart: true, Watch: r.Watch, Script: script}, replay.Add); err != nil {
		return done, err
	}
	added, err := replay.Parts()
	if err != nil {
		return done, err
	}
	if done.Life, err = (&recording.Recording{Parts: added}).Life(*r.Watch); err != nil {
		return done, err
	}
	return done, st.server.store.AddParts(now.id, added)
}

func (st *stream) verify(r protocol.Request) (done protocol.Frame, err error) {
	now, err := st.server.finished(r.Experiment)
	if err != nil {
		return done, err
	}
	fresh, err := st.rerun(now.Run, engine.RunOptions{NoPrefix: true}, func(experiment.Step) {})
	if err != nil {
		return done, err
	}
	differences := compare(now.Run.Result, fresh)
	return protocol.Frame{Verdict: &protocol.Verdict{Same: len(differences) == 0, Device: fresh.Device, Differences: differences}}, nil
}

func compare(stored, fresh *experiment.Result) (differences []string) {
	if len(stored.Lanes) != len(fresh.Lanes) {
		return []string{fmt.Sprintf("There are %d lanes in place of %d.", len(fresh.Lanes), len(stored.Lanes))}
	}
	for i, was := range stored.Lanes {
		switch is := fresh.Lanes[i]; {
		case !slices.Equal(was.Tokens, is.Tokens):
			differences = append(differences, fmt.Sprintf("%s has another token at step %d.", was.Label, firstDifference(was.Tokens, is.Tokens)))
		case was.KeptDigest != is.KeptDigest:
			differences = append(differences, was.Label+" has the same tokens, but keeps other entries.")
		case !slices.Equal(was.Logprobs, is.Logprobs):
			differences = append(differences, fmt.Sprintf("%s has the same tokens and entries, but another log-probability at step %d.",
				was.Label, firstDifference(was.Logprobs, is.Logprobs)))
		}
	}
	return differences
}

func firstDifference[T comparable](a, b []T) (i int) {
	for i < min(len(a), len(b)) && a[i] == b[i] {
		i++
	}
	return i
}
