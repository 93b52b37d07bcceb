package chat

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"kvlab/engine/experiment"
)

// callForm is how a template wants to be given a message with tool calls. Logs
// and templates differ in this, and a template given another form prints nonsense.
type callForm struct {
	// nullContent gives a message that only calls tools the content None, and not "".
	nullContent bool
	// textArguments gives arguments as JSON text, and not as an object.
	textArguments bool
	// dropped says that the template prints calls in no form.
	dropped bool
}

// findCallForm tries a sample call in each form, and takes the first that the template prints well.
func (t *Template) findCallForm(template *jinja.Template) callForm {
	const key = "sample_argument"
	sample := Input{
		Messages: []experiment.Message{
			{Role: "user", Content: "Call it."},
			{Role: "assistant", ToolCalls: json.RawMessage(`[{"id": "sample123", "type": "function", "function": {"name": "f", "arguments": {"` + key + `": "x"}}}]`)},
			{Role: "tool", Content: "Done.", Name: "f", ToolCallID: "sample123"},
		},
		Tools: json.RawMessage(`[{"type": "function", "function": {"name": "f", "description": "A sample.", "parameters": {"type": "object", "properties": {}}}}]`),
	}
	rendered := false
	for _, form := range []callForm{{}, {textArguments: true}, {nullContent: true}, {nullContent: true, textArguments: true}} {
		text, _, err := t.renderAs(template, form, sample, nil)
		rendered = rendered || err == nil
		// An object that is printed as if it were text comes out in Python's spelling.
		if err == nil && strings.Contains(text, key) && !strings.Contains(text, "{'"+key+"'") {
			return form
		}
	}
	return callForm{dropped: rendered}
}

func hasCalls(messages []experiment.Message) bool {
	return slices.ContainsFunc(messages, func(m experiment.Message) bool { return len(m.ToolCalls) > 0 })
}

// drops reports whether the template leaves out a message's calls.
func (f callForm) drops(m experiment.Message) bool {
	return len(m.ToolCalls) > 0 && (f.dropped || f.nullContent && m.Content != "")
}

// calls reads a message's tool calls, and puts their arguments in this form.
func (f callForm) calls(data json.RawMessage, guard func(string) string) (jinja.Value, error) {
	// The guard comes last, as it must see text that JSON within JSON has escaped.
	calls, err := jsonList("tool_calls", data, unguarded)
	if err != nil {
		return calls, err
	}
	for _, call := range calls.AsList().Items {
		if function := call.AsDict().Data["function"]; function.IsDict() {
			call = function
		}
		if arguments, given := call.AsDict().Data["arguments"]; given {
			call.AsDict().Set("arguments", f.arguments(arguments))
		}
	}
	converted, err := toJSON(calls, nil)
	if err != nil {
		return calls, experiment.Invalidf("tool_calls cannot be read: %v", err)
	}
	return jsonList("tool_calls", json.RawMessage(converted), guard)
}

func unguarded(s string) string { return s }

// arguments converts what can be converted. A model may have logged broken JSON, which stays text.
func (f callForm) arguments(given jinja.Value) jinja.Value {
	switch {
	case f.textArguments && given.IsDict():
		if text, err := toJSON(given, nil); err == nil {
			return jinja.NewString(text)
		}
	case !f.textArguments && given.IsString() && json.Valid([]byte(given.AsString())):
		if object, err := fromJSON([]byte(given.AsString()), unguarded); err == nil && object.IsDict() {
			return object
		}
	}
	return given
}
