package engine

import (
	"slices"
	"sort"
	"strings"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/chat"
	"kvlab/engine/internal/resolve"
	"kvlab/engine/internal/text"
	"kvlab/engine/policy"
)

// prompt is everything that precedes one reply.
type prompt struct {
	chat.Rendered
	// context is the number of tokens before a hidden question: all, if there is none.
	context int
	// generated has the indices of the messages that the model made up.
	generated []int
}

// firstPrompt encodes a spec's input up to the first reply.
func (m *Model) firstPrompt(spec experiment.Spec, talk conversation) (*prompt, error) {
	switch {
	case len(spec.Tokens) > 0:
		return m.tokenPrompt(spec.Tokens)
	case m.tokenizer == nil:
		return nil, experiment.Invalidf("this model has no tokenizer; give tokens")
	case spec.Raw && spec.Question == "":
		p := &prompt{}
		p.add(m.tokenizer, spec.Prompt+spec.Prefix, true)
		p.context = len(p.IDs)
		return p, nil
	case spec.Raw:
		p := &prompt{}
		p.add(m.tokenizer, spec.Context, true)
		p.context = len(p.IDs)
		p.add(m.tokenizer, spec.Question+spec.Prefix, false)
		return p, nil
	}
	p, err := m.render(spec, talk, true)
	if err == nil && spec.Question != "" {
		// Templates may trim a message, so the question is found from the end.
		message := p.Content[len(p.Content)-1]
		at := strings.LastIndex(p.Text[:message[1]], strings.TrimSpace(spec.Question))
		if at < message[0] {
			return nil, experiment.Invalidf("the chat template rewrites the question, so it cannot be hidden; use prompt, or raw: true")
		}
		p.context = p.tokenAt(at)
	}
	return p, err
}

func (m *Model) tokenPrompt(tokens []int) (*prompt, error) {
	if err := m.checkVocabulary(tokens); err != nil {
		return nil, err
	}
	p := &prompt{context: len(tokens)}
	p.IDs = convertIDs[int32](tokens)
	p.Thinking = leavesThinkingOpen(strings.Join(m.pieces(p.IDs), ""))
	return p, nil
}

func (m *Model) checkVocabulary(tokens []int) error {
	if i := slices.IndexFunc(tokens, func(id int) bool { return id < 0 || id >= m.config.Vocab }); i >= 0 {
		return experiment.Invalidf("token %d at position %d is outside the vocabulary; ids run from 0 to %d", tokens[i], i, m.config.Vocab-1)
	}
	return nil
}

func leavesThinkingOpen(text string) bool {
	_, open := chat.ThinkingBlocks(text)
	return open
}

// continuesText tells a reply that goes on from its prompt from one that begins a
// message. SentencePiece spells a message with a space before it, which is not part of it.
func continuesText(spec experiment.Spec) bool {
	return spec.Raw || len(spec.Tokens) > 0 || spec.Prefix != ""
}

// givenReply is the tokens that a spec feeds in place of a reply, or nil.
func (m *Model) givenReply(spec experiment.Spec) ([]int32, error) {
	switch {
	case len(spec.ReplyTokens) > 0:
		return convertIDs[int32](spec.ReplyTokens), m.checkVocabulary(spec.ReplyTokens)
	case spec.Reply == "":
		return nil, nil
	case m.tokenizer == nil:
		return nil, experiment.Invalidf("this model has no tokenizer; give reply_tokens in place of reply")
	}
	ids := m.tokenizer.Encode(spec.Reply, false).IDs
	if continuesText(spec) {
		ids = m.tokenizer.Continue(spec.Reply).IDs
	}
	if len(ids) == 0 {
		return nil, experiment.Invalidf("the reply has no tokens; give it some text")
	}
	return ids, nil
}

// add appends text that is tokenized on its own.
func (p *prompt) add(t *text.Tokenizer, s string, start bool) {
	var e text.Encoding
	if start {
		e = t.Encode(s, true)
	} else {
		e = t.Continue(s)
	}
	for _, o := range e.Offsets {
		p.Offsets = append(p.Offsets, [2]int{o[0] + len(p.Text), o[1] + len(p.Text)})
	}
	p.IDs, p.Text = append(p.IDs, e.IDs...), p.Text+s
	p.Thinking = leavesThinkingOpen(p.Text)
}

func (m *Model) render(spec experiment.Spec, talk conversation, reply bool) (*prompt, error) {
	r, err := m.template.Encode(chat.Input{
		Messages: talk.said, Tools: spec.Tools, Vars: spec.Template, Reply: reply, Markers: spec.Markers, Prefix: spec.Prefix, Date: spec.Date,
	})
	if err != nil {
		return nil, err
	}
	return &prompt{Rendered: *r, context: len(r.IDs), generated: talk.generated}, nil
}

