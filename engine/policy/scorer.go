package policy

import "kvlab/engine/backend"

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

	// State is the number of values that the scorer keeps for each entry.
	State int
	// Observe updates Head.State after the prompt and after each step, before any eviction.
	Observe func(h *Head)
	// EveryQuery calls Observe for each query of a prompt too, with Attention as the only signal.
	EveryQuery bool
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
	// Reasoning is a thinking block.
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
}

// Noise is uniform on (0, 1), and depends only on the seed, step, layer, head and
// the position of entry i.
func (h *Head) Noise(i int) float64 { return backend.Uniform(h.Seed, h.Position[i]) }

// Key returns the key of entry i.
func (h *Head) Key(i int) []float32 { return h.Keys[i*h.HeadSize : (i+1)*h.HeadSize] }
