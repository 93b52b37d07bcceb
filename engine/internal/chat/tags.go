package chat

import (
	"strconv"
	"strings"
)

// A template returns only text. To learn where things went, we put tags in its
// input and take them out of its output. A tag is tagRune, a kind, and two numbers,
// each ended by a semicolon. No filter that changes case or escapes text alters one.
const tagRune = '\ufdd0' // a noncharacter, which Unicode reserves for such use

const (
	tagSelf    = '0' // tagRune itself was in the input
	tagLiteral = '1' // the marker that follows was typed, and stays text
	tagAnchor  = '2' // this is byte b of the content of message a
	tagTools   = '3' // a tool's definition begins or ends here
)

type tag struct {
	kind byte
	a, b int
	// at is the tag's place in the text without tags.
	at int
}

func (t tag) String() string {
	return string(tagRune) + string(t.kind) + strconv.Itoa(t.a) + ";" + strconv.Itoa(t.b) + ";"
}

// guard prepares a user's text for a template: unless markers may act, it tags each one as literal.
func (t *Template) guard(s string, markers bool) string {
	s = strings.ReplaceAll(s, string(tagRune), tag{kind: tagSelf}.String())
	if markers {
		return s
	}
	var out strings.Builder
	done := 0
	for at := range len(s) {
		if t.tokenizer.BeginsWithMarker(s[at:]) {
			out.WriteString(s[done:at])
			out.WriteString(tag{kind: tagLiteral}.String())
			done = at
		}
	}
	if out.Len() == 0 {
		return s
	}
	return out.String() + s[done:]
}

// untag splits a template's output into its text and its tags.
func untag(output string) (string, []tag) {
	var text strings.Builder
	var tags []tag
	for {
		before, after, found := strings.Cut(output, string(tagRune))
		text.WriteString(before)
		if !found {
			return text.String(), tags
		}
		t, rest, ok := parseTag(after)
		output = rest
		if !ok || t.kind == tagSelf {
			text.WriteRune(tagRune)
			continue
		}
		t.at = text.Len()
		tags = append(tags, t)
	}
}

func parseTag(s string) (t tag, rest string, ok bool) {
	const longest = 44
	parts := strings.SplitN(s[:min(len(s), longest)], ";", 3)
	if len(parts) < 3 || parts[0] == "" {
		return t, s, false
	}
	a, errA := strconv.Atoi(parts[0][1:])
	b, errB := strconv.Atoi(parts[1])
	if errA != nil || errB != nil {
		return t, s, false
	}
	return tag{kind: s[0], a: a, b: b}, s[len(parts[0])+len(parts[1])+2:], true
}
