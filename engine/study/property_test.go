package study

import (
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/certify"
	"kvlab/engine/experiment"
)

func pick[T any](random *rand.Rand, options ...T) T { return options[random.IntN(len(options))] }

// drawStudy writes short and long items, some in conversations and some repeated.
func drawStudy(f *fixture, random *rand.Rand) string {
	var rows strings.Builder
	grouped := random.IntN(2) == 0
	for i := range 36 {
		n, conversation := i, ""
		if i%9 == 8 {
			n = i - 1
		}
		if grouped {
			conversation = fmt.Sprint("c", i/2)
		}
		prompt := fmt.Sprintf("item %d code %d", n, 7*n) + strings.Repeat(" and so on", []int{0, 1, 0, 2, 0, 1, 0, 0, 9, 1, 0}[n%11])
		fmt.Fprintf(&rows, `{"id": %d, "conversation_id": %q, "prompt": %q}`+"\n", i, conversation, prompt)
	}
	f.write("items.jsonl", rows.String())
	policy := pick(random, "h2o", "{name: streaming, sinks: 2}", "{name: tova, cache: q8}", "{name: knorm, cache: q4}", "{name: h2o, label: mine, recent: 3}")
	budgets := pick(random, "[48, 20]", "[99%, 90%]", "[12KiB, 8KiB]", "[150, 30]")
	return fmt.Sprintf("tasks: [{file: items.jsonl, raw: true, scorer: agreement_text}]\npolicies: [%s%s]\nbudgets: %s\nbudget_of: %s\n"+
		"max_tokens: %d\nnoise: none\nimprove_by: 0\nlimits: {risk: 0.85, confidence: 0.8}\nsplit: {tuning: 1, calibration: 4, test: 1}",
		policy, pick(random, "", "", "", ", {name: full, cache: q8}"), budgets, pick(random, "item", "item", "mean_length"), 2+random.IntN(3))
}

// harmedTrials runs a certificate on the calibration items as experiments, apart from any study.
func (f *fixture) harmedTrials(s *Study, certificate []byte) (trials, harms int) {
	harmed := map[*trial]bool{}
	for it, err := range s.items() {
		must(f, err)
		if it.split != splitCalibration {
			continue
		}
		spec := experiment.Spec{Prompt: it.Input.Prompt, Raw: true, Policies: []experiment.Policy{fullCache, experiment.Policy{Name: "certificate"}.With("certificate", "c")}}
		spec, err = certify.Apply(spec, func(string) ([]byte, error) { return certificate, nil })
		must(f, err)
		result, err := f.model.Run(f.Context(), spec)
		must(f, err)
		contains(f, result.Lanes[1].Label, "(certified)")
		outcome, err := it.Score(it.Replies(result.Lanes[1]), it.Replies(result.Lanes[0]))
		must(f, err)
		harmed[it.trial] = harmed[it.trial] || outcome.Score < 1
	}
	for _, is := range harmed {
		if is {
			harms++
		}
	}
	return len(harmed), harms
}

func TestACertificateDoesTheHarmThatItStates(t *testing.T) {
	f := newFixture(t)
	shipped, harmful := map[string]int{}, 0
	for seed := range uint64(24) {
		f.store = &memory{}
		study := drawStudy(f, rand.New(rand.NewPCG(seed, 13)))
		r, fromResults := f.runBoth(study, Options{})
		if !r.Verdict.Ship {
			continue
		}
		written, err := fromResults.Encode()
		must(t, err)
		c := fromResults.Calibration
		stated := c.Candidates[slices.IndexFunc(c.Candidates, func(k certify.Candidate) bool { return k.Choice == c.Certified })].Harms
		// runBoth has shown that the study's own certificate is the same.
		if trials, harms := f.harmedTrials(f.open(study), written); harms != stated || trials < c.Items || trials > c.Items+c.SetAside.Total() {
			t.Errorf("%s\n%s harms %d of %d, and states %d of %d", study, fromResults.Policy.Label(), harms, trials, stated, c.Items)
		}
		harmful += min(1, stated)
		for _, kind := range []string{"%", "KiB", "cache="} {
			if strings.Contains(fromResults.Policy.Label(), kind) {
				shipped[kind]++
			}
		}
		if _, entries := fromResults.Policy.Options["budget"].(float64); entries {
			shipped["entries"]++
		}
	}
	if len(shipped) < 4 || harmful < 8 {
		t.Errorf("the draws show too little: %v shipped, and %d did some harm", shipped, harmful)
	}
}

