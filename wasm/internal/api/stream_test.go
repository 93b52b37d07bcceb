package api

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"kvlab/server/protocol"
)

// line is a socket that the test works by hand.
type line struct {
	Transport
	opened, closed func()
	received       func([]byte)
	sent           []string
}

func (l *line) After(_ time.Duration, do func()) { do() }

func (l *line) Dial(_ string, opened func(), received func([]byte), closed func()) func([]byte) {
	l.opened, l.received, l.closed = opened, received, closed
	return func(data []byte) { l.sent = append(l.sent, string(data)) }
}

func (l *line) steps(steps ...int) {
	for _, step := range steps {
		l.received(fmt.Appendf(nil, `{"type": "step", "id": "1", "step": %d}`, step))
	}
}

func TestStreamResumesAtTheNextStep(t *testing.T) {
	l := &line{}
	var steps []int
	stream := (&Client{Transport: l}).Open(protocol.Request{Type: protocol.TypeRun}, func(f protocol.Frame) {
		if f.Step != nil {
			steps = append(steps, f.Step.Step)
		}
	})
	l.opened()
	l.received([]byte(`{"type": "accepted", "id": "1", "experiment": "x"}`))
	l.steps(0, 1)
	l.closed()
	stream.Cancel()
	l.opened()
	l.steps(1, 2)
	want := []string{`{"type":"run","id":"1"}`, `{"type":"follow","id":"1","experiment":"x","from":2}`, `{"type":"cancel","id":"1"}`}
	if !slices.Equal(l.sent, want) || !slices.Equal(steps, []int{0, 1, 2}) {
		t.Errorf("sent %s, and passed on the steps %v", l.sent, steps)
	}
}

func TestRequestThatBreaksTheConnectionIsGivenUp(t *testing.T) {
	l := &line{}
	var problem *protocol.Problem
	c := &Client{Transport: l}
	c.Open(protocol.Request{Type: protocol.TypeRun}, func(f protocol.Frame) { problem = f.Problem })
	for range maxTries + 1 {
		l.opened()
		l.closed()
	}
	if problem == nil || len(l.sent) != maxTries || c.Lost {
		t.Errorf("sent %d times, and told %v", len(l.sent), problem)
	}
}

// Fetch finds the server down, as it is while the line is cut.
func (*line) Fetch(_, _ string, _ []byte, done func(int, []byte)) { done(0, nil) }
