package model

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"kvlab/engine/backend"
)

// layersOf writes each layer as its window, then r for the first rotation, s for another, or - for none.
func layersOf(c backend.Config) string {
	var layers []string
	for layer := range c.Layers {
		b, kind := c.Block(layer), "-"
		if len(c.Rotation(layer, false).InvFreq) > 0 {
			kind = "rs"[b.Rotation : b.Rotation+1]
		}
		layers = append(layers, fmt.Sprint(b.Window, kind))
	}
	return strings.Join(layers, " ")
}

func TestLayersFollowTheConfig(t *testing.T) {
	for _, c := range [][3]string{
		{"smollm3", ``, "0r 0- 0r 0-"},
		{"smollm3", `"no_rope_layers": null`, "0r 0r 0r 0-"},
		{"smollm3", `"layer_types": null, "use_sliding_window": true, "sliding_window": 9`, "0r 9- 0r 9-"},
		{"mistral", ``, "56r 56r"},
		{"mistral", `"sliding_window": null`, "0r 0r"},
		{"mistral", `"layer_types": ["full_attention", "sliding_attention"]`, "0r 56r"},
		{"phi3", `"sliding_window": 2047, "auto_map": {"AutoConfig": "x"}`, "2047r 2047r"},
		{"phi3", `"sliding_window": 262144`, "0r 0r"},
		{"gemma3", ``, "40r 0s 40r"},
		{"gemma3", `"layer_types": null, "num_hidden_layers": 7`, "40r 40r 40r 40r 40r 0s 40r"},
	} {
		if got := layersOf(must(configWith("families/"+c[0], c[1])).description.Config); got != c[2] {
			t.Errorf("%s with %s: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestFamiliesRefuseWhatTheyDoNotCompute(t *testing.T) {
	for _, c := range [][3]string{
		{"smollm3", `"no_rope_layers": [1]`, "an item for each of the 4 layers"},
		{"smollm3", `"no_rope_layers": null, "no_rope_layer_interval": 0`, "no_rope_layer_interval"},
		{"mistral", `"sliding_window": -1`, "sliding_window must be 2 or more"},
		{"mistral", `"auto_map": {"AutoConfig": "x"}`, "auto_map"},
		{"mistral", `"layer_types": ["full_attention"]`, "layer_types has 1 items for 2 layers"},
		{"mistral", `"layer_types": ["full_attention", "chunked_attention"]`, "chunked_attention"},
		{"phi3", `"partial_rotary_factor": 0.5`, "the same everywhere"},
		{"phi3", `"rope_scaling": {"type": "longrope", "short_factor": [1], "long_factor": [1]}`, "for each rotating pair"},
		{"gemma3", `"final_logit_softcapping": 30`, "final_logit_softcapping"},
		{"gemma3", `"use_bidirectional_attention": true`, "use_bidirectional_attention"},
		{"gemma3", `"hidden_activation": "silu"`, "hidden_activation"},
		{"gemma3", `"rope_parameters": {"rope_theta": 5}`, "under full_attention"},
		{"gemma3", `"model_type": "gemma3", "text_config": {}, "quantization_config": {}`, "quantization_config"},
	} {
		_, err := configWith("families/"+c[0], c[1])
		wantInvalid(t, err, c[2])
	}
}

func TestOlderSpellingsGiveTheSameDescription(t *testing.T) {
	for _, c := range [][2]string{
		{"gemma3", `"layer_types": null, "sliding_window_pattern": 2, "rope_parameters": null,
			"rope_theta": 1000000, "rope_local_base_freq": 10000, "rope_scaling": {"rope_type": "linear", "factor": 8}`},
		{"yarn", `"rope_parameters": null, "rope_theta": 10000, "max_position_embeddings": 256,
			"rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 256}`},
	} {
		got, want := must(configWith("families/"+c[0], c[1])), must(configWith("families/"+c[0], ""))
		if !reflect.DeepEqual(got.description.Config, want.description.Config) {
			t.Errorf("%s: got %+v, want %+v", c[0], got.description.Config, want.description.Config)
		}
	}
}

// The expected values are those of ROPE_INIT_FUNCTIONS in transformers 5.2.
func TestScaledRotationsAreThoseOfTransformers(t *testing.T) {
	const qwen = `"head_dim": 12, "rope_parameters": null, "rope_theta": 10000, "rope_scaling": `
	const phi = `"hidden_size": 32, "partial_rotary_factor": 0.5, "rope_parameters": null,
		"rope_scaling": {"short_factor": [1, 1.1, 1.2, 1.3], "long_factor": [1, 3, 7, 21], "type": `
	for _, c := range []struct {
		model, fields string
		long          bool
		amplitude     float32
		want          []float32
	}{
		{"yarn", qwen + `{"type": "linear", "factor": 3}`, false, 1,
			[]float32{0.33333334, 0.071814485, 0.015471961, 0.0033333332, 0.00071814476, 0.00015471964}},
		{"yarn", qwen + `{"type": "yarn", "factor": 4, "original_max_position_embeddings": 256}`, false, 1.138629436111989,
			[]float32{1, 0.16158257, 0.02320794, 0.0025, 0.0005386086, 0.00011603974}},
		{"yarn", qwen + `{"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096,
			"mscale": 1, "mscale_all_dim": 0.7, "beta_fast": 16, "beta_slow": 2, "truncate": false}`, false, 1.0879546075066122,
			[]float32{1, 0.21544345, 0.046415884, 0.005790104, 5.3860855e-05, 1.1603974e-05}},
		{"yarn", qwen + `{"type": "yarn", "factor": 2, "attention_factor": 1.5}`, false, 1.5,
			[]float32{1, 0.21544345, 0.0386799, 0.0066666664, 0.0010772172, 0.00023207947}},
		{"phi3", phi + `"su"}`, false, 1.3693063937629153, []float32{1, 0.09090909, 0.008333333, 0.00076923077}},
		{"phi3", phi + `"yarn"}`, true, 1.3693063937629153, []float32{1, 0.033333335, 0.0014285714, 4.7619047e-05}},
	} {
		r := must(configWith("families/"+c.model, c.fields)).description.Rotation(0, c.long)
		var got []float32
		for _, f := range r.InvFreq {
			got = append(got, float32(f))
		}
		if !reflect.DeepEqual(got, c.want) || float32(r.Amplitude) != c.amplitude {
			t.Errorf("%s: got %v times %v, want %v times %v", c.fields, got, r.Amplitude, c.want, c.amplitude)
		}
	}
}

func TestGemmaWithVisionIsItsTextModel(t *testing.T) {
	want := openDir(t, reference+"families/gemma3")
	nest := edit("config.json", func(text []byte) []byte {
		return []byte(`{"model_type": "gemma3", "eos_token_id": [7], "vision_config": {"hidden_act": "x"}, "text_config": ` + string(text) + "}")
	})
	for _, prefix := range []string{"language_model.model.", "model.language_model."} {
		rename := func(name string) string { return strings.Replace(name, "model.", prefix, 1) }
		got := openDir(t, changed(t, "families/gemma3", nest, renamed(rename, "vision_tower.a", "model.multi_modal_projector.b")))
		if !reflect.DeepEqual(got.Weights.Layers, want.Weights.Layers) || !reflect.DeepEqual(got.Weights.Config, want.Weights.Config) ||
			!reflect.DeepEqual(got.EOS, []int32{7, 258}) {
			t.Errorf("%s gives another model, or the end tokens %v", prefix, got.EOS)
		}
	}
}

func TestOnlyWhatGoesBeyondLlamaIsNeeded(t *testing.T) {
	for name, want := range map[string]backend.Features{
		"llama": 0, "qwen3": 0, "families/yarn": backend.FeatureRotations, "families/mistral": backend.FeatureWindows,
		"families/gemma3": backend.FeatureRotations | backend.FeatureWindows | backend.FeatureScales | backend.FeatureGELU | backend.FeatureOutNorms,
	} {
		if got := must(ReadOutline(reference + name)).Weights.Needs(); got != want {
			t.Errorf("%s needs %q, want %q", name, got, want)
		}
	}
}

func TestOutlineCountsTheStoredBytes(t *testing.T) {
	for _, name := range []string{"llama", "qwen2", "qwen3", "families/phi3", "families/gemma3"} {
		var want int64
		for _, s := range openDir(t, reference+name).shards {
			for _, tensor := range s.tensors {
				want += int64(len(tensor.data))
			}
		}
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, "config.json"), must(os.ReadFile(reference+name+"/config.json")), 0o600))
		if o := must(ReadOutline(dir)); o.Parameters*int64(o.DType.Size()) != want {
			t.Errorf("%s: %d values of type %d, want %d bytes", name, o.Parameters, o.DType, want)
		}
	}
}

