//go:build linux && !nogpu

package device

import (
	"testing"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/policy"
	"kvlab/gpu/internal/cuda"
)

// paperCard lays a model out and allocates nothing, so that the engine can plan for it.
type paperCard struct{ *Device }

// contextBytes is a generous guess at what the driver takes for itself.
const contextBytes = 512 << 20

func (c paperCard) Load(w *backend.Weights) (backend.Model, error) {
	m := newModel(c.Device, w.Config)
	_, taken := m.layout(w)
	m.available = m.spare(c.ctx.Card.Bytes - contextBytes - taken)
	return m, nil
}

// llama8B is the shape of Llama-3.1-8B on a card of so many GiB.
func llama8B(t *testing.T, gib int64) *engine.Model {
	return get(engine.New(llama8BWeights(), engine.Options{Backend: onPaper(gib)}))(t)
}

func onPaper(gib int64) paperCard {
	return paperCard{&Device{ctx: &cuda.Context{Card: cuda.Card{Name: "on paper", Multiprocessors: 128, Bytes: gib << 30}}}}
}

func llama8BWeights() *backend.Weights {
	c := backend.Config{Layers: 32, Hidden: 4096, FFN: 14336, Vocab: 128256, Heads: 32, KVHeads: 8, HeadSize: 128, Context: 1 << 17}
	matrix := func(rows, cols int) backend.Tensor {
		return backend.Tensor{DType: backend.BFloat16, Rows: rows, Cols: cols, Data: make([]byte, 1)}
	}
	w := &backend.Weights{Config: c, Embed: matrix(c.Vocab, c.Hidden), Output: matrix(c.Vocab, c.Hidden)}
	for range c.Layers {
		w.Layers = append(w.Layers, backend.Layer{
			Q: matrix(4096, 4096), K: matrix(1024, 4096), V: matrix(1024, 4096), O: matrix(4096, 4096),
			Gate: matrix(c.FFN, 4096), Up: matrix(c.FFN, 4096), Down: matrix(4096, c.FFN),
		})
	}
	return w
}

func TestTheCardChoosesTheSizeOfAPass(t *testing.T) {
	for gib, want := range map[int64]int{22: 1024, 80: 2048} {
		if got := get(onPaper(gib).Load(llama8BWeights()))(t).(backend.PassSizer).PassTokens(); got != want {
			t.Errorf("%d GiB: a pass takes %d tokens, want %d", gib, got, want)
		}
	}
	e, spec := emulate(t), specOf(t, "f16", "full")
	spec.Tokens, spec.MaxTokens = make([]int, leastRows), 1
	run(t, get(engine.New(shape(16, 1, backend.BFloat16).Weights(), engine.Options{Backend: e}))(t), spec, engine.RunOptions{})
	if passes := e.get("embed"); passes != 1 {
		t.Errorf("the engine read a prompt that fits one pass in %d", passes)
	}
}

func TestAn8BModelWith32000TokensFits24GB(t *testing.T) {
	spec := experiment.Spec{Tokens: make([]int, 32_000), MaxTokens: 500, Budget: get(experiment.ParseBudget("25%"))(t)}
	for _, c := range policy.Cards() {
		if c.Name != "kvzip" { // It needs a tokenizer.
			spec.Policies = append(spec.Policies, experiment.Policy{Name: c.Name})
		}
	}
	lockstep := get(llama8B(t, 1000).Prepare(spec))(t).Bytes()
	// Cards sold as 24 GB have from 22 to 24 GiB.
	for _, gib := range []int64{22, 24} {
		m := llama8B(t, gib)
		pool, wave := m.Usage().PoolBytes, get(m.Prepare(spec))(t).Bytes()
		t.Logf("%d GiB: the pool has %.2f GiB, the largest wave takes %.2f, and lockstep would take %.2f",
			gib, float64(pool)/(1<<30), float64(wave)/(1<<30), float64(lockstep)/(1<<30))
		if wave > pool || pool >= lockstep || pool > gib<<30-16e9 {
			t.Error("want waves that fit beside 16 GB of weights")
		}
		_, err := m.Prepare(experiment.Spec{Tokens: make([]int, 100_000), MaxTokens: 500, Policies: []experiment.Policy{{Name: "full"}}})
		wantError(t, err, "the longest prompt that would fit")
		t.Log(err)
	}
	spec.Shadow, spec.Policies = true, []experiment.Policy{{Name: "full"}, {Name: "h2o"}, {Name: "snapkv"}, {Name: "streaming"}}
	t.Logf("with a shadow, a wave takes %.2f GiB", float64(get(llama8B(t, 24).Prepare(spec))(t).Bytes())/(1<<30))
}
