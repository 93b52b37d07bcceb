package model

import "kvlab/engine/experiment"

// SmolLM3 is Llama with some layers that do not rotate.
func init() {
	families["smollm3"] = family{
		defaults: `{"max_position_embeddings": 32768, "num_key_value_heads": 4, "rope_theta": 2000000, "tie_word_embeddings": true}`,
		reads:    []string{"no_rope_layers"},
		describe: describeSmolLM3,
		weights:  llamaWeights,
	}
}

func describeSmolLM3(c *config, d *description) error {
	own := struct {
		// Despite its name, a 0 marks a layer that does not rotate.
		Rotates  []int `json:"no_rope_layers"`
		Interval int   `json:"no_rope_layer_interval"`
	}{Interval: 4}
	if err := c.decode(&own); err != nil {
		return err
	}
	if own.Rotates == nil && own.Interval < 1 || own.Rotates != nil && len(own.Rotates) < c.Layers {
		return experiment.Invalidf("config.json: no_rope_layers needs an item for each of the %d layers, or else no_rope_layer_interval must be 1 or more", c.Layers)
	}
	for layer := range d.ropes {
		if own.Rotates == nil && (layer+1)%own.Interval == 0 || own.Rotates != nil && own.Rotates[layer] == 0 {
			d.ropes[layer] = nil
		}
	}
	return d.setWindows(c, func(layer int) bool {
		return c.UseSlidingWindow && c.SlidingWindow != nil && d.ropes[layer] == nil
	})
}
