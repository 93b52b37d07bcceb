package engine

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/internal/model"
	"kvlab/engine/internal/oracle"
)

// naive follows a lane with the float64 model.
type naive struct {
	*backend.Weights
	model  *oracle.Model
	memory *oracle.Memory
	fed    int
	// renumber and long set the fields of the same names in the memory.
	renumber, long bool
	// sparse applies to the decode steps of a replay.
	sparse backend.Sparse
	// visible lists the positions that each head has not evicted.
	visible [][]int32
	// attention is [head][position], from the newest token.
	attention [][]float64
}

func newNaive(t testing.TB, name string) *naive {
	c, err := model.Open(filepath.Join(referenceDir, name))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return naiveOf(c.Weights)
}

func naiveOf(w *backend.Weights) *naive {
	n := &naive{Weights: w, model: oracle.New(w)}
	n.reset()
	return n
}

func (n *naive) reset() {
	n.memory, n.fed = n.model.NewMemory(backend.F32), 0
	n.visible, n.attention = make([][]int32, len(n.memory.Heads)), make([][]float64, len(n.memory.Heads))
}

// feed takes one token and returns the probabilities of the next.
func (n *naive) feed(token int) []float64 {
	n.memory.Renumber, n.memory.Long = n.renumber, n.long
	logits := n.model.Feed(n.memory, int32(token), int32(n.fed), n.fed)
	for head, entries := range n.memory.Heads {
		n.visible[head], n.attention[head] = append(n.visible[head], int32(n.fed)), make([]float64, n.fed+1)
		for _, e := range entries {
			n.attention[head][e.Position] = e.Columns[backend.Last]
		}
	}
	n.fed++
	return oracle.Softmax(logits)
}

func (n *naive) feedAll(tokens []int) (next []float64) {
	for _, token := range tokens {
		next = n.feed(token)
	}
	return next
}

func (n *naive) mask(evicted [][]int32) {
	for head, gone := range evicted {
		n.visible[head] = slices.DeleteFunc(n.visible[head], func(p int32) bool { return slices.Contains(gone, p) })
		n.memory.Heads[head] = slices.DeleteFunc(n.memory.Heads[head], func(e oracle.Entry) bool { return slices.Contains(gone, e.Position) })
	}
}

// replay returns, for each step, how far a lane's log-probability is from the masked model's.
func (n *naive) replay(o outcome, lane int) (errs []float64) {
	n.reset()
	next := n.feedAll(o.plan.Prompt)
	n.memory.Sparse = n.sparse
	for step, token := range o.Lanes[lane].Tokens {
		errs = append(errs, math.Abs(math.Log(next[token])-float64(o.Lanes[lane].Logprobs[step])))
		n.mask(o.steps[step].Trace.Lanes[lane].Evicted)
		next = n.feed(token)
	}
	return errs
}
