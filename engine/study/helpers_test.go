package study

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/score"
)

const tinyModel = "../../testdata/reference/llama"

// fixture is a folder of task files, the tiny model and a store.
type fixture struct {
	testing.TB
	dir   string
	model *engine.Model
	store Store
}

func newFixture(t testing.TB) *fixture {
	t.Helper()
	m, err := engine.Load(t.Context(), tinyModel, engine.Options{Backend: engine.CPU(1)})
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	return &fixture{TB: t, dir: t.TempDir(), model: m, store: &memory{}}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type memory struct {
	mu     sync.Mutex
	values map[string][]json.RawMessage
}

func (m *memory) Append(key string, value json.RawMessage) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil {
		m.values = map[string][]json.RawMessage{}
	}
	m.values[key] = append(m.values[key], value)
	return nil
}

func (m *memory) Lookup(key string) ([]json.RawMessage, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.values[key], nil
}

func (f *fixture) write(name, text string) {
	must(f, os.WriteFile(filepath.Join(f.dir, name), []byte(text), 0o600))
}

// items writes items.jsonl. Each prompt begins with the item's number.
func (f *fixture) items(n int, answer string) {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, `{"id": "%d", "prompt": "%d is the number of this item, and here is some text to evict.", "answer": %q}`+"\n", i, i, answer)
	}
	f.write("items.jsonl", text.String())
}

// open fills in a task, a short output and no timings, unless the text has its own.
func (f *fixture) open(text string) *Study {
	f.Helper()
	for _, line := range []string{"tasks: [items.jsonl]", "max_tokens: 6", "latency_items: 0"} {
		if key, _, _ := strings.Cut(line, " "); !strings.Contains("\n"+text, "\n"+key) {
			text += "\n" + line
		}
	}
	spec, err := Parse([]byte(text))
	must(f, err)
	spec.Model = tinyModel
	s, err := Open(f.Context(), spec, Env{Tokenizer: f.model.Tokenizer(), Dir: f.dir, AllowScorer: func(string) error { return nil }})
	must(f, err)
	return s
}

func (f *fixture) run(text string, o Options) *report.Report {
	f.Helper()
	r, err := f.open(text).Run(f.Context(), f.model, f.store, o)
	must(f, err)
	return r
}

// outputs gives every reply and score of a report, as outputs.jsonl has them.
func (f *fixture) outputs(text string, r *report.Report) string {
	var out strings.Builder
	must(f, f.open(text).writeOutputs(f.Context(), &out, f.store, r))
	return out.String()
}

// counting runs the model, and counts the lanes that it ran.
func (f *fixture) counting(lanes *atomic.Int64) Options {
	return Options{Remote: func(ctx context.Context, _ string, data []byte) ([]byte, error) {
		var j job
		if err := json.Unmarshal(data, &j); err != nil {
			return nil, err
		}
		lanes.Add(int64(len(j.Lanes)))
		return Work(ctx, f.model, data)
	}}
}

// scripted has a function say what each lane makes of each item, so that a report
// can be held to known counts. Unless it changes them, replies are "yes", and an arm
// takes its budget's share of the bytes. A lane is named as "h2o budget=50%".
func scripted(script func(item int, lane string, o *output)) Options {
	return Options{Remote: func(_ context.Context, _ string, data []byte) ([]byte, error) {
		var j job
		if err := json.Unmarshal(data, &j); err != nil {
			return nil, err
		}
		item, _ := strconv.Atoi(strings.Fields(j.Spec.Prompt)[0])
		r := record{PromptTokens: 100}
		for _, lane := range j.Lanes {
			o := output{Key: lane.Key, Replies: says("yes"), Tokens: 2, Length: 102, PeakBytes: 1000, MeanBytes: 1000, Kept: lane.Key}
			if b, err := experiment.ParseBudget(fmt.Sprint(lane.Policy.Options["budget"])); err == nil {
				o.Budget, o.Evicted, o.Affected, o.MeanBytes = int(b.Percent), 1, true, int64(10*b.Percent)
			}
			script(item, lane.Policy.Label(), &o)
			r.Outputs = append(r.Outputs, o)
		}
		return json.Marshal(r)
	}}
}

var allRight = scripted(func(int, string, *output) {})

func says(text string) []score.Reply { return []score.Reply{{Text: text}} }

func warning(r *report.Report, code string) string {
	for _, w := range r.Warnings {
		if w.Code == code {
			return w.Text
		}
	}
	return ""
}

func labels(r *report.Report) string {
	var all []string
	for _, a := range r.Arms {
		all = append(all, a.Label)
	}
	return strings.Join(all, ", ")
}

func text(t testing.TB, r *report.Report) string {
	var out strings.Builder
	must(t, r.WriteText(&out))
	return strings.Join(strings.Fields(out.String()), " ")
}

func contains(t testing.TB, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, got)
		}
	}
}

func near(a, b float64) bool { return math.Abs(a-b) <= 5e-4 }
