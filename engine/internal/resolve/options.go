package resolve

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

const maxStages = 4

// laneOptions belong to the whole lane, never to one stage of a chain.
var laneOptions = []string{"label", "cache", "narrow", "pin", "merge"}

// draft is one stage with the options that the user gave it, unchecked.
type draft struct {
	policy.Definition
	given map[string]any
	// layers lists those that it acts on.
	layers []int
}

func (d *draft) option(name string) (experiment.Option, bool) {
	i := slices.IndexFunc(d.Card.Options, func(o experiment.Option) bool { return o.Name == name })
	if i < 0 {
		return experiment.Option{}, false
	}
	return d.Card.Options[i], true
}

func (d *draft) thresholded() bool {
	o, _ := d.option("below")
	return d.Shares("below") && (d.given["below"] != nil || o.Default != "")
}

// draftStages splits a chain into stages and deals the options out.
func draftStages(p experiment.Policy) ([]*draft, error) {
	names := strings.Split(p.Name, "+")
	if len(names) > maxStages {
		return nil, experiment.Invalidf("a chain has at most %d stages", maxStages)
	}
	for i := 0; len(names) > 1 && i < len(names); i++ {
		names[i] = strings.ToLower(strings.TrimSpace(names[i]))
	}
	options := flatten(p.Options, names)
	definitions, err := policy.Chain(names, options)
	if err != nil {
		return nil, err
	}
	var drafts []*draft
	for i, d := range definitions {
		switch {
		case len(names) > 1 && d.Kind == policy.CutsPrompt && i > 0:
			return nil, experiment.Invalidf("%s can only be the first stage; remove or move it", names[i])
		case len(names) > 1 && d.Kind != policy.Evicts && d.Kind != policy.CutsPrompt:
			return nil, experiment.Invalidf("%s cannot be a stage, as it evicts nothing; give it a lane of its own", names[i])
		}
		drafts = append(drafts, &draft{Definition: d, given: map[string]any{}})
	}
	for _, key := range slices.Sorted(maps.Keys(options)) {
		if !deal(key, options, drafts, names) {
			return nil, experiment.Unknown("option", key, optionNames(drafts))
		}
	}
	return drafts, nil
}

// deal gives "stage.option" to that stage, and a plain option to every stage that has
// it and was not given its own. It reports whether any stage has the option.
func deal(key string, options map[string]any, drafts []*draft, names []string) (known bool) {
	stage, name, forOne := strings.Cut(key, ".")
	if !forOne {
		name = key
	}
	for i, d := range drafts {
		_, has := d.option(name)
		ofLane := slices.Contains(laneOptions, name) && d.Shares(name)
		if !has || forOne && (stage != names[i] || ofLane) {
			continue
		}
		known = true
		if forOne || options[names[i]+"."+name] == nil {
			d.given[name] = options[key]
		}
	}
	return known
}

func optionNames(drafts []*draft) (names []string) {
	for _, d := range drafts {
		for _, o := range d.Card.Options {
			if !slices.Contains(names, o.Name) {
				names = append(names, o.Name)
			}
		}
	}
	return names
}

// flatten rewrites {kmeans: {recent: 8}} as {"kmeans.recent": 8}.
func flatten(options map[string]any, stages []string) map[string]any {
	flat := map[string]any{}
	for key, value := range options {
		inner, nested := value.(map[string]any)
		if !nested || !slices.Contains(stages, key) {
			flat[key] = value
			continue
		}
		for name, v := range inner {
			flat[key+"."+strings.ToLower(name)] = v
		}
	}
	return flat
}

// settings checks the given options and fills in the defaults.
func (p *Recipe) settings(d *draft, budget int) (policy.Settings, error) {
	set := policy.Settings{Budget: budget, Values: map[string]any{}}
	for _, o := range d.Card.Options {
		// A default that is a rule does not convert, and comes from Defaults below.
		if v, err := convert(o, o.Default, budget); err == nil && o.Default != "" {
			set.Values[o.Name] = v
		}
	}
	if d.Defaults != nil {
		maps.Copy(set.Values, d.Defaults(budget))
	}
	for _, o := range d.Card.Options {
		raw, given := d.given[o.Name]
		_, mapping := raw.(map[string]any)
		var err error
		switch {
		case !given, slices.Contains([]string{"budget", "label", "cache", "pin"}, o.Name):
		case o.Name == "allocation" && mapping: // Recipe.allocation reads it
		case o.Type == "profile":
			set.Values[o.Name], err = p.readProfile(raw, true)
		default:
			set.Values[o.Name], err = convert(o, raw, budget)
		}
		if err != nil {
			return set, err
		}
	}
	return set, nil
}

func convert(o experiment.Option, raw any, budget int) (any, error) {
	text := strings.TrimSpace(fmt.Sprint(raw))
	var want string
	switch o.Type {
	case "int", "float":
		return convertNumber(o, text, budget)
	case "bool":
		if i := slices.Index([]string{"false", "true", "no", "yes"}, strings.ToLower(text)); i >= 0 {
			return i%2 == 1, nil
		}
		want = "true or false"
	case "choice":
		if !slices.Contains(o.Choices, strings.ToLower(text)) {
			return nil, experiment.Unknown("value of "+o.Name, text, o.Choices)
		}
		return strings.ToLower(text), nil
	case "formulas":
		if named, ok := raw.(map[string]any); ok {
			formulas := map[string]string{}
			for name, source := range named {
				formulas[name] = fmt.Sprint(source)
			}
			return formulas, nil
		}
		want = `names with their formulas, as in {ema: "0.9*ema + attn"}`
	case "numbers":
		if named, ok := raw.(map[string]any); ok {
			return convertConstants(named)
		}
		want = "names with their values, as in {decay: 0.9}"
	default:
		return text, nil
	}
	return nil, experiment.Invalidf("%s is %.40q; give %s", o.Name, text, want)
}

// convertNumber also reads a whole number as a share of the budget, such as "25%".
func convertNumber(o experiment.Option, text string, budget int) (any, error) {
	digits, share := strings.CutSuffix(text, "%")
	v, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	whole, most := o.Type == "int", o.Max
	if most == 0 {
		most = math.MaxInt32
	}
	if share && whole && v >= 0 {
		v = min(most, max(o.Min, math.Floor(v*float64(budget)/100)))
	}
	if err != nil || share && !whole || !(v >= o.Min && v <= most) || whole && v != math.Trunc(v) {
		want := fmt.Sprintf("a number from %g", o.Min)
		if whole {
			want = fmt.Sprintf("a whole number from %g", o.Min)
		}
		if o.Max != 0 {
			want += fmt.Sprintf(" to %g", o.Max)
		}
		return nil, experiment.Invalidf("%s is %.40q; give %s", o.Name, text, want)
	}
	if whole {
		return int(v), nil
	}
	return v, nil
}

func convertConstants(named map[string]any) (map[string]float64, error) {
	constants := map[string]float64{}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		text := fmt.Sprint(named[name])
		v, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(v) || math.IsInf(v, 0) {
			return nil, experiment.Invalidf("the constant %.40s is %.40s; give one number, as only kvlab tune takes a range", name, text)
		}
		constants[name] = v
	}
	return constants, nil
}
