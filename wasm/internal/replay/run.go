// Package replay holds the recording of one run as the page knows it, whether it is
// streaming or stored, and the cursor that all its figures share.
package replay

import (
	"errors"
	"slices"
	"time"

	"kvlab/engine/experiment"
	"kvlab/internal/recording"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
	"kvlab/wasm/internal/look"
)

const (
	// redrawEvery paces the maps and charts of a live run, which shares its cores with the page.
	redrawEvery = 500 * time.Millisecond
	// pollEvery paces a link's holder, who has no socket, while the run goes on.
	pollEvery = 2 * time.Second
	// maxShown bounds the lanes that are shown at first.
	maxShown = 8
)

// Run is an experiment or a study.
type Run struct {
	protocol.Run
	Series []experiment.Step
	Lanes  []*Lane
	Cursor Cursor
	// Task follows the run itself, and Replay and Verify the work asked for afterwards.
	Task, Replay, Verify Task
	Verdict              *protocol.Verdict
	// Reused says that the server had run the same before.
	Reused bool
	// Epoch changes when maps and charts should be drawn again.
	Epoch   int
	Playing bool

	source  api.Source
	slots   map[slotName]*slot
	pending bool
	plays   int
	left    bool
}

// Lane is one policy's part of a Run.
type Lane struct {
	experiment.LanePlan
	Index  int
	Family string
	Style  look.Style
	transcript
	// Diverged is the step of the first divergence, or -1.
	Diverged int

	// shownAtFirst holds until the cursor has a choice of lanes.
	shownAtFirst bool
	// streamed is the ledger of all heads, if the steps came over the socket.
	streamed  *recording.Ledger
	held      memo[[]float32]
	retention memo[*protocol.Tile]
}

func newRun(source api.Source) *Run {
	r := &Run{source: source, Cursor: NewCursor(), slots: map[slotName]*slot{}}
	r.State = protocol.StateRunning
	return r
}

// Start sends a request that runs or follows something. It calls changed after each frame.
func Start(c *api.Client, request protocol.Request, spec *experiment.Spec, changed func()) *Run {
	r := newRun(c)
	r.Spec, request.Detail = spec, request.Type != protocol.TypeStudy && !request.DryRun
	r.Task.start(c, request, func(f protocol.Frame) {
		r.receive(f)
		changed()
	})
	return r
}

// Open reads a stored run, and calls loaded when it is whole or has failed to load.
func Open(source api.Source, link string, loaded func(*protocol.Problem)) *Run {
	r := newRun(source)
	r.ID = link
	r.load(loaded)
	return r
}

func (r *Run) load(done func(*protocol.Problem)) {
	r.source.Run(r.ID, func(stored protocol.Run, steps []experiment.Step, problem *protocol.Problem) {
		r.loaded(stored, steps, problem, done)
	})
}

func (r *Run) loaded(stored protocol.Run, steps []experiment.Step, problem *protocol.Problem, done func(*protocol.Problem)) {
	if problem == nil {
		stored.ID = r.ID
		r.Run = stored
		r.setPlan(stored.Plan)
	}
	r.Series = slices.Grow(r.Series, len(steps))
	for _, lane := range r.Lanes {
		lane.Tokens = slices.Grow(lane.Tokens, len(steps))
	}
	for i := len(r.Series); i < len(steps) && problem == nil; i++ {
		problem = api.Damaged(r.add(steps[i]))
	}
	if problem != nil {
		r.State, r.Problem = protocol.StateFailed, problem
	}
	r.findHiddenDivergences()
	r.Epoch++
	done(problem)
	if _, live := r.source.(*api.Client); live && r.Running() && !r.left {
		r.source.After(pollEvery, func() { r.load(func(*protocol.Problem) {}) })
	}
}

// findHiddenDivergences serves stored runs in which only the diagnosis tells where a lane left a hidden full lane.
func (r *Run) findHiddenDivergences() {
	if r.Result == nil || len(r.Result.Lanes) != len(r.Lanes) {
		return
	}
	for i, lane := range r.Lanes {
		if result := &r.Result.Lanes[i]; result.FirstDivergence == nil && result.Diagnosis != nil {
			result.FirstDivergence, lane.Diverged = &result.Diagnosis.Step, result.Diagnosis.Step
		}
	}
}

// Running reports whether more may come.
func (r *Run) Running() bool { return r.State == protocol.StateRunning }

// Leave stops following the run, which goes on on the server.
func (r *Run) Leave() {
	r.left, r.Playing = true, false
	r.Task.leave()
	r.Replay.Cancel()
	r.Verify.Cancel()
}

func (r *Run) receive(f protocol.Frame) {
	switch f.Type {
	case protocol.TypeAccepted:
		r.ID = f.Experiment
	case protocol.TypeProgress:
		r.setPlan(f.Plan)
	case protocol.TypeStep:
		if problem := api.Damaged(r.stream(f)); problem != nil {
			r.Task.leave()
			r.State, r.Problem = protocol.StateFailed, problem
		}
	case protocol.TypeDone:
		r.State, r.Result, r.Report, r.Reused = protocol.StateDone, f.Result, f.Report, f.Reused
		r.Epoch++
	case protocol.TypeError:
		r.State, r.Problem = protocol.StateFailed, f.Problem
		r.Epoch++
	}
}

