package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
)

const loggedChat = `
cache: f32
max_tokens: 6
ignore_eos: true
budget: 40
turns:
  - {role: system, content: Be brief.}
  - My order is 5512.
  - {role: assistant, content: "<think>hm</think>Noted, thanks."}
  - Is it late?
  - {role: assistant, content: By a day.}
  - Which order was it?
`

// flat is the conversation as one prompt.
func flat(spec experiment.Spec) experiment.Spec {
	spec.Messages, spec.Turns, spec.Policies = spec.Turns, nil, nil
	return spec
}

// checkNothingRevives follows a lane's trace, and fails unless it ends in the kept positions.
func checkNothingRevives(t *testing.T, got outcome, lane int) {
	t.Helper()
	for head, kept := range heads(got.Lanes[lane]) {
		gone, end := map[int32]bool{}, 0
		for _, s := range got.steps[:len(got.Lanes[lane].Tokens)] {
			trace := s.Trace.Lanes[lane]
			for p := range gone {
				if trace.Fed != nil && int(p) >= trace.FedAt {
					delete(gone, p) // another token stands there now
				}
			}
			end = s.Lanes[lane].Position
			if trace.Evicted != nil {
				for _, p := range trace.Evicted[head] {
					gone[p] = true
				}
			}
		}
		if want := slices.DeleteFunc(positions(0, end), func(p int32) bool { return gone[p] }); !slices.Equal(kept, want) {
			t.Errorf("%s, head %d holds %v, and its trace leaves %v", got.Lanes[lane].Label, head, kept, want)
		}
	}
}

func closeLogprobs(a, b []float32) bool {
	return slices.EqualFunc(a, b, func(x, y float32) bool { return math.Abs(float64(x-y)) <= 1e-4 })
}

