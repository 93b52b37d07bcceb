package engine

import (
	"kvlab/engine/backend"
	"kvlab/engine/internal/evict"
)

// A policy with hindsight reads the attention that the full lane has yet to pay. That
// is what the full lane had paid by the end of an earlier run, less what it has paid so far.

func hasHindsight(lane *evict.Blueprint) bool { return lane.Hindsight }

// finalAttention runs the full lane alone, and returns each head's summed attention at its end.
func (r *run) finalAttention() ([][]float32, error) {
	w := r.newWave([]int{r.job.full})
	reader := &finalReader{sums: make([][]float32, r.job.model.heads()), kvHeads: r.job.model.config.KVHeads}
	w.full.keep(backend.Signals{Sum: true})
	w.observe(reader)
	err := w.run()
	return reader.sums, err
}

// finalReader reads each entry's summed attention when it leaves a window, or else at the end.
type finalReader struct {
	inattentive
	// sums is [head][position].
	sums    [][]float32
	kvHeads int
}

func (f *finalReader) expiring(b *branch, positions [][]int32) error {
	for head := 0; head < len(positions); head += f.kvHeads {
		if len(positions[head]) == 0 {
			continue
		}
		if err := f.read(b, head/f.kvHeads); err != nil {
			return err
		}
	}
	return nil
}

func (f *finalReader) ending(b *branch) error {
	for layer := range len(f.sums) / f.kvHeads {
		if err := f.read(b, layer); err != nil {
			return err
		}
	}
	return nil
}

// read notes the sums so far of all that a layer holds.
func (f *finalReader) read(b *branch, layer int) error {
	sums, err := b.cache.Read(layer, backend.Sum)
	for k, bySlot := range sums {
		head := layer*f.kvHeads + k
		f.sums[head] = append(f.sums[head], make([]float32, b.fed-len(f.sums[head]))...)
		for slot, position := range b.cache.Heads[head].Positions {
			f.sums[head][position] = bySlot[slot]
		}
	}
	return err
}

// hindsight gives policies their View.Future.
type hindsight struct {
	inattentive
	full    *lane
	final   [][]float32
	kvHeads int
}

func newHindsight(full *lane, final [][]float32, kvHeads int) *hindsight {
	full.keep(backend.Signals{Sum: true})
	return &hindsight{full: full, final: final, kvHeads: kvHeads}
}

func (h *hindsight) passed(b *branch) error {
	b.view.Future = h.future
	return nil
}

func (h *hindsight) gathering(questions []backend.Question) []backend.Question {
	if len(questions) == 0 || h.full.branch == nil {
		return questions
	}
	return append(questions, backend.Question{Cache: &h.full.branch.cache.Cache, Columns: []backend.Column{backend.Sum}})
}

// future is one layer's attention still to come, by KV head and position.
func (h *hindsight) future(layer int) ([][]float32, error) {
	future := make([][]float32, h.kvHeads)
	if h.full.branch == nil {
		return future, nil
	}
	paid, err := h.full.branch.cache.ReadByPosition(layer, backend.Sum)
	if err != nil {
		return nil, err
	}
	for k := range future {
		final := h.final[layer*h.kvHeads+k]
		future[k] = paid[k][:min(len(paid[k]), len(final))]
		for p, sum := range future[k] {
			future[k][p] = final[p] - sum
		}
	}
	return future, nil
}
