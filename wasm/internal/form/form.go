// Package form reads and changes single values in the YAML of an experiment, so that a
// form and its text stay in step. A change rewrites only the lines of its own top-level
// key. Values are text as typed, valid or not: judging them is the server's job.
package form

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Form is the parsed text of one cell.
type Form struct {
	source string
	root   *yaml.Node
}

// Parse fails if the text is not one YAML mapping. Empty text is an empty mapping.
func Parse(source string) (*Form, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(source+"\n"), &document); err != nil {
		return nil, err
	}
	if len(document.Content) == 0 {
		return &Form{source, &yaml.Node{Kind: yaml.MappingNode}}, nil
	}
	if document.Content[0].Kind != yaml.MappingNode {
		return nil, errors.New("the text is not a list of keys and values")
	}
	return &Form{source, document.Content[0]}, nil
}

// Has reports whether the key is given.
func (f *Form) Has(key string) bool { return find(f.root, key) >= 0 }

// Text returns the value of a key: a scalar as it is, and anything else as YAML on one line.
func (f *Form) Text(key string) string { return show(child(f.root, key)) }

// List returns the items of a key, joined by commas.
func (f *Form) List(key string) string {
	var texts []string
	for _, item := range items(child(f.root, key)) {
		texts = append(texts, show(item))
	}
	return strings.Join(texts, ", ")
}

// Is reports whether a key is true.
func (f *Form) Is(key string) bool {
	return slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(f.Text(key)))
}

// SetText returns the source with a key set to a string. "" removes the key.
func (f *Form) SetText(key, value string) string { return f.set(key, textNode(value)) }

// SetValue is SetText for a number, a budget or a word, which takes no quotes.
func (f *Form) SetValue(key, value string) string { return f.set(key, valueNode(value)) }

// SetList is SetValue for items that commas or spaces separate.
func (f *Form) SetList(key, value string) string {
	list := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, item := range strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' || r == ';' }) {
		list.Content = append(list.Content, valueNode(item))
	}
	if len(list.Content) == 0 {
		list = nil
	}
	return f.set(key, list)
}

func (f *Form) set(key string, value *yaml.Node) string {
	// Anchors and braces tie lines together, so then the whole text is written anew.
	if f.root.Style == yaml.FlowStyle || f.root.Column > 1 || anchored(f.root) {
		return encode(with(f.root, key, value))
	}
	lines := strings.Split(f.source, "\n")
	start, end := len(lines), len(lines)
	name := &yaml.Node{Kind: yaml.ScalarNode, Value: key}
	if i := find(f.root, key); i >= 0 {
		start, end = f.extent(i, lines)
		name.Value = f.root.Content[i].Value
		if value != nil && value.Kind == yaml.ScalarNode {
			value.LineComment = f.root.Content[i+1].LineComment
		}
	} else if f.source == "" {
		start = 0
	}
	var written []string
	if value != nil {
		written = []string{encode(&yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{name, value}})}
	}
	return strings.Join(slices.Replace(lines, start, end, written...), "\n")
}

// extent returns the lines of the pair at index i, without the comments that lead to the next.
func (f *Form) extent(i int, lines []string) (start, end int) {
	start, end = min(f.root.Content[i].Line-1, len(lines)), len(lines)
	if i+2 < len(f.root.Content) {
		end = min(f.root.Content[i+2].Line-1, end)
	}
	keepsBlanks := strings.HasSuffix(f.root.Content[i+1].Value, "\n\n")
	for end > start+1 && (lines[end-1] == "" && !keepsBlanks || strings.HasPrefix(lines[end-1], "#")) {
		end--
	}
	return start, end
}

func anchored(n *yaml.Node) bool { return n.Anchor != "" || slices.ContainsFunc(n.Content, anchored) }

func find(mapping *yaml.Node, key string) int {
	for i := 0; i < len(mapping.Content); i += 2 {
		if strings.EqualFold(mapping.Content[i].Value, key) {
			return i
		}
	}
	return -1
}

func child(mapping *yaml.Node, key string) *yaml.Node {
	if i := find(mapping, key); i >= 0 {
		return mapping.Content[i+1]
	}
	return nil
}

// with returns a copy of a mapping with one key set, or removed by a nil value.
func with(mapping *yaml.Node, key string, value *yaml.Node) *yaml.Node {
	changed := *mapping
	changed.Content = slices.Clone(mapping.Content)
	switch i := find(mapping, key); {
	case i >= 0 && value == nil:
		changed.Content = slices.Delete(changed.Content, i, i+2)
	case i >= 0:
		changed.Content[i+1] = value
	case value != nil:
		changed.Content = append(changed.Content, textNode(key), value)
	}
	return &changed
}

// items takes a lone value as a list of one, as the spec's own decoder does.
func items(n *yaml.Node) []*yaml.Node {
	switch {
	case n == nil || n.ShortTag() == "!!null":
		return nil
	case n.Kind == yaml.SequenceNode:
		return slices.Clone(n.Content)
	}
	return []*yaml.Node{n}
}

func textNode(value string) *yaml.Node {
	if value == "" {
		return nil
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
	// A block cannot keep white space at its start, and YAML counts these others as line ends.
	if value[0] <= ' ' || strings.ContainsAny(value, "\r\u0085\u2028\u2029") || strings.HasSuffix(value, "\n\n") {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

// valueNode reads text in brackets or braces as YAML once it is complete.
func valueNode(value string) *yaml.Node {
	value = strings.TrimSpace(value)
	if value == "" {
		return nil
	}
	var document yaml.Node
	if strings.ContainsAny(value[:1], "[{") && yaml.Unmarshal([]byte(value), &document) == nil {
		return document.Content[0]
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: value}
}

func show(n *yaml.Node) string {
	switch {
	case n == nil || n.ShortTag() == "!!null":
		return ""
	case n.Kind == yaml.AliasNode:
		return show(n.Alias)
	case n.Kind == yaml.ScalarNode:
		return n.Value
	}
	flow := *n
	flow.Style = yaml.FlowStyle
	return encode(&flow)
}

func encode(n *yaml.Node) string {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	_ = encoder.Encode(n) // a tree that was parsed or built here always encodes
	return strings.TrimSuffix(out.String(), "\n")
}
