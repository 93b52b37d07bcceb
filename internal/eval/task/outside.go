package task

import (
	"context"
	"strings"
	"time"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/score"
)

// openScorer opens a program or a judge, if the task names one and env allows it.
// Items get theirs from nowhere else, so no caller can forget to ask.
func (s Spec) openScorer(env Env) (*score.Outside, error) {
	if !s.Scorer.External() {
		return nil, nil
	}
	if env.AllowScorer == nil {
		return nil, experiment.Invalidf("the scorer %.200q runs a program or calls another service, which is not allowed here; "+
			"put the study in a file and run it with kvlab study, or use a server whose --allow-scorer names it", s.Scorer)
	}
	if err := env.AllowScorer(s.Scorer); err != nil {
		return nil, err
	}
	return s.Scorer.Open(score.Settings{Dir: env.Dir, Rubric: s.Rubric, Timeout: time.Duration(s.Timeout * float64(time.Second))})
}

func (s Spec) checkScorer() error {
	switch {
	case s.Rubric != "" && !s.Scorer.IsJudge():
		return experiment.Invalidf("rubric is for a judge; remove it, or set scorer: judge:MODEL@URL")
	case s.Timeout != 0 && !s.Scorer.External():
		return experiment.Invalidf("timeout is for a scorer that is a command or a judge; remove it")
	case s.Timeout != 0 && !(s.Timeout >= 0.001 && s.Timeout <= score.MaxTimeout.Seconds()):
		return experiment.Invalidf("timeout is %g; give seconds, up to %g", s.Timeout, score.MaxTimeout.Seconds())
	case s.Scorer == "":
		return nil
	}
	return s.Scorer.Check()
}

// Judge is Score for an External scorer, which may take long or fail.
func (it Item) Judge(ctx context.Context, replies, baseline []score.Reply) (score.Outcome, error) {
	if it.outside == nil {
		return it.Score(replies, baseline)
	}
	cases := it.cases(replies, baseline)
	outcomes, err := it.outside.Score(ctx, cases)
	for i := range outcomes {
		outcomes[i].CutOff = cases[i].CutOff
	}
	return mean(outcomes), err
}

// JudgeKey names all that the outcome of Judge depends on, so that it can be saved.
func (it Item) JudgeKey(replies, baseline []score.Reply) string {
	if it.outside == nil {
		return digest(it.Scorer, it.Digest(), replies, baseline)
	}
	return it.outside.Key(it.cases(replies, baseline))
}

// cases has one for each reply or, where some have answers, for each of those.
func (it Item) cases(replies, baseline []score.Reply) []score.Case {
	var cases []score.Case
	for i, reply := range replies {
		c := score.Case{ID: it.ID, Prompt: it.promptOf(replies[:i]), Reply: reply.Visible(), CutOff: reply.CutOff, Tags: it.Tags}
		if i < len(baseline) {
			c.Baseline = baseline[i].Visible()
		}
		if i < len(it.References) {
			c.Answers = it.References[i]
		}
		if len(c.Answers) > 0 || len(it.References) == 0 {
			cases = append(cases, c)
		}
	}
	return cases
}

// promptOf is the input as the model had it for the reply after the earlier ones. A
// chat has each message's role before it.
func (it Item) promptOf(earlier []score.Reply) string {
	in := it.Input
	if len(in.Messages)+len(in.Turns) == 0 {
		return it.Text()
	}
	var lines []string
	say := func(role, text string) {
		if text != "" {
			lines = append(lines, role+": "+text)
		}
	}
	say("tools", string(in.Tools))
	for _, m := range in.Messages {
		say(m.Role, m.Content+string(m.ToolCalls))
	}
	say(roleUser, in.Prompt+in.Question)
	say(roleAssistant, in.Prefix)
	for i, m := range in.Turns {
		replies := repliesAt(in, i)
		if m.Role != roleAssistant {
			say(m.Role, m.Content)
		}
		if replies && len(earlier) == 0 {
			break
		}
		if m.Role == roleAssistant {
			say(m.Role, m.Content+string(m.ToolCalls))
		} else if replies {
			say(roleAssistant, earlier[0].Visible())
		}
		if replies {
			earlier = earlier[1:]
		}
	}
	return strings.Join(lines, "\n\n")
}
