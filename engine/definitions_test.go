package engine

import (
	"encoding/json"
	"math"
	"math/cmplx"
	"slices"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/oracle"
	"kvlab/engine/policy"
)

// The reference cases cover the policies that read queries and values on plain models
// only. These tests hold them to their definitions, in float64, on every kind of layer.

var everyFamily = []string{"llama", "qwen2", "qwen3", "families/smollm3", "families/yarn", "families/mistral", "families/phi3", "families/gemma3"}

// onFamilies runs a test on those of the families that differ in more than their weights.
func onFamilies(t *testing.T, test func(t *testing.T, m *Model, n *naive)) {
	for _, name := range everyFamily[3:] {
		t.Run(name, func(t *testing.T) { test(t, load(t, name, Options{}), newNaive(t, name)) })
	}
}

// turned multiplies a vector's rotary pairs by the mean rotation of some positions, or divides them by it.
func (n *naive) turned(layer int, x []float64, undo bool, at ...int) []float64 {
	r, out := n.Config.Rotation(layer, n.long), slices.Clone(x)
	for i, frequency := range r.InvFreq {
		var by complex128
		for _, p := range at {
			by += cmplx.Rect(r.Amplitude/float64(len(at)), float64(p)*frequency)
		}
		if undo {
			by = 1 / by
		}
		pair := complex(x[i], x[i+len(r.InvFreq)]) * by
		out[i], out[i+len(r.InvFreq)] = real(pair), imag(pair)
	}
	return out
}

// plainQueries is one query head's queries at the positions from one up to another, before rotation.
func (n *naive) plainQueries(layer, head, from, to int) (queries [][]float64) {
	size := n.Config.HeadSize
	for p := from; p < to; p++ {
		queries = append(queries, n.turned(layer, n.memory.Queries[layer][p][head*size:][:size], true, p))
	}
	return queries
}

func meanVector(vectors [][]float64) []float64 {
	mean := make([]float64, len(vectors[0]))
	for _, v := range vectors {
		oracle.AddScaled(mean, v, 1/float64(len(vectors)))
	}
	return mean
}

// candidates is a head's entries from a position on, less those that have left its window.
func (n *naive) candidates(head, from int) []oracle.Entry {
	if window := n.Config.Block(head / n.Config.KVHeads).Window; window > 0 {
		from = max(from, n.fed-window+1)
	}
	return slices.DeleteFunc(slices.Clone(n.memory.Heads[head]), func(e oracle.Entry) bool { return int(e.Position) < from })
}

// keptTheBest fails if, among some heads, an entry went that scores clearly more than one that stayed.
func keptTheBest(t *testing.T, lane experiment.LaneResult, scores map[int]map[int32]float64) {
	t.Helper()
	went, stayed := math.Inf(-1), math.Inf(1)
	for head, byPosition := range scores {
		for p, score := range byPosition {
			if slices.Contains(heads(lane)[head], p) {
				stayed = min(stayed, score)
			} else {
				went = max(went, score)
			}
		}
	}
	if math.IsInf(went-stayed, 0) || !(went <= stayed+1e-4*math.Abs(stayed)) {
		t.Errorf("%s: a score of %g went, and one of %g stayed", lane.Label, went, stayed)
	}
}

func TestExpectedFollowsItsDefinition(t *testing.T) {
	onFamilies(t, func(t *testing.T, m *Model, n *naive) {
		const prompt, sinks, future, epsilon = 72, 3, 9, 0.002
		got := mustRun(t, m, exact(t, prompt, 1, 20, "expected:sinks=3,future=9,epsilon=0.002"))
		n.feedAll(got.plan.Prompt)
		group := n.Config.Heads / n.Config.KVHeads
		for head := range n.memory.Heads {
			layer, entries := head/n.Config.KVHeads, n.candidates(head, sinks)
			attention := make([]float64, len(entries))
			for g := range group {
				queries := n.plainQueries(layer, head%n.Config.KVHeads*group+g, sinks, prompt)
				z := make([]float64, len(entries))
				squares := make([]float64, len(entries))
				// The mean and variance of the logits of the turned queries are the two terms.
				for _, q := range queries {
					q = n.turned(layer, q, false, positionsAsInts(prompt, prompt+future)...)
					for j, e := range entries {
						logit := oracle.Dot(q, e.Key) * n.Config.Block(layer).Scale
						z[j], squares[j] = z[j]+logit/float64(len(queries)), squares[j]+logit*logit/float64(len(queries))
					}
				}
				for j, mean := range z {
					z[j] += (squares[j] - mean*mean) / 2
				}
				oracle.AddScaled(attention, oracle.Softmax(z), 1/float64(group))
			}
			scores := map[int32]float64{}
			for j, e := range entries {
				scores[e.Position] = (attention[j] + epsilon) * math.Sqrt(oracle.Dot(e.Value, e.Value))
			}
			keptTheBest(t, got.Lanes[0], map[int]map[int32]float64{head: scores})
		}
	})
}

