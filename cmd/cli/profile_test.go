package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/engine/policy"
)

func putFile(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

var profileSample = strings.Repeat("The gate's code is 259.\nNobody wrote it down. ", 4)

// writePolicyFiles writes heads.json and weights.yaml for the tiny model, and returns policies that name them.
func writePolicyFiles(t *testing.T, dir string) []string {
	t.Helper()
	path := filepath.Join(dir, "heads.json")
	studyCLI(t, 0, "profile", putFile(t, dir, "sample.txt", profileSample), "--model", studyModel, "--out", path, "--device=cpu", "--threads=1")
	data, _ := os.ReadFile(path)
	profile, err := policy.ParseProfile(data)
	if err != nil {
		t.Fatal(err)
	}
	putFile(t, dir, "weights.yaml", fmt.Sprintf("digest: %q\nweights: [3, 1]\n", profile.Digest))
	return []string{"{name: h2o, allocation: {profile: heads.json}}", "{name: h2o, allocation: {file: weights.yaml}}", "{name: triattention, profile: heads.json}"}
}

func TestProfileReadsTextAsItIsSavedAndGuardsOtherFiles(t *testing.T) {
	dir := t.TempDir()
	writePolicyFiles(t, dir)
	out := filepath.Join(dir, "heads.json")
	want, _ := os.ReadFile(out)
	saved := putFile(t, dir, "saved.txt", "\ufeff"+strings.ReplaceAll(profileSample, "\n", "\r\n"))
	profile := func(status int, args ...string) string {
		_, stderr := studyCLI(t, status, append([]string{"profile", "--model", studyModel, "--device=cpu", "--threads=1"}, args...)...)
		return stderr
	}
	profile(0, saved, "--out", out)
	if got, _ := os.ReadFile(out); string(got) != string(want) {
		t.Error("a BOM and CRLF change the profile")
	}
	for want, args := range map[string][]string{
		"give --out":       {saved},
		"is not a profile": {saved, "--out", saved},
		"no folder":        {saved, "--out", filepath.Join(dir, "absent", "p.json")},
		"a longer text":    {putFile(t, dir, "short.txt", "Hi"), "--out", out},
		"from 128":         {saved, "--out", out, "--length", "5"},
	} {
		if stderr := profile(2, args...); !strings.Contains(stderr, want) {
			t.Errorf("%v: got %s, want %q", args, stderr, want)
		}
	}
}
