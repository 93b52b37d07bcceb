// Package testcert writes certificates for tests of serving, with no study behind them.
// The product does not import it.
package testcert

import (
	"os"
	"path/filepath"
	"testing"

	"kvlab/engine/certify"
	"kvlab/engine/experiment"
)

// Write saves a certificate for a policy, calibrated greedily at 12 tokens with a bound
// of 5% on disagreement, and returns its path. Each change is applied first.
func Write(t testing.TB, model, policy string, changes ...func(*certify.Certificate)) string {
	t.Helper()
	parsed, err := experiment.ParsePolicy(policy)
	if err != nil {
		t.Fatal(err)
	}
	calibration := &certify.Result{Items: 200, Limits: certify.Limits{Risk: 0.05, Confidence: 0.95, Tolerance: 0.1}}
	calibration.Certified.Arm, calibration.Certified.Retention = parsed.Name, 0.5
	c := certify.NewCertificate(calibration, model, parsed, "none")
	c.Settings = map[string]any{"max_tokens": 12, "temperature": 0, "ignore_eos": true}
	c.Disagreement = &certify.Disagreement{Items: 59, Tolerance: 0.1, Confidence: 0.95, UpperLimit: 0.05}
	for _, change := range changes {
		change(c)
	}
	data, err := c.Encode()
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "certificate.json")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
