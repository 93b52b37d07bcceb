package cpu

import (
	"math"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
)

// chunk is how many logits are summed in float32 before the sum goes on in float64,
// which keeps a long tail from vanishing beside one likely token.
const chunk = 256

// prediction is what a segment keeps about its logits, and the memory behind its Output.
type prediction struct {
	top             float32
	logTotal        float64
	lost, attention []float32
	// weights is the unnormalised softmax of a segment that others are compared with.
	weights []float32
}

func (p *prediction) logprob(logit float32) float32 {
	return float32(float64(logit) - float64(p.top) - p.logTotal)
}

func (m *model) logitsOf(s *segment) []float32 { return m.pass.logits.Row(s.logitRow)[:m.Vocab] }

func (w *worker) predict(r int) {
	index := w.pass.rows[r].segment
	s, out := &w.pass.segments[index], &w.pass.outputs[index]
	logits, p := w.logitsOf(s), &s.prediction

	out.Top = likeliest(logits)
	p.top = out.Top[0].Logprob
	weights := &w.spare
	if s.compared {
		weights = &p.weights
	}
	*weights = grow(*weights, len(logits))
	p.logTotal = math.Log(exponentials(*weights, logits, p.top))
	for i := range out.Top {
		out.Top[i].Logprob = p.logprob(out.Top[i].Logprob)
	}
	out.Token = out.Top[0].Token
	switch {
	case s.Predict.Force >= 0:
		out.Token = s.Predict.Force
	case s.Predict.Temperature > 0 && !math.IsNaN(p.logTotal):
		out.Token = w.sample(logits, s.Predict, out.Token)
	}
	out.Logprob = p.logprob(logits[out.Token])
	if math.IsNaN(p.logTotal) {
		out.NaNLayer = s.nanLayer
	}
	if s.Predict.Logits {
		out.Logits = logits
	}
	if s.Predict.Attention {
		out.Attention = s.meanAttention()
	}
}

// likeliest gives the largest logits, in the place of their log-probabilities.
func likeliest(logits []float32) (top [backend.TopChoices]backend.Choice) {
	for i := range top {
		top[i].Logprob = minusInfinity
	}
	for from := 0; from < len(logits); from += chunk {
		part := logits[from:min(from+chunk, len(logits))]
		if kernel.Largest(part) <= top[len(top)-1].Logprob {
			continue
		}
		for i, logit := range part {
			rank := len(top)
			for rank > 0 && logit > top[rank-1].Logprob {
				rank--
			}
			if rank < len(top) {
				copy(top[rank+1:], top[rank:])
				top[rank] = backend.Choice{Token: int32(from + i), Logprob: logit}
			}
		}
	}
	return top
}

// exponentials is kernel.Exp with a precise sum.
func exponentials(dst, x []float32, top float32) (total float64) {
	for from := 0; from < len(x); from += chunk {
		total += float64(kernel.Exp(dst[from:], x[from:min(from+chunk, len(x))], top))
	}
	return total
}

func (s *segment) meanAttention() []float32 {
	mean := grow(s.prediction.attention, len(s.Cache.Heads[0].Positions))
	for head := range s.heads {
		accumulate(mean, s.heads[head][backend.Last], 1/float32(len(s.heads)), head)
	}
	s.prediction.attention = mean
	return mean
}

func (w *worker) compare(r int) {
	index := w.pass.rows[r].segment
	s, out := &w.pass.segments[index], &w.pass.outputs[index]
	if s.Predict.Against < 0 {
		return
	}
	other := &w.pass.segments[s.Predict.Against]
	out.KL = w.divergence(other, s)
	s.prediction.lost = grow(s.prediction.lost, len(s.heads))
	for head, h := range s.Cache.Heads {
		if w.blocks[head/w.KVHeads].Window > 0 {
			s.prediction.lost[head] = 0
			continue
		}
		w.spare = append(w.spare[:0], other.heads[head][backend.Last]...)
		for _, position := range h.Positions {
			if int(position) < len(w.spare) {
				w.spare[position] = 0
			}
		}
		s.prediction.lost[head] = kernel.Sum(w.spare)
	}
	out.Lost = s.prediction.lost
}

// divergence is KL(a ‖ b): the mean under a of the logits' difference, less that of the normalisers.
func (w *worker) divergence(a, b *segment) float32 {
	w.spare = grow(w.spare, chunk)
	logits, others := w.logitsOf(a), w.logitsOf(b)
	var sum float64
	for from := 0; from < len(logits); from += chunk {
		part := logits[from:min(from+chunk, len(logits))]
		weights, gaps := a.prediction.weights[from:][:len(part)], w.spare[:len(part)]
		copy(gaps, part)
		kernel.AddScaled(gaps, others[from:][:len(part)], -1)
		sum += float64(kernel.Dot(weights, gaps))
	}
	pa, pb := &a.prediction, &b.prediction
	return float32(max(0, sum/math.Exp(pa.logTotal)-(float64(pa.top)-float64(pb.top))-(pa.logTotal-pb.logTotal)))
}

// sample draws a token. It tries the winner among all that top-k leaves, and while
// that falls outside top-p, the winner among the likelier ones: no sort is needed.
func (w *worker) sample(logits []float32, p *backend.Predict, greedy int32) int32 {
	w.spare = grow(w.spare, 2*len(logits))
	scaled, weights := w.spare[:len(logits)], w.spare[len(logits):]
	for i, logit := range logits {
		scaled[i] = logit / p.Temperature
	}
	top := scaled[greedy]
	if math.IsInf(float64(top), 0) {
		return greedy
	}
	total, floor := exponentials(weights, scaled, top), minusInfinity
	if p.TopK > 0 && p.TopK < len(scaled) {
		floor = w.kthLargest(scaled, p.TopK)
		total = massFrom(floor, scaled, weights)
	}
	for {
		token := gumbelWinner(p.Key, floor, top, scaled, weights)
		floor = math.Nextafter32(scaled[token], -minusInfinity)
		if p.TopP >= 1 || floor > top || massFrom(floor, scaled, weights) < float64(p.TopP)*total {
			return token
		}
	}
}

func massFrom(floor float32, scaled, weights []float32) (total float64) {
	for i, s := range scaled {
		if s >= floor {
			total += float64(weights[i])
		}
	}
	return total
}

// gumbelWinner adds noise to the scaled logits at or above floor. The noise from a
// uniform u is below -log(1-u), which rules out most tokens without a logarithm.
func gumbelWinner(key uint64, floor, top float32, scaled, weights []float32) (winner int32) {
	best, reach := minusInfinity, math.Inf(1)
	for i, s := range scaled {
		if s < floor || 1-backend.Uniform(key, int32(i)) > float64(weights[i])*reach {
			continue
		}
		if noisy := s + backend.Gumbel(key, int32(i)); noisy > best {
			best, winner = noisy, int32(i)
			reach = 2 * math.Exp(float64(top-best))
		}
	}
	return winner
}

// kthLargest keeps between k and 2k candidates, so most values cost one comparison.
func (w *worker) kthLargest(x []float32, k int) float32 {
	kept, floor := w.candidates[:0], minusInfinity
	trim := func() {
		slices.Sort(kept)
		kept = kept[:copy(kept, kept[len(kept)-k:])]
		floor = kept[0]
	}
	for _, v := range x {
		if v > floor || len(kept) < k {
			kept = append(kept, v)
			if len(kept) == 2*k {
				trim()
			}
		}
	}
	trim()
	w.candidates = kept
	return floor
}
