// Package recording packs the steps of a run into named parts, and computes the
// views of package protocol from them. The server and the browser share it, so an
// export shows offline what the server would.
//
// The parts, where a record is a uvarint size and so many bytes:
//
//	shape                     the format's version, and the sizes
//	series                    a record for each step, without top choices
//	steps/CHUNK               the same with them, for chunkSteps steps
//	ledger/LANE               a record for each step: how many heads dropped each position
//	heads/LANE/LAYER          a record for each KV head: what it dropped, and when
//	grid/LANE/CHUNK           each head's entries and lost attention at each step
//	attention/LAYER/HEAD      a pooled map; -1/-1, all heads, needs no replay
//	focus/CHUNK               a record for each step: the positions that drew most attention
//	life/POSITION/LAYER/HEAD  a protocol.Life as JSON
//
// The ledger and the grid restate the heads, so that a view of all heads does not
// read every one of them.
package recording

import (
	"encoding/json"
	"fmt"
	"math"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
)

// Version is that of the parts' encoding, and of a bundle.
// Format 1 lacks the ranges that mark a cut, and reads as it is.
const Version = 2

const (
	chunkSteps = 256
	shapePart  = "shape"
	seriesPart = "series"
)

func stepsPart(step int) string            { return fmt.Sprintf("steps/%d", step/chunkSteps) }
func ledgerPart(lane int) string           { return fmt.Sprintf("ledger/%d", lane) }
func headsPart(lane, layer int) string     { return fmt.Sprintf("heads/%d/%d", lane, layer) }
func gridPart(lane, step int) string       { return fmt.Sprintf("grid/%d/%d", lane, step/chunkSteps) }
func focusPart(step int) string            { return fmt.Sprintf("focus/%d", step/chunkSteps) }
func attentionPart(layer, head int) string { return fmt.Sprintf("attention/%d/%d", layer, head) }

// ReportPart is the one part of a study: its report as HTML.
const ReportPart = "report.html"

const lifeFormat = "life/%d/%d/%d"

func lifePart(w experiment.Watch) string { return fmt.Sprintf(lifeFormat, w.Position, w.Layer, w.Head) }

// Watches returns the replays that are among the named parts.
func Watches(names []string) []experiment.Watch {
	var watches []experiment.Watch
	for _, name := range names {
		var w experiment.Watch
		if _, err := fmt.Sscanf(name, lifeFormat, &w.Position, &w.Layer, &w.Head); err == nil {
			watches = append(watches, w)
		}
	}
	return watches
}

// ErrNotStored is what Parts gives for a name that it lacks.
var ErrNotStored = protocol.Problemf(protocol.CodeNotStored,
	"this detail is not stored; a token's life and a head's attention need a replay on a server that can run the model")

// Parts holds the parts of one recording.
type Parts interface {
	// Part returns bytes that the caller must not change.
	Part(name string) ([]byte, error)
	Names() ([]string, error)
}

// Recording is a run with its parts. Only bundles and outlines read Run.
type Recording struct {
	Run   protocol.Run
	Parts Parts
}

// shape is the sizes of a recording.
type shape struct{ layers, kvHeads, lanes, steps, positions int }

func (s shape) encode() []byte {
	return appendUints(nil, Version, s.layers, s.kvHeads, s.lanes, s.steps, s.positions)
}

func readShape(parts Parts) (shape, error) {
	data, err := parts.Part(shapePart)
	if err != nil {
		return shape{}, err
	}
	d := decoder{data: data}
	if version := d.uint(); version < 1 || version > Version {
		return shape{}, fmt.Errorf("the recording has format %d and this kvlab reads %d; use the kvlab that made it", version, Version)
	}
	s := shape{d.below(1 << 10), d.below(1 << 10), d.below(experiment.MaxLanes + 1), d.below(maxPositions), d.below(maxPositions)}
	return s, d.err
}

