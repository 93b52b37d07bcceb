package cpu

import (
	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
)

// Lanes with a common past share pages. In a decode step, their blocks that begin with
// the same pages make one task, which reads those pages once for all their queries.
// Each query's sums keep their order, so no bit depends on the company.

// opening names the blocks that begin with one page.
type opening struct {
	backend.Type
	backend.Page
}

func (m *model) pagesOf(g *group, from, to int) []backend.Page {
	return m.pass.segments[g.segment].Cache.Heads[m.head(g)].Pages[from/pageSize : ceilDiv(to, pageSize)]
}

// planBlock adds a decode step's block to the spans, or to one of them with which it
// shares at least half of its pages.
func (m *model) planBlock(index, from, to int) {
	p := &m.pass
	if len(p.segments) == 1 {
		p.spans = append(p.spans, span{group: index, from: from, to: to})
		return
	}
	g := &p.groups[index]
	pages := m.pagesOf(g, from, to)
	key := opening{p.segments[g.segment].Cache.Type, pages[0]}
	if i, ok := p.leaders[key]; ok && m.join(&p.spans[i], index, pages) {
		return
	}
	p.leaders[key] = len(p.spans)
	p.spans = append(p.spans, span{group: index, from: from, to: to})
}

func (m *model) join(leader *span, index int, pages []backend.Page) bool {
	p := &m.pass
	theirs, common := m.pagesOf(&p.groups[leader.group], leader.from, leader.to), 0
	// A lane may see only the start of a page that it shares with a longer one.
	whole := min(leader.to-leader.from, p.groups[index].slots-leader.from, blockSlots) / pageSize
	for common < whole && pages[common] == theirs[common] {
		common++
	}
	// Each thread is left a share of the lanes.
	most := max(m.tileTokens(), ceilDiv(len(p.segments), len(m.team.workers)))
	if 2*common < max(len(pages), len(theirs)) || leader.followers+1 == most {
		return false
	}
	if leader.followers > 0 {
		common = min(common, leader.shared)
	}
	p.company = append(p.company, follower{index, leader.lastFollower})
	leader.followers, leader.lastFollower, leader.shared = leader.followers+1, len(p.company)-1, common
	return true
}

// follower is a group that has joined a span, and the index of the one that joined before it.
type follower struct{ group, before int }

// members lists a span's groups. The list lasts until the next call.
func (w *worker) members(s *span) []*group {
	p := &w.pass
	w.groups = append(w.groups[:0], &p.groups[s.group])
	for i := s.lastFollower; len(w.groups) <= s.followers; i = p.company[i].before {
		w.groups = append(w.groups, &p.groups[p.company[i].group])
	}
	return w.groups
}

// attendTogether is attendBlock for all the groups of a span.
func (w *worker) attendTogether(s *span) {
	members, n := w.members(s), w.group
	t, sharedSlots := w.pass.segments[members[0].segment].Cache.Type, s.shared*pageSize
	shared := w.pagesOf(members[0], s.from, s.from+sharedSlots)
	// own gives the end of a member's block, and the pages after the shared ones.
	own := func(g *group) (to int, pages []backend.Page) {
		to = min(s.from+blockSlots, g.slots)
		return to, w.pagesOf(g, s.from+sharedSlots, to)
	}

	queries := shape(&w.queries, len(members)*n, w.HeadSize)
	for i, g := range members {
		if g.storesItself {
			w.storeSlots(g, g.held, g.slots)
		}
		w.gather(queries, i, w.pass.qkv[0].Row(w.pass.segments[g.segment].first), g.kv)
	}
	scores := shape(&w.scores, queries.Count, sharedSlots)
	w.score(scores, queries, t, shared)
	for i, g := range members {
		to, pages := own(g)
		copyRows(g.weights.From(s.from), scores.Slice(i*n, (i+1)*n), sharedSlots)
		w.score(g.weights.From(s.from+sharedSlots), queries.Slice(i*n, (i+1)*n), t, pages)
		w.weigh(g, s.from, to)
		copyRows(scores.Slice(i*n, (i+1)*n), g.weights.From(s.from), sharedSlots)
	}

	blended := shape(&w.blended, queries.Count, w.HeadSize)
	w.blend(blended, scores, t, shared, sharedSlots)
	for i, g := range members {
		to, pages := own(g)
		partials := w.partialsOf(g, s.from)
		copyRows(partials, blended.Slice(i*n, (i+1)*n), w.HeadSize)
		if len(pages) > 0 {
			w.tile.Blend(partials, g.weights.From(s.from+sharedSlots), w.view(t, pages, false), to-s.from-sharedSlots, true)
		}
		w.finishBlock(g)
	}
}

func copyRows(dst, src kernel.Rows, width int) {
	for r := range src.Count {
		copy(dst.Data[r*dst.Stride:][:width], src.Data[r*src.Stride:])
	}
}
