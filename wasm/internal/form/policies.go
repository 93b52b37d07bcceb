package form

import (
	"encoding/json"
	"slices"

	"go.yaml.in/yaml/v3"

	"kvlab/engine/experiment"
)

// Policy is one item of the key policies, whichever of its three forms it has.
type Policy struct{ mapping *yaml.Node }

// Name returns the policy's name.
func (p Policy) Name() string { return p.Option("name") }

// Option returns an option as Form.Text does.
func (p Policy) Option(key string) string { return show(child(p.mapping, key)) }

// Keys lists the options that are given.
func (p Policy) Keys() []string {
	var keys []string
	for i := 0; i < len(p.mapping.Content); i += 2 {
		if i != find(p.mapping, "name") {
			keys = append(keys, p.mapping.Content[i].Value)
		}
	}
	return keys
}

func (f *Form) policyItems() []*yaml.Node { return items(child(f.root, "policies")) }

// Policies returns the policies in their order.
func (f *Form) Policies() []Policy {
	var policies []Policy
	for _, item := range f.policyItems() {
		policies = append(policies, Policy{asMapping(item)})
	}
	return policies
}

func asMapping(item *yaml.Node) *yaml.Node {
	if p, err := experiment.ParsePolicy(item.Value); item.Kind == yaml.ScalarNode && err == nil {
		item = policyNode(p)
	}
	if item.Kind == yaml.MappingNode {
		return item
	}
	return with(&yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}, "name", textNode(show(item)))
}

func policyNode(p experiment.Policy) *yaml.Node {
	data, _ := json.Marshal(p) // its options were decoded from JSON
	var document yaml.Node
	if yaml.Unmarshal(data, &document) != nil {
		return textNode(p.Name)
	}
	unquote(&document)
	return document.Content[0]
}

// unquote drops JSON's quotes; the encoder puts back those that are needed.
func unquote(n *yaml.Node) {
	n.Style &^= yaml.DoubleQuotedStyle
	for _, c := range n.Content {
		unquote(c)
	}
}

// AddPolicies returns the source with more lanes.
func (f *Form) AddPolicies(policies ...experiment.Policy) string {
	list := f.policyItems()
	for _, p := range policies {
		list = append(list, policyNode(p))
	}
	return f.setPolicies(list)
}

// RemovePolicy returns the source without policy i.
func (f *Form) RemovePolicy(i int) string {
	return f.setPolicies(slices.Delete(f.policyItems(), i, i+1))
}

// SetOption returns the source with one option of policy i set as by SetValue.
func (f *Form) SetOption(i int, key, value string) string {
	return f.replacePolicy(i, with(f.Policies()[i].mapping, key, valueNode(value)))
}

// SetPolicy returns the source with policy i changed to the card's. It keeps the options that the card also has.
func (f *Form) SetPolicy(i int, card experiment.Card) string {
	old := f.Policies()[i]
	mapping := with(old.mapping, "name", textNode(card.Name))
	for _, key := range old.Keys() {
		if !slices.ContainsFunc(card.Options, func(o experiment.Option) bool { return o.Name == key && o.Common }) {
			mapping = with(mapping, key, nil)
		}
	}
	return f.replacePolicy(i, mapping)
}

func (f *Form) replacePolicy(i int, mapping *yaml.Node) string {
	list := f.policyItems()
	list[i] = mapping
	if len(mapping.Content) == 2 && find(mapping, "name") == 0 {
		list[i] = mapping.Content[1]
	}
	return f.setPolicies(list)
}

func (f *Form) setPolicies(list []*yaml.Node) string {
	if len(list) == 0 {
		return f.set("policies", nil)
	}
	sequence := &yaml.Node{Kind: yaml.SequenceNode, Content: list}
	names := !slices.ContainsFunc(list, func(n *yaml.Node) bool { return n.Kind != yaml.ScalarNode })
	if old := child(f.root, "policies"); old != nil && names {
		sequence.Style = old.Style & yaml.FlowStyle
	}
	return f.set("policies", sequence)
}
