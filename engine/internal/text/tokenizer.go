// Package text turns text into tokens and back, from a model's own tokenizer.json.
// It implements BPE as Hugging Face tokenizers does, and keeps the byte range of every token.
package text

import (
	"iter"
	"maps"
	"slices"
)

// Tokenizer is safe for concurrent use.
type Tokenizer struct {
	bpe       *bpe
	nfc       bool
	splitters []splitter
	// Added tokens are cut out of the text before or after it is normalized.
	rawAdded, normalAdded matcher
	added                 map[int32]*addedToken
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

// Continue tokenizes s as the continuation of a text.
func (t *Tokenizer) Continue(s string) Encoding { return t.EncodeLiteral(s, nil) }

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

// encoder is the state of one call of EncodeLiteral.
type encoder struct {
	*Tokenizer
	merger
	out Encoding
	// literal reports whether a special token at this byte must stay text.
	literal func(at int) bool
}

// EncodeLiteral tokenizes s alone. A special token stays text where literal, if not nil, says so of its first byte.
func (t *Tokenizer) EncodeLiteral(s string, literal func(at int) bool) Encoding {
	e := &encoder{Tokenizer: t, literal: literal}
	e.out.IDs = make([]int32, 0, len(s)/4)
	e.out.Offsets = make([][2]int, 0, len(s)/4)
	e.cutAdded(&t.rawAdded, normalized{text: s}, func(piece normalized) {
		if t.nfc {
			piece = toNFC(piece.text, piece.base)
		}
		e.cutAdded(&t.normalAdded, piece, func(piece normalized) { e.split(piece, t.splitters) })
	})
	return e.out
}

// cutAdded emits the added tokens of s, and hands the text between them to rest.
func (e *encoder) cutAdded(m *matcher, s normalized, rest func(normalized)) {
	done := 0
	for at, token := range m.all(s.text) {
		if token.Special && e.literal != nil && e.literal(s.start(at)) {
			continue
		}
		start, end := token.widen(s.text, at)
		if start = max(start, done); start > done {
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
