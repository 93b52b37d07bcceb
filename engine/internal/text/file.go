package text

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

// tokenizerFile is tokenizer.json.
type tokenizerFile struct {
	Added         []*addedToken `json:"added_tokens"`
	Normalizer    *component    `json:"normalizer"`
	PreTokenizer  *component    `json:"pre_tokenizer"`
	PostProcessor *component    `json:"post_processor"`
	Decoder       *component    `json:"decoder"`
	Model         struct {
		Type         string  `json:"type"`
		Dropout      float64 `json:"dropout"`
		Unknown      string  `json:"unk_token"`
		FuseUnknown  bool    `json:"fuse_unk"`
		WordPrefix   string  `json:"continuing_subword_prefix"`
		WordSuffix   string  `json:"end_of_word_suffix"`
		ByteFallback bool    `json:"byte_fallback"`
		IgnoreMerges bool    `json:"ignore_merges"`
	} `json:"model"`

	vocab  []vocabEntry
	merges [][2]string
}

type vocabEntry struct {
	token string
	id    int32
}

// component is any stage of the pipeline, with the options of all that we implement.
type component struct {
	Type string `json:"type"`

	Normalizers   []component `json:"normalizers"`
	PreTokenizers []component `json:"pretokenizers"`
	Processors    []component `json:"processors"`
	Decoders      []component `json:"decoders"`

	Pattern          struct{ Regex, String string } `json:"pattern"`
	Behavior         string                         `json:"behavior"`
	IndividualDigits bool                           `json:"individual_digits"`
	AddPrefixSpace   *bool                          `json:"add_prefix_space"`
	UseRegex         *bool                          `json:"use_regex"`
	Invert           bool                           `json:"invert"`

	Content       string `json:"content"`
	Prepend       string `json:"prepend"`
	Replacement   string `json:"replacement"`
	PrependScheme string `json:"prepend_scheme"`
	Split         *bool  `json:"split"`
	Start         int    `json:"start"`
	Stop          int    `json:"stop"`

	Single        []struct{ SpecialToken *struct{ ID string } } `json:"single"`
	SpecialTokens map[string]struct{ IDs []int32 }              `json:"special_tokens"`
}

// stages flattens sequences.
func (c *component) stages() (all []component) {
	if c == nil {
		return nil
	}
	if c.Type != "Sequence" {
		return []component{*c}
	}
	for _, child := range slices.Concat(c.Normalizers, c.PreTokenizers, c.Processors, c.Decoders) {
		all = append(all, child.stages()...)
	}
	return all
}

func unsupported(what string, value any) error {
	return experiment.Invalidf("tokenizer.json: %s %.100s is not implemented; kvlab reads BPE on bytes, as in Llama 3 and Qwen, and in SentencePiece's way, as in Gemma and Llama 2",
		what, fmt.Sprintf("%#v", value))
}

func damaged(name string, err error) error {
	return experiment.Invalidf("%s is damaged (%v); delete it and download it again", name, err)
}

// parseFile scans the vocabulary and the merges, and leaves the rest to encoding/json.
func parseFile(data string) (*tokenizerFile, error) {
	f, s := &tokenizerFile{}, &scanner{data: data}
	rest := map[string]any{}
	for key := range s.keys() {
		if key == "model" {
			rest[key] = f.scanModel(s)
		} else {
			rest[key] = s.raw()
		}
	}
	if s.err != nil {
		return nil, damaged("tokenizer.json", s.err)
	}
	small, err := json.Marshal(rest)
	if err = errors.Join(err, json.Unmarshal(small, f)); err != nil {
		return nil, damaged("tokenizer.json", err)
	}
	return f, nil
}

// bytesPerToken is about the least that a real file spends on a token and its merge.
const bytesPerToken = 40

func (f *tokenizerFile) scanModel(s *scanner) (rest map[string]json.RawMessage) {
	rest = map[string]json.RawMessage{}
	for key := range s.keys() {
		switch {
		case key == "vocab" && s.peek() == '{':
			if f.vocab == nil {
				f.vocab = make([]vocabEntry, 0, len(s.data)/bytesPerToken)
			}
			for token := range s.keys() {
				f.vocab = append(f.vocab, vocabEntry{token, s.id()})
			}
		case key == "merges":
			if f.merges == nil {
				f.merges = make([][2]string, 0, len(f.vocab))
			}
			for range s.items('[', ']') {
				f.merges = append(f.merges, scanMerge(s))
			}
		default:
			rest[key] = s.raw()
		}
	}
	return rest
}

// scanMerge reads "a b" or ["a", "b"].
func scanMerge(s *scanner) (pair [2]string) {
	if !s.accept('[') {
		pair[0], pair[1], _ = strings.Cut(s.string(), " ")
		return pair
	}
	pair[0] = s.string()
	s.expect(',')
	pair[1] = s.string()
	s.expect(']')
	return pair
}

func (f *tokenizerFile) checkModel() error {
	switch m := f.Model; {
	case m.Type != "BPE" && m.Type != "":
		return unsupported("model", m.Type)
	case m.ByteFallback && f.isByteLevel():
		return unsupported("byte_fallback", true)
	case m.Dropout != 0:
		return unsupported("dropout", m.Dropout)
	case m.WordPrefix != "":
		return unsupported("continuing_subword_prefix", m.WordPrefix)
	case m.WordSuffix != "":
		return unsupported("end_of_word_suffix", m.WordSuffix)
	case len(f.vocab) == 0:
		return damaged("tokenizer.json", errors.New("it has no vocabulary"))
	}
	return nil
}

func (f *tokenizerFile) setBytes(b *bpe) error {
	for i, r := range byteRunes {
		id, ok := b.ids[string(r)]
		if !ok && f.Model.Unknown != "" {
			return unsupported("unk_token", f.Model.Unknown)
		} else if !ok {
			id = -1
		}
		b.byteIDs[i] = id
	}
	return nil
}

func (f *tokenizerFile) buildBPE() (*bpe, error) {
	if err := f.checkModel(); err != nil {
		return nil, err
	}
	b := &bpe{ids: make(map[string]int32, len(f.vocab)), wholeWords: f.Model.IgnoreMerges}
	var highest int32
	for _, entry := range f.vocab {
		highest = max(highest, entry.id)
	}
	b.tokens = make([]string, highest+1)
	for _, entry := range f.vocab {
		// A token is a part of the file's text, and would keep all of that in memory.
		token := strings.Clone(entry.token)
		b.ids[token], b.tokens[entry.id] = entry.id, token
	}
	if !f.isByteLevel() {
		f.setCharacters(b)
	} else if err := f.setBytes(b); err != nil {
		return nil, err
	}
	return b, f.setMerges(b)
}

func (f *tokenizerFile) setMerges(b *bpe) error {
	b.merges, b.lastMerge = make([]merge, len(f.merges)), slices.Repeat([]int32{noMerge}, len(b.tokens))
	var id int32
	for rank, pair := range f.merges {
		// Most files number their tokens in the order of the merges, which saves looking them up.
		id = min(id+1, int32(len(b.tokens)-1))
		if made := pair[0] + pair[1]; b.tokens[id] != made {
			var known bool
			if id, known = b.ids[made]; !known {
				return damaged("tokenizer.json", fmt.Errorf("the merge %.40q is not in the vocabulary", pair))
			}
		}
		b.merges[rank] = merge{leftBytes: int32(len(pair[0])), earlier: b.lastMerge[id]}
		b.lastMerge[id] = int32(rank)
	}
	return nil
}
