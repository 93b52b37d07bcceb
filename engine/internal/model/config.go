package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"kvlab/engine/experiment"
	"kvlab/internal/textfile"
)

// The items of layer_types.
const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
)

// config is the fields of config.json that families share.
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
	// Transformers 5 writes dtype in place of torch_dtype.
	DType    string `json:"dtype"`
	OldDType string `json:"torch_dtype"`

	// Transformers 5 writes rope_parameters in place of the other two.
	Theta          float64 `json:"rope_theta"`
	RopeScaling    *rope   `json:"rope_scaling"`
	RopeParameters *rope   `json:"rope_parameters"`
	Partial        float64 `json:"partial_rotary_factor"`
	Original       float64 `json:"original_max_position_embeddings"`

	SlidingWindow    *int     `json:"sliding_window"`
	UseSlidingWindow bool     `json:"use_sliding_window"`
	LayerTypes       []string `json:"layer_types"`

	family family
	// text is the JSON of the text model's config, and description what comes of it.
	text        []byte
	description *description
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
	modelType, _ := fields["model_type"].(string)
	f, err := findFamily(modelType)
	if err != nil {
		return nil, err
	}
	c := &config{NormEps: 1e-6, Theta: 10000, family: f}
	if err := cmp.Or(decodeJSON("the defaults", []byte(f.defaults), c), c.overlay(data, fields)); err != nil {
		return nil, err
	}
	if section, found := fields[f.section].(map[string]any); found && f.section != "" {
		text, _ := json.Marshal(section) // it came from JSON
		if err := c.overlay(text, section); err != nil {
			return nil, err
		}
	}
	c.Type, c.KVHeads = modelType, cmp.Or(c.KVHeads, c.Heads)
	if c.Heads > 0 {
		c.HeadSize = cmp.Or(c.HeadSize, c.Hidden/c.Heads)
	}
	if err := c.checkShape(); err != nil {
		return nil, err
	}
	c.description, err = c.describe()
	return c, err
}

// overlay takes the fields of a JSON object over those set so far. End tokens add up.
func (c *config) overlay(text []byte, fields map[string]any) error {
	if err := checkFixedFields(fields, c.family.reads); err != nil {
		return err
	}
	earlier := c.EOS
	c.text, c.EOS = text, nil
	err := c.decode(c)
	c.EOS = append(earlier, c.EOS...)
	return err
}

// decode lets a family read fields of its own.
func (c *config) decode(into any) error { return decodeJSON("config.json", c.text, into) }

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

// refuseWindows is for the families whose windows are not implemented.
func (c *config) refuseWindows() error {
	for _, kind := range c.LayerTypes {
		if kind != fullAttention {
			return unsupported("layer_types", kind)
		}
	}
	if c.UseSlidingWindow {
		return unsupported("use_sliding_window", true)
	}
	return nil
}
