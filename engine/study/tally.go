package study

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/results"
	"kvlab/internal/eval/stats"
	"kvlab/internal/eval/task"
)

const regressionsPerArm = 3

// tally sums up a stream of items. Of an item it keeps only its scores and a digest.
type tally struct {
	*Study
	arms   []armTally
	tasks  []taskTally
	splits report.Counts
	// seen and calibrated identify all items, and the calibration items.
	seen, calibrated []uint64
	// content sums, in any order, the calibration items with their answers and max_tokens.
	content uint64
	data    hash.Hash
	// trialOf has each item's trial.
	trialOf []*trial
	// lost counts the items that have no baseline.
	lost          int
	lostExample   string
	fullEntries   int
	templateNotes noteCounts
}

type armTally struct {
	arm
	sum     report.Arm
	scores  []float64
	bytes   float64
	failure string
	// kept digests the kept sets of all items in turn.
	kept        string
	regressions []report.Regression
}

// taskTally covers the items from start to start+Items, since tasks come one after another.
type taskTally struct {
	report.TaskReport
	start            int
	heat             map[[2]int]*report.HeatCell
	heavy, recurring []float64
	window           float64
	losses           lossTally
}

func newTally(s *Study, arms []arm) *tally {
	t := &tally{Study: s, data: sha256.New()}
	for _, a := range arms {
		t.arms = append(t.arms, armTally{arm: a, scores: make([]float64, 0, s.total)})
	}
	for _, src := range s.tasks {
		about := report.TaskReport{Name: src.Name, Scorer: strings.Join(src.scorers, ", "), Measure: measure(src.kinds)}
		t.tasks = append(t.tasks, taskTally{TaskReport: about, heat: map[[2]int]*report.HeatCell{}})
	}
	return t
}

// measure joins kinds of scorer in a fixed order.
func measure(kinds []string) string {
	all := []string{results.Quality, results.Agreement, results.Likelihood}
	return strings.Join(slices.DeleteFunc(all, func(kind string) bool { return !slices.Contains(kinds, kind) }), " and ")
}

func (t *tally) items() int { return len(t.arms[0].scores) }

func (t *tally) add(it scoredItem) {
	if reason := it.failure(0); reason != "" {
		t.lost, t.lostExample = t.lost+1, cmp.Or(t.lostExample, fmt.Sprintf("%s: %s", it.id, reason))
		return
	}
	t.tasks[it.source.index].add(it, t.items())
	t.trialOf = append(t.trialOf, it.trial)
	t.templateNotes.add(it.records[0].Notes)
	countSplit(&t.splits, it.split)
	t.seen = append(t.seen, it.fingerprint)
	if it.split == splitCalibration {
		t.calibrated = append(t.calibrated, it.fingerprint)
		t.data.Write([]byte(it.Digest()))
		t.content += hash64(it.Digest() + it.Group)
	}
	t.fullEntries = max(t.fullEntries, it.records[0].Outputs[0].Length)
	for i := range t.arms {
		t.arms[i].addCosts(it, i)
		t.addScore(it, i)
	}
}

func (t *tally) addScore(it scoredItem, i int) {
	a := &t.arms[i]
	a.scores = append(a.scores, it.mean(i))
	if a.role == report.RoleCandidate && t.limits.Harmed(it.mean(0), it.mean(i)) {
		a.regressions = append(a.regressions, t.regression(it, i))
		slices.SortStableFunc(a.regressions, func(x, y report.Regression) int { return cmp.Compare(x.Score-x.FullScore, y.Score-y.FullScore) })
		a.regressions = a.regressions[:min(len(a.regressions), regressionsPerArm)]
	}
}

// regression shows the repeat that lost the most.
func (t *tally) regression(it scoredItem, i int) report.Regression {
	worst, loss := 0, func(r record) float64 { return r.Outputs[0].Score - r.Outputs[i].Score }
	for repeat, r := range it.records {
		if loss(r) > loss(it.records[worst]) {
			worst = repeat
		}
	}
	r, a := it.records[worst], t.arms[i]
	spec := it.units[worst].spec
	spec.Model, spec.Shadow, spec.Recurrence = t.spec.Model, true, false
	spec.Policies = []experiment.Policy{fullCache, a.lane().With("label", a.label)}
	return report.Regression{
		Item: it.id, Arm: a.label, FullScore: r.Outputs[0].Score, Score: r.Outputs[i].Score,
		FullOutput: r.Outputs[0].text(), Output: r.Outputs[i].text(), Answers: slices.Concat(it.References...), Experiment: spec,
	}
}

