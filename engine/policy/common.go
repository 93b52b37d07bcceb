package policy

import (
	"slices"

	"kvlab/engine/experiment"
)

type option = experiment.Option

var schedules = []string{"prompt", "question", "first-token", "step", "window", "chunk"}

// common is ordered so that a policy which scores nothing takes only the first few.
var common = []option{
	{Name: "label", Type: "text", Help: "The lane's name in tables and charts."},
	{Name: "cache", Type: "choice", Choices: []string{"f32", "f16", "q8", "q4", "fp8"},
		Help: "Narrows this lane's cache once the prompt or context is read, or from the start with narrow. The default is the experiment's."},
	{Name: "budget", Type: "budget", Help: "Entries for each KV head (128), a share (25%) or a size (8MiB). The default is the experiment's."},
	{Name: "when", Type: "choice", Choices: schedules,
		Help: "When to evict: once after the prompt, once after its hidden question too, once after the first decoded token, " +
			"after the prompt and each step, every few steps, or as step and also between chunks of the prompt."},
	{Name: "every", Type: "int", Default: "16", Min: 1, Help: "Steps between evictions, for when: window."},
	{Name: "chunk", Type: "int", Default: "128", Min: 1, Help: "Prompt tokens between evictions, for when: chunk."},
	{Name: "sinks", Type: "int", Default: "0", Help: "The first positions, which always stay."},
	{Name: "recent", Type: "int", Default: "0", Help: "The newest entries, which always stay."},
	{Name: "pin", Type: "pins", Help: `Spans that always stay: {role: system}, {text: "..."} or {range: [start, end]}.`},
	{Name: "share", Type: "choice", Default: "head", Choices: []string{"head", "layer", "model"},
		Help: "Heads of a layer, or of the model, that keep the same positions, chosen by their mean score."},
	{Name: "block", Type: "int", Default: "1", Min: 1, Help: "Evicts whole blocks of so many positions, by their mean score."},
	{Name: "allocation", Type: "choice", Default: "uniform", Choices: []string{"uniform", "pyramid", "adaptive", "model"},
		Help: "Gives all heads the same budget, lower layers more, a layer's slots to its best entries, or the model's. " +
			"Also {weights: FORMULA}, {file: FILE} or {profile: FILE}."},
	{Name: "beta", Type: "float", Default: "20", Min: 1, Help: "For allocation: pyramid, the mean free budget over the top layer's."},
	{Name: "safeguard", Type: "float", Default: "0.2", Max: 1, Help: "For allocation: adaptive or by a profile, the share of the budget that each head is sure of."},
}

// yielding has the common options that give way to a policy's own option of the same name and any Type.
// Every policy takes the first.
var yielding = []option{
	{Name: "narrow", Type: "choice", Default: "prompt", Choices: []string{"prompt", "start"},
		Help: "When cache takes effect: once the prompt or context is read, or from the start, as serving stacks have it."},
	{Name: "layers", Type: "text", Default: "all",
		Help: "The layers that evict, while the others keep everything: all, global (those with no window), or numbers from 0 such as 2-29."},
	{Name: "below", Type: "float", Min: -1e9, Max: 1e9,
		Help: "Evicts every entry that scores below this. Only the policy's own budget then limits the cache."},
	{Name: "merge", Type: "bool", Default: "false", Help: "Blends each evicted value into that of the survivor with the most similar key."},
}

// commonOptions lists the options that the policy has in common with others.
func (d Definition) commonOptions() []option {
	switch d.Kind {
	case KeepsAll:
		return slices.Concat(common[:2], yielding[:1])
	case CutsPrompt, AttendsSparsely:
		return slices.Concat(common[:3], yielding[:1])
	}
	return slices.DeleteFunc(slices.Concat(common, yielding), func(o option) bool {
		return indexOf(yielding, o.Name) >= 0 && slices.ContainsFunc(d.Card.Options, func(own option) bool { return own.Name == o.Name && own.Type != "" })
	})
}

func indexOf(options []option, name string) int {
	return slices.IndexFunc(options, func(o option) bool { return o.Name == name })
}

// complete gives the Card the common options, after the policy's own.
func (d Definition) complete() Definition {
	rest, listed := d.commonOptions(), d.Card.Options
	for _, o := range rest {
		d.shared = append(d.shared, o.Name)
	}
	d.Card.Options = nil
	for _, own := range listed {
		if i := indexOf(rest, own.Name); i >= 0 {
			rest[i].Default = own.Default
			own = rest[i]
			rest = slices.Delete(rest, i, i+1)
		}
		d.Card.Options = append(d.Card.Options, own)
	}
	for _, o := range rest {
		o.Common = true
		if o.Name == "when" {
			o.Default = d.Card.When
		}
		d.Card.Options = append(d.Card.Options, o)
	}
	return d
}

// Shares reports whether an option of a Definition from Lookup is a common one, and
// not the policy's own.
func (d Definition) Shares(option string) bool { return slices.Contains(d.shared, option) }

const (
	groupDeparts = "The authors select for each query head; kvlab selects for each KV head, from the mean attention of its group."
	maxWindow    = 1024
	// usualSinks is the number of first positions whose queries are unlike the rest.
	usualSinks = 4
)

var thresholdOption = option{Name: "threshold", Type: "float", Default: "0.15/B", Min: 1e-30, Max: 1,
	Help: "The attention at which an entry counts as active."}

func defaultThreshold(budget int) float64 { return 0.15 / float64(budget) }

// evenWindow weights so many queries equally.
func evenWindow(queries int) []float32 {
	queries = max(queries, 1)
	return slices.Repeat([]float32{1 / float32(queries)}, queries)
}
