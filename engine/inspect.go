package engine

import (
	"cmp"
	"context"
	"fmt"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/hub"
	"kvlab/engine/internal/model"
)

// ModelInfo is what a model's config.json alone says of it.
type ModelInfo struct {
	// Type is the model_type.
	Type   string
	Config backend.Config
	// Parameters counts the weights, a tied matrix once. WeightBytes is their size in
	// the format that the config names, or in bf16 if it names none.
	Parameters, WeightBytes int64
	// Q8Bytes is the size of the matrices under Options.Weights "q8".
	Q8Bytes int64
}

// Inspect reads the config of a hub id or folder, and downloads nothing else. If the
// engine cannot run such a model, an experiment.InputError says why. progress may be nil.
func Inspect(ctx context.Context, name string, progress func(experiment.Progress)) (*ModelInfo, error) {
	name = cmp.Or(name, experiment.DefaultModel)
	dir, err := hub.ResolveConfig(ctx, name, progress)
	if err != nil {
		return nil, err
	}
	o, err := model.ReadOutline(dir)
	if err != nil {
		return nil, fmt.Errorf("model %s: %w", name, err)
	}
	return &ModelInfo{
		Type: o.Type, Config: o.Weights.Config, Parameters: o.Parameters,
		WeightBytes: o.Parameters * int64(o.DType.Size()), Q8Bytes: q8Bytes(o),
	}, nil
}

// q8Bytes counts what backend.Q8Backend describes: the embeddings as they are, and
// for each group of the other matrices its codes and a scale of two bytes.
func q8Bytes(o *model.Outline) int64 {
	w := o.Weights
	rounded := []backend.Tensor{w.Output}
	for _, l := range w.Layers {
		rounded = append(rounded, l.Q, l.K, l.V, l.O, l.Gate, l.Up, l.Down)
	}
	bytes := int64(w.Embed.Rows) * int64(w.Embed.Cols) * int64(o.DType.Size())
	for _, t := range rounded {
		groups := (t.Cols + backend.Q8Group - 1) / backend.Q8Group
		bytes += int64(t.Rows) * int64(groups) * (backend.Q8Group + 2)
	}
	return bytes
}
