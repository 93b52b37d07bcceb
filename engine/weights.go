package engine

import (
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

// withWeights gives the back end that loads the weights in the form that Options.Weights names.
func withWeights(b backend.Backend, weights string) (backend.Backend, error) {
	able, ok := b.(backend.Q8Backend)
	switch {
	case weights == "":
		return b, nil
	case weights != "q8":
		return nil, experiment.Invalidf("weights is %.40q; give q8, or leave it out for the checkpoint's own", weights)
	case !ok:
		return nil, experiment.Invalidf("%s cannot run 8-bit weights; leave out weights: q8, or use the CPU", b.Name())
	}
	return able.Q8(), nil
}

// Weights is the Options.Weights that the model was loaded with.
func (m *Model) Weights() string { return m.weights }

// settleWeights makes a spec name the model's weights. One that names none takes them as they are.
func (m *Model) settleWeights(spec *experiment.Spec) error {
	if spec.Weights != "" && spec.Weights != m.weights {
		return experiment.Invalidf("the spec asks for weights: %s, and the model was loaded with the checkpoint's own; "+
			"load it with Options.Weights", spec.Weights)
	}
	spec.Weights = m.weights
	return nil
}