func (a *armTally) addCosts(it scoredItem, i int) {
	if reason := it.failure(i); reason != "" {
		a.sum.Failed, a.failure = a.sum.Failed+1, cmp.Or(a.failure, fmt.Sprintf("%s: %s", it.id, reason))
		return
	}
	a.sum.Evicted += it.count(i, func(o output) bool { return o.Evicted > 0 })
	a.sum.OverBudget += it.count(i, func(o output) bool { return o.OverBudget })
	a.sum.CutOff += it.count(i, output.cutOff)
	a.sum.Looped += it.count(i, output.loops)
	if first := it.records[0]; it.stoodBeforeEviction(first.Outputs[0], first.Outputs[i]) {
		a.sum.DecidedEarly++
	}
	share := 1 / float64(len(it.records))
	for _, r := range it.records {
		full, o := r.Outputs[0], r.Outputs[i]
		a.bytes += share * float64(o.MeanBytes)
		a.sum.PeakBytes = max(a.sum.PeakBytes, o.PeakBytes)
		a.sum.MeanRatio += share * float64(o.MeanBytes) / float64(full.MeanBytes)
		a.sum.PeakRatio += share * float64(o.PeakBytes) / float64(full.PeakBytes)
		a.sum.Budget += share * float64(o.Budget)
		a.sum.MeanTokens += share * float64(o.Tokens)
		a.sum.MeanThinking += share * float64(o.ThinkingTokens)
		if o.cutOff() {
			a.sum.CutOffShare += share
		}
		if o.Loops {
			a.sum.LoopShare += share
		}
		a.sum.PerHead, a.sum.Hindsight = a.sum.PerHead || o.PerHead, a.sum.Hindsight || o.Hindsight
		a.sum.Sparse = a.sum.Sparse || o.Sparse
		a.kept = digest(a.kept, o.Kept)
		if o.Shadow != nil {
			s := cmp.Or(a.sum.Shadow, &experiment.ShadowMeans{})
			s.KL, s.Agreement, s.Lost = s.KL+share*o.Shadow.KL, s.Agreement+share*o.Shadow.Agreement, s.Lost+share*o.Shadow.Lost
			a.sum.Shadow = s
		}
	}
}

func (t *taskTally) add(it scoredItem, index int) {
	if t.Items == 0 {
		t.start = index
	}
	t.Items++
	if it.cannotShowHarm(0) == results.NothingToAgree {
		t.NothingToAgree++
	}
	for _, r := range it.records {
		t.losses.add(r)
	}
	first := it.records[0]
	if it.question() == "hidden" {
		t.QuestionHidden++
	}
	if it.Tags[task.TagCut] != "" {
		t.Cut++
	}
	if r := first.Recurrence; r != nil {
		t.heavy, t.recurring, t.window = append(t.heavy, r.Heavy), append(t.recurring, r.Recurring), t.window+float64(r.Window)
	}
	depth, err := strconv.Atoi(it.Tags[task.TagDepth])
	length, lengthErr := strconv.Atoi(it.Tags[task.TagLength])
	if err != nil || lengthErr != nil || it.source.File != "" {
		return
	}
	key := [2]int{length, min(depth*report.DepthBands/100, report.DepthBands-1)}
	if t.heat[key] == nil {
		t.heat[key] = &report.HeatCell{Length: key[0], Depth: float64(key[1]) / report.DepthBands, Scores: make([]float64, len(first.Outputs))}
	}
	cell := t.heat[key]
	cell.Items++
	for i := range cell.Scores {
		cell.Scores[i] += (it.mean(i) - cell.Scores[i]) / float64(cell.Items)
	}
}

func (t *tally) summary(e report.Engine) *report.Report {
	s := t.spec
	r := &report.Report{
		Version: report.Version, ID: t.id, Name: s.Name, Model: s.Model, Engine: e, Items: t.items(), Splits: t.splits,
		Weights: s.Weights, DataDigest: hex.EncodeToString(t.data.Sum(nil)),
		Repeats: s.Repeats, Limits: s.Limits, Improve: s.Improve, ImproveWords: findMetric(s.Improve).words, ImproveBy: s.ImproveBy,
		Capacity: s.Capacity, Price: s.Price, Regressions: []report.Regression{}, Comparisons: t.comparisons(),
	}
	for i, scores := range t.scores(0, t.items()) {
		r.Arms = append(r.Arms, t.finish(i, scores))
		r.Regressions = append(r.Regressions, t.arms[i].regressions...)
	}
	markFrontier(r.Arms)
	if trials := len(t.byTrial(t.arms[0].scores, 0, t.items())); trials < r.Items {
		r.Trials = trials
	}
	var kinds []string
	for i, task := range t.tasks {
		if task.Items > 0 {
			r.Tasks = append(r.Tasks, t.finishTask(task))
			kinds = append(kinds, t.Study.tasks[i].kinds...)
		}
	}
	r.Measure = measure(kinds)
	return r
}

