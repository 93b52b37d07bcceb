package recording

import (
	"encoding/binary"
	"encoding/json"
	"maps"
	"slices"
	"sync"

	"kvlab/engine/experiment"
	"kvlab/server/protocol"
)

// Recorder takes a run's steps, and is its Parts while it goes on. It is safe for
// concurrent use. Parts only grow at their end, so readers share their bytes.
type Recorder struct {
	mu        sync.Mutex
	shape     shape
	parts     map[string][]byte
	lanes     []laneRecorder
	attention attentionMap
	turns     []protocol.Turn
	tally     tally
	record    []byte
}

type laneRecorder struct {
	heads   []logWriter
	moments []moment
	// dropped counts for each head, and kept is what the grid last recorded.
	dropped, kept []int
}

// NewRecorder returns a Recorder with no steps.
func NewRecorder(plan experiment.Plan) *Recorder {
	r := &Recorder{
		shape: shape{layers: plan.Layers, kvHeads: plan.KVHeads, lanes: len(plan.Lanes)},
		parts: map[string][]byte{seriesPart: nil},
	}
	heads := plan.Layers * plan.KVHeads
	for lane := range plan.Lanes {
		r.parts[ledgerPart(lane)] = nil
		r.lanes = append(r.lanes, laneRecorder{heads: make([]logWriter, heads), dropped: make([]int, heads), kept: make([]int, heads)})
	}
	return r
}

// Add records the next step, which must have a Trace.
func (r *Recorder) Add(step experiment.Step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.record = appendStep(r.record[:0], step, false)
	r.flush(seriesPart)
	r.record = appendStep(r.record[:0], step, true)
	r.flush(stepsPart(r.shape.steps))
	for lane := range r.lanes {
		r.addLane(lane, step.Lanes[lane], step.Trace.Lanes[lane])
	}
	r.attention.add(r.shape.steps, step.Trace.Attention)
	r.record = appendFocus(r.record[:0], step.Trace.Attention)
	r.flush(focusPart(r.shape.steps))
	r.shape.positions = max(r.shape.positions, len(step.Trace.Attention))
	r.shape.steps++
}

func (r *Recorder) flush(part string) { r.parts[part] = appendRecord(r.parts[part], r.record) }

func (r *Recorder) addLane(lane int, now experiment.LaneStep, trace experiment.LaneTrace) {
	l, step := &r.lanes[lane], r.shape.steps
	before := 0
	if step > 0 {
		before = l.moments[step-1].length
	}
	m := moment{born: before, length: before}
	if now.Token >= 0 {
		m.length = now.Position
	}
	if trace.Fed != nil {
		m.born = min(m.born, trace.FedAt)
		r.turns = append(r.turns, protocol.Turn{Lane: lane, Step: step, At: trace.FedAt + trace.Repeated, Pieces: trace.Fed[trace.Repeated:]})
	}
	m.born = min(m.born, m.length)
	l.moments, r.shape.positions = append(l.moments, m), max(r.shape.positions, m.length)
	for h := range l.heads {
		l.heads[h].addCut(step, trace.Cut)
		l.dropped[h] += trace.Cut[1] - trace.Cut[0]
	}
	gone := departures(trace)
	for h, positions := range gone {
		l.heads[h].add(step, positions)
		l.dropped[h] += len(positions)
	}
	if m.born < before {
		l.recount()
	}
	r.parts[ledgerPart(lane)] = r.tally.appendStep(r.parts[ledgerPart(lane)], m, gone, trace.Cut)

	if step%chunkSteps == 0 {
		clear(l.kept)
	}
	r.record = r.record[:0]
	for h, dropped := range l.dropped {
		r.record, l.kept[h] = appendInt(r.record, m.length-dropped-l.kept[h]), m.length-dropped
	}
	for _, lost := range trace.Lost {
		r.record = binary.LittleEndian.AppendUint16(r.record, narrow(lost))
	}
	r.flush(gridPart(lane, step))
}

// departures lists what left each head at a step, by eviction or through a window.
// Plan.Windows tells a reader which it was.
func departures(trace experiment.LaneTrace) [][]int32 {
	if trace.Expired == nil {
		return trace.Evicted
	}
	gone := make([][]int32, len(trace.Expired))
	for h := range gone {
		gone[h] = slices.Clone(trace.Expired[h])
		if trace.Evicted != nil {
			gone[h] = append(gone[h], trace.Evicted[h]...)
		}
		slices.Sort(gone[h])
	}
	return gone
}

