// Package sheet writes a figure's data as CSV, and a table as LaTeX and as SVG.
package sheet

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"kvlab/engine/study/report"
	"kvlab/wasm/internal/flow"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/paper"
	"kvlab/wasm/internal/ui"
)

// Table is rows of cells under a header.
type Table struct {
	Header []string
	Rows   [][]Cell
	// Short gives shorter names for some of the header, for a narrow page.
	Short map[string]string
}

// Cell is text, or a number with the text that shows it to people.
type Cell struct {
	Text    string
	Value   float64
	Numeric bool
	// Right aligns text that stands for a number, such as an interval.
	Right bool
	// Tint, if not nil, is the background in an SVG.
	Tint *look.Colour
}

// Text returns a cell of text.
func Text(s string) Cell { return Cell{Text: s} }

// Exact returns a cell of text that must be recovered exactly, such as a token. As a
// JSON string it keeps its white space, and no spreadsheet takes it for a formula.
func Exact(s string) Cell {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s) // a string always encodes
	return Text(strings.TrimSuffix(quoted.String(), "\n"))
}

// Number returns a numeric cell. NaN stands for no value.
func Number(v float64, format func(float64) string) Cell {
	if math.IsNaN(v) {
		return Cell{Text: look.None, Value: v, Numeric: true}
	}
	return Cell{Text: format(v), Value: v, Numeric: true}
}

// Datum returns a numeric cell that is only meant for CSV.
func Datum[N int | int64 | float32 | float64](v N) Cell {
	return Cell{Value: float64(v), Numeric: true}
}

// Add appends a row.
func (t *Table) Add(cells ...Cell) { t.Rows = append(t.Rows, cells) }

// WithColumn returns the table with one more column, which has the same text in every row.
func (t *Table) WithColumn(name, value string) *Table {
	wider := &Table{Header: append(slices.Clip(t.Header), name)}
	for _, row := range t.Rows {
		wider.Add(append(slices.Clip(row), Text(value))...)
	}
	return wider
}

// Numeric reports whether a column holds numbers, and so is aligned right.
func (t *Table) Numeric(column int) bool {
	return len(t.Rows) > 0 && (t.Rows[0][column].Numeric || t.Rows[0][column].Right)
}

// CSV writes numbers in full, and text so that no spreadsheet runs it as a formula.
func (t *Table) CSV() []byte {
	var out bytes.Buffer
	w := csv.NewWriter(&out)
	for _, row := range append([][]Cell{t.headerCells()}, t.Rows...) {
		fields := make([]string, len(row))
		for i, c := range row {
			fields[i] = c.field()
		}
		_ = w.Write(fields) // a buffer takes all
	}
	w.Flush()
	return out.Bytes()
}

func (t *Table) headerCells() []Cell {
	cells := make([]Cell, len(t.Header))
	for i, name := range t.Header {
		cells[i] = Text(name)
	}
	return cells
}

func (c Cell) field() string {
	switch {
	case !c.Numeric && strings.IndexAny(strings.TrimLeft(c.Text, " \n"), "=+-@\t\r") == 0:
		return "'" + c.Text
	case !c.Numeric:
		return c.Text
	case math.IsNaN(c.Value):
		return ""
	case c.Value == math.Trunc(c.Value):
		return strconv.FormatFloat(c.Value, 'f', -1, 64)
	case c.Value == float64(float32(c.Value)):
		return strconv.FormatFloat(c.Value, 'g', -1, 32)
	}
	return strconv.FormatFloat(c.Value, 'g', -1, 64)
}

// LaTeX writes a float that fits the class article, and needs no package.
func (t *Table) LaTeX(title, note string) []byte {
	section := report.Section{Title: title, Notes: []string{note}}
	for i, name := range t.Header {
		section.Columns = append(section.Columns, report.Column{Name: cmp.Or(t.Short[name], name), Words: !t.Numeric(i)})
	}
	for _, row := range t.Rows {
		cells := make([]string, len(row))
		for i, c := range row {
			cells[i] = c.Text
		}
		section.Rows = append(section.Rows, report.Row{Cells: cells})
	}
	var out bytes.Buffer
	_ = report.WriteLaTeX(&out, []report.Section{section}) // a buffer takes all
	return out.Bytes()
}

// SVG draws the table with the three rules that journals use.
func (t *Table) SVG() string {
	const rowHeight, letter, gap = 22, 7, 16
	rows := append([][]Cell{t.headerCells()}, t.Rows...)
	var parts ui.Group
	x := 0
	for column := range t.Header {
		width := 0
		for _, row := range rows {
			width = max(width, letter*flow.Width(row[column].Text))
		}
		for i, row := range rows {
			if tint := row[column].Tint; tint != nil {
				parts = append(parts, paper.Rect(x-gap/2, i*rowHeight+1, width+gap-1, rowHeight-1, *tint))
			}
			y := i*rowHeight + 15
			if t.Numeric(column) {
				parts = append(parts, paper.Label(x+width, y, "end", row[column].Text))
			} else {
				parts = append(parts, paper.Label(x, y, "start", row[column].Text))
			}
		}
		x += width + gap
	}
	for _, row := range []int{0, 1, len(rows)} {
		parts = append(parts, paper.Rect(0, row*rowHeight, x-gap, 1, look.Light.Text))
	}
	return paper.SVG(x-gap, len(rows)*rowHeight+1, parts)
}
