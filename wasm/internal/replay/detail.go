package replay

import (
	"encoding/json"
	"math"
	"slices"
	"time"

	"kvlab/engine/experiment"
	"kvlab/internal/recording"
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
)

const (
	// maxLedgerBytes is the most that the page fetches to scrub without the server. Past it, it asks for tiles.
	maxLedgerBytes = 4 << 20
	// coolDown and retryAfter pace the requests for one piece of detail.
	coolDown, retryAfter = 300 * time.Millisecond, 3 * time.Second
	// heldBlock aligns the ranges that text panes ask for, so that scrolling seldom needs a new one.
	heldBlock = 512
)

// A slot holds the newest answer for one place on the page. Views ask for what they want
// each time they are built and show what is there, so nothing is fetched that is not shown.
type slot struct {
	asked   request
	busy    bool
	value   any
	problem *protocol.Problem
}

type slotName struct {
	place string
	lane  int
}

type request struct {
	view  protocol.View
	epoch int
}

// memo is a computed value, with what it was computed from.
type memo[T any] struct {
	from  any
	asked request
	value T
}

func (m *memo[T]) get(from any, asked request, compute func() T) T {
	if m.from != from || m.asked != asked {
		*m = memo[T]{from, asked, compute()}
	}
	return m.value
}

func fetch[T any](r *Run, place string, v protocol.View, decode func([]byte) (T, error)) (T, *protocol.Problem) {
	name, wanted := slotName{place, v.Lane}, request{view: v}
	if r.Running() {
		wanted.epoch = r.Epoch + 1
	}
	s := r.slots[name]
	if s == nil {
		s = &slot{}
		r.slots[name] = s
	}
	if s.asked != wanted && !s.busy {
		s.asked, s.busy = wanted, true
		r.source.View(r.ID, v, func(data []byte, problem *protocol.Problem) {
			s.value = nil
			if problem == nil {
				value, err := decode(data)
				problem = api.Damaged(err)
				if problem == nil {
					s.value = value
				}
			}
			s.settle(r.source, problem)
		})
	}
	value, _ := s.value.(T)
	return value, s.problem
}

func (s *slot) settle(source api.Source, problem *protocol.Problem) {
	wait := coolDown
	s.problem = problem
	if problem != nil && (problem.Code == protocol.CodeBusy || problem.Code == api.CodeUnreachable) {
		wait, s.asked = retryAfter, request{}
	}
	source.After(wait, func() { s.busy = false })
}

func (r *Run) tile(place string, v protocol.View) (*protocol.Tile, *protocol.Problem) {
	t, problem := fetch(r, place, v, func(data []byte) (*protocol.Tile, error) {
		var t protocol.Tile
		return &t, t.UnmarshalBinary(data)
	})
	if t != nil && len(t.Values) == 0 {
		t = nil
	}
	return t, problem
}

// view returns a view of the heads under the cursor.
func (r *Run) view(name string, lane int) protocol.View {
	at, v := r.At(), protocol.NewView(name, lane)
	v.Layer, v.Head = at.Layer, at.Head
	return v
}

// zoomed returns a view of what the figures are zoomed to, with at most one cell a pixel.
func (r *Run) zoomed(name string, lane, width, height int) protocol.View {
	at, v := r.At(), r.view(name, lane)
	v.From, v.To, v.Width, v.Height = at.Positions.From, at.Positions.To, width, height
	v.FromStep, v.ToStep = at.Steps.From, at.Steps.To
	if !r.Zoomed() {
		v.To, v.ToStep = 0, 0 // the ends of a live run move with each step
	}
	return v
}

// Heads counts the heads under the cursor.
func (r *Run) Heads() int {
	at, heads := r.At(), 1
	if at.Layer == None {
		heads *= r.Plan.Layers
	}
	if at.Head == None {
		heads *= r.Plan.KVHeads
	}
	return heads
}

// ledger returns the lane's ledger for the heads under the cursor, which is nil until it has
// come. If local is false there will be none, and the source has to make the tiles.
func (r *Run) ledger(lane *Lane) (l *recording.Ledger, local bool, problem *protocol.Problem) {
	heads := r.Heads()
	if lane.streamed != nil && heads == r.Plan.Layers*r.Plan.KVHeads {
		return lane.streamed, true, nil
	}
	if r.Running() || r.LedgerBytes > maxLedgerBytes && heads > 1 {
		return nil, false, nil
	}
	l, problem = fetch(r, "ledger", r.view(protocol.ViewLedger, lane.Index), func(data []byte) (*recording.Ledger, error) {
		l := recording.NewLedger(heads)
		return l, l.Append(data)
	})
	if l != nil && l.Steps() == 0 {
		l = nil
	}
	return l, true, problem
}

// Held says what share of the heads under the cursor hold each position of a range, at the
// cursor's step. The share is NaN for a position that is not in the cache yet, or not known.
func (r *Run) Held(lane *Lane, place string, span Range) func(position int) float32 {
	var shares []float32
	first := 0
	if l, local, _ := r.ledger(lane); l != nil {
		step := min(r.At().Step, l.Steps()-1)
		shares = lane.held.get(l, request{epoch: step}, func() []float32 { return l.Held(step) })
	} else if !local {
		v := r.view(protocol.ViewRetention, lane.Index)
		v.From, v.To, v.FromStep = span.From/heldBlock*heldBlock, (span.To/heldBlock+1)*heldBlock, r.At().Step
		v.Width, v.ToStep = v.To-v.From, v.FromStep+1
		if t, _ := r.tile(place, v); t != nil {
			shares, first = t.Values, t.X0
		}
	}
	return func(position int) float32 {
		if position < first || position >= first+len(shares) {
			return float32(math.NaN())
		}
		return shares[position-first]
	}
}

