// Package evict carries out a resolved policy on a cache. It holds the parts that all
// policies share: the schedules, allocation, protection and the one selection. It
// knows no policy by name.
package evict

import (
	"kvlab/engine/experiment"
	"kvlab/engine/internal/resolve"
)

// Blueprint is a resolved policy, from which any number of lanes can start.
type Blueprint struct{ *resolve.Recipe }

// Resolve checks a policy's options and works out its budget.
func Resolve(p experiment.Policy, env resolve.Env) (*Blueprint, error) {
	recipe, err := resolve.Policy(p, env)
	if err != nil {
		return nil, err
	}
	return &Blueprint{recipe}, nil
}

func (p *Blueprint) heads() int { return p.Env.Config.Layers * p.Env.Config.KVHeads }
