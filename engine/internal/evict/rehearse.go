package evict

import (
	"fmt"
	"math"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
	"kvlab/engine/internal/resolve"
	"kvlab/engine/policy"
)

// rehearsedAtOnce is how many tokens of a rehearsal one pass takes, and so how many queries are kept.
const rehearsedAtOnce = 256

// rehearse fills the stage's peaks, unless it has no need of them or has them.
func (l *Lane) rehearse(s *stage, v *View) error {
	if s.Rehearse == nil || s.peaks != nil {
		return nil
	}
	transcript := s.Script
	transcript.Tokens = make([]int32, v.rotary(v.Fed))
	for i := range transcript.Tokens {
		transcript.Tokens[i] = v.Token(v.positionOf(i))
	}
	transcript.Opening = min(transcript.Opening, len(transcript.Tokens))
	if v.Cut[0] < v.Cut[1] {
		transcript.Opening = min(transcript.Opening, v.Cut[0])
	}
	s.peaks = make([][]float32, l.heads())
	for head := range s.peaks {
		s.peaks[head] = make([]float32, len(v.Cache.Heads[head].Positions))
	}
	for _, r := range s.Rehearse(transcript) {
		// The batch that this pass joins would fail with it.
		if slices.ContainsFunc(r.Tokens, func(token int32) bool { return token < 0 || int(token) >= l.Env.Config.Vocab }) {
			return fmt.Errorf("policy %s rehearses a token outside the vocabulary of %d", l.Label, l.Env.Config.Vocab)
		}
		if err := l.perform(s, v, r); err != nil {
			return err
		}
	}
	return nil
}

// perform feeds one rehearsal to a copy of the cache.
func (l *Lane) perform(s *stage, v *View, r policy.Rehearsal) error {
	copied, err := v.Cache.Fork(v.Cache.Type, backend.Signals{Queries: min(len(r.Tokens), rehearsedAtOnce)})
	if err != nil {
		return err
	}
	defer copied.Release()
	if v.Fed < v.Cut[1] {
		copied.Cut = [2]int32{} // the rehearsal does not jump over what is yet to be cut
	}
	ranges := [][2]int32{{int32(v.Fed), math.MaxInt32}}
	for _, span := range r.Spans {
		ranges = append(ranges, [2]int32{v.positionOf(span[0]), v.positionOf(span[1])})
	}
	question := backend.Peaks{Spans: resolve.Merge(ranges...)}
	done := 0
	for tokens := range slices.Chunk(r.Tokens, rehearsedAtOnce) {
		if err := copied.Append(v.Fed+done, len(tokens)); err != nil {
			return err
		}
		if err := v.Forward(copied, backend.Segment{Cache: &copied.Cache, Tokens: tokens, Rotary: v.rotary(v.Fed) + done}); err != nil {
			return err
		}
		question.Positions = question.Positions[:0]
		for range tokens {
			question.Positions = append(question.Positions, int32(v.Fed+done))
			done++
		}
		if err := l.raisePeaks(s, copied, question); err != nil {
			return err
		}
	}
	return nil
}

// raisePeaks takes in one pass of a rehearsal. The copy has the lane's entries in their own slots.
func (l *Lane) raisePeaks(s *stage, copied *cache.Cache, question backend.Peaks) error {
	found := make([][]float32, l.Env.Config.KVHeads)
	for _, layer := range s.Layers {
		first := layer * len(found)
		for k := range found {
			n := len(copied.Heads[first+k].Positions)
			found[k] = slices.Grow(found[k][:0], n)[:n]
		}
		err := copied.OnDevice(func(device backend.Model) error {
			return device.(backend.PeakReader).ReadPeaks(&copied.Cache, layer, question, found)
		})
		if err != nil {
			return err
		}
		for k, peaks := range s.peaks[first:][:len(found)] {
			for slot := range peaks {
				peaks[slot] = max(peaks[slot], found[k][slot])
			}
		}
	}
	return nil
}
