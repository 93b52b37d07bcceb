package study

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/score"
	"kvlab/internal/eval/task"
)

// scoredItem is an item with a record for each repeat, scored by today's scorer.
type scoredItem struct {
	*item
	units   []unit
	records []record
}

// scored streams the items of the study from a store.
func (s *Study) scored(ctx context.Context, store Store, e report.Engine, arms []arm) iter.Seq2[scoredItem, error] {
	return func(yield func(scoredItem, error) bool) {
		var it scoredItem
		for u, err := range s.units(e, 1, 1) {
			var r record
			if err == nil {
				r, err = s.rescore(ctx, u, store, arms)
			}
			if err != nil {
				yield(it, err)
				return
			}
			it = scoredItem{item: u.item, units: append(it.units, u), records: append(it.records, r)}
			if len(it.units) == s.spec.Repeats {
				if !yield(it, nil) {
					return
				}
				it = scoredItem{}
			}
		}
	}
}

func (s *Study) rescore(ctx context.Context, u unit, store Store, arms []arm) (record, error) {
	r, err := u.saved(store, arms)
	if err != nil {
		return r, err
	}
	for i := range r.Outputs {
		o := &r.Outputs[i]
		if o.Key == "" {
			return r, experiment.Invalidf("%s has no result for %s; run the study to its end, or merge all of its shards", u, arms[i].label)
		}
		if o.Exposure == nil && s.env.Tokenizer != nil {
			o.Loops = o.Loops || slices.ContainsFunc(o.Replies, s.textLoops)
		}
		if u.external() {
			err = u.recallJudgement(store, o, r.Outputs[0])
		} else {
			o.Score, err = u.score(*o, r.Outputs[0])
		}
		if err != nil {
			return r, fmt.Errorf("score %s: %w", u, err)
		}
	}
	return r, ctx.Err()
}

// textLoops serves outputs that were saved without Loops.
func (s *Study) textLoops(r score.Reply) bool {
	_, loops := experiment.LoopStart(s.env.Tokenizer.Encode(r.Text))
	return loops
}

// mean is an arm's score on the item. Repeats sharpen it, and add no items.
func (it scoredItem) mean(arm int) float64 {
	return it.average(func(r record) float64 { return r.Outputs[arm].Score })
}

func (it scoredItem) average(f func(record) float64) float64 {
	sum := 0.0
	for _, r := range it.records {
		sum += f(r)
	}
	return sum / float64(len(it.records))
}

// count is 1 if any repeat of the arm's output meets the test, and else 0.
func (it scoredItem) count(arm int, test func(output) bool) int {
	if slices.ContainsFunc(it.records, func(r record) bool { return test(r.Outputs[arm]) }) {
		return 1
	}
	return 0
}

// failure is the first reason for which the arm failed on the item, if it did.
func (it scoredItem) failure(arm int) string {
	for _, r := range it.records {
		if reason := r.Outputs[arm].Failure; reason != "" {
			return reason
		}
	}
	return ""
}

// question says whether eviction ran before the question was read.
func (it scoredItem) question() string {
	if it.records[0].QuestionHidden || it.Tags[task.TagQuestion] == "hidden" {
		return "hidden"
	}
	return "seen"
}

func (o output) loops() bool { return o.Loops }

func (o output) cutOff() bool {
	return slices.ContainsFunc(o.Replies, func(r score.Reply) bool { return r.CutOff })
}

// text joins the replies of a conversation.
func (o output) text() string {
	if o.Failure != "" {
		return "(failed: " + o.Failure + ")"
	}
	if o.Losses != nil {
		return fmt.Sprintf("(a loss of %.3f nats a token on the text that was fed)", o.meanLoss())
	}
	texts := make([]string, len(o.Replies))
	for i, r := range o.Replies {
		texts[i] = r.Text
	}
	return strings.Join(texts, "\n\n")
}
