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
	"kvlab/internal/eval/results"
	"kvlab/internal/eval/table"
)

var requiredColumns = []string{"item", "arm", "retention", "score"}

// Scores are per-item results in which each item has a score in each rung.
type Scores struct {
	// Notes name the lines that were passed over and the guesses that were made.
	Notes []string

	items []item
	rungs []*rungScores
	full  *rungScores
	// split says that only the items marked for calibration take part in it.
	split bool
	origin
}

type itemKey struct{ task, id string }

type item struct {
	itemKey
	split string
	line  int
	// trial is the index of the first item of its group, or its own.
	trial int32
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
	armFacts
	rows  []scoreRow
	means []float64
	// marks has, for each item, the marks of any of its repeats.
	marks []marks
}

func (r *rungScores) String() string {
	if r.IsFull() {
		return Baseline
	}
	return fmt.Sprintf("%.60q at retention %g", r.Arm, r.Retention)
}

type scoreRow struct {
	item, repeat, line int32
	marks              marks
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
	// groups has the first item of each group.
	groups map[string]int32
}

// ReadScores reads CSV, JSON Lines, JSON or Parquet with the columns item, arm,
// retention and score. Optional columns are task, within which items are named;
// repeat, over which scores are averaged; split, which keeps calibration to the items
// marked so; group or conversation_id, whose items are one trial; and those that a
// study adds. Its error names every bad row, duplicate and missing item by line.
func ReadScores(in io.Reader) (*Scores, error) {
	r := scoreReader{
		itemIndex: map[itemKey]int32{}, rungIndex: map[Choice]*rungScores{},
		spelling: map[string]string{Baseline: Baseline}, repeats: map[string]int32{}, groups: map[string]int32{},
	}
	const maxNotes = 100
	note := func(text string) { r.Notes = append(r.Notes, text)[:min(len(r.Notes)+1, maxNotes)] }
	for row, err := range table.Read(in, table.Options{Expect: requiredColumns, Note: note}) {
		if err == nil && len(r.rungs) == 0 {
			if err := checkHeader(row); err != nil {
				return nil, err
			}
			r.fromStudy = isStudyRow(row)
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
	r.split = r.fromStudy || slices.ContainsFunc(r.items, func(it item) bool { return it.split == results.Calibration })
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
	index, itemErr := r.item(row, key)
	repeat, known := r.repeats[text(row, "repeat")]
	if !known {
		repeat = int32(len(r.repeats))
		r.repeats[strings.Clone(text(row, "repeat"))] = repeat
	}
	// A faulty row is kept, or its item would be named as missing too.
	score, scoreErr := share(row, "score")
	marked, marksErr := r.readMarks(row)
	rung.rows = append(rung.rows, scoreRow{index, repeat, int32(row.Line), marked, score})
	return cmp.Or(itemErr, scoreErr, marksErr, rung.readFacts(row), r.readOrigin(row))
}

// item finds or adds the row's item. An item stays in one group, and a group in one split.
func (r *scoreReader) item(row table.Row, key itemKey) (int32, error) {
	split := strings.ToLower(text(row, "split"))
	index, known := r.itemIndex[key]
	if !known {
		index = int32(len(r.items))
	}
	trial := r.trial(row, index)
	if !known {
		key = itemKey{strings.Clone(key.task), strings.Clone(key.id)}
		r.itemIndex[key] = index
		r.items = append(r.items, item{key, strings.Clone(split), row.Line, trial})
	}
	switch first, leader := r.items[index], r.items[trial]; {
	case first.split != split:
		return index, row.Errorf("%s is in split %.40q here and in %.40q on line %d; keep it in one", key, split, first.split, first.line)
	case first.trial != trial && trial != index:
		return index, row.Errorf("%s is in another group here than on line %d; keep it in one", key, first.line)
	case leader.split != split:
		return index, row.Errorf("%s is in split %.40q, but its group is in %.40q on line %d; keep a group in one split", key, split, leader.split, leader.line)
	}
	return index, nil
}

// trial is the first item of the row's group, or the row's own item if it has no group.
func (r *scoreReader) trial(row table.Row, item int32) int32 {
	group, _ := row.Get(results.Group)
	if group.Empty() {
		group, _ = row.Get("conversation_id")
	}
	if group.Empty() {
		return item
	}
	first, known := r.groups[group.Key()]
	if known {
		return first
	}
	r.groups[strings.Clone(group.Key())] = item
	return item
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
		r.rungIndex[choice] = rung
		if choice.IsFull() {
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
			next, count = int(row.item)+1, 0
			rung.means, rung.marks = append(rung.means, 0), append(rung.marks, 0)
		} else if before := rung.rows[i-1]; before.repeat == row.repeat {
			r.faults.Add(table.Row{Line: int(row.line)}.Errorf("%s of %s is a duplicate of line %d; remove one, or number reruns in a column repeat",
				r.items[row.item].itemKey, rung, before.line))
		}
		count++
		rung.marks[len(rung.marks)-1] |= row.marks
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

// Digest identifies the scores, in whatever format they were saved.
func (s *Scores) Digest() string {
	h := sha256.New()
	for i, it := range s.items {
		_, _ = fmt.Fprintf(h, "%q %q %q\n", it.task, it.id, it.split) // a hash does not fail
		if int(it.trial) != i {
			_, _ = fmt.Fprintf(h, "with %d\n", it.trial)
		}
	}
	for _, rung := range append([]*rungScores{s.full}, s.rungs...) {
		_, _ = fmt.Fprintf(h, "%q %g %g\n", rung.Arm, rung.Retention, rung.means)
	}
	return fmt.Sprintf("%x", h.Sum(nil))
}
