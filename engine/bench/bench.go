// Package bench times the engine, and sets its speed beside the limits of the
// machine: the bandwidth of its memory and its rate of multiply-adds. It is what
// kvlab bench runs.
package bench

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/internal/noise"
)

// Options says what to time.
type Options struct {
	// Backend is the device; nil means the CPU. Threads is how many threads it
	// uses if it is the CPU, and 0 means all cores.
	Backend backend.Backend
	Threads int
	// Model is a hub id or a folder. Without one, the weights are random and have
	// the shape of the default model.
	Model string
	// Weights is engine.Options.Weights.
	Weights string
	// Work has names from Works.
	Work []string
	// Steps is how many steps a work of decoding alone times. 0 means 64.
	Steps int
	// Rounds is how often each is timed, in turn with the others.
	Rounds int
	// Progress, if not nil, hears of loading, and of each timing as the phase "bench".
	Progress func(experiment.Progress)
}

// Report holds medians over the rounds.
type Report struct {
	// Version is that of this format.
	Version int    `json:"version"`
	Device  string `json:"device"`
	Model   string `json:"model"`
	// Weights is "q8" for 8-bit weights.
	Weights string `json:"weights,omitempty"`
	Rounds  int    `json:"rounds"`
	// BytesPerSecond and FLOPS are the CPU's limits, and 0 for another device.
	BytesPerSecond float64 `json:"bytes_per_second"`
	FLOPS          float64 `json:"flops"`
	Rows           []Row   `json:"rows"`
	// Gates has those that the work done can decide.
	Gates []Gate `json:"gates"`
}

// Row is the speed of one kind of work.
type Row struct {
	Name        string  `json:"name"`
	Description string  `json:"description"`
	Seconds     float64 `json:"seconds"`
	// TokensPerSecond counts over all lanes.
	TokensPerSecond float64 `json:"tokens_per_second"`
	// Share is the part of the limit reached, taking the cache, and weights other than q8,
	// as 16 bits a value. Bound names that limit, "memory" or "arithmetic", if there is one.
	Share float64 `json:"share"`
	Bound string  `json:"bound,omitempty"`
}

// Gate is a ratio that kvlab holds itself to.
type Gate struct {
	Description string  `json:"description"`
	Value       float64 `json:"value"`
	// Target is the least value allowed, or with AtMost the greatest.
	Target float64 `json:"target"`
	AtMost bool    `json:"at_most"`
	Met    bool    `json:"met"`
}

// defaultShape is that of experiment.DefaultModel.
var defaultShape = noise.Shape{
	Config: backend.Config{Layers: 30, Hidden: 576, FFN: 1536, Vocab: 49152, Heads: 9, KVHeads: 3, HeadSize: 64}, DType: backend.BFloat16, Tied: true,
}

// round is one timing of the limits, and of each work by name.
type round struct {
	limits
	seconds map[string]float64
}

// Run loads the model and times the work.
func Run(ctx context.Context, o Options) (_ *Report, err error) {
	chosen, err := choose(o)
	if err != nil {
		return nil, err
	}
	if o.Progress == nil {
		o.Progress = func(experiment.Progress) {}
	}
	m, name, err := load(ctx, o)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	rounds, err := timeRounds(ctx, m, chosen, o)
	if err != nil {
		return nil, err
	}
	report := summarise(m.Config(), chosen, rounds)
	report.Device, report.Model, report.Weights = m.Device(), name, o.Weights
	return report, nil
}

func choose(o Options) (chosen []work, _ error) {
	if o.Rounds < 1 || len(o.Work) == 0 {
		return nil, experiment.Invalidf("%d rounds of %d kinds of work time nothing; give at least one of each", o.Rounds, len(o.Work))
	}
	if o.Steps < 0 {
		return nil, experiment.Invalidf("%d steps time nothing; give at least one", o.Steps)
	}
	for _, name := range o.Work {
		if !slices.Contains(Works(), name) {
			return nil, experiment.Unknown("work", name, Works())
		}
	}
	for _, w := range works {
		if !slices.Contains(o.Work, w.name) {
			continue
		}
		if !w.prefill {
			w.steps = cmp.Or(o.Steps, w.steps)
		}
		w.q8 = o.Weights != ""
		if w.q8 {
			w.gate, w.base = Gate{}, "" // The gates are for the checkpoint's own weights.
		}
		chosen = append(chosen, w)
	}
	return chosen, nil
}

func load(ctx context.Context, o Options) (m *engine.Model, name string, err error) {
	options := engine.Options{Backend: o.Backend, Weights: o.Weights, Progress: o.Progress}
	if o.Backend == nil {
		options.Backend = engine.CPU(o.Threads)
	}
	if o.Model != "" {
		m, err = engine.Load(ctx, o.Model, options)
		return m, o.Model, err
	}
	m, err = engine.New(defaultShape.Weights(), options)
	return m, "random weights in the shape of " + experiment.DefaultModel, err
}

func timeRounds(ctx context.Context, m *engine.Model, chosen []work, o Options) ([]round, error) {
	// The first pass also pays for starting up.
	if _, err := (work{prompt: 16, steps: 2}).time(ctx, m); err != nil {
		return nil, err
	}
	var gauge *gauge
	if strings.HasPrefix(m.Device(), "cpu") {
		gauge = newGauge(o.Threads, int(2*weightCount(m.Config())))
	}
	rounds := make([]round, o.Rounds)
	for i := range rounds {
		rounds[i].seconds = map[string]float64{}
		if gauge != nil {
			rounds[i].limits = gauge.measure()
		}
		for k, w := range chosen {
			o.Progress(experiment.Progress{Phase: "bench", Done: int64(i*len(chosen) + k), Total: int64(o.Rounds * len(chosen))})
			runtime.GC()
			seconds, err := w.time(ctx, m)
			if err != nil {
				return nil, err
			}
			rounds[i].seconds[w.name] = seconds
		}
	}
	return rounds, nil
}

// median works out each ratio within its round, where the machine's pace cancels.
func median(rounds []round, of func(round) float64) float64 {
	values := make([]float64, len(rounds))
	for i, r := range rounds {
		values[i] = of(r)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func summarise(c backend.Config, chosen []work, rounds []round) *Report {
	report := &Report{
		Version: 1, Rounds: len(rounds), Gates: []Gate{},
		BytesPerSecond: median(rounds, func(r round) float64 { return r.bandwidth }),
		FLOPS:          median(rounds, func(r round) float64 { return r.flops }),
	}
	for _, w := range chosen {
		row := Row{Name: w.name, Description: w.description}
		row.Seconds = median(rounds, func(r round) float64 { return r.seconds[w.name] })
		row.TokensPerSecond = float64(w.tokens()) / row.Seconds
		if report.FLOPS > 0 {
			_, row.Bound = w.least(c, limits{report.BytesPerSecond, report.FLOPS})
			row.Share = median(rounds, func(r round) float64 {
				least, _ := w.least(c, r.limits)
				return least / r.seconds[w.name]
			})
		}
		report.Rows = append(report.Rows, row)
		g := w.gate
		switch _, timed := rounds[0].seconds[w.base]; {
		case timed:
			g.Value = median(rounds, func(r round) float64 { return r.seconds[w.name] / r.seconds[w.base] })
			g.AtMost, g.Met = true, g.Value <= g.Target
		case w.base == "" && g.Target > 0 && row.Share > 0:
			g.Value, g.Met = row.Share, row.Share >= g.Target
		default:
			continue
		}
		report.Gates = append(report.Gates, g)
	}
	return report
}
