package advice

import (
	"testing"

	"kvlab/engine/experiment"
)

func TestNearest(t *testing.T) {
	const narrow = `cache=QuantizedCache(backend="quanto", config=model.config, nbits=4)`
	for policy, want := range map[string][3]string{
		"snapkv:budget=25%,pool=5":              {"press=SnapKVPress(compression_ratio=0.75, window_size=32, kernel_size=5)"},
		"ada:budget=50%":                        {"press=AdaKVPress(SnapKVPress(compression_ratio=0.5, window_size=32, kernel_size=7), alpha_safeguard=0.2)"},
		"h2o:budget=64":                         {"press=ObservedAttentionPress(compression_ratio=max(0, 1 - 64 / context_length))"},
		"knorm:budget=8MiB,when=window,every=8": {"press=DecodingPress(KnormPress(), target_size=100, compression_interval=8)"},
		"streaming:budget=2000000,sinks=2": {
			"press=DecodingPress(StreamingLLMPress(n_sink=2), target_size=2000000, compression_interval=1)", "",
			"--ctx-size 2000000 --context-shift --keep 2",
		},
		"full:cache=q8":               {narrow, "--kv-cache-dtype fp8", "--cache-type-k q8_0 --cache-type-v q8_0"},
		"lazy:budget=50%,cache=q4":    {narrow, "--kv-cache-dtype fp8", "--cache-type-k q4_0 --cache-type-v q4_0"},
		"truncate:budget=512":         {"", "truncate_prompt_tokens=512"},
		"snapkv:budget=8,score=noise": {},
	} {
		p, err := experiment.ParsePolicy(policy)
		if err != nil {
			t.Fatal(err)
		}
		for i, got := range Next(p, 100, "", false).Elsewhere {
			if got.Setting != want[i] || got.Setting == "" && got.Note == "" {
				t.Errorf("%s in %s is %q (%s), want %q", policy, got.Tool, got.Setting, got.Note, want[i])
			}
		}
	}
}

func TestServeKeepsNamesAndPathsOutOfTheShell(t *testing.T) {
	for want, got := range map[string]string{
		"kvlab serve --serve h2o=a.out/certificate.json --audit 5%": Serve(experiment.Policy{Name: "h2o"}, "a.out/certificate.json", true),
		`kvlab serve --serve 'my-own=it'\''s $here.json'`:           Serve(experiment.Policy{Name: "my own!"}, "it's $here.json", false),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
