package experiment

import (
	"bytes"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// YAML that was pasted from a chat or a page has faults that cannot be seen, and that the
// parser reports in general words, at another line, or not at all.

// oddSpace is a space other than the plain one, such as the no-break space.
const oddSpace = `[\x{A0}\x{2000}-\x{200B}\x{202F}\x{3000}]`

const (
	oddSpaceAdvice = "a no-break space, or another that only looks like a plain one, stands in the indentation or after a key or a dash; " +
		"type a plain space in its place, or put quotes around text"
	tabAdvice   = "this line is indented with a tab, which YAML does not allow; indent with spaces"
	fenceAdvice = "a code fence stands among the keys; keep only what is inside it, or save a notebook as .md"
)

var (
	fenceOpening = regexp.MustCompile("(?i)^\\s*(```+|~~~+)[ \t]*(yaml|yml|json)?[ \t]*\r?\n")
	oddScalar    = regexp.MustCompile(`^([a-z_]+:|-)?` + oddSpace)

	// A mistake is the cause of a failure if the text parses with plain spaces in its place, or the parser says so.
	mistakes = []struct {
		place, character *regexp.Regexp
		advice           string
	}{
		{regexp.MustCompile(`(?m)^[ \t-]*(\w+:)?` + oddSpace), regexp.MustCompile(oddSpace), oddSpaceAdvice},
		// A tab after spaces may be part of a block of text, so it is the last to be suspected.
		{regexp.MustCompile(`(?m)^\t+ *\S`), regexp.MustCompile(`\t`), tabAdvice},
		{regexp.MustCompile(`(?m)^ +\t+ *\S`), regexp.MustCompile(`\t`), tabAdvice},
	}
	fenceLine = regexp.MustCompile("(?m)^```")
)

// unfenced returns what is inside a code fence that holds the whole text, on the same lines.
func unfenced(data []byte) []byte {
	opening := fenceOpening.FindSubmatch(data[:min(len(data), 256)])
	if opening == nil {
		return data
	}
	inside, closed := bytes.CutSuffix(bytes.TrimRight(data[len(opening[0]):], " \t\r\n"), opening[1])
	if !closed {
		return data
	}
	return append(bytes.Repeat([]byte("\n"), bytes.Count(opening[0], []byte("\n"))), inside...)
}

// explain replaces the parser's error by its cause, if that is one of the usual mistakes.
func explain(data []byte, parseErr *InputError) error {
	lineOf := func(offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
	if fence := fenceLine.FindIndex(data); fence != nil {
		return &InputError{Line: lineOf(fence[0]), Message: fenceAdvice}
	}
	for _, m := range mistakes {
		found := m.place.FindIndex(data)
		if found == nil {
			continue
		}
		blamesTab := m.advice == tabAdvice && strings.Contains(parseErr.Message, "tab character")
		if _, err := readYAML(m.character.ReplaceAll(data, []byte(" "))); err == nil || blamesTab {
			return &InputError{Line: lineOf(found[0]), Message: m.advice}
		}
	}
	return parseErr
}

// findOddSpace finds a key or a list item that an odd space has turned into plain text.
func findOddSpace(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode && n.Style == 0 && oddScalar.MatchString(n.Value[:min(len(n.Value), 64)]) {
		return &InputError{Line: n.Line, Message: oddSpaceAdvice}
	}
	for i, child := range n.Content {
		besideItsKey := n.Kind == yaml.MappingNode && i%2 == 1 && child.Line == n.Content[i-1].Line
		if besideItsKey && child.Kind == yaml.ScalarNode {
			continue
		}
		if err := findOddSpace(child); err != nil {
			return err
		}
	}
	return nil
}