// traffic has sources of three kinds in turn: a lone request, a conversation of three,
// and one input twice. Each source is harmed as a whole, or can show no harm.
type traffic struct {
	// groups has the study's own column group for each row of each source.
	groups [][]string
}

const unjudgeable = 0.25

var simulatedLimits = certify.Limits{Risk: 0.15, Confidence: 0.95, Tolerance: 0.1}

func sourceOf(row int) int { return row/6*3 + []int{0, 1, 1, 1, 2, 2}[row%6] }

// newTraffic has a study sort so many rows into trials, and says what a dry run then asks for.
func newTraffic(f *fixture, rows int) (traffic, *Estimate) {
	f.store = &memory{}
	f.log("conversation_id", rows, func(i int) (int, string) {
		if source := sourceOf(i); source%3 == 1 {
			return i, fmt.Sprint("c", source)
		}
		return i - i%6/5, ""
	})
	study := fmt.Sprintf("policies: [h2o]\nbudgets: [50%%]\nlimits: {risk: %g}", simulatedLimits.Risk)
	r := f.run(study, scripted(func(item int, _ string, o *output) { o.Exposure = &exposure{Never: sourceOf(item)%4 == 0} }))
	table, err := csv.NewReader(strings.NewReader(f.results(study, r))).ReadAll()
	must(f, err)
	t := traffic{groups: make([][]string, sourceOf(rows-1)+1)}
	for i := range rows {
		t.groups[sourceOf(i)] = append(t.groups[sourceOf(i)], table[1+2*i][slices.Index(table[0], "group")])
	}
	e, err := f.open(study).Estimate(f.Context(), f.model, f.store)
	must(f, err)
	return t, e
}

// certified is the share of simulated calibrations that certify an arm of the given risk.
// A naive one takes each row for a trial.
func (tr traffic) certified(t *testing.T, runs int, risk float64, naive bool) float64 {
	random, passed := rand.New(rand.NewPCG(uint64(len(tr.groups)), 2)), 0
	for range runs {
		file, item := []byte("item,arm,retention,score,group,cannot_show_harm\n"), 0
		for _, groups := range tr.groups {
			if random.Float64() >= 0.7 { // another split
				continue
			}
			score, reason := 1, ""
			if random.Float64() < unjudgeable {
				reason = "decided_early"
			} else if random.Float64() < risk {
				score = 0
			}
			for _, group := range groups {
				if naive {
					group, reason = "", ""
				}
				item++
				file = fmt.Appendf(file, "%d,full,1,1,%s,\n%[1]d,h2o,0.5,%[3]d,%[2]s,%[4]s\n", item, group, score, reason)
			}
		}
		scores, err := certify.ReadScores(strings.NewReader(string(file)))
		must(t, err)
		result, err := scores.Calibrate(simulatedLimits)
		must(t, err)
		if !result.Certified.IsFull() {
			passed++
		}
	}
	return float64(passed) / float64(runs)
}

func TestSimulatedCalibrationsKeepTheirErrorAndTheirPower(t *testing.T) {
	f := newFixture(t)
	_, pilot := newTraffic(f, 120)
	tr, _ := newTraffic(f, pilot.ItemsInAll)
	wrong, right, naive := tr.certified(t, 2000, 0.153, false), tr.certified(t, 2000, 0.03, false), tr.certified(t, 200, 0.153, true)
	t.Logf("on %d items: %.2f%% wrongly certified (%.1f%% if each row counted), and %.2f%% at a fifth of the limit",
		pilot.ItemsInAll, 100*wrong, 100*naive, 100*right)
	if wrong == 0 || wrong > 0.05 || right < 0.75 || naive <= 0.05 {
		t.Error("want the first above 0 and within 5%, the second above 5%, and the third at least 75%")
	}
}