func (n *naive) pairLengths(layer int, x []float64) (lengths []float64) {
	rotary := 2 * len(n.Config.Rotation(layer, n.long).InvFreq)
	for _, part := range [][]float64{x[:rotary], x[rotary:]} {
		for i := range len(part) / 2 {
			lengths = append(lengths, math.Hypot(part[i], part[i+len(part)/2]))
		}
	}
	return lengths
}

// queryMeans is a query head's mean query, and the mean lengths of its pairs.
func (n *naive) queryMeans(layer, head, from, to int) (mean, lengths []float64) {
	queries := n.plainQueries(layer, head, from, to)
	var all [][]float64
	for _, q := range queries {
		all = append(all, n.pairLengths(layer, q))
	}
	return meanVector(queries), meanVector(all)
}

// checkTriAttention holds an eviction at the last step to the statistics of the queries from one position up to another.
func (n *naive) checkTriAttention(t *testing.T, lane experiment.LaneResult, prompt, from, to int) {
	t.Helper()
	var coming []int
	for k := range 17 {
		coming = append(coming, n.fed+1<<k)
	}
	group := n.Config.Heads / n.Config.KVHeads
	for head := range n.memory.Heads {
		layer, entries, scores := head/n.Config.KVHeads, n.candidates(head, prompt), map[int32]float64{}
		for g := range group {
			mean, scatter := n.queryMeans(layer, head%n.Config.KVHeads*group+g, from, to)
			oracle.AddScaled(scatter, n.pairLengths(layer, mean), -1)
			query, z := n.turned(layer, mean, false, coming...), make([]float64, len(entries))
			var centre, square float64
			for j, e := range entries {
				z[j] = oracle.Dot(query, e.Key) + oracle.Dot(scatter, n.pairLengths(layer, e.Key))
				centre, square = centre+z[j]/float64(len(z)), square+z[j]*z[j]/float64(len(z))
			}
			for j, e := range entries {
				standard := (z[j] - centre) / math.Sqrt(square-centre*centre)
				if g == 0 || standard > scores[e.Position] {
					scores[e.Position] = standard
				}
			}
		}
		keptTheBest(t, lane, map[int]map[int32]float64{head: scores})
	}
}

// profileOf describes the queries from one position up to another.
func (n *naive) profileOf(t *testing.T, m *Model, from, to int) []byte {
	digest, err := m.Digest()
	if err != nil {
		t.Fatal(err)
	}
	narrow := func(x []float64) (out []float32) {
		for _, v := range x {
			out = append(out, float32(v))
		}
		return out
	}
	p := policy.Profile{Version: policy.ProfileVersion, Digest: digest, Queries: make([][]policy.QueryStats, n.Config.Layers)}
	for layer := range p.Queries {
		for head := range n.Config.Heads {
			mean, lengths := n.queryMeans(layer, head, from, to)
			p.Queries[layer] = append(p.Queries[layer], policy.QueryStats{Mean: narrow(mean), PairLength: narrow(lengths)})
		}
		p.Sensitivity = append(p.Sensitivity, make([]float64, n.Config.KVHeads))
	}
	data, _ := json.Marshal(p)
	return data
}

func TestTriAttentionFollowsItsDefinition(t *testing.T) {
	onFamilies(t, func(t *testing.T, m *Model, n *naive) {
		const prompt, steps = 14, 44
		spec := exact(t, prompt, steps+1, 28, "triattention:every=44")
		got := mustRun(t, m, spec)
		n.feedAll(slices.Concat(got.plan.Prompt, got.Lanes[0].Tokens[:steps]))
		n.checkTriAttention(t, got.Lanes[0], prompt, 4, prompt)

		var err error
		spec.Policies[0], err = policy.Attach(spec.Policies[0].With("profile", "heads.json"), func(string) ([]byte, error) {
			return n.profileOf(t, m, 30, 33), nil
		})
		if err != nil {
			t.Fatal(err)
		}
		n.checkTriAttention(t, mustRun(t, m, spec).Lanes[0], prompt, 30, 33)
	})
}

// raisePeaks feeds tokens to a copy of the memory, and raises each entry of a piece to the most attention that they pay it.
func (n *naive) raisePeaks(peaks map[int]map[int32]float64, tokens []int32, sinks, start, end int32) {
	copied := *n.memory
	copied.Heads, copied.Queries = slices.Clone(copied.Heads), slices.Clone(copied.Queries)
	for i, token := range tokens {
		position := n.fed + i
		n.model.Feed(&copied, token, int32(position), position)
		for head, entries := range copied.Heads {
			layer, window := head/n.Config.KVHeads, n.Config.Block(head/n.Config.KVHeads).Window
			entries = slices.DeleteFunc(slices.Clone(entries), func(e oracle.Entry) bool {
				p := e.Position
				return p >= sinks && p < start || p >= end && int(p) < n.fed || window > 0 && int(p) <= position-window
			})
			for _, logits := range n.model.Scores(entries, copied.Queries[layer][position], layer, head%n.Config.KVHeads) {
				for j, probability := range oracle.Softmax(logits) {
					if peak, scored := peaks[head][entries[j].Position]; scored {
						peaks[head][entries[j].Position] = max(peak, probability)
					}
				}
			}
		}
	}
}

