package recording

import (
	"slices"

	"kvlab/server/protocol"
)

// Ledger knows, for some heads of a lane, how many dropped each position at each
// step. It is not safe for concurrent use.
type Ledger struct {
	heads     int
	moments   []moment
	drops     []drop
	positions int
	// cut counts the positions of the ranges so far, which bounds what damaged data can ask for.
	cut int

	// dropped counts by position, over the first applied steps.
	dropped []int32
	applied int
}

// moment is one step of a lane's cache. Positions from born up to length are new,
// even if a later turn has put them in place of others.
type moment struct {
	born, length int
	end          int // of the step's drops
}

type drop struct{ position, heads int32 }

// NewLedger returns an empty ledger of so many heads.
func NewLedger(heads int) *Ledger { return &Ledger{heads: heads} }

// Append adds the next steps: a piece from a step frame, or all of protocol.ViewLedger.
func (l *Ledger) Append(data []byte) error { return l.appendWithin(data, 0, maxPositions) }

// appendWithin keeps only the drops of a range of positions, which is all that a tile of it reads.
func (l *Ledger) appendWithin(data []byte, from, to int) error {
	if from == 0 && to >= len(data) {
		l.drops = slices.Grow(l.drops, len(data)/2)
	}
	for records := (decoder{data: data}); records.more(); {
		d := decoder{data: records.record()}
		m := moment{length: d.below(maxPositions)}
		m.born = m.length - d.below(m.length+1)
		for position := 0; position < to && d.more(); {
			position += d.below(m.length - position)
			heads, end := d.below(l.heads+1), position+1
			if heads == 0 { // a range that every head cut, whose length follows
				heads, end = l.heads, position+d.below(min(m.length-position+1, maxPositions-l.cut))
				l.cut += end - position
			}
			for p := max(position, from); p < min(end, to); p++ {
				l.drops = append(l.drops, drop{int32(p), int32(heads)})
			}
		}
		if d.err != nil {
			l.drops = l.drops[:l.start(len(l.moments))]
			return d.err
		}
		m.end = len(l.drops)
		l.moments, l.positions = append(l.moments, m), max(l.positions, m.length)
	}
	return nil
}

func (l *Ledger) start(step int) int {
	if step == 0 {
		return 0
	}
	return l.moments[step-1].end
}

// Steps counts the steps so far. The other methods take any step below it.
func (l *Ledger) Steps() int { return len(l.moments) }

// Length is the number of positions that have been fed by the end of a step.
func (l *Ledger) Length(step int) int { return l.moments[step].length }

// Dropped says whether anything left in a step.
func (l *Ledger) Dropped(step int) bool { return l.start(step) < l.moments[step].end }

// Held returns the share of the heads that hold each position after a step. It is
// quickest for a step near the one before.
func (l *Ledger) Held(step int) []float32 {
	l.seek(step)
	held := make([]float32, l.Length(step))
	for p := range held {
		held[p] = l.share(float32(l.dropped[p]))
	}
	return held
}

func (l *Ledger) share(dropped float32) float32 { return 1 - dropped/float32(l.heads) }

func (l *Ledger) seek(step int) {
	l.dropped = append(l.dropped, make([]int32, l.positions-len(l.dropped))...)
	// Going back undoes steps where that is shorter, as far as no turn has cleared their counts.
	for 2*step >= l.applied && step+1 < l.applied && l.moments[l.applied-1].born == l.moments[l.applied-2].length {
		l.applied--
		for _, d := range l.drops[l.start(l.applied):l.moments[l.applied].end] {
			l.dropped[d.position] -= d.heads
		}
	}
	if step+1 < l.applied {
		clear(l.dropped)
		l.applied = 0
	}
	for ; l.applied <= step; l.applied++ {
		m := l.moments[l.applied]
		clear(l.dropped[m.born:m.length])
		for _, d := range l.drops[l.start(l.applied):m.end] {
			l.dropped[d.position] += d.heads
		}
	}
}

