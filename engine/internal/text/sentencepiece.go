package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// spaceMark is how a SentencePiece vocabulary spells a space.
const spaceMark = "▁"

// characters is the alphabet of a SentencePiece vocabulary, whose tokens are
// spelled as text. A character with no token falls back on tokens such as <0xE2>.
type characters struct {
	// unknown stands for what even those cannot spell, or is -1 to drop it.
	unknown int32
	// fuse makes one unknown token of several in a row.
	fuse bool
}

func (f *tokenizerFile) setCharacters(b *bpe) {
	b.characters = &characters{unknown: -1, fuse: f.Model.FuseUnknown}
	if id, ok := b.ids[f.Model.Unknown]; ok {
		b.characters.unknown = id
	}
	for i := range b.byteIDs {
		id, ok := b.ids[fmt.Sprintf("<0x%02X>", i)]
		if !ok || !f.Model.ByteFallback {
			id = -1
		}
		b.byteIDs[i] = id
	}
}

// beginCharacters makes one symbol of each character of a word, or of each of its bytes.
func (m *merger) beginCharacters(b *bpe, word string) {
	afterUnknown := false
	for start := 0; start < len(word); {
		_, size := utf8.DecodeRuneInString(word[start:])
		end := start + size
		id, known := b.ids[word[start:end]]
		spelled := known || b.hasBytes(word[start:end])
		switch {
		case known:
			m.push(id, start, end)
		case spelled:
			for i := start; i < end; i++ {
				m.push(b.byteIDs[word[i]], i, i+1)
			}
		case b.characters.unknown < 0:
		case afterUnknown && b.characters.fuse:
			m.symbols[len(m.symbols)-1].end = int32(end)
		default:
			m.push(b.characters.unknown, start, end)
		}
		start, afterUnknown = end, !spelled
	}
}

func (b *bpe) hasBytes(s string) bool {
	for i := range len(s) {
		if b.byteIDs[s[i]] < 0 {
			return false
		}
	}
	return true
}

// appendCharacters appends the bytes for which a token of a SentencePiece vocabulary stands.
func (b *bpe) appendCharacters(dst []byte, id int32) []byte {
	token := b.tokens[id]
	if len(token) == len("<0x00>") {
		value, err := strconv.ParseUint(token[3:5], 16, 8)
		if err == nil && b.byteIDs[value] == id {
			return append(dst, byte(value))
		}
	}
	return append(dst, unmark(token)...)
}

func unmark(token string) string { return strings.ReplaceAll(token, spaceMark, " ") }

// prependScheme says which stretches of text, between added tokens, Metaspace begins with a space.
func (c component) prependScheme() string {
	switch {
	case c.AddPrefixSpace != nil && !*c.AddPrefixSpace:
		return "never"
	case c.PrependScheme == "":
		return "always"
	}
	return c.PrependScheme
}

// addMetaspace adds the pre-tokenizer that marks spaces, and may begin a word at each.
func (t *Tokenizer) addMetaspace(c component) error {
	if c.Replacement != spaceMark {
		return unsupported("Metaspace's replacement", c.Replacement)
	}
	scheme := c.prependScheme()
	t.metaspace = func(s normalized, continues bool) normalized {
		s = s.replace(" ", spaceMark)
		wanted := scheme == "always" || scheme == "first" && s.start(0) == 0
		if !wanted || continues || strings.HasPrefix(s.text, spaceMark) {
			return s
		}
		return s.prepend(spaceMark)
	}
	if c.Split == nil || *c.Split {
		t.splitters = append(t.splitters, cutBefore(spaceMark))
	}
	return nil
}

// setCharacterDecoder accepts the decoders that turn marks and byte tokens back into text.
func (t *Tokenizer) setCharacterDecoder(stages []component) error {
	for _, c := range stages {
		switch {
		case c.Type == "ByteFallback", c.Type == "Fuse":
		case c.Type == "Replace" && c.Pattern.String == spaceMark && c.Content == " ":
		case c.Type == "Strip" && c.Content == " " && c.Start <= 1 && c.Stop == 0:
			t.stripsSpace = c.Start == 1
		case c.Type == "Metaspace" && c.Replacement == spaceMark:
			t.stripsSpace = c.prependScheme() != "never"
		default:
			return unsupported("decoder", c.Type)
		}
	}
	return nil
}
