package text

import (
	"slices"
	"strings"
	"testing"

	"kvlab/engine/internal/text/texttest"
)

func TestTheAddedSpaceStandsForNoText(t *testing.T) {
	const text = "😀 the"
	for _, name := range []string{"prepended", "metaspace"} {
		tokenizer := load(t, texttest.Small(name))
		e := tokenizer.Encode(text, true)
		var got []string
		for _, o := range e.Offsets {
			got = append(got, text[o[0]:o[1]])
		}
		if !slices.Equal(got[:2], []string{"", ""}) || strings.Join(got, "") != text {
			t.Errorf("%s: the tokens stand for %q", name, got)
		}
		texttest.WantStrings(t, []string{strings.Join(tokenizer.Pieces(e.IDs), ""), tokenizer.Decode(e.IDs)}, "<s> "+text, text)
	}
}

func TestAContinuationKeepsItsSpacesAndGetsNone(t *testing.T) {
	for _, name := range []string{"prepended", "metaspace", "unprefixed"} {
		tokenizer := load(t, texttest.Small(name))
		for _, text := range []string{"the cache", " the  cache", "\xf0\x9f\x98\x80"} {
			stream, got := tokenizer.ContinuingStream(), ""
			for _, id := range tokenizer.Continue(text).IDs {
				got += stream.Add(id)
			}
			if got != text {
				t.Errorf("%s: %q came back as %q", name, text, got)
			}
		}
	}
}

// The ids are those that tokenizers gives.
func TestMetaspaceOptionsAndUnknownCharacters(t *testing.T) {
	const file = `{"added_tokens": [{"id": 5, "content": "<s>", "special": true}],
	 "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", OPTIONS},
	 "model": {"type": "BPE", "unk_token": "?", "fuse_unk": true, "vocab": {"?": 0, "▁": 1, "a": 2, "▁a": 3, "a▁": 4}, "merges": ["a ▁", "▁ a"]}}`
	for options, want := range map[string][]int32{
		`"prepend_scheme": "always", "split": true`: {3, 3, 0, 5, 3},
		`"add_prefix_space": true`:                  {3, 3, 0, 5, 3},
		`"prepend_scheme": "first", "split": false`: {1, 4, 2, 0, 5, 2},
		`"prepend_scheme": "never", "split": true`:  {2, 3, 0, 5, 2},
	} {
		tokenizer := load(t, texttest.Folder(t, map[string]string{"tokenizer.json": strings.Replace(file, "OPTIONS", options, 1)}))
		if got := tokenizer.Encode("a axé<s>a", false).IDs; !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", options, got, want)
		}
	}
}

func TestTheConfigAloneMayAskForAStartToken(t *testing.T) {
	for config, want := range map[string][]int32{
		`{"bos_token": {"content": "<s>"}, "add_bos_token": true}`: {5, 2},
		`{"bos_token": "<s>", "add_bos_token": false}`:             {2},
		`{"bos_token": "<s>"}`:                                     {2},
	} {
		tokenizer := load(t, texttest.Folder(t, map[string]string{"tokenizer.json": tiny, "tokenizer_config.json": config}))
		if got := tokenizer.Encode("ab", true).IDs; !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", config, got, want)
		}
	}
}