// Retention computes protocol.ViewRetention. It does not read the view's choice of heads.
func (l *Ledger) Retention(v protocol.View) (*protocol.Tile, error) {
	t, err := pooledTile(v, l.positions, l.Steps())
	if err != nil || len(t.Values) == 0 {
		return t, err
	}
	for row := range t.Height {
		cells := t.Values[row*t.Width:][:t.Width]
		first, end := cellStart(row, t.Height, t.Y0, t.Y1), cellStart(row+1, t.Height, t.Y0, t.Y1)
		if v.Mean {
			l.pool(t, cells, end-1, 0, l.mean)
			continue
		}
		// A share never rises, so its most is at the row's first step or at its birth.
		l.pool(t, cells, first, 0, l.most)
		for step := first + 1; step < end; step++ {
			l.pool(t, cells, step, l.moments[step].born, l.most)
		}
	}
	return t, nil
}

// pool raises a row's cells to the value of their positions from one on, after a step.
func (l *Ledger) pool(t *protocol.Tile, cells []float32, step, from int, value func([]int32) float32) {
	l.seek(step)
	to := min(t.X1, l.Length(step))
	for from = max(from, t.X0); from < to; {
		column := (from - t.X0) * t.Width / (t.X1 - t.X0)
		end := min(to, cellStart(column+1, t.Width, t.X0, t.X1))
		if v := value(l.dropped[from:end]); !(cells[column] >= v) {
			cells[column] = v
		}
		from = end
	}
}

func (l *Ledger) most(dropped []int32) float32 { return l.share(float32(slices.Min(dropped))) }

func (l *Ledger) mean(dropped []int32) float32 {
	sum := 0
	for _, n := range dropped {
		sum += int(n)
	}
	return l.share(float32(sum) / float32(len(dropped)))
}

// tally merges the heads' evictions of one step into a ledger's record.
type tally struct {
	counts  []int32
	touched []int32
	record  []byte
}

func (t *tally) appendStep(ledger []byte, m moment, evicted [][]int32, cut [2]int) []byte {
	t.counts = append(t.counts, make([]int32, max(0, m.length-len(t.counts)))...)
	t.touched = t.touched[:0]
	for _, positions := range evicted {
		for _, p := range positions {
			if int(p) >= m.length {
				continue // a later turn has cut it off in this same step
			}
			t.counts[p]++
			if t.counts[p] == 1 {
				t.touched = append(t.touched, p)
			}
		}
	}
	if cut[0] < cut[1] {
		t.touched = append(t.touched, int32(cut[0]))
	}
	slices.Sort(t.touched)
	t.record = appendUints(t.record[:0], m.length, m.length-m.born)
	previous := int32(0)
	for _, p := range t.touched {
		t.record = appendUints(t.record, int(p-previous), int(t.counts[p]))
		if t.counts[p] == 0 { // no head held the start of the cut, so none evicted it
			t.record = appendUints(t.record, cut[1]-cut[0])
		}
		previous, t.counts[p] = p, 0
	}
	return appendRecord(ledger, t.record)
}

// moments reads a lane's ledger without its drops.
func (r *Recording) moments(lane int) ([]moment, error) {
	data, err := r.Parts.Part(ledgerPart(lane))
	var moments []moment
	for records := (decoder{data: data}); records.more() && err == nil; {
		d := decoder{data: records.record()}
		length := d.below(maxPositions)
		moments, err = append(moments, moment{born: length - d.below(length+1), length: length}), d.err
	}
	return moments, err
}

func (r *Recording) ledger(s shape, lane int, heads []int) ([]byte, error) {
	if len(heads) == s.layers*s.kvHeads {
		return r.Parts.Part(ledgerPart(lane))
	}
	// The moments are read first: in a run that goes on, the logs then cover them all.
	moments, err := r.moments(lane)
	if err != nil {
		return nil, err
	}
	logs, err := r.headLogs(s, lane, heads)
	if err != nil {
		return nil, err
	}
	var ledger []byte
	var t tally
	evicted := make([][]int32, len(logs))
	for step, m := range moments {
		for h := range logs {
			evicted[h] = logs[h].at(step, evicted[h][:0])
			if logs[h].err != nil {
				return nil, logs[h].err
			}
		}
		ledger = t.appendStep(ledger, m, evicted, [2]int{})
	}
	return ledger, nil
}

func (r *Recording) retention(s shape, v protocol.View, heads []int) (*protocol.Tile, error) {
	data, err := r.ledger(s, v.Lane, heads)
	if err != nil {
		return nil, err
	}
	l := NewLedger(len(heads))
	from, to := clamp(v.From, v.To, maxPositions)
	if err := l.appendWithin(data, from, to); err != nil {
		return nil, err
	}
	return l.Retention(v)
}
