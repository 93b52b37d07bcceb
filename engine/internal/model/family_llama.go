package model

import "kvlab/engine/backend"

func init() {
	families["llama"] = family{
		defaults: `{"max_position_embeddings": 2048}`,
		describe: func(c *config, _ *description) error {
			if c.SlidingWindow != nil && *c.SlidingWindow > 0 && *c.SlidingWindow < c.Context {
				return unsupported("sliding_window", *c.SlidingWindow)
			}
			return c.refuseWindows()
		},
		weights: llamaWeights,
	}
}

func llamaWeights(t tensors) backend.Layer {
	return backend.Layer{
		AttnNorm: t.norm("input_layernorm", t.Hidden),
		FFNNorm:  t.norm("post_attention_layernorm", t.Hidden),
		Q:        t.matrix("self_attn.q_proj", t.queries, t.Hidden),
		K:        t.matrix("self_attn.k_proj", t.keys, t.Hidden),
		V:        t.matrix("self_attn.v_proj", t.keys, t.Hidden),
		O:        t.matrix("self_attn.o_proj", t.Hidden, t.queries),
		Gate:     t.matrix("mlp.gate_proj", t.FFN, t.Hidden),
		Up:       t.matrix("mlp.up_proj", t.FFN, t.Hidden),
		Down:     t.matrix("mlp.down_proj", t.Hidden, t.FFN),
	}
}
