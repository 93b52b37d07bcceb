package engine

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/policy/column"
)

// recurrence follows the full lane's attention from step to step.
type recurrence struct {
	inattentive
	full *lane
	// done gets the report when the full lane ends.
	done      func(*experiment.Recurrence)
	threshold float64
	// heads is [head][position].
	heads [][]entryHistory
}

type entryHistory struct {
	sum float32
	// active is one more than the last active step, or 0.
	active, gap int32
	// seen is unset for an entry that left a window before any step.
	seen bool
}

// newRecurrence takes the threshold that lazy would at the experiment's budget, or
// at the whole length if there is none.
func newRecurrence(j *Job, full *lane, done func(*experiment.Recurrence)) *recurrence {
	full.keep(backend.Signals{Last: true})
	budget := float64(j.total)
	if b := j.spec.Budget; b.Entries > 0 {
		budget = float64(b.Entries)
	} else if b.Percent > 0 {
		budget *= b.Percent / 100
	} else if b.Bytes > 0 {
		page := int64(j.model.heads() * backend.PageSize * cacheType(j.spec).EntryBytes(j.model.config.HeadSize))
		budget = float64(max(1, b.Bytes/page) * backend.PageSize)
	}
	return &recurrence{full: full, done: done, threshold: 0.15 / budget, heads: make([][]entryHistory, j.model.heads())}
}

func (r *recurrence) predicted(s *lockstep) error {
	if r.full.branch == nil {
		return nil
	}
	b := r.full.branch
	last, err := b.cache.ReadAll(backend.Last)
	for head, row := range last {
		oldest := b.cache.OldestIn(head/s.job.model.config.KVHeads, b.fed-1)
		r.heads[head] = append(r.heads[head], make([]entryHistory, b.fed-len(r.heads[head]))...)
		r.add(head, b.cache.Heads[head].Positions, oldest, row, s.step)
	}
	return err
}

// add takes in a step's attention to each slot, from a query that sees no position below oldest.
func (r *recurrence) add(head int, positions []int32, oldest int32, attention []float32, step int) {
	now := int32(step + 1)
	for slot, a := range attention {
		e := &r.heads[head][positions[slot]]
		e.seen = e.seen || positions[slot] >= oldest
		e.sum += a
		if float64(a) >= r.threshold {
			if e.active > 0 {
				e.gap = max(e.gap, now-e.active)
			}
			e.active = now
		}
	}
}

// turnBegan forgets the positions that a new prompt writes over.
func (r *recurrence) turnBegan(l *lane, move turnMove) {
	if l != r.full {
		return
	}
	kept := move.kept
	for head, entries := range r.heads {
		r.heads[head] = entries[:min(kept, len(entries))]
	}
}

func (r *recurrence) ending(b *branch) error {
	if b == r.full.branch {
		r.done(r.report())
	}
	return nil
}

func (r *recurrence) report() *experiment.Recurrence {
	out := &experiment.Recurrence{Threshold: r.threshold, Gaps: []int{0}}
	var entries, heavy, active, recurring, gaps int
	for _, head := range r.heads {
		head = slices.DeleteFunc(slices.Clone(head), func(e entryHistory) bool { return !e.seen })
		sums := make([]float32, len(head))
		for p, e := range head {
			sums[p] = e.sum
			if e.active > 0 {
				active++
			}
			if e.gap > 1 {
				recurring++
			}
			if e.gap > 0 {
				out.Gaps = append(out.Gaps, make([]int, max(0, int(e.gap)+1-len(out.Gaps)))...)
				out.Gaps[e.gap]++
				gaps++
			}
		}
		slices.Sort(sums)
		for i, left := len(sums)-1, 0.9*column.Sum(sums); i >= 0 && left > 0; i-- {
			heavy, left = heavy+1, left-float64(sums[i])
		}
		entries += len(head)
	}
	n := float64(entries)
	out.HeavyShare, out.ActiveShare, out.RecurringShare = float64(heavy)/n, float64(active)/n, float64(recurring)/n
	for below := 0; 5*below < 4*gaps; below += out.Gaps[out.Window] {
		out.Window++
	}
	return out
}
