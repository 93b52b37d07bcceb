package server

import (
	"bytes"
	"context"
	"errors"

	"kvlab/engine/experiment"
	"kvlab/internal/recording"
	"kvlab/internal/store"
	"kvlab/server/protocol"
)

var errLeft = protocol.Problemf(protocol.CodeCancelled, "the stream was left; its run goes on")

// stream answers one request.
type stream struct {
	*socket
	id     string
	ctx    context.Context
	cancel context.CancelCauseFunc

	// What the client has been sent so far.
	reported experiment.Progress
	interim  []byte
	planned  bool
	next     int
}

func (st *stream) send(f protocol.Frame) error {
	f.ID = st.id
	return st.socket.send(f)
}

// answer sends all of a stream's frames but the last, which it returns.
func (st *stream) answer(r protocol.Request) (last protocol.Frame) {
	answers := map[string]func(protocol.Request) (protocol.Frame, error){
		protocol.TypeRun: st.run, protocol.TypeFollow: st.follow, protocol.TypePin: st.pin, protocol.TypeStudy: st.study,
		protocol.TypeReplay: st.replay, protocol.TypeVerify: st.verify, protocol.TypeFetch: st.fetch,
	}
	err := safely(func() (err error) {
		last, err = answers[r.Type](r)
		return err
	})
	if err != nil {
		return protocol.Frame{Type: protocol.TypeError, Problem: st.server.refusal(st.ctx, err)}
	}
	last.Type = protocol.TypeDone
	return last
}

func (st *stream) run(r protocol.Request) (protocol.Frame, error) {
	if r.DryRun {
		return st.forecast(*r.Spec)
	}
	link, id, err := st.server.startExperiment(&st.standing, *r.Spec)
	if err != nil {
		return protocol.Frame{}, err
	}
	accepted := protocol.Frame{Experiment: link}
	if r.Type == protocol.TypePin {
		accepted.Spec = r.Spec
	}
	return st.relay(accepted, id, r.Detail)
}

func (st *stream) follow(r protocol.Request) (protocol.Frame, error) {
	id, err := st.server.store.Resolve(r.Experiment)
	if err != nil {
		return protocol.Frame{}, err
	}
	st.next = r.From
	return st.relay(protocol.Frame{Experiment: r.Experiment}, id, r.Detail)
}

func (st *stream) pin(r protocol.Request) (protocol.Frame, error) {
	now, err := st.server.finished(r.Experiment)
	if err != nil {
		return protocol.Frame{}, err
	}
	if r.Span == nil {
		lanes := now.Run.Result.Lanes
		if r.Lane < 0 || r.Lane >= len(lanes) || lanes[r.Lane].Diagnosis == nil || len(lanes[r.Lane].Diagnosis.Spans) == 0 {
			return protocol.Frame{}, experiment.Invalidf("lane %d has no lost span to pin; give span, or choose a lane that diverged in a run with shadow: true", r.Lane)
		}
		r.Span = &lanes[r.Lane].Diagnosis.Spans[0]
	}
	spec, err := now.Run.Spec.PinAndRerun(r.Lane, *r.Span)
	if err != nil {
		return protocol.Frame{}, err
	}
	r.Spec = &spec
	return st.run(r)
}

func (st *stream) fetch(r protocol.Request) (protocol.Frame, error) {
	data, err := st.server.view(st.ctx, r.Experiment, *r.View)
	return protocol.Frame{Data: data}, err
}

// relay streams the run of an accepted frame's link, which at first is the run with that id.
func (st *stream) relay(accepted protocol.Frame, id store.RunID, detail bool) (protocol.Frame, error) {
	accepted.Type = protocol.TypeAccepted
	err := st.send(accepted)
	now := snapshot{merged: true}
	for err == nil && now.merged {
		now, err = st.relayRun(accepted.Experiment, detail)
	}
	if errors.Is(context.Cause(st.ctx), errCancelled) {
		// Once the client hears of it, the run has stopped and its steps are stored.
		if t := st.server.abandon(accepted.Experiment); t != nil {
			<-t.ended
		}
	}
	if err == nil && now.Run.Problem != nil {
		err = now.Run.Problem
	}
	return protocol.Frame{Result: now.Run.Result, Report: now.Run.Report, Reused: now.id != id}, err
}

// relayRun returns when the link's run has ended or has been merged into another.
func (st *stream) relayRun(link string, detail bool) (snapshot, error) {
	run, release, err := st.server.follow(link)
	// The stream's last frame has the run's result, so it holds the run to its own end.
	context.AfterFunc(st.ctx, release)
	now, t := run.snapshot, run.task
	var changed <-chan struct{}
	var reader *recording.Reader
	for err == nil {
		if t != nil {
			now, changed = t.look()
		}
		if reader == nil && now.Run.Plan != nil {
			reader = recording.NewReader(now.Parts)
		}
		if err = st.catchUp(now, reader, detail); err != nil || now.merged || now.Run.State != protocol.StateRunning {
			break
		}
		err = await(st.ctx, changed)
	}
	return now, err
}

func (st *stream) progress(now snapshot) error {
	if now.progress == st.reported && bytes.Equal(now.interim, st.interim) || now.progress.Phase == "" {
		return nil
	}
	st.reported, st.interim = now.progress, now.interim
	return st.send(protocol.Frame{Type: protocol.TypeProgress, Progress: &now.progress, SecondsLeft: now.secondsLeft, Interim: now.interim})
}

// catchUp sends what the client lacks of a snapshot.
func (st *stream) catchUp(now snapshot, reader *recording.Reader, detail bool) error {
	if now.Run.Plan != nil && !st.planned {
		st.planned = true
		if err := st.send(protocol.Frame{Type: protocol.TypeProgress, Progress: &experiment.Progress{Phase: protocol.PhasePlan}, Plan: now.Run.Plan}); err != nil {
			return err
		}
	}
	if err := st.progress(now); err != nil {
		return err
	}
	for ; st.next < now.Run.Steps; st.next++ {
		f, err := stepFrame(now.Run, reader, st.next, detail)
		if err == nil {
			err = context.Cause(st.ctx)
		}
		if err == nil {
			err = st.send(f)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func stepFrame(run protocol.Run, reader *recording.Reader, index int, detail bool) (protocol.Frame, error) {
	step, err := reader.Step(index)
	f := protocol.Frame{Type: protocol.TypeStep, Step: &step}
	if err != nil || !detail {
		return f, err
	}
	for _, turn := range run.Turns {
		if turn.Step == index {
			f.Turns = append(f.Turns, turn)
		}
	}
	f.Ledger, err = reader.Ledger(index, len(step.Lanes))
	return f, err
}
