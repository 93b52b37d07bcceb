package model

import (
	"encoding/json"
	"maps"
	"slices"

	"kvlab/engine/experiment"
)

// fixedFields are fields that change the maths in some relative of Llama, each
// with the values that leave it as we compute it. Null and absence always do.
var fixedFields = map[string][]any{
	"hidden_act":                  {"silu", "swish"},
	"hidden_activation":           {"silu", "swish"},
	"attention_bias":              {false},
	"mlp_bias":                    {false},
	"partial_rotary_factor":       {1.0},
	"rotary_pct":                  {1.0},
	"rope_interleaved":            {false},
	"rope_traditional":            {false},
	"is_causal":                   {true},
	"use_bidirectional_attention": {false},
	"alibi":                       {false},
	"embedding_multiplier":        {1.0},
	"residual_multiplier":         {1.0},
	"logits_scaling":              {1.0},
	"logit_scale":                 {1.0},
	"scale_emb":                   {1.0},
	"num_experts":                 {0.0},
	"num_local_experts":           {0.0},
	"attention_multiplier":        nil,
	"attention_chunk_size":        nil,
	"attn_logit_softcapping":      nil,
	"final_logit_softcapping":     nil,
	"query_pre_attn_scalar":       nil,
	"clip_qkv":                    nil,
	"scale_depth":                 nil,
	"no_rope_layers":              nil,
	"quantization":                nil,
	"quantization_config":         nil,
	// The model's own Python code may compute anything.
	"auto_map":                    nil,
	"dual_chunk_attention_config": nil,
}

// checkFixedFields passes over the fields that a family reads itself.
func checkFixedFields(fields map[string]any, read []string) error {
	for _, name := range slices.Sorted(maps.Keys(fixedFields)) {
		value := fields[name]
		if value != nil && !slices.Contains(read, name) && !slices.Contains(fixedFields[name], value) {
			return unsupported(name, value)
		}
	}
	return nil
}

func unsupported(field string, value any) error {
	shown, _ := json.Marshal(value) // it came from JSON
	return experiment.Invalidf("config.json: %s = %.80s changes the maths and is not implemented; use a checkpoint without it", field, shown)
}
