package chat

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"kvlab/engine/experiment"
)

// leadingMarkup is what templates trim from content or look for at its start.
var leadingMarkup = regexp.MustCompile(`^(?:\s|<[^<>\s]{1,40}>)*`)

// findContent sets the range of each message's content, and returns the tags that led to them.
// Anchors could sway a template that inspects the content, so they have a
// rendering of their own, which counts only if its text is the same.
func (t *Template) findContent(r *Rendered, c Input) []tag {
	all := func(experiment.Message) bool { return true }
	// SmolLM3 reads switches such as /no_think from the end of a system prompt.
	allButSystem := func(m experiment.Message) bool { return m.Role != "system" }
	for _, anchored := range []func(experiment.Message) bool{all, allButSystem} {
		text, tags, err := t.renderChat(c, anchored)
		if err != nil || text != r.Text {
			continue
		}
		r.Content = anchoredContent(text, c.Messages, tags)
		for i, m := range c.Messages {
			// An assistant's message may be all thinking, which templates drop on purpose.
			if anchored(m) && m.Role != "assistant" && strings.TrimSpace(m.Content) != "" && r.Content[i][0] == r.Content[i][1] {
				r.note(fmt.Sprintf("the model's chat template leaves out a %.40s message, so the model does not see it; give it another role or place", m.Role))
			}
		}
		return tags
	}
	r.Content = searchedContent(r.Text, c.Messages)
	return nil
}

// anchor guards a message's content and tags two places in it: after its first
// plain character and before its last. There they survive trimming, and leave tests
// for a leading <tool_response> or a split at </think> as they were.
func anchor(message int, content string, guard func(string) string) string {
	first, last := plainRange(content)
	if first == len(content) {
		return guard(content)
	}
	_, size := utf8.DecodeRuneInString(content[first:])
	first += size
	_, size = utf8.DecodeLastRuneInString(content[:last])
	last = max(first, last-size)
	at := func(offset int) string { return tag{kind: tagAnchor, a: message, b: offset}.String() }
	return guard(content[:first]) + at(first) + guard(content[first:last]) + at(last) + guard(content[last:])
}

// plainRange leaves out white space and markup at both ends, or only white space if nothing else would be left.
func plainRange(s string) (start, end int) {
	end = len(strings.TrimRightFunc(s, unicode.IsSpace))
	start = len(leadingMarkup.FindString(s))
	if start >= end {
		return len(s) - len(strings.TrimLeftFunc(s, unicode.IsSpace)), end
	}
	for strings.HasSuffix(s[:end], ">") {
		open := strings.LastIndexByte(s[:end], '<')
		if open <= start || len(leadingMarkup.FindString(s[open:end])) != end-open {
			break
		}
		end = len(strings.TrimRightFunc(s[:open], unicode.IsSpace))
	}
	return start, max(start, end)
}

// anchoredContent grows each message's range outwards from its anchors, for as far
// as the text equals the content.
func anchoredContent(text string, messages []experiment.Message, tags []tag) [][2]int {
	anchors := make([][]tag, len(messages))
	for _, t := range tags {
		if t.kind != tagAnchor || t.a < 0 || t.a >= len(messages) || t.b < 0 || t.b > len(messages[t.a].Content) {
			continue
		}
		if len(anchors[t.a]) < 2 { // of content that is printed twice, the first copy counts
			anchors[t.a] = append(anchors[t.a], t)
		}
	}
	ranges := make([][2]int, len(messages))
	done := 0
	for i, found := range anchors {
		ranges[i] = [2]int{done, done}
		if len(found) == 0 {
			continue
		}
		content, first, last := messages[i].Content, found[0], found[len(found)-1]
		start := first.at - commonSuffix(text[:first.at], content[:first.b])
		end := last.at + commonPrefix(text[last.at:], content[last.b:])
		if kept := text[start:end]; kept != content { // white space at its ends may be the template's
			start += len(kept) - len(strings.TrimLeftFunc(kept, unicode.IsSpace))
			end = start + len(strings.TrimSpace(kept))
		}
		ranges[i], done = [2]int{start, end}, end
	}
	return ranges
}

// searchedContent takes the next place at which each message's content appears.
func searchedContent(text string, messages []experiment.Message) [][2]int {
	ranges := make([][2]int, len(messages))
	done := 0
	for i, m := range messages {
		ranges[i] = [2]int{done, done}
		content := strings.TrimSpace(m.Content)
		if at := strings.Index(text[done:], content); at >= 0 {
			ranges[i] = [2]int{done + at, done + at + len(content)}
			done = ranges[i][1]
		}
	}
	return ranges
}

func commonPrefix(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

func commonSuffix(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}
