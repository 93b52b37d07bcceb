package study

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/results"
	"kvlab/internal/eval/task"
)

// tuningItems is how many items of each task set the mean length. It is bounded so
// that more items leave the budgets, and so all saved results, as they are.
const tuningItems = 32

// item is a task's item with its place in the study.
type item struct {
	task.Item
	source *source
	// id is unique in the study.
	id    string
	trial *trial
	split string
	// fingerprint is of the input alone. wording is of its text alone, and ties repeats into a trial.
	fingerprint, wording uint64
}

// wordingOf is the same for one request however it is put: as a prompt or a chat, with
// its question seen or hidden, and with any white space.
func wordingOf(it task.Item) uint64 {
	return hash64(strings.Join(strings.Fields(it.Text()), ""), it.Input.Reply)
}

// hash64 is uniform, and the same on every machine and in every version.
func hash64(values ...any) uint64 {
	sum := sha256.Sum256([]byte(digest(values...)))
	return binary.BigEndian.Uint64(sum[:])
}

// deriveSeed gives a seed that survives being a number in JavaScript.
func deriveSeed(values ...any) int64 { return int64(hash64(values...) >> 11) }

// of depends on the id of an item or a group alone, so that no seed, name or further item moves an item.
func (s Split) of(id string) string {
	switch at := float64(deriveSeed("split", id)) / (1 << 53) * (s.Tuning + s.Calibration + s.Test); {
	case at < s.Tuning:
		return splitTuning
	case at < s.Tuning+s.Calibration:
		return splitCalibration
	}
	return splitTest
}

func countSplit(c *report.Counts, split string) {
	switch split {
	case splitTuning:
		c.Tuning++
	case splitCalibration:
		c.Calibration++
	default:
		c.Test++
	}
}

// read streams the items of all splits, task after task, without their trials.
func (s *Study) read(note func(string)) iter.Seq2[*item, error] {
	return func(yield func(*item, error) bool) {
		for _, t := range s.tasks {
			for it, err := range t.Read(s.env.tasks(note)) {
				if err != nil {
					yield(nil, err)
					return
				}
				id := t.Name + "/" + it.ID
				it.Input.Reply = cmp.Or(it.Input.Reply, s.replies[id], s.spec.Reply)
				input := it.Input
				input.MaxTokens, input.Stop = 0, nil
				if !yield(&item{Item: it, source: t, id: id, fingerprint: hash64(input), wording: wordingOf(it)}, nil) {
					return
				}
			}
		}
	}
}

// items streams the items of all splits, each with its trial and split.
func (s *Study) items() iter.Seq2[*item, error] {
	return func(yield func(*item, error) bool) {
		for it, err := range s.read(nil) {
			if err == nil {
				err = s.place(it)
			}
			if !yield(it, err) || err != nil {
				return
			}
		}
	}
}

func (s *Study) place(it *item) error {
	it.trial = s.trials.find(it.wording)
	if it.trial == nil {
		return experiment.Invalidf("the file of %s changed while the study ran; run it again, which keeps what is saved", it.id)
	}
	it.split = it.trial.split
	return nil
}

// kind says what the item's score measures.
func (it *item) kind() string {
	switch {
	case it.Input.Reply != "":
		return results.Likelihood
	case it.Scorer.Agreement():
		return results.Agreement
	}
	return results.Quality
}

func (it *item) scorerName() string {
	if it.kind() == results.Likelihood {
		return "perplexity"
	}
	return string(it.Scorer)
}

// external reports whether a program or a judge scores the item.
func (it *item) external() bool { return it.kind() != results.Likelihood && it.Scorer.External() }

// score is 0 for an output that failed, or that has no baseline to be held against.
// It is not for an external scorer.
func (it *item) score(o, full output) (float64, error) {
	switch {
	case o.Failure != "" || full.Failure != "":
		return 0, nil
	case it.kind() == results.Likelihood:
		return likelihood(o, full), nil
	}
	outcome, err := it.Score(o.Replies, full.Replies)
	return outcome.Score, err
}

