package tune

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

const maxAxes = 16

// space is a policy and those of its settings that are searched.
type space struct {
	base experiment.Policy
	axes []axis
}

// axis is one searched setting: a range of numbers, or some choices.
type axis struct {
	name string
	// constant says that it is one of a formula's params, and not an option.
	constant bool
	whole    bool

	From    *float64 `json:"from"`
	To      *float64 `json:"to"`
	Choices []any    `json:"choices"`
	// Start is nil for an option that starts from its default.
	Start any `json:"start"`
}

// point has a value for each axis.
type point []any

// findSpace takes the ranges out of a policy's options and params.
func findSpace(p experiment.Policy) (space, error) {
	s := space{base: p}
	constants, _ := p.Options["params"].(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(constants)) {
		if err := s.add(axis{name: name, constant: true}, constants[name], true); err != nil {
			return s, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Options)) {
		// Some options, such as pin, take lists as their values.
		kind := optionType(p.Name, name)
		listIsRange := slices.Contains([]string{"int", "float", "bool", "choice", "text"}, kind)
		if name == "budget" || name == "params" || name == "state" {
			continue
		}
		if err := s.add(axis{name: name, whole: kind == "int"}, p.Options[name], listIsRange); err != nil {
			return s, err
		}
	}
	if len(s.axes) > maxAxes {
		return s, experiment.Invalidf("policy %s has %d ranges, and the limit is %d; fix some values", p.Name, len(s.axes), maxAxes)
	}
	return s, nil
}

// optionType is the type on the card of the policy or, for a formula, on any card with that option.
func optionType(policyName, option string) (kind string) {
	stages := strings.Split(policyName, "+")
	if stage, rest, found := strings.Cut(option, "."); found {
		stages, option = []string{stage}, rest
	}
	for _, card := range policy.Cards() {
		for _, o := range card.Options {
			if o.Name == option && (kind == "" || slices.Contains(stages, card.Name)) {
				kind = o.Type
			}
		}
	}
	return kind
}

// add adds the axis if its value asks for a search.
func (s *space) add(a axis, value any, listIsRange bool) error {
	list, isList := value.([]any)
	fields, _ := value.(map[string]any)
	var err error
	switch {
	case isList && listIsRange:
		a.readList(list)
	case fields["from"] != nil || fields["to"] != nil || fields["choices"] != nil:
		err = a.readFields(fields)
	default:
		return nil
	}
	if err == nil {
		err = a.check()
	}
	if err != nil {
		return experiment.Invalidf("policy %s: %s: %v", s.base.Name, a.name, err)
	}
	if a.Start == nil && a.constant {
		a.Start = a.at(0.5)
	}
	s.axes = append(s.axes, a)
	return nil
}

// readList takes two numbers for a range, and any other list for choices.
func (a *axis) readList(list []any) {
	if len(list) == 2 {
		from, fromIsNumber := list[0].(float64)
		to, toIsNumber := list[1].(float64)
		if fromIsNumber && toIsNumber {
			a.From, a.To = &from, &to
			return
		}
	}
	a.Choices = list
}

func (a *axis) readFields(fields map[string]any) error {
	known := []string{"from", "to", "choices", "start"}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains(known, key) {
			return experiment.Unknown("key", key, known)
		}
	}
	data, err := json.Marshal(fields)
	if err != nil || json.Unmarshal(data, a) != nil {
		return experiment.Invalidf("from and to must be numbers, and choices a list")
	}
	return nil
}

func (a axis) check() error {
	switch {
	case a.From == nil && a.To == nil && len(a.Choices) > 0:
		return nil
	case a.From == nil || a.To == nil || a.Choices != nil:
		return experiment.Invalidf("give a range, as in [0.1, 10] or {from: 0.1, to: 10, start: 1}, or choices, as in {choices: [1, 2]}")
	case !(*a.From < *a.To) || math.IsInf(*a.To-*a.From, 0):
		return experiment.Invalidf("the range from %g to %g is not possible; give the lower end first", *a.From, *a.To)
	}
	return nil
}

// at gives the value that lies a share of the way along the axis. A range of a
// factor of ten or more is spread evenly in its logarithm.
func (a axis) at(share float64) any {
	if a.Choices != nil {
		return a.Choices[min(int(share*float64(len(a.Choices))), len(a.Choices)-1)]
	}
	from, to := *a.From, *a.To
	value, scale := from+share*(to-from), to-from
	if a.logarithmic() {
		value = from * math.Pow(to/from, share)
		scale = value
	}
	// Three digits of the scale are finer than any search, and short enough to paste.
	decimals := max(0, 2-int(math.Floor(math.Log10(scale))))
	if a.whole {
		decimals = 0
	}
	value, _ = strconv.ParseFloat(strconv.FormatFloat(value, 'f', decimals, 64), 64)
	return min(max(value, from), to)
}

func (a axis) logarithmic() bool { return *a.From > 0 && *a.To >= 10**a.From }

// startShare is where the start lies along the axis, or else the middle.
func (a axis) startShare() float64 {
	start, isNumber := a.Start.(float64)
	if a.Choices != nil || !isNumber {
		return 0.5
	}
	start = min(max(start, *a.From), *a.To)
	if a.logarithmic() {
		return math.Log(start / *a.From) / math.Log(*a.To / *a.From)
	}
	return (start - *a.From) / (*a.To - *a.From)
}

// values gives all the choices, or up to n numbers that span the range.
func (a axis) values(n int) (values []any) {
	if a.Choices != nil {
		return a.Choices
	}
	for i := range n {
		values = append(values, a.at(float64(i)/float64(n-1)))
	}
	return slices.Compact(values)
}

func (s space) start() (p point) {
	for _, a := range s.axes {
		p = append(p, a.Start)
	}
	return p
}

// policy puts a point's values in place of the ranges.
func (s space) policy(values point) experiment.Policy {
	p := experiment.Policy{Name: s.base.Name, Options: maps.Clone(s.base.Options)}
	constants, _ := p.Options["params"].(map[string]any)
	constants = maps.Clone(constants)
	for i, a := range s.axes {
		switch {
		case a.constant:
			constants[a.name], p.Options["params"] = values[i], constants
		case values[i] == nil:
			delete(p.Options, a.name)
		default:
			p.Options[a.name] = values[i]
		}
	}
	return p
}

// label shows a point, as in "a=0.5 window=16".
func (s space) label(values point) string {
	var parts []string
	for i, a := range s.axes {
		value := "default"
		if values[i] != nil {
			value = strings.Trim(inline(values[i]), `"`)
		}
		parts = append(parts, fmt.Sprintf("%s=%s", a.name, value))
	}
	return strings.Join(parts, " ")
}

// atEnds names the ranges at whose end a point lies.
func (s space) atEnds(values point) (names []string) {
	for i, a := range s.axes {
		if a.Choices == nil && (values[i] == *a.From || values[i] == *a.To) {
			names = append(names, a.name)
		}
	}
	return names
}
