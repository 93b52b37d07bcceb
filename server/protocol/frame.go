// Package protocol holds what a kvlab server and its clients say to each other:
// the frames of the websocket, and the routes and bodies of REST. The browser
// shares it, so of kvlab's packages it imports only experiment.
//
// A client sends a Request with an ID of its choice. The server answers with a
// stream of Frames that carry that ID and end in one TypeDone or TypeError. Streams
// interleave on a socket. A run belongs to the server: it goes on when the socket
// closes, and TypeFollow picks it up from any step.
package protocol

import (
	"encoding/json"

	"kvlab/engine/experiment"
)

// Version is that of the API, as in /api/v1. Within a version things are only
// added, so clients must ignore keys and phases that they do not know.
const Version = 1

// The types of a Request, each with the fields that it reads.
const (
	// TypeRun runs Spec; it also reads Detail. The stream is TypeAccepted, any
	// number of TypeProgress (one has the Plan), a TypeStep for each step, and
	// TypeDone with the Result. What was run before is streamed from its recording.
	// With DryRun there is no TypeAccepted, and Report is a Forecast.
	TypeRun = "run"
	// TypeFollow streams the experiment or study that Experiment names, as its
	// first stream was, but with steps starting at From; it also reads Detail.
	TypeFollow = "follow"
	// TypePin is TypeRun on the spec of Experiment with a pinned and a control lane
	// added for Lane (see Spec.PinAndRerun). Without Span it pins the first span of
	// the lane's diagnosis.
	TypePin = "pin"
	// TypeReplay queues a replay of the finished Experiment under Watch. TypeDone has
	// the Life; from then on ViewLife and ViewAttention are stored for that Watch.
	TypeReplay = "replay"
	// TypeVerify runs the finished Experiment again from nothing. TypeDone has the Verdict.
	TypeVerify = "verify"
	// TypeFetch reads View of Experiment. TypeDone has the bytes in Data.
	TypeFetch = "fetch"
	// TypeStudy runs Study. The stream is TypeAccepted, TypeProgress, and TypeDone
	// with the Report. With DryRun there is no TypeAccepted and Report is the cost.
	// A Study with the key tune is a tuning, whose Report has its result under the key tuning.
	TypeStudy = "study"
	// TypeCancel stops the work of the open stream ID, which ends with CodeCancelled.
	// It has no answer of its own, and does nothing if the stream has ended.
	TypeCancel = "cancel"
	// TypeLeave ends the open stream ID in the same way, but lets its run go on.
	TypeLeave = "leave"
)

// The types of a Frame.
const (
	TypeAccepted = "accepted"
	TypeProgress = "progress"
	TypeStep     = "step"
	TypeDone     = "done"
	TypeError    = "error"
)

// The phases that the server adds to those of experiment.Progress.
const (
	// PhaseQueued has the place in the queue, from 1, in Done, and its length in Total.
	PhaseQueued = "queued"
	// PhasePlan comes once before the first step, with Frame.Plan.
	PhasePlan = "plan"
	// PhaseReplay counts the steps of a replay or a verification.
	PhaseReplay = "replay"
	// PhaseStudy counts a study's items; Frame.SecondsLeft estimates the rest.
	PhaseStudy = "study"
)

// Request is a frame from a client.
type Request struct {
	Type string `json:"type"`
	// ID names the stream. It must differ from that of each open stream on the socket.
	ID string `json:"id"`
	// Spec may also be sent as the text of its YAML, in a JSON string.
	Spec *experiment.Spec `json:"spec,omitempty"`
	// Experiment is a link's ID, as TypeAccepted gave it.
	Experiment string `json:"experiment,omitempty"`
	From       int    `json:"from,omitempty"`
	// Detail adds Ledger and Turns to step frames, which may then be large.
	Detail bool             `json:"detail,omitempty"`
	Lane   int              `json:"lane,omitempty"`
	Span   *experiment.Span `json:"span,omitempty"`
	// Watch has -1 for each key that the JSON leaves out.
	Watch *experiment.Watch `json:"watch,omitempty"`
	View  *View             `json:"view,omitempty"`
	// Study is a study as a JSON object, or the text of its YAML as a JSON string.
	Study  json.RawMessage `json:"study,omitempty"`
	DryRun bool            `json:"dry_run,omitempty"`
}

// Frame is a frame from the server. The embedded values are flat in JSON, and each
// is set only in frames of its type.
type Frame struct {
	Type string `json:"type"`
	ID   string `json:"id"`

	// Experiment, in TypeAccepted, is the ID of a new link to the run, which is by
	// then on disk. Spec is set in answer to TypePin.
	Experiment string           `json:"experiment,omitempty"`
	Spec       *experiment.Spec `json:"spec,omitempty"`

	// A slow client misses progress frames, but never the one with the Plan.
	*experiment.Progress
	Plan        *experiment.Plan `json:"plan,omitempty"`
	SecondsLeft float64          `json:"seconds_left,omitempty"`
	// Interim has a study's scores so far, as a report.Interim.
	Interim json.RawMessage `json:"interim,omitempty"`

	*experiment.Step
	// Ledger has, for each lane, this step's piece of ViewLedger for all heads.
	Ledger [][]byte `json:"ledger,omitempty"`
	// Turns has the later turns that begin at this step.
	Turns []Turn `json:"turns,omitempty"`

	// TypeDone has one of these five. By then the run is on disk.
	Result  *experiment.Result `json:"result,omitempty"`
	Life    *Life              `json:"life,omitempty"`
	Verdict *Verdict           `json:"verdict,omitempty"`
	Data    []byte             `json:"data,omitempty"`
	Report  json.RawMessage    `json:"report,omitempty"`
	// Reused, in TypeDone, says that an equal run supplied the result.
	Reused bool `json:"reused,omitempty"`

	*Problem
}

// Error returns the frame's Problem, or nil. It also hides the Problem's own Error,
// which would make every frame an error, and one that panics when it is printed.
func (f Frame) Error() error {
	if f.Problem == nil {
		return nil
	}
	return f.Problem
}

// Turn is the text that a lane prefilled when a later turn of a conversation began.
// It stands from position At on, in place of whatever stood there.
type Turn struct {
	Lane   int      `json:"lane"`
	Step   int      `json:"step"`
	At     int      `json:"at"`
	Pieces []string `json:"pieces"`
}

// Life follows one position through a run. ViewEvictions says when each head let it go.
type Life struct {
	Watch experiment.Watch `json:"watch"`
	// Lanes is lane → step. An item is nil while no watched head holds the position.
	// Lanes is empty if the Watch follows no position.
	Lanes [][]*experiment.Watched `json:"lanes"`
}

// Verdict compares a stored experiment with a fresh run of its spec.
type Verdict struct {
	// Same says that each lane has the same tokens, log-probabilities and kept entries.
	Same bool `json:"same"`
	// Device ran the fresh run. Bits are only promised equal on one device.
	Device string `json:"device"`
	// Differences has a sentence for each lane that differs.
	Differences []string `json:"differences,omitempty"`
}
