// Package text turns text into tokens and back, from a model's own tokenizer.json.
// It implements BPE, on bytes and in SentencePiece's way, as Hugging Face tokenizers
// does, and keeps the byte range of every token.
package text

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// Tokenizer is safe for concurrent use.
type Tokenizer struct {
	bpe         *bpe
	normalizers []rewriter
	// metaspace, if not nil, runs before the splitters.
	metaspace rewriter
	splitters []splitter
	// Added tokens are cut out of the text before or after it is normalized.
	rawAdded, normalAdded matcher
	added                 map[int32]*addedToken
	// markers has the special tokens as a user would type them.
	markers matcher
	// stripsSpace says that decoding drops the space that encoding put before the text.
	stripsSpace bool
	// before and after are what the post-processor puts around a text.
	before, after []int32

	// named maps names such as "bos_token" to their text, for templates.
	named map[string]string
	eos   []int32
}

// Encoding is a tokenized text.
type Encoding struct {
	IDs []int32
	// Offsets has each token's byte range in the text. Starts and ends never
	// decrease. A token that stands for no text, such as BOS, has an empty range,
	// and tokens of a character that was normalized share its range.
	Offsets [][2]int
}

func (e *Encoding) add(id int32, start, end int) {
	e.IDs = append(e.IDs, id)
	e.Offsets = append(e.Offsets, [2]int{start, end})
}

// EOS returns the end token that tokenizer_config.json names, if it names one.
func (t *Tokenizer) EOS() []int32 { return slices.Clone(t.eos) }

// Named yields the tokens that tokenizer_config.json names, such as "bos_token", and their text.
func (t *Tokenizer) Named() iter.Seq2[string, string] { return maps.All(t.named) }

// Continue tokenizes s as the continuation of a text: it gets no start token, and
// not the space that SentencePiece puts before a text.
func (t *Tokenizer) Continue(s string) Encoding {
	return (&encoder{Tokenizer: t, continues: true}).encode(s)
}

// Encode tokenizes s, matching markers such as <|im_end|>. With special, it also
// adds the tokens that the model expects around a text, such as BOS, unless s
// already begins with them.
func (t *Tokenizer) Encode(s string, special bool) Encoding {
	e := t.EncodeLiteral(s, nil)
	if !special {
		return e
	}
	if !slices.Equal(e.IDs[:min(len(e.IDs), len(t.before))], t.before) {
		e.IDs = slices.Insert(e.IDs, 0, t.before...)
		e.Offsets = slices.Insert(e.Offsets, 0, make([][2]int, len(t.before))...)
	}
	for _, id := range t.after {
		e.add(id, len(s), len(s))
	}
	return e
}

// encoder is the state of one text's encoding.
type encoder struct {
	*Tokenizer
	merger
	out Encoding
	// literal reports whether a special token at this byte must stay text.
	literal func(at int) bool
	// continues says that the text follows another.
	continues bool
}

// EncodeLiteral tokenizes s alone. A special token stays text where literal, if not nil, says so of its first byte.
func (t *Tokenizer) EncodeLiteral(s string, literal func(at int) bool) Encoding {
	return (&encoder{Tokenizer: t, literal: literal}).encode(s)
}

func (e *encoder) encode(s string) Encoding {
	e.out.IDs = make([]int32, 0, len(s)/4)
	e.out.Offsets = make([][2]int, 0, len(s)/4)
	e.cutAdded(&e.rawAdded, normalized{text: s}, func(piece normalized) {
		e.cutAdded(&e.normalAdded, e.normalize(piece, e.joins(piece)), e.preTokenize)
	})
	return e.out
}

// joins reports whether a piece stands right after an earlier text.
func (e *encoder) joins(piece normalized) bool { return e.continues && piece.start(0) == 0 }

func (t *Tokenizer) normalize(s normalized, continues bool) normalized {
	for _, rewrite := range t.normalizers {
		s = rewrite(s, continues)
	}
	return s
}

func (e *encoder) preTokenize(s normalized) {
	if e.metaspace != nil {
		s = e.metaspace(s, e.joins(s))
	}
	e.split(s, e.splitters)
}

// cutAdded emits the added tokens of s, and hands the text between them to rest.
func (e *encoder) cutAdded(m *matcher, s normalized, rest func(normalized)) {
	done := 0
	for at, spelling := range m.all(s.text) {
		token := m.tokens[spelling]
		// A normalized token may be spelled with a space before what was typed.
		typedAt := at + max(0, strings.Index(spelling, token.Content))
		if token.Special && e.literal != nil && e.literal(s.start(typedAt)) {
			continue
		}
		start, end := token.widen(s.text, at, at+len(spelling))
		start = max(start, done)
		if start > done {
			rest(s.slice(done, start))
		}
		if end > start {
			e.out.add(token.ID, s.start(start), s.end(end))
			done = end
		}
	}
	if done < len(s.text) {
		rest(s.slice(done, len(s.text)))
	}
}

// split runs s through the pre-tokenizers, and merges each word that results.
func (e *encoder) split(s normalized, splitters []splitter) {
	if len(splitters) == 0 {
		for sym := range e.merge(e.bpe, s.text) {
			e.out.add(sym.id, s.start(int(sym.start)), s.end(int(sym.end)))
		}
		return
	}
	done := 0
	cut := func(at int) {
		if at > done {
			e.split(s.slice(done, at), splitters[1:])
			done = at
		}
	}
	for _, match := range splitters[0](s.text) {
		cut(match[0])
		cut(match[1])
	}
	cut(len(s.text))
}
