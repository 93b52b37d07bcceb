package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/engine/tune"
)

func TestTuneResumesAndEndsWithAPolicyThatRuns(t *testing.T) {
	path := writeStudy(t, 3, `split: {tuning: 1}
max_tokens: 3
budget: 32
policy: {name: h2o, recent: [2, 16], allocation: [uniform, {profile: heads.json}]}
tune: {candidates: 4}`)
	dir, out := filepath.Dir(path), t.TempDir()
	writePolicyFiles(t, dir)
	text, _ := studyCLI(t, 0, "tune", path, "--out", out, "--device=cpu")
	log, _ := os.ReadFile(filepath.Join(out, "log.jsonl"))

	encoded, _ := studyCLI(t, 0, "tune", path, "--out", out, "--device=cpu", "--json")
	var result tune.Result
	if err := json.Unmarshal([]byte(encoded), &result); err != nil || len(result.Candidates) != 5 || len(result.Notes) > 2 || strings.Contains(text, "could not") {
		t.Errorf("%v in %s", err, encoded)
	}
	if again, _ := os.ReadFile(filepath.Join(out, "log.jsonl")); len(again) != len(log) {
		t.Error("the second run measured again")
	}
	pasted := putFile(t, dir, "pasted.yaml", "prompt: Hello\nmax_tokens: 2\n"+text[strings.LastIndex(text, "policies:"):])
	studyCLI(t, 0, "run", pasted, "--model", studyModel, "--device=cpu")
}

// BenchmarkTuneMendsASpoiltConstant fails unless the search closes 80% of the gap in KL
// between the spoilt value and the good one, on items that it never saw.
func BenchmarkTuneMendsASpoiltConstant(b *testing.B) {
	if !engine.Local(experiment.DefaultModel) {
		b.Skip("the default model is not in the cache; make test fetches it")
	}
	for b.Loop() {
		encoded, _ := studyCLI(b, 0, "tune", "../../studies/tune/spoilt.yaml", "--out", b.TempDir(), "--json")
		var r tune.Result
		if err := json.Unmarshal([]byte(encoded), &r); err != nil {
			b.Fatal(err)
		}
		gap := r.Start.KL - r.Others[0].KL
		closed := (r.Start.KL - r.Best.KL) / gap
		b.ReportMetric(100*closed, "%-of-gap")
		if gap <= 0 || closed < 0.8 {
			b.Errorf("KL is %.4f at the start, %.4f tuned (%s) and %.4f at the good value", r.Start.KL, r.Best.KL, r.Best.Label, r.Others[0].KL)
		}
	}
}
