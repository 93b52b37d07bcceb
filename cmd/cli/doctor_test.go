package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDoctorJudgesAModelByItsConfigAlone(t *testing.T) {
	for config, want := range map[string][]string{
		// Gemma 3's 4B leaves most fields to their defaults. Its text model has 3,880,263,168 weights.
		`{"model_type": "gemma3", "torch_dtype": "bfloat16", "text_config": {"model_type": "gemma3_text", "hidden_size": 2560,
			"intermediate_size": 10240, "num_hidden_layers": 34, "rope_scaling": {"factor": 8.0, "rope_type": "linear"}, "sliding_window": 1024}}`: {
			"yes, on the CPU and on CUDA", "3.88 billion", "34, 29 with a sliding window of 1024", "weights   7.2 GiB", "at 32768 tokens, of which 756.0 MiB",
		},
		`{"model_type": "smollm3", "hidden_size": 320, "intermediate_size": 64, "num_hidden_layers": 8, "num_attention_heads": 4, "vocab_size": 9}`: {
			"on the CPU only", "has 80", "8, 2 without rotation",
		},
		`{"model_type": "mixtral"}`:                            {`no: `, `"mixtral" is not implemented`},
		`{"model_type": "mistral", "quantization_config": {}}`: {`no: `, "quantization_config"},
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		status, stdout, stderr := command("", "doctor", "--model", dir)
		if refused := want[0] == "no: "; refused && status != 2 || !refused && status != 0 {
			t.Errorf("status %d: %s%s", status, stdout, stderr)
		}
		for _, part := range want {
			if !strings.Contains(stdout, part) {
				t.Errorf("%q is missing from:\n%s", part, stdout)
			}
		}
	}
}
