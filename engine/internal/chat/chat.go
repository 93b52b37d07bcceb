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

// Encode renders and tokenizes a chat. The ids are those of apply_chat_template in
// transformers, except that markers typed by a user stay text, and that tool calls
// are put in the form that the template wants.
func (t *Template) Encode(c Input) (*Rendered, error) {
	if len(c.Messages) == 0 {
		return nil, experiment.Invalidf("the chat has no messages; give at least one")
	}
	if tools := string(c.Tools); tools == "null" || tools == "" {
		c.Tools = nil
	}
	rendering, tags, err := t.renderChat(c, nil)
	if err != nil {
		return nil, err
	}
	r := &Rendered{Text: rendering}
	tags = append(tags, t.findContent(r, c)...)
	tools := t.toolSpan(c, rendering, tags)
	if c.Prefix != "" {
		c.Prefix = r.prepareForPrefix(c.Prefix)
	}
	prefixAt := len(r.Text)
	r.Text += c.Prefix
	r.Encoding = t.tokenizer.EncodeLiteral(r.Text, literalTest(tags, prefixAt, c.Markers))
	r.Roles = t.roleSpans(r, c)
	r.findReasoning()
	if tools.End > tools.Start {
		r.Roles = append(r.Roles, tools)
	} else if definesTools(c.Tools) {
		r.note("the model's chat template ignores tools, so the model does not see them; describe them in a message")
	}
	if hasCalls(c.Messages) && slices.ContainsFunc(c.Messages, t.variantFor(c).callForm().drops) {
		r.note("the model's chat template leaves out tool calls of this chat, so the model does not see them; write them into the message's content")
	}
	return r, nil
}

func (r *Rendered) note(text string) {
	if !slices.Contains(r.Notes, text) {
		r.Notes = append(r.Notes, text)
	}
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

// renderChat returns a chat's text and its tags. anchored, if not nil, picks the
// messages whose content is tagged, and has the tools tagged too.
func (t *Template) renderChat(c Input, anchored func(experiment.Message) bool) (string, []tag, error) {
	v := t.variantFor(c)
	if v == nil {
		return "", nil, experiment.Invalidf("this model has no chat template; set raw: true and give a prompt, or use its instruction-tuned version")
	}
	template, err := v.compiled()
	if err != nil {
		return "", nil, experiment.Invalidf("the model's chat template cannot be read (%v); set raw: true and write the prompt out", err)
	}
	var form callForm
	if hasCalls(c.Messages) {
		form = v.callForm()
	}
	return t.renderAs(template, form, c, anchored)
}

func (t *Template) renderAs(template *jinja.Template, form callForm, c Input, anchored func(experiment.Message) bool) (string, []tag, error) {
	vars, err := t.chatVars(c, form, anchored)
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
func (t *Template) chatVars(c Input, form callForm, anchored func(experiment.Message) bool) (map[string]jinja.Value, error) {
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
		if anchored != nil && anchored(m) {
			content = anchor(i, m.Content, guard)
		}
		var err error
		if messages[i], err = messageValue(m, form, content, guard); err != nil {
			return nil, err
		}
	}
	vars["strftime_now"] = todayFunction(c.Date)
	vars["messages"] = jinja.NewList(messages)
	vars["add_generation_prompt"] = jinja.NewBool(c.Reply)
	vars[ownFilter+"tojson"] = printingFilter(toJSON, vars["tools"], anchored != nil)
	vars[ownFilter+"string"] = printingFilter(toString, vars["tools"], anchored != nil)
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
func messageValue(m experiment.Message, form callForm, content string, guard func(string) string) (jinja.Value, error) {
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
	if form.nullContent && m.Content == "" {
		dict.Set("content", jinja.None())
	}
	calls, err := form.calls(m.ToolCalls, guard)
	dict.Set("tool_calls", calls)
	return value, err
}

// printingFilter makes a filter of a function. With mark, it tags what it prints of the tools.
func printingFilter(spell func(jinja.Value, map[string]jinja.Value) (string, error), tools jinja.Value, mark bool) jinja.Value {
	isTool := map[any]bool{}
	if mark && tools.IsList() {
		isTool[tools.AsList()] = true
		for _, tool := range tools.AsList().Items {
			isTool[identity(tool)] = true
		}
	}
	return jinja.NewCallable("print", func(args []jinja.Value, options map[string]jinja.Value) (jinja.Value, error) {
		text, err := spell(args[0], options)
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
