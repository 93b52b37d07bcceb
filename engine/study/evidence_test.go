package study

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/stats"
)

const oneArm = "policies: [h2o]\nbudgets: [50%]\nsplit: {calibration: 1}\nnoise: none\n"

func (f *fixture) results(study string, r *report.Report) string {
	var results strings.Builder
	must(f, f.open(study).WriteResults(f.Context(), &results, f.store, r))
	return results.String()
}

// certifyFile does what kvlab certify --out does.
func certifyFile(t testing.TB, results string, l certify.Limits) *certify.Certificate {
	t.Helper()
	scores, err := certify.ReadScores(strings.NewReader(results))
	must(t, err)
	result, err := scores.Calibrate(l)
	must(t, err)
	c, err := scores.Certificate(result, "", experiment.Policy{})
	must(t, err)
	return c
}

// runBoth runs a study, and holds the certificate of its results file to its own.
func (f *fixture) runBoth(study string, o Options) (*report.Report, *certify.Certificate) {
	f.Helper()
	r := f.run(study, o)
	own, err := certify.Parse(r.Certificate)
	must(f, err)
	other := certifyFile(f, f.results(study, r), own.Calibration.Limits)
	if digest(own) != digest(other) {
		f.Errorf("the study certifies %+v, and its results %+v", own, other)
	}
	return r, other
}

// early makes the first items end before the schedule of any arm acts.
func early(items int, then func(item int, o *output)) Options {
	return scripted(func(item int, lane string, o *output) {
		o.Exposure = &exposure{Never: item < items}
		if lane != "full" {
			then(item, o)
		}
	})
}

func TestItemsThatCannotShowHarmAddNothing(t *testing.T) {
	unchanged := func(int, *output) {}
	for _, c := range []struct {
		name    string
		options Options
		trials  int
		want    string
	}{
		{"enough are left", early(40, unchanged), 60, "That leaves out 40 items whose answer was decided"},
		{"too few are left", early(42, unchanged), 58, "takes at least 59"},
		{"a request that fits counts", early(0, func(_ int, o *output) { o.Evicted, o.Affected = 0, false }), 100, "ship"},
		{"the answer came first, and talk after it", scripted(func(item int, _ string, o *output) {
			o.Replies, o.Exposure = says("yes, it is"), &exposure{Before: []string{"yes", "ye", "", "yes, it is"}[item%4]}
		}), 50, "setting aside 50 items"},
		{"a few break down", early(40, func(item int, o *output) { o.Loops = item < 2 }), 60, "ship"},
		{"too many break down", early(40, func(item int, o *output) { o.Loops = item < 3 }), 60, "it broke down on 3 of the 40 items set aside"},
		{"a lost score is not looked at, but counts against the arm", early(40, func(item int, o *output) {
			if item < 40 {
				o.Replies = says("no")
			}
		}), 60, "it broke down on 40"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t)
			f.items(100, "yes")
			r, certificate := f.runBoth(oneArm, c.options)
			contains(t, r.Verdict.Text, c.want)
			if got := certificate.Calibration; got.Items != c.trials || got.SetAside.DecidedEarly != 100-c.trials || got.Candidates[0].Harms != 0 {
				t.Errorf("the calibration is %+v", got)
			}
			if r.Verdict.Ship && c.trials < 100 {
				contains(t, certificate.Promise, "Set aside, and not covered: 40 items")
			}
		})
	}
}

func TestAnArmThatCannotActDoesNotShipBesideOneThatCan(t *testing.T) {
	f := newFixture(t)
	f.items(20, "")
	r, _ := f.runBoth("tasks: [{file: items.jsonl, scorer: agreement_text}]\npolicies: [knorm, truncate]\nbudgets: [2]\n"+
		"max_tokens: 1\nnoise: none\nlimits: {risk: 0.3}\nsplit: {calibration: 1}", Options{})
	if r.Calibration.Evidence.Trials != 20 || r.Arms[1].Objection != "these items cannot show its harm" {
		t.Errorf("%+v, and the verdict is %s", r.Calibration.Evidence, r.Verdict.Text)
	}
}