// rewriting drops the thinking of earlier replies, as Qwen3's template does.
func rewriting(t *testing.T) *Model {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(referenceDir+"/llama")); err != nil {
		t.Fatal(err)
	}
	config, _ := json.Marshal(map[string]string{"eos_token": "<|im_end|>", "chat_template": `{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}` +
		`{{ m.content if loop.last else m.content.split('</think>')[-1] }}{{ '<|im_end|>\n' }}{% endfor %}` +
		`{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`})
	if err := os.WriteFile(filepath.Join(dir, "tokenizer_config.json"), config, 0o644); err != nil {
		t.Fatal(err)
	}
	m, err := Load(context.Background(), dir, Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func TestALoggedConversationReplaysOnOneCache(t *testing.T) {
	for name, m := range map[string]*Model{"plain": load(t, "llama", Options{}), "rewriting": rewriting(t)} {
		spec := parse(t, loggedChat)
		spec.Shadow, spec.Policies = true, policies(t, "full", "h2o", "lazy", "snapkv", "deferkv", "truncate", "keyformer", "raas", "h2o:when=chunk,chunk=9")
		got, want := mustRun(t, m, spec), mustRun(t, m, flat(spec))
		full := got.Lanes[0]
		if turns := full.Turns; len(turns) != 3 || turns[0].Text != "<think>hm</think>Noted, thanks." || turns[1].Stop != "logged" ||
			turns[2].PromptTokens != want.PromptTokens || !closeLogprobs(full.Logprobs[turns[2].Step:], want.Lanes[0].Logprobs) {
			t.Fatalf("%s: turns are %+v", name, turns)
		}
		for i, lane := range got.Lanes {
			checkNothingRevives(t, got, i)
			if i > 0 && (lane.Evicted == 0 || lane.Shadow.KL <= 0) {
				t.Errorf("%s: %s evicted %d with KL %g", name, lane.Label, lane.Evicted, lane.Shadow.KL)
			}
		}
		cut := flat(spec)
		cut.Policies = policies(t, "truncate")
		if lane := got.Lanes[5]; !closeLogprobs(lane.Logprobs[lane.Turns[2].Step:], mustRun(t, m, cut).Lanes[0].Logprobs) {
			t.Errorf("%s: truncate in turns differs from truncate on the whole prompt", name)
		}
	}
}

func TestEachLaneConversesWithItsOwnReplies(t *testing.T) {
	m := load(t, "llama", Options{})
	spec := parse(t, "{cache: f32, max_tokens: 30, temperature: 2, budget: 30, shadow: true, prompt: Tell me a long story., turns: [Go on., More., Then, The end.]}")
	spec.Policies = policies(t, "full", "h2o", "snapkv", "scissorhands")
	got := mustRun(t, m, spec)
	for i, lane := range got.Lanes {
		checkNothingRevives(t, got, i)
		said := experiment.Spec{Messages: []experiment.Message{{Role: "user", Content: spec.Prompt}}, MaxTokens: 1}
		var replies []string
		for turn, user := range spec.Turns {
			said.Messages = append(said.Messages, experiment.Message{Role: "assistant", Content: lane.Turns[turn].Text}, user)
			replies = append(replies, lane.Turns[turn].Text)
		}
		if want := mustRun(t, m, said).PromptTokens; lane.Turns[4].PromptTokens != want || lane.Text != strings.Join(append(replies, lane.Turns[4].Text), "\n\n") {
			t.Errorf("%s: the last prompt has %d tokens, want %d", lane.Label, lane.Turns[4].PromptTokens, want)
		}
		alone := spec
		alone.Policies, alone.Shadow = spec.Policies[i:i+1], false
		sameRun(t, "alone", mustRun(t, m, alone).Lanes[0], lane)
	}
}

func TestAnswersToLoggedTurnsLeaveTheCacheAlone(t *testing.T) {
	m, spec := load(t, "llama", Options{}), parse(t, loggedChat)
	spec.Policies = policies(t, "full", "h2o", "lazy", "snapkv")
	plain := mustRun(t, m, spec)
	spec.AnswerTurns = true
	got := mustRun(t, m, spec)
	spec.Turns = spec.Turns[:4]
	for i, want := range mustRun(t, m, spec).Lanes {
		sameRun(t, "with answers", got.Lanes[i], plain.Lanes[i])
		if turn := got.Lanes[i].Turns[1]; turn.Answer != want.Turns[1].Text || turn.AnswerStop != "length" {
			t.Errorf("%s answers %+v, want %q", want.Label, turn, want.Turns[1].Text)
		}
	}
}

const longReply = `
cache: f32
max_tokens: 4
ignore_eos: true
turns:
  - Hi
  - {role: assistant, content: "<think>Code 5512. This goes on for much longer than any window of these tests could reach.</think>Yes."}
  - And?
`

func TestAPinInALoggedReplyHoldsWhileItIsFed(t *testing.T) {
	m, spec := load(t, "llama", Options{}), parse(t, longReply)
	spec.Policies = policies(t, "streaming:budget=40,pin={text: Code 5512}", "streaming:budget=40,pin={random: 30}", "streaming:budget=40")
	spec.AnswerTurns, spec.MaxTokens = true, 60
	got := mustRun(t, m, spec)
	at := int32(got.PromptTokens + len("<think>"))
	if held := got.Lanes[0].Kept[0][0]; !holdsAll(held, positions(int(at), int(at)+9)) || slices.Contains(got.Lanes[2].Kept[0][0], at) {
		t.Errorf("the pin is at %d, and the lane holds %v", at, held)
	}
	for _, span := range got.Lanes[1].Pinned {
		if !holdsAll(got.Lanes[1].Kept[0][0], positions(span[0], span[1])) {
			t.Errorf("the random pin %v was lost", span)
		}
	}
	if pinned, plain := got.Lanes[0].Turns[0].Answer, got.Lanes[2].Turns[0].Answer; pinned != plain {
		t.Errorf("a pin in the log changed the answer in its place from %q to %q", plain, pinned)
	}
}

// The rewind drops the whole window, so the lane reads its sinks and the new text as one unbroken prompt.
func TestRenumberedSinksFollowARewind(t *testing.T) {
	m, spec := rewriting(t), parse(t, longReply)
	whole := mustRun(t, m, flat(spec)).plan.Prompt
	for _, sinks := range []int{4, 30} {
		spec.Policies = policies(t, fmt.Sprintf("streaming:renumber=true,sinks=%d,budget=64", sinks))
		got := mustRun(t, m, spec)
		want := exact(t, 0, 1, 0)
		want.Tokens = slices.Concat(whole[:min(sinks, got.PromptTokens)], whole[got.PromptTokens:])
		lane := got.Lanes[0]
		if got, want := lane.Logprobs[lane.Turns[1].Step:][:1], mustRun(t, m, want).Lanes[0].Logprobs; !closeLogprobs(got, want) {
			t.Errorf("%d sinks: got %v, want %v", sinks, got, want)
		}
	}
}
