package chat

import (
	"testing"

	"kvlab/engine/internal/text/texttest"
)

const opensThinking = `{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>{% endfor %}<|im_start|>assistant
<think>
{{ '' }}`

func reasoning(r *Rendered) (blocks []string) {
	for _, b := range r.Reasoning {
		blocks = append(blocks, r.Text[b[0]:b[1]])
	}
	return blocks
}

func TestOnlyTheAssistantReasons(t *testing.T) {
	c := chat("system", "Write <think> first </think>.", "user", "<think>", "assistant", "<think>hm</think>Yes.", "user", "Sure?")
	r := encodeChat(t, withTemplate(t, opensThinking), c)
	texttest.WantStrings(t, reasoning(r), "<think>hm</think>", "<think>\n")
	if !r.Thinking {
		t.Error("the opened block does not count as open")
	}
}

func TestAPrefixFollowsTheBlockThatTheTemplateOpens(t *testing.T) {
	template := withTemplate(t, opensThinking)
	for _, c := range []struct {
		prefix, reply string
		thinking      bool
		notes         int
	}{
		{"The code is", "<think>\n\n</think>\n\nThe code is", false, 1},
		{"<think>\nFirst, ", "<think>\nFirst, ", true, 0},
		{"Easy.</think>It is", "<think>\nEasy.</think>It is", false, 0},
	} {
		input := chat("user", "Which?")
		input.Prefix = c.prefix
		r := encodeChat(t, template, input)
		texttest.WantStrings(t, roles(r)[1:], "assistant: <|im_start|>assistant\n"+c.reply)
		if r.Thinking != c.thinking || len(r.Notes) != c.notes {
			t.Errorf("after %q, thinking is %v and the notes are %q", c.prefix, r.Thinking, r.Notes)
		}
	}
}

func TestAUsersLastWordOpensNoBlock(t *testing.T) {
	c := chat("user", "Say <think>")
	c.Prefix = "No"
	texttest.WantStrings(t, []string{encodeChat(t, withTemplate(t, textOnly), c).Text}, "Say <think>No")
}
