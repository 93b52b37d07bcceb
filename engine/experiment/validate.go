package experiment

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"
)

var roles = []string{"system", "user", "assistant", "tool", "developer", "function", "ipython"}

// Validate checks all that can be checked without the model and the list of policies.
func (s Spec) Validate() error {
	if err := cmp.Or(s.validateInput(), s.validateReply()); err != nil {
		return err
	}
	switch {
	case s.MaxTokens < 0 || s.MaxTokens > MaxSteps:
		return Invalidf("max_tokens is %d; give 1 to %d", s.MaxTokens, MaxSteps)
	case !(s.Temperature == 0 || s.Temperature >= 1e-6 && s.Temperature <= 100):
		return Invalidf("temperature is %g; give 0 for greedy decoding, or 0.000001 to 100", s.Temperature)
	case !(s.TopP >= 0 && s.TopP <= 1):
		return Invalidf("top_p is %g; give a share between 0 and 1", s.TopP)
	case s.TopK < 0:
		return Invalidf("top_k is %d; give a positive number, or 0 for no limit", s.TopK)
	case s.Cache != "" && s.Cache != "f16" && s.Cache != "f32":
		return Invalidf("cache is %q; give f16 or f32 (q8, q4 and fp8 are set on a lane: {name: full, cache: q8})", s.Cache)
	case s.Weights != "" && s.Weights != "q8":
		return Invalidf("weights is %.40q; give q8, or leave it out for the checkpoint's own", s.Weights)
	case s.Date != "" && !isDate(s.Date):
		return Invalidf("date is %.40q; give year, month and day, as in 2026-01-15", s.Date)
	case len(s.Policies) > MaxLanes || len(s.Sweep) > MaxLanes || len(s.Lanes()) > MaxLanes:
		return Invalidf("the experiment has more than %d lanes; split it into several", MaxLanes)
	}
	return nil
}

func (s Spec) validateInput() error {
	var given []string
	for _, input := range []struct {
		name string
		set  bool
	}{
		{"prompt", s.Prompt != ""}, {"messages", len(s.Messages) > 0},
		{"context", s.Context != ""}, {"tokens", len(s.Tokens) > 0},
	} {
		if input.set {
			given = append(given, input.name)
		}
	}
	chat := len(s.Messages) > 0 || len(s.Turns) > 0 || len(s.Tools) > 0 || len(s.Template) > 0
	switch {
	case s.Context != "" && s.Question == "", s.Question != "" && s.Context == "" && len(s.Messages) == 0:
		return Invalidf("context and question go together; give both, or use prompt")
	case s.Question != "" && len(s.Messages) > 0 && len(s.Turns) > 0:
		return Invalidf("a question cannot stand between messages and turns; make it the first turn")
	case len(given) > 1:
		return Invalidf("the experiment has both %s; keep one", strings.Join(given, " and "))
	case len(given) == 0 && len(s.Turns) == 0:
		return Invalidf("the experiment has no input; give prompt, messages, turns, context with question, or tokens")
	case chat && (s.Raw || len(s.Tokens) > 0):
		return Invalidf("messages, turns, tools and template need the chat template; remove them, or remove raw and tokens")
	case s.Prefix != "" && (len(s.Tokens) > 0 || len(s.Turns) > 0):
		return Invalidf("prefix cannot follow tokens or turns; remove it")
	case len(s.Messages)+len(s.Turns) > MaxMessages:
		return Invalidf("the conversation has %d messages; the limit is %d", len(s.Messages)+len(s.Turns), MaxMessages)
	case len(s.Tools) > 0 && !bytes.HasPrefix(bytes.TrimSpace(s.Tools), []byte("[")):
		return Invalidf("tools must be a list of tool definitions")
	}
	// Some templates drop a message whose role they do not know, without a word.
	for _, m := range slices.Concat(s.Messages, s.Turns) {
		if m.Role != "" && !slices.Contains(roles, m.Role) {
			return Unknown("role", m.Role, roles)
		}
	}
	return nil
}

func isDate(text string) bool {
	_, err := time.Parse(time.DateOnly, text)
	return err == nil
}

// validateReply checks the keys that end or replace a reply.
func (s Spec) validateReply() error {
	given := s.Reply != "" || len(s.ReplyTokens) > 0
	switch {
	case len(s.Stop) > MaxStops:
		return Invalidf("stop has %d strings; the limit is %d", len(s.Stop), MaxStops)
	case slices.Contains(s.Stop, ""):
		return Invalidf("stop has an empty string, which would end every reply at once; remove it")
	case slices.ContainsFunc(s.Stop, func(stop string) bool { return len(stop) > MaxStopBytes }):
		return Invalidf("a stop string is longer than %d bytes; shorten it", MaxStopBytes)
	case s.ThinkingBudget != nil && *s.ThinkingBudget < 0:
		return Invalidf("thinking_budget is %d; give 0 or more, or leave it out for no limit", *s.ThinkingBudget)
	case s.Reply != "" && len(s.ReplyTokens) > 0:
		return Invalidf("the experiment has both reply and reply_tokens; keep one")
	case given && len(s.Turns) > 0:
		return Invalidf("reply cannot follow turns; add it to them as the last turn, with role: assistant")
	}
	return nil
}
