package engine

import (
	"math/bits"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
	"kvlab/engine/policy"
)

// prefixUser starts a wave's first prompt from the prefix cache, and offers it what the prefill writes.
type prefixUser struct {
	inattentive
	job   *Job
	model *Model
	first *turn
	kind  backend.Type
	// snapshots lists the positions at which summed attention and windows are kept for later prompts.
	snapshots []int
}

// newPrefixUser puts snapshots near the end of the context and of the system prompt, and
// at powers of two, so that their total size is linear in the length.
func newPrefixUser(j *Job, lanes []*lane) *prefixUser {
	u := &prefixUser{job: j, model: j.model, first: j.first, kind: cacheType(j.spec)}
	context := j.first.prompt.context
	u.snapshots = []int{slices.Index(j.first.roles, policy.User), context - cache.PrefixBlock, u.resumeLimit(lanes)}
	for power := 8; power < bits.Len(uint(context)); power++ {
		u.snapshots = append(u.snapshots, 1<<power)
	}
	for i, at := range u.snapshots {
		u.snapshots[i] = min(max(at, 0), j.first.stable) / cache.PrefixBlock * cache.PrefixBlock
	}
	return u
}

// resumeLimit is the most tokens of the first prompt that may come from the prefix cache.
func (u *prefixUser) resumeLimit(lanes []*lane) int {
	context := u.first.prompt.context
	limit := min(context-1, u.first.stable)
	for _, l := range lanes {
		limit = min(limit, l.ResumeLimit(context))
	}
	return max(limit, 0)
}

// plain reports whether a branch holds just what any prefill of its tokens would write.
func (u *prefixUser) plain(b *branch) bool {
	l := b.lanes[0]
	changed := l.record.affected || u.job.holdsWindowsBack(l, b.turn)
	return b.turn == u.first && b.decoded == 0 && b.cache.Type == u.kind && !changed
}

// resume fills a plain, empty branch with what the prefix cache has of its prompt.
func (u *prefixUser) resume(b *branch) error {
	n, err := u.model.prefixes.Resume(b.cache, b.tokens(0, u.resumeLimit(b.lanes)))
	if err != nil {
		return err
	}
	b.fed = n
	if n > 0 {
		u.model.prefixHits.Add(1)
	} else {
		u.model.prefixMisses.Add(1)
	}
	return nil
}

func (u *prefixUser) needsSnapshots(b *branch) bool {
	return b.cache.Signals.Sum || u.model.config.Windowed()
}

func (u *prefixUser) pieceEnd(b *branch, end int) int {
	if !u.plain(b) || !u.needsSnapshots(b) {
		return end
	}
	for _, at := range u.snapshots {
		if at > b.fed {
			end = min(end, at)
		}
	}
	return end
}

func (u *prefixUser) passed(b *branch) error {
	if !u.plain(b) {
		return nil
	}
	defer u.model.trimPrefixes()
	snapshot := u.needsSnapshots(b) && slices.Contains(u.snapshots, b.fed)
	return u.model.prefixes.Store(b.cache, b.tokens(0, b.fed), snapshot)
}

// trimPrefixes holds the prefix cache to its limit, and to what runs leave free.
func (m *Model) trimPrefixes() { m.prefixes.Trim(m.admission.prefixRoom()) }
