package text

import (
	"iter"
	"slices"
	"strings"
	"unicode"
)

// addedToken is a token that is matched whole, outside BPE. A special one is a
// marker: it steers the model and is not part of any text.
type addedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	Special    bool   `json:"special"`
	Normalized bool   `json:"normalized"`
	SingleWord bool   `json:"single_word"`
	LeftStrip  bool   `json:"lstrip"`
	RightStrip bool   `json:"rstrip"`
}

// widen returns the range that the token at s[at] takes up, with the spaces that it swallows.
func (t *addedToken) widen(s string, at int) (start, end int) {
	start, end = at, at+len(t.Content)
	if t.LeftStrip {
		start = len(strings.TrimRightFunc(s[:start], unicode.IsSpace))
	}
	if t.RightStrip {
		end = len(s) - len(strings.TrimLeftFunc(s[end:], unicode.IsSpace))
	}
	return start, end
}

// matcher finds added tokens in a text.
type matcher struct {
	tokens map[string]*addedToken
	// lengths lists, for each first byte, the lengths of its tokens in ascending order.
	lengths [256][]int
}

func (m *matcher) add(t *addedToken) {
	if m.tokens == nil {
		m.tokens = map[string]*addedToken{}
	}
	m.tokens[t.Content] = t
	lengths := &m.lengths[t.Content[0]]
	if i, found := slices.BinarySearch(*lengths, len(t.Content)); !found {
		*lengths = slices.Insert(*lengths, i, len(t.Content))
	}
}

// longest returns the longest token with which s begins, or nil.
func (m *matcher) longest(s string) *addedToken {
	for _, n := range slices.Backward(m.lengths[s[0]]) {
		if n <= len(s) {
			if t := m.tokens[s[:n]]; t != nil {
				return t
			}
		}
	}
	return nil
}

// all yields the tokens of s and where they begin: leftmost first, then longest.
func (m *matcher) all(s string) iter.Seq2[int, *addedToken] {
	return func(yield func(int, *addedToken) bool) {
		for at := 0; at < len(s) && m.tokens != nil; at++ {
			if t := m.longest(s[at:]); t != nil {
				if !yield(at, t) {
					return
				}
				at += len(t.Content) - 1
			}
		}
	}
}

// Added returns the text of an added token, special or not.
func (t *Tokenizer) Added(id int32) (content string, ok bool) {
	if token := t.added[id]; token != nil {
		return token.Content, true
	}
	return "", false
}

// BeginsWithMarker reports whether s, which is not empty, begins with a special token.
func (t *Tokenizer) BeginsWithMarker(s string) bool {
	for _, m := range []*matcher{&t.rawAdded, &t.normalAdded} {
		if token := m.longest(s); token != nil && token.Special {
			return true
		}
	}
	return false
}
