package table

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"kvlab/engine/experiment"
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
		switch searched = 0; {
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
	return strings.TrimPrefix(l.scanner.Text(), "\uFEFF"), true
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

// repair reads text that is not UTF-8 as Windows-1252, which Excel's plain CSV is in
// the West. There accents stand among plain letters; a run of them is another code page.
func (r *reader) repair(text string) (string, error) {
	if utf8.ValidString(text) {
		return text, nil
	}
	run := 0
	for i := range len(text) {
		if run++; text[i] < utf8.RuneSelf {
			run = 0
		} else if run > 3 {
			return "", experiment.Invalidf("the text is not UTF-8, and its encoding is unknown; save the file as UTF-8")
		}
	}
	if !r.guessed {
		r.guessed = true
		r.notef("the text is not UTF-8 and was read as Windows-1252; if that is wrong, save the file as UTF-8")
	}
	return charmap.Windows1252.NewDecoder().String(text)
}
