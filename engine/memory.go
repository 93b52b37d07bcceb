package engine

import (
	"fmt"
	"slices"
	"sort"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/cache"
	"kvlab/engine/internal/evict"
	"kvlab/engine/internal/resolve"
)

// waveBytes bounds the memory of a wave. Once the prefill is over, evicted tells which
// lanes have evicted; before that it is nil.
func (j *Job) waveBytes(wave []int, shape resolve.Shape, evicted []bool) int64 {
	wide, heads := cacheType(j.spec), int64(j.model.heads())
	pages := func(entries int, t backend.Type) int64 {
		// One page more allows for a copied last page, and for heads of uneven length.
		return heads * int64((cache.Pages(entries)+1)*backend.PageSize*t.EntryBytes(j.model.config.HeadSize))
	}
	// Windows write over their pages, so lanes cannot count on sharing them.
	alone := len(wave) == 1 && !j.spec.AnswerTurns || j.model.config.Windowed()
	var total int64
	shared := 0
	for _, i := range wave {
		lane := j.lanes[i]
		before, after := lane.Entries(shape)
		prompt := min(before, shape.Prompt)
		if evicted != nil && evicted[i] && after > 0 {
			before, prompt = after, 0
		}
		longest := max(before, after)
		own := pages(longest, lane.Type)
		switch {
		case lane.Type != wide && (evicted != nil || lane.NarrowStart):
		case lane.Type != wide:
			// It evicts in the wide type, and holds both while it converts.
			shared, own = max(shared, prompt), own+pages(min(prompt, after), wide)
		case alone || lane.Truncate > 0:
		case after > 0:
			// It shares the prompt, adds to it, and then copies what it keeps.
			shared, own = max(shared, prompt), pages(min(longest, before-prompt+after), wide)
		case lane.Budget > 0:
			shared = max(shared, prompt)
		default:
			shared, own = max(shared, prompt), pages(longest-prompt, wide)
		}
		// Beside the policy's signals, each entry has its position and perhaps its last attention.
		entries := int(heads) * longest
		own += lane.Start().SignalBytes(entries) + 8*int64(entries)
		total += own * j.copies(lane)
	}
	if shared > 0 {
		total += pages(shared, wide)
	}
	return total
}

// copies is how many caches a lane may have at once.
func (j *Job) copies(lane *evict.Blueprint) int64 {
	n := int64(1)
	if j.spec.Shadow && !lane.Reference() {
		n++
	}
	if j.spec.AnswerTurns {
		n++
	}
	return n
}

// withLane returns a wave with one more lane, and with the full lane if that one needs it.
func (j *Job) withLane(wave []int, lane int) []int {
	wave = append(slices.Clone(wave), lane)
	if j.needsFull(j.lanes[lane]) {
		wave = append(wave, j.full)
	}
	slices.Sort(wave)
	return slices.Compact(wave)
}

// groupWaves puts lanes, in order, into groups that fit in the pool together.
func (j *Job) groupWaves() ([][]int, error) {
	capacity := j.model.Usage().PoolBytes
	var waves [][]int
	for lane := range j.lanes {
		if slices.ContainsFunc(waves, func(wave []int) bool { return slices.Contains(wave, lane) }) {
			continue
		}
		if last := len(waves) - 1; last >= 0 {
			if wider := j.withLane(waves[last], lane); j.waveBytes(wider, j.shape, nil) <= capacity {
				waves[last] = wider
				continue
			}
		}
		wave := j.withLane(nil, lane)
		if j.waveBytes(wave, j.shape, nil) > capacity {
			return nil, j.tooLarge(wave, lane)
		}
		waves = append(waves, wave)
	}
	return waves, nil
}

func (j *Job) tooLarge(wave []int, lane int) error {
	capacity := j.model.Usage().PoolBytes
	longest := sort.Search(j.shape.Prompt, func(n int) bool {
		shape := j.shape
		shape.Prompt, shape.Total = n+1, shape.Total-shape.Prompt+n+1
		return j.waveBytes(wave, shape, nil) > capacity
	})
	fix := fmt.Sprintf("the longest prompt that would fit has %d tokens, and this one has %d", longest, j.shape.Prompt)
	if longest == 0 {
		fix = "no prompt would fit, so lower max_tokens or the budget"
	}
	what := "lane " + j.lanes[lane].Label
	if len(wave) > 1 {
		what += ", beside the full cache that it is compared with,"
	}
	return experiment.Invalidf("%s needs %d bytes of cache memory, and %d bytes are free on %s; %s",
		what, j.waveBytes(wave, j.shape, nil), capacity, j.model.Device(), fix)
}
