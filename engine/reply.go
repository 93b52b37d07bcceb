package engine

import (
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/engine/internal/text"
	"kvlab/engine/policy"
)

// noToken stands where no token is forced.
const noToken = -1

// replyRules says when the replies of a job end.
type replyRules struct {
	// tokenizer is nil for bare weights, whose replies have no text.
	tokenizer *text.Tokenizer
	// stream is as it stands before a reply's first token.
	stream    text.Stream
	eos       []int32
	maxTokens int
	stops     []string
	// closing is forced once a reply has thought for thinkingBudget tokens. It is nil if there is no budget.
	closing        []int32
	thinkingBudget int
}

func (m *Model) replyRules(spec experiment.Spec) (*replyRules, error) {
	if m.tokenizer == nil && (len(spec.Stop) > 0 || spec.ThinkingBudget != nil) {
		return nil, experiment.Invalidf("stop and thinking_budget need a tokenizer, and this model has none; remove them")
	}
	rules := &replyRules{tokenizer: m.tokenizer, maxTokens: spec.MaxTokens, stops: spec.Stop}
	if m.tokenizer != nil && continuesText(spec) {
		rules.stream = m.tokenizer.ContinuingStream()
	} else if m.tokenizer != nil {
		rules.stream = m.tokenizer.NewStream()
	}
	if !spec.IgnoreEOS {
		rules.eos = m.eos
	}
	if spec.ThinkingBudget != nil {
		rules.thinkingBudget = *spec.ThinkingBudget
		rules.closing = m.tokenizer.Continue(thinkingEnd).IDs
	}
	return rules, nil
}

// reply is what a branch has said in the present turn.
type reply struct {
	rules *replyRules
	// given is the whole reply if it is fed and not generated, and otherwise nil.
	given []int32

	tokens []int32
	roles  []policy.Role
	// text is what has been shown. held follows it, and may turn out to begin a stop string.
	text   []byte
	held   string
	stream text.Stream
	// stop says why the reply ended, and is empty until it has.
	stop     string
	thinking thinking
}

func newReply(rules *replyRules, t *turn) reply {
	return reply{rules: rules, given: t.given, stream: rules.stream, thinking: thinking{open: t.prompt.Thinking}}
}

// clone returns a reply that goes on independently.
func (r reply) clone() reply {
	r.tokens, r.roles, r.text = slices.Clone(r.tokens), slices.Clone(r.roles), slices.Clone(r.text)
	return r
}

// forcedToken is the token that must come next, or noToken.
func (r *reply) forcedToken() int32 {
	if r.given != nil {
		return r.given[len(r.tokens)]
	}
	if closing := r.closing(); len(closing) > 0 {
		return closing[0]
	}
	return noToken
}

// add appends a token, which may end the reply. It returns the text that can be shown for it.
func (r *reply) add(token int32) string {
	r.followThinking(token)
	r.stop = r.stopAfter(token)
	if r.rules.tokenizer == nil {
		return ""
	}
	shown := r.stream.Add(token)
	if r.stop != "" {
		shown += r.stream.Flush()
	}
	if r.given == nil && len(r.rules.stops) > 0 {
		shown = r.withholdStops(shown)
	}
	r.text = append(r.text, shown...)
	return shown
}

// stopAfter says why the reply ends with its newest token, if that token alone tells.
func (r *reply) stopAfter(token int32) string {
	switch {
	case r.given != nil && len(r.tokens) == len(r.given):
		return experiment.StopLogged
	case r.given != nil:
		return ""
	case slices.Contains(r.rules.eos, token):
		return experiment.StopEOS
	case r.isStopMarker(token):
		return experiment.StopString
	case len(r.tokens) == r.rules.maxTokens:
		return experiment.StopLength
	}
	return ""
}

// isStopMarker finds a stop string that is a control marker, as those leave no text to search.
func (r *reply) isStopMarker(token int32) bool {
	return len(r.rules.stops) > 0 && slices.Contains(r.rules.stops, r.piece(token)) && r.rules.tokenizer.BeginsWithMarker(r.piece(token))
}

// piece is a token's own text, which a control marker has too.
func (r *reply) piece(token int32) string { return r.rules.tokenizer.Pieces([]int32{token})[0] }

// withholdStops takes new text, and returns what is sure to come before any stop string.
// If one is complete, it ends the reply.
func (r *reply) withholdStops(text string) string {
	text, r.held = r.held+text, ""
	end := len(text)
	for _, stop := range r.rules.stops {
		if at := strings.Index(text, stop); at >= 0 {
			end, r.stop = min(end, at), experiment.StopString
		}
	}
	if r.stop != "" {
		return text[:end]
	}
	for at := range text {
		if slices.ContainsFunc(r.rules.stops, func(stop string) bool { return strings.HasPrefix(stop, text[at:]) }) {
			r.held = text[at:]
			return text[:at]
		}
	}
	return text
}

// loopStart is the token at which a generated reply began to repeat itself.
func (r *reply) loopStart() (start int, loops bool) {
	if r.given != nil {
		return 0, false
	}
	return experiment.LoopStart(convertIDs[int](r.tokens))
}
