package report

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/rivo/uniseg"

	"kvlab/engine/study/internal/words"
)

// textRegressions is how many a terminal shows; the page and the JSON have all.
const textRegressions = 5

// WriteText writes the report for a terminal.
func (r *Report) WriteText(out io.Writer) error {
	w := textWriter{bufio.NewWriter(out)}
	w.paragraph("", r.Name)
	for _, fact := range r.Facts() {
		w.paragraph("", fact)
	}
	for _, s := range r.Sections() {
		w.section(s)
		if s.Task != nil && s.Task.Heat != nil {
			w.section(heatSection(*s.Task))
		}
	}
	if n := min(len(r.Regressions), textRegressions); n > 0 {
		w.heading("Regressions")
		for i, g := range r.Regressions[:n] {
			w.paragraph("", fmt.Sprintf("%d. %s under %s: %.2f, down from %.2f", i+1, g.Item, g.Arm, g.Score, g.FullScore))
			w.line("   full: " + words.Shorten(words.OneLine(g.FullOutput), words.Width-9))
			w.line("   arm:  " + words.Shorten(words.OneLine(g.Output), words.Width-9))
		}
	}
	if len(r.Warnings) > 0 {
		w.heading("Warnings")
		for _, warning := range r.Warnings {
			w.paragraph("- ", warning.Text)
		}
	}
	w.line("")
	w.paragraph("", "Verdict: "+r.Verdict.Text)
	if r.Next != nil {
		w.line("")
		w.line(r.Next.String())
	}
	return w.Flush()
}

// String lays it out for a terminal, with each command whole on a line of its own.
func (n *Next) String() string {
	text := "To serve it:\n  " + words.OneLine(n.Serve) + "\nThe nearest settings elsewhere:\n"
	for _, near := range n.Elsewhere {
		text += fmt.Sprintf("  %-11s%s\n", near.Tool, cmp.Or(words.OneLine(near.Setting), "none"))
		if near.Note != "" {
			text += words.Wrap(strings.Repeat(" ", 13), near.Note)
		}
	}
	return strings.TrimSuffix(text+words.Wrap("", n.Caveat), "\n")
}

// WriteTables writes tables for a terminal.
func WriteTables(out io.Writer, sections []Section) error {
	w := textWriter{bufio.NewWriter(out)}
	for _, s := range sections {
		w.section(s)
	}
	return w.Flush()
}

func heatSection(t TaskReport) Section {
	s := Section{Title: "Score on " + t.Name + " by length and the needle's depth", Columns: columns("<Arm", "Length")}
	for band := range DepthBands {
		s.Columns = append(s.Columns, Column{Name: depthLabel(band)})
	}
	lengths, grid := t.heatGrid()
	for i, a := range t.Arms {
		for j, length := range lengths {
			cells := []string{a.Label, strconv.Itoa(length)}
			for _, cell := range grid[j] {
				text := ""
				if cell != nil {
					text = fmt.Sprintf("%.0f%%", 100*cell.Scores[i])
				}
				cells = append(cells, text)
			}
			s.row(i, cells...)
		}
	}
	return s
}

// textWriter leaves errors to Flush, which bufio gives the first of.
type textWriter struct{ *bufio.Writer }

func (w textWriter) line(text string) { _, _ = w.WriteString(strings.TrimRight(text, " ") + "\n") }

func (w textWriter) heading(title string) {
	w.line("")
	w.line(words.OneLine(title))
	w.line(strings.Repeat("─", min(uniseg.StringWidth(title), words.Width)))
}

func (w textWriter) paragraph(bullet, text string) { _, _ = w.WriteString(words.Wrap(bullet, text)) }

func (w textWriter) section(s Section) {
	w.heading(s.Title)
	rows, widths := append([]Row{{}}, s.Rows...), make([]int, len(s.Columns))
	for _, c := range s.Columns {
		rows[0].Cells = append(rows[0].Cells, c.Name)
	}
	for _, r := range rows {
		for i, cell := range r.Cells {
			widths[i] = max(widths[i], uniseg.StringWidth(words.OneLine(cell)))
		}
	}
	for _, r := range rows {
		cells := make([]string, len(r.Cells))
		for i, cell := range r.Cells {
			cell = words.OneLine(cell)
			pad := strings.Repeat(" ", widths[i]-uniseg.StringWidth(cell))
			if s.Columns[i].Words {
				cells[i] = cell + pad
			} else {
				cells[i] = pad + cell
			}
		}
		w.line(strings.Join(cells, "  "))
	}
	for _, note := range s.Notes {
		w.paragraph("", note)
	}
}
