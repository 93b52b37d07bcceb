package evict

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/cache"
	"kvlab/engine/internal/cpu"
	"kvlab/engine/internal/resolve"
	"kvlab/engine/policy"
	"kvlab/internal/noise"
)

// worth has many ties, and favours some heads so much that they would starve the others.
func worth(layer, head int, position int32) float32 {
	key := uint64(layer*8 + head)
	return float32(math.Floor(backend.Uniform(key, position)*12)) + float32(backend.Mix(key, 0)%3*7)
}

func init() {
	policy.Register(policy.Definition{
		Card: experiment.Card{Name: "worth", When: "step"},
		New: policy.Fixed(policy.Scorer{
			// The score goes through the state, which must therefore follow its entry.
			State: 1,
			Observe: func(h *policy.Head) {
				for i, p := range h.Position {
					if h.State[i] == 0 {
						h.State[i] = 1 + worth(h.Layer, h.Index, p)
					}
				}
			},
			Score: func(h *policy.Head, score []float32) {
				for i, state := range h.State {
					score[i] = state - 1
				}
			},
		}),
	})
}

var shape = noise.Shape{Config: backend.Config{Layers: 4, Heads: 3, KVHeads: 3, HeadSize: 16, Hidden: 16, FFN: 16, Vocab: 16}}

// trial is a drawn policy, with what it promises.
type trial struct {
	allocation, share, when      string
	budget, sinks, recent, block int
	inBytes                      bool
	firstLayer                   int
	below                        float32
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func drawTrial(r *rand.Rand) trial {
	c := trial{
		allocation: oneOf(r, "uniform", "pyramid", "adaptive", "model", "{weights: layer * head}"),
		share:      "head", when: oneOf(r, "prompt", "step", "window,every=3", "chunk,chunk=25"),
		budget: oneOf(r, 1, 2, 7, 16, 16, 32, 33), sinks: oneOf(r, 0, 0, 3), recent: oneOf(r, 0, 0, 4), block: oneOf(r, 1, 1, 1, 4),
		firstLayer: oneOf(r, 0, 0, 1), below: oneOf[float32](r, 0, 0, 0, 9),
	}
	c.inBytes = c.budget%backend.PageSize == 0 && c.firstLayer == 0
	if c.allocation == "uniform" {
		c.share = oneOf(r, "head", "head", "layer", "model")
	}
	return c
}

func (c trial) String() string {
	budget := fmt.Sprint(c.budget)
	if c.inBytes {
		budget = fmt.Sprint(c.budget*shape.Layers*shape.KVHeads*backend.F32.EntryBytes(shape.HeadSize), "B")
	}
	text := fmt.Sprintf("worth:budget=%s,allocation=%s,share=%s,sinks=%d,recent=%d,block=%d,layers=%d-,when=%s",
		budget, c.allocation, c.share, c.sinks, c.recent, c.block, c.firstLayer, c.when)
	if c.below > 0 {
		text += fmt.Sprint(",below=", c.below)
	}
	return text
}

func TestEvictionKeepsItsPromises(t *testing.T) {
	weights := shape.Weights()
	device, err := cpu.New(1).Load(weights)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = device.Close() }()
	pool, evicted := cache.NewPool(device, weights.Config), 0
	for seed := range uint64(400) {
		r := rand.New(rand.NewPCG(seed, 0))
		c, prompt, steps := drawTrial(r), 1+r.IntN(90), r.IntN(20)
		asked, _ := experiment.ParsePolicy(c.String())
		plan, err := Resolve(asked, resolve.Env{
			Config: weights.Config, Context: prompt, Prompt: prompt, Total: prompt + steps + 1,
			Locate: func([]experiment.Pin) (resolve.Spans, error) { return nil, nil },
		})
		if err != nil {
			if !strings.Contains(err.Error(), "is below") {
				t.Fatalf("%s: %v", c, err)
			}
			continue
		}
		held := pool.New(backend.F32, true, backend.Signals{})
		if err := c.run(plan, held, prompt, steps); err != nil {
			t.Fatalf("%s, prompt %d: %v", c, prompt, err)
		}
		evicted += min(1, (prompt+steps)*plan.heads()-held.Entries())
		held.Release()
	}
	if evicted < 200 {
		t.Errorf("only %d trials evicted", evicted)
	}
}

// run feeds a lane entries whose content nothing reads.
func (c trial) run(plan *Blueprint, held *cache.Cache, prompt, steps int) error {
	l := plan.Start()
	l.BeginTurn(0, prompt, true)
	before, after := plan.Entries(resolve.Shape{Prompt: prompt, Total: prompt + steps + 1, Reply: steps + 1})
	for fed := 0; fed < prompt+steps; {
		v := &View{Cache: held, Added: 1, Event: Token, Step: max(0, fed-prompt+1)}
		if fed < prompt {
			v.Added, v.Event = plan.PieceLimit(fed, prompt-fed), Piece
		}
		v.Fed = fed + v.Added
		if v.Fed == prompt {
			v.Event = Prompt
		}
		if err := held.Append(fed, v.Added); err != nil {
			return err
		}
		fed = v.Fed
		if held.Entries() > max(before, after)*plan.heads() {
			return fmt.Errorf("at %d it holds %d entries, and planned %d and %d a head", fed, held.Entries(), before, after)
		}
		if err := l.Observe(v); err != nil {
			return err
		}
		was, fires := positionsOf(held), l.stages[0].fires(v)
		if err := l.Apply(v, func(drop [][]int32) error { return l.Evict(v, drop) }); err != nil {
			return err
		}
		if err := c.check(was, positionsOf(held), fires); err != nil || l.OverBudget {
			return fmt.Errorf("at %d, over budget %v: %w", fed, l.OverBudget, err)
		}
	}
	return nil
}

