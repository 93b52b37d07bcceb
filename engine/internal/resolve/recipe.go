// Package resolve turns a lane's policy, as the user wrote it, into a Recipe: checked
// options, budgets in entries, and bounds on memory. It touches no cache; package
// evict carries a Recipe out. Neither knows any policy by name.
package resolve

import (
	"cmp"
	"fmt"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

// Env is what a policy's options are resolved against.
type Env struct {
	Config backend.Config
	// NoModel says that Config is only a stand-in, so that nothing can be checked against it.
	NoModel bool
	// Cache and Budget are the experiment's.
	Cache  backend.Type
	Budget experiment.Budget
	// Context, Prompt and Total count the tokens before a hidden question, before
	// the last reply, and to the end of the longest reply.
	Context, Prompt, Total int
	// Locate finds the positions of pins in the first prompt.
	Locate    func(pins []experiment.Pin) (Spans, error)
	MaxTokens int
	Seed      uint64

	// Device is nil if the Recipe will not be run. It is never called.
	Device backend.Model
	// Text is nil if there is no tokenizer.
	Text Text
	// ReadFile gives the content of a file that an option names.
	ReadFile func(name string) ([]byte, error)
	// Digest, if not nil, identifies the model's weights.
	Digest func() (string, error)
}

// Text is what scorers can learn of the tokenizer and the chat template.
type Text interface {
	Encode(text string) []int32
	// Piece is the text of one token.
	Piece(token int32) string
	// Frame gives the fields Opening and Handover of a policy.Transcript.
	Frame() (opening int, handover []int32, err error)
}

// Recipe is a lane's policy, resolved. It never changes.
type Recipe struct {
	experiment.LanePlan
	Env  Env
	Type backend.Type
	// Truncate is the number of prompt tokens that stay, or 0 for all.
	Truncate int
	Pins     []experiment.Pin
	// Stages act in order. A lane that evicts nothing has none.
	Stages []*Stage
	// Merges says that evicted values are blended into those that stay.
	Merges bool
	// Reading limits what the decode steps of a Sparse lane read.
	Reading backend.Sparse
	// Identity is equal, as JSON, for plans that behave alike.
	Identity []any

	keepsAll bool
	// pinned is the positions of Pins.
	pinned Spans
}

// Policy checks a policy's options and works out its budget.
func Policy(asked experiment.Policy, env Env) (*Recipe, error) {
	p := &Recipe{LanePlan: experiment.LanePlan{Policy: asked.Name, Label: asked.Label()}, Env: env, Type: env.Cache}
	drafts, err := draftStages(asked)
	if err == nil {
		err = p.fill(asked, drafts)
	}
	if err == nil {
		return p, nil
	}
	if _, unknown := policy.Lookup(asked.Name); unknown != nil && unknown.Error() == err.Error() {
		return nil, err // it names the policy already
	}
	return nil, fmt.Errorf("policy %.60s: %w", asked.Name, err)
}

func (p *Recipe) fill(asked experiment.Policy, drafts []*draft) error {
	if err := cmp.Or(p.setType(drafts[0]), p.setPins(asked)); err != nil {
		return err
	}
	p.keepsAll = drafts[0].Kind == policy.KeepsAll
	if p.keepsAll {
		return nil
	}
	for _, d := range drafts {
		if err := d.findLayers(p.Env); err != nil {
			return err
		}
	}
	for _, d := range drafts {
		budget, err := p.budget(d, drafts)
		if err != nil {
			return err
		}
		p.Budget = budget.entries
		switch d.Kind {
		case policy.CutsPrompt:
			p.Truncate, p.When = p.Budget, AfterPrompt
			p.Identity = append(p.Identity, d.Card.Name, p.Budget)
		case policy.AttendsSparsely:
			err = p.setSparse(d)
		default:
			err = p.addStage(d, budget)
		}
		if err != nil {
			return err
		}
	}
	return cmp.Or(p.checkUsed(drafts), p.checkChain(), p.checkDevice())
}

func (p *Recipe) setType(d *draft) error {
	if raw, given := d.given["cache"]; given {
		o, _ := d.option("cache")
		name, err := convert(o, raw, 0)
		if err != nil {
			return err
		}
		p.Type = backend.Type(slices.Index(o.Choices, name.(string)))
	}
	if p.Type < p.Env.Cache {
		return experiment.Invalidf("a lane can only narrow the experiment's %s cache; set cache: %s on the experiment", p.Env.Cache, p.Type)
	}
	p.Cache = p.Type.String()
	return p.setNarrowing(d)
}

func (p *Recipe) setNarrowing(d *draft) error {
	raw, given := d.given["narrow"]
	if !given || !d.Shares("narrow") {
		return nil
	}
	o, _ := d.option("narrow")
	when, err := convert(o, raw, 0)
	if err != nil {
		return err
	}
	if p.Type == p.Env.Cache {
		return experiment.Invalidf("narrow does nothing without a narrower cache; add cache: q8, q4 or fp8, or remove narrow")
	}
	p.NarrowStart = when == "start"
	return nil
}

// FirstType is the type of cache in which the lane reads its first prompt.
func (p *Recipe) FirstType() backend.Type {
	if p.NarrowStart {
		return p.Type
	}
	return p.Env.Cache
}

func (p *Recipe) setPins(asked experiment.Policy) (err error) {
	p.Pins, err = asked.Pins()
	if err != nil {
		return err
	}
	p.pinned, err = p.Env.Locate(p.Pins)
	for _, span := range p.pinned {
		p.Pinned = append(p.Pinned, [2]int{int(span[0]), int(span[1])})
	}
	return err
}

func (p *Recipe) setSparse(d *draft) error {
	settings, err := p.settings(d, p.Budget)
	if err != nil {
		return err
	}
	scorer, err := d.New(settings)
	if err != nil {
		return err
	}
	p.Sparse, p.Reading = true, scorer.Sparse
	p.Identity = append(p.Identity, d.Card, p.Budget, settings.Values)
	return nil
}

// SparseLayers lists the layers in which decode steps read only some pages.
func (p *Recipe) SparseLayers() (layers []int) {
	for layer := p.Reading.FirstLayer; p.Reading.Pages > 0 && layer < p.Env.Config.Layers; layer++ {
		if p.Env.Config.Block(layer).Window == 0 {
			layers = append(layers, layer)
		}
	}
	return layers
}

// Reference reports whether this is the full cache that others are compared with.
func (p *Recipe) Reference() bool { return p.keepsAll && p.Type == p.Env.Cache }

// Renumbers reports whether the lane's queries never stand more than a budget from its keys.
func (p *Recipe) Renumbers() bool { return len(p.Stages) == 1 && p.Stages[0].renumber }

// Needs reports whether any stage reads any of some signals.
func (p *Recipe) Needs(signals policy.Signal) bool {
	return slices.ContainsFunc(p.Stages, func(s *Stage) bool { return s.Needs&signals != 0 })
}
