// Package policy defines eviction policies, and lets other programs add their own.
//
// A policy is a Scorer, which says what entries are worth, and defaults for the
// options that all policies share: when to evict, how to divide the budget, and
// what to protect. The engine then keeps the protected entries and the highest
// scores, a tie going to the newer entry.
//
// The package knows nothing of models, caches or devices.
package policy

import (
	"fmt"
	"regexp"
	"slices"
	"sync"

	"kvlab/engine/experiment"
)

// Definition is a named policy.
type Definition struct {
	// Card lists the policy's own options. One named like a common option, such as
	// recent, needs only a Default, which replaces the common one.
	Card experiment.Card
	// Defaults, if not nil, gives those defaults that depend on the budget.
	Defaults func(budget int) map[string]any
	// New makes the scorer of one lane.
	New  func(s Settings) (Scorer, error)
	Kind Kind

	// yields marks a built-in policy whose name users were free to take before it
	// existed. A formula or a registered policy of that name shadows it.
	yields bool
	// shared names the common options in the Card, once Lookup has added them.
	shared []string
}

// Kind says how the engine runs a policy.
type Kind uint8

const (
	// Evicts is the usual kind: it scores entries, and the lowest go.
	Evicts Kind = iota
	// KeepsAll is the kind of full. It cannot be registered.
	KeepsAll
	// CutsPrompt is the kind of truncate. It cannot be registered.
	CutsPrompt
	// AttendsSparsely keeps every entry, and reads what its Scorer's Sparse allows.
	// Its Card has no When.
	AttendsSparsely
)

// Fixed is the New of a policy whose scorer has no options.
func Fixed(s Scorer) func(Settings) (Scorer, error) {
	return func(Settings) (Scorer, error) { return s, nil }
}

// Settings are a lane's options, checked against the Card, with defaults filled in.
type Settings struct {
	// Budget is in entries for each KV head.
	Budget int
	// Values holds an int, float64, bool or string for each option; for the types
	// formulas, numbers and profile, a map[string]string, map[string]float64 or *Profile.
	Values map[string]any
}

// Int returns an option of type int, or 0 if it has no value.
func (s Settings) Int(name string) int { v, _ := s.Values[name].(int); return v }

// Float returns an option of type float, or 0 if it has no value.
func (s Settings) Float(name string) float64 { v, _ := s.Values[name].(float64); return v }

// Text returns an option of type text or choice, or "" if it has no value.
func (s Settings) Text(name string) string { v, _ := s.Values[name].(string); return v }

var registry = struct {
	sync.RWMutex
	all []Definition
}{all: []Definition{
	full, random, streaming, h2o, tova, snapkv, deferkv, lazy, raas, pyramid, ada,
	scissorhands, keyformer, rkv, knorm, keydiff, kmeans, onward,
	expected, kvzip, triattention, quest, peak, truncate, oracle, formulaPolicy,
}}

var validName = regexp.MustCompile(`^[a-z][a-z0-9_-]*$`)

// Register adds a policy for the whole process. It panics if the definition is
// incomplete or its name is taken. It may take the place of expected, kvzip,
// triattention, quest or peak.
//
// Stored runs are reused when their specs are equal, and a Card counts as part of
// the spec, but code does not: after changing a scorer, change its Card too.
func Register(d Definition) {
	registry.Lock()
	defer registry.Unlock()
	name := d.Card.Name
	taken := slices.IndexFunc(registry.all, func(o Definition) bool { return o.Card.Name == name })
	scheduled := d.Kind == Evicts && slices.Contains(schedules, d.Card.When) || d.Kind == AttendsSparsely && d.Card.When == ""
	d.yields, d.shared = false, nil
	switch {
	case !validName.MatchString(name):
		panic(fmt.Sprintf("policy: name %q must be lower-case letters, digits, - and _", name))
	case d.New == nil || !scheduled:
		panic(fmt.Sprintf("policy: %s needs New, and a Card.When among %v", name, schedules))
	case taken < 0:
		registry.all = append(registry.all, d)
	case registry.all[taken].yields:
		registry.all[taken] = d
	default:
		panic(fmt.Sprintf("policy: %s is already registered", name))
	}
}

// Lookup finds a policy. Its Card includes the common options. New is nil for
// full and truncate, which score nothing.
func Lookup(name string) (Definition, error) {
	registry.RLock()
	defer registry.RUnlock()
	var names []string
	for _, d := range registry.all {
		if d.Card.Name == name {
			return d.complete(), nil
		}
		names = append(names, d.Card.Name)
	}
	return Definition{}, experiment.Unknown("policy", name, names)
}

// Cards describes every policy.
func Cards() []experiment.Card {
	registry.RLock()
	defer registry.RUnlock()
	cards := make([]experiment.Card, len(registry.all))
	for i, d := range registry.all {
		cards[i] = d.complete().Card
	}
	return cards
}
