// Package experiment holds the plain data of an experiment: the Spec that asks
// for one, the Steps that it streams and the Result that it ends in. The engine,
// the server and the browser share it, so it imports only textfile of kvlab's.
package experiment

import (
	"encoding/json"
	"slices"
)

// Defaults of a Spec.
const (
	DefaultModel     = "HuggingFaceTB/SmolLM2-135M-Instruct"
	DefaultMaxTokens = 200
)

// Limits of a Spec. The model's context limits the prompt further.
const (
	MaxSpecBytes = 16 << 20
	MaxDepth     = 64
	MaxLanes     = 64
	MaxSteps     = 131072
	MaxMessages  = 4096
	MaxStops     = 64
	MaxStopBytes = 1024
	// MaxPromptTokens limits a prompt that every lane cuts, and that the model's context does not limit.
	MaxPromptTokens = 1 << 21
)

// Spec describes one prompt run under several policies.
type Spec struct {
	// Model is a hub id or a folder.
	Model string `json:"model,omitempty"`
	// Weights is "q8" for 8-bit weights made from the checkpoint, or empty for the checkpoint's own.
	Weights string `json:"weights,omitempty"`

	// The input is one of Prompt, Messages, Context with Question, or Tokens. A Question
	// after Messages is one more user message, and like the other is hidden from eviction.
	Prompt   string    `json:"prompt,omitempty"`
	Messages []Message `json:"messages,omitempty"`
	Context  string    `json:"context,omitempty"`
	Question string    `json:"question,omitempty"`
	Tokens   []int     `json:"tokens,omitempty"`
	// Turns continue Prompt or Messages, or stand alone, on one cache. The model
	// replies to each user turn, unless a logged assistant turn follows: that one
	// is fed token by token in place of a reply.
	Turns []Message `json:"turns,omitempty"`
	// AnswerTurns also generates, on a copy of the cache, what each lane would have
	// said in place of each logged reply.
	AnswerTurns bool `json:"answer_turns,omitempty"`
	// Tools is a list of tool definitions for the chat template.
	Tools json.RawMessage `json:"tools,omitempty"`
	// Template holds further variables of the chat template, such as enable_thinking.
	Template map[string]any `json:"template,omitempty"`
	// Date is the day that chat templates print, as 2026-01-15. Empty means a fixed default.
	Date string `json:"date,omitempty"`
	// Prefix is the opening of the first reply, given as the end of the prompt.
	Prefix string `json:"prefix,omitempty"`
	// Raw skips the chat template.
	Raw bool `json:"raw,omitempty"`
	// Markers lets control markers inside messages act as such.
	Markers bool `json:"markers,omitempty"`

	// MaxTokens limits each reply; 0 means DefaultMaxTokens.
	MaxTokens   int     `json:"max_tokens,omitempty"`
	IgnoreEOS   bool    `json:"ignore_eos,omitempty"`
	Temperature float64 `json:"temperature,omitempty"`
	TopP        float64 `json:"top_p,omitempty"`
	TopK        int     `json:"top_k,omitempty"`
	Seed        int64   `json:"seed,omitempty"`
	// Stop ends a reply before the first of these strings.
	Stop []string `json:"stop,omitempty"`
	// ThinkingBudget, if not nil, closes a thinking block for the model after so many tokens.
	ThinkingBudget *int `json:"thinking_budget,omitempty"`
	// Reply, or ReplyTokens, is fed to every lane in place of its own choices. The run
	// has one step for each of its tokens, whatever MaxTokens and Stop say.
	Reply       string `json:"reply,omitempty"`
	ReplyTokens []int  `json:"reply_tokens,omitempty"`
	// Answer is what each lane's last reply should come to, and Scorer names the scorer that
	// judges it. The server and the command line then set LaneResult.Judged; the engine reads neither.
	Answer string `json:"answer,omitempty"`
	Scorer string `json:"scorer,omitempty"`

	// Budget applies to each policy that has none of its own.
	Budget Budget `json:"budget,omitzero"`
	// Sweep runs each such policy once for each of these budgets instead.
	Sweep []Budget `json:"sweep,omitempty"`
	// Cache is "f16", the default, or "f32", the exact mode.
	Cache string `json:"cache,omitempty"`
	// Shadow compares each lane with the full cache on the full cache's text.
	Shadow bool `json:"shadow,omitempty"`
	// Recurrence adds the recurrence analysis of the full cache to the Result.
	Recurrence bool `json:"recurrence,omitempty"`
	// Policies has one policy for each lane; none means the full cache alone.
	Policies []Policy `json:"policies,omitempty"`
}

// Parse reads and validates a spec in YAML or JSON.
func Parse(data []byte) (Spec, error) {
	var s Spec
	if err := s.UnmarshalJSON(data); err != nil {
		return Spec{}, err
	}
	return s, s.Validate()
}

// UnmarshalJSON decodes as strictly as Decode does. It does not validate.
func (s *Spec) UnmarshalJSON(data []byte) error {
	type plain Spec
	const absent = -1 << 31
	p := plain{MaxTokens: absent}
	if err := Decode(data, &p); err != nil {
		return err
	}
	switch p.MaxTokens {
	case absent:
		p.MaxTokens = 0
	case 0:
		return Invalidf("max_tokens is 0; give 1 or more, or leave it out for %d", DefaultMaxTokens)
	}
	*s = Spec(p)
	return nil
}

// Lanes returns the policy of each lane, with Sweep expanded.
func (s Spec) Lanes() []Policy {
	if len(s.Policies) == 0 {
		return []Policy{{Name: "full"}}
	}
	var lanes []Policy
	for _, p := range s.Policies {
		if _, own := p.Options["budget"]; own || p.Name == "full" || len(s.Sweep) == 0 {
			lanes = append(lanes, p)
			continue
		}
		for _, b := range s.Sweep {
			lane := p.With("budget", b.String())
			if label := p.Options["label"]; label != nil && label != "" {
				lane = lane.With("label", p.Label()+" budget="+b.String())
			}
			lanes = append(lanes, lane)
		}
	}
	return lanes
}

// PinAndRerun returns the spec with two more lanes at the budget of the given one.
// The first keeps the span. The second, a control, keeps as many random tokens.
func (s Spec) PinAndRerun(lane int, span Span) (Spec, error) {
	s.Policies, s.Sweep = s.Lanes(), nil
	if lane < 0 || lane >= len(s.Policies) {
		return Spec{}, Invalidf("there is no lane %d; lanes run from 0 to %d", lane, len(s.Policies)-1)
	}
	base := s.Policies[lane]
	pins, err := base.Pins()
	if err != nil {
		return Spec{}, err
	}
	bounds := []int{span.Start, span.End}
	add := func(suffix string, pin Pin) {
		p := base.With("pin", append(slices.Clone(pins), pin)).With("label", base.Label()+suffix)
		s.Policies = append(s.Policies, p)
	}
	add(" + pin", Pin{Range: bounds})
	add(" + random pin", Pin{Random: span.End - span.Start, Outside: bounds})
	return s, s.Validate()
}
