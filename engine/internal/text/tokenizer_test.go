package text

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"kvlab/engine/internal/text/texttest"
)

// tiny is a whole tokenizer.json, for tests that change one thing in it.
const tiny = `{"normalizer": null, "post_processor": null, "decoder": {"type": "ByteLevel"},
 "added_tokens": [{"id": 5, "content": "<s>", "special": true}],
 "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel", "use_regex": true}]},
 "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2, "\u0120": 3, "1": 4, "11": 6}, "merges": ["a b", ["1", "1"]]}}`

func TestOffsetsPointIntoTheInput(t *testing.T) {
	const text = "the cafe\u0301<|im_end|> \n<mask> cache"
	tokenizer := load(t, "testdata/chatml")
	var got []string
	for _, o := range tokenizer.Encode(text, true).Offsets {
		got = append(got, text[o[0]:o[1]])
	}
	texttest.WantStrings(t, got, "the", " cafe\u0301", "<|im_end|>", " \n<mask> ", "cache")
}

func TestAnyBytesSurviveEncoding(t *testing.T) {
	tokenizer, random := load(t, "testdata/headers"), rand.New(rand.NewPCG(1, 2))
	for range 300 {
		input := make([]byte, random.IntN(40))
		for i := range input {
			input[i] = byte(random.Uint32())
		}
		e := tokenizer.Encode(string(input), false)
		var all []byte
		for i, id := range e.IDs {
			start := len(all)
			all = tokenizer.bpe.appendBytes(all, id)
			if e.Offsets[i] != [2]int{start, len(all)} {
				t.Fatalf("token %d of %q is at %v, want [%d %d]", i, input, e.Offsets[i], start, len(all))
			}
		}
		if !slices.Equal(all, input) {
			t.Fatalf("%q came back as %q", input, all)
		}
	}
}

// Merging or matching in quadratic time would take many minutes here.
func TestVeryLongWords(t *testing.T) {
	tokenizer := load(t, "testdata/chatml")
	pieces := load(t, "testdata/prepended") // which takes a whole text as one word
	if text := strings.Repeat("the cache ", 20_000); pieces.Decode(pieces.Encode(text, false).IDs) != text {
		t.Error("a long text did not come back")
	}
	for _, unit := range []string{"the", " ", "\n ", "<", "q\u0323"} {
		text := strings.Repeat(unit, 200_000/len(unit))
		if tokenizer.Decode(tokenizer.Encode(text, false).IDs) != text {
			t.Errorf("a long run of %q did not come back", unit)
		}
	}
}

func byteTokens(tokenizer *Tokenizer, s string) (ids []int32) {
	for _, b := range []byte(s) {
		ids = append(ids, tokenizer.bpe.byteIDs[b])
	}
	return ids
}

func TestStreamHoldsBackPartsOfCharacters(t *testing.T) {
	tokenizer := load(t, "testdata/chatml")
	for input, want := range map[string][]string{
		"a😀":           {"a", "", "", "", "😀", ""},
		"\xf0\x9f\x98": {"", "", "", "\ufffd"},
		"\xf0\x9fa":    {"", "", "\ufffda", ""},
		"\x80\xc3\xa9": {"\ufffd", "", "é", ""},
		"\xed\xa0\x80": {"", "\ufffd\ufffd", "\ufffd", ""},
	} {
		var got []string
		stream := tokenizer.NewStream()
		for _, id := range byteTokens(tokenizer, input) {
			got = append(got, stream.Add(id))
		}
		texttest.WantStrings(t, append(got, stream.Flush()), want...)
	}
}

func TestStreamedPiecesJoinToTheWholeText(t *testing.T) {
	tokenizer, random := load(t, "testdata/headers"), rand.New(rand.NewPCG(3, 4))
	for range 500 {
		var joined string
		var whole []byte
		stream := tokenizer.NewStream()
		for range random.IntN(20) {
			id := random.Int32N(720) - 1 // special tokens and ids outside the vocabulary too
			piece := stream.Add(id)
			if !utf8.ValidString(piece) {
				t.Fatalf("the piece %q is not UTF-8", piece)
			}
			joined, whole = joined+piece, tokenizer.bpe.appendBytes(whole, id)
		}
		want, incomplete := repair(string(whole))
		if incomplete != "" {
			want += "\ufffd"
		}
		joined += stream.Flush()
		if joined != want {
			t.Fatalf("the pieces of %q join to %q, want %q", whole, joined, want)
		}
	}
}

