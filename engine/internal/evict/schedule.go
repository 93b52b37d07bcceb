package evict

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/engine/internal/resolve"
)

// sees reports whether the stage is to notice the moment at all. Where a prefill is
// cut depends on other lanes, so a stage must ignore cuts that are not its own.
func (s *stage) sees(v *View) bool { return v.Event != Piece || endsChunk(s.Stage, v) }

func endsChunk(s *resolve.Stage, v *View) bool {
	return s.When == resolve.EachChunk && v.Fed%s.Chunk == 0
}

// fires reports whether the stage's schedule has come round.
func (s *stage) fires(v *View) bool {
	switch s.When {
	case resolve.AfterPrompt:
		return v.Event == Context || v.Event == Prompt
	case resolve.AfterQuestion:
		return v.Event == Question || v.Event == Prompt
	case resolve.AfterFirstToken:
		return v.Event == FirstToken
	case resolve.EachWindow:
		return v.Event >= FirstToken && v.Step%s.Every == 0
	}
	return s.sees(v)
}

// Narrows reports whether a lane with a narrower cache converts it at this moment.
func (p *Blueprint) Narrows(v *View) bool {
	chunkEnds := slices.ContainsFunc(p.Stages, func(s *resolve.Stage) bool { return endsChunk(s, v) })
	return v.Cache.Type != p.Type && (v.Event != Piece || chunkEnds)
}

// Due reports whether the lane would change its cache at this moment, or read only
// part of it in the next pass, if its budget were small enough.
func (l *Lane) Due(v *View) bool {
	for _, s := range l.stages {
		onlyPrompt := v.Step == 0
		if s.fires(v) && (!s.KeepPrompt || !onlyPrompt) {
			return true
		}
	}
	return l.Narrows(v) || v.Event > Context && len(l.SparseLayers()) > 0
}

// SparseAt is what a decode step reads of heads that then hold so many entries. It is
// the zero Sparse as long as that is everything.
func (p *Blueprint) SparseAt(entries int) backend.Sparse {
	if entries <= p.Reading.Pages*backend.PageSize || len(p.SparseLayers()) == 0 {
		return backend.Sparse{}
	}
	return p.Reading
}
