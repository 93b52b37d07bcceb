package resolve

import (
	"math"

	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

// The values of the option when.
const (
	AfterPrompt     = "prompt"
	AfterQuestion   = "question"
	AfterFirstToken = "first-token"
	EachStep        = "step"
	EachWindow      = "window"
	EachChunk       = "chunk"
)

// The values of the option share: which heads keep the same positions.
const (
	ShareNothing = "head"
	ShareLayer   = "layer"
	ShareModel   = "model"
)

// Stage is one scorer with its schedule, allocation and protection. Its Recent
// includes what the options add to the scorer's own.
type Stage struct {
	policy.Scorer
	Allocation
	When, Share                        string
	Budget, Every, Chunk, Sinks, Block int
	// InPages is set for a budget that was given in bytes. It then bounds the pages too.
	InPages bool
	// Layers lists, in order, those that the stage acts on.
	Layers []int
	// Below, if not nil, is the score under which an entry goes whatever the budget.
	Below *float32
	// Script is the start of what Rehearse is given, without Tokens.
	Script policy.Transcript

	renumber bool
	// reserved bounds the entries that sinks, pins, recent and whole blocks keep.
	reserved int
	// rehearsal is the length of the longest rehearsal.
	rehearsal int
}

// OneShot reports whether the stage fires only once in a turn.
func (s *Stage) OneShot() bool { return s.onlyInPrompt() || s.When == AfterFirstToken }

// onlyInPrompt reports whether the stage never fires once a reply has begun.
func (s *Stage) onlyInPrompt() bool { return s.When == AfterPrompt || s.When == AfterQuestion }

// Fixed is the positions that the sinks and some pins hold, in whole blocks.
func (s *Stage) Fixed(pins Spans) Spans {
	spans, block := pins.With(0, s.Sinks), int64(s.Block)
	for i, span := range spans {
		end := (int64(span[1]) + block - 1) / block * block
		spans[i] = [2]int32{span[0] - span[0]%int32(block), int32(min(end, math.MaxInt32))}
	}
	return Merge(spans...)
}

func (p *Recipe) addStage(d *draft, b budget) error {
	set, err := p.settings(d, b.nominal)
	if err != nil {
		return err
	}
	s := &Stage{
		Budget: b.entries, InPages: b.inPages, Layers: d.layers,
		When: set.Text("when"), Share: set.Text("share"), Chunk: set.Int("chunk"), Sinks: set.Int("sinks"), Block: set.Int("block"),
		renumber: set.Values["renumber"] == true,
	}
	if d.thresholded() {
		s.Below = new(float32(set.Float("below")))
	}
	s.Allocation, err = p.allocation(d, set)
	if err != nil {
		return err
	}
	// Evicting whole blocks can fall short of the budget by one entry less than a block.
	free := s.Budget - s.Fixed(p.pinned).Count() - (s.Block - 1)
	fitDefaults(d, set, free)
	s.Scorer, err = d.New(set)
	if err != nil {
		return err
	}
	s.Every, s.Recent = set.Int("every"), max(set.Int("recent"), s.Recent)
	s.reserved = s.Budget - free + s.Recent
	s.trimSignals()
	if s.Recent > free || s.Budget < s.Block {
		return s.tooSmall(set, p.pinned)
	}
	if err := s.check(); err != nil {
		return err
	}
	p.Stages, p.When = append(p.Stages, s), s.When
	p.Merges = p.Merges || d.Shares("merge") && set.Values["merge"] == true
	p.PerHead = p.PerHead || s.headsMayDiffer(p.Env.Config.Layers)
	p.Hindsight = p.Hindsight || s.Needs&policy.Future != 0
	p.Identity = append(p.Identity, d.Card, s.Budget, identity(set.Values), s.Layers, s.Weights)
	if s.InPages && s.Method != Uniform {
		p.Identity = append(p.Identity, "in pages")
	}
	return p.prepareText(s)
}

// fitDefaults shrinks the defaults that do not fit in so many free entries, and fills in every.
func fitDefaults(d *draft, set policy.Settings, free int) {
	if d.given["window"] == nil && set.Int("window") >= max(free, 1) {
		set.Values["window"] = max(0, free/2)
	}
	if d.given["recent"] == nil && set.Int("recent") > free {
		set.Values["recent"] = max(0, free/2)
	}
	switch {
	case set.Values["every"] != nil:
	case set.Values["window"] != nil:
		set.Values["every"] = max(1, set.Int("window"))
	default:
		set.Values["every"] = 16
	}
}

// trimSignals makes the scorer ask for what it reads, and for no more.
func (s *Stage) trimSignals() {
	s.Needs |= s.Column
	if s.Needs&(policy.WindowAttention|policy.WindowLogits) == 0 {
		s.Window = nil
	}
	if s.Needs&activity == 0 {
		s.Threshold = 0
	}
}

// headsMayDiffer reports whether two heads of the model can come to hold different positions.
func (s *Stage) headsMayDiffer(layers int) bool {
	byPositionAlone := s.Score == nil && s.Column == 0 && s.Method == Uniform
	return len(s.Layers) < layers || s.Share != ShareModel && !byPositionAlone
}

// prepareText readies a stage that reads or writes text, and measures its rehearsals.
func (p *Recipe) prepareText(s *Stage) (err error) {
	env := p.Env
	switch {
	case env.NoModel || s.Rehearse == nil && s.Needs&policy.Tokens == 0:
		return nil
	case env.Text == nil && env.Device != nil:
		return experiment.Invalidf("it needs the text of tokens, and this model has no tokenizer; take another policy")
	case s.Rehearse == nil:
		return nil
	case env.Text == nil:
		// A plan that is not run needs only a bound, and no token is shorter than a byte.
		s.Script.Encode = func(text string) []int32 { return make([]int32, len(text)) }
	default:
		s.Script.Encode = env.Text.Encode
		s.Script.Opening, s.Script.Handover, err = env.Text.Frame()
		if err != nil {
			return err
		}
	}
	read := s.longestText(env)
	if p.Truncate > 0 {
		read -= max(0, env.Context-p.Truncate)
	}
	longest := s.Script
	longest.Tokens = make([]int32, read)
	longest.Opening = min(longest.Opening, read)
	for _, r := range s.Rehearse(longest) {
		s.rehearsal = max(s.rehearsal, len(r.Tokens))
	}
	if over := read + s.rehearsal - env.Config.Context; over > 0 && (read > s.Budget || s.Below != nil) {
		return experiment.Invalidf("to score %d tokens it reads %d more, and the model's context is %d; shorten the text, or what it reads at a time, by %d",
			read, s.rehearsal, env.Config.Context, over)
	}
	return nil
}

// longestText is the most tokens that the lane has read when the stage fires.
func (s *Stage) longestText(env Env) int {
	switch s.When {
	case AfterPrompt:
		return env.Context
	case AfterQuestion:
		return env.Prompt
	case AfterFirstToken:
		return env.Prompt + 1
	}
	return env.Total
}
