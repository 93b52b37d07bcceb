package study

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/score"
	"kvlab/internal/eval/task"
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

// Work computes a job that Options.Remote was given, and returns what Remote
// should return. It refuses a model with other weights or numerics than the study's.
// After backend.ErrLost the job should go to another machine.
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
	r, err := j.run(ctx, m)
	if err != nil {
		return nil, err
	}
	return json.Marshal(r)
}

// run fails only with its context or its device. Any other failure is an arm's output.
func (j job) run(ctx context.Context, m *engine.Model) (record, error) {
	var r record
	for _, lanes := range j.groups() {
		err := j.runLanes(ctx, m, lanes, &r)
		if err == nil {
			continue
		}
		// One bad lane must not cost the others their result.
		for _, lane := range lanes {
			if len(lanes) > 1 && ctx.Err() == nil && !errors.Is(err, backend.ErrLost) {
				err = j.runLanes(ctx, m, []jobLane{lane}, &r)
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

func (j job) runLanes(ctx context.Context, m *engine.Model, lanes []jobLane, r *record) error {
	prepared, err := j.prepare(m, lanes)
	if err != nil {
		return err
	}
	result, err := prepared.Run(ctx, engine.RunOptions{})
	if err != nil {
		return err
	}
	if r.PromptTokens == 0 {
		r.PromptTokens, r.QuestionHidden = result.PromptTokens, result.QuestionHidden
		r.FirstTokenSeconds = result.Stats.FirstTokenSeconds
		if rec := result.Recurrence; rec != nil {
			r.Recurrence = &recurrence{Heavy: rec.HeavyShare, Recurring: rec.RecurringShare, Window: rec.Window}
		}
	}
	r.Seconds += result.Stats.Seconds
	thinking := score.OpensThinking(strings.Join(prepared.Plan().Pieces, ""))
	for i, lane := range result.Lanes {
		o := newOutput(lanes[i].Key, lane, result.PromptTokens, m.Tokenizer())
		for _, reply := range (task.Item{Input: j.Spec}).Replies(lane) {
			reply.Thinking = thinking // the template, too, may open the block
			o.Replies = append(o.Replies, reply)
		}
		r.Outputs = append(r.Outputs, o)
	}
	return nil
}

func newOutput(key string, lane experiment.LaneResult, prompt int, tokenizer *engine.Tokenizer) output {
	o := output{
		Key: key, Tokens: len(lane.Tokens), Length: prompt + len(lane.Tokens), Affected: lane.FirstAffected != nil,
		Budget: lane.Budget, Evicted: lane.Evicted, Kept: lane.KeptDigest,
		OverBudget: lane.OverBudget, PerHead: lane.PerHead, Hindsight: lane.Hindsight, Shadow: lane.Shadow,
		PeakBytes: lane.PeakBytes + lane.PeakSignalBytes, MeanBytes: lane.MeanBytes + lane.MeanSignalBytes,
	}
	for _, turn := range lane.Turns {
		o.Length = turn.PromptTokens + len(lane.Tokens) - turn.Step
	}
	if o.Affected && len(lane.Turns) == 0 {
		o.Before = tokenizer.Decode(lane.Tokens[:min(*lane.FirstAffected, len(lane.Tokens))])
	}
	return o
}
