package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"kvlab/engine"
	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/internal/eval/task"
)

func init() { subcommands = append(subcommands, newPlanCommand) }

// plannedItems is the most items of a task file whose lengths are read.
const plannedItems = 2000

// planner holds the flags of kvlab plan.
type planner struct {
	cmd          *cobra.Command
	spec         experiment.Spec
	memory       sizeFlag
	weights      weightsFlag
	promptTokens int
	taskFile     string
	policies     []string
	budget       string
	asJSON       bool
}

// memoryPlan is what kvlab plan prints.
type memoryPlan struct {
	Model        string `json:"model"`
	MemoryBytes  int64  `json:"memory_bytes"`
	WeightsBytes int64  `json:"weights_bytes"`
	// PoolBytes is what the weights leave for caches.
	PoolBytes int64 `json:"pool_bytes"`
	// Requests counts the lengths given. The figures of one request are means over them.
	Requests     int          `json:"requests"`
	PromptTokens int          `json:"prompt_tokens"`
	MaxTokens    int          `json:"max_tokens"`
	Arms         []plannedArm `json:"arms"`
	Notes        []string     `json:"notes,omitempty"`
}

type plannedArm struct {
	Label       string `json:"label"`
	Budget      int    `json:"budget"`
	PeakBytes   int64  `json:"peak_bytes"`
	SteadyBytes int64  `json:"steady_bytes"`
	Concurrent  int    `json:"concurrent"`
	// WithoutPeak is what Concurrent would be if no prefill took more than its request does later.
	WithoutPeak int `json:"concurrent_without_peak"`
	// TooLarge counts the requests that do not fit even alone.
	TooLarge int `json:"too_large,omitempty"`
	// Chunked is the same policy and budget with when: chunk, if that lowers the peak and not the count.
	Chunked *plannedArm `json:"chunked,omitempty"`
}

func newPlanCommand() *cobra.Command {
	p := &planner{}
	cmd := &cobra.Command{
		Use:   "plan [TASK_FILE]",
		Short: "Say how many requests fit in a given memory under each policy",
		Long: "Works out each policy's peak and steady bytes, and how many requests kvlab would hold at once.\n" +
			"With --prompt-tokens it reads only the model's config.json. With a task file it reads the\n" +
			"tokenizer too, to measure the items. It never downloads or loads weights.",
		Example: "  kvlab plan --model HuggingFaceTB/SmolLM3-3B --memory 24GiB --prompt-tokens 8000 --max-tokens 500 --policy full --policy h2o --budget 1024\n" +
			"  kvlab plan requests.jsonl --memory 4GiB --policy full --policy snapkv:budget=25%",
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return p.run(args) },
	}
	p.cmd = cmd
	f := cmd.Flags()
	f.StringVar(&p.spec.Model, "model", experiment.DefaultModel, "a hub id or a folder")
	f.Var(&p.memory, "memory", "the memory for weights and caches together, such as 24GiB")
	f.IntVar(&p.promptTokens, "prompt-tokens", 0, "the length of each prompt")
	f.IntVar(&p.spec.MaxTokens, "max-tokens", experiment.DefaultMaxTokens, "the length of each reply; a task file has its own default")
	f.StringVar(&p.taskFile, "task", "", "a task `file` to take the lengths from; the same as the argument")
	f.StringArrayVar(&p.policies, "policy", nil, "an arm, as NAME or NAME:key=value,key=value; repeat it for more (default full)")
	f.StringVar(&p.budget, "budget", "", "entries for each KV head (128), a share (25%) or a size (8MiB)")
	f.StringVar(&p.spec.Cache, "cache", "f16", "f16 or f32")
	f.Var(&p.weights, "weights", "plan for weights rounded to 8 bits, which only the CPU runs")
	f.BoolVar(&p.asJSON, "json", false, "print one JSON object")
	return cmd
}

func (p *planner) run(args []string) error {
	if len(args) > 0 {
		p.taskFile = args[0]
	}
	if err := p.readFlags(); err != nil {
		return err
	}
	status := newStatusLine(p.cmd.ErrOrStderr())
	defer status.clear()
	sizer, err := engine.NewSizer(p.cmd.Context(), p.spec.Model, status.show)
	if err != nil {
		return err
	}
	plan := &memoryPlan{Model: p.spec.Model, MemoryBytes: int64(p.memory), WeightsBytes: sizer.WeightBytes}
	if p.weights != "" {
		plan.WeightsBytes = sizer.Q8Bytes
		plan.note("the weights have 8 bits, which only the CPU runs")
	}
	plan.PoolBytes = plan.MemoryBytes - plan.WeightsBytes
	if plan.PoolBytes <= 0 {
		return experiment.Invalidf("the weights alone take %s, and --memory is %s; give more, or take a smaller model",
			formatBytes(plan.WeightsBytes), formatBytes(plan.MemoryBytes))
	}
	inputs := []experiment.Spec{{Tokens: make([]int, p.promptTokens)}}
	if p.taskFile != "" {
		inputs, err = p.readTask(sizer, plan, status)
		if err != nil {
			return err
		}
	}
	if err := p.fill(plan, sizer, inputs); err != nil {
		return err
	}
	status.clear()
	if p.asJSON {
		return printJSON(p.cmd.OutOrStdout(), plan)
	}
	_, err = io.WriteString(p.cmd.OutOrStdout(), printable(plan.text()))
	return err
}

