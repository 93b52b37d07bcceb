package task

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

const assistant = "assistant"

// chat reads logged messages, and turns that the model is to answer one by one.
func (r *record) chat(it *Item) {
	in := &it.Input
	in.Messages, in.Turns, in.Tools = r.messages("messages"), r.messages("turns"), r.tools()
	if system := r.text("system"); system != "" {
		in.Messages = slices.Insert(in.Messages, 0, experiment.Message{Role: "system", Content: system})
	}
	all := slices.Concat(in.Messages, in.Turns)
	first := slices.IndexFunc(all, func(m experiment.Message) bool { return m.Role == "user" })
	if first < 0 {
		var roles []string
		for _, m := range all {
			roles = append(roles, m.Role)
		}
		r.failf("the chat has no message with the role user, only %.80q; add one", slices.Compact(roles))
		return
	}
	if n := len(in.Messages); len(in.Turns) > 0 && n > 0 && in.Messages[n-1].Role == "user" {
		in.Messages, in.Turns = all[:n-1], all[n-1:] // it gets a reply too
	}
	var logged [][]string
	if last := len(in.Messages) - 1; word(r.Turns) == "all" {
		// A greeting before the first user message is no reply.
		in.Messages, in.Turns, in.AnswerTurns = all[:first], all[first:], true
		logged = loggedReplies(in.Turns)
	} else if len(in.Turns) == 0 && last >= 0 && in.Messages[last].Role == assistant {
		logged = loggedReplies(in.Messages[last:])
		in.Messages = in.Messages[:last]
	}
	// A logged reply is one of many good ones, so it is a reference only on request.
	if it.References = r.turnAnswers(replyCount(*in)); it.References == nil && r.Scorer != "" && !r.Scorer.Agreement() {
		if slices.ContainsFunc(logged, func(reply []string) bool { return reply != nil }) {
			it.References = append(logged, make([][]string, max(0, replyCount(*in)-len(logged)))...)
		}
	}
}

// loggedReplies has the text of each reply, or nil for one that only calls a tool.
func loggedReplies(messages []experiment.Message) (replies [][]string) {
	for _, m := range messages {
		if m.Role == assistant && m.Content != "" {
			replies = append(replies, []string{m.Content})
		} else if m.Role == assistant {
			replies = append(replies, nil)
		}
	}
	return replies
}

// replyCount is the length of what Item.Replies will return.
func replyCount(in experiment.Spec) (n int) {
	if len(in.Turns) == 0 {
		return 1
	}
	for i, m := range in.Turns {
		last := i == len(in.Turns)-1
		switch {
		case m.Role == assistant:
			if in.AnswerTurns {
				n++
			}
		case last, m.Role == "user" && in.Turns[i+1].Role == "user":
			n++
		}
	}
	return n
}

// turnAnswers takes a list as one answer for each reply, and a lone answer as the last one's.
func (r *record) turnAnswers(replies int) [][]string {
	cell := r.part("answer")
	if len(r.answers(cell)) == 0 || replies == 0 {
		return nil
	}
	references := make([][]string, replies)
	items, ok := cell.List()
	switch {
	case !ok || replies == 1:
		references[replies-1] = r.answers(cell)
	case len(items) != replies:
		r.failf("the chat has %d replies and %d answers; give one for each, and null for a reply that is not scored", replies, len(items))
	default:
		for i, item := range items {
			references[i] = r.answers(item)
		}
	}
	return references
}

// shareGPTRoles are the roles of logs written as {"from": ..., "value": ...}.
var shareGPTRoles = map[string]string{"human": "user", "gpt": assistant}

func (r *record) messages(part string) []experiment.Message {
	cell := r.part(part)
	items, ok := cell.List()
	if !ok && !cell.Empty() {
		r.failf(`%s must be a list, such as [{"role": "user", "content": "Hello"}]; if the column means something else, set columns: {%[1]s: ""}`, part)
	}
	var messages []experiment.Message
	for i, item := range items {
		m := experiment.Message{Role: "user", Content: item.Text}
		var shared struct{ From, Value string }
		if item.JSON && json.Unmarshal([]byte(item.Text), &shared) == nil && shared.From != "" && shared.Value != "" {
			m = experiment.Message{Role: cmp.Or(shareGPTRoles[word(shared.From)], word(shared.From)), Content: shared.Value}
		} else if item.JSON {
			if err := json.Unmarshal([]byte(item.Text), &m); err != nil {
				r.failf("message %d: %v", i+1, err)
			}
		}
		messages = append(messages, m)
	}
	return messages
}

func (r *record) tools() json.RawMessage {
	cell := r.part("tools")
	items, ok := cell.List()
	if !ok && !cell.Empty() {
		r.failf("tools must be a JSON list of tool definitions")
	}
	var compact bytes.Buffer
	if len(items) > 0 && json.Compact(&compact, []byte("["+strings.Join(texts(items), ",")+"]")) != nil {
		r.failf("each of tools must be a tool's definition, in JSON")
	}
	return compact.Bytes()
}
