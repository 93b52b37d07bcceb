package engine

import (
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/engine/policy"
)

// saying runs a spec whose one lane begins its reply with the given text. The tiny model has a token for each byte.
func saying(t *testing.T, m *Model, spec experiment.Spec, text string) outcome {
	t.Helper()
	return runWith(t, m, spec, RunOptions{Script: []LaneScript{{Tokens: m.Tokenizer().Encode(text)}}})
}

func (o outcome) streamed(lane int) (text string) {
	for _, step := range o.steps {
		text += step.Lanes[lane].Text
	}
	return text
}

func TestAReplyEndsBeforeAStopStringThatIsNeverShown(t *testing.T) {
	m := load(t, "llama", Options{})
	for _, c := range []struct {
		stops            []string
		said, text, stop string
		tokens           int
	}{
		{[]string{"\n\nQ:"}, "A: 7\n\nQ: more", "A: 7", "stop", 8},
		{[]string{"\n\nQ:"}, "a\n\nb\n\n\nQ:...", "a\n\nb\n", "stop", 9},
		{[]string{"bc", "abc"}, "xabcd", "x", "stop", 4},
		{[]string{"é!"}, "cafè é!...", "cafè ", "stop", 9},
		{[]string{"END"}, "ends with EN", "ends with EN", "length", 12},
		{[]string{"END"}, "at last: END", "at last: ", "stop", 12},
		{[]string{"<|im_start|>"}, "one<|im_start|>two", "one", "stop", 4},
		{[]string{"END"}, "EN<|im_end|>D", "EN", "eos", 3},
	} {
		got := saying(t, m, experiment.Spec{Prompt: "Hi", MaxTokens: 12, Stop: c.stops}, c.said)
		lane := got.Lanes[0]
		if lane.Text != c.text || lane.Stop != c.stop || len(lane.Tokens) != c.tokens || got.streamed(0) != c.text {
			t.Errorf("%q: %q, streamed as %q, stop %s after %d tokens", c.said, lane.Text, got.streamed(0), lane.Stop, len(lane.Tokens))
		}
	}
}

func TestTheNextTurnReadsAReplyWithoutItsStopString(t *testing.T) {
	m := load(t, "llama", Options{})
	turns := saying(t, m, parse(t, "{turns: [Hi, More], max_tokens: 9, stop: END}"), "YesEND").Lanes[0].Turns
	want := mustRun(t, m, parse(t, "{messages: [Hi, {role: assistant, content: 'Yes'}, More], max_tokens: 1}")).PromptTokens
	if turns[0].Stop != "stop" || turns[1].PromptTokens != want {
		t.Errorf("got %+v, want a second prompt of %d tokens", turns, want)
	}
}

func TestAThinkingBudgetClosesTheBlockInEveryLane(t *testing.T) {
	m := load(t, "llama", Options{})
	closing := m.Tokenizer().Encode("</think>\n\n")
	for _, budget := range []int{0, 5} {
		spec := parse(t, "{raw: true, prompt: 'A long enough question. <think>', max_tokens: 20, ignore_eos: true, shadow: true, budget: 8, policies: [full, h2o]}")
		spec.ThinkingBudget = &budget
		for _, lane := range mustRun(t, m, spec).Lanes {
			if !slices.Equal(lane.Tokens[budget:][:len(closing)], closing) || !lane.ThinkingCut || lane.ThinkingTokens != budget+len("</think>") {
				t.Errorf("budget %d, %s: %q with %d tokens of thinking", budget, lane.Label, lane.Text, lane.ThinkingTokens)
			}
		}
	}
	spec := parse(t, "{prompt: Hi, max_tokens: 22, ignore_eos: true, thinking_budget: 3}")
	if lane := saying(t, m, spec, "a<think>bcd").Lanes[0]; !strings.HasPrefix(lane.Text, "a<think>bcd</think>\n\n") {
		t.Errorf("a block that the model opened gave %q", lane.Text)
	}
	spec.ThinkingBudget = new(11)
	if lane := saying(t, m, spec, "<think>b</think>cdefgh").Lanes[0]; lane.ThinkingCut || lane.ThinkingTokens != len("<think>b</think>") {
		t.Errorf("a block that ended in time gave %+v", lane)
	}
}

func TestThinkingHasItsOwnRole(t *testing.T) {
	m := load(t, "llama", Options{})
	job, err := m.Prepare(parse(t, "messages: [Hi, {role: assistant, content: '<think>a</think>b'}, More]"))
	if err != nil {
		t.Fatal(err)
	}
	reasoning := func(tokens []int32, roles []policy.Role) (text string) {
		for i, piece := range m.pieces(tokens) {
			if roles[i] == policy.Reasoning {
				text += piece
			}
		}
		return text
	}
	r := newReply(job.rules, job.first)
	for _, token := range m.tokenizer.Continue("x<thin<think>y</think>z").IDs {
		r.add(token)
	}
	if given, made := reasoning(job.first.prompt.IDs, job.first.roles), reasoning(r.tokens, r.roles); given != "<think>a</think>" || made != "<think>y</think>" {
		t.Errorf("reasoning is %q in the prompt and %q in the reply", given, made)
	}
}

