package cli

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
)

func TestAQuestionAfterMessagesIsTheSameChatButHidden(t *testing.T) {
	const question = "What is the code of the gate?"
	history := "{role: system, content: Be brief.}, {role: user, content: '" + strings.Repeat("The code is 259. ", 6) + "'}, {role: assistant, content: Noted.}"
	run := func(input string) (result experiment.Result) {
		spec := "{model: " + tinyLlama + ", max_tokens: 3, ignore_eos: true, budget: 64, policies: [full, snapkv], " + input + "}"
		status, stdout, stderr := command(spec, "run", "-", "--json")
		if err := json.Unmarshal([]byte(stdout), &result); err != nil || status != 0 {
			t.Fatal(status, err, stderr)
		}
		return result
	}
	seen := run("messages: [" + history + ", {role: user, content: '" + question + "'}]")
	hidden := run("messages: [" + history + "], question: '" + question + "'")
	if seen.QuestionHidden || !hidden.QuestionHidden || seen.PromptTokens != hidden.PromptTokens || !slices.Equal(seen.Lanes[0].Tokens, hidden.Lanes[0].Tokens) {
		t.Errorf("the full cache must read one prompt either way: %+v and %+v", seen, hidden)
	}
	// The checkpoint has a token for each byte, and what follows the cut is never evicted.
	if spared := seen.Lanes[1].Evicted - hidden.Lanes[1].Evicted; spared < 4*len(question) || hidden.Lanes[1].Evicted == 0 {
		t.Errorf("hiding the question spares %d entries, and %d are evicted", spared, hidden.Lanes[1].Evicted)
	}
}
