package engine

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/evict"
	"kvlab/engine/internal/resolve"
)

// Dump asks a run for the numbers behind its steps. Each step gives them for its newest
// query, the one that chose its token, and for the entries held before its last eviction.
type Dump struct {
	// Kinds has any of these, each a Tensor for one KV head:
	//
	//	attention   [query heads of the group, entries]
	//	queries     [query heads of the group, head size]: normed and rotated, not scaled
	//	keys        [entries, head size]: rotated, as stored
	//	values      [entries, head size]
	//	scores      [entries]: the policy's, at a step in which it has any
	//
	// Entries are in order of position. A tensor of the kind "positions" lists them, and
	// one of the kind "score_positions" lists those of the scores.
	Kinds []string
	// Lanes, Steps, Layers and Heads, the KV heads of a layer, choose by index. Nil chooses all.
	Lanes, Steps, Layers, Heads []int
	// Write gets each tensor, and may keep it. An error ends the run.
	Write func(Tensor) error
}

// Tensor is some numbers of one KV head at one step.
type Tensor struct {
	Kind                    string
	Lane, Step, Layer, Head int
	Shape                   []int
	// Positions is set for the two kinds of positions, and Values for the others.
	Values    []float32
	Positions []int32
}

var dumpKinds = []string{"attention", "scores", "keys", "values", "queries"}

func (d *Dump) wants(kind string) bool { return slices.Contains(d.Kinds, kind) }

// chosen lists the indices below n that a choice takes.
func chosen(choice []int, n int) (indices []int) {
	if choice != nil {
		return slices.Compact(slices.Sorted(slices.Values(choice)))
	}
	for i := range n {
		indices = append(indices, i)
	}
	return indices
}

func (j *Job) checkDump(d *Dump) error {
	if len(d.Kinds) == 0 {
		return experiment.Unknown("kind to dump", "", dumpKinds)
	}
	for _, kind := range d.Kinds {
		if !slices.Contains(dumpKinds, kind) {
			return experiment.Unknown("kind to dump", kind, dumpKinds)
		}
	}
	config := j.model.config
	for _, c := range []struct {
		name   string
		choice []int
		count  int
	}{{"lane", d.Lanes, j.shown}, {"step", d.Steps, j.steps}, {"layer", d.Layers, config.Layers}, {"KV head", d.Heads, config.KVHeads}} {
		if i := slices.IndexFunc(c.choice, func(n int) bool { return n < 0 || n >= c.count }); i >= 0 {
			return experiment.Invalidf("there is no %s %d to dump; give 0 to %d", c.name, c.choice[i], c.count-1)
		}
	}
	if _, able := j.model.pool.Device.(backend.VectorReader); !able && (d.wants("values") || d.wants("queries")) {
		return experiment.Invalidf("%s cannot read values or queries; leave them out of the dump, or use the CPU", j.model.Device())
	}
	return nil
}

// DumpSize bounds a dump: the bytes of its numbers, and the number of its tensors.
func (j *Job) DumpSize(d Dump) (bytes, tensors int64, err error) {
	if err := j.checkDump(&d); err != nil {
		return 0, 0, err
	}
	config := j.model.config
	group := config.Heads / config.KVHeads
	perEntry, perHead, kinds := 1, 0, 1 // the positions
	for kind, numbers := range map[string]int{"attention": group, "keys": config.HeadSize, "values": config.HeadSize, "scores": 2, "queries": 0} {
		if d.wants(kind) {
			perEntry += numbers
			kinds++
		}
	}
	if d.wants("scores") {
		kinds++
	}
	if d.wants("queries") {
		perHead = group * config.HeadSize
	}
	layers, heads, steps := chosen(d.Layers, config.Layers), len(chosen(d.Heads, config.KVHeads)), chosen(d.Steps, j.steps)
	everyHead := len(layers)*heads == j.model.heads()
	for _, lane := range chosen(d.Lanes, j.shown) {
		for _, layer := range layers {
			most := j.dumpedEntries(j.lanes[lane], layer, everyHead)
			for _, step := range steps {
				entries := most
				if len(j.spec.Turns) == 0 {
					entries = min(entries, j.shape.Prompt+step)
				}
				bytes += 4 * int64(heads) * int64(perEntry*entries+perHead)
				tensors += int64(heads * kinds)
			}
		}
	}
	return bytes, tensors, nil
}

// dumpedEntries bounds what a head of a layer adds to a dump in one step. An uneven
// allocation holds only on the mean of all heads, so a few chosen ones may have any length.
func (j *Job) dumpedEntries(lane *evict.Blueprint, layer int, everyHead bool) int {
	uneven := slices.ContainsFunc(lane.Stages, func(s *resolve.Stage) bool { return s.Method != resolve.Uniform })
	if uneven && !everyHead {
		return j.shape.Total
	}
	before, after := lane.EntriesIn(layer, j.shape)
	return max(before, after)
}
