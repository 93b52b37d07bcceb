package openai

import (
	"encoding/json"
	"strings"
	"unicode/utf8"

	"kvlab/engine/experiment"
)

// Choice is one reply, or in a stream the next piece of one.
type Choice struct {
	Index   int      `json:"index"`
	Text    *string  `json:"text,omitempty"`
	Message *Message `json:"message,omitempty"`
	Delta   *Message `json:"delta,omitempty"`
	// Logprobs is nil, a chatLogprobs or a plainLogprobs.
	Logprobs     any     `json:"logprobs"`
	FinishReason *string `json:"finish_reason"`
}

// Token is a token of a reply, or of an echoed prompt.
type Token struct {
	// Text is what it adds to the reply, which holds back what may be the start of a
	// stop string. Piece is the token's own text.
	Text, Piece string
	// Logprob is nil for a prompt's first token, which nothing predicts.
	Logprob *float32
	Top     []experiment.Choice
}

// Writer turns the tokens of one reply into a Choice, or into one for each chunk of a stream.
type Writer struct {
	request  *Request
	index    int
	splitter *splitter
	// offset counts the characters of the tokens so far.
	offset  int
	started bool
}

// NewWriter starts a choice. promptEnd is the prompt's last few tokens, which may open a thinking block.
func NewWriter(r *Request, index int, promptEnd string, tools json.RawMessage) *Writer {
	return &Writer{request: r, index: index, splitter: newSplitter(promptEnd, tools)}
}

// Write takes the next tokens. With the last, stop is the lane's reason to stop.
func (w *Writer) Write(tokens []Token, stop string) Choice {
	var text strings.Builder
	for _, t := range tokens {
		text.WriteString(t.Text)
	}
	c := Choice{Index: w.index}
	switch stop {
	case "":
	case experiment.StopLength:
		c.FinishReason = new("length")
	default:
		c.FinishReason = new("stop")
	}
	if !w.request.Chat {
		c.Text = new(text.String())
		if w.request.Logprobs {
			c.Logprobs = w.plainLogprobs(tokens)
		}
		return c
	}

	message := w.message(text.String(), stop != "")
	if message.ToolCalls != nil && stop != experiment.StopLength {
		c.FinishReason = new("tool_calls")
	}
	if w.request.Stream {
		c.Delta = message
	} else {
		c.Message = message
	}
	if w.request.Logprobs {
		c.Logprobs = w.chatLogprobs(tokens)
	}
	return c
}

func (w *Writer) message(text string, last bool) *Message {
	reasoning, content := w.splitter.add(text)
	m := &Message{}
	if last {
		moreReasoning, moreContent, calls := w.splitter.end()
		reasoning, content, m.ToolCalls = reasoning+moreReasoning, content+moreContent, calls
	}
	m.Reasoning = reasoning
	if content != "" || !w.started && m.ToolCalls == nil {
		m.Content = &content
	}
	if !w.started {
		m.Role, w.started = "assistant", true
	}
	return m
}

func (w *Writer) top(t Token) []experiment.Choice {
	return t.Top[:min(len(t.Top), w.request.TopLogprobs)]
}

type chatLogprobs struct {
	Content []chatToken `json:"content"`
}

type chatToken struct {
	Token   string  `json:"token"`
	Logprob float32 `json:"logprob"`
	// Bytes is nil for a token that is only part of a character.
	Bytes []int       `json:"bytes"`
	Top   []chatToken `json:"top_logprobs,omitzero"`
}

func newChatToken(piece string, logprob float32) chatToken {
	t := chatToken{Token: piece, Logprob: logprob}
	if !strings.ContainsRune(piece, utf8.RuneError) {
		for _, b := range []byte(piece) {
			t.Bytes = append(t.Bytes, int(b))
		}
	}
	return t
}

func (w *Writer) chatLogprobs(tokens []Token) chatLogprobs {
	all := chatLogprobs{Content: []chatToken{}}
	for _, t := range tokens {
		token := newChatToken(t.Piece, *t.Logprob)
		token.Top = []chatToken{}
		for _, c := range w.top(t) {
			token.Top = append(token.Top, newChatToken(c.Text, c.Logprob))
		}
		all.Content = append(all.Content, token)
	}
	return all
}

type plainLogprobs struct {
	Tokens   []string             `json:"tokens"`
	Logprobs []*float32           `json:"token_logprobs"`
	Top      []map[string]float32 `json:"top_logprobs"`
	Offsets  []int                `json:"text_offset"`
}

func (w *Writer) plainLogprobs(tokens []Token) plainLogprobs {
	all := plainLogprobs{Tokens: []string{}, Logprobs: []*float32{}, Top: []map[string]float32{}, Offsets: []int{}}
	for _, t := range tokens {
		// The chosen token is always listed. Of two tokens with one text, the likelier stands.
		var top map[string]float32
		if t.Logprob != nil {
			top = map[string]float32{t.Piece: *t.Logprob}
		}
		for _, c := range w.top(t) {
			if listed, found := top[c.Text]; !found || c.Logprob > listed {
				top[c.Text] = c.Logprob
			}
		}
		all.Tokens, all.Logprobs = append(all.Tokens, t.Piece), append(all.Logprobs, t.Logprob)
		all.Top, all.Offsets = append(all.Top, top), append(all.Offsets, w.offset)
		w.offset += utf8.RuneCountInString(t.Piece)
	}
	return all
}
