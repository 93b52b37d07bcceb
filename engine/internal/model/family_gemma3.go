package model

import (
	"cmp"
	"math"
	"strings"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

func init() {
	gemma := family{
		defaults: `{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
			"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
			"sliding_window": 4096, "rope_theta": 1000000, "tie_word_embeddings": true}`,
		reads:    []string{"hidden_act", "hidden_activation", "query_pre_attn_scalar"},
		describe: describeGemma3,
		weights:  gemma3Weights,
	}
	families["gemma3_text"] = gemma
	// From 4B up, the same model stands beside one for images.
	gemma.section, gemma.rename = "text_config", gemma3TextName
	families["gemma3"] = gemma
}

func describeGemma3(c *config, d *description) error {
	own := struct {
		Activation string  `json:"hidden_activation"`
		Scalar     float64 `json:"query_pre_attn_scalar"`
		Pattern    int     `json:"sliding_window_pattern"`
		LocalTheta float64 `json:"rope_local_base_freq"`
	}{"gelu_pytorch_tanh", 256, 6, 10000}
	switch err := c.decode(&own); {
	case err != nil:
		return err
	case own.Activation != "gelu_pytorch_tanh":
		return unsupported("hidden_activation", own.Activation)
	case own.Scalar < 1 || own.Pattern < 1:
		return experiment.Invalidf("config.json: query_pre_attn_scalar %g and sliding_window_pattern %d must be 1 or more", own.Scalar, own.Pattern)
	}
	if err := d.setWindows(c, func(layer int) bool { return (layer+1)%own.Pattern != 0 }); err != nil {
		return err
	}
	full, sliding, err := c.ropesByKind()
	sliding.Theta = cmp.Or(sliding.Theta, own.LocalTheta)
	for layer := range d.Blocks {
		b := &d.Blocks[layer]
		b.Scale, b.Activation, d.ropes[layer] = 1/math.Sqrt(own.Scalar), backend.GELU, full
		if b.Window > 0 {
			d.ropes[layer] = sliding
		}
	}
	d.EmbedScale, d.NormOffset = float32(math.Sqrt(float64(c.Hidden))), 1
	return err
}

func gemma3Weights(t tensors) backend.Layer {
	l := llamaWeights(t)
	// Here post_attention_layernorm is what its name says.
	l.AttnOutNorm, l.FFNNorm = l.FFNNorm, t.norm("pre_feedforward_layernorm", t.Hidden)
	l.FFNOutNorm = t.norm("post_feedforward_layernorm", t.Hidden)
	l.QNorm, l.KNorm = t.norm("self_attn.q_norm", t.HeadSize), t.norm("self_attn.k_norm", t.HeadSize)
	return l
}

func gemma3TextName(name string) string {
	if strings.Contains(name, "vision_tower.") || strings.Contains(name, "multi_modal_projector.") {
		return ""
	}
	return strings.Replace(name, "language_model.", "", 1)
}
