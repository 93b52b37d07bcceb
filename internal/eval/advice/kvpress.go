package advice

import (
	"fmt"
	"slices"
	"strings"

	"kvlab/engine/study/report"
)

// press is kvpress's counterpart of a policy.
type press struct {
	class string
	// arguments has, for each, its name there, its option here, and our default.
	arguments [][3]string
	// when and allocation are the policy's defaults.
	when, allocation string
	// prefillOnly says that no wrapper can make it evict while decoding, or share out its budget.
	prefillOnly bool
	note        string
}

const pooledByMean = "It pools votes by their mean."

var voters = [][3]string{{"window_size", "window", "32"}, {"kernel_size", "pool", "7"}}

var presses = map[string]press{
	"random":    {class: "RandomPress", when: "step"},
	"streaming": {class: "StreamingLLMPress", when: "step", arguments: [][3]string{{"n_sink", "sinks", "4"}}},
	"tova":      {class: "TOVAPress", when: "step"},
	"knorm":     {class: "KnormPress", when: "prompt"},
	"keydiff":   {class: "KeyDiffPress", when: "prompt"},
	"snapkv":    {class: "SnapKVPress", when: "prompt", arguments: voters, note: pooledByMean},
	"deferkv":   {class: "SnapKVPress", when: "prompt", note: "It does not wait for the first token."},
	"ada":       {class: "SnapKVPress", when: "prompt", arguments: voters, allocation: "adaptive", note: pooledByMean},
	"pyramid":   {class: "PyramidKVPress", when: "prompt", arguments: append(slices.Clip(voters), [3]string{"beta", "beta", "20"}), prefillOnly: true, note: pooledByMean},
	"expected":  {class: "ExpectedAttentionPress", when: "prompt", arguments: [][3]string{{"n_sink", "sinks", "4"}, {"n_future_positions", "future", "512"}}},
	"kvzip":     {class: "KVzipPress", when: "prompt", arguments: [][3]string{{"n_sink", "sinks", "4"}}, prefillOnly: true},
	"h2o": {
		class: "ObservedAttentionPress", when: "step", prefillOnly: true,
		note: "It needs eager attention, averages where h2o sums, and keeps no recent window.",
	},
}

func (a arm) kvpress() report.Nearest {
	var code, notes []string
	if p, known := presses[a.builtIn()]; known {
		text, differences := a.press(p)
		code, notes = append(code, "press="+text), differences
	} else if a.evicts() {
		notes = append(notes, "It has no press that scores entries in this way.")
	}
	if a.narrowed() != "" {
		code = append(code, `cache=QuantizedCache(backend="quanto", config=model.config, nbits=4)`)
		notes = append(notes, "That cache of transformers has 4 bits, and keeps its newest entries whole.")
	}
	return setting("kvpress", ", ", code, notes)
}

func (a arm) press(p press) (code string, notes []string) {
	if p.note != "" {
		notes = append(notes, p.note)
	}
	when := a.option("when", p.when)
	decodes := !slices.Contains([]string{"prompt", "question", "first-token"}, when)
	var arguments []string
	if !decodes || p.prefillOnly {
		arguments = append(arguments, "compression_ratio="+a.ratio())
	}
	for _, argument := range p.arguments {
		arguments = append(arguments, argument[0]+"="+a.option(argument[1], argument[2]))
	}
	code = fmt.Sprintf("%s(%s)", p.class, strings.Join(arguments, ", "))
	switch {
	case decodes && p.prefillOnly:
		notes = append(notes, "It evicts once, after the prompt.")
	case decodes:
		return a.whileDecoding(code, when), notes
	case a.option("allocation", p.allocation) == "adaptive" && !p.prefillOnly:
		code = fmt.Sprintf("AdaKVPress(%s, alpha_safeguard=%s)", code, a.option("safeguard", "0.2"))
		notes = append(notes, "It masks entries, and frees no memory.")
	case a.option("merge", "false") == "true" && !p.prefillOnly:
		code = fmt.Sprintf("MergingPress(%s)", code)
	}
	return code, notes
}

// ratio is the share that is dropped, as Python.
func (a arm) ratio() string {
	if a.share > 0 {
		return fmt.Sprintf("%.4g", 1-a.share)
	}
	return fmt.Sprintf("max(0, 1 - %s / context_length)", a.entries)
}

func (a arm) whileDecoding(base, when string) string {
	interval := "1"
	if when == "window" {
		interval = a.option("every", "16")
	}
	return fmt.Sprintf("DecodingPress(%s, target_size=%s, compression_interval=%s)", base, a.entries, interval)
}
