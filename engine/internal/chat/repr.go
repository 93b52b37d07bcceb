package chat

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// toString is the string filter. It prints what Python's str prints, which is
// how SmolLM3 was shown its tools.
func toString(v jinja.Value, _ map[string]jinja.Value) (string, error) {
	switch {
	case v.IsUndefined():
		return "", nil
	case v.IsString():
		return v.AsString(), nil
	}
	return pythonRepr(v, 0)
}

func pythonRepr(v jinja.Value, depth int) (string, error) {
	var keys []string
	var items []jinja.Value
	brackets := "[]"
	switch {
	case depth > maxJSONDepth:
		return "", errTooDeep
	case v.IsString():
		return pythonQuote(v.AsString()), nil
	case v.IsFloat():
		return pythonFloat(v.AsFloat()), nil
	case v.IsList():
		items = v.AsList().Items
	case v.IsDict():
		keys, brackets = v.AsDict().OrderedKeys(), "{}"
		for _, key := range keys {
			items = append(items, v.AsDict().Data[key])
		}
	default:
		return v.String(), nil
	}
	parts := make([]string, len(items))
	for i, item := range items {
		var err error
		if parts[i], err = pythonRepr(item, depth+1); err != nil {
			return "", err
		}
		if keys != nil {
			parts[i] = pythonQuote(keys[i]) + ": " + parts[i]
		}
	}
	return brackets[:1] + strings.Join(parts, ", ") + brackets[1:], nil
}

func pythonQuote(s string) string {
	quote := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		quote = '"'
	}
	var out strings.Builder
	out.WriteRune(quote)
	for _, r := range s {
		switch short := strings.IndexRune("\\\n\r\t", r); {
		case r == quote:
			out.WriteString(`\` + string(r))
		case short >= 0:
			out.Write([]byte{'\\', `\nrt`[short]})
		case unicode.IsPrint(r) || r == tagRune:
			out.WriteRune(r)
		case r <= 0xff:
			fmt.Fprintf(&out, `\x%02x`, r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	out.WriteRune(quote)
	return out.String()
}
