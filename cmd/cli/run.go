package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/engine/study"
	"kvlab/internal/eval/results"
)

func init() { subcommands = append(subcommands, newRunCommand) }

// runner runs the experiments of one command line, keeping a model loaded between them.
type runner struct {
	cmd    *cobra.Command
	device *deviceFlags
	dump   *dumpFlags
	// flags holds the values of the flags that override a spec.
	flags          experiment.Spec
	policies       []string
	budget         string
	thinkingBudget int

	asJSON, kept, diagnose bool
	scorers                allowedScorers
	rerun                  string

	// dir is the folder of the file, against which its paths are read.
	dir         string
	prefixBytes int64
	status      *statusLine
	backend     backend.Backend
	model       *engine.Model
	// studies counts a notebook's studies so far.
	studies int
}

func newRunCommand() *cobra.Command {
	r := &runner{dir: "."}
	cmd := &cobra.Command{
		Use:   "run [FILE]",
		Short: "Run an experiment or a notebook, and compare its lanes",
		Long: "Runs one prompt under several policies at once. FILE is an experiment in YAML or JSON, or a\n" +
			"notebook in Markdown; - reads standard input. Flags override what the file says.",
		Example: `  kvlab run --prompt "Why is the sky blue?" --policy full --policy h2o --policy lazy:window=16 --budget 25%` + "\n" +
			"  kvlab run experiment.yaml --json --kept\n" +
			"  kvlab run experiment.yaml --diagnose --pin-and-rerun streaming\n" +
			"  kvlab run notebooks/tour.md",
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return errors.Join(r.run(args), r.unload()) },
	}
	r.cmd, r.device, r.dump = cmd, addDeviceFlags(cmd), addDumpFlags(cmd)
	f := cmd.Flags()
	f.StringVar(&r.flags.Model, "model", experiment.DefaultModel, "a hub id or a folder")
	f.StringVar(&r.flags.Prompt, "prompt", "", "the user's message")
	f.StringArrayVar(&r.policies, "policy", nil, "a lane, as NAME or NAME:key=value,key=value; repeat it for more")
	f.StringVar(&r.budget, "budget", "", "entries for each KV head (128), a share (25%) or a size (8MiB)")
	f.IntVar(&r.flags.MaxTokens, "max-tokens", experiment.DefaultMaxTokens, "the longest reply")
	f.StringArrayVar(&r.flags.Stop, "stop", nil, "end a reply before this `text`; repeat it for more")
	f.IntVar(&r.thinkingBudget, "thinking-budget", 0, "close a thinking block after so many `tokens` (default no limit)")
	f.StringVar(&r.flags.Reply, "reply", "", "feed this `text` to every lane as its reply, and score it")
	f.StringVar(&r.flags.Date, "date", "", "the `day` that chat templates print, as 2026-01-15")
	f.Float64Var(&r.flags.Temperature, "temperature", 0, "0 is greedy")
	f.Int64Var(&r.flags.Seed, "seed", 0, "for sampling, and for policies that use noise")
	f.StringVar(&r.flags.Cache, "cache", "f16", "f16, or f32 for the exact mode")
	f.BoolVar(&r.flags.Raw, "raw", false, "skip the chat template")
	f.BoolVar(&r.flags.IgnoreEOS, "ignore-eos", false, "go on past the end of the reply")
	f.BoolVar(&r.flags.Shadow, "shadow", false, "measure KL, agreement and lost attention against the full cache")
	f.BoolVar(&r.flags.Recurrence, "recurrence", false, "analyse how the full cache's attention recurs")
	f.BoolVar(&r.diagnose, "diagnose", false, "show why each lane diverged; implies --shadow")
	f.StringVar(&r.rerun, "pin-and-rerun", "", "pin the top lost span of the lane with this `label`, and run again beside a random control")
	r.scorers.addFlag(cmd)
	f.BoolVar(&r.asJSON, "json", false, "print one JSON object")
	f.BoolVar(&r.kept, "kept", false, "with --json, add the positions that each head holds at the end")
	return cmd
}

func (r *runner) run(args []string) error {
	r.status = newStatusLine(r.cmd.ErrOrStderr())
	defer r.status.clear()
	if err := r.dump.check(); err != nil {
		return err
	}
	if r.dump.asked() && r.rerun != "" {
		return experiment.Invalidf("--pin-and-rerun runs twice, and --dump takes one run; add the pin to the policy, and dump that")
	}
	var spec experiment.Spec
	if len(args) == 0 && !r.cmd.Flags().Changed("prompt") {
		return experiment.Invalidf("there is nothing to run; give a file, or --prompt with some text")
	} else if len(args) == 1 {
		data, err := readInput(r.cmd, args[0])
		if err != nil {
			return err
		}
		r.dir = filepath.Dir(args[0])
		if isNotebook(args[0], data) {
			return r.runNotebook(data)
		}
		if err := spec.UnmarshalJSON(data); err != nil {
			if _, notStudy := study.Parse(data); notStudy == nil {
				return experiment.Invalidf("%s is a study; run it with kvlab study", args[0])
			}
			return err
		}
	}
	result, err := r.runSpec(spec)
	if result == nil {
		return err
	}
	if r.asJSON {
		return errors.Join(err, printJSON(r.cmd.OutOrStdout(), result))
	}
	_, printErr := io.WriteString(r.cmd.OutOrStdout(), r.describe(result))
	return errors.Join(err, printErr)
}

func (r *runner) describe(result *experiment.Result) string {
	return printable(resultText(result, r.diagnose || r.rerun != ""))
}

