package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"kvlab/engine/experiment"
	"kvlab/engine/study"
	"kvlab/engine/tune"
)

func init() { subcommands = append(subcommands, newTuneCommand) }

type tuneFlags struct {
	out, model string
	json       bool
	device     *deviceFlags
}

func newTuneCommand() *cobra.Command {
	var f tuneFlags
	cmd := &cobra.Command{
		Use:   "tune FILE",
		Short: "Search a policy's options and a formula's constants",
		Long: `Search for the values that keep a policy nearest to the full cache, at equal bytes.

FILE is a study in which one policy has ranges, such as window: [4, 64] or
params: {a: [0.1, 10]}. Only its tuning items are used. Poor candidates are dropped
early, and the last line is a policy to paste. Each measurement is saved as it ends, so
the same command resumes. A FILE of - is standard input.`,
		Example: "  kvlab tune studies/tune/spoilt.yaml",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	cmd.Flags().StringVar(&f.out, "out", "", "`folder` for the measurements and result.json (default: the file's name with .out, in this folder)")
	cmd.Flags().StringVar(&f.model, "model", "", "hub id or folder, in place of the file's model")
	cmd.Flags().BoolVar(&f.json, "json", false, "print the result as JSON")
	f.device = addDeviceFlags(cmd)
	return cmd
}

func (f *tuneFlags) run(cmd *cobra.Command, path string) error {
	data, err := readInput(cmd, path)
	if err != nil {
		return err
	}
	spec, err := tune.Parse(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	env := study.Env{Dir: filepath.Dir(path), AllowScorer: func(string) error { return nil }} // as for kvlab study
	spec.Study.Model = cmp.Or(f.model, beside(env.Dir, spec.Study.Model), experiment.DefaultModel)
	spec.Study.Weights = f.device.weights.or(spec.Study.Weights)
	f.device.weights = weightsFlag(spec.Study.Weights)
	f.out = cmp.Or(f.out, resultsFolder(path))
	m, err := loadForStudy(cmd, spec.Study.Model, f.device)
	if err != nil {
		return err
	}
	defer m.Close()
	folder, err := openResults(cmd.ErrOrStderr(), f.out)
	if err != nil {
		return err
	}
	defer folder.Close()
	result, err := tune.Run(cmd.Context(), spec, env, m, folder, tune.Options{Progress: studyProgress(cmd.ErrOrStderr())})
	if cmd.Context().Err() != nil {
		return fmt.Errorf("stopped; what was measured is saved in %s, and the same command goes on from there", f.out)
	}
	if err != nil {
		return err
	}
	return f.finish(cmd, result)
}

func (f *tuneFlags) finish(cmd *cobra.Command, result *tune.Result) error {
	var encoded bytes.Buffer
	if err := printJSON(&encoded, result); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(f.out, "result.json"), encoded.Bytes(), 0o600); err != nil {
		return err
	}
	if f.json {
		_, err := encoded.WriteTo(cmd.OutOrStdout())
		return err
	}
	var text strings.Builder
	if err := result.WriteText(&text); err != nil {
		return err
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), printable(text.String()))
	return err
}
