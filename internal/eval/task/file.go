package task

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"regexp"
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
	env    Env
	file   *os.File
	name   string
	format format
	// inputs counts the rows that had each input, and ids has the first row with each id.
	inputs map[shortHash]int
	ids    map[shortHash]firstUse
	// firstLine is that of the first sound row, and answered whether that row has an answer.
	firstLine int
	answered  bool
	// remarks are the things to say of several rows, once the file has been read.
	remarks []remark
}

type shortHash [16]byte

func hashOf(text string) shortHash {
	sum := sha256.Sum256([]byte(text))
	return shortHash(sum[:16])
}

type firstUse struct {
	line  int
	input shortHash
}

// remark counts the rows of which one thing is true.
type remark struct {
	text            string
	rows, firstLine int
}

func (r *fileReader) remark(line int, text string) {
	i := slices.IndexFunc(r.remarks, func(other remark) bool { return other.text == text })
	if i < 0 {
		r.remarks = append(r.remarks, remark{text, 1, line})
	} else {
		r.remarks[i].rows++
	}
}

func (r *fileReader) note(text string) {
	if r.env.Note != nil {
		r.env.Note(r.name + ": " + text)
	}
}

func (s Spec) readFile(env Env, emit func(Item) bool) error {
	file, err := s.open(env)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it was only read
	r := fileReader{Spec: s, env: env, file: file, name: cmp.Or(s.File, file.Name()), inputs: map[shortHash]int{}, ids: map[shortHash]firstUse{}}
	if info, err := file.Stat(); err == nil && !info.Mode().IsRegular() {
		return experiment.Invalidf("%s is a folder or a pipe; give a file, which can be read more than once", r.name)
	}
	var faults table.Faults
	count := 0
	for it, err := range r.items() {
		_, final := errors.AsType[endsFile](err)
		switch {
		case err != nil && !final && word(s.BadRows) == "skip":
			r.note("skipped " + err.Error())
			continue
		case err != nil:
			faults.Add(err)
		case !emit(it):
			return nil
		}
		count++
		if count == s.Items {
			break
		}
	}
	for _, m := range r.remarks {
		r.note(fmt.Sprintf("%s: %d, the first on line %d", m.text, m.rows, m.firstLine))
	}
	switch {
	case count == 0:
		faults.Add(experiment.Invalidf("there are no items; add rows below the header"))
	case count < s.Items:
		r.note(fmt.Sprintf("it has %d items, fewer than the %d asked for", count, s.Items))
	}
	if err := faults.Err(); err != nil {
		return fmt.Errorf("%s: %w", r.name, err)
	}
	return nil
}

// endsFile marks a fault after which nothing more can be read, so that it cannot be skipped.
type endsFile struct{ error }

// rowFault marks those of table.Read's errors that are not about one row.
func rowFault(row table.Row, err error) error {
	if row.Line == 0 {
		return endsFile{err}
	}
	return err
}

// items streams the items, and in their place the faults of bad rows.
func (r *fileReader) items() iter.Seq2[Item, error] {
	if r.kind() == kindPerplexity {
		return r.passages
	}
	return func(yield func(Item, error) bool) {
		sample := r.sample()
		all := r.rows(r.note)
		if len(sample) > 0 && r.isMessage(sample[0]) {
			all = r.joinMessages(r.rows(nil), all)
		}
		r.format = r.chooseFormat(sample)
		for row, err := range all {
			var it Item
			if err == nil {
				it, err = r.item(r.openRequest(row))
			} else {
				err = rowFault(row, err)
			}
			if !yield(it, err) {
				return
			}
		}
	}
}

// rows reads the file from its start.
func (r *fileReader) rows(note func(string)) rows {
	return func(yield func(table.Row, error) bool) {
		if _, err := r.file.Seek(0, io.SeekStart); err != nil {
			yield(table.Row{}, err)
			return
		}
		advice := "say what each column is, as in columns: {question: NAME, answer: NAME}"
		table.Read(r.file, table.Options{Expect: r.expectedColumns(), Note: note, Advice: advice})(yield)
	}
}

