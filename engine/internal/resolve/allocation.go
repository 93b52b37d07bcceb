package resolve

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/formula"
	"kvlab/engine/policy"
)

// The methods of allocation. All but the last two are values of the option.
const (
	Uniform   = "uniform"
	Pyramid   = "pyramid"
	Adaptive  = "adaptive"
	Model     = "model"
	Weighted  = "weights"
	ByProfile = "profile"
)

// Allocation says how a stage divides its budget among layers and heads.
type Allocation struct {
	Method string
	Beta   float64
	// Safeguard is the share of the budget that each head is sure of.
	Safeguard float64
	// Weights, by head, are set for the methods Weighted and ByProfile.
	Weights []float64
}

func (p *Recipe) allocation(d *draft, set policy.Settings) (Allocation, error) {
	a := Allocation{Method: set.Text("allocation"), Beta: set.Float("beta")}
	if mapping, ok := d.given["allocation"].(map[string]any); ok {
		var err error
		a.Method, a.Weights, err = p.weigh(mapping)
		if err != nil {
			return a, fmt.Errorf("allocation: %w", err)
		}
	}
	if a.Method == Adaptive || a.Method == ByProfile {
		a.Safeguard = set.Float("safeguard")
	}
	return a, nil
}

// weigh gives a weight to each head of the model.
func (p *Recipe) weigh(mapping map[string]any) (method string, weights []float64, err error) {
	if len(mapping) != 1 {
		return "", nil, experiment.Invalidf(`give one of weights, file and profile, as in {weights: "layers - layer"} or {profile: heads.json}`)
	}
	key := slices.Collect(maps.Keys(mapping))[0]
	_, listed := mapping[key].([]any)
	switch source := strings.ToLower(key); {
	case source == "profile":
		weights, err = p.profileWeights(mapping[key])
		return ByProfile, weights, err
	case source == "file":
		weights, err = p.readWeights(mapping[key])
	case source != "weights":
		err = experiment.Unknown("key", key, []string{"weights", "file", "profile"})
	case listed:
		weights, err = p.listedWeights(mapping[key].([]any))
	default:
		weights, err = formulaWeights(fmt.Sprint(mapping[key]), p.Env.Config)
	}
	if err != nil || p.Env.NoModel {
		return Weighted, nil, err
	}
	return Weighted, weights, checkWeights(weights, p.Env.Config.KVHeads)
}

// profileWeights takes the root of each head's sensitivity: that spends a budget best
// if a head's loss falls as its sensitivity over its entries.
func (p *Recipe) profileWeights(name any) (weights []float64, err error) {
	profile, err := p.readProfile(name, false)
	if profile == nil {
		return nil, err
	}
	for _, kl := range slices.Concat(profile.Sensitivity...) {
		weights = append(weights, math.Sqrt(kl))
	}
	return weights, checkWeights(weights, p.Env.Config.KVHeads)
}

// listedWeights reads one item for each layer: a number, or a list with one for each KV head.
func (p *Recipe) listedWeights(layers []any) (weights []float64, err error) {
	config := p.Env.Config
	if len(layers) != config.Layers && !p.Env.NoModel {
		return nil, experiment.Invalidf("the weights are for %d layers, and the model has %d; give one item for each", len(layers), config.Layers)
	}
	for layer, item := range layers {
		heads, listed := item.([]any)
		if !listed {
			heads = slices.Repeat([]any{item}, config.KVHeads)
		}
		if len(heads) != config.KVHeads && !p.Env.NoModel {
			return nil, experiment.Invalidf("layer %d has %d weights, and the model has %d KV heads; give one for each, or one number", layer, len(heads), config.KVHeads)
		}
		for _, raw := range heads {
			weight, err := convertNumber(experiment.Option{Name: fmt.Sprint("a weight of layer ", layer), Type: "float"}, fmt.Sprint(raw), 0)
			if err != nil {
				return nil, err
			}
			weights = append(weights, weight.(float64))
		}
	}
	return weights, nil
}

// formulaWeights evaluates a formula on a column that has a row for each head.
func formulaWeights(source string, config backend.Config) ([]float64, error) {
	column := func(value func(layer, head int) int) func(struct{}, []float64) {
		return func(_ struct{}, dst []float64) {
			for i := range dst {
				dst[i] = float64(value(i/config.KVHeads, i%config.KVHeads))
			}
		}
	}
	program, err := formula.Compile(source, formula.Scope[struct{}]{Columns: map[string]func(struct{}, []float64){
		"layer":  column(func(layer, _ int) int { return layer }),
		"head":   column(func(_, head int) int { return head }),
		"layers": column(func(int, int) int { return config.Layers }),
		"heads":  column(func(int, int) int { return config.KVHeads }),
		"window": column(func(layer, _ int) int { return config.Block(layer).Window }),
	}})
	if err != nil {
		return nil, err
	}
	values, weights := make([]float32, config.Layers*config.KVHeads), []float64{}
	program.Run(struct{}{}, values)
	for _, v := range values {
		weights = append(weights, float64(v))
	}
	return weights, nil
}

func checkWeights(weights []float64, kvHeads int) error {
	for i, w := range weights {
		if !(w >= 0) || math.IsInf(w, 0) {
			return experiment.Invalidf("layer %d, head %d has the weight %g; make each a finite number from 0", i/kvHeads, i%kvHeads, w)
		}
	}
	if slices.Max(weights) == 0 {
		return experiment.Invalidf("every head has the weight 0; give some more")
	}
	return nil
}
