package policy

import (
	"strings"
	"unicode"

	"kvlab/engine/backend"
)

// Signal is a set of the columns of a Head.
type Signal uint16

// Each Signal fills the field of Head with the same name.
const (
	Attention Signal = 1 << iota
	AttentionSum
	LastActive
	MaxGap
	KeyNorm
	ValueNorm
	Keys
	// UnrotatedKeys fills Keys, with each key's rotation undone.
	UnrotatedKeys
	WindowAttention
	WindowLogits
	Roles
	// Future makes the engine run the full cache first. Such a policy cannot be deployed.
	Future
	Values
	// Tokens fills Token and Class.
	Tokens
	// Predictions fills Logprob and Entropy.
	Predictions
	// ReasoningRoles fills Roles, in which a thinking block is then Reasoning and not Assistant.
	ReasoningRoles
)

// Scorer says what entries are worth. Its functions are called from several
// goroutines at once, and must keep nothing between calls except in Head.State.
type Scorer struct {
	// Needs names the signals that Score and Observe read.
	Needs Signal
	// Score writes one value for each entry of the head. Higher means keep.
	Score func(h *Head, score []float32)
	// Column, in place of Score, takes Attention, AttentionSum or LastActive as the
	// score. A GPU can then select without copying the signal back. With neither,
	// all entries tie, and the oldest go.
	Column Signal

	// Recent protects at least so many of the newest entries.
	Recent int
	// KeepPrompt protects every entry that a prefill wrote.
	KeepPrompt bool
	// AtLeast is the least number of entries that an eviction removes.
	AtLeast int

	// Threshold is the attention at which an entry is active, for LastActive and MaxGap.
	Threshold float32
	// BornActive makes a generated entry active at its own step.
	BornActive bool
	// Window has one weight for each of the newest queries, oldest first, for
	// WindowAttention. WindowLogits uses only its length.
	Window []float32

	// Queries is the number of newest queries in Head.Queries.
	Queries int
	// Tally, if not nil, fills Head.QueryStats.
	Tally *Tally
	// Rehearse, if not nil, is called before each eviction, and fills Head.PeakAttention
	// for Score. A longer transcript must not give a shorter longest rehearsal.
	Rehearse func(t Transcript) []Rehearsal
	// Sparse is all that a policy of the Kind AttendsSparsely sets.
	Sparse backend.Sparse

	// State is the number of values that the scorer keeps for each entry.
	State int
	// Observe updates Head.State after the prompt and after each step, before any eviction.
	Observe func(h *Head)
	// EveryQuery calls Observe for each query of a prompt too, with Attention as the only signal.
	EveryQuery bool
}

// Tally asks for running statistics of the queries, whose memory does not grow with their number.
type Tally struct {
	// Skip leaves out the queries of so many first positions.
	Skip int
	// PromptOnly leaves out those of generated tokens.
	PromptOnly bool
	// Covariance fills that field of QueryStats too.
	Covariance bool
}

// Transcript is what a lane has read so far.
type Transcript struct {
	Tokens []int32
	// Opening counts the tokens that the chat template puts before the user's content.
	Opening int
	// Handover is the template's tokens from the end of a user's content to the start
	// of the reply, with thinking off. In raw text it is a newline.
	Handover []int32
	// Encode tokenizes plain text.
	Encode func(text string) []int32
}

// Rehearsal is some tokens that the model reads on top of the cache, only to show
// which entries they attend to. Their own entries are dropped afterwards.
type Rehearsal struct {
	Tokens []int32
	// Spans are ranges [start, end) of the Transcript's tokens. For PeakAttention, a
	// query's softmax is over their entries and the rehearsal's own.
	Spans [][2]int
}

// Class is a set of traits of a token's text.
type Class uint8

const (
	// Digit marks a token with a digit in it.
	Digit Class = 1 << iota
	// Punctuation marks a token of punctuation or symbols alone, white space aside.
	Punctuation
	// Newline marks a token with a line break in it.
	Newline
)

