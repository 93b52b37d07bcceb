package certify

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/table"
)

const splitCalibration, splitTest = "calibration", "test"

var requiredColumns = []string{"item", "arm", "retention", "score"}

// Scores are per-item results in which each item has a score in each rung.
type Scores struct {
	// Notes name the lines that were passed over and the guesses that were made.
	Notes []string

	items []item
	rungs []*rungScores
	full  *rungScores
	// split says that some items are marked for calibration, which then takes no others.
	split bool
}

type itemKey struct{ task, id string }

type item struct {
	itemKey
	split string
	line  int
}

func (it itemKey) String() string {
	if it.task != "" {
		return fmt.Sprintf("item %.60q of task %.60q", it.id, it.task)
	}
	return fmt.Sprintf("item %.60q", it.id)
}

// rungScores holds rows until they are checked, and then one mean for each item. A
// faulty file may have as many rungs as rows, so no table of both is made before.
type rungScores struct {
	Choice
	rows  []scoreRow
	means []float64
}

func (r *rungScores) String() string {
	if r.IsFull() {
		return Baseline
	}
	return fmt.Sprintf("%.60q at retention %g", r.Arm, r.Retention)
}

type scoreRow struct {
	item, repeat, line int32
	score              float64
}

type scoreReader struct {
	Scores
	faults    table.Faults
	itemIndex map[itemKey]int32
	rungIndex map[Choice]*rungScores
	// spelling has the first spelling of each arm, by its lower case.
	spelling map[string]string
	repeats  map[string]int32
}

// ReadScores reads CSV, JSON Lines, JSON or Parquet with the columns item, arm,
// retention and score. Optional columns are task, within which items are named;
// repeat, over which scores are averaged; and split, which keeps calibration to the
// items marked so. Its error names every bad row, duplicate and missing item by line.
func ReadScores(in io.Reader) (*Scores, error) {
	r := scoreReader{
		itemIndex: map[itemKey]int32{}, rungIndex: map[Choice]*rungScores{},
		spelling: map[string]string{Baseline: Baseline}, repeats: map[string]int32{},
	}
	const maxNotes = 100
	note := func(text string) { r.Notes = append(r.Notes, text)[:min(len(r.Notes)+1, maxNotes)] }
	for row, err := range table.Read(in, table.Options{Expect: requiredColumns, Note: note}) {
		if err == nil && len(r.rungs) == 0 {
			if err := checkHeader(row); err != nil {
				return nil, err
			}
		}
		if err == nil {
			err = r.add(row)
		}
		if err != nil {
			r.faults.Add(err)
		}
		if row.Line == 0 { // the rest of the file is lost, so items would only seem to be missing
			return nil, r.faults.Err()
		}
	}
	r.check()
	if err := r.faults.Err(); err != nil {
		return nil, err
	}
	r.split = slices.ContainsFunc(r.items, func(it item) bool { return it.split == splitCalibration })
	return &r.Scores, nil
}

func checkHeader(row table.Row) error {
	for _, column := range requiredColumns {
		if _, ok := row.Get(column); !ok && (column != "retention" || !strings.EqualFold(text(row, "arm"), Baseline)) {
			return row.Errorf("there is no column %s; the row has %.200s, and needs %s",
				column, strings.Join(row.Columns, ", "), strings.Join(requiredColumns, ", "))
		}
	}
	return nil
}

func text(row table.Row, column string) string {
	cell, _ := row.Get(column)
	return strings.TrimSpace(cell.Text)
}

func share(row table.Row, column string) (float64, error) {
	cell, _ := row.Get(column)
	v, ok := cell.Share()
	switch {
	case cell.Empty():
		return 0, row.Errorf("%s is missing; give a number from 0 to 1", column)
	case !ok:
		return 0, row.Errorf("%s %.40q is not a number; give one from 0 to 1", column, cell.Text)
	case v < 0 || v > 1:
		return 0, row.Errorf("%s %.40s is out of range; give a number from 0 to 1, or a percentage with its %% sign", column, cell.Text)
	}
	return v, nil
}

