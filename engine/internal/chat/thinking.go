package chat

import (
	"strings"
	"unicode"
)

// The markers between which a model reasons before it answers.
const (
	ThinkOpen  = "<think>"
	ThinkClose = "</think>"
)

// ThinkingBlocks returns the byte range of each thinking block in s, with its
// markers, and whether the last is still open where s ends.
func ThinkingBlocks(s string) (blocks [][2]int, open bool) {
	for done := 0; ; {
		before, _, found := strings.Cut(s[done:], ThinkOpen)
		if !found {
			return blocks, false
		}
		start := done + len(before)
		inside, _, closed := strings.Cut(s[start:], ThinkClose)
		if !closed {
			return append(blocks, [2]int{start, len(s)}), true
		}
		done = start + len(inside) + len(ThinkClose)
		blocks = append(blocks, [2]int{start, done})
	}
}

// findReasoning looks in the assistant's spans only, as a system prompt may speak of the markers.
func (r *Rendered) findReasoning() {
	for _, span := range r.Roles {
		if span.Role != "assistant" {
			continue
		}
		blocks, open := ThinkingBlocks(r.Text[span.Start:span.End])
		for _, block := range blocks {
			r.Reasoning = append(r.Reasoning, [2]int{span.Start + block[0], span.Start + block[1]})
		}
		r.Thinking = open && span.End == len(r.Text)
	}
}

// prepareForPrefix closes a thinking block that the template has just opened, as a
// prefix begins the answer. A prefix with a marker of its own goes on with the
// thinking. It returns what is left of the prefix.
func (r *Rendered) prepareForPrefix(prefix string) string {
	trimmed := strings.TrimRightFunc(r.Text, unicode.IsSpace)
	if !strings.HasSuffix(trimmed, ThinkOpen) || len(trimmed) <= r.Content[len(r.Content)-1][1] {
		return prefix
	}
	if thought, opens := strings.CutPrefix(strings.TrimLeft(prefix, " \n"), ThinkOpen); opens {
		return strings.TrimLeft(thought, "\n")
	}
	if strings.Contains(prefix, ThinkClose) {
		return prefix
	}
	if !strings.HasSuffix(r.Text, "\n") {
		r.Text += "\n"
	}
	r.Text += "\n" + ThinkClose + "\n\n"
	r.note("the model's chat template opens a thinking block, which was closed before the prefix, so the model answers without thinking; " +
		"to let it think, remove the prefix or begin it with " + ThinkOpen)
	return prefix
}
