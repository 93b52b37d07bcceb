package task

import (
	"cmp"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/table"
)

const (
	roleUser      = "user"
	roleAssistant = "assistant"
	roleTool      = "tool"
)

// chatCell finds a row's messages, in a column of their own or in the place of a prompt.
func (r *record) chatCell() (cell table.Cell, isChatRow bool) {
	named := r.given("prompt") || r.given("question")
	logged := r.part("messages")
	// Beside a request's input, a conversation that is no list is the id of one.
	if _, isList := logged.List(); !named && (isList || !r.part("turns").Empty()) {
		return logged, true
	}
	for _, part := range []string{"prompt", "question"} {
		if cell := r.part(part); (!named || r.given(part)) && isChat(cell) {
			return cell, true
		}
	}
	_, isRequest := r.row.Get("model")
	return logged, !named && !logged.Empty() && (!isRequest || r.part("question").Empty())
}

// chat reads logged messages, and turns that the model is to answer one by one.
func (r *record) chat(it *Item, logged table.Cell) {
	in := &it.Input
	if conversation := r.part("messages"); conversation != logged && !conversation.JSON {
		it.Group = cmp.Or(it.Group, strings.Clone(conversation.Key()))
	}
	in.Messages, in.Turns, in.Tools = r.messages("messages", logged), r.messages("turns", r.part("turns")), r.tools()
	if system := r.system(); system != "" {
		in.Messages = slices.Insert(in.Messages, 0, experiment.Message{Role: "system", Content: system})
	}
	all := slices.Concat(in.Messages, in.Turns)
	first := slices.IndexFunc(all, func(m experiment.Message) bool { return m.Role == roleUser })
	if first < 0 {
		var roles []string
		for _, m := range all {
			roles = append(roles, m.Role)
		}
		r.failf("the chat has no message with the role user, only %.80q; add one", slices.Compact(roles))
		return
	}
	if n := len(in.Messages); len(in.Turns) > 0 && n > 0 && in.Messages[n-1].Role == roleUser {
		in.Messages, in.Turns = all[:n-1], all[n-1:] // it gets a reply too
	}
	var replies [][]string
	last := len(in.Messages) - 1
	if word(r.Turns) == "all" {
		// A greeting before the first user message is no reply.
		in.Messages, in.Turns, in.AnswerTurns = all[:first], all[first:], true
		replies = loggedReplies(in.Turns)
	} else if len(in.Turns) == 0 && last >= 0 && in.Messages[last].Role == roleAssistant {
		replies = loggedReplies(in.Messages[last:])
		in.Messages = in.Messages[:last]
	}
	it.References = r.turnAnswers(replyCount(*in))
	// A logged reply is one of many good ones, so it is a reference only on request.
	needsAnswers := r.Scorer != "" && !r.Scorer.Agreement() && !r.Scorer.External()
	if it.References == nil && needsAnswers && slices.ContainsFunc(replies, func(reply []string) bool { return reply != nil }) {
		it.References = append(replies, make([][]string, max(0, replyCount(*in)-len(replies)))...)
	}
}

// loggedReplies has the text of each reply, or nil for one that only calls a tool.
func loggedReplies(messages []experiment.Message) (replies [][]string) {
	for _, m := range messages {
		if m.Role == roleAssistant && m.Content != "" {
			replies = append(replies, []string{m.Content})
		} else if m.Role == roleAssistant {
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
	for i := range in.Turns {
		if repliesAt(in, i) {
			n++
		}
	}
	return n
}

// repliesAt reports whether the model replies after a turn or, if that is a logged reply, in its place.
func repliesAt(in experiment.Spec, turn int) bool {
	role := in.Turns[turn].Role
	if role == roleAssistant {
		return in.AnswerTurns
	}
	return turn == len(in.Turns)-1 || role == roleUser && in.Turns[turn+1].Role == roleUser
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

// hideQuestion takes a chat's last user message out as its question, so that eviction
// runs before it is read. It reports whether the input then has a hidden question.
func hideQuestion(in *experiment.Spec) bool {
	last := len(in.Messages) - 1
	if last > 0 && len(in.Turns) == 0 && in.Messages[last].Role == roleUser && strings.TrimSpace(in.Messages[last].Content) != "" {
		in.Messages, in.Question = in.Messages[:last], in.Messages[last].Content
	}
	return in.Question != ""
}