func (r *scoreReader) add(row table.Row) error {
	id, _ := row.Get("item")
	key, arm := itemKey{text(row, "task"), id.Key()}, text(row, "arm")
	if key.id == "" || arm == "" {
		return row.Errorf("the row has no item or no arm; give both, or remove it")
	}
	rung, err := r.rung(row, arm)
	if err != nil {
		return err
	}
	split := strings.ToLower(text(row, "split"))
	index, known := r.itemIndex[key]
	if !known {
		key, index = itemKey{strings.Clone(key.task), strings.Clone(key.id)}, int32(len(r.items))
		r.itemIndex[key], r.items = index, append(r.items, item{key, strings.Clone(split), row.Line})
	}
	repeat, known := r.repeats[text(row, "repeat")]
	if !known {
		repeat = int32(len(r.repeats))
		r.repeats[strings.Clone(text(row, "repeat"))] = repeat
	}
	// A row with a bad score is kept, or its item would be named as missing too.
	score, err := share(row, "score")
	rung.rows = append(rung.rows, scoreRow{index, repeat, int32(row.Line), score})
	if first := r.items[index]; first.split != split {
		return row.Errorf("%s is in split %.40q here and in %.40q on line %d; keep it in one", key, split, first.split, first.line)
	}
	return err
}

func (r *scoreReader) rung(row table.Row, arm string) (*rungScores, error) {
	lower := strings.ToLower(arm)
	if _, known := r.spelling[lower]; !known {
		r.spelling[strings.Clone(lower)] = strings.Clone(arm)
	}
	choice := Choice{r.spelling[lower], 1}
	if !choice.IsFull() || text(row, "retention") != "" {
		var err error
		if choice.Retention, err = share(row, "retention"); err != nil {
			return nil, err
		}
	}
	if choice.IsFull() && choice.Retention != 1 {
		return nil, row.Errorf("the baseline full has retention %g; give it 1, or give this arm another name", choice.Retention)
	}
	rung := r.rungIndex[choice]
	if rung == nil {
		rung = &rungScores{Choice: choice}
		if r.rungIndex[choice] = rung; choice.IsFull() {
			r.full = rung
		} else {
			r.rungs = append(r.rungs, rung)
		}
	}
	return rung, nil
}

func (r *scoreReader) check() {
	switch {
	case len(r.items) == 0 && r.faults.Err() == nil:
		r.faults.Add(experiment.Invalidf("there are no rows below the header"))
	case len(r.items) == 0:
	case r.full == nil:
		arms := slices.DeleteFunc(slices.Sorted(maps.Values(r.spelling)), func(arm string) bool { return arm == Baseline })
		r.faults.Add(experiment.Invalidf("there is no baseline among the arms %.40q; give each item's score with the full cache "+
			"the arm full and retention 1", arms[:min(len(arms), 10)]))
	case len(r.rungs) == 0:
		r.faults.Add(experiment.Invalidf("there is no arm beside full; add the scores of at least one policy"))
	default:
		r.checkSparse()
		for _, rung := range append([]*rungScores{r.full}, r.rungs...) {
			r.average(rung)
		}
	}
}

// checkSparse names the usual causes of very many missing items before they are listed.
func (r *scoreReader) checkSparse() {
	rows := 0
	for _, rung := range r.rungs {
		rows += len(rung.rows)
	}
	if len(r.rungs) > 2*len(r.spelling) && 4*rows < len(r.rungs)*len(r.items) {
		r.faults.Add(experiment.Invalidf("retention seems to differ from item to item; give each rung's nominal share, the same for all its items"))
		return
	}
	for _, rung := range r.rungs {
		if 10*len(rung.rows) < len(r.items) {
			r.faults.Add(table.Row{Line: int(rung.rows[0].line)}.Errorf("%s has only %d of the %d items; check how its arm and retention are written",
				rung, len(rung.rows), len(r.items)))
		}
	}
}