func TestAGivenReplyIsScoredInEveryLane(t *testing.T) {
	m := load(t, "llama", Options{})
	spec := parse(t, "{prompt: Tell me something., cache: f32, max_tokens: 3, stop: ab, budget: 50%, policies: [full, h2o], reply: abababababababab}")
	got, tokens := mustRun(t, m, spec), m.Tokenizer().Encode(spec.Reply)
	spec.Reply, spec.Stop, spec.MaxTokens = "", nil, len(tokens)
	want := runWith(t, m, spec, RunOptions{Script: []LaneScript{{Tokens: tokens}, {Tokens: tokens}}})
	spec.ReplyTokens = tokens
	for i, lane := range got.Lanes {
		sameRun(t, "reply", lane, want.Lanes[i])
		sameRun(t, "reply_tokens", mustRun(t, m, spec).Lanes[i], lane)
		if lane.Stop != "eos" || lane.LoopAt != nil || want.Lanes[i].LoopAt == nil || lane.Text != "abababababababab" {
			t.Errorf("%+v", lane)
		}
	}
	if slices.Equal(got.Lanes[0].Logprobs, got.Lanes[1].Logprobs) {
		t.Error("eviction changed no log-probability")
	}
}

func TestPinningThePromptKeepsWhatWasGiven(t *testing.T) {
	m := load(t, "llama", Options{})
	got := mustRun(t, m, exact(t, 30, 40, 36, "random:pin=prompt,when=window,recent=4,every=4"))
	for _, held := range heads(got.Lanes[0]) {
		if !holdsAll(held, positions(0, 30)) || len(held) > 40 {
			t.Errorf("a head holds %v", held)
		}
	}
	spec := parse(t, "{turns: [Hi, More], max_tokens: 30, budget: 60, policies: 'streaming:pin=prompt,sinks=0'}")
	got = saying(t, m, spec, strings.Repeat("a", 60))
	lane := got.Lanes[0]
	first, second := lane.Turns[0].PromptTokens, lane.Turns[1].PromptTokens
	if held := lane.Kept[0][0]; !holdsAll(held, positions(0, first, first+30, second)) || slices.Contains(held, int32(first)) {
		t.Errorf("with prompts to %d and %d, a head holds %v", first, second, held)
	}
}

func TestFirstExposedDoesNotDependOnTheBudget(t *testing.T) {
	m := load(t, "llama", Options{})
	for lane, want := range map[string]int{
		"full": -1, "full:cache=q8": 1, "truncate": 0, "snapkv": 1, "h2o": 1, "deferkv": 2, "raas": 2,
		"h2o:when=chunk,chunk=16": 0, "h2o:when=window,every=4": 5, "h2o:when=window,every=9": -1,
	} {
		for _, budget := range []int{20, 5000} {
			got := -1
			if step := mustRun(t, m, exact(t, 40, 8, budget, lane)).Lanes[0].FirstExposed; step != nil {
				got = *step
			}
			if got != want {
				t.Errorf("%s at %d: exposed from step %d, want %d", lane, budget, got, want)
			}
		}
	}
}

func TestAShadowDivergesFromTheHiddenFullLane(t *testing.T) {
	m, spec := load(t, "llama", Options{}), exact(t, 60, 16, 20, "streaming", "full")
	want := *mustRun(t, m, spec).Lanes[0].FirstDivergence
	spec.Policies, spec.Shadow = spec.Policies[:1], true
	got := mustRun(t, m, spec)
	if step := got.Lanes[0].FirstDivergence; step == nil || *step != want || !got.steps[want].Lanes[0].Diverged || len(got.steps[0].Lanes) != 1 {
		t.Errorf("diverges at %v, want %d", step, want)
	}
}

func TestKeysCoverWhatShapesAReply(t *testing.T) {
	m, seen := load(t, "llama", Options{}), map[string]string{}
	for _, extra := range []string{"seed: 0", "stop: a", "stop: b", "thinking_budget: 0", "thinking_budget: 1", "reply: a", "reply: b", "date: 2026-01-15"} {
		job, err := m.Prepare(parse(t, "prompt: Hi\n"+extra))
		if err != nil {
			t.Fatal(err)
		}
		key, err := job.Key()
		if err != nil || seen[key] != "" {
			t.Errorf("%s has the key of %s (%v)", extra, seen[key], err)
		}
		seen[key] = extra
	}
}
