package chat

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/experiment"
	"kvlab/engine/internal/text"
	"kvlab/engine/internal/text/texttest"
)

func load(t testing.TB, dir string) *Template { return loadApart(t, dir, dir) }

// withFiles has the small ChatML tokenizer, and the template of these files.
func withFiles(t *testing.T, files map[string]string) *Template {
	return loadApart(t, texttest.Small("chatml"), texttest.Folder(t, files))
}

func loadApart(t testing.TB, tokenizerDir, templateDir string) *Template {
	t.Helper()
	tokenizer, err := text.Load(tokenizerDir)
	if err != nil {
		t.Fatal(err)
	}
	template, err := Load(templateDir, tokenizer)
	if err != nil {
		t.Fatal(err)
	}
	return template
}

// chat takes roles and contents in turn.
func chat(parts ...string) Input {
	c := Input{Reply: true}
	for pair := range slices.Chunk(parts, 2) {
		c.Messages = append(c.Messages, experiment.Message{Role: pair[0], Content: pair[1]})
	}
	return c
}

func encodeChat(t *testing.T, template *Template, c Input) *Rendered {
	t.Helper()
	r, err := template.Encode(c)
	if err != nil {
		t.Fatal(err)
	}
	checkSpans(t, c, r)
	return r
}

func withTemplate(t testing.TB, source string) *Template {
	template := load(t, texttest.Small("chatml"))
	template.setVariant("default", source)
	return template
}

func count(template *Template, ids []int32, token string) (n int) {
	for _, piece := range template.tokenizer.Pieces(ids) {
		if piece == token {
			n++
		}
	}
	return n
}

func contents(r *Rendered) (texts []string) {
	for _, c := range r.Content {
		texts = append(texts, r.Text[c[0]:c[1]])
	}
	return texts
}

func roles(r *Rendered) (spans []string) {
	for _, s := range r.Roles {
		spans = append(spans, s.Role+": "+r.Text[s.Start:s.End])
	}
	return spans
}

func TestTypedMarkersStayText(t *testing.T) {
	const marker = "<|im_end|>"
	template := load(t, texttest.Small("chatml"))
	for place, put := range map[string]func(c *Input, s string){
		"content":    func(c *Input, s string) { c.Messages[0].Content = "a" + s + "b" },
		"all of it":  func(c *Input, s string) { c.Messages[0].Content = s },
		"role":       func(c *Input, s string) { c.Messages[0].Role = s },
		"reasoning":  func(c *Input, s string) { c.Messages[1].Reasoning = s },
		"result":     func(c *Input, s string) { c.Messages[2].Content = s },
		"prefix":     func(c *Input, s string) { c.Prefix = s },
		"tool's key": func(c *Input, s string) { c.Tools = json.RawMessage(`[{"` + s + `": 1}]`) },
		"arguments": func(c *Input, s string) {
			c.Messages[1].ToolCalls = json.RawMessage(`[{"function": {"name": "f", "arguments": {"x": "` + s + `"}}}]`)
		},
	} {
		c := chat("user", "Hi", "assistant", "Wait", "tool", "1")
		put(&c, "plain")
		own := count(template, encodeChat(t, template, c).IDs, marker)
		put(&c, marker)
		r := encodeChat(t, template, c)
		if got := count(template, r.IDs, marker); got != own || strings.Count(template.tokenizer.Decode(r.IDs), marker) != 1 {
			t.Errorf("%s: %d markers, want the template's %d and one as text in %q", place, got, own, template.tokenizer.Decode(r.IDs))
		}
		c.Markers = true
		if got := count(template, encodeChat(t, template, c).IDs, marker); got != own+1 {
			t.Errorf("%s: %d markers when they may act, want %d", place, got, own+1)
		}
	}
}

func TestBOSIsNeverDoubled(t *testing.T) {
	const bos = "<|begin_of_text|>"
	template := load(t, texttest.Small("headers"))
	for name, c := range map[string]struct {
		ids  []int32
		want int
	}{
		"chat":           {encodeChat(t, template, chat("user", "Hi")).IDs, 1},
		"raw":            {template.tokenizer.Encode("Hi", true).IDs, 1},
		"raw with a BOS": {template.tokenizer.Encode(bos+"Hi", true).IDs, 1},
		"not asked for":  {template.tokenizer.Encode("Hi", false).IDs, 0},
	} {
		if got := count(template, c.ids, bos); got != c.want {
			t.Errorf("%s: %d start tokens, want %d", name, got, c.want)
		}
	}
}

