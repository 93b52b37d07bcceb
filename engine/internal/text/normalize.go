package text

import (
	"strings"

	"golang.org/x/text/unicode/norm"
)

// normalized is a piece of text that knows where its bytes came from.
type normalized struct {
	text string
	// Byte i came from sources[i] or, if the text is unchanged and sources nil, from base+i.
	base    int
	sources [][2]int
}

func (s normalized) slice(start, end int) normalized {
	if s.sources != nil {
		return normalized{text: s.text[start:end], sources: s.sources[start:end]}
	}
	return normalized{text: s.text[start:end], base: s.base + start}
}

// start maps the start of a range that is not empty back to the input; end maps its end.
func (s normalized) start(at int) int {
	if s.sources != nil {
		return s.sources[at][0]
	}
	return s.base + at
}

func (s normalized) end(at int) int {
	if s.sources != nil {
		return s.sources[at-1][1]
	}
	return s.base + at
}

// rewriter changes a text that is not empty. continues says that it follows another text.
type rewriter func(s normalized, continues bool) normalized

// rewriting builds one normalized text from another.
type rewriting struct {
	from    normalized
	text    strings.Builder
	sources [][2]int
}

func (s normalized) rewrite() *rewriting {
	return &rewriting{from: s, sources: make([][2]int, 0, len(s.text)+len(spaceMark))}
}

// keep copies a range.
func (r *rewriting) keep(start, end int) {
	r.text.WriteString(r.from.text[start:end])
	for at := start; at < end; at++ {
		r.sources = append(r.sources, [2]int{r.from.start(at), r.from.end(at + 1)})
	}
}

// put writes text that stands for a range of the input.
func (r *rewriting) put(text string, inputStart, inputEnd int) {
	r.text.WriteString(text)
	for range len(text) {
		r.sources = append(r.sources, [2]int{inputStart, inputEnd})
	}
}

func (r *rewriting) result() normalized { return normalized{text: r.text.String(), sources: r.sources} }

// composed is s in Unicode's form NFC.
func (s normalized) composed() normalized {
	if norm.NFC.QuickSpanString(s.text) == len(s.text) {
		return s
	}
	r := s.rewrite()
	for start := 0; start < len(s.text); {
		end := start + max(1, norm.NFC.NextBoundaryInString(s.text[start:], true))
		if composed := norm.NFC.String(s.text[start:end]); composed != s.text[start:end] {
			r.put(composed, s.start(start), s.end(end))
		} else {
			r.keep(start, end)
		}
		start = end
	}
	return r.result()
}

func (s normalized) replace(old, with string) normalized {
	r := s.rewrite()
	for done := 0; ; {
		before, _, found := strings.Cut(s.text[done:], old)
		at := done + len(before)
		r.keep(done, at)
		if !found {
			return r.result()
		}
		done = at + len(old)
		r.put(with, s.start(at), s.end(done))
	}
}

// prepend adds a prefix that stands for none of the input.
func (s normalized) prepend(prefix string) normalized {
	r := s.rewrite()
	r.put(prefix, s.start(0), s.start(0))
	r.keep(0, len(s.text))
	return r.result()
}
