package cli

import (
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"kvlab/engine/experiment"
	"kvlab/internal/store"
)

func init() { subcommands = append(subcommands, newAuditsCommand) }

func newAuditsCommand() *cobra.Command {
	var data string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "audits",
		Short: "Show the audits of served certificates, or clear a fallback",
		Long:  "Show what kvlab serve --audit has found for each served name. The server may be running or not.",
		Example: `  kvlab audits
  kvlab audits clear support`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withStore(data, func(db *store.Store) error {
				audits, err := db.Audits()
				if err != nil {
					return err
				}
				if asJSON {
					return printJSON(cmd.OutOrStdout(), audits)
				}
				return printAudits(cmd.OutOrStdout(), audits)
			})
		},
	}
	cmd.PersistentFlags().StringVar(&data, "data", "", dataHelp)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.AddCommand(&cobra.Command{
		Use:     "clear NAME",
		Short:   "End a name's fallback, and start its audit afresh",
		Long:    "Let a name that fell back to the full cache run its certified policy again. Its counts start from 0.",
		Example: "  kvlab audits clear support",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			err := withStore(data, func(db *store.Store) error { return db.ClearAudit(args[0]) })
			if errors.Is(err, store.ErrNotFound) {
				return experiment.Invalidf("no name %.100q has been audited in this data folder; kvlab audits lists them, and --data names another folder", args[0])
			}
			return err
		},
	})
	return cmd
}

func printAudits(w io.Writer, audits []store.NamedAudit) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tAUDITED\tDISAGREED\tFELL BACK")
	for _, a := range audits {
		fellBack := "no"
		if !a.FellBack.IsZero() {
			fellBack = a.FellBack.Local().Format("2006-01-02 15:04")
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\n", a.Name, a.Audited, a.Disagreed, fellBack)
	}
	return table.Flush()
}
