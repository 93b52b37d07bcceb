package policy

import (
	"math"
	"slices"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/policy/column"
)

func near(got float32, want float64) bool { return math.Abs(float64(got)-want) <= 1e-5 }

func TestLazySingleValues(t *testing.T) {
	for _, c := range [][4]float64{{100, 1, 1, 1}, {10, 50, .462950, .900332}, {3, 0, 0, 0}, {0, 0, 0, 1}} {
		code, paper := recurrence(c[0], c[1], false), recurrence(c[0], c[1], true)
		if !near(float32(code), c[2]) || !near(float32(paper), c[3]) {
			t.Errorf("idle %g, gap %g: code %g, paper %g", c[0], c[1], code, paper)
		}
	}
}

func randomKeys(n, size int) *Head {
	h := &Head{HeadSize: size, Position: make([]int32, n), Protected: make([]bool, n), Keys: make([]float32, n*size)}
	for i := range h.Keys {
		h.Keys[i] = float32(backend.Uniform(1, int32(i))) - 0.5
	}
	for i := range n {
		h.Position[i], h.KeyNorm = int32(i), append(h.KeyNorm, column.Norm(h.Key(i)))
	}
	return h
}

func TestRKVEqualsTheWholeCosineMatrix(t *testing.T) {
	const n, window = 150, 2
	h := randomKeys(n, 24)
	h.WindowLogits = [][]float32{h.Keys[:n], h.Keys[n : 2*n]}
	redundant, duplicates := make([]float64, n), 0
	for i := range n {
		row, latest := make([]float64, n), 0
		for j := range n {
			for c, v := range h.Key(j) {
				row[j] += float64(v * h.Key(i)[c] / h.KeyNorm[i] / h.KeyNorm[j])
			}
			row[i] = 0
			if row[j] > 0.5 {
				latest, duplicates = j, duplicates+1
			}
		}
		row[latest] = 0
		for j, cosine := range row {
			redundant[j] += cosine / n
		}
	}
	column.Softmax(redundant, redundant)
	votes := make([]float64, n-window)
	for _, logits := range h.WindowLogits {
		row := make([]float32, n-window)
		column.Softmax(row, logits[:n-window])
		for j, p := range row {
			votes[j] += float64(p) / window
		}
	}
	scorer, err := rkv.New(Settings{Values: map[string]any{"window": window, "pool": 3, "lambda": 0.07}})
	if err != nil || duplicates == 0 {
		t.Fatal(err, duplicates)
	}
	score := make([]float32, n)
	scorer.Score(h, score)
	for j := range votes {
		want := 0.07*slices.Max(votes[max(0, j-1):min(len(votes), j+2)]) - 0.93*redundant[j]
		if !(math.Abs(float64(score[j])-want) <= 1e-8) {
			t.Fatalf("entry %d scores %g, want %g", j, score[j], want)
		}
	}
}

func TestKeyformerAddsASoftmaxOfNoisyLogits(t *testing.T) {
	h := &Head{Position: []int32{0, 3, 4}, Attention: []float32{.7, .1, .2}, State: make([]float32, 6), MaxTokens: 10}
	want := make([]float64, 3)
	for _, step := range []int{0, 0, 5} {
		h.Step, h.Seed = step, uint64(step)
		addNoisyAttention(h)
		logits := make([]float64, 3)
		for i, a := range h.Attention {
			logits[i] = (math.Log(float64(a)) - math.Log(-math.Log(h.Noise(i)))) / (1 + float64(step)/10)
		}
		column.Softmax(logits, logits)
		for i := range want {
			want[i] += logits[i]
			if !near(h.State[2*i], want[i]) {
				t.Fatalf("step %d: entry %d has %g, want %g", step, i, h.State[2*i], want[i])
			}
		}
	}
}

func TestKMeansKeepsTheMemberNearestEachCentre(t *testing.T) {
	h := &Head{HeadSize: 1, Budget: 3, Keys: []float32{0, 101, 1, 100, 2, 102, 50}, Protected: []bool{6: true}}
	score := make([]float32, 7)
	scoreClusters(h, score)
	if score[1] != 3 || score[2] != 3 || slices.Max([]float32{score[0], score[3], score[4], score[5]}) >= 1 {
		t.Errorf("scores are %v", score)
	}
}

func TestKMeansKeepsTheNewerOfAPair(t *testing.T) {
	const size = 16
	for seed := range uint64(50) {
		h := &Head{HeadSize: size, Budget: 1, Protected: make([]bool, 2)}
		for i := range int32(2 * size) {
			h.Keys = append(h.Keys, backend.Gumbel(seed, i))
		}
		score := make([]float32, 2)
		scoreClusters(h, score)
		if score[1] != 2 {
			t.Fatalf("seed %d: scores are %v", seed, score)
		}
	}
}

func TestEveryCardIsComplete(t *testing.T) {
	for _, d := range registry.all[:25] {
		card := d.complete().Card
		if card.Idea == "" || card.Fails == "" || card.Paper != "" && card.Departs == "" {
			t.Errorf("%s lacks its idea, its departures or where it fails", card.Name)
		}
		seen := map[string]bool{}
		for _, o := range card.Options {
			if o.Type == "" || o.Help == "" || seen[o.Name] {
				t.Errorf("%s: option %+v", card.Name, o)
			}
			seen[o.Name] = true
		}
	}
}

func TestOnwardFollowsAttentionOnceAnEntryHasSettled(t *testing.T) {
	h := &Head{
		Newest: 12, Position: []int32{0, 1, 2, 10}, State: []float32{0, .2, 0, .3},
		Attention: []float32{.4, .4, .1, .1}, AttentionSum: []float32{9, 5, 1.8, 1},
	}
	fadingAttention(0.75)(h)
	for i, want := range []float64{0, .25, .1, .3} {
		if !near(h.State[i], want) {
			t.Errorf("position %d has %g, want %g", h.Position[i], h.State[i], want)
		}
	}
}

func TestOnwardHandsAttentionToLaterEntries(t *testing.T) {
	// The keys' mean direction is (1, 0), so their distances are 1, 1 and 0.
	h := &Head{
		HeadSize: 2, Newest: 3, Position: []int32{0, 2, 3}, Keys: []float32{0, 1, 0, -1, 1, 0},
		KeyNorm: []float32{1, 1, 1}, ValueNorm: []float32{1, 2, 3}, State: []float32{.8, 0, 0},
	}
	for _, c := range []struct {
		novelty, reach float64
		want           []float64
	}{
		{0, 0, []float64{.68, .4, .6}},
		{0, 2, []float64{.68, .6, .75}},
		{2, 2, []float64{.68, .6, 0}},
	} {
		score := make([]float32, 3)
		onwardScore(c.novelty, c.reach)(h, score)
		if !slices.EqualFunc(score, c.want, near) {
			t.Errorf("novelty %g, reach %g: scores are %v, want %v", c.novelty, c.reach, score, c.want)
		}
	}
}
