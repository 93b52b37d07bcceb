package cli

import (
	"encoding/json"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
)

func init() { subcommands = append(subcommands, newReportCommand) }

var tableWriters = map[string]func(io.Writer, []report.Section) error{
	"markdown": report.WriteMarkdown, "latex": report.WriteLaTeX, "text": report.WriteTables,
}

func newReportCommand() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "report STUDY...",
		Short: "Print a study's tables as Markdown or LaTeX, or join several models' into one",
		Long: `Report prints the tables of a finished study, for a paper. Each STUDY is a folder of
results or its report.json. Several are joined into one table, with a row for each
model and arm. The LaTeX is for \input, needs no package, and fits the class article.`,
		Example: `  kvlab report mild.out > tables.md
  kvlab report small.out large.out --format latex > models.tex`,
		RunE: func(cmd *cobra.Command, args []string) error {
			write := tableWriters[strings.ToLower(format)]
			switch {
			case len(args) == 0:
				return experiment.Invalidf("give the folder of a study's results, as in: kvlab report mild.out")
			case write == nil:
				return experiment.Unknown("format", format, slices.Sorted(maps.Keys(tableWriters)))
			}
			sections, err := reportSections(args)
			if err != nil {
				return err
			}
			return write(cmd.OutOrStdout(), sections)
		},
	}
	cmd.Flags().StringVar(&format, "format", "markdown", "markdown, latex or text")
	return cmd
}

func reportSections(paths []string) ([]report.Section, error) {
	var reports []*report.Report
	for _, path := range paths {
		r, err := readReport(path)
		if err != nil {
			return nil, err
		}
		reports = append(reports, r)
	}
	if len(reports) == 1 {
		return reports[0].Sections(), nil
	}
	return []report.Section{report.Join(reports)}, nil
}

func readReport(path string) (*report.Report, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "report.json")
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, experiment.Invalidf("%v; give the folder of a study that has ended, or its report.json", err)
	}
	var r report.Report
	err = json.Unmarshal(data, &r)
	switch {
	case r.Version > report.Version:
		return nil, experiment.Invalidf("%s has version %d, and this kvlab reads version %d; update kvlab", path, r.Version, report.Version)
	case err != nil || !isWhole(&r):
		return nil, experiment.Invalidf("%s is no whole report of a study; give a report.json as kvlab study wrote it", path)
	}
	return &r, nil
}

// isWhole checks the parts of a report on which its tables rely.
func isWhole(r *report.Report) bool {
	if len(r.Arms) == 0 || slices.ContainsFunc(r.Arms[1:], func(a report.Arm) bool { return a.Difference == nil || a.Rung != nil && r.Calibration == nil }) {
		return false
	}
	return !slices.ContainsFunc(r.Tasks, func(t report.TaskReport) bool {
		return len(t.Arms) != len(r.Arms) || slices.ContainsFunc(t.Loss, func(b report.LossBand) bool { return len(b.Loss) != len(r.Arms) })
	})
}
