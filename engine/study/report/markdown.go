package report

import (
	"fmt"
	"io"
	"strings"

	"kvlab/engine/study/internal/words"
)

// WriteMarkdown writes tables in GitHub's Markdown, each under its title.
func WriteMarkdown(w io.Writer, sections []Section) error {
	var out strings.Builder
	for _, s := range sections {
		fmt.Fprintf(&out, "### %s\n\n", markdown(s.Title))
		var rules []string
		for _, c := range s.Columns {
			rules = append(rules, c.alignment(":---", "---:"))
		}
		for i, cells := range s.cells(markdown) {
			fmt.Fprintf(&out, "| %s |\n", strings.Join(cells, " | "))
			if i == 0 {
				fmt.Fprintf(&out, "|%s|\n", strings.Join(rules, "|"))
			}
		}
		if len(s.Notes) > 0 {
			fmt.Fprintf(&out, "\n%s\n", markdown(strings.Join(s.Notes, " ")))
		}
		out.WriteString("\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func (c Column) alignment(left, right string) string {
	if c.Words {
		return left
	}
	return right
}

// cells gives the head and then each row, in a format's own escapes.
func (s Section) cells(escape func(string) string) [][]string {
	rows := make([][]string, 1+len(s.Rows))
	for _, c := range s.Columns {
		rows[0] = append(rows[0], escape(c.Name))
	}
	for i, row := range s.Rows {
		for _, cell := range row.Cells {
			rows[1+i] = append(rows[1+i], escape(cell))
		}
	}
	return rows
}

var markdownSigns = strings.NewReplacer(
	`\`, `\\`, "|", `\|`, "*", `\*`, "_", `\_`, "`", "\\`", "[", `\[`, "]", `\]`, "<", `&lt;`, "&", `&amp;`, "~", `\~`, "$", `\$`, "#", `\#`,
)

func markdown(text string) string { return markdownSigns.Replace(words.OneLine(text)) }
