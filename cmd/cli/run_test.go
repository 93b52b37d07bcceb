package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/engine/experiment"
)

const tinyLlama = "../../testdata/reference/llama"

// command runs a command line in this process.
func command(stdin string, args ...string) (status int, stdout, stderr string) {
	var out, errs bytes.Buffer
	status = execute(context.Background(), args, strings.NewReader(stdin), &out, &errs)
	return status, out.String(), errs.String()
}

func TestRunPrintsTheContractsJSON(t *testing.T) {
	spec := "{model: " + tinyLlama + ", raw: true, prompt: " + strings.Repeat("x", 200) + ", max_tokens: 2, ignore_eos: true, cache: f32, budget: 64, policies: [h2o]}"
	status, stdout, stderr := command(spec, "run", "-", "--json", "--kept")
	var got struct {
		PromptTokens int `json:"prompt_tokens"`
		Lanes        []map[string]json.RawMessage
	}
	if err := json.Unmarshal([]byte(stdout), &got); err != nil || status != 0 || got.PromptTokens != 200 {
		t.Fatal(status, err, stdout, stderr)
	}
	for key, start := range map[string]string{
		"policy": `"h2o"`, "budget": "64", "tokens": "[", "logprobs": "[-", "text": `"`, "evicted": "548",
		"peak_bytes": "106496", "final_bytes": "32768", "first_divergence": "null", "kept": "[[[0,",
	} {
		if !strings.HasPrefix(string(got.Lanes[0][key]), start) {
			t.Errorf("%s is %s, want %s", key, got.Lanes[0][key], start)
		}
	}
}

func TestRunFromFlagsDiagnosesAndPins(t *testing.T) {
	status, stdout, stderr := command("", "run", "--model", tinyLlama, "--prompt", strings.Repeat("Red \x1b[31m sky. ", 9), "--max-tokens", "40", "--ignore-eos",
		"--policy", "full", "--policy", "streaming", "--policy", "lazy:window=16,budget=900", "--budget", "25%", "--pin-and-rerun", "streaming", "--recurrence")
	for _, want := range []string{"DIVERGES", "MEAN KL", "streaming + pin", "streaming + random pin", "window=16 (evicted nothing", "had evicted:", "try lazy:window="} {
		if status != 0 || !strings.Contains(stdout, want) || strings.ContainsAny(stdout, "\x1b\r\a") {
			t.Fatalf("status %d; want %q and no control character in\n%s%s", status, want, stdout, stderr)
		}
	}
}

func TestABrokenBlockSpoilsOnlyItself(t *testing.T) {
	block := func(body string) string {
		return "Prose.\n\n```experiment\nmodel: " + tinyLlama + "\n" + body + "\n```\n"
	}
	good := block("max_tokens: 1\nprompt: " + strings.Repeat("ab", 40))
	status, stdout, stderr := command(good+block("promt: Hi")+good, "run", "-", "--json")
	var got struct {
		Cells []struct {
			Result *experiment.Result
			Error  string
		}
	}
	if err := json.Unmarshal([]byte(stdout), &got); err != nil || status != exitBadInput || len(got.Cells) != 3 {
		t.Fatal(status, err, stdout, stderr)
	}
	if c := got.Cells; !strings.Contains(c[1].Error, `line 12: unknown key "promt"`) || c[2].Result.Stats.PrefixTokens != 96 {
		t.Errorf("got %s", stdout)
	}
}

func TestBadInputGetsOneMessageAndStatus2(t *testing.T) {
	damaged := func(damage func(weights string) error) string {
		dir := t.TempDir()
		if err := os.CopyFS(dir, os.DirFS(tinyLlama)); err != nil {
			t.Fatal(err)
		}
		if err := damage(filepath.Join(dir, "model.safetensors")); err != nil {
			t.Fatal(err)
		}
		return dir
	}
	hi := []string{"run", "--device", "cpu", "--model", tinyLlama, "--prompt", "Hi"}
	for want, args := range map[string][]string{
		"nothing to run":      {"run"},
		"no such file":        {"run", "absent.yaml"},
		"unknown flag":        {"run", "--polcy", "h2o"},
		"unknown command":     {"rum"},
		`did you mean "lazy"`: {"policies", "lasy"},
		`did you mean "h2o"`:  append(hi, "--policy", "h20"),
		"is not possible":     append(hi, "--budget", "-3"),
		"model's context":     append(hi, "--max-tokens", "99999"),
		"model.safetensors":   append(hi, "--model", damaged(os.Remove)),
		"truncated":           append(hi, "--model", damaged(func(path string) error { return os.Truncate(path, 300000) })),
	} {
		status, stdout, stderr := command("", args...)
		if status != exitBadInput || stdout != "" || strings.Count(stderr, "kvlab: ") != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%v: status %d, %q, %q; want %q", args, status, stdout, stderr, want)
		}
	}
}

func TestTokenizeMatchesMarkers(t *testing.T) {
	if _, stdout, stderr := command("!<|im_end|>", "tokenize", "--model", tinyLlama, "--json"); stdout != `{"ids":[0,258]}`+"\n" {
		t.Error(stdout, stderr)
	}
	if _, stdout, stderr := command("", "tokenize", "--model", tinyLlama, "--json"); stdout != `{"ids":[]}`+"\n" {
		t.Error(stdout, stderr)
	}
}

func TestTheCardsInTheDocsAreCurrent(t *testing.T) {
	page, err := os.ReadFile("../../docs/cards.md")
	if _, stdout, _ := command("", "policies", "--markdown"); err != nil || string(page) != stdout {
		t.Errorf("run: kvlab policies --markdown > docs/cards.md (%v)", err)
	}
	if _, stdout, _ := command("", "policies", "deferkv"); !strings.Contains(stdout, "equations were not seen") {
		t.Error(stdout)
	}
}

func TestRunSaysHowRepliesThoughtAndEnded(t *testing.T) {
	for flags, wants := range map[string][]string{
		"--thinking-budget 2 --max-tokens 14": {"THINKING", "thinking closed at thinking_budget", "cut off at max_tokens"},
		"--thinking-budget 0 --stop k>":       {"ended at a stop string", "  </thin\n"},
		"--reply Fine. --date 2026-01-15":     {"MEAN LOSS", "  Fine.\n"},
	} {
		args := append([]string{"run", "--model", tinyLlama, "--raw", "--ignore-eos", "--prompt", "So <think>"}, strings.Fields(flags)...)
		status, stdout, stderr := command("", args...)
		for _, want := range wants {
			if status != 0 || !strings.Contains(stdout, want) {
				t.Errorf("%s: status %d; want %q in\n%s%s", flags, status, want, stdout, stderr)
			}
		}
	}
	if got := laneNotes(experiment.LaneResult{LoopAt: new(7)}); got != " (loops from step 7)" {
		t.Errorf("a loop is noted as %q", got)
	}
}