// readFlags checks the flags, and completes the spec with the policies.
func (p *planner) readFlags() (err error) {
	switch {
	case p.memory == 0:
		return experiment.Invalidf("there is no memory to plan for; give it, as in --memory 24GiB")
	case p.taskFile != "" && p.cmd.Flags().Changed("prompt-tokens"):
		return experiment.Invalidf("both a task file and --prompt-tokens give the lengths; keep one")
	case p.taskFile == "" && (p.promptTokens < 1 || p.promptTokens > experiment.MaxPromptTokens):
		return experiment.Invalidf("give --prompt-tokens from 1 to %d, or a task file to take the lengths from", experiment.MaxPromptTokens)
	case p.spec.MaxTokens < 1:
		return experiment.Invalidf("--max-tokens is %d; give 1 or more", p.spec.MaxTokens)
	}
	if p.budget != "" {
		p.spec.Budget, err = experiment.ParseBudget(p.budget)
		if err != nil {
			return err
		}
	}
	for _, text := range p.policies {
		policy, err := experiment.ParsePolicy(text)
		if err != nil {
			return err
		}
		p.spec.Policies = append(p.spec.Policies, policy)
	}
	// What no flag gives is left to a certificate, or to a task file.
	if !p.cmd.Flags().Changed("model") {
		p.spec.Model = ""
	}
	if !p.cmd.Flags().Changed("max-tokens") {
		p.spec.MaxTokens = 0
	}
	p.spec.Weights = string(p.weights)
	p.spec, err = certify.Apply(p.spec, func(path string) ([]byte, error) { return readInput(p.cmd, path) })
	p.spec.Model = cmp.Or(p.spec.Model, experiment.DefaultModel)
	return err
}

func (p *planner) readTask(sizer *engine.Sizer, plan *memoryPlan, status *statusLine) (inputs []experiment.Spec, err error) {
	tokenizer, err := sizer.LoadTokenizer(p.cmd.Context(), status.show)
	if err != nil {
		return nil, err
	}
	env := task.Env{Count: func(text string) int { return len(tokenizer.Encode(text)) }, Note: plan.note}
	for item, err := range (task.Spec{File: p.taskFile}).Read(env) {
		if err != nil {
			return nil, err
		}
		if len(inputs) == plannedItems {
			plan.note(fmt.Sprintf("only the first %d items were measured", plannedItems))
			break
		}
		inputs = append(inputs, item.Input)
	}
	if len(inputs) == 0 {
		return nil, experiment.Invalidf("%s has no items; add some, or give --prompt-tokens", p.taskFile)
	}
	return inputs, nil
}

func (plan *memoryPlan) note(text string) { plan.Notes = append(plan.Notes, text) }

// fill sizes every input under every policy.
func (p *planner) fill(plan *memoryPlan, sizer *engine.Sizer, inputs []experiment.Spec) error {
	policies := p.spec.Lanes()
	plain, chunked := make([][]engine.Footprint, len(policies)), make([][]engine.Footprint, len(policies))
	tooLong := 0
	for i, spec := range inputs {
		spec.Cache, spec.Budget, spec.Policies = p.spec.Cache, p.spec.Budget, policies
		spec.MaxTokens = cmp.Or(p.spec.MaxTokens, spec.MaxTokens, experiment.DefaultMaxTokens)
		footprints, err := sizer.Footprints(spec)
		if err != nil && p.taskFile != "" {
			return fmt.Errorf("item %d of %s: %w", i+1, p.taskFile, err)
		} else if err != nil {
			return err
		}
		for arm, f := range footprints {
			plain[arm] = append(plain[arm], f)
			chunked[arm] = append(chunked[arm], inChunks(sizer, spec, policies[arm], f)...)
		}
		if footprints[0].TotalTokens-1 > sizer.Config.Context {
			tooLong++
		}
	}
	if tooLong > 0 {
		plan.note(fmt.Sprintf("%d of %d requests exceed the model's context of %d tokens, and would be refused unless truncate cuts them",
			tooLong, len(inputs), sizer.Config.Context))
	}
	plan.Requests = len(inputs)
	plan.PromptTokens = meanOver(plain[0], func(f engine.Footprint) int { return f.PromptTokens })
	plan.MaxTokens = meanOver(plain[0], func(f engine.Footprint) int { return f.TotalTokens - f.PromptTokens })
	for i := range policies {
		arm := planArm(plan.PoolBytes, plain[i])
		if len(chunked[i]) == len(inputs) {
			if other := planArm(plan.PoolBytes, chunked[i]); other.PeakBytes < arm.PeakBytes && other.Concurrent >= arm.Concurrent {
				arm.Chunked = &other
			}
		}
		plan.Arms = append(plan.Arms, arm)
	}
	return nil
}

