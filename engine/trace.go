package engine

import (
	"cmp"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/evict"
)

// tracer collects the detail of each step: what each lane evicted and was fed, where the
// full lane attended, and what became of a watched position.
type tracer struct {
	inattentive
	model *Model
	lanes []*lane
	// full and watch may be nil.
	full  *lane
	watch *experiment.Watch
	// attention is that of the step at hand, for experiment.Trace.
	attention []float32
	// cutsApart is that of RunOptions.
	cutsApart bool
}

func newTracer(m *Model, lanes []*lane, full *lane, o RunOptions) *tracer {
	for _, l := range lanes {
		l.keep(backend.Signals{Last: l == full || o.Watch != nil})
	}
	return &tracer{model: m, lanes: lanes, full: full, watch: o.Watch, cutsApart: o.CutsApart}
}

func (t *tracer) turnBegan(l *lane, move turnMove) {
	if l.index == unlisted {
		return
	}
	trace, turn, cut := &l.record.trace, l.branch.turn, move.cut
	if turn.number > 0 {
		trace.Fed, trace.FedAt = t.model.pieces(turn.prompt.IDs[move.fresh:]), move.fresh
		trace.Repeated = move.shared - move.fresh
	}
	if cut[0] == cut[1] {
		return
	}
	if t.cutsApart {
		trace.Cut = cut
		return
	}
	gone := make([]int32, cut[1]-cut[0])
	for i := range gone {
		gone[i] = int32(cut[0] + i)
	}
	// The heads share the list until one of them adds to it.
	trace.Evicted = slices.Repeat([][]int32{gone}, t.model.heads())
}

// deviceAverages reports whether the attention is the back end's mean by slot, over all heads.
func (t *tracer) deviceAverages() bool { return t.watch == nil && !t.model.config.Windowed() }

func (t *tracer) predicting(_ *lockstep, b *branch) {
	b.predict.Attention = t.deviceAverages() && slices.Contains(b.lanes, t.full)
}

func (t *tracer) predicted(*lockstep) (err error) {
	switch {
	case t.full == nil || t.full.branch == nil:
		t.attention = nil
	case t.deviceAverages():
		t.attention = slices.Clone(t.full.branch.output.Attention)
	default:
		t.attention, err = t.watchedAttention(t.full.branch)
	}
	return err
}

// watchedAttention is a branch's newest attention by position, as a mean over the watched heads.
func (t *tracer) watchedAttention(b *branch) ([]float32, error) {
	last, err := b.cache.ReadAll(backend.Last)
	if err != nil {
		return nil, err
	}
	kvHeads, watch := t.model.config.KVHeads, cmp.Or(t.watch, &experiment.Watch{Layer: -1, Head: -1})
	mean, heads := make([]float32, b.fed), float32(0)
	for head, row := range last {
		if watch.Layer >= 0 && head/kvHeads != watch.Layer || watch.Head >= 0 && head%kvHeads != watch.Head {
			continue
		}
		heads++
		for slot, attention := range row {
			mean[b.cache.Heads[head].Positions[slot]] += attention
		}
	}
	for p := range mean {
		mean[p] /= heads
	}
	return mean, nil
}

func (t *tracer) expiring(b *branch, positions [][]int32) error {
	for _, l := range b.lanes {
		trace := &l.record.trace
		if l.index == unlisted {
			continue
		}
		if trace.Expired == nil {
			trace.Expired = make([][]int32, len(positions))
		}
		for head, gone := range positions {
			trace.Expired[head] = append(trace.Expired[head], gone...)
		}
	}
	return nil
}

func (t *tracer) deciding(l *lane, v *evict.View) error {
	if t.watch == nil || t.watch.Position < 0 || l.index == unlisted {
		return nil
	}
	seen, err := l.Watch(v, *t.watch)
	// A step may have several passes, and one that scored the position tells most.
	if seen != nil && (seen.Scored || l.record.trace.Watched == nil) {
		l.record.trace.Watched = seen
	}
	return err
}

func (t *tracer) dropping(l *lane, drop [][]int32) {
	if l.index == unlisted {
		return
	}
	trace := &l.record.trace
	if trace.Evicted == nil {
		trace.Evicted = make([][]int32, len(drop))
	}
	for head, entries := range drop {
		held := l.branch.cache.Sorted(head)
		for _, i := range entries {
			trace.Evicted[head] = append(trace.Evicted[head], held[i])
		}
	}
}

func (t *tracer) evicted(*lockstep) error {
	for _, l := range t.lanes {
		for _, positions := range l.record.trace.Evicted {
			slices.Sort(positions)
		}
	}
	return nil
}
