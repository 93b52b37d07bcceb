package bench

import (
	"context"
	"fmt"
	"time"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
)

const (
	// held is the number of entries that a lane starts with, unless its work says otherwise.
	held        = 256
	decodeSteps = 64
)

// work is an experiment of which the prefill, the decode steps or both are timed.
type work struct {
	name, description string
	prompt, steps     int
	// policies is nil for the full cache alone. Any other policy keeps held entries while decoding.
	policies            []experiment.Policy
	prefill, decode, q8 bool
	// gate bounds the time over that of the work named base, or else the share of the limit.
	gate Gate
	base string
}

var works = []work{
	{
		name: "decode", description: "one lane of 256 entries", prompt: held, steps: decodeSteps, decode: true,
		gate: Gate{Description: "one lane's share of the limit", Target: 0.5},
	},
	{name: "decode-2048", description: "one lane of 2,048 entries", prompt: 2048, steps: decodeSteps, decode: true},
	{
		name: "decode-8", description: "eight lanes of 256 entries", prompt: 2 * held, steps: decodeSteps, decode: true,
		policies: distinctLanes(8), base: "decode", gate: Gate{Description: "eight lanes' time over one's", Target: 3},
	},
	{name: "decode-32", description: "32 lanes of 256 entries", prompt: 2 * held, steps: decodeSteps, decode: true, policies: distinctLanes(32)},
	{
		name: "decode-evicted", description: "h2o at 256 after 8,000 tokens", prompt: 8000, steps: decodeSteps, decode: true,
		policies: []experiment.Policy{policy("h2o", held)},
		base:     "decode", gate: Gate{Description: "time after a long prompt over a short one", Target: 1.1},
	},
	{
		name: "prefill-512", description: "512 tokens", prompt: 512, prefill: true,
		gate: Gate{Description: "prefill's share of the limit", Target: 0.5},
	},
	{name: "prefill-2048", description: "2,048 tokens", prompt: 2048, prefill: true},
	{name: "prefill-4096", description: "4,096 tokens", prompt: 4096, prefill: true},
	{
		name: "prefill-h2o", description: "2,048 tokens, summing attention", prompt: 2048, steps: 1, prefill: true,
		policies: []experiment.Policy{policy("h2o", held)},
		base:     "prefill-2048", gate: Gate{Description: "prefill's time with h2o over without", Target: 1.15},
	},
	comparison,
}

var comparison = work{
	name: "comparison", description: "eight policies, 1,024 + 128 tokens", prompt: 1024, steps: 127, prefill: true, decode: true,
	policies: []experiment.Policy{
		{Name: "full"}, oneShot("random", held), oneShot("streaming", held), oneShot("tova", held),
		oneShot("snapkv", held), oneShot("knorm", held), oneShot("keydiff", held), oneShot("ada", held),
	},
}

// Works names the kinds of work.
func Works() []string {
	names := make([]string, len(works))
	for i, w := range works {
		names[i] = w.name
	}
	return names
}

// Comparison is the experiment that the work named comparison runs.
func Comparison() experiment.Spec { return comparison.spec() }

func policy(name string, budget int) experiment.Policy {
	return experiment.Policy{Name: name}.With("budget", fmt.Sprint(budget))
}

func oneShot(name string, budget int) experiment.Policy {
	return policy(name, budget).With("when", "prompt")
}

// distinctLanes evict differently, since equal lanes would share their work and pages.
func distinctLanes(n int) (lanes []experiment.Policy) {
	for i := range n {
		lanes = append(lanes, oneShot("random", held-n/2+i))
	}
	return lanes
}

func (w work) spec() experiment.Spec {
	// These ids are in any byte-level vocabulary.
	tokens := make([]int, w.prompt)
	for i := range tokens {
		tokens[i] = int(backend.Mix(1, uint64(i)) % 256)
	}
	return experiment.Spec{Tokens: tokens, MaxTokens: w.steps + 1, IgnoreEOS: true, Policies: w.policies}
}

func (w work) time(ctx context.Context, m *engine.Model) (seconds float64, _ error) {
	var first, last time.Time
	start := time.Now()
	job, err := m.Prepare(w.spec())
	if err != nil {
		return 0, fmt.Errorf("%s: %w", w.name, err)
	}
	_, err = job.Run(ctx, engine.RunOptions{Step: func(s experiment.Step) {
		last = time.Now()
		if s.Step == 0 {
			first = last
		}
	}})
	switch {
	case !w.decode:
		return first.Sub(start).Seconds(), err
	case !w.prefill:
		return last.Sub(first).Seconds(), err
	}
	return time.Since(start).Seconds(), err
}

func (w work) tokens() int {
	if w.decode {
		return w.steps * max(1, len(w.policies))
	}
	return w.prompt
}

// weightCount leaves out the embeddings, of which a token reads one row.
func weightCount(c backend.Config) float64 {
	return float64(c.Hidden) * float64(c.Layers*(2*(c.Heads+c.KVHeads)*c.HeadSize+3*c.FFN)+c.Vocab)
}

// least is the time in which a machine at its limits would do the work, and the
// limit that accounts for most of it.
func (w work) least(c backend.Config, l limits) (seconds float64, bound string) {
	weights, output := weightCount(c), float64(c.Hidden*c.Vocab)
	entryFLOPs := float64(4 * c.Layers * c.Heads * c.HeadSize)
	entryBytes := float64(c.Layers * c.KVHeads * backend.F16.EntryBytes(c.HeadSize))
	weightBytes, weightFLOPs := 2*weights, 2.0
	if w.q8 {
		// A group has a scale, and a register holds four times as many codes as floats.
		weightBytes, weightFLOPs = weights*(backend.Q8Group+2)/backend.Q8Group, 2.0/4
	}
	var memory, arithmetic float64
	pass := func(bytes, flops float64) {
		if bytes/l.bandwidth > flops/l.flops {
			memory += bytes / l.bandwidth
		} else {
			arithmetic += flops / l.flops
		}
	}
	n := float64(w.prompt)
	if w.prefill {
		// Beyond its keys and values, the last layer's work matters for the last token alone.
		spared := float64(c.Hidden * (c.Heads*c.HeadSize + 3*c.FFN))
		attention := entryFLOPs * n * (n + 1) / 2 * (1 - 1/float64(c.Layers))
		pass(weightBytes, weightFLOPs*(n*(weights-output-spared)+output+spared)+attention)
	}
	if w.decode {
		lanes, entries := w.meanEntries()
		pass(float64(w.steps)*(weightBytes+entries*entryBytes), float64(w.steps)*(weightFLOPs*weights*lanes+entries*entryFLOPs))
	}
	if memory > arithmetic {
		return memory + arithmetic, "memory"
	}
	return memory + arithmetic, "arithmetic"
}

// meanEntries is the length of a head over the decode steps, summed over the lanes.
func (w work) meanEntries() (lanes, entries float64) {
	for _, p := range (experiment.Spec{Policies: w.policies}).Lanes() {
		switch lanes++; {
		case p.Name == "full":
			entries += float64(w.prompt + w.steps/2)
		case p.Options["when"] == "prompt":
			entries += float64(held + w.steps/2)
		default:
			entries += held
		}
	}
	return lanes, entries
}
