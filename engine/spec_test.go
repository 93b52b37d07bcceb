package engine

import (
	"strings"
	"testing"
	"unicode/utf8"

	"kvlab/engine/experiment"
	"kvlab/engine/internal/chat"
)

func TestBadSpecsNameTheCauseAndTheFix(t *testing.T) {
	m := load(t, "llama", Options{})
	for spec, want := range map[string]string{
		"policies: [h20], budget: 9":                                     `unknown policy "h20"; did you mean "h2o"?`,
		"policies: [{name: lazzy, score: code}], budget: 9":              `did you mean "lazy"?`,
		"policies: [{name: lazy, windw: 4}], budget: 9":                  `unknown option "windw"; did you mean "window"?`,
		"policies: [h2o]":                                                "there is no budget",
		"policies: [{name: snapkv, sinks: 4, window: 16}], budget: 8":    "budget 8 is below sinks 4 + window 16; raise budget or lower sinks or window",
		"policies: [streaming], budget: 3":                               "budget 3 is below sinks 4",
		"policies: [{name: lazy, window: 8}], budget: 8":                 "must be above window 8",
		"policies: [snapkv], budget: 1%":                                 "keeps nothing",
		"policies: [h2o], budget: 1KiB":                                  "below one page for each head, which takes 4096 bytes",
		"policies: [{name: snapkv, pool: 4}], budget: 64":                "give an odd number",
		"policies: [{name: h2o, recent: -1}], budget: 64":                "give a whole number from 0",
		"policies: [{name: h2o, every: 4}], budget: 64":                  "every does nothing without when: window",
		"policies: [{name: snapkv+h2o, every: 4}], budget: 64":           "every does nothing without when: window",
		"policies: [{name: kmean+mine, score: attn}], budget: 64":        `"kmean" and "mine" are both unknown`,
		"policies: [{name: lazy, when: prompt}], budget: 64":             "before any decode step",
		"policies: [{name: ada, share: layer}], budget: 64":              "use share: head",
		"policies: [kmeans+tova], budget: 64":                            "give the chain one share",
		"policies: [{name: full, cache: f32}]":                           "can only narrow",
		"policies: [{name: h2o, pin: user}], budget: 8":                  "budget 8 is below pins",
		"policies: [{name: h2o, pin: system}], budget: 64":               "no system part",
		"policies: [{name: h2o, pin: {text: moon}}], budget: 64":         `"moon" is not in the prompt`,
		"policies: [{name: h2o, pin: {range: [900, 901]}}], budget: 64":  "beyond the last position",
		"policies: [{name: mine, score: 'attn / agee'}], budget: 64":     `column 8: unknown name "agee"; did you mean "age"?`,
		"policies: [{name: mine, score: a, state: {age: 1}}], budget: 9": "has the name of a signal",
		"policies: [oracle], budget: 64, turns: [More]":                  "give the conversation as messages",
		"policies: [truncate+oracle], budget: 64":                        "not that of a truncated prompt",
		"max_tokens: 40000":                                              "context of 32768; lower max_tokens to 32735",
	} {
		_, err := m.Prepare(parse(t, "{prompt: It is sunny now, "+spec+"}"))
		if !experiment.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot  %v\nwant %s", spec, err, want)
		}
	}
	if _, err := m.Prepare(exact(t, 32769, 1, 0)); err == nil || !strings.Contains(err.Error(), "has 32769 tokens, and the model's context is 32768") {
		t.Errorf("a long prompt gave %v", err)
	}
	if _, err := m.Prepare(parse(t, "tokens: [1, 259]")); err == nil || !strings.Contains(err.Error(), "token 259 at position 1") {
		t.Errorf("a bad token gave %v", err)
	}
}

func TestATruncatedPromptThatIsStillTooLong(t *testing.T) {
	_, err := load(t, "llama", Options{}).Prepare(exact(t, 33000, 10, 32760, "truncate"))
	if !experiment.IsInvalid(err) || !strings.Contains(err.Error(), "lower budget or max_tokens by 2") {
		t.Errorf("got %v", err)
	}
}

func TestATokenizerOfAnotherModelIsNamed(t *testing.T) {
	m := load(t, "llama", Options{})
	other, err := LoadTokenizer(t.Context(), "internal/text/testdata/chatml", nil)
	if err != nil {
		t.Fatal(err)
	}
	m.tokenizer = other.t
	if m.template, err = chat.Load("internal/text/testdata/chatml", other.t); err != nil {
		t.Fatal(err)
	}
	if _, err := m.Prepare(parse(t, "prompt: Hello")); !experiment.IsInvalid(err) || !strings.Contains(err.Error(), "files are of one model") {
		t.Errorf("got %v", err)
	}
}

