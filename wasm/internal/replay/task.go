package replay

import (
	"slices"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
)

// Task is work on the server that the page waits for.
type Task struct {
	// Progress is the latest report, and empty before the first.
	Progress    experiment.Progress
	SecondsLeft float64
	// Interim has a study's scores so far, as JSON.
	Interim []byte
	// Problem is why it failed. Cancelling is no failure.
	Problem    *protocol.Problem
	Cancelling bool

	stream *api.Stream
}

// Active reports whether the task is under way.
func (t *Task) Active() bool { return t.stream != nil }

// Cancel stops the task, if it is under way.
func (t *Task) Cancel() {
	if t.Active() {
		t.Cancelling = true
		t.stream.Cancel()
	}
}

func (t *Task) leave() {
	if t.Active() {
		t.stream.Leave()
		t.stream = nil
	}
}

func (t *Task) start(c *api.Client, request protocol.Request, receive func(protocol.Frame)) {
	t.Cancel()
	t.leave()
	*t = Task{}
	t.stream = c.Open(request, func(f protocol.Frame) {
		switch {
		case f.Type == protocol.TypeProgress && f.Progress != nil:
			t.Progress, t.SecondsLeft, t.Interim = *f.Progress, f.SecondsLeft, f.Interim
		case f.Type == protocol.TypeStep:
			t.Progress = experiment.Progress{}
		case f.Type == protocol.TypeDone || f.Type == protocol.TypeError:
			*t = Task{}
			if f.Problem != nil && f.Code != protocol.CodeCancelled {
				t.Problem = f.Problem
			}
		}
		receive(f)
	})
}

// Watch is the position and the heads under the cursor.
func (r *Run) Watch() experiment.Watch {
	at := r.At()
	return experiment.Watch{Position: at.Position, Layer: at.Layer, Head: at.Head}
}

// Replayed reports whether the server has the detail of a watch.
func (r *Run) Replayed(w experiment.Watch) bool { return slices.Contains(r.Watches, w) }

// StartReplay asks for the detail under the cursor, in place of any asked for before.
func (r *Run) StartReplay(c *api.Client) {
	w := r.Watch()
	r.Replay.start(c, protocol.Request{Type: protocol.TypeReplay, Experiment: r.ID, Watch: &w}, func(f protocol.Frame) {
		if f.Type == protocol.TypeDone {
			r.Watches = append(r.Watches, w)
		}
	})
}

// StartVerify runs the experiment again, and sets Verdict.
func (r *Run) StartVerify(c *api.Client) {
	r.Verdict = nil
	r.Verify.start(c, protocol.Request{Type: protocol.TypeVerify, Experiment: r.ID}, func(f protocol.Frame) { r.Verdict = f.Verdict })
}
