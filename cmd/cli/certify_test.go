package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/engine/certify"
	"kvlab/engine/experiment"
)

// ladderScores has 200 items, of which the arm harms 1, 4, 8 and 40 on its way down.
func ladderScores(arm string) string {
	file := "item,arm,retention,score\n"
	for i := range 200 {
		file += fmt.Sprintf("q%d,full,1,1\n", i)
		for rung, harms := range []int{1, 4, 8, 40} {
			file += fmt.Sprintf("q%d,%s,0.%d,%t\n", i, arm, 8-2*rung, i >= harms)
		}
	}
	return file
}

func certifyCommand(t *testing.T, stdin string, args ...string) (status int, output string) {
	t.Helper()
	var out strings.Builder
	status = execute(t.Context(), append([]string{"certify"}, args...), strings.NewReader(stdin), &out, &out)
	return status, out.String()
}

func TestCertifyPrintsTheContract(t *testing.T) {
	status, out := certifyCommand(t, ladderScores("h2o"), "-", "--json")
	var got map[string]any
	if err := json.Unmarshal([]byte(out), &got); err != nil || status != 0 {
		t.Fatalf("status %d, %v: %s", status, err, out)
	}
	second := got["candidates"].([]any)[1].(map[string]any)
	summary := fmt.Sprintf("%v %v %v %v %v %.6f %v", got["items"], got["certified"],
		second["arm"], second["retention"], second["harms"], second["p_value"], second["passed"])
	if want := "200 map[arm:h2o retention:0.6] h2o 0.6 4 0.026447 true"; summary != want {
		t.Errorf("got %s, want %s", summary, want)
	}
}

func TestCertifyOutcomes(t *testing.T) {
	scores := ladderScores("h2o")
	for _, c := range []struct {
		stdin, args string
		status      int
		want        string
	}{
		{scores, "- --check", 0, "Certified:   h2o at retention 0.6\nUncertified: h2o at retention 0.4"},
		{scores, "-", 0, "new items give it an 80% chance"},
		{scores, "- --risk 0.01 --json", 0, `"certified":{"arm":"full","retention":1}`},
		{scores, "- --risk 0.01 --check", exitGateMissed, "these limits need 299"},
		{ladderScores("a\x1b[2J"), "-", 0, `a\x1b[2J at retention`},
		{scores + "q0,full,1,1\n", "-", exitBadInput, "line 1002: "},
		{scores, "- --confidence 95", exitBadInput, "such as 0.95"},
		{scores, "- --out c.json", exitBadInput, "--model"},
		{scores, "- --model m --out " + filepath.Join(t.TempDir(), "c.json"), exitBadInput, "--policy h2o:budget=64"},
		{scores, "- --model m --policy mine --out " + filepath.Join(t.TempDir(), "c.json"), exitBadInput, "no policy that kvlab can run"},
		{ladderScores("mine"), "- --model m --out " + filepath.Join(t.TempDir(), "c.json"), exitBadInput, "--policy"},
		{"", "missing.csv", exitBadInput, "missing.csv"},
		{"", t.TempDir(), exitBadInput, "directory"},
	} {
		if status, out := certifyCommand(t, c.stdin, strings.Fields(c.args)...); status != c.status || !strings.Contains(out, c.want) {
			t.Errorf("certify %s gives status %d and\n%s\nwant %d and %q", c.args, status, out, c.status, c.want)
		}
	}
}

func TestCertifyWritesACertificateThatApplies(t *testing.T) {
	path := filepath.Join(t.TempDir(), "certificate.json")
	if status, out := certifyCommand(t, ladderScores("mine"), "-", "--model", "org/m", "--policy", "streaming:sinks=2", "--out", path); status != 0 {
		t.Fatal(out)
	}
	spec, err := experiment.Parse(fmt.Appendf(nil, "{prompt: Hi, policies: [{certificate: %q}]}", path))
	if err == nil {
		spec, err = certify.Apply(spec, os.ReadFile)
	}
	if err != nil || spec.Model != "org/m" || spec.Policies[0].Label() != "streaming budget=60% sinks=2 (certified)" {
		t.Errorf("got %+v, %v", spec, err)
	}
}
