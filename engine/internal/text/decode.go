package text

import (
	"strings"
	"unicode/utf8"
)

// Stream decodes tokens one at a time. It is a plain value: a copy continues on its own.
type Stream struct {
	tokenizer *Tokenizer
	// pending is the start of a character that a later token may complete.
	pending string
	// strip says that no text has come yet, and that its first space is not part of it.
	strip bool
}

// NewStream returns a stream at the start of a text.
func (t *Tokenizer) NewStream() Stream { return Stream{tokenizer: t, strip: t.stripsSpace} }

// ContinuingStream returns a stream that goes on from a text, and so keeps a first token's space.
func (t *Tokenizer) ContinuingStream() Stream { return Stream{tokenizer: t} }

// Add returns the text that the token completes, as valid UTF-8. Special tokens
// and ids outside the vocabulary give none.
func (s *Stream) Add(id int32) string {
	var buffer [64]byte
	data := append(buffer[:0], s.pending...)
	if added := s.tokenizer.added[id]; added == nil {
		data = s.tokenizer.bpe.appendBytes(data, id)
	} else if !added.Special {
		data = append(data, s.tokenizer.shown(added)...)
	}
	var text string
	text, s.pending = repair(string(data))
	if s.strip && len(data) > 0 {
		text, s.strip = strings.TrimPrefix(text, " "), false
	}
	return text
}

// shown is an added token's text. Gemma has runs of space marks among them.
func (t *Tokenizer) shown(added *addedToken) string {
	if t.bpe.characters != nil && !added.Special {
		return unmark(added.Content)
	}
	return added.Content
}

// Flush ends the text. A character that was left incomplete becomes U+FFFD.
func (s *Stream) Flush() string {
	if s.pending == "" {
		return ""
	}
	s.pending = ""
	return string(utf8.RuneError)
}

// repair splits off an incomplete last character, and puts one U+FFFD in place of
// each broken one, by the rule that Unicode recommends and tokenizers follows.
func repair(s string) (text, incomplete string) {
	if utf8.ValidString(s) {
		return s, ""
	}
	var out strings.Builder
	for utf8.FullRuneInString(s) {
		r, size := utf8.DecodeRuneInString(s)
		if r == utf8.RuneError && size == 1 {
			for size < len(s) && !utf8.FullRuneInString(s[:size+1]) {
				size++
			}
		}
		out.WriteRune(r)
		s = s[size:]
	}
	return out.String(), s
}

// Decode returns the text of ids: exactly what a Stream gives for them.
func (t *Tokenizer) Decode(ids []int32) string {
	var out strings.Builder
	stream := t.NewStream()
	for _, id := range ids {
		out.WriteString(stream.Add(id))
	}
	return out.String() + stream.Flush()
}

// Pieces returns each token's text for display, special tokens included. A
// character that spans several tokens shows on the last, and the others are empty.
func (t *Tokenizer) Pieces(ids []int32) []string {
	pieces := make([]string, len(ids))
	stream := t.ContinuingStream()
	for i, id := range ids {
		if added := t.added[id]; added != nil {
			pieces[i] = t.shown(added)
			continue
		}
		pieces[i] = stream.Add(id)
		if i+1 == len(ids) || t.added[ids[i+1]] != nil {
			pieces[i] += stream.Flush()
		}
	}
	return pieces
}
