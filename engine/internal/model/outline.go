package model

import (
	"cmp"

	"kvlab/engine/backend"
)

// Outline is what config.json alone says of a model.
type Outline struct {
	// Type is the model_type.
	Type string
	// Weights has the model's description and the shapes of its matrices, and no data.
	Weights *backend.Weights
	// Parameters counts the weights, a tied matrix once.
	Parameters int64
	// DType is the format that the config names: bf16 if it names none that we read.
	DType backend.DType
}

// ReadOutline needs no file but config.json. It refuses the configs that Open does.
func ReadOutline(dir string) (*Outline, error) {
	c, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	var p picker
	o := &Outline{Type: c.Type, Weights: p.weights(c), DType: backend.BFloat16}
	o.Parameters = p.values
	switch cmp.Or(c.DType, c.OldDType) {
	case "float32":
		o.DType = backend.Float32
	case "float16":
		o.DType = backend.Float16
	}
	return o, nil
}
