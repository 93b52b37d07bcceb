package chat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
)

const maxJSONDepth = 100

var errTooDeep = fmt.Errorf("nested more than %d deep", maxJSONDepth)

// fromJSON reads a value as Python would: keys keep their order, and 1.0 is not 1.
// Every string and key goes through guard.
func fromJSON(data []byte, guard func(string) string) (jinja.Value, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return readValue(decoder, guard, 0)
}

func readValue(d *json.Decoder, guard func(string) string, depth int) (jinja.Value, error) {
	token, err := d.Token()
	if err != nil {
		return jinja.None(), err
	}
	switch token := token.(type) {
	case string:
		return jinja.NewString(guard(token)), nil
	case json.Number:
		if n, err := token.Int64(); err == nil {
			return jinja.NewInt(n), nil
		}
		f, err := token.Float64()
		return jinja.NewFloat(f), err
	case json.Delim:
		return readContainer(d, token == '{', guard, depth+1)
	}
	return jinja.FromGoValue(token), nil
}

func readContainer(d *json.Decoder, object bool, guard func(string) string, depth int) (jinja.Value, error) {
	if depth > maxJSONDepth {
		return jinja.None(), errTooDeep
	}
	var items []jinja.Value // in an object, keys and values alternate
	for d.More() {
		item, err := readValue(d, guard, depth)
		if err != nil {
			return item, err
		}
		items = append(items, item)
	}
	if _, err := d.Token(); err != nil || !object {
		return jinja.NewList(items), err
	}
	dict := jinja.NewDict()
	for pair := range slices.Chunk(items, 2) {
		dict.AsDict().Set(pair[0].AsString(), pair[1])
	}
	return dict, nil
}

// jsonWriter prints what Python's json.dumps prints, which is what models were trained on.
type jsonWriter struct {
	strings.Builder
	indent       *string
	comma, colon string
	ascii, sort  bool
}

// toJSON is the tojson filter of transformers.
func toJSON(value jinja.Value, options map[string]jinja.Value) (string, error) {
	w := &jsonWriter{comma: ", ", colon: ": ", ascii: options["ensure_ascii"].IsTruthy(), sort: options["sort_keys"].IsTruthy()}
	switch indent := options["indent"]; {
	case indent.IsInt():
		w.indent, w.comma = new(strings.Repeat(" ", int(min(max(indent.AsInt(), 0), 64)))), ","
	case indent.IsString():
		w.indent, w.comma = new(indent.AsString()), ","
	}
	if pair := options["separators"]; pair.IsList() && pair.AsList().Len() == 2 {
		w.comma, w.colon = pair.AsList().Get(0).AsString(), pair.AsList().Get(1).AsString()
	}
	err := w.value(value, 0)
	return w.String(), err
}

func (w *jsonWriter) value(v jinja.Value, depth int) error {
	switch {
	case depth > maxJSONDepth:
		return errTooDeep
	case v.IsNone():
		w.WriteString("null")
	case v.IsBool():
		w.WriteString(strconv.FormatBool(v.AsBool()))
	case v.IsInt():
		w.WriteString(strconv.FormatInt(v.AsInt(), 10))
	case v.IsFloat():
		w.WriteString(pythonFloat(v.AsFloat()))
	case v.IsString():
		w.quote(v.AsString())
	case v.IsList():
		return w.container("[]", v.AsList().Len(), depth, v.AsList().Get)
	case v.IsDict():
		keys := v.AsDict().OrderedKeys()
		if w.sort {
			keys = slices.Sorted(slices.Values(keys))
		}
		return w.container("{}", len(keys), depth, func(i int) jinja.Value {
			w.quote(keys[i])
			w.WriteString(w.colon)
			return v.AsDict().Data[keys[i]]
		})
	default:
		return errors.New("it prints a field that is missing")
	}
	return nil
}

// container writes n items between brackets. begin writes what precedes an item's value, and returns that.
func (w *jsonWriter) container(brackets string, n, depth int, begin func(i int) jinja.Value) error {
	w.WriteByte(brackets[0])
	for i := range n {
		if i > 0 {
			w.WriteString(w.comma)
		}
		w.newline(depth + 1)
		if err := w.value(begin(i), depth+1); err != nil {
			return err
		}
	}
	if n > 0 {
		w.newline(depth)
	}
	w.WriteByte(brackets[1])
	return nil
}

func (w *jsonWriter) newline(depth int) {
	if w.indent != nil {
		w.WriteString("\n" + strings.Repeat(*w.indent, depth))
	}
}

func (w *jsonWriter) quote(s string) {
	w.WriteByte('"')
	for _, r := range s {
		switch short := strings.IndexRune("\"\\\n\r\t\b\f", r); {
		case short >= 0:
			w.Write([]byte{'\\', `"\nrtbf`[short]})
		case r < ' ' || w.ascii && r > '~' && r != tagRune:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(w, `\u%04x`, unit)
			}
		default:
			w.WriteRune(r)
		}
	}
	w.WriteByte('"')
}

func pythonFloat(f float64) string {
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	s := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(s, ".") {
		s += ".0"
	}
	return s
}
