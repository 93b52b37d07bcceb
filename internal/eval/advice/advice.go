// Package advice says what to do with a certified policy: how kvlab serves it, and
// which setting of other tools comes nearest. The names and flags are those of
// kvpress 0.5, and of vLLM's and llama.cpp's manuals.
package advice

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
)

const caveat = "The certificate does not carry over to these tools, whose implementations differ. " +
	"Score your items there, and give the scores to kvlab certify."

var (
	notInName = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)
	plainWord = regexp.MustCompile(`^[\w./=:@+-]+$`)
)

// Serve is the command that serves the certificate in a file, with an audit if it allows one.
func Serve(p experiment.Policy, file string, audit bool) string {
	entry := cmp.Or(strings.Trim(notInName.ReplaceAllString(p.Name, "-"), "-."), "certified") + "=" + file
	if !plainWord.MatchString(entry) {
		entry = "'" + strings.ReplaceAll(entry, "'", `'\''`) + "'"
	}
	if audit {
		entry += " --audit 5%"
	}
	return "kvlab serve --serve " + entry
}

// Next advises on the policy of the certificate in a file. entries is its mean budget
// for each head, or 0 if that is unknown.
func Next(p experiment.Policy, entries int, file string, audit bool) *report.Next {
	a := arm{Policy: p, entries: "ENTRIES"}
	budget, _ := experiment.ParseBudget(a.option("budget", "")) // a narrowed full cache has none
	a.share = budget.Percent / 100
	if n := cmp.Or(budget.Entries, entries); n > 0 {
		a.entries = strconv.Itoa(n)
	}
	return &report.Next{Serve: Serve(p, file, audit), Elsewhere: []report.Nearest{a.kvpress(), a.vLLM(), a.llamaCpp()}, Caveat: caveat}
}

// arm is a policy with its budget in the two forms that other tools take.
type arm struct {
	experiment.Policy
	// share is 0 for a budget in entries or bytes.
	share float64
	// entries is a number, or a placeholder for one.
	entries string
}

func (a arm) option(key, otherwise string) string {
	switch value := a.Options[key].(type) {
	case nil:
		return otherwise
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	default:
		return fmt.Sprint(value)
	}
}

// builtIn is the policy's name, or "" if a formula of the user's bears it.
func (a arm) builtIn() string {
	if a.Options["score"] != nil {
		return ""
	}
	return a.Name
}

func (a arm) evicts() bool { return a.builtIn() != "full" }

// narrowed is "q8", "q4" or "fp8", or "" for a cache of 16 bits or more.
func (a arm) narrowed() string {
	if cache := a.option("cache", "f16"); cache != "f16" && cache != "f32" {
		return cache
	}
	return ""
}

// setting joins the parts of a tool's text, and the sentences of its note.
func setting(tool, separator string, parts, notes []string) report.Nearest {
	return report.Nearest{Tool: tool, Setting: strings.Join(parts, separator), Note: strings.Join(notes, " ")}
}

func (a arm) vLLM() report.Nearest {
	var flags, notes []string
	switch {
	case a.builtIn() == "truncate":
		flags = append(flags, "truncate_prompt_tokens="+a.entries)
		notes = append(notes, "That parameter of a request keeps the end of the prompt, not both ends.")
	case a.evicts():
		notes = append(notes, "It evicts nothing from a running request.")
	}
	if cache := a.narrowed(); cache != "" {
		flags = append(flags, "--kv-cache-dtype fp8")
		notes = append(notes, "Its cache is in 8-bit floats from the prefill on.")
	}
	return setting("vLLM", " and ", flags, notes)
}

func (a arm) llamaCpp() report.Nearest {
	var flags, notes []string
	switch {
	case a.builtIn() == "streaming":
		flags = append(flags, fmt.Sprintf("--ctx-size %s --context-shift --keep %s", a.entries, a.option("sinks", "4")))
		notes = append(notes, "It drops many old entries at once and renumbers the rest, and the prompt must fit.")
	case a.evicts():
		notes = append(notes, "It evicts only the oldest entries, as streaming does.")
	}
	if cache := a.narrowed(); cache != "" {
		kind := "q8_0"
		if cache == "q4" {
			kind = "q4_0"
		}
		flags = append(flags, fmt.Sprintf("--cache-type-k %s --cache-type-v %[1]s", kind))
		notes = append(notes, "Its cache is in scaled integers from the prefill on.")
	}
	return setting("llama.cpp", " ", flags, notes)
}
