package cli

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"kvlab/engine"
	"kvlab/engine/experiment"
)

const (
	dumpFormat = "kvlab-dump/1"
	// maxDumpTensors keeps the header within the 100 MB that readers of safetensors accept.
	maxDumpTensors = 700_000
	// headerBytesPerTensor is more than any tensor's line in the header takes.
	headerBytesPerTensor = 140
)

// dumpFlags are the flags of kvlab run that write its numbers to a file.
type dumpFlags struct {
	kinds, lanes, steps, layers, heads []string
	out                                string
	limit                              sizeFlag
}

func addDumpFlags(cmd *cobra.Command) *dumpFlags {
	d := &dumpFlags{limit: 4 << 30}
	f := cmd.Flags()
	f.StringSliceVar(&d.kinds, "dump", nil, "write any of attention,scores,keys,values,queries to --out")
	f.StringVar(&d.out, "out", "", "the safetensors `file` of --dump")
	f.StringSliceVar(&d.lanes, "dump-lanes", nil, "the lanes to dump, by label or by number from 0 (default all)")
	f.StringSliceVar(&d.steps, "dump-steps", nil, "the steps to dump, as in 0,10-19 (default all)")
	f.StringSliceVar(&d.layers, "dump-layers", nil, "the layers to dump (default all)")
	f.StringSliceVar(&d.heads, "dump-heads", nil, "the KV heads to dump in each layer (default all)")
	f.Var(&d.limit, "dump-limit", "refuse a dump that may be larger")
	return d
}

func (d *dumpFlags) asked() bool { return len(d.kinds) > 0 }

func (d *dumpFlags) check() error {
	switch {
	case d.asked() && d.out == "":
		return experiment.Invalidf("--dump needs a file; add --out FILE.safetensors")
	case !d.asked() && (d.out != "" || len(slices.Concat(d.lanes, d.steps, d.layers, d.heads)) > 0):
		return experiment.Invalidf("--out and the --dump-* flags do nothing without --dump; add it, as in --dump attention")
	}
	return nil
}

// choice turns the flags into a dump that has yet to get its Write.
func (d *dumpFlags) choice(plan experiment.Plan) (dump engine.Dump, err error) {
	for _, kind := range d.kinds {
		dump.Kinds = append(dump.Kinds, strings.ToLower(strings.TrimSpace(kind)))
	}
	var labels []string
	for _, lane := range plan.Lanes {
		labels = append(labels, lane.Label)
	}
	lanes := slices.Clone(d.lanes)
	for i, lane := range lanes {
		if index := slices.Index(labels, lane); index >= 0 {
			lanes[i] = strconv.Itoa(index)
		} else if _, err := parseIndices("", []string{lane}); err != nil {
			return dump, experiment.Unknown("lane", lane, labels)
		}
	}
	for _, c := range []struct {
		flag    string
		ranges  []string
		indices *[]int
	}{{"lanes", lanes, &dump.Lanes}, {"steps", d.steps, &dump.Steps}, {"layers", d.layers, &dump.Layers}, {"heads", d.heads, &dump.Heads}} {
		*c.indices, err = parseIndices("--dump-"+c.flag, c.ranges)
		if err != nil {
			return dump, err
		}
	}
	return dump, nil
}

// parseIndices reads numbers, and ranges such as 10-19 that include their end.
func parseIndices(flag string, ranges []string) (indices []int, err error) {
	for _, text := range ranges {
		from, to, isRange := strings.Cut(text, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(strings.TrimSpace(from))
		last, lastErr := strconv.Atoi(strings.TrimSpace(to))
		if firstErr != nil || lastErr != nil || last < first || last >= experiment.MaxSteps {
			return nil, experiment.Invalidf("%s has %.40q; give numbers from 0 to %d and ranges, as in 0,10-19", flag, text, experiment.MaxSteps-1)
		}
		for i := first; i <= last; i++ {
			indices = append(indices, i)
		}
	}
	return indices, nil
}

// runDumping says how large the dump may be, and runs the job with it.
func (r *runner) runDumping(job *engine.Job, options engine.RunOptions) (*experiment.Result, error) {
	plan := job.Plan()
	dump, err := r.dump.choice(plan)
	if err != nil {
		return nil, err
	}
	bytes, tensors, err := job.DumpSize(dump)
	if err != nil {
		return nil, err
	}
	bytes += tensors * headerBytesPerTensor
	const fewer = "choose fewer with --dump-steps, --dump-layers, --dump-heads or --dump-lanes"
	switch {
	case tensors > maxDumpTensors:
		return nil, experiment.Invalidf("the dump may have %d tensors, and a file can hold %d; %s", tensors, maxDumpTensors, fewer)
	case bytes > int64(r.dump.limit):
		return nil, experiment.Invalidf("the dump may take %s, and --dump-limit is %s; raise it, or %s", formatBytes(bytes), formatBytes(int64(r.dump.limit)), fewer)
	}
	file, err := createTensorFile(r.dump.out)
	if err != nil {
		return nil, err
	}
	defer file.discard()
	r.status.clear()
	r.cmd.PrintErrf("Dumping up to %s in %d tensors to %s\n", formatBytes(bytes), tensors, r.dump.out)

	dump.Write = func(t engine.Tensor) error {
		name := fmt.Sprintf("lane.%d.step.%d.layer.%d.head.%d.%s", t.Lane, t.Step, t.Layer, t.Head, t.Kind)
		if t.Positions != nil {
			return file.add(name, "I32", t.Shape, t.Positions)
		}
		return file.add(name, "F32", t.Shape, t.Values)
	}
	options.Dump = &dump
	result, err := job.Run(r.cmd.Context(), options)
	if err != nil {
		return result, err
	}
	return result, file.finish(dumpMetadata(plan, result))
}

// dumpMetadata is what it takes to read a dump without the run's result. Lists are JSON.
func dumpMetadata(plan experiment.Plan, result *experiment.Result) map[string]string {
	var labels []string
	var tokens [][]int
	for _, lane := range result.Lanes {
		labels, tokens = append(labels, lane.Label), append(tokens, lane.Tokens)
	}
	list := func(v any) string {
		data, _ := json.Marshal(v) // numbers and strings always encode
		return string(data)
	}
	return map[string]string{
		"kvlab": dumpFormat, "model": result.Model, "device": result.Device, "weights": result.Weights,
		"lanes": list(labels), "prompt": list(plan.Prompt), "tokens": list(tokens),
	}
}
