package study

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
)

const earlierOutputs = `{"item": "items/0", "arm": "full", "replies": [{"text": "The first reply."}]}
{"item": "items/0", "arm": "h2o 20", "replies": [{"text": "An arm's."}]}
{"item": "items/0", "repeat": 1, "arm": "full", "replies": [{"text": "A repeat."}]}
{"item": "items/1", "arm": "full", "replies": [{"text": "The second."}]}
`

func fedTexts(t *testing.T, s *Study) (texts []string) {
	for it, err := range s.items() {
		must(t, err)
		texts = append(texts, it.Input.Reply)
	}
	return texts
}

func TestEachItemIsFedItsEarlierReply(t *testing.T) {
	f := newFixture(t)
	f.items(2, "yes")
	const study = "replies: outputs.jsonl\npolicies: [h2o]\nbudgets: [20]\nshadow: true"
	for _, saved := range []string{earlierOutputs, "\ufeff" + strings.ReplaceAll(earlierOutputs, "\n", "\r\n\r\n")} {
		f.write("outputs.jsonl", saved)
		if got := fedTexts(t, f.open(study)); !slices.Equal(got, []string{"The first reply.", "The second."}) {
			t.Errorf("the items are fed %q", got)
		}
	}
	r := f.run(study, Options{})
	if r.Measure != "likelihood" || r.Arms[1].Shadow.KL <= 0 {
		t.Errorf("the measure is %s, and the arm is %+v", r.Measure, r.Arms[1])
	}
	f.write("outputs.jsonl", strings.Replace(earlierOutputs, "second", "other", 1))
	if s := f.open(study); s.ID() == r.ID || !slices.Contains(s.spec.Files(), "outputs.jsonl") {
		t.Errorf("with other replies it is study %s as before, or reads only %q", s.ID(), s.spec.Files())
	}
}

func TestAStudyReadsTheOutputsThatAnotherWrote(t *testing.T) {
	f := newFixture(t)
	f.items(12, "yes")
	const half = "split: {tuning: 1, test: 1}\nonly: [tuning]"
	first := f.run(half, scripted(func(item int, _ string, o *output) { o.Replies = says(fmt.Sprint("items/", item)) }))
	f.write("outputs.jsonl", f.outputs(half, first))
	s := f.open(half + "\nreplies: outputs.jsonl")
	for it, err := range s.items() {
		must(t, err)
		if it.trial.runs && it.Input.Reply != it.id {
			t.Errorf("%s is fed %q", it.id, it.Input.Reply)
		}
	}
	if scorers := s.tasks[0].scorers; s.total == 12 || s.total != first.Items || !slices.Equal(scorers, []string{"perplexity"}) {
		t.Errorf("%d items run after %d, scored by %q", s.total, first.Items, scorers)
	}
}

func TestRepliesThatCannotBeFedAreRefused(t *testing.T) {
	f := newFixture(t)
	f.items(3, "yes")
	f.write("outputs.jsonl", earlierOutputs)
	f.write("cut.jsonl", earlierOutputs[:100])
	for keys, want := range map[string]string{
		"replies: outputs.jsonl":            "no single reply of the full cache to items/2",
		"replies: cut.jsonl":                "row 2 of cut.jsonl",
		"replies: items.jsonl":              "row 1 of items.jsonl",
		"replies: absent.jsonl":             "run the study that writes this file first",
		"replies: outputs.jsonl\nreply: Hi": "remove one of them",
	} {
		spec, err := Parse([]byte("tasks: [items.jsonl]\n" + keys))
		if err == nil {
			_, err = Open(t.Context(), spec, Env{Dir: f.dir})
		}
		if !experiment.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v; want %q", keys, err, want)
		}
	}
}
