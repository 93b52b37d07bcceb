package table

import (
	"bufio"
	"fmt"
	"io"
	"reflect"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Writer writes CSV in which no text can act as a formula. Such text gets a leading
// apostrophe, which Read removes again.
type Writer struct{ out *bufio.Writer }

// NewWriter returns a Writer, which must be flushed.
func NewWriter(w io.Writer) *Writer { return &Writer{bufio.NewWriter(w)} }

// Write writes one row. Numbers and booleans stay bare, nil is an empty cell, a
// pointer is what it points to, and all else is text.
func (w *Writer) Write(cells ...any) error {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		switch v := reflect.Indirect(reflect.ValueOf(cell)); {
		case !v.IsValid():
		case v.CanInt() || v.CanUint() || v.CanFloat():
			texts[i] = fmt.Sprint(v)
		default:
			texts[i] = quote(guard(strings.ToValidUTF8(fmt.Sprint(v), "\uFFFD")))
		}
	}
	_, err := w.out.WriteString(strings.Join(texts, ",") + "\n")
	return err
}

// Flush writes what is buffered.
func (w *Writer) Flush() error { return w.out.Flush() }

// risky looks past apostrophes too, so that unguard can tell ours from the text's own.
func risky(text string) bool {
	first, _ := utf8.DecodeRuneInString(strings.TrimLeftFunc(text, func(r rune) bool { return r == '\'' || unicode.IsSpace(r) }))
	return strings.ContainsRune("=+-@＝＋－＠", first)
}

func guard(text string) string {
	if risky(text) {
		return "'" + text
	}
	return text
}

func unguard(text string) string {
	if strings.HasPrefix(text, "'") && risky(text) {
		return text[1:]
	}
	return text
}

func quote(text string) string {
	if strings.ContainsAny(text, "\",;|\t\r\n\uFEFF") || text != strings.TrimSpace(text) {
		return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
	}
	return text
}
