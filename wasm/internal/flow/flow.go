// Package flow breaks tokens into lines of monospaced text. As the lines do not depend on
// the browser's layout, a pane can show any part of a long text without the rest, and a
// change of a token's state never moves it.
package flow

import (
	"sort"
	"strings"
	"unicode"
)

// Fragment is the part of a token that lies on one line.
type Fragment struct {
	Token int
	Text  string
}

// Text is a list of tokens broken into lines, which may grow at its end.
type Text struct {
	columns   int
	fragments []Fragment
	// starts has the first fragment of each line, and word that of the last word.
	starts []int
	word   int
	// used and wordUsed are the columns that the last line and the last word take.
	used, wordUsed int
	ended          bool
	tokens         int
}

// New returns an empty text with lines of so many columns.
func New(columns int) *Text { return &Text{columns: max(columns, 4), starts: []int{0}} }

// Tokens counts the tokens.
func (t *Text) Tokens() int { return t.tokens }

// Lines counts the lines.
func (t *Text) Lines() int { return len(t.starts) }

// Line returns line i. The fragments of all lines join to the tokens' text.
func (t *Text) Line(i int) []Fragment {
	if i+1 < len(t.starts) {
		return t.fragments[t.starts[i]:t.starts[i+1]]
	}
	return t.fragments[t.starts[i]:]
}

// Hangs reports whether line i was broken at a space, which then belongs in the margin.
func (t *Text) Hangs(i int) bool {
	return i > 0 && strings.HasPrefix(t.Line(i)[0].Text, " ") && !strings.HasSuffix(t.fragments[t.starts[i]-1].Text, "\n")
}

// LineOf returns the line on which a token starts.
func (t *Text) LineOf(token int) int {
	first := sort.Search(len(t.fragments), func(i int) bool { return t.fragments[i].Token >= token })
	return sort.SearchInts(t.starts, first+1) - 1
}

// Add appends a token.
func (t *Text) Add(piece string) {
	for first := true; first || piece != ""; first = false {
		part, width := t.cut(piece)
		t.place(part, width)
		piece = piece[len(part):]
	}
	t.tokens++
}

// cut returns the start of a piece, up to a line's end or a line's width.
func (t *Text) cut(piece string) (part string, width int) {
	for i, r := range piece {
		if width+runeWidth(r) > t.columns {
			return piece[:i], width
		}
		width += runeWidth(r)
		if r == '\n' {
			return piece[:i+1], width
		}
	}
	return piece, width
}

func (t *Text) place(part string, width int) {
	next := len(t.fragments)
	if t.ended || strings.HasPrefix(part, " ") || t.wordUsed+width > t.columns {
		t.word, t.wordUsed = next, 0
	}
	if t.ended || t.used+width > t.columns {
		t.starts, t.used = append(t.starts, t.word), t.wordUsed
	}
	t.fragments = append(t.fragments, Fragment{t.tokens, part})
	t.used, t.wordUsed, t.ended = t.used+width, t.wordUsed+width, strings.HasSuffix(part, "\n")
}

// Width returns the columns that a text takes.
func Width(text string) (width int) {
	for _, r := range text {
		width += runeWidth(r)
	}
	return width
}

// runeWidth errs on the wide side, as a short line is better than a clipped one. A line's
// end takes a column for its sign.
func runeWidth(r rune) int {
	switch {
	case r == '\t':
		return 2
	case r < 0x300:
		return 1
	case unicode.Is(unicode.Mn, r):
		return 0
	case r >= 0x2600 || r >= 0x1100 && r < 0x1200:
		return 2
	}
	return 1
}