func TestRepliesThatBreakDownDisagree(t *testing.T) {
	const sound = "You can change your password on the settings page."
	for name, reply := range map[string]func(*output){
		"loops":      func(o *output) { o.Replies = says(strings.Repeat("To", 30)) },
		"never ends": func(o *output) { o.Replies[0].Text, o.Replies[0].CutOff = strings.Repeat(sound+" And also, ", 4), true },
	} {
		f := newFixture(t)
		f.items(64, "")
		r, c := f.runBoth(oneArm, scripted(func(_ int, lane string, o *output) {
			o.Replies = says(sound)
			if lane != "full" {
				reply(o)
			}
		}))
		if r.Verdict.Ship || r.Arms[1].Score.Mean != 0 || r.Arms[1].Rung.BrokeDown != 64 || c.Policy.Name != "full" {
			t.Errorf("%s: it scores %g, and the verdict is %s", name, r.Arms[1].Score.Mean, r.Verdict.Text)
		}
	}
}

// log writes a row for each pair of an input's number and a conversation.
func (f *fixture) log(column string, rows int, row func(i int) (input int, conversation string)) {
	var text strings.Builder
	for i := range rows {
		input, conversation := row(i)
		fmt.Fprintf(&text, `{"id": "r%d", %q: %q, "prompt": "%d is asked", "answer": "yes"}`+"\n", i, column, conversation, input)
	}
	f.write("items.jsonl", text.String())
}

func TestAConversationIsOneTrial(t *testing.T) {
	for column, task := range map[string]string{"conversation_id": "", "customer": "tasks: [{file: items.jsonl, columns: {group: customer}}]\n"} {
		f := newFixture(t)
		f.log(column, 300, func(i int) (int, string) { return i, fmt.Sprint("c", i%100) })
		// One conversation is harmed on all three of its requests, and another on one.
		harms := scripted(func(item int, lane string, o *output) {
			if lane != "full" && (item%100 == 7 || item == 208) {
				o.Replies = says("no")
			}
		})
		r, c := f.runBoth(task+oneArm+"limits: {risk: 0.1}", harms)
		if got := c.Calibration; got.Items != 100 || got.Requests != 300 || got.Candidates[0].Harms != 2 || r.Trials != 100 || r.Arms[1].Difference.Worse != 2 {
			t.Errorf("by %s the calibration is %+v", column, got)
		}
		contains(t, c.Promise+r.Verdict.Text, "of conversations like the 100", "of conversations like these")
		splits := map[string]string{}
		for it, err := range f.open(task).items() {
			must(t, err)
			if split, seen := splits[it.Group]; seen && split != it.split {
				t.Fatalf("%s is in %s and in %s", it.Group, split, it.split)
			}
			splits[it.Group] = it.split
		}
	}
}

func TestRepeatsAndChainsOfThemAreOneTrial(t *testing.T) {
	for want, row := range map[int]func(int) (int, string){
		5:  func(i int) (int, string) { return i % 5, "" },
		4:  func(i int) (int, string) { return i % 4, fmt.Sprint(i) },
		29: func(i int) (int, string) { return i % 59, fmt.Sprint(i / 2) }, // the last conversation repeats the first's opening
	} {
		f := newFixture(t)
		f.log("conversation_id", 60, row)
		r, c := f.runBoth(oneArm, allRight)
		if c.Calibration.Items != want || r.Items != 60 || r.Verdict.Ship {
			t.Errorf("%d trials, not %d: %s", c.Calibration.Items, want, r.Verdict.Text)
		}
		contains(t, warning(r, "input"), "repeat")
	}
}

func TestOneRequestPutInSeveralWaysIsOneTrial(t *testing.T) {
	f := newFixture(t)
	f.write("items.jsonl", `{"context": "The code is 7.", "question": "Which?"}
{"prompt": "The code is 7. Which?\n"}
{"messages": [{"role": "user", "content": "The code is 7. Which?"}]}
{"prompt": "The code is 8. Which?"}`)
	s := f.open("tasks: [items.jsonl, {file: items.jsonl, name: seen, question: seen}, " +
		"{kind: needle, items: 3, length: 200}, {kind: needle, items: 3, length: 200, name: shown, question: seen}]")
	if c := s.trialCounts; c.Tuning+c.Calibration+c.Test != 2+3 || s.total != 14 {
		t.Errorf("%d items are the trials %+v, want 5", s.total, c)
	}
}

