package table

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"kvlab/engine/experiment"
)

// Row is one record of a file.
type Row struct {
	// Line is where the row begins, from 1. In Parquet it is the row's number.
	Line int
	// Columns are in the form that Name gives. Rows may share the slice.
	Columns []string
	Cells   []Cell
	// Semicolons says that the file is of a kind whose numbers may have decimal commas.
	Semicolons bool
}

// Add gives the row another column, unless it has that one.
func (r *Row) Add(column string, cell Cell) {
	if !slices.Contains(r.Columns, column) {
		r.Columns, r.Cells = append(r.Columns, column), append(r.Cells, cell)
	}
}

// Cell is one value. Null and a missing value are empty text.
type Cell struct {
	Text string
	// JSON says that Text is a list or an object, in JSON.
	JSON bool
}

// Name is the form in which columns are compared: lower case, with _ between words.
func Name(column string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(column), func(r rune) bool {
		return unicode.IsSpace(r) || r == '-' || unicode.Is(unicode.Cf, r)
	}), "_")
}

// Get returns the cell of a column, given as Name gives it, and whether the row has
// that column. "doc.question" also reaches into an object.
func (r Row) Get(column string) (Cell, bool) {
	if i := slices.Index(r.Columns, column); i >= 0 {
		return r.Cells[i], true
	}
	if outer, inner, nested := strings.Cut(column, "."); nested {
		if cell, ok := r.Get(outer); ok {
			return cell.Field(inner)
		}
	}
	return Cell{}, false
}

// Field returns a value of a cell that holds an object, and whether it has that key.
func (c Cell) Field(key string) (Cell, bool) {
	object, _ := c.Object()
	return object.Get(key)
}

// Object returns the keys and values of a cell that holds an object.
func (c Cell) Object() (Row, bool) {
	object, err := new(objectParser).parse(c.Text)
	if err != nil {
		return Row{}, false
	}
	return object, true
}

// Errorf returns an InputError at the row's line.
func (r Row) Errorf(format string, args ...any) error {
	return &experiment.InputError{Line: r.Line, Message: fmt.Sprintf(format, args...)}
}

func (r Row) empty() bool {
	return !slices.ContainsFunc(r.Cells, func(c Cell) bool { return !c.Empty() })
}

// Empty reports whether the cell holds white space at most.
func (c Cell) Empty() bool { return strings.TrimSpace(c.Text) == "" }

// Key is the cell as an id or an index. Tools that take a column of them for floats
// write 7 as 7.0, which must stay the same item.
func (c Cell) Key() string {
	text := strings.TrimSpace(c.Text)
	if whole, ok := strings.CutSuffix(text, ".0"); ok && whole != "" && strings.Trim(whole, "0123456789") == "" {
		return whole
	}
	return text
}

// Share reads a number that is meant to lie near 0 to 1, so that a comma can only be
// a decimal one: 0.5, "0,5", 50%, true or false. It does not check the range.
func (c Cell) Share() (float64, bool) {
	text := strings.ToLower(strings.Trim(strings.TrimSpace(c.Text), "'"))
	switch text {
	case "true":
		return 1, true
	case "false":
		return 0, true
	}
	text, percent := strings.CutSuffix(strings.Replace(strings.Replace(text, ",", ".", 1), "−", "-", 1), "%")
	text = strings.TrimSpace(text)
	if percent {
		text += "e-2" // dividing would make 33.3% differ from 0.333
	}
	v, err := strconv.ParseFloat(text, 64)
	return v, err == nil && !math.IsNaN(v) && !math.IsInf(v, 0) && !strings.ContainsAny(text, "x_")
}

func checkColumns(columns []string) error {
	if len(columns) > MaxColumns {
		return experiment.Invalidf("the row has more than the limit of %d columns; keep those that are needed", MaxColumns)
	}
	sorted := slices.Sorted(slices.Values(columns))
	for i := 1; i < len(sorted); i++ {
		if sorted[i] != "" && sorted[i] == sorted[i-1] {
			return experiment.Invalidf("column %.60q is there twice; rename or remove one", sorted[i])
		}
	}
	return nil
}

// maxListed is how many faults a message lists. It counts the rest.
const maxListed = 100

// Faults gathers the faults of a file, so that all can be mended at once.
type Faults struct {
	listed []string
	count  int
}

// Add records a fault.
func (f *Faults) Add(err error) {
	f.count++
	if f.count <= maxListed {
		f.listed = append(f.listed, err.Error())
	}
}

// AddUnlisted counts further faults once the list is Full.
func (f *Faults) AddUnlisted(n int) { f.count += n }

// Full reports whether further faults are only counted.
func (f *Faults) Full() bool { return f.count >= maxListed }

// Err is nil without faults, and else an InputError that lists them.
func (f *Faults) Err() error {
	switch f.count {
	case 0:
		return nil
	case 1:
		return experiment.Invalidf("%s", f.listed[0])
	}
	message := fmt.Sprintf("%d faults:\n  %s", f.count, strings.Join(f.listed, "\n  "))
	if more := f.count - len(f.listed); more > 0 {
		message += fmt.Sprintf("\n  and %d more", more)
	}
	return experiment.Invalidf("%s", message)
}

var errNotObject = errors.New(`the row is no JSON object; write each row as {"column": value, ...}`)
