package engine

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/evict"
	"kvlab/engine/internal/text"
)

// lane is one policy's run, and its record.
type lane struct {
	*evict.Lane
	index  int
	branch *branch
	// extra is what the run needs of the cache, beyond the policy's own signals.
	extra  backend.Signals
	script LaneScript
	// measures is the lane that this one's comparison with the full cache counts
	// for: itself at first, nil once it has diverged, and the original for a shadow.
	measures *lane

	result experiment.LaneResult
	stream text.Stream
	text   strings.Builder
	// turnText is where the present reply starts in text.
	turnText int
	// affected is set once the cache differs from the full one.
	affected bool
	// exposed is set once the policy has had a chance to act.
	exposed bool

	// The step at hand.
	frame experiment.LaneStep
	trace experiment.LaneTrace

	bytesSum, signalSum int64
	shadowSum           experiment.ShadowMeans
	shadowSteps         int
}

// clone returns a lane with the same policy state and an empty record.
func (l *lane) clone() *lane { return &lane{Lane: l.Clone(), index: l.index} }

func (l *lane) signals() backend.Signals { return evict.Union(l.Signals(), l.extra) }

// measure notes the lane's size at a high point.
func (l *lane) measure() {
	c := l.branch.cache
	l.frame.PeakBytes = max(l.frame.PeakBytes, c.Bytes())
	l.result.PeakSignalBytes = max(l.result.PeakSignalBytes, l.SignalBytes(c.Entries()))
}

// noteEvicted counts entries that are about to go, given as indices by position.
func (l *lane) noteEvicted(drop [][]int32, traced bool) {
	l.affected = true
	for head, gone := range drop {
		l.result.Evicted += len(gone)
		for _, i := range gone {
			if traced {
				l.traceEvicted(head, l.branch.cache.Sorted(head)[i])
			}
		}
	}
}

func (l *lane) traceEvicted(head int, position int32) {
	if l.trace.Evicted == nil {
		l.trace.Evicted = make([][]int32, len(l.branch.cache.Heads))
	}
	l.trace.Evicted[head] = append(l.trace.Evicted[head], position)
}

// say records the lane's token. It comes before the step's last eviction.
func (l *lane) say(m *Model, out *backend.Output) {
	if l.affected && l.result.FirstAffected == nil {
		l.result.FirstAffected = new(len(l.result.Tokens))
	}
	if (l.exposed || l.Truncate > 0) && l.result.FirstExposed == nil {
		l.result.FirstExposed = new(len(l.result.Tokens))
	}
	l.result.Tokens, l.result.Logprobs = append(l.result.Tokens, int(out.Token)), append(l.result.Logprobs, out.Logprob)
	l.frame.Token, l.frame.Logprob, l.frame.Position, l.frame.Turn = int(out.Token), out.Logprob, l.branch.fed, l.branch.turn
	if m.tokenizer != nil {
		l.write(l.stream.Add(out.Token))
	}
}

func (l *lane) write(piece string) {
	l.frame.Text += piece
	l.text.WriteString(piece)
}

// settle records the lane's size after the step's evictions.
func (l *lane) settle() {
	c, f := l.branch.cache, &l.frame
	f.Entries, f.Evicted, f.Bytes = c.Entries(), l.result.Evicted, c.Bytes()
	f.SignalBytes = l.SignalBytes(f.Entries)
	l.result.PeakBytes, l.result.FinalBytes = max(l.result.PeakBytes, f.PeakBytes), f.Bytes
	l.bytesSum, l.signalSum = l.bytesSum+f.Bytes, l.signalSum+f.SignalBytes
	for _, gone := range l.trace.Evicted {
		slices.Sort(gone)
	}
}

// endTurn closes a reply. In a conversation, a blank line separates it from the next.
func (l *lane) endTurn(m *Model, stop string, last bool) {
	if m.tokenizer != nil {
		l.write(l.stream.Flush())
	}
	if turns := l.result.Turns; len(turns) > 0 {
		turns[len(turns)-1].Text, turns[len(turns)-1].Stop = l.text.String()[l.turnText:], stop
	}
	if !last {
		l.write("\n\n")
	}
	l.turnText = l.text.Len()
}

// end completes the record.
func (l *lane) end(m *Model, stop string, kept bool) {
	r, steps := &l.result, int64(len(l.result.Tokens))
	if r.Stop = stop; stop == stopLogged {
		r.Stop = stopEOS
	}
	r.Text, r.OverBudget, r.MeanBytes, r.MeanSignalBytes = l.text.String(), l.OverBudget, l.bytesSum/steps, l.signalSum/steps
	l.frame.Last = true
	if start, loops := experiment.LoopStart(r.Tokens); loops {
		r.LoopAt = &start
	}

	hash, c := sha256.New(), l.branch.cache
	var row []byte
	for head := range c.Heads {
		row = binary.LittleEndian.AppendUint32(row[:0], uint32(len(c.Sorted(head))))
		for _, p := range c.Sorted(head) {
			row = binary.LittleEndian.AppendUint32(row, uint32(p))
		}
		hash.Write(row)
		if kept && head%m.config.KVHeads == 0 {
			r.Kept = append(r.Kept, nil)
		}
		if kept {
			r.Kept[len(r.Kept)-1] = append(r.Kept[len(r.Kept)-1], append([]int32{}, c.Sorted(head)...))
		}
	}
	r.KeptDigest = hex.EncodeToString(hash.Sum(nil)[:8])
}

// report is the lane's result. A shadow may add to it after the lane has ended.
func (l *lane) report() experiment.LaneResult {
	r := l.result
	if n := float64(l.shadowSteps); n > 0 {
		r.Shadow = &experiment.ShadowMeans{KL: l.shadowSum.KL / n, Agreement: l.shadowSum.Agreement / n, Lost: l.shadowSum.Lost / n}
	}
	return r
}

func (m *Model) choices(out *backend.Output) []experiment.Choice {
	choices := make([]experiment.Choice, 0, len(out.Top))
	for _, c := range out.Top[:min(len(out.Top), m.config.Vocab)] {
		choices = append(choices, experiment.Choice{Token: int(c.Token), Text: m.pieces([]int32{c.Token})[0], Logprob: c.Logprob})
	}
	return choices
}
