package table

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

// readJSON reads a line at a time where it can, since a broken row then spoils no other.
func (r *reader) readJSON(in *bufio.Reader, head []byte, line int) error {
	first, _, _ := bytes.Cut(bytes.TrimSpace(head), []byte("\n"))
	second := bytes.TrimSpace(head)[len(first):]
	complete := json.Valid(bytes.TrimRight(first, ", \t\r"))
	var parser objectParser
	if first[0] == '[' || !complete && len(second) > 0 && !bytes.HasPrefix(second, []byte("\n{")) {
		return r.scanValues(&parser, in, line)
	}
	l := newLines(in, line)
	for text, ok := l.next(); ok && !r.stopped; text, ok = l.next() {
		text = strings.Trim(text, " \t,\x1a")
		if text != "" && text != fence {
			r.sendObject(&parser, text, l.number)
		}
	}
	return l.err()
}

func (r *reader) sendObject(parser *objectParser, text string, line int) {
	repaired, err := r.asUTF8(text)
	var row Row
	if err == nil {
		row, err = parser.parse(repaired)
	}
	row.Line = line
	if err != nil {
		r.badRow(line, err)
	} else if list := r.wrapped(row); list != "" && !parser.unwrapped {
		line += strings.Count(repaired[:strings.Index(repaired, list)], "\n")
		if err := r.scanValues(&objectParser{unwrapped: true}, bufio.NewReader(strings.NewReader(list)), line); err != nil {
			r.badRow(line, err)
		}
	} else if !row.empty() {
		r.send(row, nil)
	}
}

// wrapped returns the rows inside an object such as {"data": [...]}, or "".
func (r *reader) wrapped(row Row) (list string) {
	for i, cell := range row.Cells {
		rows := cell.JSON && cell.Text[0] == '[' && strings.HasPrefix(strings.TrimSpace(cell.Text[1:]), "{")
		if r.expected[row.Columns[i]] || rows && list != "" {
			return ""
		} else if rows {
			list = cell.Text
		}
	}
	return list
}

// scanValues reads a list of objects, or objects that each take several lines.
func (r *reader) scanValues(parser *objectParser, in *bufio.Reader, line int) error {
	var value []byte
	var n nesting
	start, inList := line, false
	for !r.stopped {
		c, err := in.ReadByte()
		switch {
		case errors.Is(err, io.EOF) && (inList || len(value) > 0):
			return Row{Line: start}.Errorf("the file ends before the JSON that is open here closes; it may have been cut short")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return readError(err)
		case len(value) > MaxRowBytes:
			return tooLong(start)
		case c == '\n':
			line++
		}
		switch {
		case len(value) > 0 || c == '{':
			if len(value) == 0 {
				start = line
			}
			value = append(value, c)
			if n.step(c) == 0 {
				r.sendObject(parser, string(value), start)
				value = value[:0]
			}
		case c == '[' && !inList, c == ']' && inList:
			inList = !inList
		case strings.IndexByte(" \t\r\n,", c) < 0:
			return Row{Line: line}.Errorf("%v", errNotObject)
		}
	}
	return nil
}

// nesting follows brackets and strings through JSON text.
type nesting struct {
	depth           int
	quoted, escaped bool
}

// step takes the next byte and returns how many brackets and quotes are open after it.
func (n *nesting) step(c byte) int {
	switch {
	case n.escaped:
		n.escaped = false
	case n.quoted && c == '\\':
		n.escaped = true
	case c == '"':
		n.quoted = !n.quoted
	case n.quoted:
	case c == '{' || c == '[':
		n.depth++
	case c == '}' || c == ']':
		n.depth--
	}
	if n.quoted {
		return n.depth + 1
	}
	return n.depth
}

// cutOutside cuts JSON text at the first separator outside all brackets and strings.
func cutOutside(text string, separator byte) (before, after string, found bool) {
	var n nesting
	for i := range len(text) {
		if n.step(text[i]) == 0 && text[i] == separator {
			return strings.TrimSpace(text[:i]), text[i+1:], true
		}
	}
	return strings.TrimSpace(text), "", false
}

// objectParser takes objects apart key by key. Unlike a decoded map, that keeps
// nested keys in order and long numbers whole, and shows a repeated key.
type objectParser struct {
	keys, columns []string
	unwrapped     bool
}

func (p *objectParser) parse(text string) (row Row, err error) {
	text, opens := strings.CutPrefix(strings.TrimSpace(text), "{")
	text, closes := strings.CutSuffix(text, "}")
	if !opens {
		return row, errNotObject
	} else if !closes {
		return row, errors.New("the JSON object does not close on its line; it may have been cut short")
	}
	keys := make([]string, 0, len(p.keys))
	row.Cells = make([]Cell, 0, len(p.keys))
	for strings.TrimSpace(text) != "" && len(keys) <= MaxColumns {
		var member string
		member, text, _ = cutOutside(text, ',')
		key, value, _ := cutOutside(member, ':')
		name, keyErr := jsonCell(key)
		cell, valueErr := jsonCell(strings.TrimSpace(value))
		if keyErr != nil || valueErr != nil || key[0] != '"' {
			return row, experiment.Invalidf("the JSON is not valid at %.40q; check its quotes, commas and brackets", member)
		}
		keys, row.Cells = append(keys, name.Text), append(row.Cells, cell)
	}
	row.Columns, err = p.name(keys)
	return row, err
}

// name reuses the last row's columns if the keys are the same, as they mostly are.
func (p *objectParser) name(keys []string) ([]string, error) {
	if slices.Equal(keys, p.keys) {
		return p.columns, nil
	}
	columns := make([]string, len(keys))
	for i, key := range keys {
		columns[i] = Name(key)
	}
	if err := checkColumns(columns); err != nil {
		return nil, err
	}
	p.keys, p.columns = keys, columns
	return columns, nil
}

func jsonCell(value string) (Cell, error) {
	switch {
	case value == "null" || value == "NaN": // Python writes NaN for a missing number
		return Cell{}, nil
	case value == "Infinity" || value == "-Infinity":
		return Cell{Text: value}, nil
	case !json.Valid([]byte(value)):
		return Cell{}, fmt.Errorf("%.40q is not valid JSON", value)
	case value[0] != '"':
		return Cell{Text: value, JSON: value[0] == '[' || value[0] == '{'}, nil
	case !strings.Contains(value, `\`):
		return Cell{Text: value[1 : len(value)-1]}, nil
	}
	var cell Cell
	err := json.Unmarshal([]byte(value), &cell.Text)
	return cell, err
}
