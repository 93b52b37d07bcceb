package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/engine/study"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/advice"
)

func init() { subcommands = append(subcommands, newStudyCommand) }

type studyFlags struct {
	out, model, shard          string
	json, dryRun, check, merge bool
	retime                     bool
	parallel                   int
	device                     *deviceFlags
	cluster                    coordinatorFlags
}

func newStudyCommand() *cobra.Command {
	var f studyFlags
	cmd := &cobra.Command{
		Use:   "study FILE",
		Short: "Run many items under several policies and budgets, and decide which to ship",
		Long: `Run a study: each item of its tasks under the full cache and under each policy at
each budget. It ends with a verdict against the study's limits, and a certificate.

Each item is saved as it ends. Run the same command again to resume, or after adding
arms or items to compute only those. A FILE of - is standard input.`,
		Example: `  kvlab study studies/mild.yaml --dry-run
  kvlab study studies/mild.yaml --out results --check
  kvlab study big.yaml --cluster --listen 0.0.0.0:4222
  kvlab study big.yaml --shard 3/16 && kvlab study big.yaml --merge`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || len(args) > 1 && !f.merge {
				return experiment.Invalidf("give one study file, as in: kvlab study studies/mild.yaml")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0], args[1:]) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.out, "out", "", "`folder` for the results (default: the file's name with .out, in this folder)")
	flags.StringVar(&f.model, "model", "", "hub id or folder, in place of the study's model")
	flags.BoolVar(&f.json, "json", false, "print the report as JSON")
	flags.BoolVar(&f.dryRun, "dry-run", false, "check the items and give the cost; download and save nothing")
	flags.BoolVar(&f.check, "check", false, "exit with status 3 if the verdict is to keep the full cache")
	flags.BoolVar(&f.retime, "retime", false, "take the timings again, as when the machine was busy the first time")
	flags.IntVar(&f.parallel, "parallel", 0, "items in flight (default: enough to fill a batch, or 256 with --cluster)")
	flags.StringVar(&f.shard, "shard", "", "run only the share `K/N` of the items, into a folder under --out")
	flags.BoolVar(&f.merge, "merge", false, "report on the shards under --out, or on the folders given after FILE")
	f.cluster.add(cmd)
	f.device = addDeviceFlags(cmd)
	return cmd
}

func (f *studyFlags) options(cmd *cobra.Command) (o study.Options, err error) {
	if f.shard != "" {
		_, err := fmt.Sscanf(f.shard, "%d/%d", &o.Shard, &o.Shards)
		if err != nil || f.shard != fmt.Sprintf("%d/%d", o.Shard, o.Shards) || o.Shard < 1 || o.Shard > o.Shards {
			return o, experiment.Invalidf("--shard %.40q is not possible; give K/N with K from 1 to N, such as 3/16", f.shard)
		}
	}
	modes := slices.DeleteFunc([]bool{f.shard != "", f.merge, f.cluster.wanted(), f.dryRun}, func(set bool) bool { return !set })
	switch {
	case len(modes) > 1:
		return o, experiment.Invalidf("--shard, --merge, --cluster and --dry-run exclude each other; keep one")
	case f.check && (f.shard != "" || f.dryRun):
		return o, experiment.Invalidf("--check needs a verdict, which a shard or a dry run does not have; remove it")
	case f.retime && (f.merge || f.dryRun || o.Shard > 1):
		return o, experiment.Invalidf("--retime needs a run that takes timings, which a merge, a dry run and shards after the first do not; remove it")
	case f.parallel < 0:
		return o, experiment.Invalidf("--parallel is %d; give 1 or more", f.parallel)
	}
	o.Parallel, o.Retime, o.Progress = f.parallel, f.retime, studyProgress(cmd.ErrOrStderr())
	return o, f.cluster.validate(cmd)
}