// tokenAt is the first token that reaches past a byte offset.
func (p *prompt) tokenAt(offset int) int {
	return sort.Search(len(p.Offsets), func(i int) bool { return p.Offsets[i][1] > offset })
}

// tokensOf is the tokens that hold any of a range of bytes.
func (p *prompt) tokensOf(start, end int) [2]int32 {
	after := sort.Search(len(p.Offsets), func(i int) bool { return p.Offsets[i][0] >= end })
	return [2]int32{int32(p.tokenAt(start)), int32(after)}
}

func roleNamed(name string) policy.Role {
	switch name {
	case "developer":
		return policy.System
	case "function", "ipython":
		return policy.Tool
	}
	for r := policy.System; r <= policy.Tool; r++ {
		if r.String() == name {
			return r
		}
	}
	return policy.Other
}

// roles gives the role of each token. Tool definitions win over the message that holds them.
func (p *prompt) roles() []policy.Role {
	roles := make([]policy.Role, len(p.IDs))
	for _, span := range p.Roles {
		tokens, role := p.tokensOf(span.Start, span.End), roleNamed(span.Role)
		for i := tokens[0]; i < tokens[1]; i++ {
			if roles[i] != policy.Tools {
				roles[i] = role
			}
		}
	}
	for _, block := range p.Reasoning {
		tokens := p.tokensOf(block[0], block[1])
		for i := tokens[0]; i < tokens[1]; i++ {
			roles[i] = policy.Reasoning
		}
	}
	return roles
}

// locate finds the positions of pins. With strict, a pin that finds nothing is an error.
func (p *prompt) locate(pins []experiment.Pin, seed uint64, strict bool) (resolve.Spans, error) {
	var ranges [][2]int32
	var random []experiment.Pin
	for _, pin := range pins {
		found := len(ranges)
		switch {
		case strings.EqualFold(pin.Role, "prompt"):
			ranges = append(ranges, p.given()...)
		case pin.Role != "":
			role := roleNamed(strings.ToLower(pin.Role))
			if role == policy.Other {
				return nil, experiment.Unknown("role to pin", pin.Role, []string{"prompt", "system", "tools", "user", "assistant", "tool"})
			}
			for _, span := range p.Roles {
				if roleNamed(span.Role) == role {
					ranges = append(ranges, p.tokensOf(span.Start, span.End))
				}
			}
			if strict && len(ranges) == found {
				return nil, experiment.Invalidf("the prompt has no %s part to pin; add one, or remove the pin", role)
			}
		case pin.Text != "":
			ranges = append(ranges, p.find(pin.Text)...)
			if strict && len(ranges) == found {
				return nil, experiment.Invalidf("the pinned text %.60q is not in the prompt; quote it exactly", pin.Text)
			}
		case pin.Range != nil:
			ranges = append(ranges, [2]int32{int32(pin.Range[0]), int32(pin.Range[1])})
		default:
			random = append(random, pin)
		}
	}
	for _, pin := range random {
		drawn := p.draw(pin, resolve.Merge(ranges...), seed)
		if strict && len(drawn) < pin.Random {
			return nil, experiment.Invalidf("the prompt has only %d tokens for a random pin of %d; lower it", len(drawn), pin.Random)
		}
		ranges = append(ranges, drawn...)
	}
	return resolve.Merge(ranges...), nil
}

// given is every position but those of the replies that the model made up.
func (p *prompt) given() (ranges [][2]int32) {
	from := int32(0)
	for _, message := range p.generated {
		if content := p.Content[message]; content[0] < content[1] {
			reply := p.tokensOf(content[0], content[1])
			ranges = append(ranges, [2]int32{from, reply[0]})
			from = reply[1]
		}
	}
	return append(ranges, [2]int32{from, int32(len(p.IDs))})
}

func (p *prompt) find(quote string) (ranges [][2]int32) {
	for from := 0; ; {
		i := strings.Index(p.Text[from:], quote)
		if i < 0 {
			return ranges
		}
		ranges, from = append(ranges, p.tokensOf(from+i, from+i+len(quote))), from+i+len(quote)
	}
}

// draw picks a random pin's positions from those that are neither pinned nor excluded.
func (p *prompt) draw(pin experiment.Pin, taken resolve.Spans, seed uint64) [][2]int32 {
	if pin.Outside != nil {
		taken = taken.With(pin.Outside[0], pin.Outside[1])
	}
	var open [][2]int32
	for i := range int32(len(p.IDs)) {
		for len(taken) > 0 && taken[0][1] <= i {
			taken = taken[1:]
		}
		if len(taken) == 0 || i < taken[0][0] {
			open = append(open, [2]int32{i, i + 1})
		}
	}
	sort.Slice(open, func(a, b int) bool {
		return backend.Mix(^seed, uint64(open[a][0])) < backend.Mix(^seed, uint64(open[b][0]))
	})
	return open[:min(len(open), pin.Random)]
}
