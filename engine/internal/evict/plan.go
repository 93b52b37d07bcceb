// Package evict carries out a resolved policy on a cache. It holds the parts that all
// policies share: the schedules, allocation, protection and the one selection. It
// knows no policy by name.
package evict

import (
	"kvlab/engine/experiment"
	"kvlab/engine/internal/resolve"
)

// These are the resolver's, under the names by which the engine knows them.
type (
	Env   = resolve.Env
	Shape = resolve.Shape
	Spans = resolve.Spans
)

// Merge is resolve.Merge.
func Merge(ranges ...[2]int32) Spans { return resolve.Merge(ranges...) }

// Plan is a resolved policy, from which any number of lanes can start.
type Plan struct{ *resolve.Plan }

// Resolve checks a policy's options and works out its budget.
func Resolve(p experiment.Policy, env Env) (*Plan, error) {
	plan, err := resolve.Policy(p, env)
	if err != nil {
		return nil, err
	}
	return &Plan{plan}, nil
}

func (p *Plan) heads() int { return p.Env.Config.Layers * p.Env.Config.KVHeads }
