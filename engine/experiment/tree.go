package experiment

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"kvlab/internal/textfile"
)

var (
	yamlPlace = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	// zeroBased matches the errors for which the YAML parser counts lines from 0.
	zeroBased = regexp.MustCompile(`^did not find expected (',' or|key|'-' indicator|node content)`)
)

// readTree parses YAML or JSON. JSON has its own path because YAML parsers refuse
// some of it, such as escaped surrogate pairs.
func readTree(data []byte) (*yaml.Node, error) {
	if len(data) > MaxSpecBytes {
		return nil, Invalidf("the file is larger than the limit of %d MiB; shorten it", MaxSpecBytes>>20)
	}
	data = textfile.Decode(data)
	data = unfenced(data)
	if err := checkTokenList(data); err != nil {
		return nil, err
	}
	if utf8.Valid(data) && json.Valid(data) {
		r := jsonReader{Decoder: json.NewDecoder(bytes.NewReader(data)), data: data}
		r.UseNumber()
		if bytes.Contains(bytes.TrimSpace(data), []byte("\n")) {
			r.line = 1 // on a single line, its number helps nobody
		}
		return r.node(0)
	}
	root, err := readYAML(data)
	if err != nil && bytes.ContainsRune(data, '?') && !bytes.Contains(data, []byte(hiddenMark)) {
		// YAML allows {content: Why?}, but the parser ends the text at the question mark.
		data = bytes.ReplaceAll(data, []byte("?"), []byte(hiddenMark))
		root, err = readYAML(data)
		if err == nil {
			showMarks(root)
		}
	}
	if parseErr, failed := errors.AsType[*InputError](err); failed {
		return nil, explain(data, parseErr)
	}
	return root, cmp.Or(checkAliases(root), findOddSpace(root))
}

// hiddenMark, a private-use character, stands in for a question mark.
const hiddenMark = "\U0010FFFD"

func showMarks(n *yaml.Node) {
	n.Value = strings.ReplaceAll(n.Value, hiddenMark, "?")
	for _, child := range n.Content {
		showMarks(child)
	}
}

func readYAML(data []byte) (*yaml.Node, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var first, second yaml.Node
	if err := decoder.Decode(&first); errors.Is(err, io.EOF) {
		return nil, Invalidf("the file is empty; write keys and values such as prompt: Hello")
	} else if err != nil {
		return nil, syntaxError(err)
	}
	if err := decoder.Decode(&second); err == nil && second.Content[0].Tag != "!!null" {
		return nil, &InputError{Line: second.Line, Message: "a second YAML document starts here; keep one in a file"}
	} else if err != nil && !errors.Is(err, io.EOF) {
		return nil, syntaxError(err)
	}
	return first.Content[0], nil
}

func syntaxError(err error) error {
	m := yamlPlace.FindStringSubmatch(err.Error())
	if m == nil {
		return Invalidf("%v", err)
	}
	line, _ := strconv.Atoi(m[1])
	if zeroBased.MatchString(m[2]) {
		line++
	}
	return &InputError{Line: line, Message: "not valid YAML or JSON: " + m[2] +
		"; save it as UTF-8, indent with spaces, and put quotes around text that holds a colon or, inside brackets, a comma"}
}

type jsonReader struct {
	*json.Decoder
	data         []byte
	offset, line int
}

func (r *jsonReader) node(depth int) (*yaml.Node, error) {
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	token, err := r.Token()
	if err != nil {
		return nil, err
	}
	end := int(r.InputOffset())
	if r.line > 0 {
		r.line, r.offset = r.line+bytes.Count(r.data[r.offset:end], []byte("\n")), end
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch t := token.(type) {
	case nil:
		n.Tag, n.Value = "!!null", "null"
	case bool:
		n.Tag, n.Value = "!!bool", strconv.FormatBool(t)
	case json.Number:
		n.Value = t.String()
	case string:
		n.Tag, n.Value = "!!str", t
	case json.Delim:
		n.Kind = yaml.SequenceNode
		if t == '{' {
			n.Kind = yaml.MappingNode
		}
		for r.More() {
			child, err := r.node(depth + 1)
			if err != nil {
				return nil, err
			}
			n.Content = append(n.Content, child)
		}
		_, err = r.Token()
	}
	return n, err
}

// Encode writes v, which has JSON tags, as YAML that Decode reads back.
func Encode(v any) ([]byte, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	root, err := readTree(data)
	if err != nil {
		return nil, err
	}
	compact(root, 0)
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(root), encoder.Close()); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

// compact puts lists of numbers and short inner mappings on one line, and returns
// the rough width of the node.
func compact(n *yaml.Node, depth int) int {
	width, numbers := len(n.Value), true
	for _, child := range n.Content {
		width += compact(child, depth+1) + 2
		numbers = numbers && child.Kind == yaml.ScalarNode && child.Tag == ""
	}
	if n.Kind != yaml.ScalarNode && (numbers || depth > 1 && width < 76) {
		n.Style = yaml.FlowStyle
	}
	// A block scalar cannot keep white space at its start.
	if n.Tag == "!!str" && n.Value != "" && n.Value[0] <= ' ' {
		n.Style = yaml.DoubleQuotedStyle
	}
	return width
}
