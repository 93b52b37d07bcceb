// Package chat renders a chat with a model's own template, as transformers does,
// and keeps the byte range of every message, role and thinking block.
package chat

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/ardanlabs/jinja"

	"kvlab/engine/experiment"
	"kvlab/engine/internal/text"
)

// Input is what a chat template is given.
type Input struct {
	Messages []experiment.Message
	// Tools is a JSON list of tool definitions.
	Tools json.RawMessage
	// Vars are further template options, such as enable_thinking.
	Vars map[string]any
	// Reply opens the assistant's turn at the end (add_generation_prompt).
	Reply bool
	// Markers lets special tokens in the messages, tools and Prefix act as such.
	Markers bool
	// Prefix is plain text that follows the rendering: the start of the reply.
	Prefix string
	// Date is what the template prints as today, written as 2025-01-31. Empty is DefaultDate.
	Date string
}

// Rendered is a chat as the model reads it. All ranges are of bytes in Text.
type Rendered struct {
	Text string
	text.Encoding
	// Content has the range of each message's content, or of what the template kept
	// of it. Where it kept nothing, the range is empty.
	Content [][2]int
	// Roles covers Text in order, one span for each message with its markers. That
	// includes a system prompt that the template inserts, and the opened reply. Last
	// comes a span with the role "tools", if there are any: it lies inside another.
	Roles []RoleSpan
	// Reasoning has the range of each thinking block in an assistant's span, with its markers.
	Reasoning [][2]int
	// Thinking says that Text ends inside a thinking block.
	Thinking bool
	// Notes say what was ignored or changed.
	Notes []string
}

// RoleSpan is the range of one message.
type RoleSpan struct {
	Role       string
	Start, End int
}

// Encode renders and tokenizes a chat. The ids are those of apply_chat_template
// in transformers, except that markers typed by a user stay text.
func (t *Template) Encode(c Input) (*Rendered, error) {
	if len(c.Messages) == 0 {
		return nil, experiment.Invalidf("the chat has no messages; give at least one")
	}
	if tools := string(c.Tools); tools == "null" || tools == "" {
		c.Tools = nil
	}
	text, tags, err := t.renderChat(c, false)
	if err != nil {
		return nil, err
	}
	// Anchors could sway a template that inspects the content, so they have a
	// rendering of their own, which counts only if its text is the same.
	r := &Rendered{Text: text}
	if anchored, anchors, err := t.renderChat(c, true); err == nil && anchored == text {
		r.Content = anchoredContent(text, c.Messages, anchors)
		tags = append(tags, anchors...)
	} else {
		r.Content = searchedContent(text, c.Messages)
	}
	r.Text += c.Prefix
	r.Encoding = t.tokenizer.EncodeLiteral(r.Text, literalTest(tags, len(text), c.Markers))
	r.Roles = t.roleSpans(r, c)
	r.findReasoning()
	if span := t.toolSpan(c, text, tags); span.End > span.Start {
		r.Roles = append(r.Roles, span)
	}
	return r, nil
}

// literalTest tells typed markers, and all from prefixAt on, from the template's own.
func literalTest(tags []tag, prefixAt int, markers bool) func(int) bool {
	if markers {
		return nil
	}
	typed := map[int]bool{}
	for _, t := range tags {
		if t.kind == tagLiteral {
			typed[t.at] = true
		}
	}
	return func(at int) bool { return at >= prefixAt || typed[at] }
}

func (t *Template) renderChat(c Input, anchors bool) (string, []tag, error) {
	template, err := t.variant(c.Tools != nil)
	if err != nil {
		return "", nil, err
	}
	vars, err := t.chatVars(c, anchors)
	if err != nil {
		return "", nil, err
	}
	output, err := render(template, vars)
	if err != nil {
		reason, _ := untag(err.Error())
		return "", nil, experiment.Invalidf("the model's chat template refuses this chat: %.300s; change the messages, or set raw: true", reason)
	}
	text, tags := untag(output)
	return text, tags, nil
}

// chatVars builds the template's variables afresh, as a template may change them.
func (t *Template) chatVars(c Input, anchors bool) (map[string]jinja.Value, error) {
	guard := func(s string) string { return t.guard(s, c.Markers) }
	vars := map[string]jinja.Value{"tools": jinja.None(), "documents": jinja.None()}
	for name, token := range t.tokenizer.Named() {
		vars[name] = jinja.NewString(token)
	}
	for name, option := range c.Vars {
		data, err := json.Marshal(option)
		if err == nil {
			vars[name], err = fromJSON(data, guard)
		}
		if err != nil {
			return nil, experiment.Invalidf("the template option %q cannot be used: %v", name, err)
		}
	}
	if c.Tools != nil {
		var err error
		if vars["tools"], err = jsonList("tools", c.Tools, guard); err != nil {
			return nil, err
		}
	}
	messages := make([]jinja.Value, len(c.Messages))
	for i, m := range c.Messages {
		content := guard(m.Content)
		if anchors {
			content = anchor(i, m.Content, guard)
		}
		var err error
		if messages[i], err = messageValue(m, content, guard); err != nil {
			return nil, err
		}
	}
	vars["strftime_now"] = todayFunction(c.Date)
	vars["messages"] = jinja.NewList(messages)
	vars["add_generation_prompt"] = jinja.NewBool(c.Reply)
	vars[tojsonName] = tojsonFunction(vars["tools"], anchors)
	return vars, nil
}

func jsonList(name string, data json.RawMessage, guard func(string) string) (jinja.Value, error) {
	list, err := fromJSON(data, guard)
	if err != nil {
		return list, experiment.Invalidf("%s cannot be read: %v", name, err)
	}
	if !list.IsList() || slices.ContainsFunc(list.AsList().Items, func(v jinja.Value) bool { return !v.IsDict() }) {
		return list, experiment.Invalidf("%s must be a list of objects", name)
	}
	return list, nil
}

// messageValue sets only the keys that a message has: templates test for them.
func messageValue(m experiment.Message, content string, guard func(string) string) (jinja.Value, error) {
	value := jinja.NewDict()
	dict := value.AsDict()
	dict.Set("role", jinja.NewString(guard(cmp.Or(m.Role, "user"))))
	dict.Set("content", jinja.NewString(content))
	for _, field := range [][2]string{{"reasoning_content", m.Reasoning}, {"name", m.Name}, {"tool_call_id", m.ToolCallID}} {
		if field[1] != "" {
			dict.Set(field[0], jinja.NewString(guard(field[1])))
		}
	}
	if len(m.ToolCalls) == 0 {
		return value, nil
	}
	calls, err := jsonList("tool_calls", m.ToolCalls, guard)
	dict.Set("tool_calls", calls)
	return value, err
}

// tojsonFunction returns the tojson filter. With mark, it tags what it prints of the tools.
func tojsonFunction(tools jinja.Value, mark bool) jinja.Value {
	isTool := map[any]bool{}
	if mark && tools.IsList() {
		isTool[tools.AsList()] = true
		for _, tool := range tools.AsList().Items {
			isTool[identity(tool)] = true
		}
	}
	return jinja.NewCallable("tojson", func(args []jinja.Value, options map[string]jinja.Value) (jinja.Value, error) {
		text, err := toJSON(args[0], options)
		if id := identity(args[0]); id != nil && isTool[id] {
			edge := tag{kind: tagTools}.String()
			text = edge + text + edge
		}
		return jinja.NewString(text), err
	})
}

func identity(v jinja.Value) any {
	switch {
	case v.IsList():
		return v.AsList()
	case v.IsDict():
		return v.AsDict()
	}
	return nil
}
