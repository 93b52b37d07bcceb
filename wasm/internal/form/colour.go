package form

import (
	"regexp"
	"strings"
)

// Piece is a stretch of a line with its class: "key", "number", "string", "comment" or "".
type Piece struct{ Class, Text string }

var (
	lexeme = regexp.MustCompile(`(^|\s)(#.*)|("(?:[^"\\]|\\.)*")|([\w.-]+):(?:\s|$)|[^\s,\[\]{}]+`)
	number = regexp.MustCompile(`^(-?[\d.]+(e-?\d+|%|[KMG]i?B)?|true|false|null)$`)
	opener = regexp.MustCompile(`[:-]\s+[|>][-+\d]*\s*$`)
)

// Colour cuts YAML into lines of pieces, which join to the same text.
func Colour(source string) [][]Piece {
	var lines [][]Piece
	block := -1 // the indent of the key whose block of text is open
	for line := range strings.SplitSeq(source, "\n") {
		indent := len(line) - len(strings.TrimLeft(line, " "))
		if block >= 0 && (indent > block || indent == len(line)) {
			lines = append(lines, []Piece{{Text: line}})
			continue
		}
		block = -1
		if opener.MatchString(line) {
			block = indent
			if rest, item := strings.CutPrefix(line[indent:], "- "); item && strings.Contains(rest, ":") {
				block += 2
			}
		}
		lines = append(lines, colourLine(line))
	}
	return lines
}

func colourLine(line string) []Piece {
	var pieces []Piece
	done := 0
	add := func(class string, start, end int) {
		pieces = append(pieces, Piece{Text: line[done:start]}, Piece{class, line[start:end]})
		done = end
	}
	for at := 0; at < len(line); {
		m := lexeme.FindStringSubmatchIndex(line[at:])
		if m == nil {
			break
		}
		switch before := strings.TrimRight(line[:at+m[0]], " "); {
		case m[4] >= 0:
			add("comment", at+m[4], at+m[5])
		case m[6] >= 0:
			add("string", at+m[6], at+m[7])
		case m[8] >= 0 && endsWithAny(before, "-{,"):
			add("key", at+m[8], at+m[9])
		case number.MatchString(line[at+m[0]:at+m[1]]) && endsWithAny(before, "-:[,"):
			add("number", at+m[0], at+m[1])
		}
		at += m[1]
	}
	return append(pieces, Piece{Text: line[done:]})
}

// endsWithAny is also true at the start of a line.
func endsWithAny(s, chars string) bool { return s == "" || strings.ContainsAny(s[len(s)-1:], chars) }
