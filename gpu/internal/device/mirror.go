package device

import (
	"bytes"
	"slices"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
)

// mirror is what the card holds of a cache besides pages: one allocation with the
// heads' lengths, the page tables, the positions and the signal columns. The engine
// does not say what it has changed, so a mirror remembers what it has been sent.
type mirror struct {
	kernel.Cache
	// heads has one more element, at which the last head's room ends.
	heads []kernel.Head

	epoch     int
	tables    [][]backend.Page
	positions []int

	// queries has a ring of Signals.Queries for each layer, into which seen have been written.
	queries cuda.Ptr
	seen    int

	// gathered is what was read ahead in a gathering, while the cache has not changed.
	gathered  map[subject][]*reading
	gathering int
}

func mirrorOf(c *backend.Cache) *mirror { return c.Device.(*mirror) }

// room is the number of slots that a head of n entries is given.
func room(n int) int { return roundUp(n+max(n/8, 64), backend.PageSize) }

// queryBytes is the size of one token's queries in one layer.
func (m *model) queryBytes() int { return 4 * m.config.Heads * m.config.HeadSize }

// query is where the n-th query that a cache has seen is kept.
func (m *model) query(c *backend.Cache, layer, n int) cuda.Ptr {
	ring := c.Signals.Queries
	return mirrorOf(c).queries.Add((layer*ring + (n%ring+ring)%ring) * m.queryBytes())
}

// unbroken is how many queries, from the n-th on, lie in a row before a cache's ring wraps.
func unbroken(c *backend.Cache, n int) int {
	ring := c.Signals.Queries
	return ring - (n%ring+ring)%ring
}

// ready brings the mirrors of caches up to date, and reports whether it could.
func (m *model) ready(caches ...*backend.Cache) bool {
	for _, c := range caches {
		m.fit(c)
	}
	for _, c := range caches {
		m.send(c, 0)
	}
	m.flushPatches()
	return !m.stream.Failed()
}

// fit gives a cache a mirror that is large enough, and not far too large.
func (m *model) fit(c *backend.Cache) {
	if c.Device == nil {
		c.Device = &mirror{tables: make([][]backend.Page, len(c.Heads)), positions: make([]int, len(c.Heads))}
	}
	s := mirrorOf(c)
	if s.queries == 0 && c.Signals.Queries > 0 {
		size := m.config.Layers * c.Signals.Queries * m.queryBytes()
		s.queries = m.alloc(size)
		m.stream.Zero(s.queries, size)
	}
	if !s.suits(c) {
		m.relay(c)
	}
}

func (s *mirror) suits(c *backend.Cache) bool {
	if s.heads == nil {
		return false
	}
	// The slack lets a cache be cut back after each chunk of a prompt and stay in place.
	tolerated := 0
	for i, h := range c.Heads {
		if len(h.Positions) > int(s.heads[i+1].Start-s.heads[i].Start) {
			return false
		}
		tolerated += room(len(h.Positions))/2*3 + 512
	}
	return int(s.heads[len(c.Heads)].Start) <= tolerated
}

// relay moves a mirror to a new allocation. If that fails, the old one stays.
func (m *model) relay(c *backend.Cache) {
	heads := make([]kernel.Head, len(c.Heads)+1)
	for i, h := range c.Heads {
		heads[i].Length = int32(len(h.Positions))
		heads[i+1].Start = heads[i].Start + int32(room(len(h.Positions)))
	}
	_, size := describe(c, heads, 0)
	at := m.alloc(size)
	if at == 0 {
		return
	}
	s := mirrorOf(c)
	fresh, _ := describe(c, heads, at)
	m.stream.Zero(at, size)
	cuda.Upload(m.stream, fresh.Heads, heads)
	if s.heads != nil {
		m.copyColumns(fresh, s.Cache)
	}
	if m.stream.Failed() {
		m.free(at)
		return
	}
	m.free(s.Heads)
	s.Cache, s.heads = fresh, heads
	clear(s.tables)
	s.forget()
}

// describe lays a mirror out from an address on. Moves rely on the signal columns
// following the positions.
func describe(c *backend.Cache, heads []kernel.Head, at cuda.Ptr) (d kernel.Cache, size int) {
	take := func(bytes int) cuda.Ptr {
		size += bytes
		return at.Add(size - bytes)
	}
	signals, slots := c.Signals, int(heads[len(heads)-1].Start)
	d = kernel.Cache{Type: int32(c.Type), BornActive: flag(signals.BornActive), Threshold: signals.Threshold}
	d.Heads = take(len(heads) * sizeOf[kernel.Head]())
	d.Pages = take(slots / backend.PageSize * sizeOf[cuda.Ptr]())
	d.Positions = take(4 * slots)
	for column, kept := range keptColumns(signals) {
		if kept {
			d.Columns[column] = take(4 * slots)
		}
	}
	return d, size
}

func (m *model) copyColumns(to, from kernel.Cache) {
	m.stream.Launch("copy_columns", cuda.Grid{m.config.Layers * m.config.KVHeads, 1, 1}, 256, to, from)
}

// send queues patches for what a mirror lacks. The last fresh slots of each head may
// have been emptied and filled again since it was last sent.
func (m *model) send(c *backend.Cache, fresh int) {
	if m.stream.Failed() {
		return
	}
	s := mirrorOf(c)
	stale := s.epoch != m.epoch
	if stale {
		clear(s.tables)
		clear(s.positions)
		s.epoch = m.epoch
	}
	for i, h := range c.Heads {
		n := len(h.Positions)
		known := min(s.positions[i], n-fresh)
		patch(m, s.Positions.Add(4*(int(s.heads[i].Start)+known)), h.Positions[known:])
		m.sendTable(s, i, &m.pages[c.Type], h.Pages[:ceilDiv(n, backend.PageSize)])
		if int(s.heads[i].Length) != n {
			stale = true
			s.forget()
		}
		s.positions[i], s.heads[i].Length = n, int32(n)
	}
	if stale {
		patch(m, s.Heads, s.heads)
	}
}

func (m *model) sendTable(s *mirror, head int, pool *pagePool, pages []backend.Page) {
	sent := s.tables[head]
	same := min(len(sent), len(pages))
	if !bytes.Equal(cuda.Bytes(sent[:same]), cuda.Bytes(pages[:same])) {
		for same = 0; sent[same] == pages[same]; {
			same++
		}
	}
	addresses := m.patches.addresses[:0]
	for _, p := range pages[same:] {
		addresses = append(addresses, pool.pages[p].at)
	}
	patch(m, s.Pages.Add(sizeOf[cuda.Ptr]()*(int(s.heads[head].Start)/backend.PageSize+same)), addresses)
	s.tables[head], m.patches.addresses = append(sent[:same], pages[same:]...), addresses
}

func (m *model) Drop(c *backend.Cache) {
	if c.Device == nil {
		return
	}
	s := mirrorOf(c)
	c.Device = nil
	// Freeing fails only on a lost card, and then so does the next call.
	_ = m.queue(func() {
		// The cache's moves are still waiting only if their launch has just failed.
		m.moves = slices.DeleteFunc(m.moves, func(move kernel.Move) bool { return move.Positions == s.Positions })
		m.free(s.Heads)
		m.free(s.queries)
	})
}
