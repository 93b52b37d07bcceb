package backendtest

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/internal/oracle"
)

// checkSampling works out each choice from the logits that the back end reports.
func checkSampling(r *rig) {
	var predicts []*backend.Predict
	for key := range uint64(4) {
		for _, p := range []backend.Predict{
			{TopP: 1}, {Temperature: 1, TopP: 1}, {Temperature: 0.05, TopP: 1}, {Temperature: 3, TopP: 1, TopK: 1},
			{Temperature: 2, TopP: 1, TopK: 7}, {Temperature: 1, TopP: 1, TopK: 10_000}, {Temperature: 0.7, TopP: 0.3},
			{Temperature: 5, TopP: 1e-6}, {Temperature: 1.5, TopP: 0.5, TopK: 20},
		} {
			p.Key, p.Force, p.Against, p.Logits = backend.Mix(key, uint64(len(predicts))), -1, -1, true
			predicts = append(predicts, &p)
		}
	}
	predicts = append(predicts, &backend.Predict{Temperature: 1, TopP: 1, Force: 0, Against: -1, Logits: true})
	r.expectChoices(predicts)
}

func (r *rig) expectChoices(predicts []*backend.Predict) {
	var feeds []feed
	for i, p := range predicts {
		feeds = append(feeds, r.uncheckedLane(backend.F32, true, backend.Signals{}).prefill(1+i%2).with(p))
	}
	for i, out := range r.forward(feeds...) {
		if want := choose(out.Logits, predicts[i]); out.Token != want {
			r.Errorf("%+v chose token %d, want %d", *predicts[i], out.Token, want)
		}
		probabilities := oracle.Softmax(convert[float64](out.Logits))
		got, want := []float32{out.Logprob}, []float64{math.Log(probabilities[out.Token])}
		for rank, token := range ranking(out.Logits)[:backend.TopChoices] {
			if out.Top[rank].Token != token {
				r.Fatalf("the top choices are %v, want token %d at rank %d", out.Top, token, rank)
			}
			got, want = append(got, out.Top[rank].Logprob), append(want, math.Log(probabilities[token]))
		}
		r.near("log-probabilities", got, want, 2e-6)
	}
}

func ranking(logits []float32) []int32 {
	tokens := make([]int32, len(logits))
	for i := range tokens {
		tokens[i] = int32(i)
	}
	slices.SortStableFunc(tokens, func(a, b int32) int { return cmp.Compare(logits[b], logits[a]) })
	return tokens
}

func choose(logits []float32, p *backend.Predict) int32 {
	ranked := ranking(logits)
	switch {
	case p.Force >= 0:
		return p.Force
	case p.Temperature == 0:
		return ranked[0]
	}
	var scaled []float64
	for rank, token := range ranked {
		if p.TopK <= 0 || rank < p.TopK || logits[token] == logits[ranked[p.TopK-1]] {
			scaled = append(scaled, float64(logits[token]/p.Temperature))
		}
	}
	choice, best, likelier := ranked[0], math.Inf(-1), 0.0
	for rank, probability := range oracle.Softmax(scaled) {
		if p.TopP < 1 && likelier >= float64(p.TopP) && scaled[rank] < scaled[rank-1] {
			break
		}
		likelier += probability
		if noisy := scaled[rank] + float64(backend.Gumbel(p.Key, ranked[rank])); noisy > best {
			choice, best = ranked[rank], noisy
		}
	}
	return choice
}

// checkTies repeats the output matrix's rows, so that every logit has equals.
func checkTies(t *testing.T, b backend.Backend) {
	w := shapes[0].Weights()
	period := 37 * w.Output.Cols * w.Output.DType.Size()
	for i := period; i < len(w.Output.Data); i++ {
		w.Output.Data[i] = w.Output.Data[i-period]
	}
	predicts := []*backend.Predict{greedy()}
	for key := range uint64(6) {
		byCount, byMass := greedy(), greedy()
		byCount.Temperature, byCount.Key, byCount.TopK = 1, key, 2
		byMass.Temperature, byMass.Key, byMass.TopP = 1, key, 1e-3
		predicts = append(predicts, byCount, byMass)
	}
	load(t, b, shapes[0], w).expectChoices(predicts)
}