func (f *studyFlags) run(cmd *cobra.Command, path string, shards []string) error {
	options, err := f.options(cmd)
	if err != nil {
		return err
	}
	s, err := f.open(cmd, path)
	if err != nil {
		return err
	}
	if f.dryRun {
		return f.estimate(cmd, s)
	}
	if f.shard != "" {
		f.out = filepath.Join(f.out, fmt.Sprintf("shard-%d-of-%d", options.Shard, options.Shards))
	}
	folder, err := openResults(cmd.ErrOrStderr(), f.out)
	if err != nil {
		return err
	}
	defer folder.Close()
	var r *report.Report
	if f.merge {
		r, err = f.mergeShards(cmd.Context(), s, folder, shards)
	} else {
		r, err = f.compute(cmd, s, folder, options)
	}
	if err != nil {
		return err
	}
	return f.finish(cmd, s, folder, r)
}

// open also settles the model, its weights and the folder.
func (f *studyFlags) open(cmd *cobra.Command, path string) (*study.Study, error) {
	data, err := readInput(cmd, path)
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, experiment.Invalidf("%s is empty; a study begins with its tasks, as in tasks: [needle]", path)
	}
	spec, err := study.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	// Whoever runs a study's file chooses its scorers, as with any script.
	env := study.Env{Dir: filepath.Dir(path), AllowScorer: func(string) error { return nil }}
	f.out, f.model = cmp.Or(f.out, resultsFolder(path)), cmp.Or(f.model, beside(env.Dir, spec.Model), experiment.DefaultModel)
	f.device.weights = weightsFlag(f.device.weights.or(spec.Weights))
	spec.Model, spec.Weights = f.model, string(f.device.weights)
	if !f.dryRun || engine.Local(f.model) {
		if env.Tokenizer, err = engine.LoadTokenizer(cmd.Context(), f.model, progressPrinter(cmd.ErrOrStderr())); err != nil {
			return nil, err
		}
	}
	return study.Open(cmd.Context(), spec, env)
}

// resultsFolder is named after a study's or a notebook's file, and lies in the working folder.
func resultsFolder(path string) string {
	if path == "-" {
		return "study.out"
	}
	return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) + ".out"
}

func openResults(stderr io.Writer, dir string) (*study.Folder, error) {
	folder, err := study.OpenFolder(dir)
	if err == nil && folder.Damaged() > 0 {
		fmt.Fprintf(stderr, "%d damaged lines of the log in %s are passed over.\n", folder.Damaged(), dir)
	}
	return folder, err
}

func announce(stderr io.Writer, s *study.Study, dir string) {
	fmt.Fprintf(stderr, "Study %s saves to %s.\n%s\n", s.ID(), dir, s.Power())
}

func exportReport(cmd *cobra.Command, s *study.Study, folder *study.Folder, dir string, r *report.Report) error {
	if err := s.Export(cmd.Context(), folder, r); err != nil {
		return err
	}
	cmd.PrintErrf("The report is in %s, with the per-item results beside it.\n", filepath.Join(dir, "report.html"))
	cmd.PrintErrf("For its tables as Markdown or LaTeX: kvlab report %s\n", dir)
	if len(r.Regressions) > 0 {
		cmd.PrintErrf("To see why a regression went wrong: kvlab run %s --diagnose\n", filepath.Join(dir, "regressions", "1.yaml"))
	}
	return nil
}

