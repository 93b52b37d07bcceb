package engine

import (
	"kvlab/engine/backend"
	"kvlab/engine/internal/evict"
)

// A policy with hindsight reads the attention that the full lane has yet to pay. That
// is what the full lane had paid by the end of an earlier run, less what it has paid so far.

func hasHindsight(lane *evict.Plan) bool { return lane.Hindsight }

// finalAttention runs the full lane alone, and returns each head's summed attention at its end.
func (r *run) finalAttention() ([][]float32, error) {
	w := r.newWave([]int{r.job.full})
	reader := &finalReader{}
	w.full.keep(backend.Signals{Sum: true})
	w.observe(reader)
	err := w.run()
	return reader.sums, err
}

// finalReader reads the summed attention of a branch that ends.
type finalReader struct {
	inattentive
	sums [][]float32
}

func (f *finalReader) ending(b *branch) (err error) {
	f.sums, err = b.cache.ReadAll(backend.Sum)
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
	paid, err := h.full.branch.cache.Read(layer, backend.Sum)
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
