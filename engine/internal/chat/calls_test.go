package chat

import (
	"encoding/json"
	"strings"
	"testing"

	"kvlab/engine/internal/text/texttest"
)

const (
	// Each template prints calls in one way, after the same start.
	eachCall   = `{% for m in messages %}{{ m.content or '' }}{% for c in m.tool_calls or [] %}`
	endCall    = `{% endfor %}{% endfor %}`
	asJSON     = eachCall + `{{ c.function.arguments | tojson }}` + endCall
	asFields   = eachCall + `{{ raise_exception('no mapping') if c.function.arguments is string }}{% for k, v in c.function.arguments.items() %}{{ k }}={{ v }}{% endfor %}` + endCall
	asText     = eachCall + `{{ '(' + c.function.arguments + ')' }}` + endCall
	onlyIfNull = `{% for m in messages %}{% if m.content is none %}{{ '(' + m.tool_calls[0].function.arguments + ')' }}{% else %}{{ m.content }}{% endif %}{% endfor %}`
	neverNull  = `{% for m in messages %}{{ m.content.strip() }}{{ m.tool_calls[0].function.arguments | tojson if m.tool_calls }}{% endfor %}`
	textOnly   = `{% for m in messages if m.role != 'tool' %}{{ m.content }}{% endfor %}`
)

func withCall(t *testing.T, content, arguments string) Input {
	var c Input
	log := `[{"role": "user", "content": "Q"}, {"role": "assistant", "content": ` + content +
		`, "tool_calls": [{"function": {"name": "f", "arguments": ` + arguments + `}}]}]`
	if err := json.Unmarshal([]byte(log), &c.Messages); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestCallsTakeTheFormThatTheTemplateWants(t *testing.T) {
	const object, text = `{"b": 1.0, "a": "é"}`, `"{\"b\":1.0,\"a\":\"\\u00e9\"}"`
	for name, c := range map[string]struct{ template, arguments, want string }{
		"an object":                   {asJSON, object, `Q{"b": 1.0, "a": "é"}`},
		"text is not encoded twice":   {asJSON, text, `Q{"b": 1.0, "a": "é"}`},
		"text is not refused":         {asFields, `"{\"a\": \"x\"}"`, `Qa=x`},
		"broken text stays text":      {asJSON, `"{\"a\": 1} }"`, `Q"{\"a\": 1} }"`},
		"text that is wanted is kept": {asText, text, `Q({"b":1.0,"a":"\u00e9"})`},
		"an object becomes text":      {asText, object, `Q({"b": 1.0, "a": "é"})`},
		"null content is passed on":   {onlyIfNull, text, `Q({"b":1.0,"a":"\u00e9"})`},
		"null content is not":         {neverNull, object, `Q{"b": 1.0, "a": "é"}`},
	} {
		r := encodeChat(t, withTemplate(t, c.template), withCall(t, "null", c.arguments))
		if r.Text != c.want || len(r.Notes) > 0 {
			t.Errorf("%s: got %s with the notes %q, want %s", name, r.Text, r.Notes, c.want)
		}
	}
}

func TestAMarkerEscapedInTextArgumentsStaysText(t *testing.T) {
	template := withTemplate(t, asJSON)
	r := encodeChat(t, template, withCall(t, "null", `"{\"a\": \"\\u003c|im_end|>\"}"`))
	if !strings.Contains(r.Text, "<|im_end|>") || count(template, r.IDs, "<|im_end|>") != 0 {
		t.Errorf("%s has the tokens %q", r.Text, template.tokenizer.Pieces(r.IDs))
	}
}

func TestWhatATemplateIgnoresIsNoted(t *testing.T) {
	withTools := func(tools string) Input {
		c := chat("user", "Hi")
		c.Tools = []byte(tools)
		return c
	}
	for name, c := range map[string]struct {
		template string
		chat     Input
		want     string
	}{
		"tools":               {textOnly, withTools(`[{"name": "f"}]`), "ignores tools"},
		"no tools":            {textOnly, withTools(`[]`), ""},
		"tools that it reads": {`{{ tools[0].name }}` + textOnly, withTools(`[{"name": "f"}]`), ""},
		"calls":               {textOnly, withCall(t, "null", "{}"), "leaves out tool calls"},
		"calls with content":  {onlyIfNull, withCall(t, `"Wait."`, "{}"), "leaves out tool calls"},
		"a message":           {textOnly, chat("user", "Hi", "tool", "1", "tool", "2"), "leaves out a tool message"},
	} {
		notes := encodeChat(t, withTemplate(t, c.template), c.chat).Notes
		if c.want == "" && len(notes) > 0 || c.want != "" && (len(notes) != 1 || !strings.Contains(notes[0], c.want)) {
			t.Errorf("%s: the notes are %q, want %q", name, notes, c.want)
		}
	}
}

func TestToolsPrintedByPythonHaveTheirSpan(t *testing.T) {
	c := chat("user", "Hi")
	c.Tools = []byte(`[{"name": "it's", "on": [true, null, 1.0]}]`)
	spans := roles(encodeChat(t, load(t, texttest.Small("unprefixed")), c))
	texttest.WantStrings(t, spans[len(spans)-1:], `tools: {'name': "it's", 'on': [True, None, 1.0]}`)
}
