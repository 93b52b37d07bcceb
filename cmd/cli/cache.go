package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"kvlab/internal/packed"
)

func init() { subcommands = append(subcommands, newCacheCommand) }

func newCacheCommand() *cobra.Command {
	var asJSON, clearAll bool
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "List or clear the packed weights that make a model start sooner",
		Long: `The first time that the CPU loads a model, kvlab saves its weights as the kernels read
them. Later starts map that copy. Clearing is always safe: downloads stay, and a copy
is made again when it is next needed. Set ` + packed.Variable + ` to another folder, or to off.`,
		Example: "  kvlab cache\n  kvlab cache --clear",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			copies, err := packed.List()
			switch {
			case err != nil:
				return fmt.Errorf("%w; set %s to a folder that you can read", err, packed.Variable)
			case clearAll:
				return clearCopies(cmd, copies, asJSON)
			case asJSON:
				return printJSON(cmd.OutOrStdout(), copies)
			}
			return printCopies(cmd.OutOrStdout(), copies)
		},
	}
	cmd.Flags().BoolVar(&clearAll, "clear", false, "remove all the copies")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the copies, or those removed, as a JSON list")
	return cmd
}

func sizeOfCopies(copies []packed.Copy) string {
	var total uint64
	for _, c := range copies {
		total += uint64(c.Bytes)
	}
	return humanize.IBytes(total)
}

func printCopies(out io.Writer, copies []packed.Copy) error {
	if packed.Dir() == "" {
		_, err := fmt.Fprintf(out, "No packed weights are kept. Set %s to a folder to keep them.\n", packed.Variable)
		return err
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "%s of packed weights in %s\n", sizeOfCopies(copies), printable(packed.Dir()))
	if len(copies) > 0 {
		fmt.Fprintln(w, "\nSIZE\tLAST USED\tKERNELS\tMODEL")
	}
	for _, c := range copies {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", humanize.IBytes(uint64(c.Bytes)), c.Used.Format(time.DateOnly),
			printable(cmp.Or(c.Layout, "-")), printable(cmp.Or(c.Folder, "(half-written or damaged)")))
	}
	return w.Flush()
}

func clearCopies(cmd *cobra.Command, copies []packed.Copy, asJSON bool) error {
	removed, failures := []packed.Copy{}, []error(nil)
	for _, c := range copies {
		if err := os.Remove(c.Path); err != nil {
			failures = append(failures, fmt.Errorf("%w; stop any kvlab that uses it, and check the folder's permissions", err))
			continue
		}
		removed = append(removed, c)
	}
	if asJSON {
		return errors.Join(errors.Join(failures...), printJSON(cmd.OutOrStdout(), removed))
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "Removed %s of packed weights.\n", sizeOfCopies(removed))
	return errors.Join(errors.Join(failures...), err)
}
