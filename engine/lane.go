package engine

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/evict"
)

// lane is one policy's run.
type lane struct {
	*evict.Lane
	// index is the lane's place in Job.lanes, or unlisted.
	index int
	// branch is nil once the lane has ended.
	branch *branch
	// observed is what observers need the cache to keep, beside the policy's own signals.
	observed backend.Signals
	script   LaneScript
	record   record
}

// unlisted is the index of a copy of a lane, which an observer runs for its own ends.
const unlisted = -1

func newLane(plan *evict.Blueprint, index int) *lane {
	l := &lane{Lane: plan.Start(), index: index}
	l.record.result.LanePlan = plan.LanePlan
	l.record.exposed = plan.Truncate > 0 || plan.NarrowStart
	l.record.affected = plan.NarrowStart
	return l
}

// clone returns an unlisted lane with the same policy state, and no tokens on record.
func (l *lane) clone() *lane {
	return &lane{Lane: l.Clone(), index: unlisted, record: record{affected: l.record.affected, exposed: l.record.exposed}}
}

// keep has the lane's cache keep more signals. It must come before the loop starts.
func (l *lane) keep(signals backend.Signals) { l.observed = evict.Union(l.observed, signals) }

func (l *lane) signals() backend.Signals { return evict.Union(l.Signals(), l.observed) }

func signalsOf(lanes []*lane) (all backend.Signals) {
	for _, l := range lanes {
		all = evict.Union(all, l.signals())
	}
	return all
}

// scriptedDrop is the entries that the lane's script evicts at a step, less those already
// gone. It is nil if none is left.
func (l *lane) scriptedDrop(step int) [][]int32 {
	c, found := l.branch.cache, false
	entries := make([][]int32, len(c.Heads))
	for head, positions := range l.script.Evicted(step) {
		for _, p := range positions {
			if i, held := slices.BinarySearch(c.Sorted(head), p); held {
				entries[head] = append(entries[head], int32(i))
				found = true
			}
		}
		slices.Sort(entries[head])
		entries[head] = slices.Compact(entries[head])
	}
	if !found {
		return nil
	}
	return entries
}
