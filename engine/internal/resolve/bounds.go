package resolve

import "slices"

const (
	// ObservedQueries is how many prompt queries a scorer with EveryQuery is shown after one pass.
	ObservedQueries = 64
	// TalliedQueries is how many a Tally takes in after one pass.
	TalliedQueries = 128
	// FreeEvery is how often, inside a prompt, the entries that have left a window are freed.
	FreeEvery = 256
)

// PromptQueries is how many queries of a prompt the stage can take after one pass, if
// it must see them all. Otherwise it is 0.
func (s *Stage) PromptQueries() int {
	switch {
	case s.EveryQuery:
		return ObservedQueries
	case s.Tally != nil:
		return TalliedQueries
	}
	return 0
}

// PieceLimit is the most prompt tokens that may follow so many before the lane must see the cache.
func (p *Recipe) PieceLimit(fed, limit int) int {
	for _, s := range p.Stages {
		if s.When == EachChunk {
			limit = min(limit, s.Chunk-fed%s.Chunk)
		}
		if n := s.PromptQueries(); n > 0 {
			limit = min(limit, n)
		}
	}
	return limit
}

// ResumeLimit is the most tokens of a context that a prefix cache may supply.
func (p *Recipe) ResumeLimit(context int) int {
	limit := context - 1
	for _, s := range p.Stages {
		if s.PromptQueries() > 0 {
			return 0
		}
		limit = min(limit, p.PieceLimit(0, context)-max(1, len(s.Window), s.Queries))
	}
	return limit
}

// Shape is the lengths that bound a lane's memory.
type Shape struct {
	// Prompt is the first prompt, and Total the whole sequence at its longest.
	Prompt, Total int
	// Late is the most prompt tokens that follow an eviction: a question, or a later turn.
	Late int
	// Reply is the longest reply.
	Reply int
	// Turns is set if there is more than one reply.
	Turns bool
}

// Entries bounds the mean entries of a head before the first eviction and after it.
// If the lane may never evict, after is 0.
func (p *Recipe) Entries(shape Shape) (before, after int) {
	layers, evicts := p.Env.Config.Layers, false
	for layer := range layers {
		b, a := p.EntriesIn(layer, shape)
		evicts = evicts || a < shape.Total
		before, after = before+b, after+a
	}
	before, after = (before+layers-1)/layers, (after+layers-1)/layers
	firstRehearsal, laterRehearsal := p.rehearsals(shape)
	if !evicts {
		return before + firstRehearsal, 0
	}
	return before + firstRehearsal, after + laterRehearsal
}

// EntriesIn bounds one layer as Entries does their mean, but without rehearsals, and
// with an after that is never 0. Entries stay for a while after they have left a window.
func (p *Recipe) EntriesIn(layer int, shape Shape) (before, after int) {
	before, after = p.layerEntries(layer, shape)
	window := p.Env.Config.Block(layer).Window
	if window == 0 {
		return before, after
	}
	if shape.Turns { // They stay for as long as a later turn may go back to them.
		return shape.Total, shape.Total
	}
	uneven := func(s *Stage) bool { return s.Method == Pyramid || s.Method == Model || s.Weights != nil }
	if slices.ContainsFunc(p.Stages, uneven) { // Other layers may use what this one cannot.
		window = max(window, after+1)
	}
	before = min(min(before, window-1)+min(FreeEvery, shape.Prompt), shape.Total)
	after = min(min(after, window)+min(FreeEvery, shape.Late), shape.Total)
	return before, after
}

// Widest bounds the positions that any layer would hold at once, if it had no window.
func (p *Recipe) Widest(shape Shape) (entries int) {
	for layer := range p.Env.Config.Layers {
		before, after := p.layerEntries(layer, shape)
		entries = max(entries, before, after)
	}
	return entries
}

// rehearsals bounds the entries that a rehearsal adds before the first eviction and after it.
func (p *Recipe) rehearsals(shape Shape) (first, later int) {
	for i, s := range p.Stages {
		first = max(first, s.rehearsal)
		onlyFirst := i == 0 && s.onlyInPrompt() && p.Truncate == 0 && p.Env.Prompt == shape.Prompt
		if !onlyFirst {
			later = max(later, s.rehearsal)
		}
	}
	return first, later
}

// layerEntries is Entries for one layer, if it had no window. Where a stage lets layers differ, it holds on their mean.
func (p *Recipe) layerEntries(layer int, shape Shape) (before, after int) {
	before, after = shape.Total, shape.Total
	if p.Truncate > 0 {
		after = p.Truncate + shape.Late + shape.Reply
		before = min(before, after)
	}
	for _, s := range p.Stages {
		if slices.Contains(s.Layers, layer) {
			b, a := s.entries(shape)
			before, after = min(before, b), min(after, a)
		}
	}
	return before, min(after, shape.Total)
}

// entries is Entries for a stage on its own.
func (s *Stage) entries(shape Shape) (before, after int) {
	if s.KeepPrompt && (shape.Late > 0 || shape.Prompt >= s.Budget) {
		return shape.Total, shape.Total
	}
	budget := s.Budget
	if s.KeepPrompt {
		budget = max(budget, shape.Prompt+s.reserved)
	}
	growth := map[string]int{EachStep: 1, EachWindow: s.Every, EachChunk: s.Chunk}[s.When]
	if s.OneShot() {
		growth = shape.Reply
	}
	after = budget + growth + shape.Late
	switch {
	case s.When == EachChunk && shape.Late == 0:
		return min(max(shape.Prompt, budget+1), budget+growth), budget + 1
	case s.When == EachChunk:
		return budget + growth, budget + growth
	case s.When == EachWindow && shape.Late > 0:
		// Short replies can let several prompts in between two evictions.
		return shape.Total, budget + min(growth, shape.Total)*(shape.Late+1)
	case s.onlyInPrompt() && shape.Prompt > budget, s.When == EachStep && shape.Prompt > budget:
		return shape.Prompt, after
	case s.OneShot() && shape.Prompt > budget:
		return shape.Prompt + 1, after
	}
	return max(shape.Prompt, budget) + growth, after
}
