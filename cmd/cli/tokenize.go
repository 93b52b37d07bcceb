package cli

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"kvlab/engine"
	"kvlab/engine/experiment"
)

func init() { subcommands = append(subcommands, newTokenizeCommand) }

func newTokenizeCommand() *cobra.Command {
	var model string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "tokenize",
		Short: "Print the token ids of the text on standard input",
		Long: "Prints the ids that a raw prompt would have: control markers are matched, and a start token is\n" +
			"added if the tokenizer asks for one. The input is taken byte for byte. No weights are downloaded.",
		Example: `  printf 'Hello, world' | kvlab tokenize --json`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			text, err := readInput(cmd, "-")
			if err != nil {
				return err
			}
			if !utf8.Valid(text) {
				return experiment.Invalidf("the input is not UTF-8; convert it, for example with iconv -t UTF-8")
			}
			status := newStatusLine(cmd.ErrOrStderr())
			tokenizer, err := engine.LoadTokenizer(cmd.Context(), model, status.show)
			status.clear()
			if err != nil {
				return err
			}
			ids := tokenizer.Encode(string(text))
			if asJSON {
				return printJSON(cmd.OutOrStdout(), map[string][]int{"ids": ids})
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Trim(fmt.Sprint(ids), "[]"))
			return err
		},
	}
	cmd.Flags().StringVar(&model, "model", experiment.DefaultModel, "a hub id or a folder")
	cmd.Flags().BoolVar(&asJSON, "json", false, `print {"ids": [...]}`)
	return cmd
}
