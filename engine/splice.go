package engine

import (
	"slices"

	"kvlab/engine/experiment"
	"kvlab/engine/internal/chat"
)

// A template takes a whole chat, so rendering every turn of a long conversation would take
// quadratic time. Instead, the chat is rendered without its middle, before and after the new
// messages. If the template leaves the start alone, the new end is spliced onto the last prompt.

const (
	// spliceFrom is the number of messages from which splicing repays its two renderings.
	spliceFrom = 24
	// recentMessages is the least number of known messages that are rendered again.
	recentMessages = 4
)

// renderAfter renders a chat that continues that of a turn.
func (j *Job) renderAfter(known *turn, talk conversation, reply bool) (*prompt, error) {
	if j.splices {
		if p := j.splice(known, talk, reply); p != nil {
			return p, nil
		}
	}
	return j.model.render(j.spec, talk, reply)
}

// canSplice tries splicing on a conversation's last turn, whose true prompt is given.
// A template that counts from the far end of a chat fails here.
func (j *Job) canSplice(last *prompt) bool {
	if len(last.Content) < spliceFrom || j.first.chat.last() {
		return false
	}
	before, talk := j.first.chat, j.first.chat
	for !talk.last() {
		before, talk = talk, talk.replied(placeholderReply).toReply()
	}
	known, err := j.model.render(j.spec, before, true)
	if err != nil {
		return false
	}
	spliced := j.splice(&turn{chat: before, prompt: known}, talk, true)
	return spliced == nil || slices.Equal(spliced.IDs, last.IDs)
}

// splice returns nil where only a whole rendering will do.
func (j *Job) splice(known *turn, talk conversation, reply bool) *prompt {
	from, to := middle(known.chat.said, talk.said)
	if len(talk.said) < spliceFrom || from >= to {
		return nil
	}
	shortened := func(messages []experiment.Message) conversation {
		return conversation{said: slices.Concat(messages[:from], messages[to:])}
	}
	before, err := j.model.render(j.spec, shortened(known.chat.said), true)
	if err != nil {
		return nil
	}
	after, err := j.model.render(j.spec, shortened(talk.said), reply)
	if err != nil {
		return nil
	}
	// The seam is the token at which the second message after the middle begins.
	whole, message := known.prompt, from+1
	token := before.tokenAt(before.Content[message][0])
	wholeToken := len(whole.IDs) - (len(before.IDs) - token)
	if token >= min(len(before.IDs), len(after.IDs)) || wholeToken < 0 || before.Content[message] != after.Content[message] {
		return nil
	}
	seam, wholeSeam := before.Offsets[token][0], whole.Offsets[wholeToken][0]
	sameEnd := whole.Text[wholeSeam:] == before.Text[seam:] && slices.Equal(whole.IDs[wholeToken:], before.IDs[token:])
	sameStart := after.Offsets[token][0] == seam && slices.Equal(after.IDs[:token], before.IDs[:token])
	if !sameEnd || !sameStart || before.Content[message][0] == before.Content[message][1] {
		return nil
	}
	p := joinRenderings(whole, place{to + 1, wholeToken, wholeSeam}, after, place{message, token, seam})
	p.generated = talk.generated
	return p
}

// middle is the range of messages that can be left out: from one assistant's message up
// to another. Templates treat a message by whether the user has spoken since, so a new
// message from the user keeps all from the user's two before it.
func middle(known, all []experiment.Message) (from, to int) {
	isAssistant := func(m experiment.Message) bool { return m.Role == "assistant" }
	isUser := func(m experiment.Message) bool { return m.Role == "user" }
	users := 0
	if slices.ContainsFunc(all[len(known):], isUser) {
		users = 2
	}
	for i, m := range slices.Backward(known) {
		if isUser(m) {
			users--
		}
		if isAssistant(m) && users <= 0 && len(known)-i >= recentMessages {
			return slices.IndexFunc(known, isAssistant), i
		}
	}
	return 0, 0
}

// place is a point in a rendering, as a count of messages, of tokens and of bytes.
type place struct{ message, token, offset int }

// joinRenderings returns head up to one place, followed by tail from another.
func joinRenderings(head *prompt, end place, tail *prompt, start place) *prompt {
	shift := end.offset - start.offset
	shifted := func(ranges [][2]int) [][2]int {
		moved := make([][2]int, len(ranges))
		for i, r := range ranges {
			moved[i] = [2]int{r[0] + shift, r[1] + shift}
		}
		return moved
	}
	p := &prompt{}
	p.Text, p.Thinking = head.Text[:end.offset]+tail.Text[start.offset:], tail.Thinking
	p.IDs = slices.Concat(head.IDs[:end.token], tail.IDs[start.token:])
	p.Offsets = slices.Concat(head.Offsets[:end.token], shifted(tail.Offsets[start.token:]))
	p.Content = slices.Concat(head.Content[:end.message], shifted(tail.Content[start.message:]))
	p.context = len(p.IDs)

	p.Roles = make([]chat.RoleSpan, 0, len(head.Roles)+len(tail.Roles))
	for _, span := range head.Roles {
		if span.Start < end.offset {
			p.addRole(span.Role, span.Start, min(span.End, end.offset))
		}
	}
	for _, span := range tail.Roles {
		if span.End > start.offset {
			p.addRole(span.Role, max(span.Start, start.offset)+shift, span.End+shift)
		}
	}
	for _, block := range head.Reasoning {
		if block[0] < end.offset {
			p.Reasoning = append(p.Reasoning, [2]int{block[0], min(block[1], end.offset)})
		}
	}
	for _, block := range tail.Reasoning {
		if block[1] > start.offset {
			p.Reasoning = append(p.Reasoning, [2]int{max(block[0], start.offset) + shift, block[1] + shift})
		}
	}
	return p
}

// addRole appends a span, or lengthens the last one if it has that role and ends at start.
func (p *prompt) addRole(role string, start, end int) {
	if last := len(p.Roles) - 1; last >= 0 && p.Roles[last].Role == role && p.Roles[last].End == start {
		p.Roles[last].End = end
		return
	}
	p.Roles = append(p.Roles, chat.RoleSpan{Role: role, Start: start, End: end})
}
