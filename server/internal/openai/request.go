// Package openai reads and writes the JSON of OpenAI's completion routes. It knows
// no server and no engine: a request becomes specs, and a reply's text becomes chunks.
package openai

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"kvlab/engine/experiment"
)

// MaxTopLogprobs is how many of the likeliest tokens the engine reports.
const MaxTopLogprobs = 5

// Request is a chat completion or a plain one.
type Request struct {
	Chat  bool
	Model string
	// Inputs has one spec for each prompt, with nothing but its input.
	Inputs []experiment.Spec
	// N is the number of replies to each prompt.
	N int
	// Stream sends the reply as it is written, and StreamUsage then adds the usage.
	Stream, StreamUsage bool
	// Logprobs reports each token's log-probability, beside that of the TopLogprobs likeliest.
	Logprobs    bool
	TopLogprobs int
	// Echo puts the prompt before the reply.
	Echo bool
	Settings
}

// Settings are what shapes a reply. Each is nil where the request leaves it out.
type Settings struct {
	MaxTokens, TopK, ThinkingBudget *int
	Temperature, TopP               *float64
	Seed                            *int64
	IgnoreEOS                       *bool
	Stop                            []string
	Template                        map[string]any
}

// Overlay returns the spec with the settings that the request gives.
func (s Settings) Overlay(spec experiment.Spec) experiment.Spec {
	overlay(&spec.MaxTokens, s.MaxTokens)
	overlay(&spec.TopK, s.TopK)
	overlay(&spec.Temperature, s.Temperature)
	overlay(&spec.TopP, s.TopP)
	overlay(&spec.Seed, s.Seed)
	overlay(&spec.IgnoreEOS, s.IgnoreEOS)
	spec.ThinkingBudget = cmp.Or(s.ThinkingBudget, spec.ThinkingBudget)
	if s.Stop != nil {
		spec.Stop = s.Stop
	}
	if s.Template != nil {
		variables := map[string]any{}
		maps.Copy(variables, spec.Template)
		maps.Copy(variables, s.Template)
		spec.Template = variables
	}
	return spec
}

func overlay[T any](setting, given *T) {
	if given != nil {
		*setting = *given
	}
}

// ParamError is a fault in one parameter of a request.
type ParamError struct {
	Param string
	Err   error
}

func (e *ParamError) Error() string { return e.Err.Error() }
func (e *ParamError) Unwrap() error { return e.Err }

// Invalidf returns a ParamError that counts as bad input.
func Invalidf(param, format string, args ...any) error {
	return &ParamError{param, experiment.Invalidf(format, args...)}
}

// ignored are the parameters that cannot change a reply.
var ignored = []string{"metadata", "prediction", "prompt_cache_key", "prompt_cache_retention", "safety_identifier", "service_tier", "store", "user"}

// unimplemented has the parameters that would change a reply, each with the JSON of
// the value that does not, which clients send unasked. "null" means that any value would.
var unimplemented = map[string]string{
	"audio": "null", "best_of": "1", "frequency_penalty": "0", "function_call": `"none"`, "functions": "[]", "logit_bias": "{}",
	"min_p": "0", "modalities": `["text"]`, "presence_penalty": "0", "reasoning_effort": "null", "repetition_penalty": "1",
	"response_format": `{"type": "text"}`, "suffix": `""`, "verbosity": "null", "web_search_options": "null",
}

// parameters reads a request's keys one by one, and keeps the first fault.
type parameters struct {
	given map[string]json.RawMessage
	known []string
	err   error
}

// read decodes a parameter, if it is given, into a value of the described kind.
func (p *parameters) read(name, kind string, into any) (given bool) {
	p.known = append(p.known, name)
	data := p.given[name]
	if data == nil {
		return false
	}
	err := json.Unmarshal(data, into)
	if experiment.IsInvalid(err) {
		p.refuse(name, "%s: %v", name, err)
	} else if err != nil {
		p.refuse(name, "%s cannot be %.60s; give %s", name, data, kind)
	}
	return true
}

func (p *parameters) refuse(name, format string, args ...any) {
	if p.err == nil {
		p.err = Invalidf(name, format, args...)
	}
}

// refuseRest refuses the keys that were not read and might change the reply.
func (p *parameters) refuseRest() {
	for _, name := range slices.Sorted(maps.Keys(p.given)) {
		harmless, listed := unimplemented[name]
		switch {
		case slices.Contains(p.known, name) || slices.Contains(ignored, name):
		case !listed:
			p.refuse(name, "%v", experiment.Unknown("parameter", name, slices.Sorted(slices.Values(p.known))))
		case !sameJSON(p.given[name], []byte(harmless)):
			p.refuse(name, "kvlab does not implement %s, which would change the reply; leave it out", name)
		}
	}
}

func sameJSON(a, b []byte) bool {
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}

const (
	whole  = "a whole number"
	number = "a number"
	truth  = "true or false"
)

// Parse reads the body of a request. A parameter that is null counts as left out.
func Parse(body []byte, chat bool) (*Request, error) {
	var p parameters
	if err := json.Unmarshal(body, &p.given); err != nil {
		return nil, experiment.Invalidf("the request cannot be read (%.200s); send one JSON object", err.Error())
	}
	maps.DeleteFunc(p.given, func(_ string, value json.RawMessage) bool { return string(value) == "null" })

	r := &Request{Chat: chat, N: 1}
	if !p.read("model", "a string", &r.Model) {
		p.refuse("model", "the request has no model; give one that v1/models lists, or @POLICY such as @h2o:budget=128")
	}
	p.read("n", whole, &r.N)
	p.read("stream", truth, &r.Stream)
	var streamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	}
	p.read("stream_options", "an object", &streamOptions)
	r.StreamUsage = streamOptions.IncludeUsage
	r.readSettings(&p)
	if chat {
		r.readChat(&p)
	} else {
		r.readPlain(&p)
	}
	p.refuseRest()
	if r.N < 1 {
		p.refuse("n", "n is %d; give 1 or more", r.N)
	}
	if r.MaxTokens != nil && (*r.MaxTokens < 0 || *r.MaxTokens == 0 && !r.Echo) {
		p.refuse("max_tokens", "max_tokens is %d; give 1 or more, or 0 with echo", *r.MaxTokens)
	}
	return r, p.err
}

