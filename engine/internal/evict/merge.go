package evict

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cache"
	"kvlab/engine/policy"
	"kvlab/engine/policy/column"
)

// blend is the value that a surviving entry has once others are merged into it.
type blend struct {
	head     int
	position int32
	value    []float32
}

// blend works out what merging makes of an eviction that is about to happen. It is
// nil for a lane that does not merge.
func (l *Lane) blend(v *View, drop [][]int32) ([]blend, error) {
	if !l.Merges {
		return nil, nil
	}
	kvHeads := l.Env.Config.KVHeads
	var layers []int
	for head, gone := range drop {
		if len(gone) > 0 {
			layers = append(layers, head/kvHeads)
		}
	}
	blends := make([][]blend, len(drop))
	err := l.eachLayer(slices.Compact(layers), true, func(r *reader, layer int) error {
		r.begin(l, v, layer)
		if err := r.loadVectors(policy.Keys | policy.Values); err != nil {
			return err
		}
		for k := range r.heads {
			head := layer*kvHeads + k
			blends[head] = blendHead(&r.heads[k], head, drop[head])
		}
		return nil
	})
	return slices.Concat(blends...), err
}

// blendHead merges each entry that goes into the survivor whose key is most like its own.
func blendHead(h *policy.Head, head int, gone []int32) []blend {
	var survivors []int
	var directions []float32
	for i := range h.Position {
		if _, goes := slices.BinarySearch(gone, int32(i)); !goes {
			survivors, directions = append(survivors, i), appendUnit(directions, h.Key(i))
		}
	}
	if len(survivors) == 0 {
		return nil
	}
	sums, weights := make([][]float32, len(survivors)), make([]float32, len(survivors))
	cosines, direction := make([]float32, len(survivors)), []float32{}
	for _, i := range gone {
		direction = appendUnit(direction[:0], h.Key(int(i)))
		column.Dots(cosines, direction, directions)
		cosine := slices.Max(cosines)
		if !(cosine > 0) {
			continue
		}
		nearest := slices.Index(cosines, cosine)
		value, kept := h.Value(int(i)), h.Value(survivors[nearest])
		length := column.Norm(value)
		weight := cosine * length / (length + column.Norm(kept) + 1e-6)
		if sums[nearest] == nil {
			sums[nearest] = slices.Clone(kept)
		}
		for c, x := range value {
			sums[nearest][c] += weight * x
		}
		weights[nearest] += weight
	}
	var blends []blend
	for k, sum := range sums {
		for c := range sum {
			sum[c] /= 1 + weights[k]
		}
		if sum != nil {
			blends = append(blends, blend{head, h.Position[survivors[k]], sum})
		}
	}
	return blends
}

// appendUnit appends a vector scaled to length 1, or a zero vector as it is.
func appendUnit(dst, x []float32) []float32 {
	scale := 1 / max(column.Norm(x), 1e-12)
	for _, v := range x {
		dst = append(dst, v*scale)
	}
	return dst
}

// storeBlends comes after the eviction, so that only the pages which stay are copied.
func storeBlends(c *cache.Cache, blends []blend) error {
	if len(blends) == 0 {
		return nil
	}
	var slots []backend.Slot
	var values []float32
	for _, b := range blends {
		i, _ := slices.BinarySearch(c.Sorted(b.head), b.position)
		slots = append(slots, backend.Slot{Head: int32(b.head), Slot: c.Order(b.head)[i]})
		values = append(values, b.value...)
	}
	return c.SetValues(slots, values)
}
