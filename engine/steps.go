package engine

import (
	"fmt"
	"slices"
	"time"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

// stepStream hands a run's steps to its caller. If lanes run in several waves, it holds
// the steps until the last wave has filled in its lanes. Its steps have a place for a
// hidden full lane too, which goes before they are handed over.
type stepStream struct {
	run  *run
	held []experiment.Step
	// previous has each shown lane's latest step that had a token, and diverged marks those that have diverged.
	previous []experiment.LaneStep
	diverged []bool
}

func newStepStream(r *run) *stepStream {
	return &stepStream{run: r, previous: make([]experiment.LaneStep, r.job.shown), diverged: make([]bool, r.job.shown)}
}

// stepAt returns the step to fill in, in which no lane has a token at first.
func (s *stepStream) stepAt(n int) experiment.Step {
	if n < len(s.held) {
		return s.held[n]
	}
	lanes := len(s.run.job.lanes)
	step := experiment.Step{Step: n, Lanes: slices.Repeat([]experiment.LaneStep{{Token: -1}}, lanes)}
	if s.run.options.Trace {
		step.Trace = &experiment.Trace{Lanes: make([]experiment.LaneTrace, lanes)}
	}
	if len(s.run.job.waves) > 1 {
		s.held = append(s.held, step)
	}
	return step
}

// flush hands over the steps that were held.
func (s *stepStream) flush() {
	for _, step := range s.held {
		s.deliver(step)
	}
}

// deliver completes a step with what takes all lanes to know, and hands it over.
func (s *stepStream) deliver(step experiment.Step) {
	job := s.run.job
	full := job.comparedWith()
	for i := range job.shown {
		lane := &step.Lanes[i]
		if lane.Token < 0 {
			last := s.previous[i]
			lane.Entries, lane.Evicted, lane.Bytes, lane.PeakBytes = last.Entries, last.Evicted, last.Bytes, last.Bytes
			continue
		}
		if full >= 0 && !s.diverged[i] && lane.Token != step.Lanes[full].Token {
			lane.Diverged, s.diverged[i] = true, true
		}
		s.previous[i] = *lane
	}
	step.Lanes = step.Lanes[:job.shown]
	if step.Trace != nil {
		step.Trace.Lanes = step.Trace.Lanes[:job.shown]
	}
	s.run.options.Step(step)
}

// stepPublisher moves each step of one wave from the lanes' records to the run's stream.
type stepPublisher struct {
	inattentive
	run   *run
	lanes []*lane
	// number counts the waves before this one.
	number int
	// tracer is nil without RunOptions.Trace.
	tracer *tracer
}

func (p *stepPublisher) predicted(*lockstep) error {
	if p.run.options.Step == nil {
		return nil
	}
	for _, l := range p.lanes {
		if l.branch != nil {
			l.record.frame.Top = p.run.job.model.choices(&l.branch.output)
		}
	}
	return nil
}

func (p *stepPublisher) stepped(s *lockstep) error {
	if slices.ContainsFunc(p.lanes, p.hasNews) {
		p.publish(s.step)
	}
	for _, l := range p.lanes {
		l.record.frame, l.record.trace = experiment.LaneStep{Token: -1}, experiment.LaneTrace{}
	}
	return nil
}

// hasNews reports whether a lane has anything to show at this step.
func (p *stepPublisher) hasNews(l *lane) bool {
	return l.index < p.run.job.shown && (l.record.frame.Token >= 0 || l.record.frame.Shadow != nil)
}

func (p *stepPublisher) publish(n int) {
	r, waves := p.run, len(p.run.job.waves)
	if r.stats.FirstTokenSeconds == 0 {
		r.stats.FirstTokenSeconds = time.Since(r.began).Seconds()
	}
	if waves > 1 {
		detail := fmt.Sprintf("wave %d of %d", p.number+1, waves)
		r.progress(experiment.Progress{Phase: "wave", Detail: detail, Done: int64(n + 1), Total: int64(r.job.steps)})
	}
	if r.options.Step == nil {
		return
	}
	step := r.steps.stepAt(n)
	for _, l := range p.lanes {
		step.Lanes[l.index] = l.record.frame
		if p.tracer != nil {
			step.Trace.Lanes[l.index] = l.record.trace
		}
	}
	if p.tracer != nil && p.tracer.attention != nil {
		step.Trace.Attention = p.tracer.attention
	}
	if waves == 1 {
		r.steps.deliver(step)
	}
}

// choices lists the likeliest tokens of an output, with their text.
func (m *Model) choices(out *backend.Output) []experiment.Choice {
	choices := make([]experiment.Choice, 0, len(out.Top))
	for _, c := range out.Top[:min(len(out.Top), m.config.Vocab)] {
		choices = append(choices, experiment.Choice{Token: int(c.Token), Text: m.pieces([]int32{c.Token})[0], Logprob: c.Logprob})
	}
	return choices
}
