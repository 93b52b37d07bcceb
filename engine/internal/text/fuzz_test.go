package text

import (
	"strings"
	"testing"
	"unicode/utf8"

	"kvlab/engine/experiment"
	"kvlab/engine/internal/text/texttest"
)

func FuzzTokenizerFiles(f *testing.F) {
	f.Add(tiny, `{"eos_token": "<s>", "chat_template": "{% for m in messages %}<s>{{ m.content | trim }}{% endfor %}"}`, "ab 11<s>")
	f.Add(strings.NewReplacer(
		`"normalizer": null`, `"normalizer": {"type": "NFC"}`,
		`"special": true`, `"special": true, "lstrip": true, "rstrip": true, "normalized": true`,
		`"Digits"`, `"Split", "behavior": "Isolated", "pattern": {"Regex": "\\p{L}+|\\s+(?!\\S)"}`,
		`"BPE"`, `"BPE", "ignore_merges": true`,
		`"post_processor": null`, `"post_processor": {"type": "TemplateProcessing", "special_tokens": {"s": {"ids": [5]}},
			"single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {}}, {"SpecialToken": {"id": "s"}}]}`,
	).Replace(tiny), `{"added_tokens_decoder": {"9": {"content": " a"}}, "chat_template": [{"name": "default", "template": "{{ messages | tojson }}"}]}`, "a\u0301 <s> ab\xff")
	f.Add(`{"normalizer": {"type": "Prepend", "prepend": "▁"}, "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
		"added_tokens": [{"id": 5, "content": "<s>", "normalized": true, "lstrip": true}], "decoder": {"type": "Strip", "content": " ", "start": 1},
		"model": {"unk_token": "?", "fuse_unk": true, "byte_fallback": true, "vocab": {"?": 0, "▁": 1, "a": 2, "▁a": 3, "<0xFF>": 4}, "merges": ["▁ a"]}}`,
		`{"bos_token": "<s>", "add_bos_token": true}`, "a <s> é\xff")
	f.Fuzz(func(t *testing.T, file, config, text string) {
		tokenizer, err := parse(file, config)
		if err != nil {
			if !experiment.IsInvalid(err) {
				t.Fatalf("not an input error: %v", err)
			}
			return
		}
		e := tokenizer.Encode(text, true)
		texttest.CheckOffsets(t, text, e.IDs, e.Offsets)
		for _, piece := range append(tokenizer.Pieces(e.IDs), tokenizer.Decode(e.IDs)) {
			if !utf8.ValidString(piece) {
				t.Fatalf("%q is not UTF-8", piece)
			}
		}
	})
}
