package engine

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
	"kvlab/engine/internal/evict"
	"kvlab/engine/policy"
)

// branch is one cache with its text. Lanes share a branch while their histories are equal.
type branch struct {
	cache *cache.Cache
	lanes []*lane

	// The text is the turn's prompt, which branches share, and then the reply.
	turn  *turn
	reply reply
	// fed is the position up to which the text has been through the model.
	fed int
	// cut is the range of positions that truncate removed. Feeding jumps over it.
	cut [2]int
	// earliest is the first position to which a window that has freed entries can go back.
	earliest int
	// queries has the positions of the queries that the cache keeps.
	queries []int32
	// decoded counts decode passes.
	decoded int

	// The latest pass: what policies see of it, what it was asked, and what it gave.
	view    evict.View
	predict backend.Predict
	output  backend.Output
}

// fork returns an equal branch, and puts the lanes on it.
func (b *branch) fork(lanes []*lane) (*branch, error) {
	forked, err := b.cache.Fork(b.cache.Type, signalsOf(lanes))
	if err != nil {
		return nil, err
	}
	f := *b
	f.cache, f.view.Cache = forked, forked
	f.reply, f.queries = b.reply.clone(), slices.Clone(b.queries)
	f.adopt(lanes)
	return &f, nil
}

func (b *branch) adopt(lanes []*lane) {
	b.lanes = slices.Clone(lanes)
	for _, l := range lanes {
		l.branch = b
	}
}

// convert swaps the cache for one of the given type that keeps just the signals that the lanes need.
func (b *branch) convert(t backend.Type) error {
	signals := signalsOf(b.lanes)
	if t == b.cache.Type && signals == b.cache.Signals {
		return nil
	}
	converted, err := b.cache.Fork(t, signals)
	if err != nil {
		return err
	}
	b.cache.Release()
	b.cache, b.view.Cache = converted, converted
	return nil
}

// promptEnd is the position of the reply's first token.
func (b *branch) promptEnd() int { return len(b.turn.prompt.IDs) }

func (b *branch) prefilling() bool { return b.fed < b.promptEnd() }

// levelWith reports whether two branches stand at the same place in prompts of the same length.
func (b *branch) levelWith(other *branch) bool {
	return b.fed == other.fed && b.promptEnd() == other.promptEnd() && b.cut == other.cut
}

// tokens is the text between two positions, both in the prompt or both in the reply.
func (b *branch) tokens(start, end int) []int32 {
	if n := b.promptEnd(); start >= n {
		return b.reply.tokens[start-n : end-n]
	}
	return b.turn.prompt.IDs[start:end]
}

func (b *branch) token(position int32) int32 { return b.tokens(int(position), int(position)+1)[0] }

func (b *branch) role(position int32) policy.Role {
	if i := int(position) - b.promptEnd(); i >= 0 {
		return b.reply.roles[i]
	}
	return b.turn.roles[position]
}

// sharedWith is the number of leading tokens that the branch's text has in common with another.
func (b *branch) sharedWith(text []int32) int {
	n := commonPrefix(b.turn.prompt.IDs, text)
	if n == b.promptEnd() {
		n += commonPrefix(b.reply.tokens, text[n:])
	}
	return n
}

// feedAndPredict is feed to the end of the text, asking for the token that follows.
func (b *branch) feedAndPredict() (backend.Segment, error) {
	segment, err := b.feed(b.promptEnd() + len(b.reply.tokens))
	segment.Predict = &b.predict
	return segment, err
}

// feed makes room for the tokens up to a position, and returns their segment.
func (b *branch) feed(end int) (backend.Segment, error) {
	start := b.fed
	segment := backend.Segment{Cache: &b.cache.Cache, Tokens: b.tokens(start, end), Rotary: start}
	if start >= b.cut[1] {
		segment.Rotary -= b.cut[1] - b.cut[0]
	}
	if !b.prefilling() {
		b.decoded++
		segment.Step, segment.Sparse = b.decoded, b.lanes[0].sparse()
	}
	if err := b.cache.Append(start, end-start); err != nil {
		return segment, err
	}
	for position := start; position < end; position++ {
		b.queries = append(b.queries, int32(position))
	}
	b.queries = b.queries[max(0, len(b.queries)-b.cache.Signals.Queries):]
	b.view = evict.View{
		Cache: b.cache, Event: b.event(start, end), Step: b.decoded, Fed: end, Added: end - start,
		Queries: b.queries, Role: b.role, Token: b.token, Cut: b.cut,
	}
	b.fed = end
	if end == b.cut[0] {
		b.fed = b.cut[1]
	}
	for _, l := range b.lanes {
		l.record.notePass(l, segment)
	}
	return segment, nil
}

// event names the moment after a pass over the given positions.
func (b *branch) event(start, end int) evict.Event {
	contextEnd, promptEnd := b.turn.prompt.context, b.promptEnd()
	switch {
	case start > promptEnd:
		return evict.Token
	case start == promptEnd:
		return evict.FirstToken
	case end == promptEnd && contextEnd < promptEnd:
		return evict.Question
	case end == promptEnd:
		return evict.Prompt
	case end == contextEnd:
		return evict.Context
	}
	return evict.Piece
}

// entriesFrom lists the entries at or after a position, as cache.Cache.Evict takes them.
func (b *branch) entriesFrom(position int) [][]int32 {
	entries := make([][]int32, len(b.cache.Heads))
	for head := range entries {
		held := b.cache.Sorted(head)
		first, _ := slices.BinarySearch(held, int32(position))
		for i := first; i < len(held); i++ {
			entries[head] = append(entries[head], int32(i))
		}
	}
	return entries
}
