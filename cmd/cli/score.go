package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/score"
	"kvlab/internal/eval/table"
)

func init() { subcommands = append(subcommands, newScoreCommand) }

// allowedScorers are the programs and judges that a notebook or a client may name.
// A notebook may have been saved by anyone who can reach a server.
type allowedScorers []string

func (a *allowedScorers) addFlag(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar((*[]string)(a), "allow-scorer", nil, "let studies name exactly this command:PROGRAM or judge:MODEL@URL; may be repeated")
}

func (a *allowedScorers) allow(scorer string) error {
	if slices.Contains(*a, strings.TrimSpace(scorer)) {
		return nil
	}
	return experiment.Invalidf("the scorer %.200q runs a program or calls another service; if you trust it, give it letter for letter to --allow-scorer", scorer)
}

type scoreFlags struct {
	scorer   string
	settings score.Settings
	asJSON   bool
	// outside is the scorer of --scorer, if that is a program or a judge.
	outside *score.Outside
}

// scoreLine is what kvlab score prints for one line of its input.
type scoreLine struct {
	// Score is nil if the line has an Error.
	Score *float64 `json:"score"`
	Read  string   `json:"read"`
	Note  string   `json:"note,omitempty"`
	Error string   `json:"error,omitempty"`
}

func newScoreCommand() *cobra.Command {
	var f scoreFlags
	cmd := &cobra.Command{
		Use:   "score",
		Short: "Try a scorer on replies, and show what it read in each",
		Long: `Reads lines of {"scorer", "reply", "answer"} on standard input, or CSV with those columns,
and prints each reply's score and the part of it that was judged.

answer may be a list. For agreement it is the full cache's reply, and prompt is the
text that both replies draw on. cut_off: true says that the token limit ended the
reply, and classes lists the labels of longbench_class.

Scorers: ` + strings.Join(score.Names(), ", ") + `,
regex:PATTERN, and by --scorer alone command:PROGRAM and judge:MODEL@URL.`,
		Example: `  echo '{"scorer": "number", "reply": "It costs $1,200.", "answer": "1200"}' | kvlab score
  kvlab score --scorer 'command:python3 grade.py' --json < replies.jsonl`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.scorer, "scorer", "", "the scorer of the lines that name none")
	flags.StringVar(&f.settings.Rubric, "rubric", "", "what a judge model is told a good reply is")
	flags.DurationVar(&f.settings.Timeout, "timeout", score.DefaultTimeout, "how long a program or a judge has for one reply")
	flags.BoolVar(&f.asJSON, "json", false, `print {"score", "read"} for each line`)
	return cmd
}

// run prints a line for each that it reads, a bad one too, so that the two stay in step.
func (f *scoreFlags) run(cmd *cobra.Command) error {
	if err := f.openScorer(); err != nil {
		return err
	}
	var faults table.Faults
	scorerFailed := false
	options := table.Options{
		Expect: []string{"scorer", "reply", "answer", "answers", "classes"},
		Note:   func(text string) { fmt.Fprintln(cmd.ErrOrStderr(), printable(text)) },
	}
	for row, err := range table.Read(cmd.InOrStdin(), options) {
		var line scoreLine
		if err == nil {
			line, err = f.scoreRow(cmd.Context(), row)
			scorerFailed = scorerFailed || err != nil && !experiment.IsInvalid(err)
			if err != nil {
				err = row.Errorf("%v", err)
			}
		}
		if err != nil {
			faults.Add(err)
			line.Error = err.Error()
		}
		if row.Line == 0 {
			break
		}
		if err := cmp.Or(cmd.Context().Err(), f.print(cmd.OutOrStdout(), line)); err != nil {
			return err
		}
	}
	if scorerFailed {
		return errors.New(faults.Err().Error()) // a failure, and not bad input
	}
	return faults.Err()
}

