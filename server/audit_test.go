package server

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kvlab/engine"
	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/internal/testcert"
	"kvlab/server/protocol"
)

// harsh keeps all of a short request, and ruins a long one.
const harsh = "random:budget=20"

// digitsPrompt makes any digit in the tiny model's reply a fact that agreement looks for.
const digitsPrompt = "The digits are 0 1 2 3 4 5 6 7 8 9, and the code is 4711."

func serving(certificate string) Options {
	return Options{Serve: map[string]string{"support": certificate}, Audit: 1}
}

// ask sends a request to the served name, and waits for its audit.
func (l *lab) ask(prompt string, i int, more string) reply {
	r := l.complete(`"model": "support", "prompt": "%d %s" %s`, i, prompt, more)
	eventually(l.t, "the audit ends", func() bool { audits, _ := l.server.auditing.state(); return audits == 0 })
	return r
}

func (l *lab) servedState() protocol.Served {
	return call[[]protocol.Served](l, protocol.RouteServed, nil)[0]
}

func (l *lab) driveToFallback() {
	l.t.Helper()
	for i := 0; l.servedState().State != protocol.ServedFallback; i++ {
		if r := l.ask(digitsPrompt, i, ""); !r.Ran.Certified || i > 200 {
			l.t.Fatalf("request %d gave %+v, in the state %+v", i, r, l.servedState())
		}
	}
}

func TestACertificateSuppliesItsSettingsAndCoversNoOthers(t *testing.T) {
	l := newLab(t, serving(testcert.Write(t, tinyModel, harsh)))
	const spec = `{prompt: "0 %s", raw: true, max_tokens: %d, ignore_eos: true, policies: [%q]}`
	for _, same := range []string{"", `, "max_tokens": 12, "temperature": 0, "top_p": 1, "stop": []`} {
		if r := l.ask(gatePrompt, 0, same); !r.Ran.Certified || r.Choices[0].Text != directLane(t, spec, gatePrompt, 12, harsh).Text {
			t.Errorf("the certificate's own settings give %+v", r)
		}
	}
	r := l.ask(gatePrompt, 0, `, "max_tokens": 30`)
	if r.Ran.Certified || !strings.Contains(r.Ran.Fallback, "max_tokens is 30, calibrated at 12") || r.Usage.SavedBytes != 0 ||
		r.Choices[0].Text != directLane(t, spec, gatePrompt, 30, "full").Text {
		t.Errorf("another max_tokens gives %+v", r)
	}
	if r := l.ask(gatePrompt, 0, `, "temperature": 1`); r.Ran.Policy != "full" || l.servedState().Audited != 2 {
		t.Errorf("another temperature ran %+v, and %d were audited", r.Ran, l.servedState().Audited)
	}
}

func TestDriftMakesANameFallBackUntilItIsCleared(t *testing.T) {
	l := newLab(t, serving(testcert.Write(t, tinyModel, harsh)))
	for i := range 20 {
		l.ask("Hi", i, "")
	}
	if s := l.servedState(); s.State != protocol.ServedAudited || s.Audited != 20 || s.Disagreed != 0 {
		t.Fatalf("traffic that fits the budget leaves %+v", s)
	}
	l.driveToFallback()
	if !strings.Contains(l.log.text(), "falls back to the full cache") || strings.Contains(l.log.text(), "is 4711") {
		t.Errorf("the log has %s", l.log.text())
	}
	_, err := os.Stat(filepath.Join(l.server.options.Data, "audited"))
	if runs := call[[]protocol.Summary](l, protocol.RouteRuns, nil); err == nil || len(runs) > 0 {
		t.Errorf("text was stored unasked: %v, %v", runs, err)
	}

	l.server.options.Audit = 0 // turning the audit off clears nothing
	l = l.restart()
	_, metrics := l.get("metrics")
	r := l.ask(gatePrompt, 0, "")
	if r.Ran.Policy != "full" || r.Ran.Certified || !strings.Contains(r.Ran.Fallback, "until the operator clears") ||
		!strings.Contains(metrics, `kvlab_served_fallback{name="support"} 1`) || !strings.Contains(l.log.text(), "runs the full cache") {
		t.Errorf("after a restart it ran %+v", r.Ran)
	}
	must(0, l.try(protocol.RouteClearFallback, nil, "support"))(t)
	if r := l.ask(gatePrompt, 0, ""); !r.Ran.Certified || l.servedState().State != protocol.ServedCertified {
		t.Errorf("after clearing it ran %+v", r.Ran)
	}
}

