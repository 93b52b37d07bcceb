package model

import "kvlab/engine/backend"

// Phi-3 and Phi-4 store fused matrices, and may rotate only part of a head.
func init() {
	families["phi3"] = family{
		defaults: `{"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5}`,
		// The code that its auto_map names equals the class in transformers.
		reads:    []string{"auto_map", "partial_rotary_factor"},
		describe: describePhi3,
		weights:  phi3Weights,
	}
}

func describePhi3(c *config, d *description) error {
	if c.LayerTypes != nil {
		return unsupported("layer_types", c.LayerTypes)
	}
	if r := d.ropes[0]; r.Type == "su" || r.Type == "yarn" {
		r.Type = "longrope" // These are its old names here.
	}
	return d.setWindows(c, func(int) bool { return c.SlidingWindow != nil })
}

func phi3Weights(t tensors) backend.Layer {
	qkv := t.fused("self_attn.qkv_proj", t.Hidden, t.queries, t.keys, t.keys)
	gateUp := t.fused("mlp.gate_up_proj", t.Hidden, t.FFN, t.FFN)
	return backend.Layer{
		AttnNorm: t.norm("input_layernorm", t.Hidden),
		FFNNorm:  t.norm("post_attention_layernorm", t.Hidden),
		Q:        qkv[0], K: qkv[1], V: qkv[2],
		O:    t.matrix("self_attn.o_proj", t.Hidden, t.queries),
		Gate: gateUp[0], Up: gateUp[1],
		Down: t.matrix("mlp.down_proj", t.Hidden, t.FFN),
	}
}
