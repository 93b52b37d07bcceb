package score

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
)

// agreement is the least of the three checks that a rewording does not fail.
func agreement(answer string, t Target) float64 {
	if answer == "" && t.baselineText() != "" {
		return 0
	}
	return min(sameCalls(answer, t), keepsJSON(answer, t), keepsFacts(answer, t))
}

func sameText(answer string, t Target) float64 { return credit(fold(answer) == fold(t.baselineText())) }

type call struct {
	name      string
	arguments any
}

// sameCalls holds if both replies call the same tools with the same arguments, or none.
func sameCalls(answer string, t Target) float64 {
	return credit(reflect.DeepEqual(toolCalls(answer), toolCalls(t.baselineText())))
}

func toolCalls(text string) []call {
	var calls []call
	for _, v := range jsonValues(text) {
		calls = appendCalls(calls, v)
	}
	return calls
}

// appendCalls knows a call by its name and its arguments or parameters, however it is wrapped.
func appendCalls(calls []call, v any) []call {
	switch v := v.(type) {
	case []any:
		for _, item := range v {
			calls = appendCalls(calls, item)
		}
	case map[string]any:
		name, named := v["name"].(string)
		for _, key := range []string{"arguments", "parameters"} {
			if arguments, ok := v[key]; ok && named {
				if text, ok := arguments.(string); ok && json.Valid([]byte(text)) {
					arguments, _ = decodeJSON(text)
				}
				return append(calls, call{name, arguments})
			}
		}
		return appendCalls(appendCalls(calls, v["tool_calls"]), v["function"])
	}
	return calls
}

var jsonOpening = pattern(`\{\s*["}]|\[\s*[\[{"]`)

// jsonValues finds the objects and lists in a text. It resumes after the place at
// which a broken one fails, so that its intact inner parts do not pass for valid.
func jsonValues(text string) []any {
	all, used := decodeJSON(text)
	if all != nil && used == len(strings.TrimRight(text, " \n\t\r")) && strings.ContainsAny(text, "[{") {
		return []any{all}
	}
	var values []any
	for m := jsonOpening().FindStringIndex(text); m != nil; m = jsonOpening().FindStringIndex(text) {
		v, used := decodeJSON(text[m[0]:])
		if v != nil {
			values = append(values, v)
		}
		text = text[m[0]+max(1, used):]
	}
	return values
}

// decodeJSON reads the first value, or nil, and says how far it got.
func decodeJSON(text string) (v any, used int) {
	d := json.NewDecoder(strings.NewReader(text))
	d.UseNumber()
	err := d.Decode(&v)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, min(len(text), int(syntax.Offset))
	} else if err != nil {
		return nil, len(text)
	}
	return exactNumbers(v), int(d.InputOffset())
}

// exactNumbers makes 1.0 equal to 1 without rounding long ids, as float64 would.
func exactNumbers(v any) any {
	switch v := v.(type) {
	case json.Number:
		if value, ok := plainNumber(v.String()); ok {
			return json.Number(value.RatString())
		}
	case []any:
		for i := range v {
			v[i] = exactNumbers(v[i])
		}
	case map[string]any:
		for key := range v {
			v[key] = exactNumbers(v[key])
		}
	}
	return v
}

// keepsJSON fails if the full cache's reply holds valid JSON and this one less of it.
func keepsJSON(answer string, t Target) float64 {
	return credit(len(jsonValues(answer)) >= len(jsonValues(t.baselineText())))
}

const idCharacter = `[\p{Lu}\p{Ll}\pN]`

var (
	// idForm leaves out the scripts that have no spaces, in which a number would join its whole sentence.
	idForm      = pattern(`(?:\B[-−]\d|` + idCharacter + `)` + idCharacter + `*(?:[-_@./:,]` + idCharacter + `+)*`)
	capitalised = pattern(`[\pL\pN,;] (\p{Lu}[\pL\pM]+)`)
)

// facts are the numbers, ids and names that the reply took from the context. A name
// is a capitalised word that one of the two has inside a sentence.
func facts(reply, context string) []string {
	reply, context = narrow(reply), narrow(context)
	names := map[string]bool{}
	for _, text := range []string{reply, context} {
		for rest := text; ; {
			m := capitalised().FindStringSubmatchIndex(rest)
			if m == nil {
				break
			}
			names[rest[m[2]:m[3]]], rest = true, rest[m[2]:]
		}
	}
	values, folded := map[string]bool{}, fold(context)
	for _, n := range numbers(context) {
		values[n.value.RatString()] = true
	}
	found := slices.DeleteFunc(idForm().FindAllString(reply, -1), func(word string) bool {
		if value, ok := plainNumber(word); ok {
			return !values[value.RatString()]
		}
		if strings.ContainsAny(word, "0123456789@_") {
			return !hasWords(folded, fold(word))
		}
		return !names[word] || !hasWords(context, word)
	})
	for _, n := range countingNumbers(reply) {
		if written := reply[n.start:n.end]; strings.Contains(written, " ") && values[n.value.RatString()] {
			found = append(found, written) // a number with a scale, such as 4 million
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// keepsFacts is the share of the full cache's facts that the answer has too.
func keepsFacts(answer string, t Target) float64 {
	// What contains cannot find in the baseline itself must not count against the answer.
	wanted := slices.DeleteFunc(facts(t.baselineText(), t.Context), func(fact string) bool { return contains(t.baselineText(), fact) == 0 })
	if len(wanted) == 0 {
		return 1
	}
	var kept float64
	for _, fact := range wanted {
		kept += contains(answer, fact)
	}
	return kept / float64(len(wanted))
}
