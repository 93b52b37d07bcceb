package task

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/table"
)

// partColumns gives, for each part of an item, the columns that play it unless the
// task says otherwise.
var partColumns = map[string][]string{
	"id":       {"id", "_id", "item", "item_id", "question_id", "unique_id"},
	"group":    groupColumns(),
	"system":   {"system", "system_prompt", "instructions"},
	"prompt":   {"prompt"},
	"context":  {"context", "document", "passage"},
	"question": {"question", "instruction", "problem", "query", "input"},
	"choices":  {"choices", "options"},
	"messages": {"messages", "conversation", "conversations", "contents"},
	"turns":    {"turns"},
	"tools":    {"tools", "functions"},
	"prefix":   {"prefix", "answer_prefix"},
	"answer":   {"answer", "answers", "reference", "references", "expected", "target", "ideal"},
}

// groupColumns are the names of a conversation's id, also as conversationId and inside metadata.
func groupColumns() (columns []string) {
	for _, form := range []string{"%s_id", "%sid", "metadata.%s_id", "metadata.%sid"} {
		for _, name := range []string{"conversation", "session", "thread", "chat", "dialogue", "dialog", "conv"} {
			columns = append(columns, fmt.Sprintf(form, name))
		}
	}
	return append(columns, "conversation.id")
}

var placeholder = regexp.MustCompile(`\{\{\s*([^{}]+?)\s*\}\}`)

// expectedColumns are those by which a header is known.
func (s Spec) expectedColumns() []string {
	columns := slices.Concat(slices.Collect(maps.Values(partColumns))...)
	columns = slices.Concat(columns, roleColumns, requestColumns, []string{"solution", "all_classes"})
	if s.kind() == kindPerplexity {
		columns = append(columns, textColumns...)
	}
	columns = slices.AppendSeq(columns, maps.Values(s.Columns))
	for _, template := range s.Template {
		for _, m := range placeholder.FindAllStringSubmatch(template, -1) {
			outer, _, _ := strings.Cut(m[1], ".")
			columns = append(columns, m[1], outer)
		}
	}
	slices.Sort(columns)
	return slices.Compact(columns)
}

// record reads the parts of one row. It keeps its first fault.
type record struct {
	Spec
	row table.Row
	// used has the columns that were read.
	used map[string]bool
	err  error
}

func (s Spec) newRecord(row table.Row) *record {
	return &record{Spec: s, row: row, used: map[string]bool{}}
}

// get is the row's Get, and remembers the column.
func (r *record) get(column string) (table.Cell, bool) {
	cell, ok := r.row.Get(column)
	if ok {
		outer, _, _ := strings.Cut(column, ".")
		r.used[column], r.used[outer] = true, true
	}
	return cell, ok
}

func (r *record) failf(format string, args ...any) {
	r.err = cmp.Or(r.err, experiment.Invalidf(format, args...))
}

func lookup(parts map[string]string, part string) (string, bool) {
	for key, value := range parts {
		if word(key) == part {
			return value, true
		}
	}
	return "", false
}

// given reports whether the task itself says what plays a part.
func (s Spec) given(part string) bool {
	_, column := lookup(s.Columns, part)
	_, template := lookup(s.Template, part)
	return column || template
}

func (r *record) part(name string) table.Cell {
	cell, _ := r.find(name)
	return cell
}

// find takes the task's template for a part, else its column, else a usual column.
func (r *record) find(name string) (table.Cell, bool) {
	if template, ok := lookup(r.Template, name); ok {
		return table.Cell{Text: placeholder.ReplaceAllStringFunc(template, func(m string) string {
			return r.column(placeholder.FindStringSubmatch(m)[1]).Text
		})}, true
	}
	if column, named := lookup(r.Columns, name); named {
		if column == "" {
			return table.Cell{}, false
		}
		return r.column(column), true
	}
	for _, column := range partColumns[name] {
		if cell, ok := r.get(column); ok && !r.claimed(column) {
			return cell, true
		}
	}
	return table.Cell{}, false
}

// claimed reports a column that the task has given to some part.
func (r *record) claimed(column string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(r.Columns)), func(c string) bool { return table.Name(c) == column })
}

func (r *record) column(name string) table.Cell {
	cell, ok := r.get(table.Name(name))
	if !ok {
		r.failf("%v", experiment.Unknown("column", name, r.row.Columns))
	}
	return cell
}

// text is a part as text. A list, such as retrieved passages, is joined by blank lines.
func (r *record) text(part string) string {
	cell := r.part(part)
	if items, ok := cell.List(); ok && cell.JSON {
		return strings.Join(texts(items), "\n\n")
	}
	if cell.Empty() {
		return ""
	}
	return cell.Text
}

func texts(cells []table.Cell) []string {
	var all []string
	for _, cell := range cells {
		if !cell.Empty() {
			all = append(all, cell.Text)
		}
	}
	return all
}

// group passes over a usual column that is empty, as a log may fill only one of several.
func (r *record) group() table.Cell {
	if r.given("group") {
		return r.part("group")
	}
	for _, column := range partColumns["group"] {
		if cell, _ := r.get(column); !cell.Empty() && !r.claimed(column) {
			return cell
		}
	}
	return table.Cell{}
}

