package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/internal/textfile"
)

// config is what we use of config.json.
type config struct {
	Type     string  `json:"model_type"`
	Layers   int     `json:"num_hidden_layers"`
	Hidden   int     `json:"hidden_size"`
	FFN      int     `json:"intermediate_size"`
	Vocab    int     `json:"vocab_size"`
	Heads    int     `json:"num_attention_heads"`
	KVHeads  int     `json:"num_key_value_heads"`
	HeadSize int     `json:"head_dim"`
	Context  int     `json:"max_position_embeddings"`
	NormEps  float32 `json:"rms_norm_eps"`
	Tied     bool    `json:"tie_word_embeddings"`

	EOS tokenList `json:"eos_token_id"`

	// Transformers 5 writes rope_parameters in place of the other two.
	Theta          float64 `json:"rope_theta"`
	RopeScaling    *rope   `json:"rope_scaling"`
	RopeParameters *rope   `json:"rope_parameters"`

	SlidingWindow    int      `json:"sliding_window"`
	UseSlidingWindow bool     `json:"use_sliding_window"`
	LayerTypes       []string `json:"layer_types"`

	invFreq []float64
}

// tokenList is one token id or a list of them.
type tokenList []int32

func (l *tokenList) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && data[0] != 'n' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]int32)(l))
}

func decodeJSON(name string, data []byte, into any) error {
	err := json.Unmarshal(textfile.Decode(data), into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return experiment.Invalidf("%s: %s cannot be a JSON %s; restore the model's own file",
			name, cmp.Or(mismatch.Field, "the content"), mismatch.Value)
	} else if err != nil {
		return experiment.Invalidf("%s is not valid JSON (%v); restore the model's own file", name, err)
	}
	return nil
}

func parseConfig(data []byte) (*config, error) {
	var fields map[string]any
	if err := decodeJSON("config.json", data, &fields); err != nil {
		return nil, err
	}
	if kind, _ := fields["model_type"].(string); !slices.Contains([]string{"llama", "qwen2", "qwen3"}, kind) {
		return nil, experiment.Invalidf("config.json: model_type %.40q is not implemented; kvlab runs llama, qwen2 and qwen3", kind)
	}
	if err := checkFixedFields(fields); err != nil {
		return nil, err
	}
	c := &config{NormEps: 1e-6, Theta: 10000}
	if err := decodeJSON("config.json", data, c); err != nil {
		return nil, err
	}
	c.fillDefaults()
	if err := cmp.Or(c.checkShape(), c.checkAttention()); err != nil {
		return nil, err
	}
	var err error
	c.invFreq, err = c.frequencies()
	return c, err
}

// fillDefaults follows the configuration classes of transformers.
func (c *config) fillDefaults() {
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	if c.Type == "qwen3" {
		c.HeadSize = cmp.Or(c.HeadSize, 128)
	} else if c.Heads > 0 {
		c.HeadSize = cmp.Or(c.HeadSize, c.Hidden/c.Heads)
	}
	if c.Type == "llama" {
		c.Context = cmp.Or(c.Context, 2048)
	} else {
		c.Context = cmp.Or(c.Context, 32768)
	}
}

func (c *config) checkShape() error {
	for _, f := range []struct {
		name        string
		value, most int
	}{
		{"num_hidden_layers", c.Layers, 1 << 10},
		{"hidden_size", c.Hidden, 1 << 17},
		{"intermediate_size", c.FFN, 1 << 20},
		{"vocab_size", c.Vocab, 1 << 22},
		{"num_attention_heads", c.Heads, 1 << 10},
		{"num_key_value_heads", c.KVHeads, 1 << 10},
		{"head_dim", c.HeadSize, 1 << 10},
		{"max_position_embeddings", c.Context, 1 << 30},
	} {
		if f.value < 1 || f.value > f.most {
			return experiment.Invalidf("config.json: %s is %d or missing; it must be from 1 to %d", f.name, f.value, f.most)
		}
	}
	switch {
	case c.Heads%c.KVHeads != 0:
		return experiment.Invalidf("config.json: num_attention_heads %d must be a multiple of num_key_value_heads %d", c.Heads, c.KVHeads)
	case c.HeadSize%2 != 0:
		return experiment.Invalidf("config.json: head_dim %d must be even, as values rotate in pairs", c.HeadSize)
	case c.NormEps < 0:
		return experiment.Invalidf("config.json: rms_norm_eps %g must not be negative", c.NormEps)
	}
	return nil
}

func (c *config) checkAttention() error {
	for _, kind := range c.LayerTypes {
		if kind != "full_attention" {
			return unsupported("layer_types", kind)
		}
	}
	if c.UseSlidingWindow {
		return unsupported("use_sliding_window", true)
	}
	// Qwen names a window that only use_sliding_window turns on.
	if c.Type == "llama" && c.SlidingWindow > 0 && c.SlidingWindow < c.Context {
		return unsupported("sliding_window", c.SlidingWindow)
	}
	return nil
}

func (c *config) shape() backend.Config {
	return backend.Config{
		Layers: c.Layers, Hidden: c.Hidden, FFN: c.FFN, Vocab: c.Vocab,
		Heads: c.Heads, KVHeads: c.KVHeads, HeadSize: c.HeadSize,
		Context: c.Context, NormEps: c.NormEps, InvFreq: c.invFreq,
	}
}
