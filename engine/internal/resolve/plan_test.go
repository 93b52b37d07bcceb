package resolve

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

var files = map[string]string{
	"w.yaml":     "digest: abc\nweights: [[1, 2], 3, 0]",
	"copy.json":  `{"version": 1, "digest": "abc", "weights": [[1, 2], 3, 0]}`,
	"other.yaml": "digest: xyz\nweights: [1, 2, 3]",
	"bare.yaml":  "weights: [1, 2, 3]",
	"later.yaml": "version: 2\ndigest: abc\nweights: [1, 2, 3]",
	"p.json":     `{"kvlab_profile": 1, "digest": "abc", "sensitivity": [[4, 1], [0, 9], [0, 0]]}`,
	"other.json": `{"kvlab_profile": 1, "digest": "xyz", "model": "big"}`,
}

func testEnv() Env {
	return Env{
		Config: backend.Config{Layers: 3, Heads: 2, KVHeads: 2, HeadSize: 16, Context: 1000},
		Budget: experiment.Budget{Entries: 32}, Context: 400, Prompt: 400, Total: 450,
		Locate: func([]experiment.Pin) (Spans, error) { return nil, nil },
		Digest: func() (string, error) { return "abc", nil },
		ReadFile: func(name string) ([]byte, error) {
			if content, found := files[name]; found {
				return []byte(content), nil
			}
			return nil, os.ErrNotExist
		},
	}
}

func resolved(t *testing.T, text string, env Env) (*Recipe, error) {
	asked, err := experiment.ParsePolicy(text)
	if err != nil {
		t.Fatal(err)
	}
	return Policy(asked, env)
}

func TestRefusalsNameTheCauseAndTheFix(t *testing.T) {
	for text, want := range map[string]string{
		"h2o:layers=1-3":                        "the model's are 0 to 2",
		"h2o:layers=2-1":                        "write 1-2",
		"h2o:layers=odd":                        "give all, global, or layers from 0",
		"h2o:layers=[]":                         "leaves no layer",
		"h2o+knorm:h2o.layers=0-1":              "only some layers in common",
		"h2o:layers=0,budget=64KiB":             "the layers that keep everything",
		"h2o:allocation={weights: [1, 2]}":      "for 2 layers, and the model has 3",
		"h2o:allocation={weights: [1, 2, [3]]}": "layer 2 has 1 weights",
		"h2o:allocation={weights: [1, 2, -3]}":  "give a number from 0",
		"h2o:allocation={weights: 1 / layer}":   "layer 0, head 0 has the weight +Inf",
		"h2o:allocation={weights: 0}":           "every head has the weight 0",
		"h2o:allocation={weight: 1}":            `did you mean "weights"`,
		"h2o:allocation={}":                     "give one of weights, file and profile",
		"h2o:allocation={file: other.yaml}":     "is for another model",
		"h2o:allocation={file: bare.yaml}":      "add digest: abc",
		"h2o:allocation={file: later.yaml}":     "upgrade kvlab",
		"h2o:allocation={profile: other.json}":  "is of another model, big",
		"h2o:allocation={profile: w.yaml}":      "write one with kvlab profile",
		"triattention:profile=p.json":           "does not have this model's layers and heads",
		"tova:allocation=model":                 "use share: head",
		"kvzip:safeguard=0.5":                   "safeguard does nothing",
		"streaming:below=1":                     "it has no scores",
		"knorm:budget=3,block=4":                "room for whole blocks of 4",
		"knorm+quest":                           "quest cannot be a stage",
		"quest:merge=true":                      `unknown option "merge"`,
		"h2o+knorm:h2o.merge=true":              `unknown option "h2o.merge"`,
		"mine:score=a,params={a: [0.1, 10]}":    "only kvlab tune takes a range",
		"mine:score=age,params={age: 1}":        "has the name of a signal",
	} {
		if _, err := resolved(t, text, testEnv()); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot  %v\nwant %s", text, err, want)
		}
	}
}