// inChunks is the footprint of a policy at the same budget with when: chunk, or nothing if it has no such form.
func inChunks(sizer *engine.Sizer, spec experiment.Spec, policy experiment.Policy, plain engine.Footprint) []engine.Footprint {
	if plain.Budget == 0 || plain.When == "chunk" {
		return nil
	}
	policy = policy.With("when", "chunk").With("budget", plain.Budget).With("label", plain.Label+" when=chunk")
	delete(policy.Options, "every")
	spec.Policies = []experiment.Policy{policy}
	footprints, _ := sizer.Footprints(spec) // nil for a policy that refuses the schedule
	return footprints
}

func planArm(pool int64, requests []engine.Footprint) plannedArm {
	arm := plannedArm{
		Label: requests[0].Label, Concurrent: engine.Concurrent(pool, requests),
		Budget:      meanOver(requests, func(f engine.Footprint) int { return f.Budget }),
		PeakBytes:   meanOver(requests, func(f engine.Footprint) int64 { return f.PeakBytes }),
		SteadyBytes: meanOver(requests, func(f engine.Footprint) int64 { return f.SteadyBytes }),
	}
	settled := slices.Clone(requests)
	for i, f := range requests {
		settled[i].ReservedBytes = f.SettledBytes
		if f.ReservedBytes > pool {
			arm.TooLarge++
		}
	}
	arm.WithoutPeak = max(arm.Concurrent, engine.Concurrent(pool, settled))
	return arm
}

func meanOver[N int | int64](requests []engine.Footprint, figure func(engine.Footprint) N) (sum N) {
	for _, f := range requests {
		sum += figure(f)
	}
	return sum / N(len(requests))
}

func (plan *memoryPlan) text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s in %s: the weights take %s, and leave %s for caches.\n",
		plan.Model, formatBytes(plan.MemoryBytes), formatBytes(plan.WeightsBytes), formatBytes(plan.PoolBytes))
	fmt.Fprintf(&b, "A request has %d prompt tokens and up to %d more", plan.PromptTokens, plan.MaxTokens)
	if plan.Requests > 1 {
		fmt.Fprintf(&b, ", on average over %d items", plan.Requests)
	}
	rows := [][]string{{"POLICY", "BUDGET", "PEAK", "STEADY", "CONCURRENT", "WITHOUT THE PEAK"}}
	notes := slices.Clone(plan.Notes)
	for _, arm := range plan.Arms {
		rows = append(rows, arm.row(oneLine(arm.Label)))
		if arm.Chunked != nil {
			rows = append(rows, arm.Chunked.row("  with when=chunk"))
		}
		if arm.TooLarge > 0 {
			notes = append(notes, fmt.Sprintf("under %s, %d of %d requests do not fit even alone", oneLine(arm.Label), arm.TooLarge, plan.Requests))
		}
	}
	b.WriteString(".\n\n" + columns(rows) + "\n" +
		"PEAK is one request's K and V with its prefill, and STEADY after it. CONCURRENT is the most\n" +
		"requests that kvlab holds at once under a full queue; WITHOUT THE PEAK, if a prefill took no\n" +
		"more than STEADY. when=chunk evicts inside the prompt and so changes replies: study it too.\n" +
		"Leave room for activations and the device's own needs, which are not counted.\n")
	for _, note := range notes {
		fmt.Fprintf(&b, "Note: %s.\n", strings.TrimSuffix(note, "."))
	}
	return b.String()
}

func (arm *plannedArm) row(label string) []string {
	budget := "all"
	if arm.Budget > 0 {
		budget = strconv.Itoa(arm.Budget)
	}
	return []string{label, budget, formatBytes(arm.PeakBytes), formatBytes(arm.SteadyBytes), strconv.Itoa(arm.Concurrent), strconv.Itoa(arm.WithoutPeak)}
}
