package text

import (
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/engine/internal/text/texttest"
)

func load(t testing.TB, dir string) *Tokenizer {
	t.Helper()
	tokenizer, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return tokenizer
}

type stringCase struct {
	Text    string
	IDs     []int32
	Decoded *string
}

func TestIDsEqualHuggingFaceTokenizers(t *testing.T) {
	texttest.Each(t, func(t *testing.T, dir, expected string) {
		tokenizer := load(t, dir)
		for _, c := range texttest.Cases[stringCase](t, expected, "strings.jsonl") {
			got := tokenizer.Encode(c.Text, true)
			if bos := tokenizer.named["bos_token"]; len(tokenizer.before) > 0 && strings.HasPrefix(c.Text, bos) {
				c.IDs = c.IDs[1:] // tokenizers gives a second start token, and kvlab on purpose does not
			}
			if !slices.Equal(got.IDs, c.IDs) {
				t.Errorf("%+q\n got %v\nwant %v", c.Text, got.IDs, c.IDs)
			}
			texttest.CheckOffsets(t, c.Text, got.IDs, got.Offsets)
			if c.Decoded == nil {
				c.Decoded = &c.Text
			}
			if text := tokenizer.Decode(c.IDs); text != *c.Decoded {
				t.Errorf("%v decodes to %+q, want %+q", c.IDs, text, *c.Decoded)
			}
			stream, joined := tokenizer.NewStream(), ""
			for _, id := range c.IDs {
				joined += stream.Add(id)
			}
			if joined != *c.Decoded {
				t.Errorf("the pieces of %v join to %+q, want %+q", c.IDs, joined, *c.Decoded)
			}
		}
	})
}

func BenchmarkLoad(b *testing.B) {
	dir := texttest.Cached(b, experiment.DefaultModel)
	for b.Loop() {
		load(b, dir)
	}
}

func BenchmarkEncode(b *testing.B) {
	tokenizer := load(b, texttest.Cached(b, experiment.DefaultModel))
	var text strings.Builder
	for _, c := range texttest.Cases[stringCase](b, "../../../testdata/smollm2", "strings.jsonl") {
		text.WriteString(c.Text)
	}
	b.SetBytes(int64(text.Len()))
	for b.Loop() {
		tokenizer.Encode(text.String(), false)
	}
}
