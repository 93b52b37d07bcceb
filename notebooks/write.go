package notebooks

import (
	"bytes"
	"slices"
	"strings"

	"kvlab/internal/textfile"
)

// Bytes writes the notebook. What was parsed and not changed keeps its exact bytes, and
// new text takes the file's line ends. Empty prose is left out.
func (n *Notebook) Bytes() []byte {
	cells := slices.DeleteFunc(slices.Clone(n.Cells), func(c Cell) bool { return c.Kind == Prose && isBlank(c.Source) })
	var out bytes.Buffer
	out.WriteString(n.head)
	for i, c := range cells {
		begun := i > 0 || textfile.Decode(n.head) != ""
		if begun && !bytes.HasSuffix(out.Bytes(), []byte("\n")) {
			out.WriteString(n.lineEnds("\n"))
		}
		if i == len(cells)-1 {
			n.writeLast(&out, c)
		} else {
			n.writeInner(&out, c, cells[i+1])
		}
	}
	return out.Bytes()
}

func (n *Notebook) writeLast(out *bytes.Buffer, c Cell) {
	if c.unchanged() {
		out.WriteString(c.read.text)
	} else {
		out.WriteString(n.lineEnds(c.format()))
	}
	if c.read.last {
		out.WriteString(c.read.gap)
	}
}

func (n *Notebook) writeInner(out *bytes.Buffer, c, next Cell) {
	// The file's own spacing is safe only between the same two cells, which the lines tell.
	lines := strings.Count(c.read.text+c.read.gap, "\n")
	adjacent := c.Line > 0 && next.Line > 0 && c.firstLine()+lines == next.firstLine()
	open := c.read.unclosed || c.Kind == Prose && openAtEnd(c.Source).size > 0
	if c.unchanged() && !c.read.last && (!open || adjacent && next.unchanged()) {
		out.WriteString(c.read.text)
	} else {
		out.WriteString(n.lineEnds(c.format()))
	}
	switch {
	case adjacent && c.Kind == c.read.kind && next.Kind == next.read.kind:
		out.WriteString(c.read.gap)
	case c.Kind == Prose && next.Kind == Prose:
		out.WriteString(n.lineEnds("\n" + breakLine + "\n\n"))
	default:
		out.WriteString(n.lineEnds("\n"))
	}
}

// firstLine is the line on which the cell began, its opening fence included.
func (c Cell) firstLine() int {
	if c.read.kind == Prose {
		return c.Line
	}
	return c.Line - 1
}

// format writes a cell so that nothing in it can reach into the next one.
func (c Cell) format() string {
	source := strings.ReplaceAll(c.Source, "\r\n", "\n")
	if c.Kind == Prose {
		source = strings.Trim(source, "\n") + "\n"
		if code := openAtEnd(source); code.size > 0 {
			source += code.String() + "\n"
		}
		return source
	}
	outer := fence{char: '`', size: 3}
	for line := range strings.Lines(source) {
		if inner := opening(line); outer.alike(inner) {
			outer.size = inner.size + 1
		}
	}
	return outer.String() + string(c.Kind) + "\n" + source + "\n" + outer.String() + "\n"
}

func openAtEnd(prose string) fence {
	var code fence
	for line := range strings.Lines(prose) {
		code = code.after(line)
	}
	return code
}

func (n *Notebook) lineEnds(text string) string {
	if n.crlf {
		return strings.ReplaceAll(text, "\n", "\r\n")
	}
	return text
}
