package text

import "slices"

// isByteLevel tells a byte-level vocabulary from one of the SentencePiece kind.
func (f *tokenizerFile) isByteLevel() bool {
	return slices.ContainsFunc(slices.Concat(f.PreTokenizer.stages(), f.Decoder.stages()), isByteLevel)
}

func isByteLevel(c component) bool { return c.Type == "ByteLevel" }

// setStages builds all that comes before the merges, and the decoder.
func (t *Tokenizer) setStages(f *tokenizerFile) error {
	normalizers, preTokenizers := f.Normalizer.stages(), f.PreTokenizer.stages()
	if n := len(normalizers) + len(preTokenizers); n > maxStages {
		return unsupported("a number of stages of", n)
	}
	if err := t.setNormalizers(normalizers); err != nil {
		return err
	}
	if err := t.setPreTokenizers(preTokenizers); err != nil {
		return err
	}
	if !f.isByteLevel() {
		return t.setCharacterDecoder(f.Decoder.stages())
	}
	for _, c := range f.Decoder.stages() {
		if !isByteLevel(c) {
			return unsupported("decoder", c.Type)
		}
	}
	// Stages after ByteLevel would see its alphabet, not the text.
	if i := slices.IndexFunc(preTokenizers, isByteLevel); i < 0 || i != len(preTokenizers)-1 {
		return unsupported("a pre_tokenizer that does not end with", "ByteLevel")
	}
	return nil
}

func (t *Tokenizer) setNormalizers(stages []component) error {
	for _, c := range stages {
		var stage rewriter
		switch {
		case c.Type == "NFC":
			stage = func(s normalized, _ bool) normalized { return s.composed() }
		case c.Type == "Replace" && c.Pattern.String == " " && c.Content == spaceMark:
			stage = func(s normalized, _ bool) normalized { return s.replace(" ", spaceMark) }
		case c.Type == "Prepend" && c.Prepend == spaceMark:
			stage = func(s normalized, continues bool) normalized {
				if continues {
					return s
				}
				return s.prepend(spaceMark)
			}
		default:
			return unsupported("normalizer", c.Type)
		}
		t.normalizers = append(t.normalizers, stage)
	}
	return nil
}

func (t *Tokenizer) setPreTokenizers(stages []component) error {
	for i, c := range stages {
		if c.Type == "Metaspace" && i == 0 {
			if err := t.addMetaspace(c); err != nil {
				return err
			}
			continue
		}
		split, err := newSplitter(c)
		if err != nil {
			return err
		}
		if split != nil {
			t.splitters = append(t.splitters, split)
		}
	}
	return nil
}
