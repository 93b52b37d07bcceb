package task

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"kvlab/engine/dataset"
	"kvlab/engine/experiment"
	"kvlab/internal/eval/table"
)

// fileReader turns a file's rows into items. It remembers a hash of each, never its text.
type fileReader struct {
	Spec
	env Env
	// format is chosen at the first row.
	format format
	lines  map[[16]byte]int
	// answered is the line of the first row, negated if that row has no answer.
	answered int
	// contextless are the lines that have a column for a context and nothing in it.
	contextless []int
}

func (s Spec) readFile(env Env, emit func(Item) bool) error {
	file, err := s.open(env)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it was only read
	name := cmp.Or(s.File, file.Name())
	if info, err := file.Stat(); err == nil && !info.Mode().IsRegular() {
		return experiment.Invalidf("%s is a folder or a pipe; give a file, which can be read more than once", name)
	}
	note := func(text string) {
		if env.Note != nil {
			env.Note(name + ": " + text)
		}
	}
	r := fileReader{Spec: s, env: env, lines: map[[16]byte]int{}}
	options := table.Options{
		Expect: s.expectedColumns(), Note: note, Advice: "say what each column is, as in columns: {question: NAME, answer: NAME}",
	}
	var faults table.Faults
	count := 0
	for row, err := range table.Read(file, options) {
		var it Item
		if err == nil {
			it, err = r.item(row)
		}
		if err == nil && count == 0 {
			for _, column := range s.overlooked(row, it) {
				note(fmt.Sprintf("the column %.60q is not used, and holds more text than the input; if it is a context or an answer, name it under columns", column))
			}
		}
		if err != nil && row.Line > 0 && word(s.BadRows) == "skip" {
			note("skipped " + err.Error())
			continue
		} else if err != nil {
			faults.Add(err)
		} else if !emit(it) {
			return nil
		}
		if count++; count == s.Items {
			break
		}
	}
	if n := len(r.contextless); n > 0 {
		note(fmt.Sprintf("rows with an empty context run as plain prompts: %d, the first on line %d", n, r.contextless[0]))
	}
	switch {
	case count == 0:
		faults.Add(experiment.Invalidf("there are no items; add rows below the header"))
	case count < s.Items:
		note(fmt.Sprintf("it has %d items, fewer than the %d asked for", count, s.Items))
	}
	if err := faults.Err(); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// overlooked lists the columns that play no part, and are too long to be labels. A
// study that leaves out its context still runs, and would show that nothing is lost.
func (s Spec) overlooked(row table.Row, it Item) []string {
	const longestLabel = 100
	known := slices.Concat(s.expectedColumns(), s.Tags, []string{"solution", "all_classes"})
	var columns []string
	for i, column := range row.Columns {
		isKnown := func(name string) bool {
			outer, _, _ := strings.Cut(name, ".")
			return table.Name(name) == column || table.Name(outer) == column
		}
		if len(row.Cells[i].Text) > max(longestLabel, len(it.Text())) && !slices.ContainsFunc(known, isKnown) {
			columns = append(columns, column)
		}
	}
	return columns
}

func (s Spec) open(env Env) (*os.File, error) {
	if s.File == "" {
		return openGSM8K()
	}
	path, open := s.File, os.Open
	if !filepath.IsAbs(path) {
		path = filepath.Join(env.Dir, path)
	}
	if env.Open != nil {
		open = env.Open
	}
	file, err := open(path)
	if err != nil {
		return nil, experiment.Invalidf("%v; file is relative to the study's folder", err)
	}
	return file, nil
}

func openGSM8K() (*os.File, error) {
	path, err := dataset.GSM8K().Path()
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, experiment.Invalidf("GSM8K is not on this machine; run kvlab data gsm8k, or add file: PATH")
	}
	return file, err
}

func (r *fileReader) item(row table.Row) (Item, error) {
	if r.format == nil {
		r.format = r.chooseFormat(row)
	}
	rec := &record{Spec: r.Spec, format: r.format, row: row}
	it := rec.item()
	err := rec.err
	if cell, ok := rec.find("context"); ok && cell.Empty() {
		r.contextless = append(r.contextless, row.Line)
	}
	if err == nil {
		err = cmp.Or(it.Input.Validate(), r.checkAnswers(it, row.Line))
	}
	if err == nil {
		err = r.identify(&it, row.Line)
	}
	if err == nil && r.Truncate > 0 {
		err = r.truncate(&it)
	}
	if err != nil {
		return Item{}, row.Errorf("%v", err)
	}
	return it, nil
}

// checkAnswers keeps quality and agreement from being mixed in one task.
func (r *fileReader) checkAnswers(it Item, line int) error {
	if r.Scorer.Agreement() {
		return nil
	}
	has := len(it.References) > 0
	if r.answered == 0 {
		r.answered = map[bool]int{true: line, false: -line}[has]
	}
	switch {
	case !has && (r.answered > 0 || !it.Scorer.Agreement()):
		return experiment.Invalidf("the row has no answer; fill it in, name its column with columns: {answer: NAME}, or set scorer: agreement")
	case has && r.answered < 0 && r.Scorer == "":
		return experiment.Invalidf("the row has an answer, and line %d has none; give all rows one, or set scorer: agreement", -r.answered)
	}
	for _, references := range it.References {
		for _, reference := range references {
			if err := it.Scorer.CheckReference(reference); err != nil {
				return err
			}
		}
	}
	return nil
}

// identify names an item without an id by its input, so that its id survives sorting,
// and refuses a repeat of either: a repeat would count as evidence twice.
func (r *fileReader) identify(it *Item, line int) error {
	input := it.Input
	input.MaxTokens = 0
	content := digest(input)
	it.ID = cmp.Or(it.ID, content[:12])
	key := func(text string) [16]byte { sum := sha256.Sum256([]byte(text)); return [16]byte(sum[:16]) }
	if first, ok := r.lines[key("input "+content)]; ok {
		return experiment.Invalidf("the row repeats the input of line %d; remove one, or set bad_rows: skip", first)
	}
	if first, ok := r.lines[key("id "+it.ID)]; ok {
		return experiment.Invalidf("id %.60q is that of line %d too; give each item its own", it.ID, first)
	}
	r.lines[key("input "+content)], r.lines[key("id "+it.ID)] = line, line
	return nil
}

// truncate keeps equal halves from both ends, as LongBench does.
func (r *fileReader) truncate(it *Item) error {
	text := &it.Input.Context
	if *text == "" {
		text = &it.Input.Prompt
	}
	if *text == "" || r.env.Count == nil {
		return experiment.Invalidf("truncate cuts a prompt or a context by the model's tokens, and cannot cut a chat; remove it")
	}
	whole, before := *text, r.env.Count(*text)
	for half, tokens := len(whole)/2, before; tokens > r.Truncate; tokens = r.env.Count(*text) {
		half = min(half-1, int(float64(half)*float64(r.Truncate)/float64(tokens)))
		if half < 1 {
			return experiment.Invalidf("truncate %d leaves nothing of the text; raise it", r.Truncate)
		}
		*text = strings.ToValidUTF8(whole[:half], "") + strings.ToValidUTF8(whole[len(whole)-half:], "")
		it.tag(TagCut, strconv.Itoa(before))
	}
	return nil
}
