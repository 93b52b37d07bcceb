package study

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"kvlab/engine/study/report"
	"kvlab/internal/eval/results"
	"kvlab/internal/eval/table"
)

var resultColumns = []any{
	"item", "arm", "retention", "score", "split", "task", "label", "question", "budget",
	"prompt_tokens", "tokens", "evicted", "mean_bytes", "peak_bytes", "cut_off", "failed", "kl", "heavy_share", "recurring_share",
	"loops", "thinking_tokens", "loss", "weights",
	results.Policy, results.ScorerKind, results.Group, results.CannotShowHarm, results.BrokeDown, results.Disagrees,
	results.ArmCost, results.ArmObjection, results.StudySetup,
	"recurring_share_10x", "recurring_share_100x",
}

// WriteResults writes the per-item results behind a report as CSV. The report's verdict
// is read from them, so kvlab certify reaches the same. They hold no prompt and no
// output. Repeats are averaged, and the noise arm, which is no candidate, is left out.
func (s *Study) WriteResults(ctx context.Context, out io.Writer, store Store, r *report.Report) error {
	w, err := s.newResultWriter(out, r)
	if err != nil {
		return err
	}
	return errors.Join(s.eachItem(ctx, store, r, w.writeItem), w.Flush())
}

type resultWriter struct {
	*table.Writer
	report *report.Report
	arms   []armColumns
	// setup goes into the first row of each task and split, so that a part of the file still has it.
	setup    string
	hasSetup map[[2]string]bool
}

// armColumns are the same in all of an arm's rows.
type armColumns struct {
	policy, objection string
	cost              *float64
}

func (s *Study) newResultWriter(out io.Writer, r *report.Report) (*resultWriter, error) {
	setup, err := json.Marshal(s.setup(r))
	if err != nil {
		return nil, err
	}
	w := &resultWriter{Writer: table.NewWriter(out), report: r, setup: string(setup), hasSetup: map[[2]string]bool{}}
	for _, a := range r.Arms {
		columns := armColumns{policy: a.Policy.Name}
		if a.Role == report.RoleCandidate {
			policy, err := json.Marshal(without(a.Policy, results.FilesOption))
			if err != nil {
				return nil, err
			}
			columns = armColumns{policy: string(policy), objection: missedLimit(r, a)}
			if ratio, measured := findMetric(r.Improve).ratio(a, r.Arms[0]); measured {
				columns.cost = &ratio
			}
		}
		w.arms = append(w.arms, columns)
	}
	return w, w.Write(resultColumns...)
}

func (w *resultWriter) writeItem(it scoredItem) error {
	if it.failure(0) != "" {
		return nil
	}
	for i, a := range w.report.Arms {
		if a.Role == report.RoleNoise {
			continue
		}
		if err := w.writeRow(it, i); err != nil {
			return err
		}
	}
	return nil
}

func (w *resultWriter) writeRow(it scoredItem, i int) error {
	a, columns := w.report.Arms[i], w.arms[i]
	mean := func(f func(output) int64) int64 {
		return int64(it.average(func(r record) float64 { return float64(f(r.Outputs[i])) }) + 0.5)
	}
	disagrees, err := it.disagrees(i, w.report.Limits.Tolerance)
	if err != nil {
		return err
	}
	var group, setup string
	if it.trial.items > 1 {
		group = it.trial.name
	}
	if part := [2]string{it.source.Name, it.split}; !w.hasSetup[part] {
		setup, w.hasSetup[part] = w.setup, true
	}
	kl, heavy, recurring, loss := it.measures(i)
	return w.Write(it.id, a.Ladder, a.Retention, it.mean(i), it.split, it.source.Name, a.Label, it.question(),
		it.records[0].Outputs[i].Budget, it.records[0].PromptTokens,
		mean(func(o output) int64 { return int64(o.Tokens) }), mean(func(o output) int64 { return int64(o.Evicted) }),
		mean(func(o output) int64 { return o.MeanBytes }), mean(func(o output) int64 { return o.PeakBytes }),
		it.count(i, output.cutOff) > 0, it.failure(i) != "", kl, heavy, recurring,
		it.count(i, output.loops) > 0, mean(func(o output) int64 { return int64(o.ThinkingTokens) }), loss, w.report.Weights,
		columns.policy, it.kind(), group, it.cannotShowHarm(i), it.brokeDown(i), disagrees,
		columns.cost, columns.objection, setup, it.stricterRecurring(i, 0), it.stricterRecurring(i, 1))
}

// measures gives what shadow, recurrence and a fed text found, or nil where they did not run.
func (it scoredItem) measures(arm int) (kl, heavy, recurring, loss *float64) {
	if it.count(arm, func(o output) bool { return o.Shadow == nil }) == 0 {
		kl = new(it.average(func(r record) float64 { return r.Outputs[arm].Shadow.KL }))
	}
	if arm == 0 && !slices.ContainsFunc(it.records, func(r record) bool { return r.Recurrence == nil }) {
		heavy = new(it.average(func(r record) float64 { return r.Recurrence.Heavy }))
		recurring = new(it.average(func(r record) float64 { return r.Recurrence.Recurring }))
	}
	if it.count(arm, func(o output) bool { return o.Losses == nil }) == 0 {
		loss = new(it.average(func(r record) float64 { return r.Outputs[arm].meanLoss() }))
	}
	return kl, heavy, recurring, loss
}

// stricterRecurring gives the share that recurs at one of the higher thresholds, or nil where it was not measured.
func (it scoredItem) stricterRecurring(arm, level int) *float64 {
	unmeasured := func(r record) bool { return r.Recurrence == nil || level >= len(r.Recurrence.Stricter) }
	if arm != 0 || slices.ContainsFunc(it.records, unmeasured) {
		return nil
	}
	return new(it.average(func(r record) float64 { return r.Recurrence.Stricter[level].RecurringShare }))
}
