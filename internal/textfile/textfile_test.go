package textfile

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestDecode(t *testing.T) {
	for data, want := range map[string]string{
		"": "", "a": "a", "é": "é", "\uFEFF": "", "\uFEFFé": "é", "a\uFEFF": "a\uFEFF", "caf\xe9": "caf\xe9",
		"\xff\xfea\x00\xe9\x00": "aé", "\xfe\xff\x00a\xd8\x3d\xde\x00": "a😀", "\xff\xfea\x00b": "a\uFFFD",
	} {
		streamed, err := io.ReadAll(NewReader(iotest.OneByteReader(strings.NewReader(data))))
		if got := Decode(data); got != want || string(streamed) != want || err != nil {
			t.Errorf("%q gives %q whole and %q, %v streamed; want %q", data, got, streamed, err, want)
		}
	}
}

func TestFromSpreadsheet(t *testing.T) {
	for text, wantConverted := range map[string]bool{"5 € café": false, "5 \x80 caf\xe9": true} {
		if got, converted := FromSpreadsheet(text); got != "5 € café" || converted != wantConverted {
			t.Errorf("%q gives %q, %v", text, got, converted)
		}
	}
}
