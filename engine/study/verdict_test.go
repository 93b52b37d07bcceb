package study

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"kvlab/engine/certify"
	"kvlab/engine/study/report"
)

const ladder = "policies: [h2o]\nbudgets: [80%, 60%, 40%, 20%]\nsplit: {calibration: 1}\n"

// harming makes each lane wrong on so many items.
func harming(harms map[string]int) func(int, string, *output) {
	return func(item int, lane string, o *output) {
		if item < harms[strings.TrimPrefix(lane, "h2o budget=")] {
			o.Replies = says("no")
		}
	}
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		name, study string
		items       int
		script      func(int, string, *output)
		arm, text   string
	}{
		{"the walk stops at its first failure", "", 200, harming(map[string]int{"80%": 1, "60%": 4, "40%": 6, "20%": 3}), "h2o 60%", "by 40.0%"},
		{"harmful", "", 200, harming(map[string]int{"80%": 30}), "full", "shown harmful"},
		{"undecided", "", 200, harming(map[string]int{"80%": 8}), "full", "too few to tell"},
		{"too few for anything", "", 58, harming(nil), "full", "takes at least 59"},
		{"safe, and improves nothing", "improve: peak_bytes", 60, harming(nil), "full", "does not cut peak cache bytes by 5%"},
		{"improves too little", "improve_by: 0.9", 60, harming(nil), "full", "does not cut mean cache bytes by 90%"},
		{"over the memory limit", "limits: {peak_bytes: 999}", 60, harming(nil), "full", "peak of 1000 B is over the limit"},
		{"too slow", "limits: {first_token_seconds: 1e-9}\nlatency_items: 1", 60, harming(nil), "full", "its first token"},
		{"fast enough", "limits: {first_token_seconds: 600}\nlatency_items: 1", 60, harming(nil), "h2o 20%", "ship h2o 20%"},
		{"a baseline that fails", "", 60, func(_ int, _ string, o *output) { o.Replies = says("no") }, "full", "any arm would pass"},
		{"hindsight", "", 60, func(_ int, _ string, o *output) { o.Hindsight = true }, "full", "reads the future"},
		{"real bytes decide", "", 60, func(_ int, lane string, o *output) {
			if lane == "h2o budget=20%" {
				o.MeanBytes = 500
			}
		}, "h2o 40%", "by 60.0%"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t)
			f.items(c.items, "yes")
			r := f.run(ladder+c.study, scripted(c.script))
			if r.Verdict.Arm != c.arm || r.Verdict.Ship != (c.arm != "full") || !strings.Contains(r.Verdict.Text, c.text) {
				t.Errorf("got %+v", r.Verdict)
			}
			certificate, err := certify.Parse(r.Certificate)
			must(t, err)
			if got := strings.Replace(certificate.Policy.Label(), "budget=", "", 1); got != c.arm || certificate.Study != r.ID {
				t.Errorf("the certificate is for %s, of study %s", got, certificate.Study)
			}
		})
	}
}

func TestAgreementOnNothingCertifiesNothing(t *testing.T) {
	for reply, ship := range map[string]bool{"Good day.": false, `{"done": true}`: true} {
		f := newFixture(t)
		f.items(60, "")
		r := f.run(ladder+"noise: none\nrepeats: 2", scripted(func(_ int, _ string, o *output) { o.Replies = says(reply) }))
		if r.Verdict.Ship != ship || (warning(r, "nothing_to_agree") == "") != ship {
			t.Errorf("%s: %+v, with %v", reply, r.Verdict, r.Warnings)
		}
		if ship {
			contains(t, string(r.Certificate), "its mean over 2 runs", "not quality")
		}
	}
}

func TestAnArmThatLeavesRequestsOutIsNotFaster(t *testing.T) {
	full := report.Arm{Replay: &report.Replay{Completed: 8, PerSecond: 1}}
	for completed, want := range map[int]bool{8: true, 7: false} {
		if _, ok := findMetric("throughput").ratio(report.Arm{Replay: &report.Replay{Completed: completed, PerSecond: 4}}, full); ok != want {
			t.Errorf("with %d completed, the ratio counts: %t", completed, ok)
		}
	}
}

func TestOnlyCalibrationItemsCertify(t *testing.T) {
	f := newFixture(t)
	f.items(200, "yes")
	const study = "policies: [h2o]\nbudgets: [50%, 25%]"
	split, spoiled := *f.open(study).spec.Split, 0
	r := f.run(study, func() Options {
		o := scripted(func(item int, lane string, o *output) {
			calibration := split.of(strconv.Itoa(item)) == splitCalibration
			if lane == "h2o budget=50%" && !calibration || lane == "h2o budget=25%" && calibration && spoiled < 5 {
				o.Replies = says("no")
				if calibration {
					spoiled++
				}
			}
		})
		o.Parallel = 1
		return o
	}())
	if a := r.Arms[1]; a.Rung.Harms != 0 || a.TestHarms != r.Splits.Test || a.Harmed != r.Splits.Test+r.Splits.Tuning {
		t.Errorf("rung %+v, %d test harms, splits %v", a.Rung, a.TestHarms, r.Splits)
	}
	contains(t, text(t, r), "Certified pick: h2o 50%, which harmed 100.0% of the test items", "for the risk: h2o 25%, which harmed 0.0%")
}

