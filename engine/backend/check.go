package backend

import (
	"errors"
	"fmt"
)

// CheckSegments refuses a call of Forward that would read or write out of bounds.
// A back end calls it before it changes anything.
func (c *Config) CheckSegments(segments []Segment) error {
	for i := range segments {
		err := c.checkSegment(&segments[i])
		if err == nil && segments[i].Predict != nil {
			err = c.checkPredict(&segments[i], segments)
		}
		if err != nil {
			return fmt.Errorf("segment %d: %w", i, err)
		}
	}
	return nil
}

func (c *Config) checkSegment(s *Segment) error {
	if len(s.Tokens) == 0 || s.Step != 0 && len(s.Tokens) > 1 {
		return fmt.Errorf("%d tokens at step %d", len(s.Tokens), s.Step)
	}
	for _, token := range s.Tokens {
		if token < 0 || int(token) >= c.Vocab {
			return fmt.Errorf("token %d is outside the vocabulary of %d", token, c.Vocab)
		}
	}
	if len(s.Cache.Heads) != c.Layers*c.KVHeads {
		return fmt.Errorf("the cache has %d heads, and the model %d", len(s.Cache.Heads), c.Layers*c.KVHeads)
	}
	for i := range s.Cache.Heads {
		h := &s.Cache.Heads[i]
		if len(h.Positions) < len(s.Tokens) || len(h.Positions) > len(h.Pages)*PageSize {
			return errors.New("a head has no room for the tokens")
		}
	}
	return nil
}

func (c *Config) checkPredict(s *Segment, all []Segment) error {
	p := s.Predict
	if int(p.Force) >= c.Vocab {
		return fmt.Errorf("forced token %d is outside the vocabulary of %d", p.Force, c.Vocab)
	}
	if p.Against >= len(all) || p.Against >= 0 && (all[p.Against].Predict == nil || !all[p.Against].Cache.Signals.Last) {
		return fmt.Errorf("segment %d, to compare with, must predict and keep the last attention", p.Against)
	}
	if !p.Attention {
		return nil
	}
	for _, h := range s.Cache.Heads {
		if !s.Cache.Signals.Last || len(h.Positions) != len(s.Cache.Heads[0].Positions) {
			return errors.New("mean attention needs the last attention and heads of one length")
		}
	}
	return nil
}
