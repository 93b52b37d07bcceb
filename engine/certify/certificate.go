package certify

import (
	"encoding/json"
	"fmt"
	"slices"

	"kvlab/engine/experiment"
)

// Version is the version of the certificate format.
const Version = 1

const method = "Learn-then-Test: exact binomial tests down each ladder to its first failure, " +
	"with the error probability split equally between ladders"

var notPromised = []string{
	"It says nothing about any single request: some will be harmed.",
	"It says nothing about one task inside the mixture, or about requests unlike the calibration items.",
	"It does not carry over to another model, other decoding settings or another implementation of the policy.",
	"It bounds how often a score falls, not how far, and sees only what the scorer sees.",
	"It does not say that the full cache's answers are good.",
	"It holds only if the items or their groups are independent, and the limits and ladders were fixed before their scores were seen.",
}

// Certificate records a calibration and the policy that it chose. It is not signed:
// it is as trustworthy as the place where it is kept.
type Certificate struct {
	Version int    `json:"version"`
	Model   string `json:"model"`
	// ModelDigest identifies the model's files, where they are known.
	ModelDigest string `json:"model_digest,omitempty"`
	// Policy is what Apply runs, with its budget: full if nothing was certified.
	Policy      experiment.Policy `json:"policy"`
	Promise     string            `json:"promise"`
	NotPromised []string          `json:"not_promised"`
	Method      string            `json:"method"`
	// DataDigest identifies the calibration items, or their scores if another tool ran them.
	DataDigest string   `json:"data_digest"`
	Study      string   `json:"study,omitempty"`
	Tasks      []string `json:"tasks,omitempty"`
	// Settings are the decoding settings of the calibration.
	Settings map[string]any `json:"settings,omitempty"`
	// OtherSettings has, for a setting in which the items differed, the other values that they had.
	OtherSettings map[string][]any `json:"other_settings,omitempty"`
	// Exploratory says that items or ladders changed after a look, which voids the promise.
	Exploratory bool `json:"exploratory,omitempty"`
	// Test is what the policy did to items that took no part in the choice.
	Test *Observed `json:"test,omitempty"`
	// Disagreement is nil unless a study with test items made the certificate.
	Disagreement *Disagreement `json:"disagreement,omitempty"`
	Calibration  *Result       `json:"calibration"`
}

// Observed counts the harmed among some trials.
type Observed struct {
	Items int `json:"items"`
	Harms int `json:"harms"`
}

// NewCertificate records a result. The policy is the one that r.Certified stands for.
func NewCertificate(r *Result, model string, policy experiment.Policy, dataDigest string) *Certificate {
	if r.Certified.IsFull() {
		policy = experiment.Policy{Name: Baseline}
	}
	return &Certificate{
		Version: Version, Model: model, Policy: policy, Promise: r.promise(), NotPromised: slices.Clone(notPromised),
		Method: method, DataDigest: dataDigest, Calibration: r,
	}
}

func (r *Result) promise() string {
	switch {
	case r.Certified.IsFull() && r.Reason != "":
		return "The verdict is to keep the full cache: " + r.Reason + "."
	case r.Certified.IsFull():
		return "Nothing was certified: keep the full cache."
	}
	harmed := fmt.Sprintf("requests like the %d calibration items score", r.Items)
	if r.Requests > 0 {
		harmed = fmt.Sprintf("conversations like the %d of the calibration (%d requests, with repeats of an input taken as one conversation) "+
			"have a request that scores", r.Items, r.Requests)
	}
	promise := fmt.Sprintf("With %.6g%% confidence, at most %.6g%% of %s more than %g below the full cache.",
		100*r.Limits.Confidence, 100*r.Limits.Risk, harmed, r.Limits.Tolerance)
	if r.SetAside.Total() > 0 {
		promise += fmt.Sprintf(" Set aside, and not covered: %s. The policy broke down on %d of them.", r.SetAside, r.candidate(r.Certified).BrokeDown)
	}
	return promise
}

// Encode writes the certificate as JSON.
func (c *Certificate) Encode() ([]byte, error) {
	data, err := json.MarshalIndent(c, "", "  ")
	return append(data, '\n'), err
}

// Parse reads a certificate in JSON or YAML.
func Parse(data []byte) (*Certificate, error) {
	var head map[string]any
	if err := experiment.Decode(data, &head); err != nil {
		return nil, err
	}
	if head["version"] == nil || head["calibration"] == nil && head["version"] == float64(Version) {
		return nil, experiment.Invalidf("this is no certificate; give a file that kvlab study or kvlab certify --out wrote")
	}
	if head["version"] != float64(Version) {
		return nil, experiment.Invalidf("the certificate has version %.20v, and this kvlab reads version %d; update kvlab", head["version"], Version)
	}
	var c Certificate
	if err := experiment.Decode(data, &c); err != nil {
		return nil, err
	}
	if c.Model == "" || c.Policy.Name == "" || c.Policy.Name == entryName || c.Calibration == nil {
		return nil, experiment.Invalidf("the certificate lacks its model or its policy; write it again")
	}
	c.recoverMaxTokens()
	return &c, nil
}
