package engine

import (
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

// conversation is a chat that stands at a reply. It is a value: copies go on independently.
type conversation struct {
	said, rest []experiment.Message
	// generated has the indices in said of the replies that the model made up.
	generated []int
}

// openConversation returns a spec's chat at its first reply.
func openConversation(spec experiment.Spec) conversation {
	c := conversation{said: spec.Messages, rest: spec.Turns}
	switch {
	case spec.Prompt != "":
		c.said = []experiment.Message{{Role: "user", Content: spec.Prompt}}
	case spec.Context != "":
		c.said = []experiment.Message{{Role: "user", Content: spec.Context + "\n\n" + spec.Question}}
	case spec.Question != "":
		c.said = append(slices.Clip(c.said), experiment.Message{Role: "user", Content: spec.Question})
	}
	return c.toReply()
}

// toReply takes messages until the model is to speak: where the log has it speak,
// between two user turns, or at the end.
func (c conversation) toReply() conversation {
	c.said = slices.Clip(c.said)
	asked := slices.ContainsFunc(c.said, func(m experiment.Message) bool { return m.Role == "user" })
	for ; len(c.rest) > 0; c.rest = c.rest[1:] {
		next := c.rest[0]
		if asked && (next.Role == "assistant" || next.Role == "user" && c.said[len(c.said)-1].Role == "user") {
			break
		}
		c.said, asked = append(c.said, next), asked || next.Role == "user"
	}
	return c
}

// logged reports whether the present reply is in the log.
func (c conversation) logged() bool { return len(c.rest) > 0 && c.rest[0].Role == "assistant" }

// last reports whether no reply follows the present one.
func (c conversation) last() bool { return len(c.rest) == 0 || len(c.rest) == 1 && c.logged() }

// replied returns the chat with the present reply said: the logged one, or else generated.
func (c conversation) replied(generated string) conversation {
	reply := experiment.Message{Role: "assistant", Content: generated}
	if c.logged() {
		reply, c.rest = c.rest[0], c.rest[1:]
	} else {
		c.generated = append(slices.Clip(c.generated), len(c.said))
	}
	c.said = append(slices.Clip(c.said), reply)
	return c
}

// loggedTokens gives what the model would have had to generate after p to say
// the logged reply with which whole ends.
func (m *Model) loggedTokens(p, whole *prompt) []int32 {
	tokens := whole.IDs[min(whole.tokenAt(commonPrefix([]byte(p.Text), []byte(whole.Text))), len(whole.IDs)-1):]
	for i, token := range slices.Backward(tokens) {
		if slices.Contains(m.eos, token) {
			return tokens[:i+1]
		}
	}
	return tokens
}

func commonPrefix[T comparable](a, b []T) int {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// placeholderReply stands for a reply that has yet to be generated.
const placeholderReply = "."

// outline is the size of a whole conversation, if every reply is as long as it may be.
type outline struct {
	// whole is the text of every turn, with a placeholder for each generated reply.
	whole *prompt
	// lastPrompt is the tokens before the last reply, and total those to its end.
	lastPrompt, total int
	// longest exceeds total where a template drops the reasoning of earlier replies.
	longest int
	// turn is the most tokens between two replies, and reply the most in one.
	turn, reply int
	steps       int
}

// plannedReply is a reply that stands at a message's index and has at most length tokens.
// Before it, generated tokens were replies too, and reasoned ones logged thinking since the user last spoke.
type plannedReply struct{ message, length, generated, reasoned int }

// planReplies returns a chat's replies, and the chat as it stands at the last.
func (m *Model) planReplies(spec experiment.Spec, c conversation) (replies []plannedReply, last conversation) {
	// Markers and reasoning around a logged reply, which a later rendering may drop.
	const wrapping = 64
	count := func(s string) int { return len(m.tokenizer.Encode(s, false).IDs) }
	for generated, reasoned := 0, 0; ; c = c.replied(placeholderReply).toReply() {
		if len(c.said) > 0 && c.said[len(c.said)-1].Role == "user" {
			reasoned = 0
		}
		reply := plannedReply{len(c.said), spec.MaxTokens, generated, reasoned}
		if c.logged() {
			logged := c.rest[0]
			reply.length = count(logged.Reasoning+logged.Content+string(logged.ToolCalls)) + wrapping
			reasoned += count(logged.Reasoning + logged.Content[:max(0, strings.LastIndex(logged.Content, "</think>"))])
		} else {
			generated += reply.length
		}
		replies = append(replies, reply)
		if c.last() {
			return replies, c
		}
	}
}

func (m *Model) outline(spec experiment.Spec, c conversation, first *prompt) (o outline, err error) {
	replies, last := m.planReplies(spec, c)
	o.whole = first
	if len(replies) > 1 {
		o.whole, err = m.render(spec, last, true)
		if err != nil {
			return o, err
		}
	}
	lastUser := 0
	for i, message := range last.said {
		if message.Role == "user" {
			lastUser = i
		}
	}
	from := len(first.IDs)
	for i, reply := range replies {
		if i > 0 {
			to := len(o.whole.IDs)
			if reply.message < len(o.whole.Content) {
				to = max(from, o.whole.tokenAt(o.whole.Content[reply.message][0]))
			}
			// A generated reply that the template rewrites is read again with the next turn.
			o.turn = max(o.turn, to-from+reply.generated-replies[i-1].generated)
			from = to
		}
		if reply.message > lastUser {
			reply.reasoned = 0 // whole still has it
		}
		o.lastPrompt = from + reply.generated
		o.total = o.lastPrompt + reply.length
		o.steps += reply.length
		o.reply = max(o.reply, reply.length)
		o.longest = max(o.longest, o.total+reply.reasoned)
	}
	return o, nil
}
