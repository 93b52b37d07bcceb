package replay

import (
	"kvlab/server/protocol"
	"kvlab/wasm/internal/api"
	"kvlab/wasm/internal/look"
)

// maxExactCells is about the rows that a spreadsheet takes.
const maxExactCells = 1 << 20

// ExactRetention fetches each shown lane's map, for what the figures are zoomed to, with
// a cell for every position and step.
func (r *Run) ExactRetention(done func([]*protocol.Tile, *protocol.Problem)) {
	at, lanes := r.At(), r.Shown()
	if cells := len(lanes) * at.Positions.Size() * at.Steps.Size(); cells > maxExactCells {
		done(nil, protocol.Problemf(protocol.CodeTooLarge, "these maps have %s cells, and a file takes %s; zoom in or hide lanes, or read them from Python",
			look.Count(cells), look.Count(maxExactCells)))
		return
	}
	views := make([]protocol.View, len(lanes))
	for i, lane := range lanes {
		views[i] = r.zoomed(protocol.ViewRetention, lane.Index, at.Positions.Size(), at.Steps.Size())
		views[i].To, views[i].ToStep = at.Positions.To, at.Steps.To // a live run grows meanwhile
	}
	r.fetchTiles(views, nil, done)
}

// StoredAttention fetches the attention map as finely as it is stored, whatever the screen's width.
func (r *Run) StoredAttention(done func([]*protocol.Tile, *protocol.Problem)) {
	const storedWidth, storedHeight = 2048, 512
	v, _ := r.attentionView(storedWidth, storedHeight)
	r.fetchTiles([]protocol.View{v}, nil, done)
}

// fetchTiles appends the tiles of some views, one after another.
func (r *Run) fetchTiles(views []protocol.View, tiles []*protocol.Tile, done func([]*protocol.Tile, *protocol.Problem)) {
	if len(views) == 0 {
		done(tiles, nil)
		return
	}
	r.source.View(r.ID, views[0], func(data []byte, problem *protocol.Problem) {
		var t protocol.Tile
		if problem == nil {
			problem = api.Damaged(t.UnmarshalBinary(data))
		}
		if problem != nil {
			done(nil, problem)
			return
		}
		r.fetchTiles(views[1:], append(tiles, &t), done)
	})
}
