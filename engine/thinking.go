package engine

import (
	"slices"
	"strings"

	"kvlab/engine/internal/chat"
	"kvlab/engine/policy"
)

// thinkingEnd is what closes a block for the model.
const thinkingEnd = chat.ThinkClose + "\n\n"

// thinking follows a reply into and out of its thinking blocks.
type thinking struct {
	open bool
	// tail is the end of the text since the last marker, as a marker may span tokens.
	tail string
	// spent counts the tokens that followed an opening marker, up to and with the closing one.
	spent int
	// owed is what is left of the tokens that close a block for the model, and cut says that they began.
	owed []int32
	cut  bool
}

// closing is the tokens that must come next because the budget for thinking is spent.
func (r *reply) closing() []int32 {
	t := &r.thinking
	if len(t.owed) == 0 && t.open && t.spent >= r.rules.thinkingBudget && r.given == nil {
		return r.rules.closing
	}
	return t.owed
}

// followThinking appends a token with its role.
func (r *reply) followThinking(token int32) {
	t := &r.thinking
	if closing := r.closing(); len(closing) > 0 && token == closing[0] { // a script may say otherwise
		t.owed, t.cut = closing[1:], true
	}
	role := policy.Assistant
	if t.open {
		role = policy.Reasoning
		t.spent++
	}
	r.tokens, r.roles = append(r.tokens, token), append(r.roles, role)
	if r.rules.tokenizer == nil {
		return
	}
	t.tail += r.piece(token)
	for {
		_, after, found := strings.Cut(t.tail, t.awaited())
		if !found {
			break
		}
		t.open, t.tail = !t.open, after
		if t.open {
			r.markReasoning(len(chat.ThinkOpen) + len(after))
		}
	}
	t.tail = t.tail[max(0, len(t.tail)-len(chat.ThinkClose)):]
}

// awaited is the marker that would end the present state.
func (t *thinking) awaited() string {
	if t.open {
		return chat.ThinkClose
	}
	return chat.ThinkOpen
}

// markReasoning gives that role to the tokens that hold the reply's last bytes.
func (r *reply) markReasoning(bytes int) {
	for i, token := range slices.Backward(r.tokens) {
		if bytes <= 0 {
			return
		}
		r.roles[i] = policy.Reasoning
		bytes -= len(r.piece(token))
	}
}

func (r *reply) thinkingTokens() (n int) {
	for _, role := range r.roles {
		if role == policy.Reasoning {
			n++
		}
	}
	return n
}