// Stored runs are keyed by these.
func TestReleasedDigestsHold(t *testing.T) {
	for name, want := range map[string]string{
		"llama": "e2e5ec31f9a3a24425f8f300af93c9e6b642c4c407932eb4e538a63e3b06a649",
		"qwen2": "636387183ed18e48370a6b1f71567abca47530ae4f407d273d1d0c6335446bff",
		"qwen3": "a9cac4e857cd6611f9ce29619e0c2e5cd527f59ef657a09eafa42e798e0afc5a",
	} {
		if got := must(openDir(t, reference+name).Digest()); got != want {
			t.Errorf("%s has the digest %s, want %s", name, got, want)
		}
	}
}

func TestDigestCoversTheDescription(t *testing.T) {
	seen := map[string]bool{}
	for _, c := range [][2]string{
		{"gemma3", ``}, {"gemma3", `"sliding_window": 41`}, {"gemma3", `"query_pre_attn_scalar": 169`}, {"gemma3", `"rope_parameters": null`},
		{"smollm3", ``}, {"smollm3", `"no_rope_layers": [1, 0, 0, 1]`},
		{"phi3", ``}, {"phi3", `"original_max_position_embeddings": 128, "max_position_embeddings": 32768`},
	} {
		digest := must(openDir(t, changed(t, "families/"+c[0], set(c[1]))).Digest())
		if seen[digest] {
			t.Errorf("%s with %s repeats a digest", c[0], c[1])
		}
		seen[digest] = true
	}
}
