package certify

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"kvlab/engine/experiment"
)

// Change is a setting in which a request departs from the calibration.
type Change struct {
	// Setting is the key in an experiment.
	Setting string
	// Given is the request's value and Calibrated the certificate's, as a reader would write them.
	Given, Calibrated string
}

func (c Change) String() string {
	return fmt.Sprintf("%s is %.40s, calibrated at %.40s", c.Setting, c.Given, c.Calibrated)
}

// setting is a key of an experiment on which a certificate depends.
type setting struct {
	key string
	// value gives equal text for equal behaviour, however a spec spells it.
	value func(experiment.Spec) string
	// sampling says that it does nothing at temperature 0.
	sampling bool
}

var settings = []setting{
	{key: "max_tokens", value: func(s experiment.Spec) string { return show(cmp.Or(s.MaxTokens, experiment.DefaultMaxTokens)) }},
	{key: "temperature", value: func(s experiment.Spec) string { return show(s.Temperature) }},
	{key: "top_p", sampling: true, value: func(s experiment.Spec) string { return show(cmp.Or(s.TopP, 1)) }},
	{key: "top_k", sampling: true, value: func(s experiment.Spec) string { return show(s.TopK) }},
	{key: "ignore_eos", value: func(s experiment.Spec) string { return show(s.IgnoreEOS) }},
	{key: "cache", value: func(s experiment.Spec) string { return cmp.Or(s.Cache, "f16") }},
	{key: "template", value: func(s experiment.Spec) string { return show(s.Template) }},
	{key: "stop", value: func(s experiment.Spec) string { return show(slices.Compact(slices.Sorted(slices.Values(s.Stop)))) }},
	{key: "thinking_budget", value: func(s experiment.Spec) string { return show(s.ThinkingBudget) }},
	{key: "date", value: func(s experiment.Spec) string { return cmp.Or(s.Date, "the default") }},
	{key: "weights", value: func(s experiment.Spec) string { return cmp.Or(s.Weights, "the checkpoint's") }},
}

func show(value any) string {
	data, _ := json.Marshal(value) // a spec holds only what JSON or YAML gave it
	if text := string(data); text != "null" && text != "{}" {
		return text
	}
	return "none"
}

// withSetting ignores a value of the wrong type, which then shows as a Change.
func withSetting(spec experiment.Spec, key string, value any) experiment.Spec {
	type plain experiment.Spec
	data, _ := json.Marshal(map[string]any{key: value}) // it came from JSON
	_ = json.Unmarshal(data, (*plain)(&spec))
	return spec
}

// Spec is an experiment with no input: the certificate's model, its policy, and the
// settings of its calibration.
func (c *Certificate) Spec() experiment.Spec {
	spec := experiment.Spec{Model: c.Model, Policies: []experiment.Policy{c.Policy}}
	for _, s := range settings {
		spec = withSetting(spec, s.key, c.Settings[s.key])
	}
	return spec
}

// Changes lists the settings in which a spec departs from the calibration, which then
// says nothing of it. A certificate of another tool's scores has no settings to compare.
func (c *Certificate) Changes(spec experiment.Spec) (changes []Change) {
	if len(c.Settings) == 0 {
		return nil
	}
	calibrated := c.Spec()
	for _, s := range settings {
		if s.sampling && (spec.Temperature == 0 || calibrated.Temperature == 0) {
			continue
		}
		given := s.value(spec)
		covered := given == s.value(calibrated) || slices.ContainsFunc(c.OtherSettings[s.key], func(other any) bool {
			return given == s.value(withSetting(experiment.Spec{}, s.key, other))
		})
		if !covered {
			changes = append(changes, Change{Setting: s.key, Given: given, Calibrated: s.value(calibrated)})
		}
	}
	return changes
}

var taskMaxTokens = regexp.MustCompile(`; max_tokens (\d+)\)$`)

// recoverMaxTokens serves certificates that give max_tokens only in the words about each task.
func (c *Certificate) recoverMaxTokens() {
	if len(c.Settings) == 0 || c.Settings["max_tokens"] != nil {
		return
	}
	var limits []float64
	for _, task := range c.Tasks {
		if found := taskMaxTokens.FindStringSubmatch(task); found != nil {
			limit, _ := strconv.ParseFloat(found[1], 64) // the pattern takes digits only
			limits = append(limits, limit)
		}
	}
	slices.Sort(limits)
	for _, limit := range slices.Backward(slices.Compact(limits)) {
		if c.Settings["max_tokens"] == nil {
			c.Settings["max_tokens"] = limit
		} else {
			c.OtherSettings = map[string][]any{"max_tokens": append(c.OtherSettings["max_tokens"], limit)}
		}
	}
}
