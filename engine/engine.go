// Package engine runs a language model under several KV-cache eviction policies at
// once. Lanes share one prefill, and each step is one pass over the weights.
//
// A lane's result depends only on the model, the spec and the back end: never on
// the other lanes, other runs, threads or the prefix cache.
//
// The package knows no GPU, server or database; a caller hands it a back end.
package engine

import (
	"context"
	"math"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/cpu"
	"kvlab/engine/internal/evict"
	"kvlab/engine/internal/hub"
	"kvlab/engine/internal/resolve"
	"kvlab/engine/internal/text"
)

// version is part of every run's key. Raise it with any change that alters a result.
const version = "engine/1"

// CPU returns the CPU back end. With 0 threads it uses every core.
func CPU(threads int) backend.Backend { return cpu.New(threads) }

// Local reports whether a model can be loaded without a download.
func Local(name string) bool { return hub.Local(name) }

// CacheDir is the folder that holds downloaded models.
func CacheDir() string { return hub.CacheDir() }

// Check finds what is wrong with a spec as far as can be told without its model.
func Check(spec experiment.Spec) error {
	if err := spec.Validate(); err != nil {
		return err
	}
	_, err := resolveWithoutModel(spec)
	return err
}

func resolveWithoutModel(spec experiment.Spec) ([]*evict.Blueprint, error) {
	// The least shape and a vast prompt give any budget the benefit of the doubt.
	const vast = math.MaxInt32
	env := resolve.Env{
		Config: backend.Config{Layers: 1, Heads: 1, KVHeads: 1, HeadSize: 2}, NoModel: true,
		Cache: cacheType(spec), Budget: spec.Budget, Context: vast, Prompt: vast, Total: vast,
		Locate: func([]experiment.Pin) (resolve.Spans, error) { return nil, nil },
	}
	return resolveLanes(spec, env)
}

func cacheType(spec experiment.Spec) backend.Type {
	if spec.Cache == "f32" {
		return backend.F32
	}
	return backend.F16
}

// Tokenizer is a model's own tokenizer. It is safe for concurrent use.
type Tokenizer struct{ t *text.Tokenizer }

// LoadTokenizer reads the tokenizer of a hub id or folder, without the weights.
// progress may be nil.
func LoadTokenizer(ctx context.Context, name string, progress func(experiment.Progress)) (*Tokenizer, error) {
	dir, err := hub.Resolve(ctx, name, false, progress)
	if err != nil {
		return nil, err
	}
	t, err := text.Load(dir)
	if err != nil {
		return nil, err
	}
	return &Tokenizer{t}, nil
}

// Encode gives the ids of a raw prompt: control markers are matched, and a start
// token is added if the tokenizer asks for one.
func (t *Tokenizer) Encode(s string) []int { return convertIDs[int](t.t.Encode(s, true).IDs) }

// Decode gives the text of ids, without control markers.
func (t *Tokenizer) Decode(ids []int) string { return t.t.Decode(convertIDs[int32](ids)) }

func convertIDs[To, From int | int32](ids []From) []To {
	out := make([]To, len(ids))
	for i, id := range ids {
		out[i] = To(id)
	}
	return out
}

// Pieces gives the text of each token, control markers included. A character that
// spans several tokens stands in the last of them.
func (t *Tokenizer) Pieces(ids []int) []string { return t.t.Pieces(convertIDs[int32](ids)) }