func TestChangesAfterALookAreExploratory(t *testing.T) {
	const study = "policies: [h2o]\nbudgets: [50%]\n"
	for _, c := range []struct {
		name, first, second string
		items               int
		code                string
	}{
		{"the same study", study, study + "price: 0\nname: Renamed", 100, ""},
		{"tuning first", "policies: [tova]\nbudgets: [10%]\nonly: [tuning]", study, 100, ""},
		{"other candidates", "policies: [tova]\nbudgets: [50%]", study, 100, "calibration_reused"},
		{"more items", study, study, 120, "items_added"},
		{"longer outputs", study, study + "max_tokens: 7", 100, "items_added"},
		{"looser limits", study, study + "limits: {risk: 0.1}", 100, "limits_changed"},
		{"tuning items made calibration items", study + "only: [tuning]", study + "split: {calibration: 1}", 100, "items_added"},
	} {
		f := newFixture(t)
		f.items(100, "yes")
		f.run(c.first, allRight)
		f.items(c.items, "yes")
		for range 2 { // looking again does not wash the mark off
			r := f.run(c.second, allRight)
			certificate, err := certify.Parse(r.Certificate)
			must(t, err)
			if want := c.code != ""; r.Exploratory != want || certificate.Exploratory != want || want && warning(r, c.code) == "" {
				t.Errorf("%s: exploratory is %t, with %v", c.name, r.Exploratory, r.Warnings)
			}
		}
	}
}

func TestACertificateIsAnArm(t *testing.T) {
	f := newFixture(t)
	f.items(60, "yes")
	f.write("certificate.json", string(f.run(ladder, allRight).Certificate))
	r := f.run("policies: [{certificate: certificate.json}]", allRight)
	if got := r.Arms[1].Policy.Label(); got != "h2o budget=20%" {
		t.Errorf("the arm is %s", got)
	}
}

func TestTheFrontierAndTheHeatMap(t *testing.T) {
	f := newFixture(t)
	f.items(10, "yes")
	r := f.run(ladder, scripted(harming(map[string]int{"60%": 5, "40%": 2, "20%": 9})))
	var frontier []bool
	for _, a := range r.Arms {
		frontier = append(frontier, a.Frontier)
	}
	if want := []bool{false, true, false, true, true}; !slices.Equal(frontier, want) {
		t.Errorf("the frontier is %v", frontier)
	}
	r = f.run("tasks: [{kind: needle, length: [260, 300], depth: [0, 100], items: 8, scorer: agreement_text}]\n"+
		"policies: [streaming]\nbudgets: [8]\nnoise: none\nrecurrence: true\nshadow: true", Options{})
	heat := r.Tasks[0].Heat
	if len(heat) != 4 || heat[1].Length != 260 || heat[1].Depth != 0.8 || heat[1].Items != 2 || heat[1].Scores[0] != 1 || heat[1].Scores[1] == 1 {
		t.Errorf("the heat map is %+v", heat)
	}
	if c, s := r.Tasks[0].Recurrence, r.Arms[1].Shadow; c.HeavyShare.Mean <= 0 || c.HeavyShare.Mean > 1 || s.KL <= 0 || s.Lost > 1 {
		t.Errorf("recurrence %+v, shadow %+v", c, s)
	}
}

func TestOtherPeoplesTextStaysText(t *testing.T) {
	f := newFixture(t)
	const script = "<script>alert(1)</script>"
	f.write("items.jsonl", `{"id": "`+script+`", "prompt": "0 `+script+`", "answer": "yes"}`)
	study := "name: " + script + "\ntasks: [{file: items.jsonl, name: '=" + script + "'}]\npolicies: [{name: h2o, label: \"\\e[2J" + script + "\"}]\nbudgets: [50%]"
	r := f.run(study, scripted(func(_ int, lane string, o *output) {
		if lane != "full" {
			o.Replies = says("</pre>\x1b[2J" + script)
		}
	}))
	data, err := json.Marshal(r)
	must(t, err)
	var stored report.Report
	must(t, json.Unmarshal(data, &stored))
	var page, again, results strings.Builder
	must(t, errors.Join(r.WriteHTML(&page), stored.WriteHTML(&again), f.open(study).WriteResults(t.Context(), &results, f.store, r)))
	contains(t, page.String(), "&lt;/pre&gt;", "&lt;script&gt;alert(1)")
	for what, bad := range map[string]bool{
		"the page has a script or a source":   regexp.MustCompile(`<script|src=|url\(|ZgotmplZ|NaN`).MatchString(page.String()),
		"the page changes on its way as JSON": page.String() != again.String(),
		"the terminal gets an escape":         strings.Contains(text(t, r), "\x1b"),
		"a cell is a formula":                 regexp.MustCompile(`(?m)(^|,)"?=`).MatchString(results.String()),
	} {
		if bad {
			t.Error(what)
		}
	}
}
