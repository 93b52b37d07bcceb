package model

import (
	"math"
	"os"
	"testing"
)

func configWith(model, fields string) (*config, error) {
	return parseConfig(withFields(must(os.ReadFile(reference+model+"/config.json")), fields))
}

func TestFieldsThatChangeTheMathsAreNamed(t *testing.T) {
	for fields, want := range map[string]string{
		`"model_type": "gemma2"`:                              `model_type "gemma2"`,
		`"hidden_act": "gelu"`:                                `hidden_act = "gelu"`,
		`"hidden_act": ["silu"]`:                              "hidden_act",
		`"attention_bias": true`:                              "attention_bias",
		`"mlp_bias": true`:                                    "mlp_bias",
		`"partial_rotary_factor": 0.5`:                        "partial_rotary_factor",
		`"rope_interleaved": true`:                            "rope_interleaved",
		`"attn_logit_softcapping": 50`:                        "attn_logit_softcapping",
		`"quantization_config": {"bits": 4}`:                  "quantization_config",
		`"sliding_window": 64`:                                "sliding_window",
		`"use_sliding_window": true`:                          "use_sliding_window",
		`"layer_types": ["sliding_attention"]`:                "layer_types",
		`"rope_scaling": {"type": "dynamic", "factor": 4}`:    `rope_scaling.rope_type = "dynamic"`,
		`"rope_scaling": {"rope_type": "llama3"}`:             "needs factor",
		`"rope_parameters": {"rope_type": "linear"}`:          "rope_parameters of type linear needs a factor",
		`"rope_parameters": {"partial_rotary_factor": 0.5}`:   "rope_parameters.partial_rotary_factor",
		`"rope_parameters": {"full_attention": {"factor":2}}`: "rope_parameters.full_attention",
		`"rope_theta": -1`:                                    "rope_theta",
		`"num_key_value_heads": 3`:                            "multiple of num_key_value_heads",
		`"head_dim": 15`:                                      "must be even",
		`"hidden_size": null`:                                 "hidden_size is 0 or missing",
		`"vocab_size": "many"`:                                "vocab_size cannot be a JSON string",
	} {
		_, err := configWith("llama", `"rope_scaling": null, `+fields)
		wantInvalid(t, err, want)
	}
}

func TestQwenNamesAWindowThatItDoesNotUse(t *testing.T) {
	_, err := configWith("qwen2", `"sliding_window": 64, "max_window_layers": 1, "layer_types": null`)
	check(t, err)
}

// The expected values are the inv_freq buffers of transformers 5.2.
func TestFrequenciesAreThoseOfTransformers(t *testing.T) {
	for _, c := range []struct {
		model, fields string
		want          []float32
	}{
		{"llama", "", []float32{1.0, 0.19392276, 0.010538231, 0.00091158313, 0.00017677668, 3.4281024e-05, 6.6478697e-06, 1.2891732e-06}},
		{"qwen3", "", []float32{1.0, 0.4216965, 0.17782794, 0.074989416, 0.03162278, 0.013335215, 0.0056234132, 0.0023713738,
			0.001, 0.0004216965, 0.00017782794, 7.4989424e-05, 3.1622774e-05, 1.3335214e-05, 5.6234135e-06, 2.3713737e-06}},
		{"llama", `"head_dim": 64, "rope_scaling": {"rope_type": "llama3", "factor": 32, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192}`,
			[]float32{1.0, 0.6636013, 0.44036663, 0.29222783, 0.19392276, 0.12868738, 0.0853971, 0.05666962, 0.03760603, 0.024955409, 0.01656044,
				0.010989529, 0.007292665, 0.0048394212, 0.003211446, 0.001290548, 0.0004295567, 9.708286e-05, 1.9461639e-05, 1.29147675e-05, 8.570256e-06,
				5.6872323e-06, 3.7740544e-06, 2.5044671e-06, 1.6619674e-06, 1.1028836e-06, 7.3187493e-07, 4.856731e-07, 3.222933e-07, 2.1387423e-07, 1.419272e-07, 9.4183065e-08}},
	} {
		got := must(configWith(c.model, c.fields)).description.InvFreq
		if len(got) != len(c.want) {
			t.Fatalf("%s: %d frequencies, want %d", c.model, len(got), len(c.want))
		}
		for i, want := range c.want {
			if got[i] != float64(want) {
				t.Errorf("%s: frequency %d is %v, want %v", c.model, i, got[i], float64(want))
			}
		}
	}
}

func FuzzConfig(f *testing.F) {
	for _, name := range []string{"llama", "qwen2", "qwen3", "families/smollm3", "families/yarn", "families/mistral", "families/phi3", "families/gemma3"} {
		f.Add(must(os.ReadFile(reference + name + "/config.json")))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := parseConfig(data)
		if err != nil {
			wantInvalid(t, err, "config.json")
			return
		}
		d := c.description
		if d.Heads%d.KVHeads != 0 || min(d.Layers, d.Hidden, d.FFN, d.Vocab, d.Context) < 1 {
			t.Fatalf("accepted %+v", d)
		}
		for i := range 2 * d.Layers {
			b, r := d.Block(i/2), d.Rotation(i/2, i%2 == 0)
			if b.Window < 0 || 2*len(r.InvFreq) > d.HeadSize {
				t.Fatalf("accepted %+v with %+v", b, r)
			}
			for _, x := range append([]float64{r.Amplitude, b.Scale}, r.InvFreq...) {
				if math.IsNaN(x) || math.IsInf(x, 0) {
					t.Fatalf("accepted %+v with %+v", b, r)
				}
			}
		}
	})
}