func TestCheckAcceptsWhatAModelCouldRun(t *testing.T) {
	for _, budget := range []string{"64", "1%", "100%", "8MiB"} {
		spec := parse(t, "{prompt: Hi, budget: "+budget+"}")
		spec.Policies = policies(t, append(policyNames(), awkwardLanes...)...)
		spec.Cache = "f32"
		if err := Check(spec); err != nil {
			t.Errorf("budget %s: %v", budget, err)
		}
	}
	if err := Check(parse(t, "{prompt: Hi, budget: 2, policies: streaming}")); !experiment.IsInvalid(err) {
		t.Errorf("got %v", err)
	}
}

func TestPercentagesAndDefaultsThatDoNotFit(t *testing.T) {
	spec := parse(t, "{raw: true, max_tokens: 80, budget: 25%, question: abcdefghijklmnopqrst, context: "+strings.Repeat("x", 100)+"}")
	spec.Policies = policies(t, "snapkv", "deferkv", "h2o", "truncate", "kmeans+h2o", "full")
	got := mustRun(t, load(t, "llama", Options{}), spec)
	for i, want := range []int{25, 30, 50, 25, 50, 0} {
		if got.Lanes[i].Budget != want {
			t.Errorf("%s has budget %d, want %d", got.Lanes[i].Label, got.Lanes[i].Budget, want)
		}
	}
	// The window of 32 has become 12, and the question came after the eviction.
	held := got.Lanes[0].Kept[0][0]
	if !holdsAll(held, positions(88, 120)) || holdsAll(held, positions(75, 88)) || !got.QuestionHidden || *got.Lanes[0].FirstAffected != 0 {
		t.Errorf("snapkv kept %v", held)
	}
}

func TestATemplatedQuestionIsCutWhereItBegins(t *testing.T) {
	m := load(t, "llama", Options{})
	got := mustRun(t, m, parse(t, "{context: 'Who? Nobody.', question: 'Who?', max_tokens: 1}")).plan
	whole := mustRun(t, m, parse(t, `{prompt: "Who? Nobody.\n\nWho?", max_tokens: 1}`)).plan
	if late := strings.Join(got.Pieces[got.QuestionAt:], ""); late != "Who?<|im_end|>\n<|im_start|>assistant\n" || asJSON(t, got.Prompt) != asJSON(t, whole.Prompt) {
		t.Errorf("the question is %q", late)
	}
}

func TestKeysFollowWhatChangesAResult(t *testing.T) {
	key := func(m *Model, spec string) string {
		job, err := m.Prepare(parse(t, "{prompt: Hi, "+spec+"}"))
		if err != nil {
			t.Fatal(err)
		}
		k, err := job.Key()
		if err != nil {
			t.Fatal(err)
		}
		return k
	}
	m, base := load(t, "llama", Options{}), "budget: 40, policies: h2o"
	if key(m, base) != key(load(t, "llama", Options{Backend: CPU(2)}), "model: x, cache: f16, max_tokens: 200, "+base) {
		t.Error("threads or spelt-out defaults change the key")
	}
	seen := map[string]bool{key(load(t, "qwen2", Options{}), base): true}
	for _, spec := range []string{base, base + ", seed: 1", base + ", shadow: true", "budget: 41, policies: h2o", "budget: 40, policies: 'h2o:recent=3,label=h2o'",
		"budget: 40, recurrence: true", "budget: 80, recurrence: true"} {
		if k := key(m, spec); seen[k] {
			t.Errorf("%s repeats a key", spec)
		} else {
			seen[k] = true
		}
	}
}

// Random bytes split characters all the time.
func TestStreamedPiecesJoinToTheText(t *testing.T) {
	spec := exact(t, 30, 300, 20, "full", "h2o")
	spec.Temperature, spec.IgnoreEOS = 5, false
	got := mustRun(t, load(t, "llama", Options{}), spec)
	for i, lane := range got.Lanes {
		var text strings.Builder
		for step, s := range got.steps {
			if f := s.Lanes[i]; !utf8.ValidString(f.Text) || f.Last != (step == len(lane.Tokens)-1) || (f.Token < 0) != (step >= len(lane.Tokens)) {
				t.Fatalf("step %d: %+v", step, f)
			}
			text.WriteString(s.Lanes[i].Text)
		}
		if text.String() != lane.Text || (lane.Stop == "eos") != (lane.Tokens[len(lane.Tokens)-1] == 258) {
			t.Errorf("%s streamed %q and ended, by %s, with %q", lane.Label, text.String(), lane.Stop, lane.Text)
		}
	}
}
