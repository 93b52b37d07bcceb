// Package table streams the rows of CSV, TSV, JSON Lines, JSON and Parquet files as
// people really save them, and writes CSV that is safe in a spreadsheet. Of kvlab's
// packages it imports only experiment and textfile.
package table

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"iter"
	"regexp"

	"kvlab/engine/experiment"
	"kvlab/internal/textfile"
)

// Limits of a file.
const (
	MaxRowBytes  = 64 << 20
	MaxColumns   = 16384
	MaxTitleRows = 50
)

// headBytes is how much of a file is looked at to tell its format.
const headBytes = 256 << 10

// Options say what the caller is looking for.
type Options struct {
	// Expect names the columns that the caller knows. They tell the header from a
	// title, and so the delimiter too. With none, any name counts.
	Expect []string
	// Advice says what to do about a header with none of them, if not to rename its columns.
	Advice string
	// Note, if set, is told of each line that is passed over and each guess that is made.
	Note func(string)
}

// reader passes rows and faults to yield until that says stop.
type reader struct {
	Options
	expected      map[string]bool
	yield         func(Row, error) bool
	stopped       bool
	notedEncoding bool
}

// Read streams the rows of a file, whose format it tells from the content. An error
// with a Row.Line is about that row alone, and more rows may follow. One without ends
// the file. Empty rows are passed over.
func Read(in io.Reader, o Options) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		r := &reader{Options: o, expected: map[string]bool{}, yield: yield}
		for _, name := range o.Expect {
			r.expected[Name(name)] = true
		}
		if err := r.read(in); err != nil {
			r.send(Row{}, err)
		}
	}
}

func (r *reader) send(row Row, err error) {
	r.stopped = r.stopped || !r.yield(row, err)
}

func (r *reader) badRow(line int, err error) {
	row := Row{Line: line}
	r.send(row, row.Errorf("%v", err))
}

func (r *reader) notef(format string, args ...any) {
	if r.Note != nil {
		r.Note(fmt.Sprintf(format, args...))
	}
}

var (
	jsonStart     = regexp.MustCompile(`^\s*(?:\{\s*["}']|\[\s*(?:[\[{"]|\]\s*$))`)
	jsonLineStart = regexp.MustCompile(`(?m)^\s*\{\s*"[^"\n]*"\s*:`)
)

func (r *reader) read(in io.Reader) error {
	text, head, err := peek(in)
	if err == nil && bytes.HasPrefix(head, []byte("\x1f\x8b")) {
		if in, err = gzip.NewReader(text); err != nil {
			return experiment.Invalidf("the gzip file is damaged (%v); save it again", err)
		}
		text, head, err = peek(in)
	}
	switch {
	case err != nil:
		return err
	case bytes.HasPrefix(head, []byte("PAR1")):
		return r.readParquet(in, text)
	case bytes.HasPrefix(head, []byte("PK\x03\x04")) || bytes.HasPrefix(head, []byte("\xd0\xcf\x11\xe0")):
		return experiment.Invalidf("this is a workbook or a zip archive; save the sheet as CSV UTF-8, or unpack the archive")
	}
	text, head, err = peek(textfile.NewReader(text))
	if err != nil {
		return err
	}
	if bytes.IndexByte(head[:min(len(head), 16)], 0) >= 0 {
		return experiment.Invalidf("the file is not text, or is UTF-16 with no byte order mark; save it as UTF-8, in CSV, JSON Lines or JSON")
	}
	if len(bytes.TrimSpace(head)) == 0 && len(head) < headBytes {
		return experiment.Invalidf("the file is empty; give CSV, JSON Lines, JSON or Parquet with at least one row")
	}
	if jsonStart.Match(head) {
		return r.readJSON(text, head, 1)
	}
	found, err := r.findHeader(head)
	if err == nil {
		return r.readCSV(text, found)
	}
	if m := jsonLineStart.FindIndex(head); m != nil {
		r.notef("the lines before the first JSON object were passed over as a title")
		line := 1 + bytes.Count(head[:m[0]], []byte("\n"))
		_, _ = text.Discard(m[0]) // these bytes are in the buffer
		return r.readJSON(text, head[m[0]:], line)
	}
	return err
}

func peek(in io.Reader) (*bufio.Reader, []byte, error) {
	text := bufio.NewReaderSize(in, headBytes)
	head, err := text.Peek(headBytes)
	if err == io.EOF {
		err = nil
	}
	return text, head, readError(err)
}

func readError(err error) error {
	if err == nil || experiment.IsInvalid(err) {
		return err
	}
	return experiment.Invalidf("the file cannot be read to its end: %v", err)
}
