package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"kvlab/engine"
	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/engine/policy"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/advice"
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
	Caveats         []string                    `json:"caveats,omitempty"`
	// Next is set once a policy's certificate is written.
	Next *report.Next `json:"next,omitempty"`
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
Items with one group or conversation_id are one trial. Fix the limits before you
look at the scores.

On a study's results.csv it takes the study's limits, unless flags give others, and
so reaches the study's verdict and writes its certificate.
Other files do not say what ran, so --out needs --model and --policy for them.`,
		Example: `  kvlab certify results.csv
  kvlab certify results.jsonl --risk 0.1 --json
  kvlab certify mild.out/results.csv --out certificate.json
  kvlab certify scores.csv --model HuggingFaceTB/SmolLM2-135M-Instruct --policy snapkv:budget=50% --out certificate.json`,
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
	f.StringVar(&o.out, "out", "", "write the certificate to `FILE`")
	f.StringVar(&o.model, "model", "", "the model that gave the scores, if the file does not say")
	f.StringVar(&o.policy, "policy", "", "the certified arm as a kvlab policy, if the file does not say")
	return cmd
}

func (o certifyOptions) run(cmd *cobra.Command, path string) error {
	if err := o.limits.Check(); err != nil {
		return err
	}
	if o.out == "" && (o.model != "" || o.policy != "") {
		return experiment.Invalidf("--model and --policy are for the certificate; give --out too, or leave them out")
	}
	scores, err := readScores(cmd, path)
	if err != nil {
		return err
	}
	o.limits = o.limitsFor(cmd, scores)
	result, err := scores.Calibrate(o.limits)
	if err != nil {
		return err
	}
	outcome := certifyReport{
		Result: result, BaselineScore: scores.BaselineScore(), Tasks: scores.ByTask(result.Certified, o.limits),
		Test: scores.Test(result.Certified, o.limits), UncertifiedTest: scores.Test(result.Uncertified, o.limits),
		Caveats: scores.Caveats(o.limits),
	}
	if o.out != "" {
		c, err := o.writeCertificate(scores, result, path)
		if err != nil {
			return err
		}
		if !result.Certified.IsFull() {
			outcome.Next = advice.Next(c.Policy, 0, o.out, c.Disagreement != nil)
		}
	}
	if o.json {
		err = printJSON(cmd.OutOrStdout(), outcome)
	} else {
		_, err = fmt.Fprint(cmd.OutOrStdout(), outcome.text())
	}
	if err == nil && o.check && result.Certified.IsFull() {
		return fmt.Errorf("nothing is certified: %w", errGateMissed)
	}
	return err
}

// limitsFor takes each limit that no flag gives from the study that wrote the scores, if one did.
func (o certifyOptions) limitsFor(cmd *cobra.Command, scores *certify.Scores) certify.Limits {
	limits := scores.StudyLimits(o.limits)
	if cmd.Flags().Changed("risk") {
		limits.Risk = o.limits.Risk
	}
	if cmd.Flags().Changed("confidence") {
		limits.Confidence = o.limits.Confidence
	}
	if cmd.Flags().Changed("tolerance") {
		limits.Tolerance = o.limits.Tolerance
	}
	return limits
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

func (o certifyOptions) writeCertificate(scores *certify.Scores, result *certify.Result, input string) (*certify.Certificate, error) {
	from, _ := os.Stat(input)
	if to, err := os.Stat(o.out); err == nil && os.SameFile(from, to) {
		return nil, experiment.Invalidf("--out would overwrite the results; give another file")
	}
	var named experiment.Policy
	if o.policy != "" {
		var err error
		if named, err = experiment.ParsePolicy(o.policy); err != nil {
			return nil, err
		}
	}
	c, err := scores.Certificate(result, o.model, named)
	if err != nil {
		return nil, err
	}
	spec := c.Spec()
	spec.Prompt = "any"
	if err := engine.Check(spec); err != nil {
		return nil, fmt.Errorf("the certified arm %.60q is no policy that kvlab can run; check --policy: %w", result.Certified.Arm, err)
	}
	if c.Policy, err = policy.Attach(c.Policy, os.ReadFile); err != nil {
		return nil, err
	}
	data, err := c.Encode()
	if err != nil {
		return nil, err
	}
	return c, os.WriteFile(o.out, data, 0o644) //nolint:gosec // a certificate is meant to be shared
}
