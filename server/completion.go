package server

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/server/internal/openai"
)

// Where a request gives no max_tokens, a plain completion has OpenAI's default. A chat
// has a limit below most contexts, as memory is reserved for the longest reply.
const (
	defaultPlainTokens = 16
	defaultChatTokens  = 4096
)

// completion is a request on one of OpenAI's routes, ready to run.
type completion struct {
	*openai.Request
	target  *target
	model   *engine.Model
	ran     openai.Ran
	choices []*choice
	// audited says that the request counts for its certificate's audit.
	audited bool
}

// choice is one reply to one prompt.
type choice struct {
	spec experiment.Spec
	plan experiment.Plan
	// scoring feeds the prompt token by token, for an echo's log-probabilities, and
	// reply generates. Either is nil if the request does not need it.
	scoring, reply *engine.Job
	// result is that of the last of them.
	result *experiment.Result
}

// promptText is a plain completion's prompt, whether it came as text or as tokens.
func (ch *choice) promptText() string {
	return cmp.Or(ch.spec.Prompt, strings.Join(ch.plan.Pieces, ""))
}

// settle chooses the settings and the policy. A certificate's policy runs only while
// the certificate stands, and only under its settings.
func (s *Server) settle(c *completion) (experiment.Spec, error) {
	t := c.target
	spec := c.Overlay(t.spec)
	if c.Seed == nil && spec.Temperature > 0 {
		spec.Seed = rand.Int64N(1 << 53) // clients expect a new sample each time
	}
	if t.certificate == nil {
		if budget := t.share(); budget != "" && c.MaxTokens == nil {
			return spec, openai.Invalidf("max_tokens", "a budget of %.20s is a share of the prompt and max_tokens; give max_tokens, or a budget in entries", budget)
		}
		return spec, nil
	}
	if spec.MaxTokens == 0 && c.MaxTokens == nil {
		spec.MaxTokens = experiment.DefaultMaxTokens // as the certificate's policy has in an experiment
	}
	state, err := s.describeServed(t)
	c.ran.Fallback = state.Fallback
	if changes := t.certificate.Changes(spec); len(changes) > 0 && c.ran.Fallback == "" && !t.isFull() {
		words := make([]string, len(changes))
		for i, change := range changes {
			words[i] = change.String()
		}
		c.ran.Fallback = "the certificate does not cover this request: " + strings.Join(words, "; ")
	}
	if c.ran.Fallback != "" {
		spec.Policies = fullCache
		return spec, err
	}
	c.ran.Certified, c.audited = t.certified(), state.AuditShare > 0
	if t.certificate.Exploratory {
		c.ran.Notes = append(c.ran.Notes, "the certificate is exploratory, and so promises nothing")
	}
	return spec, err
}

// prepareCompletion does all that can refuse a request. Its model stays in memory until release is called.
func (s *Server) prepareCompletion(ctx context.Context, r *openai.Request) (c *completion, release func(), err error) {
	if replies := len(r.Inputs) * min(r.N, s.limits.Lanes+1); replies > s.limits.Lanes {
		return nil, nil, &openai.ParamError{Param: "n", Err: tooLarge("replies or more", replies, s.limits.Lanes)}
	}
	c = &completion{Request: r}
	if c.target, err = s.findTarget(r.Model); err != nil {
		return nil, nil, err
	}
	settings, err := s.settle(c)
	if err != nil {
		return nil, nil, err
	}
	specs := make([]experiment.Spec, len(r.Inputs))
	for i, input := range r.Inputs {
		if specs[i], err = s.allowSpec(withInput(settings, input)); err != nil {
			return nil, nil, err
		}
	}
	c.model, release, err = s.models.acquire(ctx, modelKey{specs[0].Model, specs[0].Weights}, func(experiment.Progress) {})
	if experiment.IsInvalid(err) {
		err = s.unknownModel(err, r.Model)
	}
	if err != nil {
		return nil, nil, err
	}
	if err := s.prepareChoices(ctx, c, specs); err != nil {
		release()
		return nil, nil, err
	}
	return c, release, nil
}

