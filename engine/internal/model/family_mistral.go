package model

// Mistral is Llama with a window, if one is set, in every layer or in those that
// layer_types marks.
func init() {
	families["mistral"] = family{
		defaults: `{"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096}`,
		describe: func(c *config, d *description) error {
			return d.setWindows(c, func(int) bool { return c.SlidingWindow != nil })
		},
		weights: llamaWeights,
	}
}
