package experiment

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	errTooDeep      = Invalidf("values are nested more than %d deep; flatten them", MaxDepth)
	padded          = regexp.MustCompile(`^(\+|0\d)`) // as a number, 007 or +44 would lose a character
	anyType         = reflect.TypeFor[any]()
	specType        = reflect.TypeFor[Spec]()
	unmarshalerType = reflect.TypeFor[json.Unmarshaler]()
)

// Decode reads YAML or JSON into v, which has JSON tags. Keys may be in any letter
// case. An unknown key, a repeated key or a value of the wrong kind is an InputError.
func Decode(data []byte, v any) error {
	root, err := readTree(data)
	if err != nil {
		return err
	}
	var w jsonWriter
	if err := w.value(root, reflect.TypeOf(v).Elem(), "the file", 0); err != nil {
		return err
	}
	if err := json.Unmarshal(w.Bytes(), v); err != nil {
		return w.locate(err, root)
	}
	return nil
}

// jsonWriter turns a tree into JSON, checking it against the type that will receive it.
type jsonWriter struct {
	bytes.Buffer
	// selfDecoding has the values whose types decode themselves, and so do their own checking.
	selfDecoding []writtenValue
}

type writtenValue struct {
	node       *yaml.Node
	kind       reflect.Type
	start, end int
}

// locate gives an error of decoding the line of the value that caused it.
func (w *jsonWriter) locate(err error, root *yaml.Node) error {
	for _, v := range w.selfDecoding {
		if err := json.Unmarshal(w.Bytes()[v.start:v.end], reflect.New(v.kind).Interface()); err != nil {
			return at(v.node, err)
		}
	}
	return at(root, err)
}

func at(n *yaml.Node, err error) error {
	if in, ok := errors.AsType[*InputError](err); ok && in.Line > 0 {
		return err
	}
	return &InputError{Line: n.Line, Message: err.Error()}
}

func (w *jsonWriter) value(n *yaml.Node, t reflect.Type, name string, depth int) error {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case depth > MaxDepth:
		return at(n, errTooDeep)
	case n.Kind == yaml.AliasNode:
		return w.value(n.Alias, t, name, depth+1)
	case n.ShortTag() == "!!null":
		w.WriteString("null")
		return nil
	case t != specType && reflect.PointerTo(t).Implements(unmarshalerType):
		start := w.Len()
		if err := w.value(n, anyType, name, depth); err != nil {
			return err
		}
		w.selfDecoding = append(w.selfDecoding, writtenValue{n, t, start, w.Len()})
		return nil
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Array:
		return w.list(n, t.Elem(), name, depth)
	case t == anyType && n.Kind == yaml.SequenceNode:
		return w.list(n, anyType, name, depth)
	case n.Kind == yaml.MappingNode && (t == anyType || t.Kind() == reflect.Map || t.Kind() == reflect.Struct):
		return w.mapping(n, t, depth)
	}
	return w.scalar(n, t.Kind(), name)
}

// list takes a lone value as a list of one, and skips empty items of a typed list.
func (w *jsonWriter) list(n *yaml.Node, item reflect.Type, name string, depth int) error {
	items := n.Content
	if n.Kind != yaml.SequenceNode {
		items = []*yaml.Node{n}
	}
	w.WriteByte('[')
	start := w.Len()
	for _, child := range items {
		if item != anyType && child.ShortTag() == "!!null" {
			continue
		}
		if w.Len() > start {
			w.WriteByte(',')
		}
		if err := w.value(child, item, "each item of "+name, depth+1); err != nil {
			return err
		}
	}
	w.WriteByte(']')
	return nil
}

func (w *jsonWriter) mapping(n *yaml.Node, t reflect.Type, depth int) error {
	fields, seen := fieldTypes(t), map[string]bool{}
	w.WriteByte('{')
	for i := 0; i < len(n.Content); i += 2 {
		key, item := n.Content[i].Value, anyType
		value := n.Content[i+1]
		if n.Style == yaml.FlowStyle && value.Tag == "!!null" && value.Value == "" {
			// {content: Hello, world} would lose its second word.
			return at(n.Content[i], Invalidf("%.40q has no value; inside braces, put quotes around text that holds a comma", key))
		}
		if t.Kind() == reflect.Map {
			item = t.Elem()
		} else if t.Kind() == reflect.Struct {
			key = strings.ToLower(strings.TrimSpace(key))
			if fields[key] == nil {
				return at(n.Content[i], Unknown("key", n.Content[i].Value, slices.Sorted(maps.Keys(fields))))
			}
			item = fields[key]
		}
		if seen[key] {
			return at(n.Content[i], Invalidf("key %.60q is given twice; keep one", key))
		}
		seen[key] = true
		if i > 0 {
			w.WriteByte(',')
		}
		w.text(key)
		w.WriteByte(':')
		if err := w.value(n.Content[i+1], item, key, depth+1); err != nil {
			return err
		}
	}
	w.WriteByte('}')
	return nil
}

func fieldTypes(t reflect.Type) map[string]reflect.Type {
	if t.Kind() != reflect.Struct {
		return nil
	}
	fields := map[string]reflect.Type{}
	for _, f := range reflect.VisibleFields(t) {
		if key, _, _ := strings.Cut(f.Tag.Get("json"), ","); key != "" && key != "-" {
			fields[key] = f.Type
		}
	}
	return fields
}

func (w *jsonWriter) text(s string) {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s) // a string always encodes
	w.Truncate(w.Len() - 1)
}

func (w *jsonWriter) scalar(n *yaml.Node, kind reflect.Kind, name string) error {
	value, scalar := strings.TrimSpace(n.Value), n.Kind == yaml.ScalarNode
	number, err := strconv.ParseFloat(value, 64)
	numeric := scalar && err == nil && !math.IsNaN(number) && !math.IsInf(number, 0)
	if kind == reflect.Interface {
		switch tag := n.ShortTag(); {
		case tag == "!!bool":
			kind = reflect.Bool
		case numeric && (tag == "!!int" || tag == "!!float") && !padded.MatchString(value):
			kind = reflect.Float64
		default:
			kind = reflect.String
		}
	}
	want := "keys and values"
	switch {
	case kind == reflect.String:
		want = "text, in quotes if it holds a colon or starts with a bracket"
		if scalar {
			w.text(n.Value)
			return nil
		}
	case kind == reflect.Bool:
		want = "true or false"
		if i := slices.Index([]string{"false", "true", "no", "yes", "off", "on"}, strings.ToLower(value)); i >= 0 {
			w.WriteString(strconv.FormatBool(i%2 == 1))
			return nil
		}
	case kind == reflect.Float32 || kind == reflect.Float64:
		want = "a number with a decimal point, such as 0.5"
		if numeric {
			if !json.Valid([]byte(value)) {
				value = strconv.FormatFloat(number, 'g', -1, 64)
			}
			w.WriteString(value)
			return nil
		}
	case kind >= reflect.Int && kind <= reflect.Uint64:
		want = "a whole number"
		if exact, err := strconv.ParseInt(value, 10, 64); err == nil {
			w.WriteString(strconv.FormatInt(exact, 10))
			return nil
		} else if numeric && number == math.Trunc(number) && math.Abs(number) < 1<<53 {
			w.WriteString(strconv.FormatInt(int64(number), 10))
			return nil
		}
	}
	found := map[yaml.Kind]string{yaml.SequenceNode: "a list", yaml.MappingNode: "a mapping"}[n.Kind]
	if scalar {
		found = fmt.Sprintf("%.40q", n.Value)
	}
	return at(n, Invalidf("%s must be %s, not %s", name, want, found))
}
