// Package textfile is the one place where the bytes of a file become text. Any
// package may import it, and it imports nothing of kvlab's.
package textfile

import (
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decoder gives UTF-8 without a byte order mark, from the UTF-8 or UTF-16 that a mark
// announces. Bytes with no mark pass as they are, so that a parser can name a bad one.
func decoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// NewReader decodes a stream.
func NewReader(r io.Reader) io.Reader { return transform.NewReader(r, decoder()) }

// Decode decodes a whole file.
func Decode[T string | []byte](data T) T {
	text, _, _ := transform.Bytes(decoder(), []byte(data)) // this decoder has no errors: it replaces broken UTF-16
	return T(text)
}

// FromSpreadsheet reads text that is not UTF-8 as Windows-1252, in which Excel saves
// plain CSV in the West, and reports whether it did.
func FromSpreadsheet(text string) (decoded string, converted bool) {
	if utf8.ValidString(text) {
		return text, false
	}
	decoded, _ = charmap.Windows1252.NewDecoder().String(text) // every byte has a character
	return decoded, true
}