func withInput(spec, input experiment.Spec) experiment.Spec {
	spec.Prompt, spec.Raw, spec.Tokens, spec.Messages, spec.Tools = input.Prompt, input.Raw, input.Tokens, input.Messages, input.Tools
	if len(input.Messages) == 0 {
		spec.Template = nil
	}
	return spec
}

func (s *Server) prepareChoices(ctx context.Context, c *completion, specs []experiment.Spec) error {
	if err := c.checkDigest(); err != nil {
		return err
	}
	for _, spec := range specs {
		for i := range c.N {
			sample := spec
			sample.Seed += int64(i)
			ch, err := s.prepareChoice(ctx, c, sample)
			if err != nil {
				return err
			}
			c.choices = append(c.choices, ch)
		}
	}
	first := c.choices[0].plan
	c.ran.Policy, c.ran.Budget = first.Lanes[0].Label, first.Lanes[0].Budget
	c.ran.Notes = append(c.ran.Notes, first.Notes...)
	return nil
}

// checkDigest refuses a model whose files have changed since they were certified.
func (c *completion) checkDigest() error {
	if c.target.certificate == nil || c.target.certificate.ModelDigest == "" {
		return nil
	}
	digest, err := c.model.Digest()
	if err == nil && digest != c.target.certificate.ModelDigest {
		err = openai.Invalidf("model", "the certificate of %s is for other files of %s than the server has; the operator must run its study again",
			c.target.name, c.target.spec.Model)
	}
	return err
}

func (s *Server) prepareChoice(ctx context.Context, c *completion, spec experiment.Spec) (ch *choice, err error) {
	ch = &choice{}
	echoOnly := c.MaxTokens != nil && *c.MaxTokens == 0
	if spec.MaxTokens == 0 {
		// The room for a reply is known once the prompt has been counted.
		spec.MaxTokens = 1
		counted, err := s.prepareOn(ctx, c.model, spec)
		if err != nil {
			return nil, err
		}
		ch.plan = counted.Plan()
		room := c.model.Config().Context - len(ch.plan.Prompt) + 1
		spec.MaxTokens = max(1, min(room, c.defaultTokens(), s.limits.Steps))
	}
	ch.spec = spec
	if !echoOnly {
		if ch.reply, err = s.prepareOn(ctx, c.model, spec); err != nil {
			return nil, err
		}
		ch.plan = ch.reply.Plan()
	}
	if c.Echo && c.Logprobs && len(ch.plan.Prompt) > 1 {
		ch.scoring, err = s.prepareScoring(ctx, c, ch)
	}
	return ch, err
}

func (c *completion) defaultTokens() int {
	if c.Chat {
		return defaultChatTokens
	}
	return defaultPlainTokens
}

// prepareScoring makes all of a prompt but its first token the reply of a run, so that
// each token is predicted from what the policy has kept of those before it.
func (s *Server) prepareScoring(ctx context.Context, c *completion, ch *choice) (*engine.Job, error) {
	lane := ch.plan.Lanes[0]
	actsOnReplies := lane.Sparse || slices.Contains([]string{"step", "window", "chunk"}, lane.When)
	if lane.Budget > 0 && !actsOnReplies {
		return nil, openai.Invalidf("echo", "echo scores a text token by token, and %s acts only on a prompt, so the scores would be the full cache's; "+
			"add when=window if the policy takes it, or give kvlab run the text's end as reply", lane.Label)
	}
	spec := withInput(ch.spec, experiment.Spec{Tokens: ch.plan.Prompt[:1]})
	spec.ReplyTokens, spec.MaxTokens, spec.Stop, spec.ThinkingBudget = ch.plan.Prompt[1:], 0, nil, nil
	return s.prepareOn(ctx, c.model, spec)
}
