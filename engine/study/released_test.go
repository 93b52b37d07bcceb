package study

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"kvlab/engine/certify"
	"kvlab/engine/experiment"
)

// The first release wrote the log, the results and the certificate in testdata/released.

func released(t *testing.T, name string) string {
	data, err := os.ReadFile(filepath.Join("testdata/released", name))
	must(t, err)
	return string(data)
}

func TestAReleasedFolderReportsAndResumes(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"log.jsonl", "items.jsonl"} {
		f.write(name, released(t, name))
	}
	folder, err := OpenFolder(f.dir)
	must(t, err)
	defer folder.Close()
	f.store = folder
	study := released(t, "study.yaml")
	before, err := certify.Parse([]byte(released(t, "certificate.json")))
	must(t, err)

	r, err := f.open(study).Report(t.Context(), folder)
	must(t, err)
	after, err := certify.Parse(r.Certificate)
	must(t, err)
	if r.ID != before.Study || r.Exploratory || after.DataDigest != before.DataDigest || digest(after.Policy, after.Calibration.Candidates) != digest(before.Policy, before.Calibration.Candidates) {
		t.Errorf("the certificate was %+v, and is %+v with %+v", before, after, after.Calibration)
	}

	if f.model.Numerics() != r.Engine.Numerics {
		t.Skipf("the folder was computed with %s, so it cannot resume with %s", r.Engine.Numerics, f.model.Numerics())
	}
	var lanes atomic.Int64
	f.run(strings.Replace(study, "[64, 4]", "[64, 32, 4]", 1), f.counting(&lanes))
	if lanes.Load() != 24 {
		t.Errorf("one more arm on 24 items ran %d lanes", lanes.Load())
	}
}

func TestReleasedResultsCertifyAndAreNotGuessedAt(t *testing.T) {
	scores, err := certify.ReadScores(strings.NewReader(released(t, "results.csv")))
	must(t, err)
	limits := certify.Limits{Risk: 0.4, Confidence: 0.95, Tolerance: 0.1}
	result, err := scores.Calibrate(limits)
	must(t, err)
	contains(t, strings.Join(scores.Caveats(limits), " "), "do not say which items could show harm")
	for policy, want := range map[string]string{"": "h2o 64, ran", "h2o": "give the budget that it had", "h2o:budget=64": "h2o budget=64"} {
		named, _ := experiment.ParsePolicy(policy)
		c, err := scores.Certificate(result, "m", named)
		if err != nil {
			contains(t, err.Error(), want, "--policy")
		} else if c.Policy.Label() != want {
			t.Errorf("--policy %q certifies %s", policy, c.Policy.Label())
		}
	}
}

func TestAReleasedCertificateKnowsItsSettings(t *testing.T) {
	entry := experiment.Policy{Name: "certificate"}.With("certificate", "certificate.json")
	for maxTokens, want := range map[int]string{0: "(certified)", 4: "(certified)", 1024: "(max_tokens is 1024, calibrated at 4)"} {
		spec, err := certify.Apply(experiment.Spec{MaxTokens: maxTokens, Policies: []experiment.Policy{entry}},
			func(name string) ([]byte, error) { return []byte(released(t, name)), nil })
		must(t, err)
		contains(t, spec.Policies[0].Label(), "h2o budget=64 "+want)
	}
}