// sample is the first rows, by which the file's format is known.
func (r *fileReader) sample() []table.Row {
	const mostRows, mostBytes = 200, 1 << 20
	var sample []table.Row
	size := 0
	for row, err := range r.rows(nil) {
		if err != nil {
			continue
		}
		sample = append(sample, row)
		for _, cell := range row.Cells {
			size += len(cell.Text)
		}
		if len(sample) == mostRows || size > mostBytes {
			break
		}
	}
	return sample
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
	rec := r.newRecord(row)
	it := rec.item(r.format)
	err := rec.err
	if err == nil {
		err = it.Input.Validate()
	}
	mayLackAnswer := it.Scorer.Agreement() || it.Scorer.External()
	if err == nil && r.firstLine == 0 && (len(it.References) > 0 || mayLackAnswer) {
		r.firstLine, r.answered = row.Line, len(it.References) > 0
		r.noteFirstRow(rec, it)
	}
	if err == nil {
		err = r.checkAnswers(it)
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
	if cell, ok := rec.find("context"); ok && cell.Empty() {
		r.remark(row.Line, "rows with an empty context run as plain prompts")
	}
	if word(r.Question) == "hidden" && !hideQuestion(&it.Input) {
		r.remark(row.Line, "rows whose question cannot be hidden, as they have no context and do not end in a user's message after others, run with it seen")
	}
	return it, nil
}

// labelLine opens a line of a worked example, as "Q:" or "Answer:" does.
var labelLine = regexp.MustCompile(`\n\pL+: ?$`)

// noteFirstRow speaks of what the task may have overlooked. A study that leaves out
// its context or its answers still runs, and would show that nothing is lost.
func (r *fileReader) noteFirstRow(rec *record, it Item) {
	const longestLabel = 100
	var unused []string
	for i, column := range rec.row.Columns {
		if column == "" || rec.used[column] || slices.Contains(requestColumns, column) && rec.row.Cells[i].JSON {
			continue
		}
		unused = append(unused, column)
		if r.answered && len(rec.row.Cells[i].Text) > max(longestLabel, len(it.Text())) && !slices.Contains(r.expectedColumns(), column) {
			r.note(fmt.Sprintf("the column %.60q is not used, and holds more text than the input; if it is a context or an answer, name it under columns", column))
		}
	}
	if !r.answered && len(unused) > 0 {
		r.note(fmt.Sprintf("no answer was found, and these columns are not used: %.400s; if one is an answer or a context, name it under columns",
			strings.Join(unused, ", ")))
	}
	text := it.Text()
	label := strings.TrimRight(labelLine.FindString(text), " ")
	if label != "" && strings.Count(text, label) > 1 && len(r.Stop) == 0 && r.kind() == "" && it.Tags["dataset"] == "" {
		r.note(`the prompt has worked examples, so the model may go on to invent another and be scored on that; end its reply with a stop such as ["\n\nQ:"]`)
	}
}

// checkAnswers keeps quality and agreement from being mixed in one task.
func (r *fileReader) checkAnswers(it Item) error {
	has := len(it.References) > 0
	switch {
	case r.Scorer.Agreement() || r.Scorer.External():
		return nil
	case !has && (r.answered || !it.Scorer.Agreement()):
		return experiment.Invalidf("the row has no answer; fill it in, name its column with columns: {answer: NAME}, or set scorer: agreement")
	case has && !r.answered && r.Scorer == "":
		return experiment.Invalidf("the row has an answer, and line %d has none; give all rows one, or set scorer: agreement", r.firstLine)
	}
	for _, reference := range slices.Concat(it.References...) {
		if err := it.Scorer.CheckReference(reference); err != nil {
			return err
		}
	}
	return nil
}

// identify names an item without an id by its input, so that its id survives sorting.
// A row that repeats both an id and its input gets a number after the id.
func (r *fileReader) identify(it *Item, line int) error {
	content := inputDigest(it.Input)
	it.ID = cmp.Or(it.ID, content[:12])
	input := hashOf(content)
	first, taken := r.ids[hashOf(it.ID)]
	if taken && first.input != input {
		return experiment.Invalidf(`id %.60q is that of line %d too; give each item its own, or if it names a conversation, set columns: {group: NAME, id: ""}`,
			it.ID, first.line)
	}
	r.inputs[input]++
	if taken {
		it.ID += "#" + strconv.Itoa(r.inputs[input])
	}
	r.ids[hashOf(it.ID)] = firstUse{line, input}
	if r.inputs[input] > 1 {
		r.remark(line, "rows that repeat the input of another are read, but add no evidence")
	}
	return nil
}

func inputDigest(input experiment.Spec) string {
	input.MaxTokens = 0
	return digest(input)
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