func (s *Settings) readSettings(p *parameters) {
	p.read("max_tokens", whole, &s.MaxTokens)
	p.read("temperature", number, &s.Temperature)
	p.read("top_p", number, &s.TopP)
	p.read("top_k", whole, &s.TopK)
	p.read("seed", whole, &s.Seed)
	p.read("ignore_eos", truth, &s.IgnoreEOS)
	p.read("thinking_budget", whole, &s.ThinkingBudget)
	var stop oneOrMany[string]
	if p.read("stop", "a string or a list of strings", &stop) {
		s.Stop = append([]string{}, slices.DeleteFunc(stop, func(text string) bool { return text == "" })...)
	}
	// A spec writes "no limit" as 0 for both, where other servers write -1 and 1.
	if s.TopK != nil && *s.TopK == -1 {
		s.TopK = new(0)
	}
	if s.TopP != nil && *s.TopP == 0 {
		s.TopP, s.TopK = nil, new(1)
	}
}

// oneOrMany is a list that may be written as its only item.
type oneOrMany[T any] []T

func (list *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	var one T
	if json.Unmarshal(data, &one) == nil {
		*list = []T{one}
		return nil
	}
	return json.Unmarshal(data, (*[]T)(list))
}

func (r *Request) readChat(p *parameters) {
	var input experiment.Spec
	p.read("messages", "a list of messages", &input.Messages)
	if len(input.Messages) == 0 {
		p.refuse("messages", `the request has no messages; give a list such as [{"role": "user", "content": "Hello"}]`)
	}
	for i, m := range input.Messages {
		if m.Role == "developer" { // OpenAI's later name for it, which few templates know
			input.Messages[i].Role = "system"
		}
	}
	input.Tools = readTools(p)
	r.Inputs = []experiment.Spec{input}
	p.read("max_completion_tokens", whole, &r.MaxTokens)
	p.read("chat_template_kwargs", "an object", &r.Template)
	p.read("logprobs", truth, &r.Logprobs)
	p.read("top_logprobs", whole, &r.TopLogprobs)
	r.checkTop(p, "top_logprobs")
	if r.TopLogprobs > 0 && !r.Logprobs {
		p.refuse("top_logprobs", "top_logprobs needs logprobs; set that to true")
	}
}

// readTools gives the tools that the template is to print. Nothing constrains what
// the model then writes, so a parameter that promises a constraint is refused.
func readTools(p *parameters) json.RawMessage {
	var tools []struct {
		Type     string
		Function struct {
			Name   string
			Strict bool
		}
	}
	p.read("tools", "a list of functions", &tools)
	var choice any = "auto"
	p.read("tool_choice", "auto or none", &choice)
	parallel := true
	p.read("parallel_tool_calls", truth, &parallel)
	if choice != "auto" && choice != "none" {
		p.refuse("tool_choice", "kvlab cannot force a call, so it does not implement this tool_choice; give auto or none")
	}
	if len(tools) == 0 || choice == "none" {
		return nil
	}
	if !parallel {
		p.refuse("parallel_tool_calls", "kvlab cannot limit the calls, so it does not implement parallel_tool_calls: false; leave it out")
	}
	for i, tool := range tools {
		if tool.Type != "function" || tool.Function.Name == "" {
			p.refuse("tools", `tools[%d] is no function; write it as {"type": "function", "function": {"name": ...}}`, i)
		}
		if tool.Function.Strict {
			p.refuse(fmt.Sprintf("tools[%d].function.strict", i), "kvlab cannot hold arguments to a schema, so it does not implement strict; leave it out")
		}
	}
	return p.given["tools"]
}

func (r *Request) readPlain(p *parameters) {
	var prompt json.RawMessage
	p.read("prompt", "", &prompt)
	var texts oneOrMany[string]
	var tokens oneOrMany[[]int]
	if json.Unmarshal(prompt, &texts) == nil {
		for _, text := range texts {
			r.Inputs = append(r.Inputs, experiment.Spec{Prompt: text, Raw: true})
		}
	} else if json.Unmarshal(prompt, &tokens) == nil && !bytes.Contains(prompt, []byte("null")) { // it would be read as token 0
		for _, ids := range tokens {
			r.Inputs = append(r.Inputs, experiment.Spec{Tokens: ids})
		}
	}
	empty := func(input experiment.Spec) bool { return input.Prompt == "" && len(input.Tokens) == 0 }
	if len(r.Inputs) == 0 || slices.ContainsFunc(r.Inputs, empty) {
		p.refuse("prompt", "a prompt is missing or empty; give a string, a list of token ids, or a list of either")
	}
	p.read("echo", truth, &r.Echo)
	r.Logprobs = p.read("logprobs", whole, &r.TopLogprobs)
	r.checkTop(p, "logprobs")
}

func (r *Request) checkTop(p *parameters, name string) {
	if r.TopLogprobs < 0 || r.TopLogprobs > MaxTopLogprobs {
		p.refuse(name, "%s is %d, and kvlab reports the %d likeliest tokens; give 0 to %[3]d", name, r.TopLogprobs, MaxTopLogprobs)
	}
}
