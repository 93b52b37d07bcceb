package study

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/engine/study/internal/words"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/results"
)

// Estimate is what a study would cost, and what its items could show.
type Estimate struct {
	ID     string        `json:"id"`
	Name   string        `json:"name"`
	Model  string        `json:"model"`
	Items  int           `json:"items"`
	Splits report.Counts `json:"splits"`
	// Trials counts a conversation, or the repeats of an input, once.
	Trials report.Counts `json:"trials"`
	Arms   []string      `json:"arms"`
	// Tasks say how each task was understood, and Notes what its file's reader passed over or guessed.
	Tasks []string `json:"tasks"`
	Notes []string `json:"notes,omitempty"`

	// Runs is items times repeats, and Saved how many of them have all their arms.
	Runs  int `json:"runs"`
	Saved int `json:"saved"`
	// The tokens are those still to compute: prompts once for all arms, and outputs if none ends early.
	PromptTokens int64 `json:"prompt_tokens"`
	OutputTokens int64 `json:"max_output_tokens"`
	// Guessed says that there was no model to count tokens, bytes and time with.
	Guessed bool `json:"guessed,omitempty"`
	// Bytes is the most cache that one item's arms take.
	Bytes int64 `json:"max_bytes,omitempty"`
	// Seconds is rough. It scales up a short trial, and counts the timings too.
	Seconds float64 `json:"seconds,omitempty"`
	// Cost is Seconds at the study's price.
	Cost float64 `json:"cost,omitempty"`

	// LeastItems calibration trials are needed to certify anything. ItemsNeeded give an
	// arm of the risk TrueRisk an 80% chance; it is 0 if no practical number does.
	LeastItems  int     `json:"least_items"`
	ItemsNeeded int     `json:"items_needed"`
	TrueRisk    float64 `json:"true_risk"`
	// ItemsInAll is how many items like the study's give that chance, over all splits,
	// with their groups and with those that are set aside.
	ItemsInAll int `json:"items_in_all"`
	// SetAside is the share of trials that could show no harm, among those that have run.
	// SetAsideKnown says whether any has.
	SetAside      float64 `json:"set_aside"`
	SetAsideKnown bool    `json:"set_aside_known"`
	// Chance is that arm's with the calibration items that the study has.
	Chance float64 `json:"chance"`

	weight        float64
	templateNotes noteCounts
}

// Estimate checks that each item can run, and adds up what the store lacks. The
// model and the store may be nil. With a model, it runs a trial of a few steps.
func (s *Study) Estimate(ctx context.Context, m *engine.Model, store Store) (*Estimate, error) {
	var e report.Engine
	var err error
	if m != nil {
		if e, err = engineOf(m); err != nil {
			return nil, err
		}
	}
	if store == nil {
		store = nothingSaved{}
	}
	// Until the tuning items have run, each item's own length stands in for the mean.
	arms, _, err := s.resolvedArms(store, e)
	if err != nil {
		arms = s.arms
	}
	cost, err := s.cost(ctx, m, e, store, s.units(e, 1, 1), arms)
	if err != nil || m == nil {
		return cost, err
	}
	counting, known, err := s.countingShare(store, e, arms)
	if known {
		cost.SetAsideKnown = true
		s.addPower(cost, counting)
	}
	if err != nil || cost.Saved == cost.Runs {
		return cost, err
	}
	return cost, s.time(ctx, m, cost)
}

func (s *Study) blank() *Estimate {
	e := &Estimate{ID: s.id, Name: s.spec.Name, Model: s.spec.Model, Items: s.total, Splits: s.counts, TrueRisk: s.spec.TrueRisk}
	e.Notes, e.Trials = s.notes, s.trialCounts
	for _, t := range s.tasks {
		against := "the answers"
		if slices.Contains(t.kinds, results.Agreement) {
			against = "the full cache's reply"
		} else if slices.Contains(t.kinds, results.Likelihood) {
			against = "the full cache's"
		}
		e.Tasks = append(e.Tasks, fmt.Sprintf("%s: %s, replies of up to %s, scored by %s against %s", t.Name, words.Plural(t.items, "item"),
			words.Plural(t.maxTokens, "token"), strings.Join(t.scorers, ", "), against))
	}
	for _, a := range s.arms {
		e.Arms = append(e.Arms, a.label)
	}
	s.addPower(e, 1)
	return e
}

func (s *Study) cost(ctx context.Context, m *engine.Model, e report.Engine, store Store, all units, arms []arm) (*Estimate, error) {
	cost := s.blank()
	cost.Guessed = m == nil
	for u, err := range all {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		have, err := u.saved(store, arms)
		if err != nil {
			return nil, err
		}
		missing := have.missing(arms)
		cost.Runs++
		if len(missing) == 0 {
			cost.Saved++
		} else if err := s.addCost(cost, m, u, s.job(e, u, missing)); err != nil {
			return nil, fmt.Errorf("%s: %w", u, err)
		}
	}
	cost.Notes = slices.Concat(cost.Notes, cost.templateNotes.list("run"))
	return cost, nil
}

