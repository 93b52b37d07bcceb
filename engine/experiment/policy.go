package experiment

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Policy asks for one lane. It is written as a name, as "name:key=value,key=value",
// or as a mapping with the key name beside the options.
type Policy struct {
	// Name is a known policy, several joined by "+", or any name for a formula.
	Name    string
	Options map[string]any
}

// ParsePolicy reads the form "lazy:window=16,score=paper". A value is YAML, and
// may hold commas inside brackets or quotes.
func ParsePolicy(text string) (Policy, error) {
	name, options, _ := strings.Cut(text, ":")
	p := Policy{Name: strings.TrimSpace(name)}
	if p.Name == "" {
		return p, Invalidf("a policy has no name; write it as h2o or lazy:window=16")
	}
	for _, option := range splitOptions(options) {
		key, source, ok := strings.Cut(option, "=")
		if !ok {
			return p, Invalidf("option %.40q of %s has no value; write it as key=value", option, p.Name)
		}
		source = strings.TrimSpace(source)
		var value any
		err := Decode([]byte(source), &value)
		switch value.(type) {
		case bool, float64:
		default:
			// YAML would read a formula's "a ? b : c" as a mapping, "- a" as a list and "! a" as a.
			if err != nil || strings.IndexAny(source, `[{"'`) != 0 {
				value = source
			}
		}
		p = p.With(strings.ToLower(strings.TrimSpace(key)), value)
	}
	return p.normal(), nil
}

func splitOptions(text string) []string {
	var parts []string
	var quote rune
	depth, start := 0, 0
	for i, r := range text {
		switch {
		case quote != 0:
			if r == quote {
				quote = 0
			}
		case r == '"' || r == '\'':
			quote = r
		case strings.ContainsRune("([{", r):
			depth++
		case strings.ContainsRune(")]}", r):
			depth--
		case r == ',' && depth == 0:
			parts, start = append(parts, text[start:i]), i+1
		}
	}
	if last := text[start:]; strings.TrimSpace(last) != "" {
		parts = append(parts, last)
	}
	return parts
}

// normal lowers the name of a known policy. A formula's name is the user's own.
func (p Policy) normal() Policy {
	if _, formula := p.Options["score"]; !formula || strings.EqualFold(p.Name, "lazy") {
		p.Name = strings.ToLower(p.Name)
	}
	return p
}

// With returns a copy of the policy with one option set.
func (p Policy) With(key string, value any) Policy {
	options := map[string]any{}
	maps.Copy(options, p.Options)
	options[key] = value
	return Policy{Name: p.Name, Options: options}
}

// Label names the lane for people: the option label, or else the name and the
// options that are short enough to show.
func (p Policy) Label() string {
	if label, ok := p.Options["label"]; ok && label != nil && label != "" {
		return fmt.Sprint(label)
	}
	label := p.Name
	for _, key := range slices.Sorted(maps.Keys(p.Options)) {
		switch value := fmt.Sprint(p.Options[key]); {
		case key == "pin":
			label += " pinned"
		case key != "state" && (key != "score" || p.Name == "lazy") && len(value) <= 12:
			label += " " + key + "=" + value
		}
	}
	return label
}

// MarshalJSON writes a bare name, or a mapping with the name first.
func (p Policy) MarshalJSON() ([]byte, error) {
	name, err := json.Marshal(p.Name)
	if err != nil || len(p.Options) == 0 {
		return name, err
	}
	options, err := json.Marshal(p.Options)
	if err != nil {
		return nil, err
	}
	return slices.Concat([]byte(`{"name":`), name, []byte(","), options[1:]), nil
}

// UnmarshalJSON reads any of the three forms.
func (p *Policy) UnmarshalJSON(data []byte) (err error) {
	var text string
	if json.Unmarshal(data, &text) == nil {
		*p, err = ParsePolicy(text)
		return err
	}
	var fields map[string]any
	if json.Unmarshal(data, &fields) != nil {
		return Invalidf("a policy must be a name, or a mapping such as {name: lazy, window: 16}")
	}
	*p = Policy{}
	for key, value := range fields {
		key = strings.ToLower(key)
		if key == "name" {
			p.Name, _ = value.(string)
		} else if value != nil {
			if p.Options == nil {
				p.Options = map[string]any{}
			}
			p.Options[key] = value
		}
	}
	if p.Name == "" && p.Options["certificate"] != nil {
		p.Name = "certificate"
	}
	p.Name = strings.TrimSpace(p.Name)
	if p.Name == "" {
		return Invalidf("a policy has no name; write it as {name: lazy, window: 16}")
	}
	*p = p.normal()
	return nil
}

// Pin names tokens that a lane must keep. One of Role, Text, Range and Random is set.
type Pin struct {
	// Role is a message's role, or "tools" for the tool definitions.
	Role string `json:"role,omitempty"`
	// Text pins every place where it stands in the prompt.
	Text string `json:"text,omitempty"`
	// Range is the positions from its first number up to, and without, its second.
	Range []int `json:"range,omitempty"`
	// Random pins so many seeded random tokens of the prompt, none in the range Outside.
	Random  int   `json:"random,omitempty"`
	Outside []int `json:"outside,omitempty"`
}

// Pins reads the option pin: one pin or a list. A bare word is a role.
func (p Policy) Pins() ([]Pin, error) {
	data, err := json.Marshal(p.Options["pin"])
	if err != nil {
		return nil, err
	}
	var items []json.RawMessage
	if json.Unmarshal(data, &items) != nil {
		items = []json.RawMessage{data}
	}
	pins := make([]Pin, len(items))
	for i, item := range items {
		if bytes.HasPrefix(item, []byte(`"`)) {
			err = json.Unmarshal(item, &pins[i].Role)
		} else {
			err = Decode(item, &pins[i])
		}
		if err == nil {
			err = pins[i].validate()
		}
		if err != nil {
			return nil, fmt.Errorf("pin: %w", err)
		}
	}
	return pins, nil
}

func (p Pin) validate() error {
	set := 0
	for _, given := range []bool{p.Role != "", p.Text != "", p.Range != nil, p.Random > 0} {
		if given {
			set++
		}
	}
	if set != 1 {
		return Invalidf(`give one of role, text, range and random, as in {role: system}, {text: "..."} or {range: [0, 20]}`)
	}
	for _, r := range [][]int{p.Range, p.Outside} {
		if r != nil && (len(r) != 2 || r[0] < 0 || r[1] <= r[0] || r[1] > 1<<30) {
			return Invalidf("range %v is not possible; give [first position, position after the last]", r)
		}
	}
	return nil
}
