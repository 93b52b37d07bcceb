// Package synthetic makes up recordings at sizes that no test machine could run.
// It is for tests and benchmarks, and the product does not import it.
package synthetic

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"kvlab/engine/experiment"
	"kvlab/internal/recording"
	"kvlab/internal/store"
	"kvlab/server/protocol"
)

// Shape is the size of a recording. Positions counts the prompt and the steps together.
type Shape struct{ Positions, Steps, Layers, KVHeads, Lanes int }

// The sizes that recordings are designed for.
var (
	Usual    = Shape{Positions: 5000, Steps: 1000, Layers: 30, KVHeads: 3, Lanes: 8}
	Thinking = Shape{Positions: 4500, Steps: 4000, Layers: 30, KVHeads: 3, Lanes: 8}
	Largest  = Shape{Positions: 128000, Steps: 8000, Layers: 32, KVHeads: 8, Lanes: 8}
)

func (s Shape) prompt() int { return s.Positions - s.Steps }

// Needle is the one position in the middle of the prompt that lane 1 keeps.
func (s Shape) Needle() int { return s.prompt() / 2 }

// Store adds a recording to a data folder, and returns its link. Lane 0 keeps all.
// Lane 1 keeps the needle and a recent window. In the others each head keeps its own
// random entries and drops one at random in every step, which compresses worst.
func Store(dir string, shape Shape) (link string, err error) {
	db, err := store.Open(dir, 0)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	run, recorder := Record(shape)
	id, link, err := db.Create(run, "")
	if err != nil {
		return "", err
	}
	return link, db.Finish(id, run, "", recorder)
}

// Record makes the recording that Store stores.
func Record(shape Shape) (protocol.Run, *recording.Recorder) {
	g := generator{Shape: shape, random: rand.New(rand.NewPCG(1, 2)), budget: max(2, shape.prompt()/32)}
	run := g.describe()
	recorder := recording.NewRecorder(*run.Plan)
	for step := range shape.Steps {
		s := g.step(step)
		recorder.Add(s)
		for i, l := range s.Lanes {
			r := &run.Result.Lanes[i]
			r.Tokens, r.Logprobs, r.Text = append(r.Tokens, l.Token), append(r.Logprobs, l.Logprob), r.Text+l.Text
			r.Evicted, r.PeakBytes, r.FinalBytes, r.MeanBytes = l.Evicted, max(r.PeakBytes, l.PeakBytes), l.Bytes, l.Bytes
		}
	}
	recorder.Describe(&run)
	return run, recorder
}

type generator struct {
	Shape
	random *rand.Rand
	budget int
	// held is lane → head → positions.
	held [][][]int32
}

func (g *generator) choice() experiment.Choice {
	token := g.random.IntN(20000)
	return experiment.Choice{Token: token, Text: fmt.Sprintf(" w%x", token), Logprob: -3 * g.random.Float32()}
}

func (g *generator) describe() protocol.Run {
	plan := &experiment.Plan{Model: "synthetic", Device: "none", Layers: g.Layers, KVHeads: g.KVHeads, MaxSteps: g.Steps}
	for range g.prompt() {
		c := g.choice()
		plan.Prompt, plan.Pieces = append(plan.Prompt, c.Token), append(plan.Pieces, c.Text)
	}
	spec := &experiment.Spec{Prompt: strings.Join(plan.Pieces, ""), MaxTokens: g.Steps, Shadow: true}
	result := &experiment.Result{Model: plan.Model, Device: plan.Device, PromptTokens: g.prompt()}
	for lane := range g.Lanes {
		l := experiment.LanePlan{Policy: "full", Label: "full", Cache: "f16"}
		if lane > 0 {
			l = experiment.LanePlan{Policy: "random", Label: fmt.Sprint("synthetic ", lane), Budget: g.budget, When: "step", Cache: "f16", PerHead: lane > 1}
		}
		plan.Lanes, spec.Policies = append(plan.Lanes, l), append(spec.Policies, experiment.Policy{Name: l.Policy, Options: map[string]any{"label": l.Label}})
		result.Lanes = append(result.Lanes, experiment.LaneResult{LanePlan: l, Stop: "length"})
		g.held = append(g.held, make([][]int32, g.Layers*g.KVHeads))
	}
	spec.Budget.Entries = g.budget
	summary := protocol.Summary{Kind: protocol.KindExperiment, State: protocol.StateDone, Created: time.Now(), Model: plan.Model, Title: "A synthetic recording"}
	return protocol.Run{Summary: summary, Spec: spec, Plan: plan, Result: result}
}

func (g *generator) step(step int) experiment.Step {
	const entryBytes = 512
	length, heads := g.prompt()+step, g.Layers*g.KVHeads
	s := experiment.Step{Step: step, Trace: &experiment.Trace{Attention: make([]float32, length)}}
	for p := step % 7; p < length; p += 7 {
		s.Trace.Attention[p] = float32(math.Exp2(-10 - 8*g.random.Float64()))
	}
	s.Trace.Attention[g.Needle()] = 0.25
	for lane := range g.Lanes {
		c, kept := g.choice(), length
		var trace experiment.LaneTrace
		shadow := &experiment.Shadow{Agree: true}
		if lane > 0 {
			kept, shadow = g.budget, &experiment.Shadow{KL: g.random.Float32(), Agree: g.random.IntN(4) > 0, Lost: g.random.Float32()}
			for head := range heads {
				trace.Evicted, trace.Lost = append(trace.Evicted, g.evict(lane, head, step)), append(trace.Lost, g.random.Float32())
			}
		}
		bytes := int64(kept * heads * entryBytes)
		s.Trace.Lanes = append(s.Trace.Lanes, trace)
		s.Lanes = append(s.Lanes, experiment.LaneStep{
			Token: c.Token, Text: c.Text, Logprob: c.Logprob, Top: []experiment.Choice{c, g.choice(), g.choice(), g.choice(), g.choice()},
			Position: length, Last: step == g.Steps-1, Entries: kept * heads, Evicted: (length - kept) * heads,
			Bytes: bytes, PeakBytes: bytes, Shadow: shadow,
		})
	}
	return s
}

func (g *generator) evict(lane, head, step int) []int32 {
	held := &g.held[lane][head]
	if step > 0 {
		slot := g.random.IntN(g.budget)
		if lane == 1 {
			slot = 1 + (step-1)%(g.budget-1)
		}
		gone := (*held)[slot]
		(*held)[slot] = int32(g.prompt() + step - 1)
		return []int32{gone}
	}
	evicted := make([]int32, 0, g.prompt()-g.budget)
	for p := range g.prompt() {
		keep := p == g.Needle() || p > g.prompt()-g.budget
		if lane > 1 {
			keep = g.random.IntN(g.prompt()-p) < g.budget-len(*held)
		}
		if keep {
			*held = append(*held, int32(p))
		} else {
			evicted = append(evicted, int32(p))
		}
	}
	return evicted
}
