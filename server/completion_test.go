package server

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/server/internal/openai"
	"kvlab/server/protocol"
)

const gatePrompt = "The code is 4711. Remember it well, as the rest of this is mere filler. What is the code?"

// reply is a response as a client reads it.
type reply struct {
	status  int
	Choices []struct {
		Index    int
		Text     string
		Logprobs struct {
			Tokens   []string
			Logprobs []*float32           `json:"token_logprobs"`
			Top      []map[string]float32 `json:"top_logprobs"`
		}
		Finish string `json:"finish_reason"`
	}
	Usage openai.Usage
	Ran   openai.Ran `json:"kvlab"`
	Error struct{ Message, Type, Param, Code string }
}

// post sends the keys of a plain completion, written as the inside of a JSON object.
func (l *lab) post(ctx context.Context, keys string) (*http.Response, error) {
	r := must(http.NewRequestWithContext(ctx, http.MethodPost, l.URL+"/v1/completions", strings.NewReader("{"+keys+"}")))(l.t)
	r.Header.Set("Authorization", "Bearer "+l.Token)
	return l.HTTP.Do(r)
}

func (l *lab) complete(format string, args ...any) (r reply) {
	response, err := l.post(l.t.Context(), fmt.Sprintf(format, args...))
	if err == nil {
		defer response.Body.Close()
		r.status, err = response.StatusCode, json.NewDecoder(response.Body).Decode(&r)
	}
	if err != nil {
		l.t.Error(err)
	}
	return r
}

func directLane(t testing.TB, format string, args ...any) experiment.LaneResult {
	t.Helper()
	_, result := direct(t, parse(t, fmt.Sprintf(format, args...)), engine.RunOptions{})
	return result.Lanes[0]
}

func TestCompletionsEqualTheEnginesAndStoreNothing(t *testing.T) {
	l := newLab(t, Options{Serve: map[string]string{"small": "h2o:budget=24"}})
	const spec = `{prompt: %q, raw: true, max_tokens: 20, ignore_eos: true, temperature: 0.8, seed: %d, policies: [%q]}`
	for _, model := range []string{"small", "@h2o:budget=24", tinyModel + "@h2o:budget=24"} {
		r := l.complete(`"model": %q, "prompt": %q, "max_tokens": 20, "ignore_eos": true, "temperature": 0.8, "seed": 5, "n": 2`, model, gatePrompt)
		if len(r.Choices) != 2 {
			t.Fatalf("%s: %+v", model, r)
		}
		var held, full int64
		for i, choice := range r.Choices {
			want := directLane(t, spec, gatePrompt, 5+i, "h2o:budget=24")
			held, full = held+want.FinalBytes, full+directLane(t, spec, gatePrompt, 5+i, "full").FinalBytes
			if choice.Text != want.Text || choice.Index != i || choice.Finish != "length" {
				t.Errorf("%s gives %+v, want %q", model, choice, want.Text)
			}
		}
		if u := r.Usage; u.HeldBytes != held || u.SavedBytes != full-held || u.CompletionTokens != 40 || u.TotalTokens != 40+len(gatePrompt) {
			t.Errorf("%s used %+v, want %d held of %d", model, u, held, full)
		}
		if r.Ran.Budget != 24 || r.Ran.Certified {
			t.Errorf("%s ran %+v", model, r.Ran)
		}
	}
	if runs := call[[]protocol.Summary](l, protocol.RouteRuns, nil); len(runs) > 0 || strings.Contains(l.log.text(), "is 4711") {
		t.Errorf("the store has %v, and the log %s", runs, l.log.text())
	}
}

func TestAStreamJoinsToThePlainReply(t *testing.T) {
	l := newLab(t, Options{})
	keys := fmt.Sprintf(`"model": "@tova:budget=50%%", "prompt": [%q, "Another"], "max_tokens": 30, "ignore_eos": true`, gatePrompt)
	want := l.complete("%s", keys)
	response := must(l.post(t.Context(), keys+`, "stream": true, "stream_options": {"include_usage": true}`))(t)
	defer response.Body.Close()
	events := strings.Split(string(must(io.ReadAll(response.Body))(t)), "\n\n")
	var texts, finishes [2]string
	var chunk reply
	for _, event := range events[:len(events)-2] {
		chunk = reply{}
		must(0, json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &chunk))(t)
		for _, c := range chunk.Choices {
			texts[c.Index] += c.Text
			finishes[c.Index] += c.Finish
		}
	}
	if texts != [2]string{want.Choices[0].Text, want.Choices[1].Text} || finishes != [2]string{"length", "length"} ||
		chunk.Usage != want.Usage || events[len(events)-2] != "data: [DONE]" {
		t.Errorf("the stream gave %q, %q and %+v, want %+v", texts, finishes, chunk.Usage, want)
	}
}

