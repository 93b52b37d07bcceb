package evict

import (
	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
	"kvlab/engine/policy"
)

// Event is a moment after a forward pass.
type Event uint8

const (
	// Piece lies inside a prompt. It matters only to a stage whose chunk ends there.
	Piece Event = iota
	// Context is the end of the text before a hidden question.
	Context
	// Question is the end of a prompt whose Context came earlier.
	Question
	// Prompt is the end of any other prompt.
	Prompt
	// FirstToken is the first decode step of a reply.
	FirstToken
	// Token is any later decode step.
	Token
)

// View is a lane's cache at one moment.
type View struct {
	Cache *cache.Cache
	Event Event
	// Step counts decode passes. Fed counts positions, the last Added of them new.
	Step, Fed, Added int
	// Queries has the positions of the newest queries that the cache has kept, oldest first.
	Queries []int32
	// Role and Token describe any position below Fed.
	Role  func(position int32) policy.Role
	Token func(position int32) int32
	// Cut is the range of positions that was cut from the prompt unread. Later
	// positions were rotated as if it had never been there.
	Cut [2]int
	// Future gives the attention still to come, by KV head and position.
	Future func(layer int) ([][]float32, error)
	// Forward runs a prefill on a copy of Cache, whose size counts in the lane's peak.
	Forward func(copied *cache.Cache, segment backend.Segment) error
}

// rotary is the position at which the token in a position is rotated.
func (v *View) rotary(position int) int {
	if position >= v.Cut[1] {
		return position - (v.Cut[1] - v.Cut[0])
	}
	return position
}

// positionOf undoes rotary.
func (v *View) positionOf(rotary int) int32 {
	if rotary >= v.Cut[0] {
		return int32(rotary + v.Cut[1] - v.Cut[0])
	}
	return int32(rotary)
}

// newestQueries is the positions of up to n of the newest queries, oldest first.
func (v *View) newestQueries(n int) []int32 { return v.Queries[max(0, len(v.Queries)-n):] }