func TestARehearsalMustFitInTheContext(t *testing.T) {
	env := testEnv()
	env.Config.Context = 800
	if _, err := resolved(t, "kvzip", env); err == nil || !strings.Contains(err.Error(), "the model's context is 800") {
		t.Errorf("got %v", err)
	}
	for _, text := range []string{"kvzip:piece=200", "kvzip:budget=400"} {
		if _, err := resolved(t, text, env); err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestLayersAndWeightsAreReadInEveryForm(t *testing.T) {
	for text, want := range map[string]string{
		"h2o":                              "[0 1 2] []",
		"h2o:layers=1-":                    "[1 2] []",
		"h2o:layers=[0, 2-2]":              "[0 2] []",
		"h2o:layers=Global":                "[0 1 2] []",
		"h2o:allocation={file: w.yaml}":    "[0 1 2] [1 2 3 3 0 0]",
		"h2o:allocation={file: copy.json}": "[0 1 2] [1 2 3 3 0 0]",
		"h2o:allocation={profile: p.json}": "[0 1 2] [2 1 0 3 0 0]",
		"h2o:allocation={weights: layers - layer + head / heads}": "[0 1 2] [3 3.5 2 2.5 1 1.5]",
	} {
		plan, err := resolved(t, text, testEnv())
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if got := fmt.Sprint(plan.Stages[0].Layers, plan.Stages[0].Weights); got != want {
			t.Errorf("%s gives %s, want %s", text, got, want)
		}
		// Without a model, nothing can be held against the same text.
		sketch := testEnv()
		sketch.NoModel, sketch.Config.Layers, sketch.Config.KVHeads, sketch.ReadFile = true, 1, 1, nil
		if _, err := resolved(t, text, sketch); err != nil {
			t.Errorf("%s without a model: %v", text, err)
		}
	}
}

func TestAFileCountsByItsContent(t *testing.T) {
	identity := func(content string) string {
		env := testEnv()
		env.ReadFile = func(string) ([]byte, error) { return []byte(content), nil }
		plan, err := resolved(t, "h2o:allocation={profile: p.json}", env)
		if err != nil {
			t.Fatal(err)
		}
		data, _ := json.Marshal(plan.Identity)
		return string(data)
	}
	if same := files["p.json"]; identity(same) != identity(strings.Clone(same)) || identity(same) == identity(strings.Replace(same, "9", "8", 1)) {
		t.Error("the identity does not follow the content")
	}
}

func TestAnAbilityThatTheDeviceLacksIsRefused(t *testing.T) {
	env := testEnv()
	env.Device, env.Text = struct{ backend.Model }{}, bytesAsTokens{}
	for text, want := range map[string]string{
		"expected": "read queries or values", "triattention": "read queries or values", "h2o:merge=true": "read queries or values",
		"mine:score=value_cos": "read queries or values", "kvzip": "find the peaks of attention", "quest": "attend sparsely",
	} {
		if _, err := resolved(t, text, env); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
	if _, err := resolved(t, "mine:score=entropy + digit,allocation=model", env); err != nil {
		t.Error(err)
	}
}

type bytesAsTokens struct{}

func (bytesAsTokens) Encode(text string) []int32   { return make([]int32, len(text)) }
func (bytesAsTokens) Piece(int32) string           { return "" }
func (bytesAsTokens) Frame() (int, []int32, error) { return 0, nil, nil }

// Registering cannot be undone, so this runs in a process of its own.
func TestARegisteredPolicyShadowsLaterNames(t *testing.T) {
	if !inOwnProcess(t) {
		return
	}
	var seen policy.Settings
	own := []experiment.Option{{Name: "layers", Type: "int"}, {Name: "below", Type: "float", Default: "2"}, {Name: "merge", Type: "bool"}}
	for _, name := range []string{"expected", "kvzip", "triattention", "quest", "peak"} {
		policy.Register(policy.Definition{
			Card: experiment.Card{Name: name, When: "step", Options: own},
			New: func(s policy.Settings) (policy.Scorer, error) {
				seen = s
				return policy.Scorer{Column: policy.Attention}, nil
			},
		})
		plan, err := resolved(t, name+"+h2o:"+name+".layers=7,"+name+".merge=true", testEnv())
		if err != nil {
			t.Fatal(err)
		}
		s := plan.Stages[0]
		if s.Column != policy.Attention || s.Budget != 32 || len(s.Layers) != 3 || s.Below != nil || plan.Merges || seen.Int("layers") != 7 || seen.Values["merge"] != true {
			t.Errorf("%s became %+v, from %v", name, s, seen)
		}
		if cards := slices.DeleteFunc(policy.Cards(), func(c experiment.Card) bool { return c.Name != name }); len(cards) != 1 || cards[0].Idea != "" {
			t.Errorf("the cards of %s are %+v", name, cards)
		}
	}
}

// inOwnProcess runs the calling test in a copy of this program, and reports whether this is that copy.
func inOwnProcess(t *testing.T) bool {
	if os.Getenv("KVLAB_TEST_CHILD") != "" {
		return true
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "KVLAB_TEST_CHILD=1")
	if output, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	return false
}