func (t *tally) finish(i int, scores report.Scores) report.Arm {
	a, n := t.arms[i].sum, float64(max(1, t.items()-t.arms[i].sum.Failed))
	a.Scores, a.Role, a.Ladder, a.Policy = scores, t.arms[i].role, t.arms[i].ladder, t.arms[i].lane()
	a.Retention = t.arms[i].retention(t.Study.arms, t.spec.Cache, t.fullEntries, t.arms[0].sum.PeakBytes)
	a.MeanBytes = int64(math.Round(t.arms[i].bytes / n))
	a.MeanRatio, a.PeakRatio, a.Budget, a.MeanTokens = a.MeanRatio/n, a.PeakRatio/n, a.Budget/n, a.MeanTokens/n
	a.MeanThinking, a.CutOffShare, a.LoopShare = a.MeanThinking/n, a.CutOffShare/n, a.LoopShare/n
	if s := a.Shadow; s != nil {
		a.Shadow = &experiment.ShadowMeans{KL: s.KL / n, Agreement: s.Agreement / n, Lost: s.Lost / n}
	}
	return a
}

func (t *tally) finishTask(task taskTally) report.TaskReport {
	task.Arms = t.scores(task.start, task.start+task.Items)
	task.Loss = task.losses.bands()
	for _, key := range slices.SortedFunc(maps.Keys(task.heat), func(a, b [2]int) int { return slices.Compare(a[:], b[:]) }) {
		task.Heat = append(task.Heat, *task.heat[key])
	}
	if n := len(task.heavy); n > 0 {
		task.Recurrence = &report.Recurrence{
			HeavyShare: newMean(task.heavy, t.limits.Confidence), RecurringShare: newMean(task.recurring, t.limits.Confidence),
			Window: task.window / float64(n),
		}
	}
	return task.TaskReport
}

// scores compares each arm with the full cache on a range of the items.
func (t *tally) scores(from, to int) []report.Scores {
	all, full := make([]report.Scores, len(t.arms)), t.arms[0].scores[from:to]
	var family []*report.Difference
	for i, a := range t.arms {
		scores := a.scores[from:to]
		all[i] = report.Scores{Label: a.label, Score: newMean(t.byTrial(a.scores, from, to), t.limits.Confidence)}
		for j := range scores {
			if t.limits.Harmed(full[j], scores[j]) {
				all[i].Harmed++
			}
		}
		if i > 0 {
			all[i].Difference = new(t.difference(i, 0, from, to))
		}
		if a.role == report.RoleCandidate {
			family = append(family, all[i].Difference)
		}
	}
	correct(family)
	return all
}

// byTrial averages a range of the items' scores within each trial, so that intervals
// and tests take a conversation for one observation.
func (t *tally) byTrial(scores []float64, from, to int) []float64 {
	if t.counts == t.trialCounts {
		return scores[from:to]
	}
	var means, counts []float64
	index := map[*trial]int{}
	for i := from; i < to; i++ {
		at, known := index[t.trialOf[i]]
		if !known {
			at = len(means)
			index[t.trialOf[i]] = at
			means, counts = append(means, 0), append(counts, 0)
		}
		counts[at]++
		means[at] += (scores[i] - means[at]) / counts[at]
	}
	return means
}

// difference compares two arms on a range of the items.
func (t *tally) difference(arm, against, from, to int) report.Difference {
	return Compare(t.byTrial(t.arms[arm].scores, from, to), t.byTrial(t.arms[against].scores, from, to), t.limits.Confidence)
}

func correct(family []*report.Difference) {
	p := make([]float64, len(family))
	for i, d := range family {
		p[i] = d.P
	}
	for i, corrected := range stats.Holm(p) {
		family[i].Corrected = corrected
	}
}

func (t *tally) comparisons() []report.Comparison {
	all, family := make([]report.Comparison, len(t.pairs)), make([]*report.Difference, len(t.pairs))
	for i, pair := range t.pairs {
		a, b := t.arms[pair[0]], t.arms[pair[1]]
		all[i] = report.Comparison{Arm: a.label, Against: b.label, Difference: t.difference(pair[0], pair[1], 0, t.items())}
		family[i] = &all[i].Difference
	}
	correct(family)
	return all
}

func markFrontier(arms []report.Arm) {
	deployable := func(a report.Arm) bool { return a.Role != report.RoleNoise && !a.Hindsight && a.Failed == 0 }
	for i, a := range arms {
		arms[i].Frontier = deployable(a) && !slices.ContainsFunc(arms, func(b report.Arm) bool {
			return deployable(b) && b.MeanBytes <= a.MeanBytes && b.Score.Mean >= a.Score.Mean &&
				(b.MeanBytes < a.MeanBytes || b.Score.Mean > a.Score.Mean)
		})
	}
}
