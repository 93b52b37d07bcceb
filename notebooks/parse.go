package notebooks

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"kvlab/engine/experiment"
	"kvlab/internal/textfile"
)

const (
	versionLine = "<!-- kvlab notebook 1 -->"
	// breakLine parts two prose cells, which Markdown alone would join.
	breakLine = "<!-- cell -->"
)

var versionPattern = regexp.MustCompile(`(?i)^<!--\s*kvlab notebook (\d+)\s*-->\s*$`)

// Parse reads a notebook. It fails only for a file that is too large, is not UTF-8, ends its
// lines in CR alone or has a newer version: a broken block is reported by its own cell's Spec or Err.
func Parse(data []byte) (*Notebook, error) {
	if len(data) > MaxBytes {
		return nil, experiment.Invalidf("the notebook is larger than the limit of %d MiB; split it", MaxBytes>>20)
	}
	if !utf8.Valid(data) || slices.Contains(data, 0) {
		return nil, experiment.Invalidf("the notebook is not UTF-8 text; save it again as UTF-8")
	}
	text := string(data)
	if !strings.Contains(text, "\n") && strings.Contains(text, "\r```") {
		return nil, experiment.Invalidf("the notebook's lines end in a bare carriage return; save it again with LF or CRLF line ends")
	}
	r := reader{rest: textfile.Decode(text), line: 1}
	n := &Notebook{crlf: strings.HasSuffix(r.peek(), "\r\n")}
	if m := versionPattern.FindStringSubmatch(r.peek()); m != nil {
		if v, err := strconv.Atoi(m[1]); err != nil || v > Version {
			return nil, &experiment.InputError{Line: 1, Message: "the notebook has version " + m[1] +
				", and this kvlab reads up to version " + strconv.Itoa(Version) + "; update kvlab"}
		}
		r.next()
	}
	r.skipGap()
	n.head = r.since(text)
	for r.rest != "" {
		if len(n.Cells) == MaxCells {
			return nil, experiment.Invalidf("the notebook has more than %d cells; split it", MaxCells)
		}
		n.Cells = append(n.Cells, r.cell())
	}
	return n, nil
}

type reader struct {
	rest string
	line int
}

func (r *reader) peek() string {
	if i := strings.IndexByte(r.rest, '\n'); i >= 0 {
		return r.rest[:i+1]
	}
	return r.rest
}

func (r *reader) next() string {
	line := r.peek()
	r.rest = r.rest[len(line):]
	r.line++
	return line
}

// since returns what was read since rest had the given value.
func (r *reader) since(rest string) string { return rest[:len(rest)-len(r.rest)] }

func (r *reader) skipGap() {
	for r.rest != "" && (isBlank(r.peek()) || isBreak(r.peek())) {
		r.next()
	}
}

func isBlank(line string) bool { return strings.Trim(line, " \t\r\n") == "" }
func isBreak(line string) bool { return strings.TrimRight(line, " \t\r\n") == breakLine }

func (r *reader) cell() Cell {
	start, f := r.rest, opening(r.peek())
	c := Cell{Kind: f.kind(), Line: r.line}
	var lines []string
	if c.Kind == Prose {
		lines = r.prose()
	} else {
		c.Line++
		lines, c.read.unclosed = r.block(f)
	}
	for i, line := range lines {
		lines[i] = strings.TrimRight(line, "\r\n")
	}
	c.Source = strings.Join(lines, "\n")
	c.read.kind, c.read.source, c.read.text = c.Kind, c.Source, r.since(start)
	start = r.rest
	r.skipGap()
	c.read.gap, c.read.last = r.since(start), r.rest == ""
	return c
}

// prose reads up to the last line that is not blank before the next cell.
func (r *reader) prose() []string {
	var lines []string
	var code fence
	end, count := *r, 0
	for r.rest != "" {
		line := r.peek()
		_, interrupted := code.endedBy(line)
		if code.size > 0 && interrupted || code.size == 0 && (isBreak(line) || opening(line).kind() != Prose) {
			break
		}
		code, lines = code.after(line), append(lines, r.next())
		if !isBlank(line) {
			end, count = *r, len(lines)
		}
	}
	*r = end
	return lines[:count]
}

func (r *reader) block(f fence) (lines []string, unclosed bool) {
	r.next()
	for r.rest != "" {
		closed, interrupted := f.endedBy(r.peek())
		if interrupted {
			break
		}
		line := r.next()
		if !closed {
			lines = append(lines, f.unindent(line))
			continue
		}
		return lines, false
	}
	return lines, true
}
