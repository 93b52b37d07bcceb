package evict

import (
	"kvlab/engine/backend"
	"kvlab/engine/policy"
	"kvlab/engine/policy/column"
)

// loadVectors fills Keys and Values.
func (r *reader) loadVectors(needs policy.Signal) error {
	if needs&(policy.Keys|policy.UnrotatedKeys) != 0 {
		err := r.vectors(func(h *policy.Head) *[]float32 { return &h.Keys }, func(device backend.Model, c *backend.Cache, dst [][]float32) error {
			return device.Read(c, r.layer, backend.Keys, dst)
		})
		if err != nil {
			return err
		}
	}
	for k := 0; needs&policy.UnrotatedKeys != 0 && k < len(r.heads); k++ {
		h := &r.heads[k]
		for i, p := range h.Position {
			column.TurnBack(h.Rotation, r.view.rotary(int(p))).Apply(h.Key(i), h.Key(i))
		}
	}
	if needs&policy.Values == 0 {
		return nil
	}
	return r.vectors(func(h *policy.Head) *[]float32 { return &h.Values }, func(device backend.Model, c *backend.Cache, dst [][]float32) error {
		return device.(backend.VectorReader).ReadValues(c, r.layer, dst)
	})
}

// vectors fills a field of each head with HeadSize values an entry.
func (r *reader) vectors(field func(*policy.Head) *[]float32, fetch func(backend.Model, *backend.Cache, [][]float32) error) error {
	size := r.lane.Env.Config.HeadSize
	raw, err := r.bySlot(size, fetch)
	if err != nil {
		return err
	}
	for k := range r.heads {
		order := r.view.Cache.Order(r.index(k))
		vectors := r.floats(len(order) * size)
		for i, slot := range order {
			copy(vectors[i*size:], raw[k][int(slot)*size:][:size])
		}
		*field(&r.heads[k]) = vectors
	}
	return nil
}

// queries reads the layer's newest n queries, as [query][query head][channel].
func (r *reader) queries(n int) ([]float32, error) {
	config, c := &r.lane.Env.Config, r.view.Cache
	all := r.floats(n * config.Heads * config.HeadSize)
	return all, c.OnDevice(func(device backend.Model) error {
		return device.(backend.VectorReader).ReadQueries(&c.Cache, r.layer, n, all)
	})
}

// loadQueries fills Queries and QueryStats.
func (r *reader) loadQueries(s *stage) error {
	config := &r.lane.Env.Config
	group := config.Heads / config.KVHeads
	if s.Tally != nil {
		stats := s.queryStats(config, r.layer)
		for k := range r.heads {
			r.heads[k].QueryStats = stats[k*group:][:group]
		}
	}
	if s.Queries == 0 {
		return nil
	}
	n, size := len(r.view.newestQueries(s.Queries)), group*config.HeadSize
	all, err := r.queries(n)
	for i := range n {
		for k := range r.heads {
			r.heads[k].Queries = append(r.heads[k].Queries, all[(i*len(r.heads)+k)*size:][:size])
		}
	}
	return err
}

// window is what a stage asks the device about the newest queries.
func (s *stage) window(v *View, layer int, kind backend.WindowKind) backend.Window {
	w := backend.Window{Kind: kind, Positions: v.newestQueries(len(s.Window))}
	w.Oldest = v.Cache.OldestIn(layer, v.Fed)
	if kind == backend.WeightedAttention {
		w.Weights = s.Window[len(s.Window)-len(w.Positions):]
	}
	return w
}

// rows reads a window, and returns [head][row][entry].
func (r *reader) rows(w backend.Window) ([][][]float32, error) {
	rows := len(w.Positions)
	if w.Kind == backend.WeightedAttention {
		rows = r.heads[0].Group
	}
	raw, err := r.bySlot(rows, func(device backend.Model, c *backend.Cache, dst [][]float32) error {
		return device.ReadWindow(c, r.layer, w, dst)
	})
	if err != nil {
		return nil, err
	}
	out := make([][][]float32, len(raw))
	for k := range raw {
		for row := range rows {
			out[k] = append(out[k], r.byPosition(k, raw[k][row*len(raw[k])/rows:]))
		}
	}
	return out, nil
}

func (r *reader) loadWindows(s *stage) error {
	if s.Needs&policy.WindowLogits != 0 {
		logits, err := r.rows(s.window(r.view, r.layer, backend.GroupLogits))
		if err != nil {
			return err
		}
		for k := range logits {
			r.heads[k].WindowLogits = logits[k]
		}
	}
	if s.Needs&policy.WindowAttention != 0 {
		votes, err := r.rows(s.window(r.view, r.layer, backend.WeightedAttention))
		if err != nil {
			return err
		}
		for k := range votes {
			r.heads[k].WindowAttention = votes[k]
		}
	}
	return nil
}
