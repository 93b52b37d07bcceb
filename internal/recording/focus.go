package recording

import (
	"encoding/json"
	"slices"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
)

// focusSize is how many positions a step's record has at most. The attention map
// cannot tell them, as it is pooled in a long run.
const focusSize = 16

// appendFocus writes the positions that drew most attention, the first most, each with its share.
func appendFocus(data []byte, attention []float32) []byte {
	top, least := make([]int, 0, focusSize+1), float32(0)
	for position, share := range attention {
		if !(share > least) {
			continue
		}
		at := len(top)
		for at > 0 && attention[top[at-1]] < share {
			at--
		}
		top = slices.Insert(top, at, position)
		if len(top) >= focusSize {
			top = top[:focusSize]
			least = attention[top[focusSize-1]]
		}
	}
	for _, position := range top {
		data = appendFloat(appendUints(data, position), attention[position])
	}
	return data
}

func (r *Recording) focus(s shape, step int) ([]byte, error) {
	if step < 0 || step >= s.steps {
		return nil, experiment.Invalidf("there is no step %d; %d are recorded", step, s.steps)
	}
	var chunk cursor
	record, err := chunk.seek(r.Parts, focusPart(step), step%chunkSteps)
	if err != nil {
		return nil, err
	}
	focus, d := protocol.Focus{Step: step, Positions: []int{}, Attention: []float32{}}, decoder{data: record}
	for d.more() {
		focus.Positions = append(focus.Positions, d.below(s.positions))
		focus.Attention = append(focus.Attention, d.float())
	}
	if d.err != nil {
		return nil, d.err
	}
	return json.Marshal(focus)
}