// ClassOf gives the traits of a token's text.
func ClassOf(text string) (class Class) {
	if strings.ContainsFunc(text, unicode.IsDigit) {
		class |= Digit
	}
	// Part of a character reads as the replacement character, which is a symbol.
	other := func(r rune) bool {
		return r == unicode.ReplacementChar || !unicode.In(r, unicode.P, unicode.S, unicode.White_Space)
	}
	if strings.TrimSpace(text) != "" && !strings.ContainsFunc(text, other) {
		class |= Punctuation
	}
	if strings.Contains(text, "\n") {
		class |= Newline
	}
	return class
}

// Role says what part of a conversation a token belongs to.
type Role uint8

// The roles. Raw text is Other, and a message's markers have its role.
const (
	Other Role = iota
	System
	Tools
	User
	Assistant
	Tool
	// Reasoning is a thinking block, for a Scorer that needs ReasoningRoles.
	Reasoning
)

var roleNames = []string{"other", "system", "tools", "user", "assistant", "tool", "reasoning"}

func (r Role) String() string { return roleNames[r] }

// Head is one KV head's entries, oldest first. Signals that the Scorer does not
// name are nil. All but State is read-only, and valid only during the call.
type Head struct {
	Layer, Index int
	// Step counts decode passes: it is 0 until the first token is fed back.
	Step int
	// MaxTokens is the limit on a reply.
	MaxTokens int
	// Budget is the number of entries that this head will keep.
	Budget int
	// Newest is the position of the newest query.
	Newest int32
	// Seed differs for each seed, step, layer and head. See Noise.
	Seed uint64

	Position []int32
	// Protected marks the entries that stay whatever they score. It is nil in Observe.
	Protected []bool
	Roles     []Role

	// Attention is from the newest query, and AttentionSum from all so far. Both
	// are means over the query heads that share this KV head.
	Attention, AttentionSum []float32
	// LastActive is the last decode step at which Attention reached the threshold,
	// and MaxGap the longest interval between such steps, or 0 if there was none.
	LastActive, MaxGap []float32
	KeyNorm, ValueNorm []float32
	// Keys has HeadSize values for each entry.
	Keys     []float32
	HeadSize int
	// WindowAttention is [query head][entry]: the weighted sum of attention from the newest queries.
	WindowAttention [][]float32
	// WindowLogits is [query][entry]: the largest scaled logit in the group, with no causal mask.
	WindowLogits [][]float32
	// Future is the attention that the full cache pays each position from now to its end.
	Future []float32

	// State has Scorer.State values for each entry, which start at 0.
	State []float32

	// Generated marks the entries that no prompt wrote. Like Protected, it is nil in Observe.
	Generated []bool
	// Values has HeadSize values for each entry.
	Values []float32
	Token  []int32
	Class  []Class
	// Logprob is that of the entry's token when it was generated, and Entropy that of
	// the distribution it came from, in nats and before temperature. In a prompt both are 0.
	Logprob, Entropy []float32

	// Group is the number of query heads that share this KV head. The first is Index*Group.
	Group int
	// Scale turns the product of a query and a key into a logit.
	Scale float64
	// Rotation is the layer's, and Next the position at which the next token will be rotated.
	Rotation backend.Rotation
	Next     int
	// Queries has the newest queries, oldest first, as attention used them but without
	// the Scale. Each has HeadSize values for each query head of the group.
	Queries [][]float32
	// QueryStats has an item for each query head of the group.
	QueryStats []QueryStats
	// PeakAttention is the most attention that any query of any Rehearsal paid the
	// entry, in any query head of the group.
	PeakAttention []float32
}

// Noise is uniform on (0, 1), and depends only on the seed, step, layer, head and
// the position of entry i.
func (h *Head) Noise(i int) float64 { return backend.Uniform(h.Seed, h.Position[i]) }

// Key returns the key of entry i.
func (h *Head) Key(i int) []float32 { return h.Keys[i*h.HeadSize : (i+1)*h.HeadSize] }

// Value returns the value of entry i.
func (h *Head) Value(i int) []float32 { return h.Values[i*h.HeadSize : (i+1)*h.HeadSize] }
