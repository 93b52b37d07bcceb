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
	"kvlab/server/client"
)

func TestPolicyFilesObeyAllowFolder(t *testing.T) {
	allowed, outside := t.TempDir(), t.TempDir()
	policies := writePolicyFiles(t, allowed)
	writePolicyFiles(t, outside)
	t.Setenv("KVLAB_TOKEN", "")
	conn, err := client.Client{URL: serveCommand(t, "--data", t.TempDir(), "--model", studyModel, "--allow-folder", allowed)}.Dial(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	run := func(policy string) error {
		spec, err := experiment.Parse([]byte("{prompt: Hello there, max_tokens: 2, budget: 24, policies: [" + policy + "]}"))
		if err == nil {
			_, _, err = conn.Run(t.Context(), spec, nil)
		}
		return err
	}
	elsewhere := strings.NewReplacer("heads.json", filepath.Join(outside, "heads.json"), "weights.yaml", filepath.Join(outside, "weights.yaml"))
	for _, p := range policies {
		if err := run(p); err != nil {
			t.Errorf("%s: %v", p, err)
		}
		if err := run(elsewhere.Replace(p)); err == nil || !strings.Contains(err.Error(), "--allow-folder") {
			t.Errorf("%s outside the folder: %v", p, err)
		}
	}
}

func TestPolicyFilesTravelToWorkers(t *testing.T) {
	t.Parallel()
	path := writeStudy(t, 3, "")
	dir, alone, out := filepath.Dir(path), t.TempDir(), t.TempDir()
	head, _ := os.ReadFile(path)
	putFile(t, dir, "s.yaml", string(head)+"max_tokens: 4\nlatency_items: 0\nbudgets: [24]\npolicies: ["+strings.Join(writePolicyFiles(t, dir), ", ")+"]")
	studyCLI(t, 0, "study", path, "--out", alone, "--threads", "1")
	if _, stderr := studyCLI(t, 2, "study", path, "--out", t.TempDir(), "--model", "../../testdata/reference/qwen2"); !strings.Contains(stderr, "another model") {
		t.Errorf("a study of another model: %s", stderr)
	}

	coordinator, join, _ := startCoordinator(t, path, out, "127.0.0.1:0", "--no-work")
	for _, name := range []string{"heads.json", "weights.yaml"} {
		if err := os.Remove(filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	studyCLI(t, 0, join...)
	coordinator.awaitExit(t, 0)
	if failedOutputs(out) > 0 || perItem(t, out) != perItem(t, alone) {
		t.Errorf("a worker without the files gives other results, with %d failures", failedOutputs(out))
	}
}

func TestPolicyFilesTravelInCertificates(t *testing.T) {
	dir := t.TempDir()
	writePolicyFiles(t, dir)
	named := "h2o:allocation={profile: " + filepath.Join(dir, "heads.json") + "}"
	keptBy := func(policy string) string {
		spec := "{prompt: The gate's code is 259 and nobody wrote it down, max_tokens: 4, policies: [" + policy + "]}"
		status, stdout, stderr := command(spec, "run", "-", "--json", "--model", studyModel, "--device=cpu")
		var result experiment.Result
		if err := json.Unmarshal([]byte(stdout), &result); status != 0 || err != nil {
			t.Fatalf("%s: %s", policy, stderr)
		}
		return result.Lanes[0].KeptDigest
	}
	want := keptBy(fmt.Sprintf("%q", named+",budget=60%"))
	if want == keptBy("'h2o:budget=60%'") {
		t.Fatal("the profile changes nothing")
	}

	byCertify := filepath.Join(dir, "certificate.json")
	if status, out := certifyCommand(t, ladderScores("mine"), "-", "--model", studyModel, "--policy", named, "--out", byCertify); status != 0 {
		t.Fatal(out)
	}
	// Limits this loose let a study certify the one arm.
	out := t.TempDir()
	studyCLI(t, 0, "study", writeStudy(t, 12, fmt.Sprintf(
		"max_tokens: 2\nlatency_items: 0\nnoise: none\nimprove_by: 0\nsplit: {calibration: 1}\nlimits: {risk: 0.95, tolerance: 0.999}\nbudgets: [60%%]\npolicies: [%q]", named)), "--out", out)
	if err := os.Remove(filepath.Join(dir, "heads.json")); err != nil {
		t.Fatal(err)
	}
	fromResults := filepath.Join(dir, "again.json")
	studyCLI(t, 0, "certify", filepath.Join(out, "results.csv"), "--risk", "0.95", "--tolerance", "0.999", "--out", fromResults)
	for _, path := range []string{byCertify, filepath.Join(out, "certificate.json"), fromResults} {
		data, _ := os.ReadFile(path)
		if c, err := certify.Parse(data); err != nil || c.Policy.Name != "h2o" {
			t.Fatalf("%s certifies %+v: %v", path, c, err)
		}
		if keptBy(fmt.Sprintf("{certificate: %q}", path)) != want {
			t.Errorf("%s keeps other entries than the policy that it certifies", path)
		}
	}
}
