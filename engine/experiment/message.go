package experiment

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Message is one message of a chat. Plain text in its place is a user's message.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
	// ToolCalls is the assistant's list of calls, with its keys in their order.
	ToolCalls  json.RawMessage `json:"tool_calls,omitempty"`
	ToolCallID string          `json:"tool_call_id,omitempty"`
	Name       string          `json:"name,omitempty"`
	Reasoning  string          `json:"reasoning_content,omitempty"`
}

// UnmarshalJSON reads a message as chat services export it: content may be null
// or a list of text parts, and keys that no template reads, such as ids, are ignored.
func (m *Message) UnmarshalJSON(data []byte) error {
	if !strings.HasPrefix(string(data), "{") {
		content, err := messageText(data)
		*m = Message{Role: "user", Content: content}
		return err
	}
	type plain Message
	var raw struct {
		plain
		Content json.RawMessage `json:"content"`
		// FunctionCall is how older logs give a single call.
		FunctionCall json.RawMessage `json:"function_call"`
	}
	if err := json.Unmarshal(data, &raw); err != nil {
		return Invalidf("a message's role, name, tool_call_id and reasoning_content must be text")
	}
	*m = Message(raw.plain)
	m.Role = strings.ToLower(strings.TrimSpace(m.Role))
	if m.Role == "" {
		return Invalidf("a message has no role; give role: system, user, assistant or tool")
	}
	if calls := string(m.ToolCalls); calls == "null" || calls == "[]" {
		m.ToolCalls = nil
	}
	if m.ToolCalls == nil && bytes.HasPrefix(raw.FunctionCall, []byte("{")) {
		m.ToolCalls = fmt.Appendf(nil, `[{"type":"function","function":%s}]`, raw.FunctionCall)
	}
	if raw.Content == nil && m.ToolCalls == nil {
		return Invalidf("a %s message has no content; give content, or tool_calls", m.Role)
	}
	var err error
	m.Content, err = messageText(raw.Content)
	if m.Role == "tool" && isData(raw.Content) {
		m.Content, err = string(raw.Content), nil
	}
	return err
}

// isData tells a tool's result that is a JSON list from a list of content parts.
func isData(content json.RawMessage) bool {
	var parts []struct{ Type string }
	return bytes.HasPrefix(content, []byte("[")) && (json.Unmarshal(content, &parts) != nil || len(parts) == 0 ||
		!slices.Contains([]string{"text", "input_text", "output_text", "image", "image_url", "input_image"}, parts[0].Type))
}

func messageText(data json.RawMessage) (string, error) {
	if len(data) == 0 {
		return "", nil
	}
	var text string
	if json.Unmarshal(data, &text) == nil {
		return text, nil
	}
	if data[0] != '[' {
		return string(data), nil // a number, or a tool's JSON result
	}
	var parts []json.RawMessage
	if err := json.Unmarshal(data, &parts); err != nil {
		return "", err
	}
	var all strings.Builder
	for _, raw := range parts {
		var part struct {
			Type string
			Text *string
		}
		if json.Unmarshal(raw, &part.Text) != nil {
			part.Text = nil
			if json.Unmarshal(raw, &part) != nil || part.Text == nil {
				return "", Invalidf("a message has a part of type %q with no text; kvlab runs text only, so remove it", part.Type)
			}
		}
		if part.Text != nil {
			all.WriteString(*part.Text)
		}
	}
	return all.String(), nil
}