func (r *Run) stream(f protocol.Frame) error {
	r.Turns = append(r.Turns, f.Turns...)
	if len(f.Ledger) != len(r.Lanes) {
		return errors.New("a step lacks its evictions")
	}
	for i, lane := range r.Lanes {
		if lane.streamed == nil {
			lane.streamed = recording.NewLedger(r.Plan.Layers * r.Plan.KVHeads)
		}
		if err := lane.streamed.Append(f.Ledger[i]); err != nil {
			return err
		}
	}
	if !r.pending {
		r.pending = true
		r.source.After(redrawEvery, func() { r.pending, r.Epoch = false, r.Epoch+1 })
	}
	return r.add(*f.Step)
}

func (r *Run) setPlan(plan *experiment.Plan) {
	if plan == nil || r.Lanes != nil {
		return
	}
	r.Plan = plan
	families := make([]string, len(plan.Lanes))
	var policies []experiment.Policy
	if r.Spec != nil {
		policies = r.Spec.Lanes()
	}
	for i, lane := range plan.Lanes {
		families[i] = lane.Label
		if len(policies) == len(plan.Lanes) {
			families[i] = look.Family(policies[i])
		}
	}
	count := 0
	for i, style := range look.Styles(families) {
		// Of many lanes, the first of each family is shown.
		shown := len(families) <= maxShown || slices.Index(families, families[i]) == i && count < maxShown
		if shown {
			count++
		}
		r.Lanes = append(r.Lanes, &Lane{LanePlan: plan.Lanes[i], Index: i, Family: families[i], Style: style, shownAtFirst: shown, Diverged: -1})
		r.Lanes[i].beginReply(plan.Pieces)
	}
}

func (r *Run) add(step experiment.Step) error {
	if step.Step != len(r.Series) || len(step.Lanes) != len(r.Lanes) {
		return errors.New("a step is out of order")
	}
	r.Series = append(r.Series, step)
	for _, turn := range r.Turns {
		if turn.Step == step.Step && turn.Lane >= 0 && turn.Lane < len(r.Lanes) {
			r.Lanes[turn.Lane].feed(turn)
		}
	}
	for i, lane := range r.Lanes {
		s := step.Lanes[i]
		if s.Token >= 0 {
			lane.write(Token{Text: s.Text, Position: s.Position, Step: step.Step})
		}
		if s.Diverged {
			lane.Diverged = step.Step
		}
	}
	return nil
}

// IsShown reports whether the figures show a lane.
func (r *Run) IsShown(lane *Lane) bool {
	chosen := r.Cursor.Lanes & (1<<len(r.Lanes) - 1)
	if chosen == 0 {
		return lane.shownAtFirst
	}
	return chosen&(1<<lane.Index) != 0
}

// Shown returns the lanes that are not hidden, the full cache first.
func (r *Run) Shown() []*Lane {
	var shown []*Lane
	for _, lane := range r.Lanes {
		switch {
		case !r.IsShown(lane):
		case lane.Index == r.Plan.Full:
			shown = slices.Insert(shown, 0, lane)
		default:
			shown = append(shown, lane)
		}
	}
	return shown
}

// InSweep reports whether a sweep's curve has a lane's point. Where the lanes are too
// many to be shown at once, a curve is whole as long as one of its lanes is on show.
func (r *Run) InSweep(lane *Lane) bool {
	return r.IsShown(lane) || len(r.Lanes) > maxShown && slices.ContainsFunc(r.Shown(), func(l *Lane) bool { return l.Family == lane.Family })
}

// Toggle hides or shows a lane. The last one stays.
func (r *Run) Toggle(lane *Lane) {
	var chosen uint64
	for _, l := range r.Lanes {
		if r.IsShown(l) != (l == lane) {
			chosen |= 1 << l.Index
		}
	}
	if chosen != 0 {
		r.Cursor.Lanes = chosen
	}
}

// WasFed reports whether a position of a lane ever had an entry. Its last token never has.
func (r *Run) WasFed(lane *Lane, position int) bool { return position < r.length(lane) }

// Piece returns the text at a position of a lane, or "" if the lane never got there.
func (r *Run) Piece(lane *Lane, position int) string {
	for _, t := range slices.Backward(lane.Tokens) {
		if t.Position == position {
			return t.Text
		}
	}
	if position >= 0 && position < len(r.Plan.Pieces) {
		return r.Plan.Pieces[position]
	}
	return ""
}

// Positions is the length of the longest lane.
func (r *Run) Positions() int {
	n := 1
	for _, lane := range r.Lanes {
		n = max(n, r.length(lane))
	}
	return n
}

// length counts the most positions that a lane has fed, which its last token never is.
func (r *Run) length(lane *Lane) int { return max(len(r.Plan.Pieces), lane.longest) }

// Counts returns a lane at a step, or at its last if it has ended by then.
func (r *Run) Counts(lane *Lane, step int) experiment.LaneStep {
	if len(lane.Tokens) > 0 {
		step = min(step, lane.Tokens[len(lane.Tokens)-1].Step)
	}
	return r.Series[step].Lanes[lane.Index]
}

// Evicts reports whether the lane dropped anything at a step.
func (r *Run) Evicts(lane *Lane, step int) bool {
	before := 0
	if step > 0 {
		before = r.Series[step-1].Lanes[lane.Index].Evicted
	}
	return r.Series[step].Lanes[lane.Index].Evicted > before
}
