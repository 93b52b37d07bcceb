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

// thresholdFactors are the multiples of the threshold at which activity is followed. How
// many entries recur depends on where the bar is, so one threshold alone would mislead.
var thresholdFactors = [...]float64{1, 10, 100}

type entryHistory struct {
	sum float32
	// levels has one activity for each of thresholdFactors.
	levels [len(thresholdFactors)]activity
	// seen is unset for an entry that left a window before any step.
	seen bool
}

// activity tells when an entry's attention reached a threshold.
type activity struct {
	// last is one more than the last such step, or 0.
	last int32
	// gap is the longest interval between two such steps.
	gap int32
}

func (a *activity) mark(step int) {
	now := int32(step + 1)
	if a.last > 0 {
		a.gap = max(a.gap, now-a.last)
	}
	a.last = now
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
	for slot, a := range attention {
		e := &r.heads[head][positions[slot]]
		e.seen = e.seen || positions[slot] >= oldest
		e.sum += a
		for level, factor := range thresholdFactors {
			if float64(a) >= factor*r.threshold {
				e.levels[level].mark(step)
			}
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
	var entries, heavy int
	var active, recurring [len(thresholdFactors)]int
	gaps := []int{0}
	for _, head := range r.heads {
		head = slices.DeleteFunc(slices.Clone(head), func(e entryHistory) bool { return !e.seen })
		entries += len(head)
		heavy += heavyEntries(head)
		for _, e := range head {
			for level, a := range e.levels {
				if a.last > 0 {
					active[level]++
				}
				if a.gap > 1 {
					recurring[level]++
				}
			}
			if gap := int(e.levels[0].gap); gap > 0 {
				gaps = append(gaps, make([]int, max(0, gap+1-len(gaps)))...)
				gaps[gap]++
			}
		}
	}
	share := func(count int) float64 { return float64(count) / float64(entries) }
	var levels []experiment.RecurrenceLevel
	for level, factor := range thresholdFactors {
		levels = append(levels, experiment.RecurrenceLevel{
			Threshold: factor * r.threshold, ActiveShare: share(active[level]), RecurringShare: share(recurring[level]),
		})
	}
	return &experiment.Recurrence{
		HeavyShare: share(heavy), Threshold: r.threshold, ActiveShare: levels[0].ActiveShare, RecurringShare: levels[0].RecurringShare,
		Gaps: gaps, Window: usualGap(gaps), Stricter: levels[1:],
	}
}

// heavyEntries counts the fewest entries that draw 90% of a head's attention.
func heavyEntries(head []entryHistory) (count int) {
	sums := make([]float32, len(head))
	for i, e := range head {
		sums[i] = e.sum
	}
	slices.Sort(sums)
	for left := 0.9 * column.Sum(sums); count < len(sums) && left > 0; count++ {
		left -= float64(sums[len(sums)-1-count])
	}
	return count
}

// usualGap is the 80th percentile of a histogram of gaps.
func usualGap(gaps []int) (gap int) {
	total := 0
	for _, count := range gaps {
		total += count
	}
	for below := 0; 5*below < 4*total; below += gaps[gap] {
		gap++
	}
	return gap
}