func positionsOf(c *cache.Cache) (heads [][]int32) {
	for head := range c.Heads {
		heads = append(heads, slices.Clone(c.Sorted(head)))
	}
	return heads
}

func (c trial) check(was, now [][]int32, fires bool) error {
	first := c.firstLayer * shape.KVHeads
	if !fires {
		first = len(was)
	}
	if !slices.EqualFunc(was[:first], now[:first], slices.Equal) {
		return fmt.Errorf("a head changed outside the schedule or the layers")
	}
	var had, has, pages int
	// For each head: the best score that went, and the worst that stayed though it could have gone.
	var went, stayed []float32
	for head := first; head < len(was); head++ {
		had, has, pages = had+len(was[head]), has+len(now[head]), pages+cache.Pages(len(now[head]))
		best, worst := float32(math.Inf(-1)), float32(math.Inf(1))
		for i, p := range was[head] {
			score, protected := worth(head/shape.KVHeads, head%shape.KVHeads, p), int(p) < c.sinks || i >= len(was[head])-c.recent
			switch kept := slices.Contains(now[head], p); {
			case protected && !kept:
				return fmt.Errorf("head %d lost the protected position %d", head, p)
			case !kept:
				best = max(best, score)
			case !protected:
				worst = min(worst, score)
			}
		}
		byOwnScores, last := c.block == 1 && c.share == "head", len(now[head]) == 1
		switch {
		case len(now[head]) == 0:
			return fmt.Errorf("head %d keeps nothing", head)
		case c.allocation == "uniform" && len(now[head]) > c.budget:
			return fmt.Errorf("head %d keeps %d", head, len(now[head]))
		case byOwnScores && (best > worst || worst < c.below && !last):
			return fmt.Errorf("head %d lost a score of %g and kept one of %g", head, best, worst)
		case c.share == "layer" && !slices.Equal(now[head], now[head-head%shape.KVHeads]), c.share == "model" && !slices.Equal(now[head], now[first]):
			return fmt.Errorf("head %d differs from those that it shares with", head)
		case !last:
			stayed = append(stayed, worst)
		}
		went = append(went, best)
	}
	allowed := c.budget * (len(was) - first)
	exact := c.block == 1 && c.below == 0 && (!c.inBytes || c.allocation == "uniform")
	switch {
	case has > allowed || c.inBytes && pages*backend.PageSize > allowed:
		return fmt.Errorf("%d entries in %d pages stay, and the budget is %d", has, pages, allowed)
	case exact && c.allocation != "pyramid" && has != min(had, allowed):
		return fmt.Errorf("%d of %d entries stay, and the budget is %d", has, had, allowed)
	case exact && c.allocation == "model" && len(stayed) > 0 && slices.Max(went) > slices.Min(stayed):
		return fmt.Errorf("one head lost a score of %g and another kept one of %g", slices.Max(went), slices.Min(stayed))
	}
	return nil
}

func TestApportionSpendsTheTotalInProportion(t *testing.T) {
	if got := apportion(80, []claim{{1, 1, 99}, {3, 1, 99}}); !slices.Equal(got, []int{20, 60}) {
		t.Errorf("80 at 1 to 3 gives %v", got)
	}
	r := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		claims, least, most := make([]claim, 1+r.IntN(8)), 0, 0
		for i := range claims {
			floor := r.IntN(4)
			claims[i] = claim{oneOf(r, 0, 1, 1, r.Float64(), 1e6), floor, floor + r.IntN(60)}
			least, most = least+claims[i].least, most+claims[i].most
		}
		total := least + r.IntN(200)
		shares, sum := apportion(total, claims), 0
		for i, a := range claims {
			sum += shares[i]
			for j, b := range claims {
				// Moving one entry from a to b must not bring the two nearer to their weights.
				movable := shares[i] > a.least && shares[j] < b.most
				if shares[i] < a.least || shares[i] > a.most || movable && float64(shares[i]-1)*b.weight > float64(shares[j]+1)*a.weight {
					t.Fatalf("%d among %v gives %v", total, claims, shares)
				}
			}
		}
		if sum != min(total, most) {
			t.Fatalf("%d among %v gives %v", total, claims, shares)
		}
	}
}

// A mean far from 0 would ruin plain sums of squares in float32.
func TestATallyEqualsTheStatisticsOfItsQueries(t *testing.T) {
	const size = 4
	r := rand.New(rand.NewPCG(3, 4))
	var sums tally
	var queries [][size]float32
	for n := 1.0; n <= 3*tallyBlock+5; n++ {
		x, y := float32(r.NormFloat64()), float32(r.NormFloat64())
		queries = append(queries, [size]float32{1000 + x, -500 + x + y, y, 7})
		sums.add(queries[len(queries)-1][:], []float32{float32(n), 2}, true)
		var mean [size]float64
		for _, q := range queries {
			for i, v := range q {
				mean[i] += float64(v) / n
			}
		}
		got := sums.stats(size, true)
		for at, covariance := range got.Covariance {
			i, j, want := at/size, at%size, 0.0
			for _, q := range queries {
				want += (float64(q[i]) - mean[i]) * (float64(q[j]) - mean[j]) / n
			}
			if !(math.Abs(float64(covariance)-want) <= 1e-5 && math.Abs(float64(got.Mean[i])-mean[i]) <= 1e-4) || got.PairLength[0] != float32(n+1)/2 {
				t.Fatalf("after %g queries: %+v, want mean %v and %g at %d, %d", n, got, mean, want, i, j)
			}
		}
	}
}
