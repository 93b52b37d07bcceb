package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/internal/packed"
)

func TestWeightsAreAskedForByKeyOrFlagAndNamed(t *testing.T) {
	run := func(key string, flags ...string) (r experiment.Result) {
		spec := "{model: " + tinyLlama + ", raw: true, prompt: abcdefgh, max_tokens: 4, ignore_eos: true, policies: [full]" + key + "}"
		status, stdout, stderr := command(spec, append([]string{"run", "-", "--json", "--device", "cpu"}, flags...)...)
		if err := json.Unmarshal([]byte(stdout), &r); status != 0 || err != nil {
			t.Fatalf("status %d: %s", status, stderr)
		}
		return r
	}
	own, byKey, byFlag := run(""), run(", weights: q8"), run("", "--weights", "Q8")
	if own.Weights != "" || byKey.Weights != "q8" || byFlag.Weights != "q8" {
		t.Errorf("the results name the weights %q, %q and %q", own.Weights, byKey.Weights, byFlag.Weights)
	}
	if got := byKey.Lanes[0].Logprobs; !slices.Equal(got, byFlag.Lanes[0].Logprobs) || slices.Equal(got, own.Lanes[0].Logprobs) {
		t.Errorf("the key gives %v, the flag %v, and neither %v", got, byFlag.Lanes[0].Logprobs, own.Lanes[0].Logprobs)
	}
	if status, _, stderr := command("", "run", "--prompt", "a", "--weights", "q4"); status != 2 || !strings.Contains(stderr, "give q8") {
		t.Errorf("--weights q4 gave status %d: %s", status, stderr)
	}
}

func TestCacheListsAndClearsOnlyItsOwnFiles(t *testing.T) {
	t.Setenv(packed.Variable, t.TempDir())
	folder, notes := t.TempDir(), filepath.Join(packed.Dir(), "notes.txt")
	if err := os.WriteFile(notes, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	packed.Save(packed.Key{Folder: folder, Layout: "neon"}, make([]byte, 1<<20), 1)
	for _, step := range []struct{ args, want string }{
		{"cache", folder}, {"cache --json", `"layout":"neon"`}, {"cache --clear", "Removed 1.0 MiB"}, {"cache --json", "[]"},
	} {
		if status, stdout, stderr := command("", strings.Fields(step.args)...); status != 0 || !strings.Contains(stdout, step.want) {
			t.Errorf("%s: status %d and %q %q, want %q", step.args, status, stdout, stderr, step.want)
		}
	}
	if _, err := os.Stat(notes); err != nil {
		t.Error(err)
	}
}
