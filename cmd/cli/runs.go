package cli

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"kvlab/engine/experiment"
	"kvlab/internal/store"
	"kvlab/server/protocol"
)

func init() { subcommands = append(subcommands, newRunsCommand) }

type runsFlags struct {
	data   string
	asJSON bool
}

func newRunsCommand() *cobra.Command {
	var f runsFlags
	cmd := &cobra.Command{
		Use:   "runs",
		Short: "List, prune or delete the server's stored runs",
		Long: `List the experiments and studies in a data folder, newest first. The server may be
running or not. An ID is a link: whoever has it can read the run at /e/ID.`,
		Example: `  kvlab runs
  kvlab runs prune --older-than 30d --dry-run
  kvlab runs delete 5f2c0e1d9a7b4c3e8d6f1a2b3c4d5e6f`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withStore(f.data, func(db *store.Store) error {
				runs, err := db.List(-1, 0)
				return errors.Join(err, f.print(cmd.OutOrStdout(), runs))
			})
		},
	}
	cmd.PersistentFlags().StringVar(&f.data, "data", "", dataHelp)
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print JSON")
	cmd.AddCommand(f.newPruneCommand(), f.newDeleteCommand())
	return cmd
}

func (f *runsFlags) newPruneCommand() *cobra.Command {
	var age string
	var dryRun bool
	cmd := &cobra.Command{
		Use:     "prune",
		Short:   "Delete old runs, but none that is shared",
		Long:    "Delete the runs that nobody has asked to run for some time. Shared ones are kept.",
		Example: "  kvlab runs prune --older-than 7d",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d, err := parseAge(age)
			if err != nil {
				return err
			}
			return withStore(f.data, func(db *store.Store) error {
				if dryRun {
					runs, err := db.Prunable(time.Now().Add(-d))
					return errors.Join(err, f.print(cmd.OutOrStdout(), runs))
				}
				n, err := db.Prune(time.Now().Add(-d))
				if err == nil {
					_, err = fmt.Fprintf(cmd.OutOrStdout(), "Runs deleted: %d\n", n)
				}
				return err
			})
		},
	}
	cmd.Flags().StringVar(&age, "older-than", "30d", "age in days or hours, such as 7d or 12h")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list them, and delete nothing")
	return cmd
}

func parseAge(text string) (time.Duration, error) {
	age, err := time.ParseDuration(text)
	if days, found := strings.CutSuffix(text, "d"); found {
		var n uint64
		n, err = strconv.ParseUint(days, 10, 16)
		age = time.Duration(n) * 24 * time.Hour
	}
	if err != nil || age < 0 {
		return 0, experiment.Invalidf("%q is no age; give whole days or hours, such as 30d or 12h", text)
	}
	return age, nil
}

func (f *runsFlags) newDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "delete LINK...",
		Short:   "Delete runs with their text and links, shared or not",
		Long:    "Delete runs, given by ID or address. Their text is overwritten in the database, and all their links end.",
		Example: "  kvlab runs delete http://127.0.0.1:7878/e/5f2c0e1d9a7b4c3e8d6f1a2b3c4d5e6f",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, links []string) error {
			return withStore(f.data, func(db *store.Store) error { return deleteRuns(db, links) })
		},
	}
}

// deleteRuns deletes nothing if one of the links is wrong.
func deleteRuns(db *store.Store, links []string) (err error) {
	ids := map[store.RunID]bool{}
	for _, link := range links {
		id, err := db.Resolve(linkID(link))
		if err != nil {
			return unknownLink(link, err)
		}
		ids[id] = true
	}
	for id := range ids {
		err = errors.Join(err, db.Delete(id))
	}
	return err
}

// linkID takes an ID, or the address that a browser shows.
func linkID(link string) string {
	if u, err := url.Parse(link); err == nil {
		return path.Base(u.Path)
	}
	return link
}

func unknownLink(link string, err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return experiment.Invalidf("no run in the data folder has the link %.200q; kvlab runs lists them, and --data names another folder", link)
	}
	return err
}

// withStore never creates a database, as a mistyped folder would then look empty.
func withStore(dir string, use func(*store.Store) error) (err error) {
	if dir == "" {
		if dir, err = store.DefaultDir(); err != nil {
			return err
		}
	}
	if _, err := os.Stat(filepath.Join(dir, store.File)); errors.Is(err, os.ErrNotExist) {
		return experiment.Invalidf("%s holds no runs, as no server has used it; name the server's folder with --data", dir)
	}
	db, err := store.Open(dir, 0)
	if err != nil {
		return err
	}
	return errors.Join(use(db), db.Close())
}

func (f *runsFlags) print(w io.Writer, runs []protocol.Summary) error {
	if f.asJSON {
		return printJSON(w, runs)
	}
	lines := []string{"ID\tKIND\tSTATE\tCREATED\tSIZE\tSHARED\tTITLE"}
	for _, r := range runs {
		lines = append(lines, strings.Join([]string{r.ID, r.Kind, r.State, r.Created.Local().Format("2006-01-02 15:04"),
			formatBytes(r.Bytes), map[bool]string{true: "yes", false: "no"}[r.Shared], oneLine(printable(r.Title))}, "\t"))
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, strings.Join(lines, "\n")+"\n")
	return errors.Join(err, table.Flush())
}
