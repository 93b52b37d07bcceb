package task

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/table"
)

// This file brings the messages and tools of each chat service into the one form that
// chat templates take.

// roleNames are the roles that logs have under other names.
var roleNames = map[string]string{
	"human": roleUser, "gpt": roleAssistant, "bot": roleAssistant, "ai": roleAssistant, "model": roleAssistant,
	"observation": roleTool, "function_response": roleTool, "tool_response": roleTool,
}

// entry is an item of a chat's list, or a block of its content. It has the keys of
// all formats, as they do not clash.
type entry struct {
	Type, Role string
	Content    json.RawMessage
	// From and Value are ShareGPT's role and content, and Parts is Gemini's content.
	From         string
	Value, Parts json.RawMessage
	Thinking     string
	// The rest are of calls and their results.
	ID                       json.RawMessage
	CallID                   string `json:"call_id"`
	ToolUseID                string `json:"tool_use_id"`
	Name                     string
	Arguments, Input, Output json.RawMessage
}

// isChat tells a list of messages from a list of passages.
func isChat(cell table.Cell) bool {
	items, _ := cell.List()
	return slices.ContainsFunc(items, func(item table.Cell) bool {
		var e entry
		return item.JSON && json.Unmarshal([]byte(item.Text), &e) == nil && (e.Role != "" || e.From != "" && e.Value != nil)
	})
}

func (r *record) messages(part string, cell table.Cell) []experiment.Message {
	items, ok := cell.List()
	if !ok && !cell.Empty() {
		r.failf(`%s must be a list, such as [{"role": "user", "content": "Hello"}]; if the column means something else, set columns: {%[1]s: ""}`, part)
	}
	var messages []experiment.Message
	for i, item := range items {
		var err error
		messages, err = appendMessage(messages, item)
		if err != nil {
			r.failf("message %d: %v", i+1, err)
		}
	}
	return messages
}

func appendMessage(chat []experiment.Message, item table.Cell) ([]experiment.Message, error) {
	if !item.JSON {
		return append(chat, experiment.Message{Role: roleUser, Content: item.Text}), nil
	}
	var e entry
	_ = json.Unmarshal([]byte(item.Text), &e) // keys of another kind stay empty, and Message names what it cannot read
	role := word(cmp.Or(e.Role, e.From))
	role = cmp.Or(roleNames[role], role)
	switch {
	case e.Type == "reasoning":
		return chat, nil // a summary, which a service does not send back to its model as text
	case e.Type == "function_call":
		return appendCall(chat, e.CallID, e.Name, e.Arguments), nil
	case e.Type == "function_call_output":
		return appendContent(chat, experiment.Message{Role: roleTool, ToolCallID: e.CallID}, e.Output)
	case e.Value != nil && (role == "function_call" || role == "tool_call"):
		return appendShareGPTCalls(chat, e.Value)
	case e.Value != nil && e.From != "":
		return appendContent(chat, experiment.Message{Role: role}, e.Value)
	case e.Parts != nil && e.Content == nil:
		return appendContent(chat, experiment.Message{Role: cmp.Or(role, roleUser)}, e.Parts)
	case hasSpecialBlocks(e.Content):
		return appendBlocks(chat, role, e.Content)
	}
	var m experiment.Message
	err := json.Unmarshal([]byte(item.Text), &m)
	m.Role = role
	return append(chat, m), err
}

// appendContent adds m with its content, which may be text, parts of text or a tool's JSON.
func appendContent(chat []experiment.Message, m experiment.Message, content json.RawMessage) ([]experiment.Message, error) {
	if content == nil {
		return append(chat, m), nil
	}
	var read experiment.Message
	err := json.Unmarshal(marshal(map[string]any{"role": m.Role, "content": content}), &read)
	m.Content = read.Content
	return append(chat, m), err
}

// appendCall adds a call to the assistant's message that ends the chat, or to a new one.
func appendCall(chat []experiment.Message, id, name string, arguments json.RawMessage) []experiment.Message {
	if len(chat) == 0 || chat[len(chat)-1].Role != roleAssistant {
		chat = append(chat, experiment.Message{Role: roleAssistant})
	}
	type function struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"`
	}
	if arguments == nil {
		arguments = json.RawMessage("{}")
	}
	call := marshal(struct {
		ID       string   `json:"id,omitempty"`
		Type     string   `json:"type"`
		Function function `json:"function"`
	}{id, "function", function{name, arguments}})
	last := &chat[len(chat)-1]
	if len(last.ToolCalls) == 0 {
		last.ToolCalls = fmt.Appendf(nil, "[%s]", call)
	} else {
		last.ToolCalls = fmt.Appendf(last.ToolCalls[:len(last.ToolCalls)-1], ",%s]", call)
	}
	return chat
}

