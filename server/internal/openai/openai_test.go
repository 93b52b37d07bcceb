package openai

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"kvlab/engine/experiment"
)

const weatherTool = `[{"type": "function", "function": {"name": "weather"}}]`

// split feeds a reply in pieces of so many bytes, and gives its thinking, answer and calls.
func split(promptEnd, tools, reply string, size int) string {
	s := newSplitter(promptEnd, []byte(tools))
	var reasoning, content string
	for ; reply != ""; reply = reply[min(size, len(reply)):] {
		r, c := s.add(reply[:min(size, len(reply))])
		reasoning, content = reasoning+r, content+c
	}
	r, c, calls := s.end()
	parts := reasoning + r + "|" + content + c
	for _, call := range calls {
		parts += fmt.Sprintf("|%d %s %s", call.Index, call.Function.Name, call.Function.Arguments)
	}
	return parts
}

func TestAReplyIsPartedAlikeInAnyPieces(t *testing.T) {
	const call = `{"name": "weather", "arguments": {"city": "Oslo"}}`
	for _, c := range []struct{ promptEnd, tools, reply, want string }{
		{"", "", " Plain <text>.\n", "| Plain <text>.\n"},
		{"", "", "<think>\nHm.\n\nYes.\n</think>\n\nFour.", "Hm.\n\nYes.|Four."},
		{"assistant\n<think>\n", "", "Hm.</think>Four.", "Hm.|Four."},
		{"<think>\n\n</think>\n", "", "Four.", "|Four."},
		{"", "", "<think>Cut off </thi", "Cut off </thi|"},
		{"", "", "<thin", "|<thin"},
		{"", "", "The tag <think> is text.", "|The tag <think> is text."},
		{"", "", "<tool_call>" + call + "</tool_call>", "|<tool_call>" + call + "</tool_call>"},
		{"", weatherTool, "<think>Ask.</think>\nI will look.\n<tool_call>\n" + call + "\n</tool_call>\n<tool_call>" + call,
			`Ask.|I will look.|0 weather {"city": "Oslo"}|1 weather {"city": "Oslo"}`},
		{"", weatherTool, `{"name": "weather", "parameters": {"city": "Oslo"}}`, `||0 weather {"city": "Oslo"}`},
		{"", weatherTool, ` [{"name": "weather", "arguments": "{}"}]`, `||0 weather {}`},
		{"", weatherTool, `{"name": "Ada", "age": 36}`, `|{"name": "Ada", "age": 36}`},
		{"", weatherTool, `Well <tool_call>{"name": "weather", "argum`, `|Well <tool_call>{"name": "weather", "argum`},
		{"", weatherTool, "No call. \n", "|No call. \n"},
	} {
		for _, size := range []int{1, 3, 1000} {
			if got := split(c.promptEnd, c.tools, c.reply, size); got != c.want {
				t.Errorf("%q in pieces of %d gives %q, want %q", c.reply, size, got, c.want)
			}
		}
	}
}

func FuzzSplitter(f *testing.F) {
	f.Add("<think> a </think> b <tool_call>{\"name\":\"weather\"}</tool_call> c")
	f.Fuzz(func(t *testing.T, reply string) {
		ascii := strings.Map(func(r rune) rune { return r & 127 }, reply) // pieces are whole characters
		if whole, pieces := split("", weatherTool, ascii, len(ascii)), split("", weatherTool, ascii, 1); whole != pieces {
			t.Errorf("%q whole, and %q in pieces", whole, pieces)
		}
	})
}

func TestARefusalNamesItsParameter(t *testing.T) {
	const chat = `"model": "m", "messages": [{"role": "user", "content": "Hi"}], `
	const plain = `"model": "m", "prompt": "Hi", `
	for _, c := range [][2]string{
		{"", chat + `"frequency_penalty": 0.0, "logit_bias": {}, "user": "u", "response_format": {"type": "text"}, "stop": null, "tool_choice": "auto"`},
		{"", plain + `"max_tokens": 0, "echo": true, "best_of": 1`},
		{"model", `"messages": ["Hi"]`},
		{"messages", `"model": "m", "messages": []`},
		{"messages", `"model": "m", "messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]`},
		{"presence_penalty", chat + `"presence_penalty": 1`},
		{"logit_bias", chat + `"logit_bias": {"5": 1}`},
		{"response_format", chat + `"response_format": {"type": "json_object"}`},
		{"reasoning_effort", chat + `"reasoning_effort": "low"`},
		{"temprature", chat + `"temprature": 1`},
		{"temperature", chat + `"temperature": "hot"`},
		{"tool_choice", chat + `"tool_choice": {"type": "function"}, "tools": ` + weatherTool},
		{"parallel_tool_calls", chat + `"parallel_tool_calls": false, "tools": ` + weatherTool},
		{"tools[0].function.strict", chat + `"tools": [{"type": "function", "function": {"name": "f", "strict": true}}]`},
		{"top_logprobs", chat + `"logprobs": true, "top_logprobs": 20`},
		{"echo", chat + `"echo": true`},
		{"max_tokens", chat + `"max_completion_tokens": 0`},
		{"n", plain + `"n": 0`},
		{"suffix", plain + `"suffix": "end"`},
		{"prompt", `"model": "m", "prompt": ["Hi", [1]]`},
		{"prompt", `"model": "m", "prompt": [[1], []]`},
		{"prompt", `"model": "m", "prompt": [1, null]`},
	} {
		_, err := Parse([]byte("{"+c[1]+"}"), strings.Contains(c[1], `"messages"`))
		param := ""
		if p, ok := errors.AsType[*ParamError](err); ok && experiment.IsInvalid(err) {
			param = p.Param
		}
		if param != c[0] || (err == nil) != (c[0] == "") {
			t.Errorf("%s gives %v, of the parameter %q", c[1], err, param)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"model": "m", "messages": ["Hi"], "stop": "x", "tools": `+weatherTool+`}`), true)
	f.Add([]byte(`{"model": "m", "prompt": [[1, 2]], "logprobs": 1, "echo": true}`), false)
	f.Fuzz(func(t *testing.T, body []byte, chat bool) {
		r, err := Parse(body, chat)
		if err != nil && !experiment.IsInvalid(err) || err == nil && (len(r.Inputs) == 0 || r.N < 1) {
			t.Errorf("got %+v, %v", r, err)
		}
	})
}