func TestEchoScoresATextUnderThePolicy(t *testing.T) {
	l := newLab(t, Options{})
	scores := map[string][]float32{}
	for _, policy := range []string{"full", "streaming:budget=16"} {
		// The policy's own greedy text must score as it did when it was generated.
		want := directLane(t, `{tokens: [7], max_tokens: 40, ignore_eos: true, policies: [%q]}`, policy)
		r := l.complete(`"model": "@%s", "prompt": %s, "max_tokens": 0, "echo": true, "logprobs": 1`, policy, asJSON(append([]int{7}, want.Tokens...)))
		if len(r.Choices) != 1 {
			t.Fatalf("%+v", r)
		}
		got := r.Choices[0].Logprobs
		for _, logprob := range got.Logprobs[1:] {
			scores[policy] = append(scores[policy], *logprob)
		}
		if got.Logprobs[0] != nil || got.Top[0] != nil || !slices.Equal(scores[policy], want.Logprobs) || r.Usage.CompletionTokens != 0 {
			t.Errorf("%s scores %v, want %v", policy, scores[policy], want.Logprobs)
		}
	}
	if slices.Equal(scores["full"], scores["streaming:budget=16"]) {
		t.Error("the policy changed no score")
	}
	r := l.complete(`"model": "@full", "prompt": "Hello", "max_tokens": 2, "ignore_eos": true, "echo": true, "logprobs": 0`)
	if c := r.Choices[0]; c.Text != "Hello"+directLane(t, `{prompt: Hello, raw: true, max_tokens: 2, ignore_eos: true}`).Text || len(c.Logprobs.Tokens) != 7 {
		t.Errorf("an echo with a reply gives %+v", c)
	}
}

func TestRefusalsHaveOpenAIsShape(t *testing.T) {
	l := newLab(t, Options{Token: testToken, Limits: protocol.Limits{Steps: 50, Lanes: 4}})
	for keys, want := range map[string]string{
		`"model": "absent", "prompt": "Hi"`:                                         "404 model model_not_found",
		`"model": "../elsewhere@full", "prompt": "Hi"`:                              "403 model forbidden",
		`"model": "@h2o:budget=50%", "prompt": "Hi"`:                                "400 max_tokens invalid",
		`"model": "@h3o:budget=8", "prompt": "Hi"`:                                  "400  invalid",
		`"model": "@full", "prompt": "Hi", "logit_bias": {"1": 2}`:                  "400 logit_bias invalid",
		`"model": "@full", "prompt": "Hi", "max_tokens": 51`:                        "413  too_large",
		`"model": "@full", "prompt": "Hi", "n": 9000000000000000000`:                "413 n too_large",
		`"model": "@full", "prompt": [999999], "stream": true`:                      "400  invalid",
		`"model": "@snapkv:budget=64", "prompt": "Hi", "echo": true, "logprobs": 0`: "400 echo invalid",
		`"model": `: "400  invalid",
	} {
		if r := l.complete("%s", keys); fmt.Sprint(r.status, " ", r.Error.Param, " ", r.Error.Code) != want || r.Error.Type != "invalid_request_error" {
			t.Errorf("%s gives %d %+v, want %s", keys, r.status, r.Error, want)
		}
	}
	l.Token = "another"
	if r := l.complete(`"model": "@full", "prompt": "Hi"`); r.status != http.StatusUnauthorized || r.Error.Code != "invalid_api_key" {
		t.Errorf("a wrong token gives %d %+v", r.status, r.Error)
	}
}

func TestRequestsSharePassesAndThePrefixCache(t *testing.T) {
	l := newLab(t, Options{Engine: engine.Options{PrefixBytes: 1 << 20}})
	const keys = `"model": "@streaming:budget=24", "prompt": "%s %d", "max_tokens": 30, "ignore_eos": true`
	l.complete(keys, gatePrompt, 0)
	l.device.hold(0)
	var clients sync.WaitGroup
	for i := range 16 {
		clients.Go(func() {
			if r := l.complete(keys, gatePrompt, i); r.Usage.Prompt.CachedTokens == 0 {
				t.Errorf("request %d used %+v", i, r.Usage)
			}
		})
	}
	eventually(t, "all are in the engine", func() bool { busy, _ := l.server.queue.load(); return busy == 16 })
	before := l.device.count()
	l.device.resume()
	clients.Wait()
	if passes := l.device.count() - before; passes > 16*30/4 {
		t.Errorf("16 replies of 30 tokens took %d passes", passes)
	}
}

func TestAClientThatLeavesFreesItsLane(t *testing.T) {
	l := newLab(t, Options{})
	l.device.hold(3)
	ctx, leave := context.WithCancel(t.Context())
	response := must(l.post(ctx, `"model": "@full", "prompt": "Hi", "max_tokens": 2000, "ignore_eos": true, "stream": true`))(t)
	defer response.Body.Close()
	must(bufio.NewReader(response.Body).ReadString('\n'))(t)
	leave()
	l.device.resume()
	eventually(t, "the request ends", func() bool { working, _ := l.server.working.state(); return working == 0 })
	if passes, bytes := l.device.count(), l.server.models.usage().Bytes; passes >= 2000 || bytes != 0 {
		t.Errorf("it took %d passes, and holds %d bytes", passes, bytes)
	}
}
