package model

import "kvlab/engine/backend"

func init() {
	// Qwen names a sliding_window that only use_sliding_window turns on.
	describe := func(c *config, _ *description) error { return c.refuseWindows() }

	families["qwen2"] = family{
		defaults: `{"max_position_embeddings": 32768}`,
		reads:    []string{"attention_bias"}, // There are biases whatever it says.
		describe: describe,
		weights: func(t tensors) backend.Layer {
			l := llamaWeights(t)
			l.QBias = t.bias("self_attn.q_proj", t.queries)
			l.KBias = t.bias("self_attn.k_proj", t.keys)
			l.VBias = t.bias("self_attn.v_proj", t.keys)
			return l
		},
	}
	families["qwen3"] = family{
		defaults: `{"max_position_embeddings": 32768, "head_dim": 128}`,
		describe: describe,
		weights: func(t tensors) backend.Layer {
			l := llamaWeights(t)
			l.QNorm = t.norm("self_attn.q_norm", t.HeadSize)
			l.KNorm = t.norm("self_attn.k_norm", t.HeadSize)
			return l
		},
	}
}