func (f *scoreFlags) openScorer() (err error) {
	switch spec := score.Spec(f.scorer); {
	case f.settings.Rubric != "" && !spec.IsJudge():
		return experiment.Invalidf("--rubric is for a judge; remove it, or add --scorer judge:MODEL@URL")
	case f.settings.Timeout <= 0 || f.settings.Timeout > score.MaxTimeout:
		return experiment.Invalidf("--timeout is %s; give a time up to %s", f.settings.Timeout, score.MaxTimeout)
	case spec.External():
		f.outside, err = spec.Open(f.settings)
	case spec != "":
		err = spec.Check()
	}
	return err
}

func (f *scoreFlags) scoreRow(ctx context.Context, row table.Row) (scoreLine, error) {
	text := func(column string) string {
		cell, _ := row.Get(column)
		return cell.Text
	}
	if _, ok := row.Get("reply"); !ok {
		return scoreLine{}, experiment.Invalidf(`the line has no reply; write it as {"scorer": ..., "reply": ..., "answer": ...}`)
	}
	spec := score.Spec(cmp.Or(strings.TrimSpace(text("scorer")), f.scorer))
	cutOff, _ := table.Cell{Text: text("cut_off")}.Share()
	reply := score.Reply{Text: text("reply"), CutOff: cutOff == 1}
	target := score.Target{
		References: append(cellTexts(row, "answer"), cellTexts(row, "answers")...), Classes: cellTexts(row, "classes"),
		Context: cmp.Or(text("prompt"), text("context")), Baseline: score.Reply{Text: cmp.Or(text("baseline"), text("answer"))},
	}
	switch {
	case spec == "":
		return scoreLine{}, experiment.Invalidf("the line names no scorer; add one, or give --scorer")
	case spec.External() && string(spec) != f.scorer:
		// The lines may come from anywhere, and must not choose what is run.
		return scoreLine{}, experiment.Invalidf("the scorer %.200q runs a program or calls another service; to allow that, give it with --scorer", spec)
	case spec.External():
		outcomes, err := f.outside.Score(ctx, []score.Case{{
			ID: cmp.Or(text("id"), strconv.Itoa(row.Line)), Prompt: target.Context, Reply: reply.Visible(), CutOff: reply.CutOff,
			Baseline: text("baseline"), Answers: target.References,
		}})
		if err != nil {
			return scoreLine{}, err
		}
		return scoreLine{Score: &outcomes[0].Score, Read: outcomes[0].Answer}, nil
	}
	return scoreBuiltIn(spec, reply, target)
}

func scoreBuiltIn(spec score.Spec, reply score.Reply, target score.Target) (scoreLine, error) {
	if spec.Agreement() && target.Baseline.Text == "" {
		return scoreLine{}, experiment.Invalidf("scorer %s compares with the full cache's reply; give that as answer", spec)
	}
	for _, reference := range target.References {
		if err := spec.CheckReference(reference); err != nil {
			return scoreLine{}, err
		}
	}
	outcome, err := spec.Score(reply, target)
	if err != nil {
		return scoreLine{}, err
	}
	line := scoreLine{Score: &outcome.Score, Read: outcome.Answer}
	if outcome.Breakdown != "" {
		line.Note = "the reply " + outcome.Breakdown
	} else if spec.NothingToAgree(target) {
		line.Note = "the full cache's reply holds nothing to agree on"
	}
	return line, nil
}

// cellTexts is the items of a column's list, or its one text.
func cellTexts(row table.Row, column string) (texts []string) {
	cell, _ := row.Get(column)
	items, isList := cell.List()
	if !isList || !cell.JSON {
		items = []table.Cell{cell}
	}
	for _, item := range items {
		if !item.Empty() {
			texts = append(texts, item.Text)
		}
	}
	return texts
}

func (f *scoreFlags) print(w io.Writer, line scoreLine) error {
	if f.asJSON {
		return json.NewEncoder(w).Encode(line)
	}
	text := "error"
	if line.Score != nil {
		text = fmt.Sprintf("%-5.3g read %.200q", *line.Score, line.Read)
	}
	if line.Note != "" {
		text += " (" + line.Note + ")"
	}
	_, err := fmt.Fprintln(w, text)
	return err
}