// recount forgets the evictions of entries that later turns have replaced.
func (l *laneRecorder) recount() {
	// An eviction at a step still counts if it lies below all later births.
	limits := make([]int, len(l.moments))
	limit := l.moments[len(l.moments)-1].length
	for step, m := range slices.Backward(l.moments) {
		limits[step], limit = limit, min(limit, m.born)
	}
	var positions []int32
	for h := range l.heads {
		l.dropped[h] = 0
		for log := newLogReader(l.heads[h].data); log.step < len(limits); {
			limit := limits[log.step]
			positions = log.at(log.step, positions[:0])
			for _, p := range positions {
				if int(p) < limit {
					l.dropped[h]++
				}
			}
		}
	}
}

// Describe sets the fields of a run that come from its steps.
func (r *Recorder) Describe(run *protocol.Run) {
	r.mu.Lock()
	defer r.mu.Unlock()
	run.Steps, run.Turns, run.LedgerBytes = r.shape.steps, slices.Clip(r.turns), 0
	for lane := range r.lanes {
		run.LedgerBytes += int64(len(r.parts[ledgerPart(lane)]))
	}
}

// Part implements Parts.
func (r *Recorder) Part(name string) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if data, ok := r.parts[name]; ok {
		return slices.Clip(data), nil
	}
	switch name {
	case shapePart:
		return r.shape.encode(), nil
	case attentionPart(protocol.All, protocol.All):
		return r.attention.encode(), nil
	}
	for lane, l := range r.lanes {
		for layer := range r.shape.layers {
			if name == headsPart(lane, layer) {
				var data []byte
				for _, head := range l.heads[layer*r.shape.kvHeads:][:r.shape.kvHeads] {
					data = appendRecord(data, head.data)
				}
				return data, nil
			}
		}
	}
	return nil, ErrNotStored
}

// Names implements Parts.
func (r *Recorder) Names() ([]string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	names := append(slices.Sorted(maps.Keys(r.parts)), shapePart, attentionPart(protocol.All, protocol.All))
	for lane := range r.lanes {
		for layer := range r.shape.layers {
			names = append(names, headsPart(lane, layer))
		}
	}
	return names, nil
}

// Replay takes the steps of a replay under a Watch.
type Replay struct {
	life      protocol.Life
	attention attentionMap
}

// NewReplay checks that the recording has what a Watch names.
func (r *Recording) NewReplay(w experiment.Watch) (*Replay, error) {
	s, err := readShape(r.Parts)
	if err != nil {
		return nil, err
	}
	if w.Position < -1 || w.Position >= s.positions {
		return nil, experiment.Invalidf("position %d was never in the cache; give 0 to %d, or -1 for none", w.Position, s.positions-1)
	}
	replay := &Replay{life: protocol.Life{Watch: w, Lanes: [][]*experiment.Watched{}}}
	if w.Position >= 0 {
		replay.life.Lanes = make([][]*experiment.Watched, s.lanes)
	}
	_, err = s.choose(w.Layer, w.Head)
	return replay, err
}

// Add takes the next step, which must have a Trace.
func (p *Replay) Add(step experiment.Step) {
	p.attention.add(step.Step, step.Trace.Attention)
	for lane := range p.life.Lanes {
		p.life.Lanes[lane] = append(p.life.Lanes[lane], step.Trace.Lanes[lane].Watched)
	}
}

// Parts returns what the replay adds to its recording.
func (p *Replay) Parts() (Parts, error) {
	life, err := json.Marshal(p.life)
	w := p.life.Watch
	return Map{lifePart(w): life, attentionPart(w.Layer, w.Head): p.attention.encode()}, err
}

// Life returns the life that a replay has stored, or ErrNotStored.
func (r *Recording) Life(w experiment.Watch) (*protocol.Life, error) {
	data, err := r.Parts.Part(lifePart(w))
	if err != nil {
		return nil, err
	}
	var life protocol.Life
	return &life, json.Unmarshal(data, &life)
}

// Map is Parts in memory.
type Map map[string][]byte

// Names implements Parts.
func (m Map) Names() ([]string, error) { return slices.Sorted(maps.Keys(m)), nil }

// Part implements Parts.
func (m Map) Part(name string) ([]byte, error) {
	if data, ok := m[name]; ok {
		return data, nil
	}
	return nil, ErrNotStored
}
