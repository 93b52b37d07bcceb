package cli

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"kvlab/engine/dataset"
	"kvlab/engine/experiment"
)

func init() { subcommands = append(subcommands, newDataCommand) }

func newDataCommand() *cobra.Command {
	var from string
	cmd := &cobra.Command{
		Use:   "data gsm8k",
		Short: "Fetch a public data set for studies",
		Long: `Data downloads GSM8K's 1,319 test problems from their public repository, checks
their SHA-256, and prints where it keeps them. A study then names them with
tasks: [gsm8k].`,
		Example: `  kvlab data gsm8k
  kvlab data gsm8k --from test.jsonl   # a copy fetched on another machine`,
		RunE: func(cmd *cobra.Command, args []string) error {
			set := dataset.GSM8K()
			if len(args) != 1 {
				return experiment.Invalidf("name one data set, as in kvlab data %s", set.Name)
			}
			if !strings.EqualFold(args[0], set.Name) {
				return experiment.Unknown("data set", args[0], []string{set.Name})
			}
			path, err := set.Path()
			if err != nil {
				return err
			}
			if err := obtainData(cmd, set, from, path); err != nil {
				return err
			}
			cmd.PrintErrln(set.Credit)
			_, err = fmt.Fprintln(cmd.OutOrStdout(), path)
			return err
		},
	}
	cmd.Flags().StringVar(&from, "from", "", "take this `FILE` in place of a download")
	return cmd
}

func obtainData(cmd *cobra.Command, set dataset.Set, from, path string) error {
	if from == "" {
		return set.Fetch(cmd.Context(), path)
	}
	data, err := readInput(cmd, from)
	if err != nil {
		return err
	}
	if err := set.Verify(data); err != nil {
		return experiment.Invalidf("%s: %v", from, err)
	}
	return set.Install(bytes.NewReader(data), path)
}
