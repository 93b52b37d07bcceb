package openai

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"
	"unicode"
)

const (
	thinkOpen, thinkClose = "<think>", "</think>"
	callOpen, callClose   = "<tool_call>", "</tool_call>"
)

// Message is an assistant's message, or a piece of one.
type Message struct {
	Role      string     `json:"role,omitempty"`
	Content   *string    `json:"content"`
	Reasoning string     `json:"reasoning_content,omitempty"`
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
}

// ToolCall is a call that the model asks for.
type ToolCall struct {
	Index    int    `json:"index"`
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name string `json:"name"`
		// Arguments is an object's JSON.
		Arguments string `json:"arguments"`
	} `json:"function"`
}

// part is where in a reply a splitter stands.
type part int

const (
	// atStart may still turn out to be a thinking block.
	atStart part = iota
	inThinking
	// beforeAnswer may still turn out to be calls in bare JSON.
	beforeAnswer
	inAnswer
	// inCalls is held to the reply's end, when it is known whether it can be read.
	inCalls
)

// splitter parts a reply, as it is written, into thinking, the answer and tool calls.
// The parts do not depend on how the text is cut into pieces.
type splitter struct {
	// tools has the names that the model may call.
	tools []string
	part  part
	held  strings.Builder
	// thought is set once there is a thinking block, and spoke once that has more than white space.
	thought, spoke bool
}

func newSplitter(promptEnd string, tools json.RawMessage) *splitter {
	s := &splitter{}
	if strings.HasSuffix(strings.TrimSpace(promptEnd), thinkOpen) {
		s.part, s.thought = inThinking, true
	}
	var definitions []struct{ Function struct{ Name string } }
	_ = json.Unmarshal(tools, &definitions) // Parse has read them, if there are any
	for _, d := range definitions {
		s.tools = append(s.tools, d.Function.Name)
	}
	return s
}

// add takes the next piece of text, and returns what is now known to be thinking or answer.
func (s *splitter) add(piece string) (reasoning, content string) {
	s.held.WriteString(piece)
	if s.part == inCalls {
		return "", ""
	}
	text := s.held.String()
	if s.part == atStart {
		text = s.readStart(text)
	}
	if s.part == inThinking {
		reasoning, text = s.readThinking(text)
	}
	if s.part == beforeAnswer {
		text = s.readAnswerStart(text)
	}
	if s.part == inAnswer {
		content, text = s.readAnswer(text)
	}
	s.held.Reset()
	s.held.WriteString(text)
	return reasoning, content
}

func trimStart(text string) string { return strings.TrimLeftFunc(text, unicode.IsSpace) }

func (s *splitter) readStart(text string) (rest string) {
	if rest, opened := strings.CutPrefix(trimStart(text), thinkOpen); opened {
		s.part, s.thought = inThinking, true
		return rest
	}
	if !strings.HasPrefix(thinkOpen, trimStart(text)) {
		s.part = beforeAnswer
	}
	return text
}

func (s *splitter) readThinking(text string) (reasoning, rest string) {
	if !s.spoke {
		text = trimStart(text)
	}
	reasoning, rest, closed := cutBefore(text, thinkClose)
	s.spoke = s.spoke || reasoning != ""
	if closed {
		s.part = beforeAnswer
		_, rest, _ = strings.Cut(rest, thinkClose)
	}
	return reasoning, rest
}

func (s *splitter) readAnswerStart(text string) (rest string) {
	start := trimStart(text)
	switch {
	case start == "":
	case s.tools != nil && strings.ContainsAny(start[:1], "{["):
		s.part = inCalls
	default:
		s.part = inAnswer
	}
	if s.thought {
		return start
	}
	return text
}

func (s *splitter) readAnswer(text string) (content, rest string) {
	if s.tools == nil {
		return text, ""
	}
	content, rest, found := cutBefore(text, callOpen)
	if found {
		s.part = inCalls
	}
	return content, rest
}

// cutBefore cuts text before a marker and the white space that leads to it. Without
// a whole marker, it cuts before what more text could still make into those.
func cutBefore(text, marker string) (before, rest string, found bool) {
	before, _, found = strings.Cut(text, marker)
	for n := len(marker) - 1; n > 0 && !found; n-- {
		if start, partial := strings.CutSuffix(text, marker[:n]); partial {
			before = start
			break
		}
	}
	before = strings.TrimRightFunc(before, unicode.IsSpace)
	return before, text[len(before):], found
}

// end returns what was held back. Calls that cannot be read stay text.
func (s *splitter) end() (reasoning, content string, calls []ToolCall) {
	text := s.held.String()
	switch s.part {
	case inThinking:
		return strings.TrimRightFunc(text, unicode.IsSpace), "", nil
	case inCalls:
		if content, calls := s.readCalls(text); calls != nil {
			return "", content, calls
		}
	}
	return "", text, nil
}

// readCalls reads calls between tags, as Qwen and SmolLM3 write them, or as bare JSON, as
// Llama 3 and Mistral do. It also returns the text between them.
func (s *splitter) readCalls(text string) (content string, calls []ToolCall) {
	if !strings.HasPrefix(trimStart(text), callOpen) {
		// A reply that only happens to be JSON names no tool.
		calls = parseCalls(text, nil)
		if slices.ContainsFunc(calls, func(c ToolCall) bool { return !slices.Contains(s.tools, c.Function.Name) }) {
			return "", nil
		}
		return "", calls
	}
	for _, block := range strings.Split(text, callOpen)[1:] {
		inside, after, _ := strings.Cut(block, callClose)
		calls = parseCalls(inside, calls)
		if calls == nil {
			return "", nil
		}
		if strings.TrimSpace(after) != "" {
			content += after
		}
	}
	return content, calls
}

// parseCalls appends the calls in an object or a list. It gives nil if the text is neither.
func parseCalls(text string, calls []ToolCall) []ToolCall {
	var written oneOrMany[struct {
		Name                  string
		Arguments, Parameters json.RawMessage
	}]
	if json.Unmarshal([]byte(text), &written) != nil {
		return nil
	}
	for _, w := range written {
		if w.Name == "" {
			return nil
		}
		// Mistral's template takes back only an id of nine letters and digits.
		call := ToolCall{Index: len(calls), ID: rand.Text()[:9], Type: "function"}
		arguments := cmp.Or(string(w.Arguments), string(w.Parameters), "{}")
		if bytes.HasPrefix(w.Arguments, []byte(`"`)) {
			_ = json.Unmarshal(w.Arguments, &arguments) // it is a string
		}
		call.Function.Name, call.Function.Arguments = w.Name, arguments
		calls = append(calls, call)
	}
	return calls
}
