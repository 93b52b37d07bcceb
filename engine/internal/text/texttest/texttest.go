// Package texttest has what the tests of tokenizers and of chat templates share.
// Its paths are relative to a folder of engine/internal.
package texttest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/engine/internal/hub"
)

// Small is the folder of one of the small tokenizers.
func Small(name string) string { return filepath.Join("../text/testdata", name) }

// Cached is the folder of a model's tokenizer. It skips the test if that is not in the cache.
func Cached(t testing.TB, model string) string {
	t.Setenv("HF_HUB_OFFLINE", "1")
	dir, err := hub.Resolve(t.Context(), model, false, nil)
	if err != nil {
		t.Skipf("%s is not in the cache; kvlab tokenize --model %[1]s fetches its tokenizer", model)
	}
	return dir
}

// Each runs a test with each tokenizer's folder and the folder of its expectations.
// KVLAB_TEST_TOKENIZERS may list more: folders with a tokenizer and what
// scripts/expect/text.py wrote for it.
func Each(t *testing.T, test func(t *testing.T, dir, expected string)) {
	dirs := []string{Small("chatml"), Small("headers"), Small("prepended"), Small("metaspace"), Small("unprefixed")}
	for _, dir := range append(dirs, filepath.SplitList(os.Getenv("KVLAB_TEST_TOKENIZERS"))...) {
		t.Run(filepath.Base(dir), func(t *testing.T) { test(t, dir, dir) })
	}
	t.Run("smollm2", func(t *testing.T) { test(t, Cached(t, experiment.DefaultModel), "../../../testdata/smollm2") })
	t.Run("smollm3", func(t *testing.T) { test(t, Cached(t, "HuggingFaceTB/SmolLM3-3B"), "../../../testdata/smollm3") })
}

// Cases reads a file of JSON Lines.
func Cases[T any](t testing.TB, dir, name string) (cases []T) {
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil || len(data) == 0 {
		t.Fatalf("no cases in %s: %v", name, err)
	}
	for line := range strings.Lines(string(data)) {
		var c T
		if err := json.Unmarshal([]byte(line), &c); err != nil {
			t.Fatal(err)
		}
		cases = append(cases, c)
	}
	return cases
}

// CheckOffsets fails unless there is one range of the text for each token, in order.
func CheckOffsets(t *testing.T, text string, ids []int32, offsets [][2]int) {
	t.Helper()
	if len(offsets) != len(ids) {
		t.Fatalf("%q has %d ids and %d offsets", text, len(ids), len(offsets))
	}
	var last [2]int
	for _, o := range offsets {
		if o[0] < last[0] || o[1] < last[1] || o[0] > o[1] || o[1] > len(text) {
			t.Fatalf("the offsets of %+q are out of order: %v", text, offsets)
		}
		last = o
	}
}

// Folder writes files into a temporary folder.
func Folder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// WantStrings compares two lists.
func WantStrings(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}

// WantInvalid expects an input error that holds part.
func WantInvalid(t *testing.T, err error, part string) {
	t.Helper()
	if !experiment.IsInvalid(err) || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an input error with %q", err, part)
	}
}