// unit is one repeat of one item. All its arms share one prefill and one machine.
type unit struct {
	*item
	repeat int
	// spec has no policies.
	spec experiment.Spec
	// key has no part of the scorer or the answers, so changing those computes nothing.
	key string
}

type units = iter.Seq2[unit, error]

func (s *Study) unit(e report.Engine, it *item, repeat int) unit {
	spec := s.spec.experiment(it.Input)
	spec.Seed = deriveSeed(s.spec.Seed, it.ID, repeat)
	return unit{item: it, repeat: repeat, spec: spec, key: digest(e.Weights, e.Numerics, spec)}
}

// selected streams so many repeats of each item that a fresh test, made by newTest, lets through.
func (s *Study) selected(e report.Engine, repeats int, newTest func() func(*item) bool) units {
	return func(yield func(unit, error) bool) {
		wanted := newTest()
		for it, err := range s.items() {
			if err != nil {
				yield(unit{}, err)
				return
			}
			if !wanted(it) {
				continue
			}
			for repeat := range repeats {
				if !yield(s.unit(e, it, repeat), nil) {
					return
				}
			}
		}
	}
}

// units streams the study's work, or with shards above 1 one shard of it. Items are
// dealt out by their ids, so that more items move none.
func (s *Study) units(e report.Engine, shard, shards int) units {
	return s.selected(e, s.spec.Repeats, func() func(*item) bool {
		return func(it *item) bool {
			return it.trial.runs && (shards <= 1 || hash64("shard", it.id)%uint64(shards) == uint64(shard-1))
		}
	})
}

func (s *Study) tuningUnits(e report.Engine) units {
	return s.selected(e, 1, func() func(*item) bool {
		taken := make([]int, len(s.tasks))
		return func(it *item) bool {
			if it.split != splitTuning {
				return false
			}
			taken[it.source.index]++
			return taken[it.source.index] <= tuningItems
		}
	})
}

// sample picks up to n items, spread over all tasks by a hash.
func (s *Study) sample(e report.Engine, n int) ([]unit, error) {
	var picked []unit
	if n == 0 {
		return nil, nil
	}
	for it, err := range s.items() {
		if err != nil {
			return nil, err
		}
		at, _ := slices.BinarySearchFunc(picked, it.fingerprint, func(u unit, f uint64) int { return cmp.Compare(u.fingerprint, f) })
		if at < n && it.trial.runs {
			picked = slices.Insert(picked[:min(len(picked), n-1)], at, s.unit(e, it, 0))
		}
	}
	return picked, nil
}

// resolvedArms gives the arms as they run. With budget_of: mean_length that takes
// the saved outputs of the full cache on the tuning items.
func (s *Study) resolvedArms(store Store, e report.Engine) (arms []arm, meanLength float64, err error) {
	if s.spec.BudgetOf != budgetOfMeanLength {
		return s.arms, 0, nil
	}
	tokens, n := 0, 0
	for u, err := range s.tuningUnits(e) {
		if err != nil {
			return nil, 0, err
		}
		r, err := u.saved(store, s.arms[:1])
		if err != nil {
			return nil, 0, err
		}
		if len(r.missing(s.arms[:1])) > 0 {
			return nil, 0, experiment.Invalidf("the mean length needs the full cache's output on %s (%s); run the study again",
				u, cmp.Or(r.Outputs[0].Failure, "it has not run"))
		}
		tokens, n = tokens+r.Outputs[0].Length, n+1
	}
	if n == 0 {
		return nil, 0, experiment.Invalidf("budget_of is mean_length, but no item is a tuning item; add items, or raise the split's share for tuning")
	}
	meanLength = float64(tokens) / float64(n)
	return resolve(s.arms, meanLength), meanLength, nil
}
