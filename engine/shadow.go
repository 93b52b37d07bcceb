package engine

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/policy/column"
)

// shadows compares each lane with the full lane, on the full lane's text. When a lane's
// own text departs from that, a copy of it, its shadow, goes on with the full lane's tokens.
type shadows struct {
	inattentive
	full        *lane
	comparisons []*comparison
	// byHead asks for each head's lost attention in the trace.
	byHead bool
}

// comparison is one lane's account.
type comparison struct {
	lane *lane
	// measured is the lane itself until it diverges, and then its shadow.
	measured *lane
	sum      experiment.ShadowMeans
	steps    float64
}

func newShadows(lanes []*lane, full *lane, byHead bool) *shadows {
	full.keep(backend.Signals{Last: true})
	o := &shadows{full: full, byHead: byHead}
	for _, l := range lanes {
		o.comparisons = append(o.comparisons, &comparison{lane: l, measured: l})
	}
	return o
}

func (o *shadows) predicting(s *lockstep, b *branch) {
	measured := slices.ContainsFunc(o.comparisons, func(c *comparison) bool { return c.measured.branch == b })
	if measured && b != o.full.branch {
		b.predict.Against = slices.Index(s.branches, o.full.branch)
	}
}

func (o *shadows) predicted(s *lockstep) error {
	full := o.full.branch
	for _, c := range o.comparisons {
		b := c.measured.branch
		if full == nil || b == nil {
			continue
		}
		if err := addLostInWindows(b, full, &s.job.model.config); err != nil {
			return err
		}
		c.add(o.compare(b, &c.lane.record.trace))
		if c.measured != c.lane || b.output.Token == full.output.Token {
			continue
		}
		diagnosis, err := s.diagnose(b, full)
		if err != nil {
			return err
		}
		c.lane.record.result.Diagnosis = diagnosis
	}
	return nil
}

// addLostInWindows fills in the heads of Output.Lost that a back end leaves at 0.
func addLostInWindows(b, full *branch, config *backend.Config) error {
	for layer := range config.Layers {
		if b == full || config.Block(layer).Window == 0 {
			continue
		}
		clear(b.output.Lost[layer*config.KVHeads:][:config.KVHeads]) // Several lanes may share the branch.
		err := eachLost(b, full, layer, func(head int, _ int32, attention float32) { b.output.Lost[head] += attention })
		if err != nil {
			return err
		}
	}
	return nil
}

// compare measures a branch against the full lane's, which was fed the same tokens.
func (o *shadows) compare(b *branch, trace *experiment.LaneTrace) experiment.Shadow {
	full := o.full.branch
	shadow := experiment.Shadow{Agree: b.output.Top[0].Token == full.output.Top[0].Token}
	if o.byHead {
		trace.Lost = make([]float32, len(b.cache.Heads))
	}
	if b != full {
		lost := b.output.Lost
		copy(trace.Lost, lost)
		shadow.KL = max(b.output.KL, 0)
		shadow.Lost = float32(column.Sum(lost) / float64(len(lost)))
	}
	return shadow
}

// add puts one step on the lane's record, which may have ended before its shadow does.
func (c *comparison) add(shadow experiment.Shadow) {
	c.steps++
	c.sum.KL += float64(shadow.KL)
	c.sum.Lost += float64(shadow.Lost)
	if shadow.Agree {
		c.sum.Agreement++
	}
	c.lane.record.frame.Shadow = &shadow
	c.lane.record.result.Shadow = &experiment.ShadowMeans{
		KL: c.sum.KL / c.steps, Agreement: c.sum.Agreement / c.steps, Lost: c.sum.Lost / c.steps,
	}
}

// evicted forks a shadow for each lane that has just diverged, and hands every shadow the full lane's token.
func (o *shadows) evicted(s *lockstep) error {
	for _, c := range o.comparisons {
		if o.full.branch == nil || c.lane.record.result.Diagnosis == nil {
			continue
		}
		if c.measured == c.lane {
			c.measured = c.lane.clone()
			if err := s.fork(c.lane.branch, c.measured); err != nil {
				return err
			}
		}
		c.measured.branch.output.Token = o.full.branch.output.Token
	}
	return nil
}