func TestKVzipFollowsItsDefinitionInPieces(t *testing.T) {
	onFamilies(t, func(t *testing.T, m *Model, n *naive) {
		const prompt, piece, sinks = 60, 34, 4
		got := mustRun(t, m, exact(t, prompt, 1, 16, "kvzip:piece=34", "snapkv"))
		n.feedAll(got.plan.Prompt)
		peaks, text := map[int]map[int32]float64{}, convertIDs[int32](got.plan.Prompt)
		for head := range n.memory.Heads {
			peaks[head] = map[int32]float64{}
			for _, e := range n.candidates(head, sinks) {
				peaks[head][e.Position] = 0
			}
		}
		encode := func(s string) []int32 { return m.tokenizer.Continue(s).IDs }
		n.raisePeaks(peaks, slices.Concat(encode("\n\nRepeat the previous context exactly.\n"), text[:piece]), sinks, 0, piece)
		second := slices.Concat(encode("\n\nRepeat the part of the previous context exactly, starting with"), text[piece-8:piece], encode("\n"), text[piece:])
		n.raisePeaks(peaks, second, sinks, piece, prompt)
		keptTheBest(t, got.Lanes[0], peaks)

		entryBytes := int64(len(peaks) * backend.F32.EntryBytes(n.Config.HeadSize))
		if more := got.Lanes[0].PeakBytes - got.Lanes[1].PeakBytes; more <= int64(len(second)-backend.PageSize)*entryBytes {
			t.Errorf("%d tokens of rehearsal add only %d bytes to the peak", len(second), more)
		}
	})
}

// merge blends the values of the entries that go into those that stay.
func (n *naive) merge(evicted [][]int32) {
	length := func(x []float64) float64 { return math.Sqrt(oracle.Dot(x, x)) }
	for head, gone := range evicted {
		entries, sums, weights := n.candidates(head, 0), map[int32][]float64{}, map[int32]float64{}
		for _, e := range entries {
			var nearest oracle.Entry
			best := 0.0
			for _, other := range entries {
				cosine := oracle.Dot(e.Key, other.Key) / length(e.Key) / length(other.Key)
				if slices.Contains(gone, e.Position) && !slices.Contains(gone, other.Position) && cosine > best {
					nearest, best = other, cosine
				}
			}
			if best == 0 {
				continue
			}
			if sums[nearest.Position] == nil {
				sums[nearest.Position] = slices.Clone(nearest.Value)
			}
			weight := best * length(e.Value) / (length(e.Value) + length(nearest.Value) + 1e-6)
			oracle.AddScaled(sums[nearest.Position], e.Value, weight)
			weights[nearest.Position] += weight
		}
		for i, e := range n.memory.Heads[head] {
			if sum := sums[e.Position]; sum != nil {
				n.memory.Heads[head][i].Value = make([]float64, len(sum))
				oracle.AddScaled(n.memory.Heads[head][i].Value, sum, 1/(1+weights[e.Position]))
			}
		}
	}
}

func TestMergeFollowsItsDefinitionAtEveryStep(t *testing.T) {
	onFamilies(t, func(t *testing.T, m *Model, n *naive) {
		spec := exact(t, 0, 8, 20, "h2o:merge=true", "full")
		spec.Tokens = positionsAsInts(20, 80) // equal tokens would tie in a layer that does not rotate
		got := runWith(t, m, spec, RunOptions{Trace: true, Script: []LaneScript{{Tokens: positionsAsInts(80, 88)}, {}}})
		next := n.feedAll(got.plan.Prompt)
		for step, token := range got.Lanes[0].Tokens {
			if want := math.Log(next[token]); !(math.Abs(want-float64(got.Lanes[0].Logprobs[step])) <= 2e-4) {
				t.Fatalf("step %d: the log-probability is %g, want %g", step, got.Lanes[0].Logprobs[step], want)
			}
			n.merge(got.steps[step].Trace.Lanes[0].Evicted)
			n.mask(got.steps[step].Trace.Lanes[0].Evicted)
			next = n.feed(token)
		}
		replayed := runWith(t, m, spec, RunOptions{Script: got.script()})
		sameRun(t, "a replay", replayed.Lanes[0], got.Lanes[0])
		spec.Policies = spec.Policies[1:]
		sameRun(t, "the lane that shared its pages", got.Lanes[1], mustRun(t, m, spec).Lanes[0])
	})
}
