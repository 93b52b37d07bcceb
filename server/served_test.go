package server

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/engine"
	"kvlab/engine/certify"
	"kvlab/internal/testcert"
)

func TestOnlyTheOperatorsPolicyReadsAnyFileAndOnlyOnce(t *testing.T) {
	model := must(engine.Load(t.Context(), tinyModel, engine.Options{}))(t)
	defer model.Close()
	path := filepath.Join(t.TempDir(), "weights.yaml")
	must(0, os.WriteFile(path, fmt.Appendf(nil, "{digest: %q, weights: [[1, 1], [3, 3]]}", must(model.Digest())(t)), 0o600))(t)
	uneven := "h2o:budget=32,allocation={file: '" + path + "'}"
	l := newLab(t, Options{Serve: map[string]string{"uneven": uneven}})
	const request = `"model": %q, "prompt": %q`
	if r := l.complete(request, "@"+uneven, gatePrompt); !strings.Contains(r.Error.Message, "--allow-folder") {
		t.Errorf("a client's file gives %+v", r)
	}
	must(0, os.Remove(path))(t)
	if r := l.complete(request, "uneven", gatePrompt); r.Ran.Budget != 32 {
		t.Errorf("the operator's file gives %+v", r)
	}
}

func TestACertificateBringsItsOwnWeights(t *testing.T) {
	rounded := testcert.Write(t, tinyModel, harsh, func(c *certify.Certificate) { c.Settings["weights"] = "q8" })
	logprob := func(o Options) float32 {
		r := newLab(t, o).ask(gatePrompt, 0, `, "logprobs": 0`)
		if !r.Ran.Certified {
			t.Fatalf("got %+v", r)
		}
		return *r.Choices[0].Logprobs.Logprobs[0]
	}
	byFlag := serving(rounded)
	byFlag.Engine.Weights = "q8"
	if got := logprob(serving(rounded)); got != logprob(byFlag) || got == logprob(serving(testcert.Write(t, tinyModel, harsh))) {
		t.Error("a certificate of 8-bit weights ran on others")
	}
}

func TestAShareInAChainNeedsMaxTokens(t *testing.T) {
	r := newLab(t, Options{}).complete(`"model": "@snapkv+h2o:snapkv.budget=50%%,h2o.budget=32", "prompt": %q`, gatePrompt)
	if r.Error.Param != "max_tokens" {
		t.Errorf("got %+v", r)
	}
}

func TestEchoScoresUnderChunksAsUnderSteps(t *testing.T) {
	l := newLab(t, Options{})
	last := func(policy string) float64 {
		r := l.complete(`"model": "@%s", "prompt": %q, "echo": true, "logprobs": 0, "max_tokens": 0`, policy, gatePrompt)
		if len(r.Choices) == 0 {
			t.Fatalf("%s gives %+v", policy, r)
		}
		return float64(*r.Choices[0].Logprobs.Logprobs[len(gatePrompt)-1])
	}
	if got := last("h2o:budget=16,when=chunk"); got != last("h2o:budget=16") || math.Abs(got-last("full")) < 0.01 {
		t.Errorf("the last token scores %g", got)
	}
}
