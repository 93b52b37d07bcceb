package cli

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"kvlab/engine"
	"kvlab/engine/certify"
	"kvlab/engine/experiment"
)

func init() { subcommands = append(subcommands, newCertifyCommand) }

type certifyOptions struct {
	limits             certify.Limits
	json, check        bool
	out, model, policy string
}

// certifyReport is the result, with what the optional columns add to it.
type certifyReport struct {
	*certify.Result
	BaselineScore   float64                     `json:"baseline_score"`
	Test            *certify.Observed           `json:"test,omitempty"`
	UncertifiedTest *certify.Observed           `json:"uncertified_test,omitempty"`
	Tasks           map[string]certify.Observed `json:"tasks,omitempty"`
}

func newCertifyCommand() *cobra.Command {
	o := certifyOptions{limits: certify.DefaultLimits()}
	cmd := &cobra.Command{
		Use:   "certify FILE",
		Short: "Choose the smallest safe budget from per-item scores",
		Long: `Certify reads per-item results from a study or any other tool, and finds the lowest
retention whose risk of harming an item is shown to be within the limit. If there
is none, the answer is the full cache.

FILE is CSV, JSON Lines, JSON or Parquet; - reads standard input. Its columns are
item, arm, retention (0 to 1) and score (0 to 1, higher is better). The baseline is
the arm full. Each other arm is a ladder, tested from its highest retention down.
Fix the limits before you look at the scores.`,
		Example: `  kvlab certify results.csv
  kvlab certify results.jsonl --risk 0.1 --json
  kvlab certify results.csv --model HuggingFaceTB/SmolLM2-135M-Instruct --out certificate.json`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return experiment.Invalidf("give one file of per-item results, or - for standard input")
			}
			return o.run(cmd, args[0])
		},
	}
	f := cmd.Flags()
	f.Float64Var(&o.limits.Risk, "risk", o.limits.Risk, "the highest acceptable share of harmed items")
	f.Float64Var(&o.limits.Confidence, "confidence", o.limits.Confidence, "the least chance that the choice keeps within the risk")
	f.Float64Var(&o.limits.Tolerance, "tolerance", o.limits.Tolerance, "the loss of score above which an item is harmed")
	f.BoolVar(&o.json, "json", false, "print one JSON object")
	f.BoolVar(&o.check, "check", false, "exit with status 3 if nothing is certified")
	f.StringVar(&o.out, "out", "", "write the certificate to `FILE`; needs --model")
	f.StringVar(&o.model, "model", "", "the model that gave the scores, for the certificate")
	f.StringVar(&o.policy, "policy", "", "the certified arm as a kvlab policy, if its name is not one")
	return cmd
}

func (o certifyOptions) run(cmd *cobra.Command, path string) error {
	if err := o.limits.Check(); err != nil {
		return err
	}
	if (o.out == "") != (o.model == "") || o.policy != "" && o.out == "" {
		return experiment.Invalidf("a certificate names its model; give both --out and --model, or none of --out, --model and --policy")
	}
	scores, err := readScores(cmd, path)
	if err != nil {
		return err
	}
	result, err := scores.Calibrate(o.limits)
	if err != nil {
		return err
	}
	report := certifyReport{
		Result: result, BaselineScore: scores.BaselineScore(), Tasks: scores.ByTask(result.Certified, o.limits),
		Test: scores.Test(result.Certified, o.limits), UncertifiedTest: scores.Test(result.Uncertified, o.limits),
	}
	if o.out != "" {
		if err := o.writeCertificate(report, scores.Digest(), path); err != nil {
			return err
		}
	}
	if o.json {
		err = printJSON(cmd.OutOrStdout(), report)
	} else {
		_, err = fmt.Fprint(cmd.OutOrStdout(), report.text())
	}
	if err == nil && o.check && result.Certified.IsFull() {
		return fmt.Errorf("nothing is certified: %w", errGateMissed)
	}
	return err
}

func readScores(cmd *cobra.Command, path string) (*certify.Scores, error) {
	in, name := cmd.InOrStdin(), "standard input"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, experiment.Invalidf("%v", err)
		}
		defer func() { _ = file.Close() }() // it was only read
		in, name = file, path
	}
	scores, err := certify.ReadScores(in)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	for _, note := range scores.Notes {
		cmd.PrintErrf("%s: %s\n", name, note)
	}
	return scores, nil
}

func (o certifyOptions) writeCertificate(report certifyReport, digest, input string) error {
	from, _ := os.Stat(input)
	if to, err := os.Stat(o.out); err == nil && os.SameFile(from, to) {
		return experiment.Invalidf("--out would overwrite the results; give another file")
	}
	policy, err := o.certifiedPolicy(report.Certified)
	if err != nil {
		return err
	}
	certificate := certify.NewCertificate(report.Result, o.model, policy, digest)
	certificate.Test, certificate.Tasks = report.Test, slices.Sorted(maps.Keys(report.Tasks))
	data, err := certificate.Encode()
	if err != nil {
		return err
	}
	return os.WriteFile(o.out, data, 0o644) //nolint:gosec // a certificate is meant to be shared
}

// certifiedPolicy takes the retention as the budget, unless the policy has its own.
func (o certifyOptions) certifiedPolicy(c certify.Choice) (experiment.Policy, error) {
	if c.IsFull() {
		return experiment.Policy{Name: certify.Baseline}, nil
	}
	policy, err := experiment.ParsePolicy(cmp.Or(o.policy, c.Arm))
	if err == nil {
		if _, own := policy.Options["budget"]; !own {
			policy = policy.With("budget", strconv.FormatFloat(100*c.Retention, 'g', 12, 64)+"%")
		}
		err = engine.Check(experiment.Spec{Prompt: "-", Policies: []experiment.Policy{policy}})
	}
	if err != nil {
		return policy, fmt.Errorf("the certified arm %.60q is no policy that kvlab can run, so name one with --policy: %w", c.Arm, err)
	}
	return policy, nil
}
