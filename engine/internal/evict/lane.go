package evict

import (
	"slices"

	"kvlab/engine/internal/cache"
	"kvlab/engine/internal/resolve"
)

// Lane is a Blueprint at work on one sequence.
type Lane struct {
	*Blueprint
	// OverBudget is set once protected entries have kept the lane above a budget.
	OverBudget bool

	stages []*stage
	// pins and prompts are the positions pinned, and written by a prefill.
	pins, prompts resolve.Spans
	// lastTurn is set once no further prompt will follow the present one.
	lastTurn, prompting bool
	notes               tokenNotes
	// sinks holds the sinks' keys as first written, for renumber.
	sinks []float32

	drops [][]int32
	// slots and recentFrom serve chooseLowest.
	slots, recentFrom []int32
}

// stage is a resolved stage with what it has gathered in one lane.
type stage struct {
	*resolve.Stage
	// states has each head's Head.State, after that of its hidden entries.
	states [][]float32
	// tallies has an item for each query head of the model.
	tallies []tally
	// peaks is [head][slot]: what the rehearsals showed, until the cache next changes.
	peaks [][]float32
	// spent marks a one-shot stage that will not fire again.
	spent bool
}

// Start returns a lane that has seen nothing.
func (p *Blueprint) Start() *Lane {
	l := &Lane{Blueprint: p, prompting: true}
	for _, resolved := range p.Stages {
		s := &stage{Stage: resolved}
		if s.State > 0 {
			s.states = make([][]float32, p.heads())
		}
		if s.Tally != nil {
			s.tallies = make([]tally, p.Env.Config.Layers*p.Env.Config.Heads)
		}
		l.stages = append(l.stages, s)
	}
	return l
}

// Clone returns a lane that goes on independently.
func (l *Lane) Clone() *Lane {
	c := *l
	c.stages, c.notes, c.drops, c.slots, c.recentFrom = nil, l.notes.clone(), nil, nil, nil
	for _, s := range l.stages {
		copied := &stage{Stage: s.Stage, spent: s.spent}
		for _, state := range s.states {
			copied.states = append(copied.states, slices.Clone(state))
		}
		for _, t := range s.tallies {
			copied.tallies = append(copied.tallies, t.clone())
		}
		c.stages = append(c.stages, copied)
	}
	return &c
}

// BeginTurn announces a prompt that will fill the positions from start to end.
func (l *Lane) BeginTurn(start, end int, last bool) {
	l.prompts, l.lastTurn, l.prompting = l.prompts.Before(start).With(start, end), last, true
	l.notes.cutAt(start)
}

// Pin sets the positions that stay from now on.
func (l *Lane) Pin(pins resolve.Spans) { l.pins = pins }

// Apply lets each stage see the moment, and calls evict for each that drops
// entries. evict must pass its argument on to Evict, after which v.Cache may be another.
func (l *Lane) Apply(v *View, evict func(drop [][]int32) error) error {
	for _, s := range l.stages {
		if s.spent || !s.fires(v) {
			continue
		}
		drop, err := l.choose(s, v)
		if err == nil && drop != nil {
			err = evict(drop)
		}
		if err != nil {
			return err
		}
	}
	// A later stage may have removed what an earlier one had to keep.
	for _, s := range l.stages {
		if s.spent || !s.fires(v) {
			continue
		}
		l.OverBudget = l.OverBudget || l.overBudget(s, v)
		if s.OneShot() && l.lastTurn {
			*s = stage{Stage: s.Stage, spent: true}
		}
	}
	return nil
}

// Expired drops the state of each head's oldest entries, whose positions are given.
func (l *Lane) Expired(positions [][]int32) {
	for _, s := range l.stages {
		for head, state := range s.states {
			s.states[head] = slices.Delete(state, 0, min(len(state), len(positions[head])*s.State))
		}
	}
}

// forget drops the state of entries that leave a cache, given as for its Evict.
func (l *Lane) forget(c *cache.Cache, drop [][]int32) {
	drop = c.AmongAll(drop)
	for _, s := range l.stages {
		s.peaks = nil
		for head, state := range s.states {
			// Entries that the stage has not seen yet have no state.
			seen, _ := slices.BinarySearch(drop[head], int32(len(state)/s.State))
			s.states[head] = cache.Without(state, drop[head][:seen], s.State)
		}
	}
}

// Evict removes entries from a cache that is the lane's alone.
func (l *Lane) Evict(v *View, drop [][]int32) error {
	blends, err := l.blend(v, drop)
	if err != nil {
		return err
	}
	l.forget(v.Cache, drop)
	if err := v.Cache.Evict(drop); err != nil {
		return err
	}
	if err := storeBlends(v.Cache, blends); err != nil {
		return err
	}
	if l.Renumbers() {
		return l.renumber(v)
	}
	return nil
}

// Rewound tells the lane that its cache has lost every position from next on.
func (l *Lane) Rewound(c *cache.Cache, gone [][]int32, next int) error {
	l.forget(c, gone)
	if l.sinks == nil {
		return nil
	}
	return l.rewindSinks(c, next)
}
