package engine

import (
	"maps"
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/cache"
	"kvlab/engine/internal/evict"
	"kvlab/engine/policy"
)

// This file has what the engine does for scorers that need more than the cache.

// jobText shows scorers the tokenizer and the chat template of a job.
type jobText struct{ *Job }

func (t jobText) Encode(text string) []int32 { return t.model.tokenizer.Continue(text).IDs }

func (t jobText) Piece(token int32) string { return t.model.pieces([]int32{token})[0] }

func (t jobText) Frame() (opening int, handover []int32, err error) {
	first := t.first.prompt
	if len(first.Content) == 0 {
		return 0, t.Encode("\n"), nil
	}
	isUser := func(m experiment.Message) bool { return roleNamed(m.Role) == policy.User }
	if i := slices.IndexFunc(t.first.chat.said, isUser); i >= 0 {
		opening = first.tokenAt(first.Content[i][0])
	}
	spec := experiment.Spec{Date: t.spec.Date, Template: map[string]any{}}
	maps.Copy(spec.Template, t.spec.Template)
	spec.Template["enable_thinking"] = false
	sample, err := t.model.render(spec, conversation{said: []experiment.Message{{Role: "user", Content: "text"}}}, true)
	if err != nil {
		return 0, nil, err
	}
	handover = sample.IDs[sample.tokensOf(sample.Content[0][0], sample.Content[0][1])[1]:]
	if sample.Thinking { // the template cannot turn it off
		handover = slices.Concat(handover, t.Encode(thinkingEnd))
	}
	return opening, handover, nil
}

// viewFor is the latest pass as one lane's policy sees it.
func (s *lockstep) viewFor(l *lane) evict.View {
	view := l.branch.view
	view.Forward = func(copied *cache.Cache, segment backend.Segment) error {
		if err := s.ctx.Err(); err != nil {
			return err
		}
		l.record.frame.PeakBytes = max(l.record.frame.PeakBytes, copied.Bytes())
		_, err := s.job.model.batcher.forward([]backend.Segment{segment})
		return err
	}
	return view
}

// sparse is what the lane's next pass reads.
func (l *lane) sparse() backend.Sparse {
	if l.branch.prefilling() {
		return backend.Sparse{}
	}
	return l.SparseAt(l.branch.fed + 1)
}
