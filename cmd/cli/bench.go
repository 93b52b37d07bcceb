package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"kvlab/engine/bench"
)

func init() { subcommands = append(subcommands, newBenchCommand) }

type benchFlags struct {
	bench.Options
	device      *deviceFlags
	json, check bool
}

func newBenchCommand() *cobra.Command {
	var f benchFlags
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure kvlab's speed against this machine's limits",
		Long: `Time decoding and prefill. On the CPU, also measure the memory's bandwidth and the
rate of multiply-adds, and say what share of those limits kvlab reaches.

Without --model the weights are random, in the default model's shape, so nothing is
downloaded. Figures are medians over the rounds. Other busy programs lower them.`,
		Example: `  kvlab bench
  kvlab bench --threads 2 --work all --json
  kvlab bench --model HuggingFaceTB/SmolLM2-360M-Instruct --work comparison`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.device = addDeviceFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.Model, "model", "", "hub id or folder of a model to time")
	flags.StringSliceVar(&f.Work, "work", []string{"decode", "decode-8", "prefill-512"},
		"what to time: all, or any of "+strings.Join(bench.Works(), ", "))
	flags.IntVar(&f.Steps, "steps", 64, "decode steps in one timing")
	flags.IntVar(&f.Rounds, "rounds", 3, "how often to time each")
	flags.BoolVar(&f.json, "json", false, "print one JSON object")
	flags.BoolVar(&f.check, "check", false, "exit with status 3 if a target is missed")
	return cmd
}

func (f *benchFlags) run(cmd *cobra.Command) (err error) {
	if f.Backend, err = f.device.open(cmd.ErrOrStderr()); err != nil {
		return err
	}
	if slices.Contains(f.Work, "all") {
		f.Work = bench.Works()
	}
	status := newStatusLine(cmd.ErrOrStderr())
	f.Threads, f.Weights, f.Progress = f.device.threads, string(f.device.weights), status.show
	report, err := bench.Run(cmd.Context(), f.Options)
	status.clear()
	if err != nil {
		return err
	}
	if f.json {
		err = printJSON(cmd.OutOrStdout(), report)
	} else {
		err = printBench(cmd.OutOrStdout(), report)
	}
	if err != nil || !f.check {
		return err
	}
	return checkGates(report.Gates)
}

func checkGates(gates []bench.Gate) error {
	if len(gates) == 0 {
		return fmt.Errorf("%w: this work has no target; add --work decode,decode-8", errGateMissed)
	}
	for _, g := range gates {
		if !g.Met {
			return fmt.Errorf("%w: %s is %.2f, against a target of %g", errGateMissed, g.Description, g.Value, g.Target)
		}
	}
	return nil
}

func printBench(out io.Writer, r *bench.Report) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "model\t%s\ndevice\t%s\n", printable(r.Model), r.Device)
	if r.Weights != "" {
		fmt.Fprintf(w, "weights\t%s\n", r.Weights)
	}
	if r.FLOPS > 0 {
		fmt.Fprintf(w, "limits\t%.1f GB/s from memory, %.0f GFLOP/s in f32\n", r.BytesPerSecond/1e9, r.FLOPS/1e9)
	}
	fmt.Fprintln(w, "\nwork\t\tseconds\ttokens/s\tshare of the limit")
	for _, row := range r.Rows {
		share := "-"
		if row.Bound != "" {
			share = fmt.Sprintf("%3.0f%% (%s)", 100*row.Share, row.Bound)
		}
		fmt.Fprintf(w, "%s\t%s\t%7.3f\t%8.1f\t%s\n", row.Name, row.Description, row.Seconds, row.TokensPerSecond, share)
	}
	if len(r.Gates) > 0 {
		fmt.Fprintln(w, "\nratio\tvalue\ttarget")
	}
	for _, g := range r.Gates {
		side, verdict := "least", "missed"
		if g.AtMost {
			side = "most"
		}
		if g.Met {
			verdict = "met"
		}
		fmt.Fprintf(w, "%s\t%5.2f\tat %s %g: %s\n", g.Description, g.Value, side, g.Target, verdict)
	}
	return w.Flush()
}