// override applies the flags that were given.
func (r *runner) override(spec *experiment.Spec) (err error) {
	for name, apply := range map[string]func(){
		"model": func() { spec.Model = r.flags.Model },
		"prompt": func() {
			spec.Prompt, spec.Messages, spec.Context, spec.Question, spec.Tokens = r.flags.Prompt, nil, "", "", nil
		},
		"max-tokens":      func() { spec.MaxTokens = r.flags.MaxTokens },
		"stop":            func() { spec.Stop = r.flags.Stop },
		"thinking-budget": func() { spec.ThinkingBudget = &r.thinkingBudget },
		"reply":           func() { spec.Reply, spec.ReplyTokens = r.flags.Reply, nil },
		"date":            func() { spec.Date = r.flags.Date },
		"temperature":     func() { spec.Temperature = r.flags.Temperature },
		"seed":            func() { spec.Seed = r.flags.Seed },
		"cache":           func() { spec.Cache = r.flags.Cache },
		"raw":             func() { spec.Raw = r.flags.Raw },
		"ignore-eos":      func() { spec.IgnoreEOS = r.flags.IgnoreEOS },
		"shadow":          func() { spec.Shadow = r.flags.Shadow },
		"recurrence":      func() { spec.Recurrence = r.flags.Recurrence },
		"policy":          func() { spec.Policies = make([]experiment.Policy, len(r.policies)) },
		"budget": func() {
			spec.Budget, err = experiment.ParseBudget(r.budget)
			spec.Sweep = nil
		},
	} {
		if r.cmd.Flags().Changed(name) {
			apply()
		}
	}
	for i := 0; i < len(r.policies) && err == nil; i++ {
		spec.Policies[i], err = experiment.ParsePolicy(r.policies[i])
	}
	if r.flags.MaxTokens < 1 {
		return experiment.Invalidf("--max-tokens is %d; give 1 or more", r.flags.MaxTokens)
	}
	spec.Weights = r.device.weights.or(spec.Weights)
	spec.Shadow = spec.Shadow || r.diagnose || r.rerun != ""
	return err
}

func (r *runner) beside(path string) string { return beside(r.dir, path) }

// beside finds a relative path in dir, if it is not in the working folder.
func beside(dir, path string) string {
	if _, err := os.Stat(path); err == nil || path == "" || filepath.IsAbs(path) {
		return path
	}
	if _, err := os.Stat(filepath.Join(dir, path)); err == nil {
		return filepath.Join(dir, path)
	}
	return path
}

// runSpec may return the lanes that had ended beside an error.
func (r *runner) runSpec(spec experiment.Spec) (*experiment.Result, error) {
	if err := r.override(&spec); err != nil {
		return nil, err
	}
	spec, err := certify.Apply(spec, func(path string) ([]byte, error) { return readInput(r.cmd, r.beside(path)) })
	if err != nil {
		return nil, err
	}
	// Mistakes are found before a download, not after it.
	if err := cmp.Or(engine.Check(spec), results.CheckAnswer(spec)); err != nil {
		return nil, err
	}
	spec.Model = r.beside(spec.Model)
	if err := engine.CheckLength(r.cmd.Context(), spec, r.status.show); err != nil {
		return nil, err
	}
	if err := r.load(spec.Model, spec.Weights); err != nil {
		return nil, err
	}
	result, err := r.generate(spec)
	if err != nil || r.rerun == "" {
		return result, err
	}
	if spec, err = pinTopSpan(spec, result, r.rerun); err != nil {
		return result, err
	}
	pinned, err := r.generate(spec)
	if pinned == nil {
		return result, err
	}
	return pinned, err
}

func pinTopSpan(spec experiment.Spec, result *experiment.Result, label string) (experiment.Spec, error) {
	var labels []string
	for i, lane := range result.Lanes {
		labels = append(labels, lane.Label)
		if lane.Label != label {
			continue
		}
		if lane.Diagnosis == nil || len(lane.Diagnosis.Spans) == 0 {
			return spec, experiment.Invalidf("lane %s did not diverge through an eviction, so there is nothing to pin; lower its budget", label)
		}
		return spec.PinAndRerun(i, lane.Diagnosis.Spans[0])
	}
	return spec, experiment.Unknown("lane", label, labels)
}

func (r *runner) load(name, weights string) (err error) {
	if name == "" {
		name = experiment.DefaultModel
	}
	if r.model != nil && r.model.Name() == name && r.model.Weights() == weights {
		return nil
	}
	if err := r.unload(); err != nil {
		return err
	}
	if r.backend == nil {
		if r.backend, err = r.device.open(r.cmd.ErrOrStderr()); err != nil {
			return err
		}
	}
	options := engine.Options{Backend: r.backend, Weights: weights, PrefixBytes: r.prefixBytes, Progress: r.status.show}
	r.model, err = loadModel(r.cmd.Context(), name, options)
	return err
}

func (r *runner) unload() error {
	m := r.model
	r.model = nil
	if m == nil {
		return nil
	}
	return m.Close()
}

func (r *runner) generate(spec experiment.Spec) (*experiment.Result, error) {
	job, err := r.model.Prepare(spec)
	if err != nil {
		return nil, err
	}
	defer r.status.clear()
	steps := int64(job.Plan().MaxSteps)
	options := engine.RunOptions{
		Kept: r.kept, Progress: r.status.show,
		Step: func(s experiment.Step) {
			r.status.show(experiment.Progress{Phase: "step", Done: int64(s.Step + 1), Total: steps})
		},
	}
	if r.dump.asked() {
		result, err := r.runDumping(job, options)
		return result, cmp.Or(err, results.Judge(spec, job.Plan(), result))
	}
	result, err := job.Run(r.cmd.Context(), options)
	err = cmp.Or(err, results.Judge(spec, job.Plan(), result))
	if err != nil && result != nil {
		err = fmt.Errorf("%w; the lanes that had ended are printed", err)
	}
	return result, err
}
