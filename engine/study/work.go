package study

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/results"
)

// job is all that a machine needs to run one unit. It holds no answers.
type job struct {
	Engine report.Engine   `json:"engine"`
	Spec   experiment.Spec `json:"spec"`
	Lanes  []jobLane       `json:"lanes"`
}

type jobLane struct {
	Key    string            `json:"key"`
	Policy experiment.Policy `json:"policy"`
	Reseed bool              `json:"reseed,omitempty"`
}

// ErrOtherProgram means that a worker lacks a policy that the study's program has.
var ErrOtherProgram = errors.New("a worker must run the same program as its study")

// Work computes a job that Options.Remote was given, and returns what Remote
// should return. It refuses a model with other weights or numerics than the study's.
// After backend.ErrLost or ErrOtherProgram the job should go to another machine.
func Work(ctx context.Context, m *engine.Model, data []byte) ([]byte, error) {
	var j job
	if err := json.Unmarshal(data, &j); err != nil {
		return nil, fmt.Errorf("read a job: %w", err)
	}
	here, err := engineOf(m)
	if err != nil {
		return nil, err
	}
	if err := admit(j.Engine, here); err != nil {
		return nil, err
	}
	// The study has checked its policies, so one that is refused here is not built into this program.
	for _, lane := range j.Lanes {
		spec := j.Spec
		spec.Policies = []experiment.Policy{lane.Policy}
		if err := engine.Check(spec); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrOtherProgram, err)
		}
	}
	r, err := j.run(ctx, m, nil)
	if err != nil {
		return nil, err
	}
	return json.Marshal(r)
}

// run fails only with its context or its device. Any other failure is an arm's output.
// onStep may be nil.
func (j job) run(ctx context.Context, m *engine.Model, onStep func(experiment.Step)) (record, error) {
	var r record
	for _, lanes := range j.groups() {
		err := j.runLanes(ctx, m, lanes, onStep, &r)
		if err == nil {
			continue
		}
		// One bad lane must not cost the others their result.
		for _, lane := range lanes {
			if len(lanes) > 1 && ctx.Err() == nil && !errors.Is(err, backend.ErrLost) {
				err = j.runLanes(ctx, m, []jobLane{lane}, nil, &r)
			}
			if errors.Is(err, backend.ErrLost) {
				return r, err
			} else if err != nil {
				r.Outputs = append(r.Outputs, output{Key: lane.Key, Failure: err.Error()})
			}
		}
	}
	return r, ctx.Err()
}

// groups gives the lanes of each experiment. A seed belongs to a whole experiment.
func (j job) groups() [][]jobLane {
	var together []jobLane
	var groups [][]jobLane
	for _, lane := range j.Lanes {
		if lane.Reseed {
			groups = append(groups, []jobLane{lane})
		} else {
			together = append(together, lane)
		}
	}
	if together == nil {
		return groups
	}
	return append([][]jobLane{together}, groups...)
}

func (j job) prepare(m *engine.Model, lanes []jobLane) (*engine.Job, error) {
	spec := j.Spec
	for _, lane := range lanes {
		spec.Policies = append(spec.Policies, lane.Policy)
		if lane.Reseed {
			spec.Seed = deriveSeed(spec.Seed, "noise")
		}
	}
	return m.Prepare(spec)
}

func (j job) runLanes(ctx context.Context, m *engine.Model, lanes []jobLane, onStep func(experiment.Step), r *record) error {
	prepared, err := j.prepare(m, lanes)
	if err != nil {
		return err
	}
	result, err := prepared.Run(ctx, engine.RunOptions{Step: onStep})
	if err != nil {
		return err
	}
	if r.PromptTokens == 0 {
		r.PromptTokens, r.QuestionHidden = result.PromptTokens, result.QuestionHidden
		r.FirstTokenSeconds, r.Notes = result.Stats.FirstTokenSeconds, result.Notes
		if rec := result.Recurrence; rec != nil {
			r.Recurrence = &recurrence{Heavy: rec.HeavyShare, Recurring: rec.RecurringShare, Window: rec.Window, Stricter: rec.Stricter}
		}
	}
	r.Seconds += result.Stats.Seconds
	plan := prepared.Plan()
	for i, lane := range result.Lanes {
		o := newOutput(lanes[i].Key, lane, result.PromptTokens, m.Tokenizer())
		o.Replies = results.Replies(j.Spec, plan, lane)
		if j.Spec.Reply != "" {
			// The text is the item's own, so it is not saved again with each arm.
			o.Replies, o.Before, o.Exposure.Before = nil, "", ""
			o.Losses = sumLosses(lane.Logprobs)
		}
		r.Outputs = append(r.Outputs, o)
	}
	return nil
}

func newOutput(key string, lane experiment.LaneResult, prompt int, tokenizer *engine.Tokenizer) output {
	o := output{
		Key: key, Tokens: len(lane.Tokens), Length: prompt + len(lane.Tokens), Affected: lane.FirstAffected != nil,
		Budget: lane.Budget, Evicted: lane.Evicted, Kept: lane.KeptDigest,
		OverBudget: lane.OverBudget, PerHead: lane.PerHead, Hindsight: lane.Hindsight, Sparse: lane.Sparse, Shadow: lane.Shadow,
		PeakBytes: lane.PeakBytes + lane.PeakSignalBytes, MeanBytes: lane.MeanBytes + lane.MeanSignalBytes,
		Exposure: &exposure{Never: lane.FirstExposed == nil}, Loops: lane.LoopAt != nil, ThinkingTokens: lane.ThinkingTokens,
	}
	for _, turn := range lane.Turns {
		o.Length = turn.PromptTokens + len(lane.Tokens) - turn.Step
		o.Loops = o.Loops || turn.Loops
		o.Exposure.Never = o.Exposure.Never && !turn.AnswerExposed
	}
	opening := func(step *int) string {
		if step == nil || len(lane.Turns) > 1 || len(lane.Turns) == 1 && lane.Turns[0].Stop == experiment.StopLogged {
			return ""
		}
		return tokenizer.Decode(lane.Tokens[:min(*step, len(lane.Tokens))])
	}
	o.Before, o.Exposure.Before = opening(lane.FirstAffected), opening(lane.FirstExposed)
	return o
}
