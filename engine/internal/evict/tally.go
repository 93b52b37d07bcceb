package evict

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/policy"
	"kvlab/engine/policy/column"
)

// tallyBlock is how many queries join the sum of products at once. Blocks go by count,
// so no bit depends on where a prefill was cut.
const tallyBlock = 64

// tally is the running sums of one query head's unrotated queries. They are taken from
// the first query, so that the covariance is no small difference of large numbers.
type tally struct {
	count        int
	first        []float32
	sum, lengths []float64
	// products is the lower triangle of a square, for all queries of whole blocks.
	// pending has the rest, as [channel][query of the block].
	products, pending []float32
}

// tallySize is the memory of a tally, in units of four bytes.
func tallySize(headSize int, covariance bool) int {
	if covariance {
		return headSize * (4 + headSize + tallyBlock)
	}
	return 4 * headSize
}

func (t tally) clone() tally {
	return tally{t.count, t.first, slices.Clone(t.sum), slices.Clone(t.lengths), slices.Clone(t.products), slices.Clone(t.pending)}
}

// add takes in a query, with the lengths of its pairs.
func (t *tally) add(query, lengths []float32, covariance bool) {
	size := len(query)
	if t.count == 0 {
		t.first, t.sum, t.lengths = slices.Clone(query), make([]float64, size), make([]float64, size/2)
	}
	if t.count == 0 && covariance {
		t.products, t.pending = make([]float32, size*size), make([]float32, size*tallyBlock)
	}
	for f, length := range lengths {
		t.lengths[f] += float64(length)
	}
	for c, q := range query {
		offset := q - t.first[c]
		t.sum[c] += float64(offset)
		if covariance {
			t.pending[c*tallyBlock+t.count%tallyBlock] = offset
		}
	}
	t.count++
	if covariance && t.count%tallyBlock == 0 {
		t.addPending(t.products)
		clear(t.pending)
	}
}

func (t *tally) addPending(products []float32) {
	size := len(t.first)
	row := make([]float32, size)
	for i := range size {
		column.Dots(row[:i+1], t.pending[i*tallyBlock:][:tallyBlock], t.pending)
		for j, product := range row[:i+1] {
			products[i*size+j] += product
		}
	}
}

// stats are all 0 before the first query.
func (t *tally) stats(size int, covariance bool) policy.QueryStats {
	s := policy.QueryStats{Mean: make([]float32, size), PairLength: make([]float32, size/2)}
	if covariance {
		s.Covariance = make([]float32, size*size)
	}
	n := float64(t.count)
	for c, sum := range t.sum {
		s.Mean[c] = float32(float64(t.first[c]) + sum/n)
	}
	for f, sum := range t.lengths {
		s.PairLength[f] = float32(sum / n)
	}
	if t.products == nil {
		return s
	}
	copy(s.Covariance, t.products)
	t.addPending(s.Covariance)
	for i := range size {
		for j := range i + 1 {
			c := float32((float64(s.Covariance[i*size+j]) - t.sum[i]*t.sum[j]/n) / n)
			s.Covariance[i*size+j], s.Covariance[j*size+i] = c, c
		}
	}
	return s
}

// queriesToTally is how many queries of the pass just made join the stage's tallies.
func (s *stage) queriesToTally(v *View) int {
	if s.Tally == nil || s.Tally.PromptOnly && v.Event >= FirstToken {
		return 0
	}
	return max(0, min(v.Added, v.Fed-s.Tally.Skip))
}

// tallyQueries adds them.
func (l *Lane) tallyQueries(s *stage, v *View) error {
	n := s.queriesToTally(v)
	if n == 0 {
		return nil
	}
	config := &l.Env.Config
	return l.eachLayer(s.Layers, n > 1, func(r *reader, layer int) error {
		r.begin(l, v, layer)
		queries, err := r.queries(n)
		if err != nil {
			return err
		}
		rotation, lengths := config.Rotation(layer, v.Cache.Long), r.floats(config.HeadSize/2)
		turns := make([]column.Turn, n)
		for i := range turns {
			turns[i] = column.TurnBack(rotation, v.rotary(v.Fed-n+i))
		}
		for head := range config.Heads {
			for i, back := range turns {
				query := queries[(i*config.Heads+head)*config.HeadSize:][:config.HeadSize]
				back.Apply(query, query)
				column.PairLengths(lengths, query, rotation)
				s.tallies[layer*config.Heads+head].add(query, lengths, s.Tally.Covariance)
			}
		}
		return nil
	})
}

func (s *stage) queryStats(config *backend.Config, layer int) []policy.QueryStats {
	stats := make([]policy.QueryStats, config.Heads)
	for head := range stats {
		stats[head] = s.tallies[layer*config.Heads+head].stats(config.HeadSize, s.Tally.Covariance)
	}
	return stats
}

// QueryStats is [layer][query head] from the first stage that still keeps a Tally, or nil.
func (l *Lane) QueryStats() (layers [][]policy.QueryStats) {
	i := slices.IndexFunc(l.stages, func(s *stage) bool { return s.tallies != nil })
	for layer := 0; i >= 0 && layer < l.Env.Config.Layers; layer++ {
		layers = append(layers, l.stages[i].queryStats(&l.Env.Config, layer))
	}
	return layers
}
