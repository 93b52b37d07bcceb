package evict

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/resolve"
)

// Most steps of most policies drop one entry a head: the lowest of a column that the
// device keeps anyway. This path finds it without putting entries in order of position.

func (l *Lane) dropsLowest(s *stage, v *View) bool {
	plain := s.Score == nil && s.Block == 1 && s.AtLeast <= 1 && s.Below == nil && s.Method == resolve.Uniform
	if !plain || len(s.Layers) < l.Env.Config.Layers || s.Share == resolve.ShareModel && s.Column != 0 {
		return false
	}
	for head, h := range v.Cache.Heads {
		if len(h.Positions) != s.Budget+1 || len(v.Cache.Sorted(head)) != s.Budget+1 {
			return false
		}
	}
	return true
}

func (l *Lane) chooseLowest(s *stage, v *View) error {
	if s.Column == 0 {
		l.chooseOldest(s, v)
		return nil
	}
	selection := l.selection(s, v)
	err := v.Cache.OnDevice(func(device backend.Model) error {
		selector, ok := device.(backend.Selector)
		if !ok {
			selector = hostSelector{device, l.Env.Config.KVHeads}
		}
		return selector.Lowest(&v.Cache.Cache, selection, l.slots)
	})
	if err != nil {
		return err
	}
	for head, slot := range l.slots {
		if slot == nanSlot {
			return l.nanScore(head/l.Env.Config.KVHeads, v)
		}
		if slot != noSlot {
			i, _ := slices.BinarySearch(v.Cache.Sorted(head), v.Cache.Heads[head].Positions[slot])
			l.drops[head] = append(l.drops[head], int32(i))
		}
	}
	return nil
}

// chooseOldest serves a stage whose scores all tie.
func (l *Lane) chooseOldest(s *stage, v *View) {
	protected := l.protected(s)
	for head := range l.drops {
		open := v.Cache.Sorted(head)[:s.Budget+1-s.Recent]
		if i := slices.IndexFunc(open, func(p int32) bool { return !protected.Has(p) }); i >= 0 {
			l.drops[head] = append(l.drops[head], int32(i))
		}
	}
}

// selection is what a stage asks the device for. It lasts until the lane's next.
func (l *Lane) selection(s *stage, v *View) backend.Selection {
	if l.slots == nil {
		l.slots, l.recentFrom = make([]int32, l.heads()), make([]int32, l.heads())
	}
	for head := range l.recentFrom {
		l.recentFrom[head] = int32(v.Fed)
		if s.Recent > 0 {
			l.recentFrom[head] = v.Cache.Sorted(head)[s.Budget+1-s.Recent]
		}
	}
	return backend.Selection{
		Column: s.scoreColumn().column, Layerwise: s.Share == resolve.ShareLayer, Spans: l.protected(s), RecentFrom: l.recentFrom,
	}
}

// What a Selector gives in place of a slot.
const (
	noSlot  = -1
	nanSlot = -2
)

// hostSelector selects for a device whose columns are cheap to read.
type hostSelector struct {
	device  backend.Model
	kvHeads int
}

func (h hostSelector) Lowest(c *backend.Cache, s backend.Selection, slots []int32) error {
	r := readers.Get().(*reader)
	defer readers.Put(r)
	for first := 0; first < len(slots); first += h.kvHeads {
		r.raw, r.ranked = r.raw[:0], r.ranked[:0]
		r.reclaim()
		for k := range h.kvHeads {
			r.raw = append(r.raw, r.floats(len(c.Heads[first+k].Positions)))
			r.ranked = append(r.ranked, ranked{score: r.raw[k]})
		}
		if err := h.device.Read(c, first/h.kvHeads, s.Column, r.raw); err != nil {
			return err
		}
		if s.Layerwise {
			meanOf(r.ranked)
		}
		for k, values := range r.raw {
			head := first + k
			if k > 0 && s.Layerwise {
				slots[head] = slots[first]
			} else {
				slots[head] = lowestSlot(values, c.Heads[head].Positions, s.RecentFrom[head], s.Spans)
			}
		}
	}
	return nil
}

func lowestSlot(values []float32, positions []int32, recentFrom int32, spans resolve.Spans) int32 {
	best, least := int32(noSlot), float32(0)
	for slot, value := range values {
		if value > least && best != noSlot {
			continue
		}
		switch p := positions[slot]; {
		case p >= recentFrom || spans.Has(p):
		case value != value:
			return nanSlot
		case best == noSlot || value < least || p < positions[best]:
			best, least = int32(slot), value
		}
	}
	return best
}
