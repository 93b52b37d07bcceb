package form

import (
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

// Fault is the field of the form that an error is about. Its zero value is none.
type Fault struct {
	// Key is a top-level key. For "policies", Policy is the item's index and Option one of its keys, or "".
	Key, Option string
	Policy      int
}

// Locate finds the field of an error, by the policy that it names, its line, or the key that it starts with.
func (f *Form) Locate(line int, message string) Fault {
	if rest, found := strings.CutPrefix(message, "policy "); found {
		label, cause, _ := strings.Cut(rest, ": ")
		if fault, found := f.locatePolicy(label, cause); found {
			return fault
		}
	}
	key := firstWord(message)
	for i := 0; line > 0 && i < len(f.root.Content) && !f.Has(firstWord(message)); i += 2 {
		if f.root.Content[i].Line <= line {
			key = f.root.Content[i].Value
		}
	}
	switch {
	case !f.Has(key):
		return Fault{}
	case strings.EqualFold(key, "policies"):
		return Fault{Key: "policies", Policy: -1}
	}
	return Fault{Key: strings.ToLower(key)}
}

func firstWord(message string) string {
	word, _, _ := strings.Cut(message, " ")
	return strings.TrimSuffix(word, ":")
}

func (f *Form) locatePolicy(label, cause string) (_ Fault, found bool) {
	policies := f.Policies()
	named := func(p Policy) bool {
		var parsed experiment.Policy
		_ = experiment.Decode([]byte(encode(p.mapping)), &parsed) // one that cannot be read has no label
		return parsed.Label() == label
	}
	i := slices.IndexFunc(policies, named)
	if i < 0 {
		i = slices.IndexFunc(policies, func(p Policy) bool { return p.Name() == firstWord(label) })
	}
	if i < 0 {
		return Fault{}, false
	}
	// The cause names its option early, as in "budget 2 is below sinks 4".
	for _, word := range strings.FieldsFunc(cause, func(r rune) bool { return strings.ContainsRune(" :;,\"\n", r) }) {
		if slices.Contains(policies[i].Keys(), word) {
			return Fault{Key: "policies", Policy: i, Option: word}, true
		}
		if word == "budget" {
			return Fault{Key: word}, true
		}
	}
	return Fault{Key: "policies", Policy: i}, true
}