// average names a rung's duplicates and missing items, or else sets its means.
func (r *scoreReader) average(rung *rungScores) {
	slices.SortFunc(rung.rows, func(a, b scoreRow) int {
		return cmp.Or(cmp.Compare(a.item, b.item), cmp.Compare(a.repeat, b.repeat), cmp.Compare(a.line, b.line))
	})
	next, count := 0, 0
	for i, row := range rung.rows {
		if int(row.item) >= next {
			r.missing(rung, next, int(row.item))
			next, count, rung.means = int(row.item)+1, 0, append(rung.means, 0)
		} else if before := rung.rows[i-1]; before.repeat == row.repeat {
			r.faults.Add(table.Row{Line: int(row.line)}.Errorf("%s of %s is a duplicate of line %d; remove one, or number reruns in a column repeat",
				r.items[row.item].itemKey, rung, before.line))
		}
		count++
		mean := &rung.means[len(rung.means)-1]
		*mean += (row.score - *mean) / float64(count)
	}
	r.missing(rung, next, len(r.items))
	rung.rows = nil
}

func (r *scoreReader) missing(rung *rungScores, from, to int) {
	for ; from < to && !r.faults.Full(); from++ {
		it := r.items[from]
		r.faults.Add(table.Row{Line: it.line}.Errorf("%s is missing from %s; add its score there, or remove the item from all arms", it.itemKey, rung))
	}
	r.faults.AddUnlisted(to - from)
}

// Calibrate counts each rung's harms on the calibration items and tests the ladders.
func (s *Scores) Calibrate(l Limits) (*Result, error) {
	rungs, items := make([]Rung, len(s.rungs)), 0
	for i, rung := range s.rungs {
		seen := s.observe(rung, l, s.calibrates)
		rungs[i], items = Rung{rung.Choice, seen.Harms}, seen.Items
	}
	return Calibrate(items, rungs, l)
}

// Test counts a choice's harms on the items that the column split holds out as test.
// It is nil if there are none.
func (s *Scores) Test(c Choice, l Limits) *Observed {
	i := slices.IndexFunc(s.rungs, func(r *rungScores) bool { return r.Choice == c })
	if i < 0 || !s.split {
		return nil
	}
	if seen := s.observe(s.rungs[i], l, func(it item) bool { return it.split == splitTest }); seen.Items > 0 {
		return &seen
	}
	return nil
}

// ByTask counts a choice's harms on each task's calibration items, since a
// certificate for the mixture can hide one task that suffers.
func (s *Scores) ByTask(c Choice, l Limits) map[string]Observed {
	tasks := map[string]Observed{}
	for _, rung := range s.rungs {
		for i, it := range s.items {
			if rung.Choice == c && it.task != "" && s.calibrates(it) {
				tasks[it.task] = tasks[it.task].with(l.Harmed(s.full.means[i], rung.means[i]))
			}
		}
	}
	return tasks
}

// BaselineScore is the full cache's mean score on the calibration items. An item
// that it fails cannot be harmed, so a low one makes any policy look safe.
func (s *Scores) BaselineScore() float64 {
	var total, count float64
	for i, it := range s.items {
		if s.calibrates(it) {
			total, count = total+s.full.means[i], count+1
		}
	}
	return total / count
}

func (s *Scores) calibrates(it item) bool { return !s.split || it.split == splitCalibration }

func (s *Scores) observe(rung *rungScores, l Limits, among func(item) bool) (seen Observed) {
	for i, it := range s.items {
		if among(it) {
			seen = seen.with(l.Harmed(s.full.means[i], rung.means[i]))
		}
	}
	return seen
}

func (o Observed) with(harmed bool) Observed {
	if o.Items++; harmed {
		o.Harms++
	}
	return o
}

// Digest identifies the scores, in whatever format they were saved.
func (s *Scores) Digest() string {
	h := sha256.New()
	for _, it := range s.items {
		_, _ = fmt.Fprintf(h, "%q %q %q\n", it.task, it.id, it.split) // a hash does not fail
	}
	for _, rung := range append([]*rungScores{s.full}, s.rungs...) {
		_, _ = fmt.Fprintf(h, "%q %g %g\n", rung.Arm, rung.Retention, rung.means)
	}
	return fmt.Sprintf("%x", h.Sum(nil))
}
