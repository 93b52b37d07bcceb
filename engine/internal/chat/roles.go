package chat

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// headerRoles maps the words with which templates open a turn to roles.
var headerRoles = map[string]string{
	"system": "system", "developer": "system", "user": "user",
	"assistant": "assistant", "model": "assistant", "tool": "tool", "ipython": "tool",
}

// markerRoles has the markers that open a turn without naming its role: Mistral's and DeepSeek's.
var markerRoles = map[string]string{
	"[SYSTEM_PROMPT]": "system", "[AVAILABLE_TOOLS]": "system", "[INST]": "user", "[TOOL_CALLS]": "assistant",
	"[TOOL_RESULTS]": "tool", "<｜tool▁outputs▁begin｜>": "tool",
}

// closingMarkup is what still belongs to a message after its content.
var closingMarkup = regexp.MustCompile(`^(?:\s*(?:<<?/[^<>\s]{1,40}>>?|\[/[A-Z_]{1,40}\]))*\s*`)

// roleSpans cuts the text into turns, and a turn into the messages that it holds.
// Their own role counts over the turn's: Qwen puts tool results in a user's turn.
func (t *Template) roleSpans(r *Rendered, c Input) (spans []RoleSpan) {
	var placed []RoleSpan
	for i, content := range r.Content {
		if content[1] > content[0] {
			placed = append(placed, RoleSpan{cmp.Or(c.Messages[i].Role, "user"), content[0], content[1]})
		}
	}
	slices.SortStableFunc(placed, func(a, b RoleSpan) int { return a.Start - b.Start })
	prefixAt := len(r.Text) - len(c.Prefix)
	for _, turn := range t.turns(r, placed, prefixAt) {
		for len(placed) > 0 && placed[0].Start < turn.End {
			message := placed[0]
			placed = placed[1:]
			turn.Role = message.Role
			if len(placed) > 0 && placed[0].Start < turn.End && placed[0].Start >= message.End {
				cut := message.End + len(closingMarkup.FindString(r.Text[message.End:placed[0].Start]))
				spans = append(spans, RoleSpan{message.Role, turn.Start, cut})
				turn.Start = cut
			}
		}
		spans = append(spans, turn)
	}
	// Mistral's and Llama 2's templates print nothing to open a reply.
	if last := &spans[len(spans)-1]; c.Prefix != "" && last.Role != "assistant" {
		last.End = prefixAt
		spans = append(spans, RoleSpan{"assistant", prefixAt, len(r.Text)})
	}
	return spans
}

// turns cuts the text at each of the template's markers that opens a turn. What
// precedes the first, such as BOS, belongs to it, unless it holds a message.
func (t *Template) turns(r *Rendered, contents []RoleSpan, prefixAt int) []RoleSpan {
	turns := []RoleSpan{{Role: "system", End: len(r.Text)}}
	opened := false
	for i, id := range r.IDs {
		start, end := r.Offsets[i][0], r.Offsets[i][1]
		for len(contents) > 0 && contents[0].End <= start {
			contents, opened = contents[1:], true
		}
		marker, added := t.tokenizer.Added(id)
		if !added || start >= prefixAt || len(contents) > 0 && contents[0].Start <= start {
			continue
		}
		header := r.Text[end:max(end, prefixAt)]
		if len(contents) > 0 {
			header = r.Text[end:max(end, contents[0].Start)]
		}
		role := openedRole(marker, header)
		switch last := &turns[len(turns)-1]; {
		case role == "":
		case opened:
			last.End = start
			turns = append(turns, RoleSpan{role, start, len(r.Text)})
		default:
			last.Role, opened = role, true
		}
	}
	return turns
}

// openedRole reads the role from a marker such as <|user|>, or from the word after it.
func openedRole(marker, after string) string {
	// Gemma's line breaks are added tokens too, and open nothing.
	if role := markerRoles[marker]; role != "" || strings.TrimSpace(marker) == "" {
		return role
	}
	notLetter := func(r rune) bool { return !unicode.IsLetter(r) }
	if role := headerRoles[strings.ToLower(strings.TrimFunc(marker, notLetter))]; role != "" && !strings.Contains(marker, "/") {
		return role
	}
	if end := strings.IndexFunc(after, notLetter); end >= 0 {
		after = after[:end]
	}
	return headerRoles[after]
}

// definesTools reports whether a list of tools is not empty.
func definesTools(tools []byte) bool { return bytes.ContainsRune(tools, '{') }

// toolSpan runs from the first tool definition to the last. For a template that
// prints them field by field, it is whatever the tools add to the text.
func (t *Template) toolSpan(c Input, text string, tags []tag) RoleSpan {
	span := RoleSpan{Role: "tools", Start: len(text)}
	for _, edge := range tags {
		if edge.kind == tagTools {
			span.Start, span.End = min(span.Start, edge.at), max(span.End, edge.at)
		}
	}
	if span.End > 0 || !definesTools(c.Tools) {
		return span
	}
	c.Tools = nil
	if without, _, err := t.renderChat(c, nil); err == nil {
		span.Start = commonPrefix(text, without)
		span.End = len(text) - commonSuffix(text[span.Start:], without[span.Start:])
	}
	return span
}
