package replay

import (
	"net/url"
	"slices"
	"strconv"
	"time"

	"kvlab/server/protocol"
)

// None is a Cursor's value for no choice: the newest step, all layers or heads, no token.
const None = protocol.All

// playEvery is the time that a step takes in playback, unless the recording is long.
const playEvery = 100 * time.Millisecond

// Cursor is the place in a recording that all figures show. It travels in the page's address.
type Cursor struct {
	Step, Layer, Head int
	// Position is the selected token, in Lane.
	Position, Lane int
	// Why is the lane whose divergence is being explained.
	Why int
	// Steps and Positions are what the figures are zoomed to.
	Steps, Positions Range
	// Thinking says when thinking is folded away.
	Thinking int
	// Lanes has a bit for each lane on show, and is 0 until the user has chosen.
	Lanes uint64
}

// Range runs from From up to, and without, To. The zero value is everything.
type Range struct{ From, To int }

// NewCursor returns a cursor that chooses nothing.
func NewCursor() Cursor {
	return Cursor{Step: None, Layer: None, Head: None, Position: None, Why: None}
}

func (c *Cursor) fields() map[string]*int {
	return map[string]*int{
		"step": &c.Step, "layer": &c.Layer, "head": &c.Head, "position": &c.Position, "lane": &c.Lane, "why": &c.Why, "thinking": &c.Thinking,
		"from_step": &c.Steps.From, "to_step": &c.Steps.To, "from": &c.Positions.From, "to": &c.Positions.To,
	}
}

// Write adds to a query what differs from NewCursor.
func (c Cursor) Write(query url.Values) {
	blank := NewCursor()
	defaults := blank.fields()
	for key, n := range c.fields() {
		if *n != *defaults[key] {
			query.Set(key, strconv.Itoa(*n))
		}
	}
	if c.Lanes != 0 {
		query.Set("lanes", strconv.FormatUint(c.Lanes, 16))
	}
}

// ReadCursor is the reverse of Write. It skips what it cannot read.
func ReadCursor(query url.Values) Cursor {
	c := NewCursor()
	for key, n := range c.fields() {
		if v, err := strconv.ParseInt(query.Get(key), 10, 32); err == nil && v >= 0 {
			*n = int(v)
		}
	}
	c.Lanes, _ = strconv.ParseUint(query.Get("lanes"), 16, 64)
	return c
}

// At returns the cursor fitted to the recording, which must have a step: each value is in
// range, Step is never None, and the ranges are never zero.
func (r *Run) At() Cursor {
	c, positions := r.Cursor, r.Positions()
	within := func(n *int, size, otherwise int) {
		if *n < 0 || *n >= size {
			*n = otherwise
		}
	}
	within(&c.Step, len(r.Series), len(r.Series)-1)
	within(&c.Layer, r.Plan.Layers, None)
	within(&c.Head, r.Plan.KVHeads, None)
	within(&c.Position, positions+1, None)
	within(&c.Lane, len(r.Lanes), 0)
	within(&c.Why, len(r.Lanes), None)
	c.Steps, c.Positions = c.Steps.fit(len(r.Series)), c.Positions.fit(positions)
	return c
}

func (g Range) fit(size int) Range {
	g.To = min(g.To, size)
	if g.From < 0 || g.From >= g.To {
		return Range{0, size}
	}
	return g
}

// Size counts the units of the range.
func (g Range) Size() int { return g.To - g.From }

// scale returns the range grown by a factor around a unit, within size.
func (g Range) scale(factor float64, around, size int) Range {
	width := max(int(float64(g.Size())*factor), 4)
	if width >= size {
		return Range{}
	}
	from := min(max(around-width/2, 0), size-width)
	return Range{from, from + width}
}

// Zoom narrows the figures, by a factor below 1, around the step and the selected token.
func (r *Run) Zoom(factor float64) {
	at := r.At()
	if at.Position == None {
		at.Position = (at.Positions.From + at.Positions.To) / 2
	}
	r.Cursor.Steps = at.Steps.scale(factor, at.Step, len(r.Series))
	r.Cursor.Positions = at.Positions.scale(factor, at.Position, r.Positions())
}

// Zoomed reports whether the figures show only a part.
func (r *Run) Zoomed() bool { return r.Cursor.Steps != Range{} || r.Cursor.Positions != Range{} }

// Unzoom shows everything again.
func (r *Run) Unzoom() { r.Cursor.Steps, r.Cursor.Positions = Range{}, Range{} }

// Seek moves to a step and stops playback. At the newest step of a live run, the cursor follows it.
func (r *Run) Seek(step int) {
	r.Playing, r.Cursor.Step = false, min(max(step, 0), len(r.Series)-1)
	if r.Running() && step >= len(r.Series)-1 {
		r.Cursor.Step = None
	}
}

// SeekEviction moves to the next step, in direction 1 or -1, at which a shown lane evicted.
func (r *Run) SeekEviction(direction int) {
	shown := r.Shown()
	for step := r.At().Step + direction; step >= 0 && step < len(r.Series); step += direction {
		if slices.ContainsFunc(shown, func(l *Lane) bool { return r.Evicts(l, step) }) {
			r.Seek(step)
			return
		}
	}
}

// MoveLayer chooses the next or the previous layer. Before the first come all layers.
func (r *Run) MoveLayer(by int) { r.Cursor.Layer = min(max(r.At().Layer+by, None), r.Plan.Layers-1) }

// Select chooses a token, or None.
func (r *Run) Select(lane, position int) {
	r.Cursor.Lane, r.Cursor.Position, r.Cursor.Why = lane, position, None
}

// Explain moves to a lane's first divergence.
func (r *Run) Explain(lane *Lane) {
	r.Select(0, None)
	r.Seek(lane.Diverged)
	r.Cursor.Why = lane.Index
	if r.Folded() {
		r.Fold(false)
	}
}

// TogglePlay starts or stops playback. From the last step it starts over.
func (r *Run) TogglePlay() {
	r.Playing = !r.Playing
	if !r.Playing {
		return
	}
	if r.At().Step == len(r.Series)-1 {
		r.Cursor.Step = 0
	}
	r.plays++
	r.play(r.plays)
}

func (r *Run) play(turn int) {
	r.source.After(playEvery, func() {
		if !r.Playing || turn != r.plays {
			return
		}
		const longest = 400 // moves
		next := r.At().Step + 1 + len(r.Series)/longest
		r.Seek(next)
		if next < len(r.Series)-1 {
			r.Playing = true
			r.play(turn)
		}
	})
}
