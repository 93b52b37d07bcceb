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
	return &ModelInfo{Type: o.Type, Config: o.Weights.Config, Parameters: o.Parameters, WeightBytes: o.Parameters * int64(o.DType.Size())}, nil
}