func (s *Study) addCost(cost *Estimate, m *engine.Model, u unit, j job) error {
	cost.weight += u.weight()
	for i, lanes := range j.groups() {
		var prompt, steps int
		if m == nil {
			prompt, steps = s.env.count(u.Text()), u.spec.MaxTokens
		} else {
			prepared, err := j.prepare(m, lanes)
			if err != nil && s.env.count(u.Text()) > m.Config().Context {
				return fmt.Errorf("%w. In a study, lower the task's length, or give a task from a file truncate: N", err)
			} else if err != nil {
				return err
			}
			plan := prepared.Plan()
			if i == 0 {
				cost.templateNotes.add(plan.Notes)
			}
			prompt, steps, cost.Bytes = len(plan.Prompt), plan.MaxSteps, max(cost.Bytes, prepared.Bytes())
		}
		cost.PromptTokens += int64(prompt)
		cost.OutputTokens += int64(steps * len(lanes))
	}
	return nil
}

// weight sets one unit's work against another's, for the time left.
func (u unit) weight() float64 { return float64(len(u.Text())/4 + 4*u.spec.MaxTokens) }

// time runs a short prompt and a few steps of several lanes, which sampling keeps apart.
func (s *Study) time(ctx context.Context, m *engine.Model, cost *Estimate) error {
	const steps, lanes = 8, 8
	spec := experiment.Spec{Tokens: make([]int, min(128, m.Config().Context/2)), MaxTokens: steps + 1, IgnoreEOS: true}
	for i := range spec.Tokens {
		spec.Tokens[i] = i % m.Config().Vocab
	}
	for i := range lanes {
		spec.Policies = append(spec.Policies, experiment.Policy{Name: "streaming"}.With("budget", float64(len(spec.Tokens)-1-i)))
	}
	trial, err := m.Prepare(spec)
	if err != nil {
		return err
	}
	start := time.Now()
	result, err := trial.Run(ctx, engine.RunOptions{NoPrefix: true})
	if err != nil {
		return err
	}
	perPrompt := result.Stats.FirstTokenSeconds / float64(len(spec.Tokens))
	perOutput := (time.Since(start).Seconds() - result.Stats.FirstTokenSeconds) / (steps * lanes)
	prefills, outputs := perPrompt*float64(cost.PromptTokens), perOutput*float64(cost.OutputTokens)
	left, arms, requests := float64(cost.Runs-cost.Saved), float64(len(s.arms)), float64(cmp.Or(s.spec.Capacity, &report.Capacity{}).Requests)
	alone := arms * (float64(min(s.spec.LatencyItems, cost.Items)) + requests)
	cost.Seconds = prefills*(1+alone/left) + outputs*(1+requests/left)
	cost.Cost = cost.Seconds / 3600 * s.spec.Price
	return nil
}

// WriteText writes the estimate for a terminal.
func (e *Estimate) WriteText(w io.Writer) error {
	var text strings.Builder
	for _, paragraph := range e.Paragraphs() {
		if item, listed := strings.CutPrefix(paragraph, "- "); listed {
			text.WriteString(words.Wrap("- ", item))
		} else {
			text.WriteString(words.Wrap("", paragraph))
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// Paragraphs gives the estimate in words, the study's name first. An item of a list begins with "- ".
func (e *Estimate) Paragraphs() (all []string) {
	say := func(format string, args ...any) { all = append(all, fmt.Sprintf(format, args...)) }
	say("%s", e.Name)
	say("Study %s: %s (%s) by %s, on %s.", e.ID, words.Plural(e.Items, "item"), e.Splits, words.Plural(len(e.Arms), "arm"), e.Model)
	for _, line := range slices.Concat(e.Tasks, e.Notes) {
		say("- %s", line)
	}
	say("%d of %s are saved with all their arms. The rest take %s and at most %s.", e.Saved, words.Plural(e.Runs, "run"),
		words.Plural(int(e.PromptTokens), "prompt token"), words.Plural(int(e.OutputTokens), "output token"))
	if e.Guessed {
		say("The model is not on this machine, so tokens are guessed from bytes, and there is no time.")
	} else if e.Saved < e.Runs {
		say("That is roughly %s here if no output ends early, with up to %s of cache for an item.", words.Rough(e.Seconds), words.Bytes(e.Bytes))
	}
	if e.Cost > 0 {
		say("At the study's price it costs about %.2g.", e.Cost)
	}
	say("%s", e.power())
	if !e.SetAsideKnown {
		say("Items that can show no harm come on top of these. Once the study has run with only: [tuning], a dry run allows for them.")
	}
	return all
}