func TestOnlyItsShareIsAudited(t *testing.T) {
	o := serving(testcert.Write(t, tinyModel, harsh))
	o.Audit = 0.25
	l := newLab(t, o)
	for range 4 {
		l.complete(`"model": "support", "prompt": ["Hi"%s]`, strings.Repeat(`, "Hi"`, 49))
	}
	l.ask("Hi", 0, `, "max_tokens": 1`)
	// Six standard deviations either way.
	if audited := l.servedState().Audited; audited < 13 || audited > 87 {
		t.Errorf("%d of 200 were audited", audited)
	}
}

func TestKeptRequestsAreTheNextStudysTask(t *testing.T) {
	o := serving(testcert.Write(t, tinyModel, harsh))
	o.Data, o.KeepAudited = t.TempDir(), true
	o.Folders = []string{o.Data}
	l := newLab(t, o)
	served, asked := l.ask("Hi", 0, ""), 1
	for ; l.servedState().Disagreed == 0 && asked < 50; asked++ {
		served = l.ask(digitsPrompt, asked, "")
	}

	links := l.servedState().Disagreements
	if len(links) != 1 {
		t.Fatalf("the disagreements are %v", links)
	}
	lanes := must(l.do(protocol.Request{Type: protocol.TypeFollow, Experiment: links[0].ID}))(t).Result.Lanes
	if len(lanes) != 2 || lanes[0].Policy != "full" || lanes[1].Text != served.Choices[0].Text || lanes[1].Diagnosis == nil {
		t.Errorf("the disagreement has the lanes %+v", lanes)
	}
	const study = `{"tasks": [{"file": "audited/support.prompts.jsonl", "raw": true}], "policies": ["h2o"], "budgets": [8], "max_tokens": 4}`
	if estimate := must(l.do(protocol.Request{Type: protocol.TypeStudy, Study: []byte(study), DryRun: true}))(t).Report; !strings.Contains(string(estimate), fmt.Sprintf(`"items":%d,`, asked)) {
		t.Errorf("a study of the kept requests: %s", estimate)
	}
}

func TestWhatCannotBeServedIsRefusedAtTheStart(t *testing.T) {
	unbounded := testcert.Write(t, tinyModel, harsh, func(c *certify.Certificate) { c.Disagreement = nil })
	for words, o := range map[string]Options{
		"run kvlab study with a test split": serving(unbounded),
		"--audit needs a bound":             serving(harsh),
		"certificate cannot be read":        serving("absent.json"),
		`did you mean "h2o"`:                {Serve: map[string]string{"small": "h3o:budget=8"}},
		"choose another":                    {Serve: map[string]string{"a@b": "full"}},
		"nothing to audit":                  {Audit: 0.05},
		"leave out --weights":               {Serve: map[string]string{"support": unbounded}, Engine: engine.Options{Weights: "q8"}},
		"under a name of its own":           {Serve: map[string]string{"support": "certificate:certificate=" + unbounded}},
		"add --audit":                       {KeepAudited: true},
	} {
		o.Data, o.Model = t.TempDir(), tinyModel
		if _, err := New(o); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

func TestACertificateOfOtherWeightsIsRefused(t *testing.T) {
	l := newLab(t, serving(testcert.Write(t, tinyModel, harsh, func(c *certify.Certificate) { c.ModelDigest = "other" })))
	if r := l.ask("Hi", 0, ""); !strings.Contains(r.Error.Message, "other files") {
		t.Errorf("got %+v", r)
	}
}
