package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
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
