package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/internal/noise"
)

// warmUp steps are left out of a timing: they record graphs.
const warmUp = 2

// load is a number of lanes with prompts of their own, so that they share no work.
type load struct {
	policy        string
	lanes, prompt int
}

func (s subject) loads() []load {
	return []load{
		{"full", 1, s.entries}, {"full", 8, s.entries}, {"full", s.crowd, s.entries},
		{"h2o", 1, s.entries}, {"h2o", 8, s.entries}, {"h2o", s.crowd, s.entries}, {"lazy", s.crowd, s.entries},
		{"full", 1, s.long},
	}
}

// timing is a load's mean step, over the time in which all its lanes were decoding.
type timing struct {
	step, firstToken float64
	// cacheBytes is what the lanes held in all, halfway through.
	cacheBytes int64
}

// measure prints a table, and returns the seconds of one lane's step, or 0 if the model does not fit.
func (s subject) measure(ctx context.Context, card backend.Backend, bandwidth float64) (alone float64, err error) {
	m, err := engine.New(s.shape.Weights(), engine.Options{Backend: card})
	if errors.Is(err, backend.ErrOutOfMemory) {
		fmt.Printf("Not run: %v.\n", err)
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	fmt.Println("| Policy | Lanes | Prompt | First token, s | Prefill, TFLOP/s | Step, ms | Tokens/s | Share of the limit | Step over the first row's |")
	fmt.Println("|---|---|---|---|---|---|---|---|---|")
	for _, l := range s.loads() {
		t, err := s.time(ctx, m, l)
		if experiment.IsInvalid(err) {
			fmt.Printf("| %s | %d | %d | Not run: %v |\n", l.policy, l.lanes, l.prompt, err)
			continue
		} else if err != nil {
			return 0, err
		}
		if alone == 0 {
			alone = t.step
		}
		limit := float64(s.weightBytes()+t.cacheBytes) / bandwidth
		fmt.Printf("| %s | %d | %d | %.2f | %.3g | %.2f | %.0f | %.1f%% | %.2f |\n",
			l.policy, l.lanes, l.prompt, t.firstToken, s.prefillOperations(l)/t.firstToken/1e12, 1000*t.step, float64(l.lanes)/t.step, 100*limit/t.step, t.step/alone)
	}
	return alone, nil
}

// layerWeights is the number of weights in the matrices of all layers.
func (s subject) layerWeights() int64 {
	c := s.shape.Config
	return int64(c.Layers*c.Hidden) * int64(2*(c.Heads+c.KVHeads)*c.HeadSize+3*c.FFN)
}

// weightBytes is the size of the matrices that a step reads.
func (s subject) weightBytes() int64 {
	return (s.layerWeights() + int64(s.shape.Vocab*s.shape.Hidden)) * int64(s.shape.DType.Size())
}

// prefillOperations counts the multiplications and additions of a load's prompts, in
// the products and in causal attention.
func (s subject) prefillOperations(l load) float64 {
	attention := s.shape.Layers * s.shape.Heads * s.shape.HeadSize * l.prompt
	return 2 * float64(l.lanes*l.prompt) * float64(s.layerWeights()+int64(attention))
}

func (s subject) spec(l load, lane int) (spec experiment.Spec, err error) {
	spec = experiment.Spec{MaxTokens: s.steps, IgnoreEOS: true, Policies: []experiment.Policy{{Name: l.policy}}}
	// Prompts are read in turn, one a step at worst, and the first lanes decode meanwhile.
	spec.MaxTokens += l.lanes - 1
	for _, token := range noise.Tokens(s.shape.Vocab, uint64(lane), l.prompt) {
		spec.Tokens = append(spec.Tokens, int(token))
	}
	spec.Budget, err = experiment.ParseBudget(fmt.Sprint(l.prompt))
	return spec, err
}

func (s subject) time(ctx context.Context, m *engine.Model, l load) (timing, error) {
	jobs := make([]*engine.Job, l.lanes)
	for i := range jobs {
		spec, err := s.spec(l, i)
		if err == nil {
			jobs[i], err = m.Prepare(spec)
		}
		if err != nil {
			return timing{}, err
		}
	}
	stamps, errs, bytes := make([][]float64, l.lanes), make([]error, l.lanes), make([]int64, l.lanes)
	var wg sync.WaitGroup
	start := time.Now()
	for i, job := range jobs {
		wg.Go(func() {
			_, errs[i] = job.Run(ctx, engine.RunOptions{Step: func(step experiment.Step) {
				stamps[i] = append(stamps[i], time.Since(start).Seconds())
				if step.Step == s.steps/2 {
					bytes[i] = step.Lanes[0].Bytes
				}
			}})
		})
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		return timing{}, err
	}
	t, err := overlap(stamps)
	for _, n := range bytes {
		t.cacheBytes += n
	}
	return t, err
}

// overlap reads a timing off the moments of each lane's steps.
func overlap(stamps [][]float64) (t timing, err error) {
	end := stamps[0][len(stamps[0])-1]
	for _, lane := range stamps {
		t.firstToken, end = max(t.firstToken, lane[0]), min(end, lane[len(lane)-1])
	}
	within := slices.DeleteFunc(slices.Clone(stamps[0]), func(at float64) bool { return at < t.firstToken || at > end })
	if len(within) < warmUp+2 {
		return t, experiment.Invalidf("the lanes did not fit on the card together")
	}
	within = within[warmUp:]
	t.step = (within[len(within)-1] - within[0]) / float64(len(within)-1)
	return t, nil
}