// loadForStudy gives the model a prefix cache that holds a long shared opening,
// such as worked examples, and that does not grow with the number of items.
func loadForStudy(cmd *cobra.Command, name string, device *deviceFlags) (*engine.Model, error) {
	const prefixTokens = 8192
	b, err := device.open(cmd.ErrOrStderr())
	if err != nil {
		return nil, err
	}
	options := engine.Options{Backend: b, Weights: string(device.weights), Progress: progressPrinter(cmd.ErrOrStderr())}
	m, err := loadModel(cmd.Context(), name, options)
	if err != nil {
		return nil, err
	}
	c := m.Config()
	if _, err := m.Limit(0, int64(prefixTokens*c.Layers*c.KVHeads*backend.F16.EntryBytes(c.HeadSize))); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (f *studyFlags) estimate(cmd *cobra.Command, s *study.Study) (err error) {
	var m *engine.Model
	if engine.Local(f.model) {
		if m, err = loadForStudy(cmd, f.model, f.device); err != nil {
			return err
		}
		defer m.Close()
	}
	var store study.Store
	if study.IsFolder(f.out) {
		folder, err := study.OpenFolder(f.out)
		if err != nil {
			return err
		}
		defer folder.Close()
		store = folder
	}
	estimate, err := s.Estimate(cmd.Context(), m, store)
	if err != nil {
		return err
	}
	return f.print(cmd.OutOrStdout(), estimate)
}

func (f *studyFlags) compute(cmd *cobra.Command, s *study.Study, folder *study.Folder, o study.Options) (r *report.Report, err error) {
	m, err := loadForStudy(cmd, f.model, f.device)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	announce(cmd.ErrOrStderr(), s, f.out)
	if f.cluster.wanted() {
		r, err = f.cluster.run(cmd, s, m, folder, f.out, o)
	} else {
		r, err = s.Run(cmd.Context(), m, folder, o)
	}
	if cmd.Context().Err() != nil {
		return nil, fmt.Errorf("stopped; the items that ended are saved in %s, and the same command goes on from there", f.out)
	} else if errors.Is(err, backend.ErrLost) {
		return nil, fmt.Errorf("%w; the items that ended are saved in %s, and the same command goes on from there", err, f.out)
	}
	return r, err
}

// mergeShards takes each folder for a shard's own, or for the parent of shards.
func (f *studyFlags) mergeShards(ctx context.Context, s *study.Study, folder *study.Folder, dirs []string) (*report.Report, error) {
	if len(dirs) == 0 {
		dirs = []string{f.out}
	}
	for _, dir := range dirs {
		shards, _ := fs.Glob(os.DirFS(dir), "shard-*-of-*") // only a bad pattern fails
		if len(shards) == 0 {
			shards = []string{"."}
		}
		for _, shard := range shards {
			if err := folder.Merge(filepath.Join(dir, shard)); err != nil {
				return nil, err
			}
		}
	}
	return s.Report(ctx, folder)
}

func (f *studyFlags) finish(cmd *cobra.Command, s *study.Study, folder *study.Folder, r *report.Report) error {
	if r == nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "Shard %s is done. Once all are, run this study with --merge in place of --shard.\n", f.shard)
		return nil
	}
	if err := exportReport(cmd, s, folder, f.out, r); err != nil {
		return err
	}
	if c, err := certify.Parse(r.Certificate); err == nil && r.Next != nil && !f.json {
		r.Next.Serve = advice.Serve(c.Policy, filepath.Join(f.out, "certificate.json"), c.Disagreement != nil)
	}
	if err := f.print(cmd.OutOrStdout(), r); err != nil || !f.check || r.Verdict.Ship {
		return err
	}
	return fmt.Errorf("%w: no arm meets the study's limits", errGateMissed)
}

func (f *studyFlags) print(w io.Writer, value interface{ WriteText(io.Writer) error }) error {
	if f.json {
		return printJSON(w, value)
	}
	return value.WriteText(w)
}

func studyProgress(w io.Writer) func(study.Progress) {
	line := newStatusLine(w)
	return func(p study.Progress) {
		left := ""
		if p.SecondsLeft > 0 {
			left = fmt.Sprintf("(about %s left)", time.Duration(p.SecondsLeft+1)*time.Second)
		}
		line.show(experiment.Progress{Phase: p.Phase, Detail: left, Done: int64(p.Done), Total: int64(p.Total)})
		if p.Done == p.Total {
			line.clear()
		}
	}
}
