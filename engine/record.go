package engine

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strings"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/cache"
)

// record is what a lane has done so far.
type record struct {
	// result is complete once it has a Stop.
	result experiment.LaneResult
	// turn is the reply at hand. frame and trace are the step at hand.
	turn  experiment.TurnResult
	frame experiment.LaneStep
	trace experiment.LaneTrace

	// exposed is set once the policy has had a chance to change the cache, and affected once it has.
	exposed, affected bool
	// The sums are over steps.
	bytesSum, signalBytesSum int64
	// readBytesSum is over the decode passes of a sparse lane, which decoded counts.
	readBytesSum, decoded int64
}

// turnSeparator stands between the replies in the text of a conversation.
const turnSeparator = "\n\n"

func (r *record) beginTurn(promptTokens int) {
	r.turn = experiment.TurnResult{Step: len(r.result.Tokens), PromptTokens: promptTokens}
}

// notePass measures the lane when its cache has just grown for a segment.
func (r *record) notePass(l *lane, segment backend.Segment) {
	c := l.branch.cache
	if l.Sparse && segment.Step > 0 {
		r.affected = r.affected || segment.Sparse.Pages > 0
		r.readBytesSum += l.ReadBytes(c)
		r.decoded++
		r.result.MeanReadBytes = r.readBytesSum / r.decoded
	}
	r.frame.PeakBytes = max(r.frame.PeakBytes, c.Bytes())
	r.result.PeakSignalBytes = max(r.result.PeakSignalBytes, l.SignalBytes(c.Entries()))
}

func (r *record) addEvicted(entries int) {
	r.affected = true
	r.result.Evicted += entries
}

// addToken notes the token that a branch has chosen. It comes before the step's last eviction.
func (r *record) addToken(b *branch) {
	step := len(r.result.Tokens)
	if r.affected && r.result.FirstAffected == nil {
		r.result.FirstAffected = new(step)
	}
	if r.exposed && r.result.FirstExposed == nil {
		r.result.FirstExposed = new(step)
	}
	r.result.Tokens = append(r.result.Tokens, int(b.output.Token))
	r.result.Logprobs = append(r.result.Logprobs, b.output.Logprob)
	r.frame.Token, r.frame.Logprob = int(b.output.Token), b.output.Logprob
	r.frame.Position, r.frame.Turn = b.fed, b.turn.number
}

// endStep notes the text that the step adds, and the lane's size after its evictions.
func (r *record) endStep(l *lane, text string) {
	b, f := l.branch, &r.frame
	f.Text = text
	f.Entries, f.Evicted, f.Bytes = b.cache.Entries(), r.result.Evicted, b.cache.Bytes()
	f.SignalBytes = l.SignalBytes(f.Entries)
	r.result.PeakBytes = max(r.result.PeakBytes, f.PeakBytes)
	r.result.FinalBytes = f.Bytes
	r.bytesSum += f.Bytes
	r.signalBytesSum += f.SignalBytes
	if b.reply.stop != "" {
		r.endTurn(b)
	}
}

func (r *record) endTurn(b *branch) {
	r.turn.Text, r.turn.Stop = string(b.reply.text), b.reply.stop
	r.result.ThinkingTokens += b.reply.thinkingTokens()
	r.result.ThinkingCut = r.result.ThinkingCut || b.reply.thinking.cut
	if start, loops := b.reply.loopStart(); loops {
		r.turn.Loops = true
		if r.result.LoopAt == nil {
			r.result.LoopAt = new(r.turn.Step + start)
		}
	}
	r.result.Turns = append(r.result.Turns, r.turn)
	if !b.turn.chat.last() {
		r.frame.Text += turnSeparator
	}
}

// end completes the record after the last reply.
func (r *record) end(l *lane) {
	result := &r.result
	steps := int64(max(1, len(result.Tokens))) // a shadow may end at the step that forked it
	result.Stop = r.turn.Stop
	if result.Stop == experiment.StopLogged {
		result.Stop = experiment.StopEOS
	}
	replies := make([]string, len(result.Turns))
	for i, turn := range result.Turns {
		replies[i] = turn.Text
	}
	result.Text = strings.Join(replies, turnSeparator)
	result.OverBudget = l.OverBudget
	result.MeanBytes, result.MeanSignalBytes = r.bytesSum/steps, r.signalBytesSum/steps
	result.KeptDigest = keptDigest(l.branch.cache)
	r.frame.Last = true
}

// keptDigest is a hash of the positions that each head holds.
func keptDigest(c *cache.Cache) string {
	hash := sha256.New()
	var row []byte
	for head := range c.Heads {
		row = binary.LittleEndian.AppendUint32(row[:0], uint32(len(c.Sorted(head))))
		for _, p := range c.Sorted(head) {
			row = binary.LittleEndian.AppendUint32(row, uint32(p))
		}
		hash.Write(row)
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

// keptLister adds to each lane's result the positions that it holds at its end.
type keptLister struct {
	inattentive
	kvHeads int
}

func (k keptLister) ending(b *branch) error {
	for _, l := range b.lanes {
		kept := make([][][]int32, len(b.cache.Heads)/k.kvHeads)
		for head := range b.cache.Heads {
			layer := head / k.kvHeads
			kept[layer] = append(kept[layer], append([]int32{}, b.cache.Sorted(head)...))
		}
		l.record.result.Kept = kept
	}
	return nil
}