// appendShareGPTCalls reads a call or a list of calls, which may be JSON inside a string.
func appendShareGPTCalls(chat []experiment.Message, value json.RawMessage) ([]experiment.Message, error) {
	var text string
	if json.Unmarshal(value, &text) != nil {
		text = string(value)
	}
	if !strings.HasPrefix(strings.TrimSpace(text), "[") {
		text = "[" + text + "]"
	}
	var calls []entry
	if json.Unmarshal([]byte(text), &calls) != nil || slices.ContainsFunc(calls, func(call entry) bool { return call.Name == "" }) {
		return chat, errors.New(`a function_call must be JSON such as {"name": "lookup", "arguments": {}}`)
	}
	for _, call := range calls {
		chat = appendCall(chat, "", call.Name, call.Arguments)
	}
	return chat, nil
}

func hasSpecialBlocks(content json.RawMessage) bool {
	var blocks []struct{ Type string }
	_ = json.Unmarshal(content, &blocks) // plain text has no blocks
	return slices.ContainsFunc(blocks, func(block struct{ Type string }) bool {
		return slices.Contains([]string{"tool_use", "tool_result", "thinking", "redacted_thinking"}, block.Type)
	})
}

// appendBlocks reads a message whose content holds calls, results or thinking. Each
// result becomes a message of its own, before the text that came with it.
func appendBlocks(chat []experiment.Message, role string, content json.RawMessage) ([]experiment.Message, error) {
	var blocks, textBlocks []json.RawMessage
	err := json.Unmarshal(content, &blocks)
	m := experiment.Message{Role: role}
	var calls []entry
	for _, raw := range blocks {
		var block entry
		_ = json.Unmarshal(raw, &block) // bare text is no object, and has no type
		switch block.Type {
		case "tool_use":
			calls = append(calls, block)
		case "tool_result":
			var resultErr error
			chat, resultErr = appendContent(chat, experiment.Message{Role: roleTool, ToolCallID: block.ToolUseID}, block.Content)
			err = cmp.Or(err, resultErr)
		case "thinking", "redacted_thinking":
			m.Reasoning += block.Thinking
		default:
			textBlocks = append(textBlocks, raw)
		}
	}
	if err == nil && (len(textBlocks) > 0 || role == roleAssistant) {
		chat, err = appendContent(chat, m, marshal(textBlocks))
	}
	for _, call := range calls {
		chat = appendCall(chat, strings.Trim(string(call.ID), `"`), call.Name, call.Input)
	}
	return chat, err
}

// marshal encodes plain data, and raw JSON that has been parsed before.
func marshal(v any) json.RawMessage {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v)
	return bytes.TrimSpace(out.Bytes())
}

// system is the system message, which may be given as a list of text blocks.
func (r *record) system() string {
	cell := r.part("system")
	items, _ := cell.List()
	var blocks []string
	for _, item := range items {
		if text, isBlock := item.Field("text"); isBlock {
			blocks = append(blocks, text.Text)
		}
	}
	if len(blocks) > 0 && len(blocks) == len(items) {
		return strings.Join(blocks, "\n\n")
	}
	return r.text("system")
}

func (r *record) tools() json.RawMessage {
	cell := r.part("tools")
	items, ok := cell.List()
	if !ok && !cell.Empty() {
		r.failf("tools must be a JSON list of tool definitions")
	}
	var tools []json.RawMessage
	for _, text := range texts(items) {
		if !json.Valid([]byte(text)) {
			r.failf("each of tools must be a tool's definition, in JSON")
			return nil
		}
		tools = append(tools, functionTool(json.RawMessage(text)))
	}
	if len(tools) == 0 {
		return nil
	}
	return marshal(tools)
}

// functionTool wraps a definition that has its name at the top, as templates expect
// {"type": "function", "function": {...}}.
func functionTool(definition json.RawMessage) json.RawMessage {
	type function struct {
		Name        string          `json:"name"`
		Description string          `json:"description"`
		Parameters  json.RawMessage `json:"parameters,omitempty"`
	}
	var flat struct {
		function
		InputSchema json.RawMessage `json:"input_schema"`
	}
	if json.Unmarshal(definition, &flat) != nil || flat.Name == "" {
		return definition
	}
	if flat.Parameters == nil {
		flat.Parameters = flat.InputSchema
	}
	return fmt.Appendf(nil, `{"type":"function","function":%s}`, marshal(flat.function))
}
