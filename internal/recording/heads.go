package recording

import (
	"math"
	"slices"
	"sync"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
)

// A head's log has, for each step in which it dropped something, the steps since
// the last such, a count, and each position as a difference from the one before.
// Neighbours leave together, so most differences are 1 and compress to nearly nothing.
// A count of 0 marks a range that was cut from a prompt: its start and its length follow.

type logWriter struct {
	data           []byte
	step, position int
}

func (w *logWriter) add(step int, positions []int32) {
	if len(positions) == 0 {
		return
	}
	w.data, w.step = appendUints(w.data, step-w.step, len(positions)), step
	for _, p := range positions {
		w.data, w.position = appendInt(w.data, int(p)-w.position), int(p)
	}
}

func (w *logWriter) addCut(step int, cut [2]int) {
	if cut[0] < cut[1] {
		w.data, w.step = appendUints(w.data, step-w.step, 0, cut[0], cut[1]-cut[0]), step
	}
}

type logReader struct {
	decoder
	// cut counts the positions of the ranges so far, which bounds what damaged data can ask for.
	cut            int
	step, position int // step is that of the next event
}

func newLogReader(data []byte) logReader {
	r := logReader{decoder: decoder{data: data}}
	r.advance()
	return r
}

func (r *logReader) advance() {
	if r.more() {
		r.step += r.below(maxPositions)
	} else {
		r.step = math.MaxInt
	}
}

// at appends the positions that left in a step. Steps must rise from call to call.
func (r *logReader) at(step int, positions []int32) []int32 {
	for ; r.step <= step; r.advance() {
		count := r.count()
		if count == 0 {
			positions = r.readCut(step, positions)
		}
		for range count {
			r.position += r.int()
			if r.position < 0 || r.position >= maxPositions {
				r.position = r.fail()
			}
			if r.step == step {
				positions = append(positions, int32(r.position))
			}
		}
	}
	return positions
}

func (r *logReader) readCut(step int, positions []int32) []int32 {
	start := r.below(maxPositions)
	length := r.below(maxPositions - max(start, r.cut))
	r.cut += length
	for p := start; r.step == step && p < start+length; p++ {
		positions = append(positions, int32(p))
	}
	return positions
}

// headLogs opens the logs of some heads, given in rising order.
func (r *Recording) headLogs(s shape, lane int, heads []int) ([]logReader, error) {
	logs := make([]logReader, len(heads))
	var layer cursor
	for i, h := range heads {
		data, err := layer.seek(r.Parts, headsPart(lane, h/s.kvHeads), h%s.kvHeads)
		if err != nil {
			return nil, err
		}
		logs[i] = newLogReader(data)
	}
	return logs, nil
}

func (r *Recording) evictions(s shape, v protocol.View, heads []int) (*protocol.Tile, error) {
	t := &protocol.Tile{Height: len(heads), Y1: len(heads)}
	t.X0, t.X1 = clamp(v.From, v.To, s.positions)
	t.Width = t.X1 - t.X0
	if err := fillNaN(t); err != nil {
		return nil, err
	}
	moments, err := r.moments(v.Lane)
	if err != nil {
		return nil, err
	}
	logs, err := r.headLogs(s, v.Lane, heads)
	if err != nil {
		return nil, err
	}
	// What left a position before its last birth was another entry.
	births := make([]int, t.Width)
	for step, m := range moments {
		for p := max(m.born, t.X0); p < min(m.length, t.X1); p++ {
			births[p-t.X0] = step
		}
	}
	var positions []int32
	for row := range logs {
		log := &logs[row]
		for log.step < len(moments) {
			step := log.step
			positions = log.at(step, positions[:0])
			for _, p := range positions {
				if column := int(p) - t.X0; column >= 0 && column < t.Width && step >= births[column] {
					t.Values[row*t.Width+column] = float32(step)
				}
			}
		}
		if log.err != nil {
			return nil, log.err
		}
	}
	return t, nil
}

// Evicted returns what each head of a lane dropped at a step, as a replay's script wants it.
func (r *Recording) Evicted(lane int) (func(step int) [][]int32, error) {
	s, err := readShape(r.Parts)
	if err != nil {
		return nil, err
	}
	heads, _ := s.choose(protocol.All, protocol.All)
	start, err := r.headLogs(s, lane, heads)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var logs []logReader
	var evicted [][]int32
	last := math.MaxInt
	return func(step int) [][]int32 {
		mu.Lock()
		defer mu.Unlock()
		if step < last {
			logs = slices.Clone(start)
		}
		if step != last {
			last, evicted = step, nil
			for h := range logs {
				if positions := logs[h].at(step, nil); positions != nil {
					if evicted == nil {
						evicted = make([][]int32, len(logs))
					}
					evicted[h] = positions
				}
			}
		}
		return evicted
	}, nil
}

// A grid's record has each head's entries as a difference from the record before,
// and then, with a shadow, each head's lost attention.
func (r *Recording) grid(s shape, v protocol.View) (*protocol.Tile, error) {
	if v.FromStep < 0 || v.FromStep >= s.steps {
		return nil, experiment.Invalidf("there is no step %d; %d are recorded", v.FromStep, s.steps)
	}
	t := &protocol.Tile{Width: s.kvHeads, Height: s.layers, X1: s.kvHeads, Y1: s.layers}
	if err := fillNaN(t); err != nil {
		return nil, err
	}
	kept := make([]float32, len(t.Values))
	var chunk cursor
	var d decoder
	for i := 0; i <= v.FromStep%chunkSteps && d.err == nil; i++ {
		record, err := chunk.seek(r.Parts, gridPart(v.Lane, v.FromStep), i)
		if err != nil {
			return nil, err
		}
		d = decoder{data: record}
		for h := range kept {
			kept[h] += float32(d.int())
		}
	}
	if v.Name == protocol.ViewKept {
		t.Values = kept
	} else if d.more() {
		for h := range t.Values {
			t.Values[h] = widen(d.half())
		}
	}
	return t, d.err
}
