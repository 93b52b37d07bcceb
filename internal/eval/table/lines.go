package table

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"

	"kvlab/engine/experiment"
	"kvlab/internal/textfile"
)

// lines reads lines that end in LF, CRLF or CR, and counts them.
type lines struct {
	scanner *bufio.Scanner
	number  int
}

func newLines(in io.Reader, first int) *lines {
	l := &lines{scanner: bufio.NewScanner(in), number: first - 1}
	l.scanner.Buffer(nil, MaxRowBytes)
	searched := 0 // a long line arrives in pieces, and each is searched once
	l.scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		end := len(data)
		if i := bytes.IndexAny(data[searched:], "\r\n"); i >= 0 {
			end = searched + i
		}
		next := end
		for next < len(data) && data[next] == '\r' {
			next++
		}
		searched = 0
		switch {
		case next < len(data) && data[next] == '\n' && next-end <= 2: // Python on Windows writes CR CR LF
			return next + 1, data[:end], nil
		case next < len(data) || next-end > 2 || atEOF && len(data) > 0:
			return min(end+1, len(data)), data[:end], nil
		}
		searched = end
		return 0, nil, nil
	})
	return l
}

func (l *lines) next() (string, bool) {
	if !l.scanner.Scan() {
		return "", false
	}
	l.number++
	// Files that were joined keep their byte order marks.
	return string(textfile.Decode(l.scanner.Bytes())), true
}

func (l *lines) err() error {
	if errors.Is(l.scanner.Err(), bufio.ErrTooLong) {
		return tooLong(l.number + 1)
	}
	return readError(l.scanner.Err())
}

// fence closes a Markdown block, as around rows that were pasted from a chat. The
// line that opens it passes as a title.
const fence = "```"

func tooLong(line int) error {
	return Row{Line: line}.Errorf("the row is longer than the limit of %d MiB; shorten it, or close its quote or bracket", MaxRowBytes>>20)
}

// otherAlphabet is how Cyrillic or Japanese looks when it is read as Windows-1252,
// whose own accents stand among plain letters.
var otherAlphabet = regexp.MustCompile(`[^[:ascii:]]{4}`)

// asUTF8 converts what a spreadsheet saved in its own encoding, and says so once.
func (r *reader) asUTF8(text string) (string, error) {
	text, converted := textfile.FromSpreadsheet(text)
	if converted && otherAlphabet.MatchString(text) {
		return "", experiment.Invalidf("the text is not UTF-8, and its encoding is unknown; save the file as UTF-8")
	}
	if converted && !r.notedEncoding {
		r.notedEncoding = true
		r.notef("the text is not UTF-8 and was read as Windows-1252; if that is wrong, save the file as UTF-8")
	}
	return text, nil
}
