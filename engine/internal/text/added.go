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

// widen extends the token's range in s over the spaces that it swallows.
func (t *addedToken) widen(s string, start, end int) (int, int) {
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

// add registers a token by its spelling, which for a normalized token is not its content.
func (m *matcher) add(spelling string, t *addedToken) {
	if m.tokens == nil {
		m.tokens = map[string]*addedToken{}
	}
	m.tokens[spelling] = t
	lengths := &m.lengths[spelling[0]]
	if i, found := slices.BinarySearch(*lengths, len(spelling)); !found {
		*lengths = slices.Insert(*lengths, i, len(spelling))
	}
}

// longest returns the longest spelling with which s begins, or "".
func (m *matcher) longest(s string) string {
	for _, n := range slices.Backward(m.lengths[s[0]]) {
		if n <= len(s) && m.tokens[s[:n]] != nil {
			return s[:n]
		}
	}
	return ""
}

// all yields the spellings in s and where they begin: leftmost first, then longest.
func (m *matcher) all(s string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for at := 0; at < len(s) && m.tokens != nil; at++ {
			if spelling := m.longest(s[at:]); spelling != "" {
				if !yield(at, spelling) {
					return
				}
				at += len(spelling) - 1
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
func (t *Tokenizer) BeginsWithMarker(s string) bool { return t.markers.longest(s) != "" }