func (r *record) item(fill format) Item {
	// The clones keep an item from holding its whole row in memory.
	it := Item{ID: strings.Clone(r.part("id").Key()), Group: strings.Clone(r.group().Key())}
	fill(r, &it)
	it.Input.Stop = r.requestStop()
	if r.Raw != nil {
		it.Input.Raw = *r.Raw
	}
	it.Input.Prefix = cmp.Or(r.text("prefix"), it.Input.Prefix)
	it.Scorer = cmp.Or(r.Scorer, it.Scorer)
	for _, column := range r.Tags {
		it.tag(table.Name(column), strings.Clone(r.column(column).Text))
	}
	return it
}

// requestStop is the stop strings of a row that is a request to a model. In any other
// row, a column of that name may mean anything.
func (r *record) requestStop() []string {
	column, _ := firstOf(r.row, []string{"stop", "stop_sequences"})
	if _, isRequest := r.row.Get("model"); !isRequest || column == "" {
		return nil
	}
	cell, _ := r.get(column)
	items, isList := cell.List()
	if !isList {
		items = []table.Cell{cell}
	}
	var stops []string
	for _, item := range items {
		if item.Text != "" {
			stops = append(stops, item.Text)
		}
	}
	return stops
}

// answers reads one answer or a list of acceptable ones.
func (r *record) answers(cell table.Cell) []string {
	if squad, ok := cell.Field("text"); ok && cell.JSON {
		cell = squad
	}
	items, ok := cell.List()
	// In CSV, [1, 2] may well be the answer itself; a list of texts hardly is.
	if !ok || !cell.JSON && len(items) > 0 && !strings.ContainsAny(cell.Text, `"'`) {
		items = []table.Cell{cell}
	}
	all := texts(items)
	for i, answer := range all {
		all[i] = r.decimalPoint(answer)
	}
	return all
}

var (
	commaNumber = regexp.MustCompile(`^[-−]?(?:\d+|\d{1,3}(?:[.\x{a0}\x{202f} ]\d{3})+)(?:,\d+)?$`)
	eitherWay   = regexp.MustCompile(`^[-−]?[1-9]\d{0,2},\d{3}$`)
	ungrouped   = strings.NewReplacer(".", "", " ", "", "\u00a0", "", "\u202f", "", ",", ".")
)

// decimalPoint rewrites a number that has a decimal comma.
func (r *record) decimalPoint(answer string) string {
	switch stated := word(r.Decimal); {
	case stated == "point" || !commaNumber.MatchString(answer):
	case stated == "comma":
		return ungrouped.Replace(answer)
	case r.row.Semicolons && eitherWay.MatchString(answer):
		r.failf("the answer %s may have a decimal comma or a thousands separator; set decimal: comma or decimal: point", answer)
	case r.row.Semicolons && strings.Contains(answer, ","):
		return ungrouped.Replace(answer)
	}
	return answer
}

// options are the row's choices: a list, or a column for each, as A, B and C or option_a and option_b.
func (r *record) options(answers []string) []string {
	list := r.part("choices")
	cells, isList := list.List()
	switch {
	case !list.Empty() && !isList:
		r.failf(`choices must be a JSON list, such as ["red", "green"]`)
	case list.Empty() && len(r.Template) == 0 && !r.given("choices") && len(answers) > 0 && isLetter.MatchString(answers[0]):
		cells = r.letteredCells()
	}
	// An empty choice keeps its place, or the letters of those after it would move.
	for len(cells) > 0 && cells[len(cells)-1].Empty() {
		cells = cells[:len(cells)-1]
	}
	var options []string
	for _, cell := range cells {
		options = append(options, cell.Text)
	}
	return options
}

var isLetter = regexp.MustCompile(`^\(?[A-Ja-j][).]?$`)

// letteredCells are those of two or more columns that are named by the first letters.
func (r *record) letteredCells() []table.Cell {
	for _, prefix := range []string{"", "option_", "choice_", "option", "choice"} {
		var cells []table.Cell
		for letter := 'a'; letter <= 'j'; letter++ {
			column := prefix + string(letter)
			if !slices.Contains(r.row.Columns, column) || r.claimed(column) {
				break
			}
			cells = append(cells, r.column(column))
		}
		if len(cells) > 1 {
			return cells
		}
	}
	return nil
}

// choices letters the options below the question, and turns each answer into its letter.
func (r *record) choices(options, answers []string) (text string, letters []string) {
	if len(options) > 10 {
		r.failf("the row has %d choices; the limit is 10", len(options))
		return "", nil
	}
	for i, option := range options {
		text += fmt.Sprintf("\n(%c) %s", 'A'+i, option)
	}
	for _, answer := range answers {
		byText := slices.Index(options, answer)
		index, err := strconv.Atoi(table.Cell{Text: answer}.Key())
		isIndex := err == nil && index >= 0 && index < len(options)
		switch letter := strings.ToUpper(strings.Trim(answer, "().")); {
		case len(letter) == 1 && letter[0] >= 'A' && int(letter[0]-'A') < len(options):
			index = int(letter[0] - 'A')
		case isIndex && byText >= 0 && byText != index:
			r.failf("the answer %s may be a choice's text or its index; give its letter", answer)
		case byText >= 0:
			index = byText
		case !isIndex:
			r.failf("the answer %.40q is none of the choices; give a letter, a choice's text or an index from 0", answer)
		}
		letters = append(letters, string(rune('A'+index)))
	}
	return text, letters
}