// choose checks a choice of heads, and returns their indexes.
func (s shape) choose(layer, head int) ([]int, error) {
	if layer < protocol.All || layer >= s.layers || head < protocol.All || head >= s.kvHeads {
		return nil, experiment.Invalidf("there is no layer %d with head %d; layers run from 0 to %d, heads from 0 to %d, and -1 is all",
			layer, head, s.layers-1, s.kvHeads-1)
	}
	var heads []int
	for h := range s.layers * s.kvHeads {
		if (layer == protocol.All || h/s.kvHeads == layer) && (head == protocol.All || h%s.kvHeads == head) {
			heads = append(heads, h)
		}
	}
	return heads, nil
}

// View returns the bytes of a view.
func (r *Recording) View(v protocol.View) ([]byte, error) {
	s, err := readShape(r.Parts)
	if err != nil {
		return nil, err
	}
	if v.Lane < 0 || v.Lane >= s.lanes {
		return nil, experiment.Invalidf("there is no lane %d; lanes run from 0 to %d", v.Lane, s.lanes-1)
	}
	heads, err := s.choose(v.Layer, v.Head)
	if err != nil {
		return nil, err
	}
	switch v.Name {
	case protocol.ViewSeries:
		return r.Parts.Part(seriesPart)
	case protocol.ViewSteps:
		return r.steps(s, v)
	case protocol.ViewLife:
		return r.Parts.Part(lifePart(experiment.Watch{Position: v.Position, Layer: v.Layer, Head: v.Head}))
	case protocol.ViewFocus:
		return r.focus(s, v.FromStep)
	case protocol.ViewLedger:
		return r.ledger(s, v.Lane, heads)
	case protocol.ViewRetention:
		return encodeTile(r.retention(s, v, heads))
	case protocol.ViewEvictions:
		return encodeTile(r.evictions(s, v, heads))
	case protocol.ViewKept, protocol.ViewLost:
		return encodeTile(r.grid(s, v))
	case protocol.ViewAttention:
		return encodeTile(r.attention(s, v))
	}
	return nil, experiment.Unknown("view", v.Name, []string{protocol.ViewSteps, protocol.ViewLife, protocol.ViewFocus, protocol.ViewRetention,
		protocol.ViewEvictions, protocol.ViewKept, protocol.ViewLost, protocol.ViewAttention})
}

func encodeTile(t *protocol.Tile, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	return t.MarshalBinary()
}

func (r *Recording) steps(s shape, v protocol.View) ([]byte, error) {
	from, to := clamp(v.FromStep, v.ToStep, s.steps)
	steps, reader := []experiment.Step{}, NewReader(r.Parts)
	for i := from; i < min(to, from+protocol.MaxViewSteps); i++ {
		step, err := reader.Step(i)
		if err != nil {
			return nil, err
		}
		steps = append(steps, step)
	}
	return json.Marshal(steps)
}

// clamp fits a range into [0, size]. An end of 0 is the size.
func clamp(from, to, size int) (int, int) {
	if to <= 0 || to > size {
		to = size
	}
	return max(0, min(from, to)), to
}

// pooledTile returns a tile of NaN for the ranges of a view, no larger than it asks for.
func pooledTile(v protocol.View, positions, steps int) (*protocol.Tile, error) {
	var t protocol.Tile
	t.X0, t.X1 = clamp(v.From, v.To, positions)
	t.Y0, t.Y1 = clamp(v.FromStep, v.ToStep, steps)
	t.Width, t.Height = 1024, 512
	if v.Width > 0 {
		t.Width = v.Width
	}
	if v.Height > 0 {
		t.Height = v.Height
	}
	t.Width, t.Height = min(t.Width, t.X1-t.X0), min(t.Height, t.Y1-t.Y0)
	return &t, fillNaN(&t)
}

func fillNaN(t *protocol.Tile) error {
	if t.Width*t.Height > protocol.MaxViewCells {
		return protocol.Problemf(protocol.CodeTooLarge, "a tile of %d by %d is past the limit of %d cells; ask for a smaller range or size",
			t.Width, t.Height, protocol.MaxViewCells)
	}
	t.Values = make([]float32, t.Width*t.Height)
	for i := range t.Values {
		t.Values[i] = float32(math.NaN())
	}
	return nil
}

// cellStart is the first unit of a cell, when the units from lo to hi lie in so many cells.
func cellStart(cell, cells, lo, hi int) int { return lo + (cell*(hi-lo)+cells-1)/cells }