func TestRowsThatContinueAChatAreOneTrial(t *testing.T) {
	f := newFixture(t)
	var log strings.Builder
	for chat := range 4 {
		messages := fmt.Sprintf(`{"role": "user", "content": "Order %d is late."}`, chat)
		for range 3 {
			fmt.Fprintf(&log, `{"messages": [%s]}`+"\n", messages)
			messages += `, {"role": "assistant", "content": "Sorry."}, {"role": "user", "content": "And now?"}`
		}
	}
	f.write("items.jsonl", log.String())
	for _, question := range []string{"seen", "hidden"} {
		s := f.open("tasks: [{file: items.jsonl, question: " + question + "}]")
		if c := s.trialCounts; c.Tuning+c.Calibration+c.Test != 4 {
			t.Errorf("with the question %s, %d items are the trials %+v, want 4", question, s.total, c)
		}
		contains(t, strings.Join(s.notes, "\n"), "The chat of 8 items continues an earlier one")
	}
}

func TestTuningItemsCertifyNothingInEitherCommand(t *testing.T) {
	f := newFixture(t)
	f.items(100, "yes")
	const study = "policies: [h2o]\nbudgets: [50%]\nsplit: {tuning: 1}"
	if c := certifyFile(t, f.results(study, f.run(study, allRight)), certify.DefaultLimits()); c.Policy.Name != "full" {
		t.Errorf("got %+v", c)
	}
}

func TestACertificateNamesTheSettingsThatDiffer(t *testing.T) {
	f := newFixture(t)
	f.items(60, "yes")
	const study = "policies: [tova]\nbudgets: [75%]\nsplit: {calibration: 1}\nmax_tokens: 16\nstop: [END]\nthinking_budget: 0\ndate: 2026-01-15"
	r, _ := f.runBoth(study, allRight)
	const same = "stop: [END], thinking_budget: 0, date: 2026-01-15"
	for settings, want := range map[string]string{
		same:                           "certified",
		same + ", top_k: 5, seed: 3":   "certified",
		same + ", max_tokens: 1024":    "max_tokens is 1024, calibrated at 16",
		same + ", temperature: 1":      "temperature is 1, calibrated at 0",
		same + ", weights: q8":         "weights is q8, calibrated at the checkpoint's",
		same + ", template: {mood: 1}": `template is {"mood":1}, calibrated at none`,
		"date: 2026-01-15":             `stop is none, calibrated at ["END"]; thinking_budget is none, calibrated at 0`,
	} {
		spec, err := experiment.Parse([]byte("{prompt: Hi, policies: [{certificate: c}], " + settings + "}"))
		must(t, err)
		spec, err = certify.Apply(spec, func(string) ([]byte, error) { return r.Certificate, nil })
		must(t, err)
		if got := spec.Policies[0].Label(); got != "tova budget=75% ("+want+")" || !slices.Contains([]int{16, 1024}, spec.MaxTokens) {
			t.Errorf("%s gives %q at max_tokens %d", settings, got, spec.MaxTokens)
		}
	}
	f.write("c.json", string(r.Certificate))
	contains(t, labels(f.run("policies: [{certificate: c.json}]", allRight)), "max_tokens is 6, calibrated at 16")
}

func TestDisagreementIsBoundedOnTheTestSplitByAgreement(t *testing.T) {
	f := newFixture(t)
	f.items(200, "yes")
	const study = "policies: [h2o]\nbudgets: [50%]\nsplit: {calibration: 1, test: 1}"
	// Each reply is right, but every tenth drops the item's number, which the full cache gives.
	r, c := f.runBoth(study, scripted(func(item int, lane string, o *output) {
		if lane == "full" || item%10 != 0 {
			o.Replies = says(fmt.Sprintf("yes, item %d", item))
		}
	}))
	disagreed := 0
	for item := 0; item < 200; item += 10 {
		if (Split{Calibration: 1, Test: 1}).of(fmt.Sprint(item)) == splitTest {
			disagreed++
		}
	}
	d := c.Disagreement
	if d.Items != r.Splits.Test || d.Disagreed != disagreed || c.Test.Harms != 0 || !near(stats.BinomialCDF(disagreed, d.Items, d.UpperLimit), 0.05) {
		t.Errorf("got %+v, with %d that disagree", d, disagreed)
	}
	spec, full := experiment.Spec{Prompt: "10 is the number"}, experiment.LaneResult{Text: "yes, item 10"}
	for text, want := range map[string]bool{"yes": true, "Item 10, yes.": false} {
		if got, err := d.Between(spec, experiment.Plan{}, full, experiment.LaneResult{Text: text}); got != want || err != nil {
			t.Errorf("%q disagrees: %t, %v", text, got, err)
		}
	}
}
