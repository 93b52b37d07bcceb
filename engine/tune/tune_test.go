package tune

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/engine/study"
)

// memoryStore counts what is saved, and can stop a search after so many values.
type memoryStore struct {
	mu     sync.Mutex
	values map[string][]json.RawMessage
	saved  int
	stopAt int
	stop   func()
}

func (s *memoryStore) Append(key string, value json.RawMessage) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.values == nil {
		s.values = map[string][]json.RawMessage{}
	}
	s.values[key] = append(s.values[key], value)
	s.saved++
	if s.saved == s.stopAt {
		s.stop()
	}
	return nil
}

func (s *memoryStore) Lookup(key string) ([]json.RawMessage, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.values[key], nil
}

type fixture struct {
	*testing.T
	model *engine.Model
	dir   string
}

func newFixture(t *testing.T) fixture {
	m, err := engine.Load(t.Context(), "../../testdata/reference/llama", engine.Options{Backend: engine.CPU(1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	f := fixture{t, m, t.TempDir()}
	f.writeItems(func(int) bool { return false })
	return f
}

// writeItems writes 40 items, of which some may be changed into others.
func (f fixture) writeItems(changed func(id int) bool) {
	var lines strings.Builder
	for id := range 40 {
		fmt.Fprintf(&lines, `{"id": %d, "prompt": "%t: %s"}`+"\n", id, changed(id), strings.Repeat(fmt.Sprintf("gate %d has the code %d. ", id, id*37), 4))
	}
	if err := os.WriteFile(filepath.Join(f.dir, "items.jsonl"), []byte(lines.String()), 0o600); err != nil {
		f.Fatal(err)
	}
}

const tasks = "tasks: [{file: items.jsonl, raw: true, scorer: agreement_text}]\nmax_tokens: 6\nignore_eos: true\nsplit: {tuning: 1, test: 1}\n"

func (f fixture) run(ctx context.Context, file string, store *memoryStore) (*Result, error) {
	spec, err := Parse([]byte(tasks + file))
	if err != nil {
		return nil, err
	}
	return Run(ctx, spec, study.Env{Dir: f.dir}, f.model, store, Options{})
}

func (f fixture) mustRun(file string, store *memoryStore) *Result {
	f.Helper()
	r, err := f.run(f.Context(), file, store)
	if err != nil {
		f.Fatal(err)
	}
	return r
}

// With a negative sign this formula keeps what draws the least attention.
const spoilt = `
policy: {name: mine, score: "sign * attn_window", params: {sign: {from: -1, to: 1, start: -1}}, window: 4, when: step}
budget: 48
tune: {items: 9, candidates: 6}
`

func TestASpoiltConstantIsMended(t *testing.T) {
	f := newFixture(t)
	r := f.mustRun(spoilt, &memoryStore{})
	if sign := r.Policy.Options["params"].(map[string]any)["sign"].(float64); sign <= 0 || r.Best.KL > r.Start.KL/2 || r.Best.Items != 3 {
		t.Errorf("the sign is %v, and the held-out KL went from %+v to %+v", sign, r.Start, r.Best)
	}
	if last := r.Candidates[len(r.Candidates)-1]; r.Candidates[0].Items != 6 || last.Items != 2 {
		t.Errorf("the best ran on %d items and the worst on %d, want 6 and 2", r.Candidates[0].Items, last.Items)
	}

	var text strings.Builder
	if err := r.WriteText(&text); err != nil {
		t.Fatal(err)
	}
	pasted, err := experiment.Parse([]byte("prompt: Hi\n" + text.String()[strings.LastIndex(text.String(), "policies:"):]))
	if err != nil || !reflect.DeepEqual(pasted.Policies[0], r.Policy) {
		t.Errorf("%v: %v is not the policy %v", err, pasted.Policies, r.Policy)
	}
}

func TestKLIsThatOfTheShadow(t *testing.T) {
	f := newFixture(t)
	spec, _ := Parse([]byte(tasks + spoilt))
	tuner, err := open(t.Context(), spec, study.Env{Dir: f.dir}, f.model)
	if err != nil {
		t.Fatal(err)
	}
	want := 0.0
	for _, item := range tuner.heldOut {
		item.Shadow, item.Policies = true, spec.Study.Policies
		result, err := f.model.Run(t.Context(), item)
		if err != nil {
			t.Fatal(err)
		}
		want += result.Lanes[0].Shadow.KL / 3
	}
	if got := f.mustRun(spoilt, &memoryStore{}).Start.KL; got == 0 || math.Abs(got-want) > 1e-9 {
		t.Errorf("the start's KL is %v, and its shadow's %v", got, want)
	}
}

func TestAStoppedSearchResumesToTheSameResult(t *testing.T) {
	f := newFixture(t)
	const file = "policy: {name: h2o, sinks: [0, 8], recent: [1, 30]}\nbudget: 48\ntune: {items: 4, method: CMAES, candidates: 24}"
	whole := &memoryStore{}
	want := f.mustRun(file, whole)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	store := &memoryStore{stopAt: whole.saved / 2, stop: stop}
	if _, err := f.run(ctx, file, store); !errors.Is(err, context.Canceled) {
		t.Fatalf("the search was not stopped: %v", err)
	}
	if got := f.mustRun(file, store); !reflect.DeepEqual(got, want) || store.saved != whole.saved {
		t.Errorf("with %d values saved, not %d:\n got %+v\nwant %+v", store.saved, whole.saved, got, want)
	}
}

func TestOnlyTuningItemsCount(t *testing.T) {
	f := newFixture(t)
	spec, _ := Parse([]byte(tasks + spoilt))
	s, err := study.Open(t.Context(), spec.Study, study.Env{Dir: f.dir})
	if err != nil {
		t.Fatal(err)
	}
	tuning, _ := s.TuningSample(40)
	if len(tuning) < 10 || len(tuning) > 30 {
		t.Fatalf("%d of 40 items are tuning items, at a share of a half", len(tuning))
	}
	store := &memoryStore{}
	f.mustRun(spoilt, store)
	before := store.saved
	f.writeItems(func(id int) bool {
		return !slices.ContainsFunc(tuning, func(item experiment.Spec) bool { return strings.Contains(item.Prompt, fmt.Sprintf("gate %d ", id)) })
	})
	f.mustRun(spoilt, store)
	if store.saved != before {
		t.Errorf("changing the other items computed %d more values", store.saved-before)
	}
}

func TestCandidatesMeetAtEqualBytes(t *testing.T) {
	r := newFixture(t).mustRun("policies: [{name: streaming, cache: [f16, q8]}, h2o]\nbudgets: [48]\ntune: {items: 3}", &memoryStore{})
	budgets := map[string]int{}
	for _, c := range append(r.Candidates, r.Others...) {
		budgets[c.Label] = budgetOf(c.Policy).Entries
		if c.Dropped != "" || float64(c.Bytes) > mostBytes*float64(r.Start.Bytes) {
			t.Errorf("%+v takes more than the start's %d bytes", c, r.Start.Bytes)
		}
	}
	if budgets["cache=f16"] != 48 || budgets["cache=q8"] < 64 || budgets["h2o budget=48"] >= 48 {
		t.Errorf("the budgets are %v; q8 has room for more, and h2o's signals leave room for fewer", budgets)
	}
}

func TestWhatASearchCannotTellIsSaid(t *testing.T) {
	f := newFixture(t)
	for file, want := range map[string]string{
		"policy: {name: h2o, sinks: [0, 4]}\nbudget: 500":                           "loses nothing",
		"policy: {name: f, score: a * attn_sum, params: {a: [1, 2]}}\nbudget: 48":   "no effect",
		"policy: {name: h2o, recent: [4, 400]}\nbudget: 48":                         "could not compete, such as recent=400",
		"policy: {name: f, score: sqrt(a) + age, params: {a: [-1, 3]}}\nbudget: 48": "could not compete, such as a=-1",
	} {
		if r := f.mustRun(file+"\ntune: {items: 3, candidates: 2}", &memoryStore{}); !strings.Contains(strings.Join(r.Notes, "\n"), want) {
			t.Errorf("%s: the notes are %q, want %q", file, r.Notes, want)
		}
	}
}

func TestBadFilesAreInputErrors(t *testing.T) {
	f := newFixture(t)
	const ranged = "budget: 48\npolicy: {name: h2o, sinks: [0, 4]}\n"
	for file, want := range map[string]string{
		"budget: 48\npolicy: h2o":                                            "no policy has a range",
		"budget: 48\npolicy: {name: h2o, pin: [system, user]}":               "no policy has a range",
		"budget: 48\npolicy: {name: h2o, sinks: [4, 0]}":                     "lower end first",
		"budget: 48\npolicy: {name: h2o, sinks: []}":                         "give a range",
		"budget: 48\npolicy: {name: h2o, sinks: {from: 1}}":                  "give a range",
		"budget: 48\npolicy: {name: h2o, sinks: {from: 1, to: x}}":           "must be numbers",
		"budget: 48\npolicy: {name: h2o, sinks: {from: 1, to: 2, strat: 1}}": "start",
		"budget: 48\npolicy: {name: h2o, sinsk: {from: 1, to: 2, start: 1}}": "sinks",
		"policy: {name: h2o, sinks: [0, 4]}":                                 "no budget",
		ranged + "budgets: [32]":                                             "one budget",
		ranged + "policies: [{name: tova, sinks: [0, 4]}]":                   "one policy at a time",
		ranged + "policies: [h20]":                                           "h2o",
		ranged + "tune: {method: gird}":                                      "grid",
		ranged + "tune: {itmes: 3}":                                          "line 7",
		ranged + "tune: {candidates: 5000}":                                  "2 to 4096",
		ranged + "budget_of: mean_length":                                    "remove budget_of",
	} {
		if _, err := f.run(t.Context(), file, &memoryStore{}); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an input error with %q", file, err, want)
		}
	}
}
