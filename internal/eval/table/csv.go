package table

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

// noDelimiter reads a file of one column, whose text may hold any real delimiter.
const noDelimiter = "\n"

var (
	delimiters    = []string{",", ";", "\t", "|"}
	errOpenQuote  = errors.New(`a quote opens here and never closes; close it, and write a quote inside text as ""`)
	errAfterQuote = errors.New(`text follows a closing quote; put the whole cell in quotes, and write a quote inside it as ""`)
)

type header struct {
	line      int
	delimiter string
	columns   []string
	known     int
}

// findHeader takes the first row that names an expected column. A lone cell may be
// a title, so it gives way to a row below it that names one among several.
func (r *reader) findHeader(head []byte) (header, error) {
	var best header
	l := newLines(bytes.NewReader(head), 1)
	first := ""
	for rows := 0; rows <= MaxTitleRows; {
		text, ok := l.next()
		if !ok {
			break
		}
		if strings.Trim(text, " \t,;") == "" {
			continue
		}
		rows++
		if rows == 1 {
			first = text
		}
		text, _ = r.asUTF8(text)
		switch h := r.asHeader(text, l.number); {
		case h.known > 1 || h.known == 1 && best.known == 0 && h.named() > 1:
			return h, nil
		case h.known == 1 && best.known == 0:
			best = h
		}
	}
	if best.known == 0 {
		return best, experiment.Invalidf("no header row names a known column (%s); the file begins %.80q. Add a header, or %s",
			strings.Join(r.Expect, ", "), first, cmp.Or(r.Advice, "rename the columns"))
	}
	return best, nil
}

func (r *reader) asHeader(text string, line int) (best header) {
	for _, delimiter := range delimiters {
		cells, err := splitRecord(text, delimiter, func() (string, bool) { return "", false })
		if err != nil {
			continue
		}
		h := header{line: line, delimiter: delimiter}
		for _, cell := range cells {
			h.columns = append(h.columns, Name(cell.Text))
			if r.expected[Name(cell.Text)] || len(r.Expect) == 0 && !cell.Empty() {
				h.known++
			}
		}
		if h.known > best.known {
			best = h
		}
	}
	if len(best.columns) == 1 {
		best.delimiter = noDelimiter
	}
	return best
}

func (h header) named() (n int) {
	for _, column := range h.columns {
		if column != "" {
			n++
		}
	}
	return n
}

func (r *reader) readCSV(in io.Reader, h header) error {
	if err := checkColumns(h.columns); err != nil {
		return Row{Line: h.line}.Errorf("%v", err)
	}
	l := newLines(in, 1)
	for text, ok := l.next(); ok && !r.stopped; text, ok = l.next() {
		line := l.number
		if line <= h.line {
			if line < h.line && strings.Trim(text, " \t,;") != "" {
				r.notef("line %d was passed over as a title: %.60q", line, text)
			}
			continue
		}
		if strings.TrimSpace(text) == fence {
			continue
		}
		cells, err := splitRecord(text, h.delimiter, l.next)
		row := Row{Line: line, Columns: h.columns, Cells: cells, Semicolons: h.delimiter == ";"}
		if err == nil {
			err = r.fit(&row)
		}
		switch {
		case errors.Is(err, errOpenQuote):
			return errors.Join(row.Errorf("%v", err), l.err())
		case err != nil:
			r.badRow(line, err)
		case h.repeatedBy(row):
			r.notef("line %d repeats the header and was passed over", line)
		case !row.empty():
			r.send(row, nil)
		}
	}
	return l.err()
}

func (h header) repeatedBy(row Row) bool {
	return slices.EqualFunc(row.Cells, h.columns, func(c Cell, column string) bool {
		return len(c.Text) < len(column)+8 && Name(c.Text) == column
	})
}

// fit gives the row one cell for each column.
func (r *reader) fit(row *Row) (err error) {
	width := len(row.Columns)
	if len(row.Cells) > width && !(Row{Cells: row.Cells[width:]}).empty() {
		return experiment.Invalidf("the row has %d cells and the header %d; put quotes around a cell that holds the delimiter, "+
			"such as a number with a decimal comma", len(row.Cells), width)
	}
	row.Cells = append(row.Cells, make([]Cell, max(0, width-len(row.Cells)))...)[:width]
	for i, cell := range row.Cells {
		if row.Cells[i].Text, err = r.asUTF8(unguard(cell.Text)); err != nil {
			return err
		}
	}
	return nil
}

// splitRecord cuts one record into cells, asking for more lines while a quote is open.
// A quote inside an unquoted cell is plain text. encoding/csv allows that only in a
// mode in which an unclosed quote silently swallows the rows below it.
func splitRecord(text, delimiter string, more func() (string, bool)) ([]Cell, error) {
	cells := make([]Cell, 0, 8)
	for found := true; found; {
		if len(cells) > MaxColumns {
			return nil, checkColumns(make([]string, len(cells)))
		}
		var cell string
		if inside, quoted := strings.CutPrefix(strings.TrimLeft(text, " "), `"`); quoted {
			var err error
			if cell, text, err = closeQuote(inside, more); err != nil {
				return nil, err
			}
			var stray string
			stray, text, found = strings.Cut(text, delimiter)
			if strings.TrimSpace(stray) != "" {
				return nil, errAfterQuote
			}
		} else {
			cell, text, found = strings.Cut(text, delimiter)
			cell = strings.TrimSpace(cell)
		}
		cells = append(cells, Cell{Text: cell})
	}
	return cells, nil
}

func closeQuote(text string, more func() (string, bool)) (cell, rest string, err error) {
	var b strings.Builder
	for b.Len() <= MaxRowBytes {
		before, after, found := strings.Cut(text, `"`)
		b.WriteString(before)
		switch {
		case !found:
			text, found = more()
			if !found {
				return "", "", errOpenQuote
			}
			b.WriteByte('\n')
		case strings.HasPrefix(after, `"`):
			b.WriteByte('"')
			text = after[1:]
		default:
			return b.String(), after, nil
		}
	}
	return "", "", errOpenQuote
}