// checkComparison sets lanes against one that comes after them in the batch.
func checkComparison(r *rig) {
	full := r.newLane(backend.F32, true, allSignals)
	r.forward(full.prefill(45))
	equal, ragged := full.fork(backend.F32, backend.Signals{}), full.fork(backend.F32, backend.Signals{})
	ragged.evict(func(head int, position int32) bool { return head != 1 && scattered(head, position) })
	against, watched := greedy(), greedy()
	against.Against, watched.Attention = 3, true
	outputs := r.forward(
		r.newLane(backend.F32, true, allSignals).prefill(2).with(nil),
		equal.decode().with(against), ragged.decode().with(against), full.decode().with(watched))
	if out := outputs[0]; out.Logprob != 0 || len(out.Logits) != 0 {
		r.Errorf("a segment that does not predict gave %+v", out)
	}
	r.near("KL and loss of an equal lane", append(outputs[1].Lost, outputs[1].KL), make([]float64, len(full.cache.Heads)+1), 0)

	p, q := oracle.Softmax(convert[float64](outputs[3].Logits)), oracle.Softmax(convert[float64](outputs[2].Logits))
	var kl float64
	for i := range p {
		kl += p[i] * math.Log(p[i]/q[i])
	}
	r.near("KL", []float32{outputs[2].KL}, []float64{kl}, 1e-4)

	attention := make([]float64, full.next)
	for head, last := range full.read(backend.Last) {
		oracle.AddScaled(attention, convert[float64](last), 1/float64(len(full.cache.Heads)))
		var lost float64
		for position, a := range last {
			if !slices.Contains(ragged.cache.Sorted(head), int32(position)) {
				lost += float64(a)
			}
		}
		r.near(fmt.Sprintf("attention lost by head %d", head), outputs[2].Lost[head:][:1], []float64{lost}, 1e-5)
	}
	r.near("mean attention", outputs[3].Attention, attention, 1e-5)
}

// checkNaN spoils one weight at a time, and then one lane's keys beside a sound lane.
func checkNaN(t *testing.T, b backend.Backend) {
	shape := shapes[0]
	for layer, tensor := range []func(*backend.Weights) backend.Tensor{
		func(w *backend.Weights) backend.Tensor { return w.Layers[0].Down },
		func(w *backend.Weights) backend.Tensor { return w.Layers[1].K },
		func(w *backend.Weights) backend.Tensor { return w.Output },
	} {
		w := shape.Weights()
		binary.LittleEndian.PutUint32(tensor(w).Data[4*1000:], math.Float32bits(float32(math.NaN())))
		r := load(t, b, shape, w)
		sampled := greedy()
		sampled.Temperature, sampled.TopP, sampled.TopK = 1, 0.9, 5
		for _, out := range r.forward(
			r.uncheckedLane(backend.F32, true, allSignals).prefill(3),
			r.uncheckedLane(backend.F16, false, allSignals).prefill(3).with(sampled),
		) {
			r.expectNaN(out, layer)
		}
	}

	r := load(t, b, shape, shape.Weights())
	sound := r.newLane(backend.F32, true, allSignals)
	spoilt := r.uncheckedLane(backend.F32, true, allSignals)
	r.forward(sound.prefill(3), spoilt.prefill(16))
	r.must(spoilt.cache.SetKeys(16, slices.Repeat([]float32{float32(math.NaN())}, len(spoilt.cache.Heads)*16*r.HeadSize)))
	r.expectNaN(r.forward(spoilt.decode(), sound.decode())[0], 0)

	// The next lane inherits pages whose unwritten slots hold NaN.
	spoilt.cache.Release()
	heir := r.newLane(backend.F32, true, allSignals)
	r.forward(heir.prefill(2), sound.decode())
	r.forward(heir.decode())
	heir.verify()
}

func (r *rig) expectNaN(out backend.Output, layer int) {
	r.Helper()
	if !math.IsNaN(float64(out.Logprob)) || out.NaNLayer != layer {
		r.Errorf("got log-probability %v and layer %d, want NaN and layer %d", out.Logprob, out.NaNLayer, layer)
	}
}
