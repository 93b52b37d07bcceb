package evict

import (
	"fmt"
	"slices"

	"kvlab/engine/internal/resolve"
	"kvlab/engine/policy"
)

// parallelEntries is the size of cache above which even a cheap scorer repays goroutines.
const parallelEntries = 1 << 17

// round is one stage's choice at one moment. It leaves what goes in the lane's drops.
type round struct {
	*Lane
	stage     *stage
	view      *View
	protected resolve.Spans
	// budgets has an item for each head of the model.
	budgets []int
}

// choose returns, for each head, the indices by position of the entries to drop, or nil if there are none.
func (l *Lane) choose(s *stage, v *View) ([][]int32, error) {
	if !l.mustEvict(s, v) {
		return nil, nil
	}
	if l.drops == nil {
		l.drops = make([][]int32, l.heads())
	}
	for head := range l.drops {
		l.drops[head] = l.drops[head][:0]
	}
	var err error
	if l.dropsLowest(s, v) {
		err = l.chooseLowest(s, v)
	} else {
		err = l.chooseByScores(s, v)
	}
	if err != nil || !slices.ContainsFunc(l.drops, func(d []int32) bool { return len(d) > 0 }) {
		return nil, err
	}
	return l.drops, nil
}

// protected is the positions that a stage keeps, beside its recent entries.
func (l *Lane) protected(s *stage) resolve.Spans {
	if s.KeepPrompt {
		return resolve.Merge(slices.Concat(l.pins, l.prompts)...).With(0, s.Sinks)
	}
	return l.pins.With(0, s.Sinks)
}

func (l *Lane) chooseByScores(s *stage, v *View) error {
	if err := l.rehearse(s, v); err != nil {
		return err
	}
	o := &round{Lane: l, stage: s, view: v, protected: l.protected(s), budgets: l.headBudgets(s, v)}
	if s.Share != resolve.ShareModel && s.Method != resolve.Model {
		return l.eachLayer(s.Layers, o.parallel(), o.chooseInLayer)
	}
	all, err := o.rankAll()
	switch {
	case err != nil:
		return err
	case s.Share == resolve.ShareModel:
		return o.chooseAlike(all)
	}
	o.compete(l.headsOf(s.Layers), all)
	return nil
}

func (o *round) parallel() bool {
	entries := o.view.Cache.Entries()
	bulk := entries-o.stage.Budget*o.heads() > 4*o.heads()
	return bulk || entries > parallelEntries || o.stage.Needs&(policy.Keys|policy.UnrotatedKeys|policy.Values) != 0
}

// rank scores a layer's heads. Where they share a choice, it returns one head with their mean score.
func (o *round) rank(r *reader, layer int) ([]ranked, error) {
	if err := r.loadForScore(o.Lane, o.stage, o.view, layer, o.protected); err != nil {
		return nil, err
	}
	r.ranked = r.ranked[:0]
	for k := range r.heads {
		h := &r.heads[k]
		h.Budget = o.budgets[r.index(k)]
		r.ranked = append(r.ranked, ranked{h.Position, r.score(o.stage, k), h.Protected})
	}
	if o.stage.Share != resolve.ShareNothing {
		r.ranked = append(r.ranked[:0], meanOf(r.ranked))
	}
	if slices.ContainsFunc(r.ranked, ranked.hasNaN) {
		return nil, o.nanScore(layer, o.view)
	}
	return r.ranked, nil
}

// rankAll is rank for all the stage's layers, in order.
func (o *round) rankAll() ([]ranked, error) {
	layers := make([][]ranked, o.Env.Config.Layers)
	err := o.eachLayer(o.stage.Layers, o.parallel(), func(r *reader, layer int) error {
		heads, err := o.rank(r, layer)
		for _, h := range heads {
			layers[layer] = append(layers[layer], ranked{h.position, slices.Clone(h.score), slices.Clone(h.protected)})
		}
		return err
	})
	return slices.Concat(layers...), err
}

func (l *Lane) nanScore(layer int, v *View) error {
	return fmt.Errorf("policy %s gave a NaN score in layer %d at step %d; guard any division by zero or logarithm of a negative number", l.Label, layer, v.Step)
}

// keep is how many of n entries stay.
func (s *stage) keep(n, budget int) int {
	switch {
	case n <= budget:
		return n
	case s.Recent == 0: // nothing else may keep the head from emptying
		return min(budget, max(n-s.AtLeast, s.Block))
	}
	return min(budget, n-s.AtLeast)
}

func (o *round) grain() grain { return grain{o.stage.Block, int32(o.view.Fed - 1)} }

// trim appends to drop what one head must lose.
func (o *round) trim(drop []int32, h ranked, budget int) []int32 {
	drop = h.keepBest(drop, o.stage.keep(len(h.position), budget), o.grain())
	return o.addBelow(drop, h)
}

func (o *round) addBelow(drop []int32, h ranked) []int32 {
	if o.stage.Below == nil {
		return drop
	}
	return h.dropBelow(drop, *o.stage.Below, o.grain())
}

func (o *round) chooseInLayer(r *reader, layer int) error {
	ranks, err := o.rank(r, layer)
	if err != nil {
		return err
	}
	if o.stage.Method == resolve.Adaptive {
		o.compete(o.headsOf([]int{layer}), ranks)
		return nil
	}
	for k := range r.heads {
		head := r.index(k)
		if k < len(ranks) {
			o.drops[head] = o.trim(o.drops[head], ranks[k], o.budgets[head])
		} else {
			o.drops[head] = append(o.drops[head], o.drops[r.index(0)]...)
		}
	}
	return nil
}

// compete lets some heads share their slots.
func (o *round) compete(heads []int, ranks []ranked) {
	s, total := o.stage, 0
	for _, h := range ranks {
		total += len(h.position)
	}
	keep := s.keep((total+len(heads)-1)/len(heads), s.Budget)
	c := contest{heads: ranks, grain: o.grain(), entries: keep * len(heads), sure: s.sure(keep)}
	if s.InPages {
		c.pages = pagesIn(s.Budget) * len(heads)
	}
	for i, drop := range c.losers() {
		o.drops[heads[i]] = o.addBelow(drop, ranks[i])
	}
}

// chooseAlike drops the same positions from every head, by their mean score over the
// layers that hold them. A layer with a window holds the newest of another's entries.
func (o *round) chooseAlike(layers []ranked) error {
	longest := slices.MaxFunc(layers, func(a, b ranked) int { return len(a.position) - len(b.position) })
	n := len(longest.position)
	mean, holders := ranked{longest.position, make([]float32, n), longest.protected}, make([]float32, n)
	for _, layer := range layers {
		for i, score := range layer.score {
			at := n - len(layer.score) + i
			mean.score[at] += score
			holders[at]++
		}
	}
	for i := range mean.score {
		mean.score[i] /= holders[i]
	}
	if mean.hasNaN() {
		return o.nanScore(slices.Max(o.stage.Layers), o.view)
	}
	drop := o.trim(nil, mean, o.stage.Budget)
	for _, head := range o.headsOf(o.stage.Layers) {
		lacking := int32(n - len(o.view.Cache.Sorted(head)))
		for _, i := range drop {
			if i >= lacking {
				o.drops[head] = append(o.drops[head], i-lacking)
			}
		}
	}
	return nil
}