func TestACopiedStreamGoesOnAlone(t *testing.T) {
	tokenizer := load(t, "testdata/chatml")
	ids := byteTokens(tokenizer, "\xc3\xa9\xa8")
	stream := tokenizer.NewStream()
	stream.Add(ids[0])
	fork := stream
	texttest.WantStrings(t, []string{stream.Add(ids[1]), fork.Add(ids[2])}, "é", "è")
}

func TestPiecesShowSpecialTokens(t *testing.T) {
	tokenizer := load(t, "testdata/chatml")
	ids := slices.Concat(byteTokens(tokenizer, "é\xc3"), tokenizer.EOS(), []int32{1 << 20}, tokenizer.Encode("<think>", false).IDs)
	texttest.WantStrings(t, tokenizer.Pieces(ids), "", "é", "\ufffd", "<|im_end|>", "", "<think>")
	texttest.WantStrings(t, []string{tokenizer.Decode(ids)}, "é\ufffd<think>")
}

func TestFilesWithABOMAndTokensAddedByTheConfig(t *testing.T) {
	tokenizer := load(t, texttest.Folder(t, map[string]string{
		"tokenizer.json":        "\ufeff" + strings.ReplaceAll(tiny, "\n", "\r\n"),
		"tokenizer_config.json": "\ufeff" + `{"eos_token": "</s>", "added_tokens_decoder": {"7": {"content": "</s>", "special": true}}}`,
	}))
	if got := tokenizer.Encode("<s>ab a111</s>", true).IDs; !slices.Equal(got, []int32{5, 2, 3, 0, 6, 4, 7}) || !slices.Equal(tokenizer.EOS(), []int32{7}) {
		t.Errorf("got %v, with the end token %v", got, tokenizer.EOS())
	}
}

func TestFaultyFilesAreInputErrors(t *testing.T) {
	for _, c := range []struct{ old, with, want string }{
		{`"normalizer": null`, `"normalizer": {"type": "NFKC"}`, `normalizer "NFKC" is not implemented`},
		{`"post_processor": null`, `"post_processor": {"type": "BertProcessing"}`, `"BertProcessing"`},
		{`{"type": "ByteLevel"}`, `{"type": "Metaspace"}`, `decoder "Metaspace"`},
		{`"Digits"`, `"Whitespace"`, `pre_tokenizer "Whitespace"`},
		{`"Digits"`, `"Split", "behavior": "Removed"`, `"Removed"`},
		{`"Digits"`, `"Split", "behavior": "Isolated", "pattern": {"Regex": "(a+)+b"}`, "Split's pattern"},
		{`"ByteLevel", "use_regex"`, `"Digits", "use_regex"`, "does not end with"},
		{`"use_regex"`, `"add_prefix_space"`, "add_prefix_space"},
		{`"BPE"`, `"Unigram"`, `model "Unigram"`},
		{`"BPE"`, `"BPE", "byte_fallback": true`, "byte_fallback"},
		{`"BPE"`, `"BPE", "unk_token": "a"`, "unk_token"},
		{`"special"`, `"single_word"`, "single_word"},
		{`"a b"`, `"b a"`, "not in the vocabulary"},
		{`"b": 1`, `"b": 999999999`, "a token id below"},
		{`]]}}`, `]`, "tokenizer.json is damaged"},
	} {
		_, err := Load(texttest.Folder(t, map[string]string{"tokenizer.json": strings.Replace(tiny, c.old, c.with, 1)}))
		texttest.WantInvalid(t, err, c.want)
	}
	_, err := Load(t.TempDir())
	texttest.WantInvalid(t, err, "has no tokenizer.json")
	_, err = Load(texttest.Folder(t, map[string]string{"tokenizer.json": tiny, "tokenizer_config.json": "{"}))
	texttest.WantInvalid(t, err, "tokenizer_config.json is damaged")
}