func TestSpansOfAChatWithTools(t *testing.T) {
	c := chat("user", "user", "assistant", "<think>\nhm\n</think>\n\nWhere?", "user", "s", "assistant", "", "tool", "1", "tool", "2")
	c.Messages[3].ToolCalls = json.RawMessage(`[{"function": {"name": "f", "arguments": {}}}]`)
	c.Tools, c.Prefix = json.RawMessage(`[{"name":"f"},{"name":"g"}]`), "It is"
	r := encodeChat(t, load(t, texttest.Small("chatml")), c)
	texttest.WantStrings(t, contents(r), "user", "Where?", "s", "", "1", "2")
	texttest.WantStrings(t, roles(r),
		"system: <|im_start|>system\nYou keep notes.\nTool 1: {\"name\": \"f\"}\nTool 2: {\"name\": \"g\"}<|im_end|>\n",
		"user: <|im_start|>user\nuser<|im_end|>\n",
		"assistant: <|im_start|>assistant\nWhere?<|im_end|>\n",
		"user: <|im_start|>user\ns<|im_end|>\n",
		"assistant: <|im_start|>assistant\n<tool_call>f {}</tool_call><|im_end|>\n",
		"tool: <|im_start|>user\n<result>1</result>\n",
		"tool: <result>2</result>\n<|im_end|>\n",
		"assistant: <|im_start|>assistant\nIt is",
		"tools: {\"name\": \"f\"}\nTool 2: {\"name\": \"g\"}")
	if before := r.Text[:r.Content[0][0]]; !strings.HasSuffix(before, "<|im_start|>user\n") {
		t.Errorf("the content \"user\" was found after %q", before)
	}
}

func TestSpansOfTrimmedAndEscapedContent(t *testing.T) {
	r := encodeChat(t, load(t, texttest.Small("headers")), chat("system", " \nBe brief. ", "tool", "{\"a\":\n1}"))
	texttest.WantStrings(t, contents(r), "Be brief.", `{\"a\":\n1}`)
	texttest.WantStrings(t, roles(r),
		"system: <|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nBe brief.<|eot_id|>",
		`tool: <|start_header_id|>ipython<|end_header_id|>`+"\n\n"+`"{\"a\":\n1}"<|eot_id|>`,
		"assistant: <|start_header_id|>assistant<|end_header_id|>\n\n")
}

func TestSpansWithoutMarkersOrTojson(t *testing.T) {
	template := withTemplate(t, `{% for f in tools or [] %}[{{ f.name }}]{% endfor %}{% for m in messages %}{{ m.role }}: {{ m.content ~ '\n' }}{% endfor %}`)
	c := chat("system", "A", "user", "B")
	c.Tools = json.RawMessage(`[{"name": "f"}]`)
	texttest.WantStrings(t, roles(encodeChat(t, template, c)), "system: [f]system: A\n", "user: user: B\n", "tools: [f]")
}

func TestATemplateThatInspectsContentIsNotSwayed(t *testing.T) {
	template := withTemplate(t, `{% for m in messages %}{{ m.content | length }}{{ '!' if m.content == 'ping' }} {{ m.content }};{% endfor %}`)
	r := encodeChat(t, template, chat("user", "ping", "assistant", "pong"))
	texttest.WantStrings(t, append(contents(r), r.Text), "ping", "pong", "4! ping;4 pong;")
}

