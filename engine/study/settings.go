package study

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/results"
)

// experiment puts the study's settings around an input.
func (s Spec) experiment(input experiment.Spec) experiment.Spec {
	input.IgnoreEOS, input.Temperature, input.TopP, input.TopK = s.IgnoreEOS, s.Temperature, s.TopP, s.TopK
	input.Cache, input.Shadow, input.Recurrence = s.Cache, s.Shadow, s.Recurrence
	input.Weights, input.ThinkingBudget = s.Weights, s.ThinkingBudget
	if len(input.Stop) == 0 {
		input.Stop = s.Stop
	}
	if !input.Raw {
		input.Date = s.Date
	}
	if !input.Raw && len(s.Template) > 0 {
		input.Template = s.Template
	}
	return input
}

// settings are those of the study's that a certificate depends on. Saved looks hold
// their digest, so the later keys are there only when they are set.
func (s Spec) settings() map[string]any {
	settings := map[string]any{
		"temperature": s.Temperature, "top_p": s.TopP, "top_k": s.TopK, "ignore_eos": s.IgnoreEOS, "seed": s.Seed,
		"repeats": s.Repeats, "cache": cmp.Or(s.Cache, "f16"), "template": s.Template,
	}
	if s.Weights != "" {
		settings["weights"] = s.Weights
	}
	if s.Date != "" {
		settings["date"] = s.Date
	}
	if s.ThinkingBudget != nil {
		settings["thinking_budget"] = *s.ThinkingBudget
	}
	if len(s.Stop) > 0 {
		settings["stop"] = s.Stop
	}
	return settings
}

// itemSettings gathers the values of the settings in which items may differ.
type itemSettings struct {
	maxTokens map[int]bool
	// stops are by their digests.
	stops map[string][]string
}

func (s *itemSettings) add(maxTokens int, stop []string) {
	if s.maxTokens == nil {
		s.maxTokens, s.stops = map[int]bool{}, map[string][]string{}
	}
	s.maxTokens[maxTokens] = true
	s.stops[digest(stop)] = stop
}

// values lists each setting's values. The first stands for them all: the longest reply
// that an item may get, and the fewest stop strings.
func (s *itemSettings) values() (maxTokens []int, stops [][]string) {
	maxTokens = slices.Sorted(maps.Keys(s.maxTokens))
	slices.Reverse(maxTokens)
	stops = slices.SortedFunc(maps.Values(s.stops), func(a, b []string) int { return cmp.Or(cmp.Compare(len(a), len(b)), slices.Compare(a, b)) })
	return maxTokens, stops
}

// setup is what the certificate says of the study.
func (s *Study) setup(r *report.Report) results.Setup {
	setup := results.Setup{
		Version: results.SetupVersion, Study: r.ID, Model: r.Model, ModelDigest: r.Engine.Weights, DataDigest: r.DataDigest,
		Repeats: r.Repeats, Settings: s.spec.settings(), OtherSettings: map[string][]any{}, Exploratory: r.Exploratory, Files: map[string]any{},
		Risk: s.limits.Risk, Confidence: s.limits.Confidence, Tolerance: s.limits.Tolerance,
	}
	maxTokens, stops := s.varying.values()
	setup.Settings["max_tokens"], setup.Settings["stop"] = maxTokens[0], stops[0]
	for _, other := range maxTokens[1:] {
		setup.OtherSettings["max_tokens"] = append(setup.OtherSettings["max_tokens"], other)
	}
	for _, other := range stops[1:] {
		setup.OtherSettings["stop"] = append(setup.OtherSettings["stop"], other)
	}
	for _, a := range r.Arms {
		if files := a.Policy.Options[results.FilesOption]; files != nil {
			setup.Files[a.Label] = files
		}
	}
	for _, src := range s.tasks {
		if i := slices.IndexFunc(r.Tasks, func(t report.TaskReport) bool { return t.Name == src.Name }); i >= 0 {
			t := r.Tasks[i]
			setup.Tasks = append(setup.Tasks, fmt.Sprintf("%s (%s by %s; question %s; max_tokens %d)", t.Name, t.Measure, t.Scorer, t.Question(), src.maxTokens))
		}
	}
	return setup
}
