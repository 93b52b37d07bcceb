package engine

import (
	"math"
	"slices"
)

// simulatedRequests is the most requests that a simulated pool starts with. A larger pool is scaled down.
const simulatedRequests = 1024

// Concurrent is the most requests that hold memory at once in a pool of so many bytes, if
// more are always waiting. The requests come in turn, again and again; those that cannot fit
// are passed over. It plays through the engine's admission and batching, without the model,
// in passes of the size that the CPU takes.
func Concurrent(poolBytes int64, requests []Footprint) int {
	requests = slices.DeleteFunc(slices.Clone(requests), func(f Footprint) bool { return f.ReservedBytes > poolBytes || f.ReservedBytes <= 0 })
	if len(requests) == 0 {
		return 0
	}
	var sum, largest float64
	for _, f := range requests {
		sum, largest = sum+float64(f.ReservedBytes), max(largest, float64(f.ReservedBytes))
	}
	pool := min(float64(poolBytes), max(largest, simulatedRequests*sum/float64(len(requests))))
	// Fewer prompts take fewer passes to read, so replies must shrink alike to overlap them as much.
	scale := pool / float64(poolBytes)
	for i, f := range requests {
		requests[i].steps, requests[i].settlesAt = int(math.Ceil(scale*float64(f.steps))), int(scale*float64(f.settlesAt))
	}
	s := simulation{requests: requests, free: int64(pool), due: map[int][]refund{}}
	// The count has settled when the pool has been through several generations.
	for ; s.ended < max(8*s.peak, len(requests)); s.pass++ {
		s.admit()
		s.prefill()
		s.refund()
	}
	return int(math.Round(float64(s.peak) / scale))
}

// simulation is a pool under a steady load, pass by pass.
type simulation struct {
	requests []Footprint
	free     int64
	pass     int
	// started and ended count requests, and peak is the largest difference that they have had.
	started, ended, peak int
	// reading has the requests that wait for a piece of their prompt, in order.
	reading []reader
	// due lists, by pass, what decoding requests will give back.
	due map[int][]refund
}

type reader struct {
	request *Footprint
	left    int
}

type refund struct {
	bytes int64
	ends  bool
}

func (s *simulation) admit() {
	for {
		next := &s.requests[s.started%len(s.requests)]
		if next.ReservedBytes > s.free {
			return
		}
		s.free -= next.ReservedBytes
		s.reading = append(s.reading, reader{next, next.reads})
		s.started++
		s.peak = max(s.peak, s.started-s.ended)
	}
}

// prefill serves the pieces of one pass. A request that has more to read goes to the back.
func (s *simulation) prefill() {
	tokens := 0
	for range len(s.reading) {
		r := s.reading[0]
		piece := min(r.left, r.request.piece)
		if tokens > 0 && tokens+piece > usualPassTokens {
			return
		}
		tokens += piece
		r.left -= piece
		s.reading = s.reading[1:]
		if r.left > 0 {
			s.reading = append(s.reading, r)
		} else {
			s.decode(r.request)
		}
	}
}

// decode schedules the rest of a request, whose step 0 was this pass.
func (s *simulation) decode(f *Footprint) {
	end := s.pass + max(0, f.steps-1)
	settles := min(end, s.pass+f.settlesAt)
	s.due[settles] = append(s.due[settles], refund{bytes: f.ReservedBytes - f.SettledBytes})
	s.due[end] = append(s.due[end], refund{bytes: f.SettledBytes, ends: true})
}

func (s *simulation) refund() {
	for _, r := range s.due[s.pass] {
		s.free += r.bytes
		if r.ends {
			s.ended++
		}
	}
	delete(s.due, s.pass)
}
