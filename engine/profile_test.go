package engine

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

func sampleText() string {
	var text strings.Builder
	for i := range 20 {
		fmt.Fprintf(&text, "Gate %d has the code %d. ", i, i*i*37)
	}
	return text.String()
}

func mustProfile(t *testing.T, m *Model, o ProfileOptions) *policy.Profile {
	t.Helper()
	p, err := m.Profile(t.Context(), sampleText(), o)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// carrying parses a policy, and attaches the same content for each file that it names.
func carrying(t *testing.T, text string, content any) experiment.Policy {
	t.Helper()
	p, err := policy.Attach(policies(t, text)[0], func(string) ([]byte, error) { return json.Marshal(content) })
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestAProfileMeasuresEachHeadAlone(t *testing.T) {
	m := load(t, "llama", Options{})
	got := slices.Concat(mustProfile(t, m, ProfileOptions{Passages: 1, Length: 160}).Sensitivity...)
	text := m.Tokenizer().Encode(sampleText())[:160]
	for head, kl := range got {
		// The same starvation, by a lane that is replayed with nobody beside it but the full cache.
		spec := experiment.Spec{
			Tokens: text[:144], ReplyTokens: slices.Concat(text[144:], text[72:88]), Shadow: true, Policies: policies(t, "streaming:budget=999"),
		}
		evicted := make([][]int32, len(got))
		evicted[head] = positions(4, 128)
		lane := runWith(t, m, spec, RunOptions{Script: []LaneScript{{Evicted: func(int) [][]int32 { return evicted }}}}).Lanes[0]
		if lane.Evicted != 124 || kl == 0 || math.Abs(kl/lane.Shadow.KL-1) > 1e-3 {
			t.Errorf("head %d has %v, and losing %d entries costs it %v", head, kl, lane.Evicted, lane.Shadow.KL)
		}
	}
}

// With no profile, triattention measures the queries of its prompt.
func TestAProfileOfThePromptChangesNothingForTriattention(t *testing.T) {
	m := load(t, "llama", Options{})
	own, other := mustProfile(t, m, ProfileOptions{Passages: 1, Length: 128}), mustProfile(t, m, ProfileOptions{Length: 128})
	for _, layer := range other.Queries {
		slices.Reverse(layer)
	}
	spec := experiment.Spec{Tokens: m.Tokenizer().Encode(sampleText())[:128], MaxTokens: 34, IgnoreEOS: true, Budget: experiment.Budget{Entries: 140}}
	const named = "triattention:every=16,profile=p.json"
	spec.Policies = append(policies(t, "triattention:every=16"), carrying(t, named, own), carrying(t, named, other))
	lanes := mustRun(t, m, spec).Lanes
	if lanes[0].Evicted == 0 || lanes[1].KeptDigest != lanes[0].KeptDigest || lanes[2].KeptDigest == lanes[0].KeptDigest {
		t.Errorf("the lanes keep %s, %s and %s", lanes[0].KeptDigest, lanes[1].KeptDigest, lanes[2].KeptDigest)
	}
}

func TestFilesEnterTheKeyByContentAndFitOneModel(t *testing.T) {
	m, another := load(t, "llama", Options{}), load(t, "qwen2", Options{})
	first, second := mustProfile(t, m, ProfileOptions{Length: 128}), mustProfile(t, m, ProfileOptions{Length: 200})
	weights := func(top int) any { return map[string]any{"digest": first.Digest, "weights": []int{top, 1}} }
	for text, contents := range map[string][2]any{
		"h2o:label=a,allocation={profile: NAME}": {first, second},
		"triattention:label=a,profile=NAME":      {first, second},
		"h2o:label=a,allocation={file: NAME}":    {weights(2), weights(3)},
	} {
		spec := func(name string, content any) experiment.Spec {
			s := parse(t, "{prompt: Hello, max_tokens: 99, budget: 64}")
			s.Policies = []experiment.Policy{carrying(t, strings.Replace(text, "NAME", name, 1), content)}
			return s
		}
		key := func(name string, content any) string {
			job, err := m.Prepare(spec(name, content))
			if err != nil {
				t.Fatal(err)
			}
			key, _ := job.Key()
			return key
		}
		if key("a.json", contents[0]) != key("b.json", contents[0]) || key("a.json", contents[0]) == key("a.json", contents[1]) {
			t.Errorf("%s: the key follows the file's name, or not its content", text)
		}
		if _, err := another.Prepare(spec("a.json", contents[0])); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), "another model") {
			t.Errorf("%s on another model: %v", text, err)
		}
	}
}

func TestTheEngineOpensNoFile(t *testing.T) {
	spec := parse(t, "{prompt: Hello, budget: 8, policies: [{name: h2o, allocation: {file: ../go.mod}}]}")
	if _, err := load(t, "llama", Options{}).Prepare(spec); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), "policy.Attach") {
		t.Errorf("got %v", err)
	}
}

// Registering lasts as long as the process, so the test runs in one of its own.
func TestAProfileOutlivesARegisteredTriattention(t *testing.T) {
	const inChild = "KVLAB_TEST_REGISTERS"
	if os.Getenv(inChild) == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1")
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	m, options := load(t, "llama", Options{}), ProfileOptions{Passages: 1, Length: 128}
	want := asJSON(t, mustProfile(t, m, options))
	policy.Register(policy.Definition{Card: experiment.Card{Name: "triattention", When: "step"}, New: policy.Fixed(policy.Scorer{})})
	if got := asJSON(t, mustProfile(t, m, options)); got != want {
		t.Errorf("the profile became %.300s", got)
	}
}

func TestASizerTakesAProfile(t *testing.T) {
	profile := mustProfile(t, load(t, "llama", Options{}), ProfileOptions{Passages: 1, Length: 128})
	spec := exact(t, 200, 4, 32)
	spec.Policies = []experiment.Policy{carrying(t, "h2o:allocation={profile: p.json}", profile)}
	if f := footprintOf(t, filepath.Join(referenceDir, "llama"), spec); f.SteadyBytes == 0 || f.SteadyBytes >= f.PeakBytes {
		t.Errorf("%+v", f)
	}
}

// Where heads differ, a budget in bytes also bounds their pages, and so keeps other entries.
func TestABudgetInBytesHasItsOwnKeyWhereHeadsDiffer(t *testing.T) {
	m, keys := load(t, "llama", Options{}), map[string]bool{}
	for _, budget := range []string{"64", "16KiB"} {
		job, err := m.Prepare(parse(t, "{prompt: Hello, policies: ['h2o:allocation=model'], budget: "+budget+"}"))
		if err != nil || job.lanes[0].Budget != 64 {
			t.Fatalf("%s is not 64 entries: %v", budget, err)
		}
		key, _ := job.Key()
		keys[key] = true
	}
	if len(keys) != 2 {
		t.Error("one run would be reused for the other")
	}
}