// Retention returns a lane's map of position by step. Like all tiles, it is nil until it has come.
func (r *Run) Retention(lane *Lane, width, height int) (*protocol.Tile, *protocol.Problem) {
	v, span := r.zoomed(protocol.ViewRetention, lane.Index, width, height), r.At().Positions
	if !r.Running() { // a short lane gets its share of the width, so that all maps have one axis
		v.Width = min(max(width*(r.length(lane)-span.From)/span.Size(), 1), width)
	}
	l, local, problem := r.ledger(lane)
	var t *protocol.Tile
	if !local {
		t, problem = r.tile("retention", v)
	}
	if t == nil && l == nil {
		return nil, problem
	}
	return lane.retention.get([2]any{l, t}, request{v, r.Epoch}, func() *protocol.Tile {
		if l != nil {
			t, _ = l.Retention(v) // it refuses only sizes beyond any screen
		}
		if t == nil || len(t.Values) == 0 {
			return blank(span, r.At().Steps)
		}
		return widen(t, span.To)
	}), nil
}

func blank(positions, steps Range) *protocol.Tile {
	return &protocol.Tile{Width: 1, Height: 1, X0: positions.From, X1: positions.To, Y0: steps.From, Y1: steps.To, Values: []float32{float32(math.NaN())}}
}

// widen extends a tile with empty columns up to a position.
func widen(t *protocol.Tile, to int) *protocol.Tile {
	if t.X1 >= to {
		return t
	}
	wide := *t
	wide.X1, wide.Width, wide.Values = to, t.Width*(to-t.X0)/(t.X1-t.X0), nil
	empty := slices.Repeat([]float32{float32(math.NaN())}, wide.Width-t.Width)
	for row := range slices.Chunk(t.Values, t.Width) {
		wide.Values = append(append(wide.Values, row...), empty...)
	}
	return &wide
}

// Grid returns protocol.ViewKept or ViewLost at the cursor's step.
func (r *Run) Grid(name string, lane *Lane) (*protocol.Tile, *protocol.Problem) {
	v := protocol.NewView(name, lane.Index)
	v.FromStep = r.At().Step
	if name == protocol.ViewLost {
		v.FromStep = r.ShadowStep()
	}
	return r.tile(name, v)
}

// ShadowStep is the cursor's step, or the last before it at which the full cache still ran.
func (r *Run) ShadowStep() int { return min(r.At().Step, r.FullSteps()-1) }

// FullSteps counts the steps up to the end of the full cache's text, and is at least 1.
func (r *Run) FullSteps() int {
	for step := len(r.Series) - 1; step > 0; step-- {
		lanes := r.Series[step].Lanes
		if r.Plan.Full >= 0 && lanes[r.Plan.Full].Token >= 0 || slices.ContainsFunc(lanes, func(s experiment.LaneStep) bool { return s.Shadow != nil }) {
			return step + 1
		}
	}
	return 1
}

// Attention returns the full cache's attention map. It is that of all heads unless those
// under the cursor have been replayed, which exact reports.
func (r *Run) Attention(width, height int) (t *protocol.Tile, exact bool, problem *protocol.Problem) {
	v, exact := r.attentionView(width, height)
	t, problem = r.tile("attention", v)
	return t, exact, problem
}

func (r *Run) attentionView(width, height int) (v protocol.View, exact bool) {
	v = r.zoomed(protocol.ViewAttention, 0, width, height)
	if !r.Zoomed() && !r.Running() {
		v.ToStep = r.FullSteps()
	}
	exact = v.Layer == None && v.Head == None ||
		slices.ContainsFunc(r.Watches, func(w experiment.Watch) bool { return w.Layer == v.Layer && w.Head == v.Head })
	if !exact {
		v.Layer, v.Head = None, None
	}
	return v, exact
}

// Departures returns, head by head, the step at which the selected token left a lane.
func (r *Run) Departures(lane *Lane) (*protocol.Tile, *protocol.Problem) {
	return r.column("departures", protocol.NewView(protocol.ViewEvictions, lane.Index))
}

// PooledAttention returns the selected token's column of the stored attention map.
func (r *Run) PooledAttention() (*protocol.Tile, *protocol.Problem) {
	return r.column("column", protocol.NewView(protocol.ViewAttention, 0))
}

func (r *Run) column(place string, v protocol.View) (*protocol.Tile, *protocol.Problem) {
	v.From = r.At().Position
	v.To = v.From + 1
	t, problem := r.tile(place, v)
	if t != nil && t.X0 != v.From {
		t = nil // it is still that of the token selected before
	}
	return t, problem
}

// Life returns the selected token's attention and scores, or nil before a replay.
func (r *Run) Life() *protocol.Life {
	w := r.Watch()
	if !r.Replayed(w) {
		return nil
	}
	v := r.view(protocol.ViewLife, 0)
	v.Position = w.Position
	life, _ := fetch(r, "life", v, func(data []byte) (*protocol.Life, error) {
		var life protocol.Life
		return &life, json.Unmarshal(data, &life)
	})
	if life == nil || life.Watch != w || len(life.Lanes) != len(r.Lanes) {
		return nil
	}
	return life
}
