package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/internal/testcert"
)

func planned(t *testing.T, args ...string) (plan memoryPlan) {
	t.Helper()
	status, stdout, stderr := command("", append([]string{"plan", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(stdout), &plan); err != nil || status != 0 {
		t.Fatal(status, err, stderr)
	}
	return plan
}

func TestPlanNeedsOnlyAConfig(t *testing.T) {
	dir := t.TempDir()
	config, err := os.ReadFile(tinyLlama + "/config.json")
	if err != nil || os.WriteFile(filepath.Join(dir, "config.json"), config, 0o644) != nil {
		t.Fatal(err)
	}
	args := []string{"--model", dir, "--memory", "16MiB", "--prompt-tokens", "2000", "--max-tokens", "49", "--policy", "full", "--policy", "h2o", "--budget", "128"}
	plan := planned(t, args...)
	const token = 256 // 2 layers of 2 heads of 16, K and V, in f16
	full, h2o := plan.Arms[0], plan.Arms[1]
	if full.PeakBytes != 2048*token || full.SteadyBytes != 2048*token || full.Chunked != nil ||
		h2o.PeakBytes != 2000*token || h2o.SteadyBytes != 128*token || h2o.Chunked.PeakBytes != 256*token {
		t.Errorf("%+v", plan)
	}
	if fit := int(plan.PoolBytes / full.PeakBytes); plan.WeightsBytes == 0 || full.Concurrent > fit || full.Concurrent < fit*8/10 ||
		h2o.Concurrent <= full.Concurrent || h2o.Chunked.Concurrent <= h2o.Concurrent || h2o.WithoutPeak < h2o.Chunked.Concurrent {
		t.Errorf("%+v, %+v", plan, h2o.Chunked)
	}
	if _, stdout, _ := command("", append([]string{"plan"}, args...)...); !strings.Contains(stdout, "with when=chunk") {
		t.Error(stdout)
	}
}

func TestPlanMeasuresATaskFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log.jsonl")
	lines := `{"prompt": "` + strings.Repeat("a", 100) + "\"}\n" + `{"prompt": "` + strings.Repeat("b", 40_000) + "\"}\n"
	if err := os.WriteFile(path, []byte(lines), 0o644); err != nil {
		t.Fatal(err)
	}
	plan := planned(t, path, "--model", tinyLlama, "--memory", "4MiB", "--max-tokens", "8")
	const template = 19
	if plan.Requests != 2 || plan.PromptTokens != 20_050+template || plan.Arms[0].TooLarge != 1 || !strings.Contains(strings.Join(plan.Notes, " "), "1 of 2 requests exceed") {
		t.Errorf("%+v", plan)
	}
}

func TestPlanTakesACertificatesModelAndLength(t *testing.T) {
	certificate := "certificate:certificate=" + testcert.Write(t, tinyLlama, "h2o:budget=50%")
	plan := planned(t, "--memory", "16MiB", "--prompt-tokens", "116", "--policy", certificate)
	if plan.Model != tinyLlama || plan.MaxTokens != 12 || plan.Arms[0].Budget != 64 {
		t.Errorf("%+v", plan)
	}
}

func TestPlanReadsAFileOfWeights(t *testing.T) {
	path := filepath.Join(t.TempDir(), "weights.yaml")
	if err := os.WriteFile(path, []byte("{digest: unchecked, weights: [[1, 1], [3, 3]]}"), 0o644); err != nil {
		t.Fatal(err)
	}
	plan := planned(t, "--model", tinyLlama, "--memory", "16MiB", "--prompt-tokens", "500", "--policy", "h2o:budget=64,allocation={file: '"+path+"'}")
	if plan.Arms[0].Budget != 64 {
		t.Errorf("%+v", plan)
	}
}

func TestPlanCountsEightBitWeights(t *testing.T) {
	dir := t.TempDir()
	const config = `{"model_type": "llama", "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 4,
		"vocab_size": 256, "max_position_embeddings": 512, "tie_word_embeddings": true}`
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o644); err != nil {
		t.Fatal(err)
	}
	plan := planned(t, "--model", dir, "--memory", "16MiB", "--prompt-tokens", "9", "--weights", "q8")
	const embeddings, groups = 256 * 64 * 2, 256 + 4*64 + 2*96 + 64*2 // a row of 96 takes two
	if plan.WeightsBytes != embeddings+groups*66 || plan.PoolBytes != 16<<20-plan.WeightsBytes {
		t.Errorf("%+v", plan)
	}
}

func TestPlanNamesWhatIsMissing(t *testing.T) {
	for flags, want := range map[string]string{
		"--prompt-tokens 9":                            "--memory 24GiB",
		"--memory 1GiB":                                "give --prompt-tokens",
		"--memory 1KiB --prompt-tokens 9":              "the weights alone take",
		"--memory 1GiB --prompt-tokens 9 --policy h2o": "there is no budget",
		"--memory 1GiB --prompt-tokens 9 log.jsonl":    "keep one",
	} {
		if status, _, stderr := command("", strings.Fields("plan --model "+tinyLlama+" "+flags)...); status != 2 || !strings.Contains(stderr, want) {
			t.Errorf("%s: status %d, %s", flags, status, stderr)
		}
	}
}
