package device

import (
	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
)

// predictions are the results of a call, in the order of the rows of logits.
type predictions struct {
	segments   []backend.Segment
	predicting []int
	answers    []kernel.Answer
	lost       []float32
	// out is by segment, and lacks what answers hold.
	out []backend.Output

	// These are on the card.
	requestsAt, answersAt, lostAt, attentionAt cuda.Ptr
}

// newPredictions makes room for the results, on the host and on the card.
func (m *model) newPredictions(segments []backend.Segment, predicting []int) *predictions {
	n, heads, attention := len(predicting), m.config.Layers*m.config.KVHeads, 0
	r := &predictions{segments: segments, predicting: predicting, answers: make([]kernel.Answer, n), out: make([]backend.Output, len(segments))}
	for row, i := range predicting {
		s, out := segments[i], &r.out[i]
		if s.Predict.Against >= 0 {
			if r.lost == nil {
				r.lost = make([]float32, n*heads)
			}
			out.Lost = r.lost[row*heads:][:heads:heads]
		}
		if s.Predict.Attention {
			out.Attention = make([]float32, len(s.Cache.Heads[0].Positions))
			attention += len(out.Attention)
		}
		if s.Predict.Logits {
			out.Logits = make([]float32, m.config.Vocab)
		}
	}
	parts := m.carve(n*sizeOf[kernel.Request](), n*sizeOf[kernel.Answer](), 4*len(r.lost), 4*attention)
	r.requestsAt, r.answersAt, r.lostAt, r.attentionAt = parts[0], parts[1], parts[2], parts[3]
	return r
}

// requests also returns the length of the longest mean attention asked for.
func (r *predictions) requests() (requests []kernel.Request, slots int) {
	rowOf := make([]int32, len(r.segments))
	for row, i := range r.predicting {
		rowOf[i] = int32(row)
	}
	attention := r.attentionAt
	for _, i := range r.predicting {
		p := r.segments[i].Predict
		request := kernel.Request{
			Cache: mirrorOf(r.segments[i].Cache).Cache, Key: p.Key, Temperature: p.Temperature, TopP: p.TopP,
			TopK: int32(min(max(p.TopK, 0), maxOutputs)), Force: p.Force, Against: -1,
		}
		if p.Against >= 0 {
			request.Against = rowOf[p.Against]
		}
		if n := len(r.out[i].Attention); n > 0 {
			request.Attention, attention, slots = attention, attention.Add(4*n), max(slots, n)
		}
		requests = append(requests, request)
	}
	return requests, slots
}

func (m *model) predict(r *predictions) {
	requests, slots := r.requests()
	s, n, threads := m.stream, len(requests), threadsFor(m.config.Vocab, 16)
	logits, nanLayers := m.logitRow(0)
	cuda.Upload(s, r.requestsAt, requests)
	s.Launch("choose", cuda.Grid{n, 1, 1}, threads, m.shape, r.requestsAt, logits, nanLayers, r.answersAt)
	if r.lost != nil {
		s.Launch("divergence", cuda.Grid{n, 1, 1}, threads, m.shape, r.requestsAt, logits, r.answersAt)
		s.Launch("lost_attention", cuda.Grid{len(r.lost) / n, n, 1}, 128, r.requestsAt, r.lostAt)
	}
	s.Launch("mean_attention", cuda.Grid{ceilDiv(slots, 128), n, 1}, 128, m.shape, r.requestsAt)

	cuda.Download(s, r.answers, r.answersAt)
	cuda.Download(s, r.lost, r.lostAt)
	for row, i := range r.predicting {
		logits, _ := m.logitRow(row)
		cuda.Download(s, r.out[i].Logits, logits)
		cuda.Download(s, r.out[i].Attention, requests[row].Attention)
	}
}

// outputs completes the results once they have arrived.
func (r *predictions) outputs(c *backend.Config) []backend.Output {
	for row, i := range r.predicting {
		a, out := r.answers[row], &r.out[i]
		out.Token, out.Logprob, out.KL = a.Chosen.Token, a.Chosen.Logprob, a.KL
		for j, choice := range a.Top {
			out.Top[j] = backend.Choice(choice)
		}
		for head := range out.Lost {
			if c.Blocks != nil && c.Blocks[head/c.KVHeads].Window > 0 {
				out.Lost[head] = 0
			}
		}
		if out.Logprob != out.Logprob {
			out.NaNLayer = int(a.NaNLayer)
		}
	}
	return r.out
}
