package task

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/score"
)

// Tags that reports understand.
const (
	// TagDepth is how far into the context the answer lies, from "0" to "100".
	TagDepth = "depth"
	// TagLength is the length that a generated item was asked to have.
	TagLength = "length"
	// TagQuestion is "hidden" or "seen".
	TagQuestion = "question"
	// TagCut is the length in tokens of a text before the rule truncate cut it.
	TagCut = "cut"
)

// Item is one request with what is needed to score it. A conversation is one item.
type Item struct {
	Task string `json:"task"`
	// ID is unique within the task, and stays the same when the task grows.
	ID string `json:"id"`
	// Group names the conversation, or whatever else makes items one trial. Most have none.
	Group string `json:"group,omitempty"`
	// Input has the input fields and MaxTokens.
	Input experiment.Spec `json:"input"`
	// References has the right answers of each reply. A reply with none is not scored,
	// unless by agreement.
	References [][]string        `json:"references,omitempty"`
	Classes    []string          `json:"classes,omitempty"`
	Scorer     score.Spec        `json:"scorer"`
	Tags       map[string]string `json:"tags,omitempty"`

	// outside is set if Scorer is External, and was allowed.
	outside *score.Outside
}

func (it *Item) tag(key, value string) {
	if it.Tags == nil {
		it.Tags = map[string]string{}
	}
	it.Tags[key] = value
}

// Digest identifies the input and the references.
func (it Item) Digest() string { return digest(it.Input, it.References, it.Classes) }

func digest(values ...any) string {
	h := sha256.New()
	_ = json.NewEncoder(h).Encode(values) // plain data, whose raw JSON was checked when it was read
	return hex.EncodeToString(h.Sum(nil))
}

// Replies returns what the lane itself said, reply by reply.
func (it Item) Replies(lane experiment.LaneResult) []score.Reply {
	const cutOff, logged = experiment.StopLength, experiment.StopLogged
	thinking := score.OpensThinking(it.Input.Prefix)
	if len(lane.Turns) == 0 {
		return []score.Reply{{Text: lane.Text, CutOff: lane.Stop == cutOff, Thinking: thinking}}
	}
	var replies []score.Reply
	for _, turn := range lane.Turns {
		if turn.Stop != logged {
			replies = append(replies, score.Reply{Text: turn.Text, CutOff: turn.Stop == cutOff})
		} else if it.Input.AnswerTurns {
			replies = append(replies, score.Reply{Text: turn.Answer, CutOff: turn.AnswerStop == cutOff})
		}
	}
	return replies
}

// Score is the mean over the scored replies. Only agreement reads baseline, the full
// cache's replies.
func (it Item) Score(replies, baseline []score.Reply) (score.Outcome, error) {
	agreement, want, context := it.Scorer.Agreement(), len(it.References), ""
	if agreement {
		want, context = len(baseline), it.Text()
	}
	if len(replies) != want {
		return score.Outcome{}, experiment.Invalidf("item %s has %d replies, and scorer %s has %d to compare them with", it.ID, len(replies), it.Scorer, want)
	}
	var outcomes []score.Outcome
	for i, reply := range replies {
		target := score.Target{Classes: it.Classes, Context: context}
		switch {
		case agreement:
			target.Baseline = baseline[i]
		case len(it.References[i]) == 0:
			continue
		default:
			target.References = it.References[i]
		}
		out, err := it.Scorer.Score(reply, target)
		if err != nil {
			return score.Outcome{}, err
		}
		outcomes = append(outcomes, out)
	}
	return mean(outcomes), nil
}

func mean(outcomes []score.Outcome) score.Outcome {
	var total score.Outcome
	var answers []string
	for _, out := range outcomes {
		total.Score += out.Score
		total.CutOff = total.CutOff || out.CutOff
		total.Breakdown = cmp.Or(total.Breakdown, out.Breakdown)
		answers = append(answers, out.Answer)
	}
	total.Score /= float64(max(1, len(outcomes)))
	total.Answer = strings.Join(answers, "\n")
	return total
}

// NothingToAgree reports an item that is scored by agreement, and whose full cache's
// replies hold nothing that a sound reply could get wrong.
func (it Item) NothingToAgree(baseline []score.Reply) bool {
	if !it.Scorer.Agreement() {
		return false
	}
	context := it.Text()
	return !slices.ContainsFunc(baseline, func(reply score.Reply) bool {
		return !it.Scorer.NothingToAgree(score.Target{Context: context, Baseline: reply})
	})
}

// Earlier is the request that got the last reply of the item's chat, if the chat has one.
func (it Item) Earlier() (earlier Item, found bool) {
	for i, m := range slices.Backward(it.Input.Messages) {
		if m.Role == roleAssistant {
			it.Input.Messages, it.Input.Question, it.Input.Turns = it.Input.Messages[:i], "", nil
			return it, true
		}
	}
	return it, false
}

// Text joins all the text of the input. The chat template adds its own to that.
func (it Item) Text() string {
	in := it.Input
	parts := []string{string(in.Tools)}
	for _, m := range slices.Concat(in.Messages, in.Turns) {
		parts = append(parts, m.Content, string(m.ToolCalls))
	}
	parts = append(parts, in.Prompt, in.Context, in.Question, in.Prefix)
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n\n")
}
