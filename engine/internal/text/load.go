package text

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/internal/textfile"
)

// The largest tokenizers in use have 262,144 tokens in 33 MB, and three stages.
const (
	maxFileBytes = 128 << 20
	maxTokens    = 1 << 21
	maxStages    = 32
)

// Load reads tokenizer.json and, where dir has it, tokenizer_config.json.
// A fault in them is an experiment.InputError.
func Load(dir string) (*Tokenizer, error) {
	var files [2]string
	for i, name := range []string{"tokenizer.json", "tokenizer_config.json"} {
		var err error
		files[i], err = ReadFile(filepath.Join(dir, name))
		if missing := errors.Is(err, fs.ErrNotExist); missing && i == 0 {
			return nil, experiment.Invalidf("%s has no tokenizer.json; save the model's tokenizer there with transformers, which writes one", dir)
		} else if err != nil && !missing {
			return nil, err
		}
	}
	t, err := parse(files[0], files[1])
	if err != nil {
		return nil, fmt.Errorf("model in %s: %w", dir, err)
	}
	return t, nil
}

// ReadFile reads one of a model's text files, within the limit of size and without a BOM.
func ReadFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	if info.Size() > maxFileBytes {
		return "", experiment.Invalidf("%s is over the limit of %d MiB; check that it is the model's own file", path, maxFileBytes>>20)
	}
	var data strings.Builder
	data.Grow(int(info.Size()))
	_, err = io.Copy(&data, textfile.NewReader(io.LimitReader(f, maxFileBytes)))
	return data.String(), err
}

func parse(tokenizerJSON, configJSON string) (*Tokenizer, error) {
	f, err := parseFile(tokenizerJSON)
	if err != nil {
		return nil, err
	}
	config, err := parseConfig(cmp.Or(configJSON, "{}"))
	if err != nil {
		return nil, damaged("tokenizer_config.json", err)
	}
	t := &Tokenizer{named: config.named, added: map[int32]*addedToken{}}
	if t.bpe, err = f.buildBPE(); err != nil {
		return nil, err
	}
	if err := cmp.Or(t.setStages(f), t.setFrame(f.PostProcessor), t.setAdded(slices.Concat(f.Added, config.added))); err != nil {
		return nil, err
	}
	// Some models ask for their start token in the config alone.
	if id, ok := t.id(config.named["bos_token"]); ok && config.addBOS && len(t.before) == 0 {
		t.before = []int32{id}
	}
	if id, ok := t.id(config.named["eos_token"]); ok {
		t.eos = []int32{id}
	}
	return t, nil
}

func (t *Tokenizer) id(token string) (int32, bool) {
	if added := cmp.Or(t.markers.tokens[token], t.rawAdded.tokens[token], t.normalAdded.tokens[token]); added != nil {
		return added.ID, true
	}
	id, ok := t.bpe.ids[token]
	return id, ok && token != ""
}

// setFrame finds the tokens that the post-processor puts around a text.
func (t *Tokenizer) setFrame(processor *component) error {
	for _, c := range processor.stages() {
		if c.Type != "TemplateProcessing" && c.Type != "ByteLevel" {
			return unsupported("post_processor", c.Type)
		}
		side := &t.before
		for _, part := range c.Single {
			if part.SpecialToken == nil {
				side = &t.after
				continue
			}
			*side = append(*side, c.SpecialTokens[part.SpecialToken.ID].IDs...)
			if len(*side) > maxStages {
				return unsupported("a number of tokens around a text of", len(*side))
			}
		}
	}
	return nil
}

// setAdded registers the tokens; of two with one id, the first counts.
func (t *Tokenizer) setAdded(tokens []*addedToken) error {
	for _, token := range tokens {
		switch {
		case token == nil || token.Content == "" || t.added[token.ID] != nil:
			continue
		case token.ID < 0 || token.ID >= maxTokens:
			return damaged("tokenizer.json", fmt.Errorf("the added token %.40q has the id %d", token.Content, token.ID))
		case token.SingleWord:
			return unsupported("single_word on the added token", token.Content)
		case token.Normalized:
			t.normalAdded.add(t.normalize(normalized{text: token.Content}, false).text, token)
		default:
			t.rawAdded.add(token.Content, token)
		}
		if token.Special {
			t.markers.add(token.Content, token)
		}
		t.added[token.ID] = token
	}
	return nil
}

// tokenizerConfig is what we use of tokenizer_config.json.
type tokenizerConfig struct {
	added  []*addedToken
	named  map[string]string
	addBOS bool
}

func parseConfig(data string) (*tokenizerConfig, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(data), &fields); err != nil {
		return nil, err
	}
	c := &tokenizerConfig{named: map[string]string{}, addBOS: string(fields["add_bos_token"]) == "true"}
	for name, raw := range fields {
		var token addedToken // a token is given as text or as an object
		if strings.HasSuffix(name, "_token") && (json.Unmarshal(raw, &token.Content) == nil || json.Unmarshal(raw, &token) == nil) && token.Content != "" {
			c.named[name] = token.Content
		}
	}
	var added map[int32]addedToken
	if raw := fields["added_tokens_decoder"]; raw != nil {
		if err := json.Unmarshal(raw, &added); err != nil {
			return nil, err
		}
	}
	for _, id := range slices.Sorted(maps.Keys(added)) {
		token := added[id]
		token.ID = id
		c.added = append(c.added, &token)
	}
	return c, nil
}