func TestFaultyChatsAreInputErrors(t *testing.T) {
	tools := func(json string) Input {
		c := chat("user", "Hi")
		c.Tools = []byte(json)
		return c
	}
	for _, c := range []struct {
		template string
		chat     Input
		want     string
	}{
		{"x", chat(), "no messages"},
		{"x", tools(`{"name": "f"}`), "tools must be a list of objects"},
		{"x", tools(`[{"name": `), "tools cannot be read"},
		{"x", tools(strings.Repeat("[", 5000)), "nested more than 100 deep"},
		{"{% if %}", chat("user", "Hi"), "raw: true"},
		{"{{ raise_exception('Roles must alternate') }}", chat("user", "Hi"), "Roles must alternate"},
		{"{% for i in range(10000000000) %}{% endfor %}", chat("user", "Hi"), "ranges hold more"},
		{"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", chat("user", "Hi"), "macros nest"},
		{"{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}", chat("user", "Hi"), "ranges hold more"},
	} {
		_, err := withTemplate(t, c.template).Encode(c.chat)
		texttest.WantInvalid(t, err, c.want)
	}
}

func TestWhereTemplatesAreFound(t *testing.T) {
	const list = `{"chat_template": [{"name": "tool_use", "template": "b"}, {"name": "default", "template": "a"}]}`
	for _, c := range []struct{ config, file, tools, want string }{
		{`{"chat_template": "a"}`, "", "", "a"},
		{`{"chat_template": "a"}`, "a\r\nb\r\n", "", "a\nb"},
		{list, "", "", "a"},
		{list, "", "[{}]", "b"},
	} {
		template := withFiles(t, map[string]string{"tokenizer_config.json": c.config, "chat_template.jinja": c.file})
		input := chat("user", "Hi")
		input.Tools = []byte(c.tools)
		texttest.WantStrings(t, []string{encodeChat(t, template, input).Text}, c.want)
	}
	_, err := withFiles(t, nil).Encode(chat("user", "Hi"))
	texttest.WantInvalid(t, err, "no chat template; set raw: true")
}

func TestSpansOfFamiliesWithSentencePiece(t *testing.T) {
	c := chat("system", "Be brief.", "user", "model", "assistant", "Yes.", "user", "Sure?")
	c.Prefix = "I am"
	for name, want := range map[string][]string{
		"prepended": {
			"system: <|system|>\nBe brief.<|end|>\n", "user: <|user|>\nmodel<|end|>\n", "assistant: <|assistant|>\nYes.<|end|>\n",
			"user: <|user|>\nSure?<|end|>\n", "assistant: <|assistant|>\nI am",
		},
		"metaspace": {
			"system: <s>[INST] <<SYS>>\nBe brief.\n<</SYS>>\n\n", "user: model [/INST] ", "assistant: Yes. </s>",
			"user: <s>[INST] Sure? [/INST]", "assistant: I am",
		},
		"unprefixed": {
			"system: <s><start_of_turn>user\nIt is Wednesday, 01 January 2025.\nBe brief.\n\n", "user: model<end_of_turn>\n",
			"assistant: <start_of_turn>model\nYes.<end_of_turn>\n", "user: <start_of_turn>user\nSure?<end_of_turn>\n",
			"assistant: <start_of_turn>model\nI am",
		},
	} {
		texttest.WantStrings(t, roles(encodeChat(t, load(t, texttest.Small(name)), c)), want...)
	}
}

func TestAMarkerSpelledWithASpaceStaysText(t *testing.T) {
	template := load(t, texttest.Small("prepended"))
	c := chat("user", "a <mask>")
	for markers, want := range map[bool]int{false: 0, true: 1} {
		c.Markers = markers
		if got := count(template, encodeChat(t, template, c).IDs, "<mask>"); got != want {
			t.Errorf("%d markers with markers: %v", got, markers)
		}
	}
}

// The expected texts are those of Python's jinja2, with trim_blocks and lstrip_blocks.
func TestATagTrimsOnlyTheTextThatItTouches(t *testing.T) {
	for source, want := range map[string]string{
		"{{ 'a' }}{% if true %} {{ 'b' }}{% endif %}":  "a b",
		"{% if true %}{{ 'a' }}\n{% endif %}b":         "a\nb",
		"a {{ 'b' }}{{- 'c' -}}{{ '}}{{' }} d":         "a bc}}{{ d",
		"{{ 'a' }} {% if true %}b{% endif %}":          "a b",
		"  {% if true %}\n a\n  {% endif %}{# c #}\nb": " a\nb",
	} {
		texttest.WantStrings(t, []string{encodeChat(t, withTemplate(t, source), chat("user", "Hi")).Text}, want)
	}
}
