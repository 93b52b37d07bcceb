package engine

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/policy/column"
)

// A span grows from a peak of lost attention over neighbours that lost at least
// spanShare as much, across gaps shorter than spanGap, and then to whole words.
const (
	maxSpans   = 5
	spanShare  = 0.15
	spanGap    = 3
	spanTokens = 24
)

// diagnose finds what the full lane was attending to that a diverging branch had dropped.
func (s *lockstep) diagnose(b, full *branch) (*experiment.Diagnosis, error) {
	lost, heads := make([]float64, full.fed), float64(len(full.cache.Heads))
	for layer := range s.job.model.config.Layers {
		err := eachLost(b, full, layer, func(_ int, position int32, attention float32) {
			lost[position] += float64(attention) / heads
		})
		if err != nil {
			return nil, err
		}
	}
	m := s.job.model
	return &experiment.Diagnosis{
		Step: s.step, Full: m.choices(&full.output), Lane: m.choices(&b.output),
		Spans: lostSpans(lost, m.pieces(slices.Concat(full.turn.prompt.IDs, full.reply.tokens))),
	}, nil
}

// eachLost visits the entries of one layer that the full lane holds and a branch lacks,
// each with the full lane's newest attention to it.
func eachLost(b, full *branch, layer int, visit func(head int, position int32, attention float32)) error {
	last, err := full.cache.Read(layer, backend.Last)
	if err != nil {
		return err
	}
	for k, bySlot := range last {
		head := layer*len(last) + k
		held, slots := b.cache.Sorted(head), full.cache.Order(head)
		for i, position := range full.cache.Sorted(head) {
			for len(held) > 0 && held[0] < position {
				held = held[1:]
			}
			if len(held) == 0 || held[0] != position {
				visit(head, position, bySlot[slots[i]])
			}
		}
	}
	return nil
}

// lostSpans ranks the spans around the highest values of lost, which it uses up.
func lostSpans(lost []float64, pieces []string) []experiment.Span {
	spans := []experiment.Span{}
	for len(spans) < maxSpans {
		peak := slices.Index(lost, slices.Max(lost))
		if lost[peak] <= 0 {
			break
		}
		start, end := reach(lost, peak, -1), reach(lost, peak, 1)+1
		for start > 0 && end-start < spanTokens && lost[start-1] >= 0 && oneWord(pieces[start-1], pieces[start]) {
			start--
		}
		for end < len(lost) && end-start < spanTokens && lost[end] >= 0 && oneWord(pieces[end-1], pieces[end]) {
			end++
		}
		spans = append(spans, experiment.Span{Start: start, End: end, Text: strings.Join(pieces[start:end], ""), Lost: column.Sum(lost[start:end])})
		for p := start; p < end; p++ {
			lost[p] = -1 // taken
		}
	}
	slices.SortStableFunc(spans, func(a, b experiment.Span) int { return cmp.Compare(b.Lost, a.Lost) })
	return spans
}

// reach is the furthest position, in one direction, that belongs with a peak.
func reach(lost []float64, peak, direction int) int {
	edge := peak
	for n, p := 1, peak+direction; n < spanTokens/2 && p >= 0 && p < len(lost) && lost[p] >= 0; n, p = n+1, p+direction {
		if (p-edge)*direction > spanGap {
			break
		}
		if lost[p] >= spanShare*lost[peak] {
			edge = p
		}
	}
	return edge
}

func oneWord(left, right string) bool {
	a, _ := utf8.DecodeLastRuneInString(left)
	b, _ := utf8.DecodeRuneInString(right)
	return (unicode.IsLetter(a) || unicode.IsDigit(a)) && (unicode.IsLetter(b) || unicode.IsDigit(b))
}
