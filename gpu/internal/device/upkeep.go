package device

import (
	"fmt"
	"slices"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
)

var _ backend.ValueWriter = (*model)(nil)

// Move only adds to a queue, which the next call that does anything else launches.
func (m *model) Move(c *backend.Cache, moves []backend.Move) error {
	for _, move := range moves {
		if n := int32(len(c.Heads[move.Head].Positions)); min(move.From, move.To) < 0 || max(move.From, move.To) >= n {
			return fmt.Errorf("cannot move slot %d to %d in a head of %d", move.From, move.To, n)
		}
	}
	if m.stream == nil {
		return errClosed
	}
	if !m.canJoinMoves(c, moves) {
		if err := m.queue(func() { m.fit(c) }); err != nil {
			return err
		}
	}
	s := mirrorOf(c)
	s.forget()
	common := kernel.Move{Positions: s.Positions, Slots: s.heads[len(c.Heads)].Start, Type: s.Type}
	for _, kept := range keptColumns(c.Signals) {
		common.Columns += flag(kept)
	}
	for _, move := range moves {
		from, to := m.pagesOf(c, move)
		from.movedIn, to.movedIn = m.launchedMoves+1, m.launchedMoves+1
		queued, start := common, s.heads[move.Head].Start
		queued.FromPage, queued.ToPage, queued.From, queued.To = from.at, to.at, start+move.From, start+move.To
		queued.Position = c.Heads[move.Head].Positions[move.From]
		m.moves = append(m.moves, queued)
	}
	return nil
}

func (m *model) pagesOf(c *backend.Cache, move backend.Move) (from, to *page) {
	all, table := m.pages[c.Type].pages, c.Heads[move.Head].Pages
	return &all[table[move.From/backend.PageSize]], &all[table[move.To/backend.PageSize]]
}

// longQueue of moves is launched before any more join it, to bound its memory.
const longQueue = 1 << 17

// canJoinMoves is false for moves that touch a page which those in the queue touch, as
// the moves of one launch have no order. Even another cache's may: it can have read a
// page that both shared, and then have left it to this one.
func (m *model) canJoinMoves(c *backend.Cache, moves []backend.Move) bool {
	if c.Device == nil || !mirrorOf(c).suits(c) || len(m.moves) >= longQueue {
		return false
	}
	return !slices.ContainsFunc(moves, func(move backend.Move) bool {
		from, to := m.pagesOf(c, move)
		return max(from.movedIn, to.movedIn) > m.launchedMoves
	})
}

// launchMoves keeps the queue if it fails, as the moves belong to other calls than the
// one that gets the error. Making some of them twice does no harm.
func (m *model) launchMoves() {
	inBatches(m, m.moves, func(list cuda.Ptr, count int) {
		m.stream.Launch("move_entries", cuda.Grid{ceilDiv(count, 4), 1, 1}, 128, m.shape, list, int32(count))
	})
	if m.stream.Failed() {
		return
	}
	m.launchedMoves++
	m.moves = m.moves[:0]
	if cap(m.moves) > 2*longQueue {
		m.moves = nil
	}
}

func (m *model) Clone(dst, src *backend.Cache) error {
	if src.Device == nil {
		return nil
	}
	return m.queue(func() {
		m.fit(dst)
		if !m.ready(src) {
			return
		}
		to, from := mirrorOf(dst), mirrorOf(src)
		m.copyColumns(to.Cache, from.Cache)
		to.epoch, to.seen = m.epoch, from.seen
		for i, h := range dst.Heads {
			to.positions[i] = min(from.positions[i], len(h.Positions))
		}
		for n := from.seen - min(from.seen, dst.Signals.Queries, src.Signals.Queries); n < from.seen; {
			run := min(from.seen-n, unbroken(dst, n), unbroken(src, n))
			for layer := range m.config.Layers {
				m.stream.Copy(m.query(dst, layer, n), m.query(src, layer, n), run*m.queryBytes())
			}
			n += run
		}
	})
}

func (m *model) SetSums(c *backend.Cache, layer int, src [][]float32) error {
	if err := requireColumn(c, backend.Sum); err != nil {
		return err
	}
	return m.queue(func() {
		if !m.ready(c) {
			return
		}
		s := mirrorOf(c)
		s.forget()
		for kv, sums := range src {
			head := layer*m.config.KVHeads + kv
			column := s.Columns[backend.Sum].Add(4 * int(s.heads[head].Start))
			cuda.Upload(m.stream, column, sums[:min(len(sums), len(c.Heads[head].Positions))])
		}
	})
}

func (m *model) SetKeys(c *backend.Cache, n int, keys []float32) error {
	slots := make([]backend.Slot, n*len(c.Heads))
	for i := range slots {
		slots[i] = backend.Slot{Head: int32(i / n), Slot: int32(i % n)}
	}
	return m.setVectors(c, kernel.Key, slots, keys)
}

func (m *model) SetValues(c *backend.Cache, slots []backend.Slot, values []float32) error {
	return m.setVectors(c, kernel.Value, slots, values)
}

func (m *model) setVectors(c *backend.Cache, which int32, slots []backend.Slot, numbers []float32) error {
	for _, at := range slots {
		if n := len(c.Heads[at.Head].Positions); at.Slot < 0 || int(at.Slot) >= n {
			return fmt.Errorf("cannot set slot %d in a head of %d", at.Slot, n)
		}
	}
	size := m.config.HeadSize
	return m.queue(func() {
		if !m.ready(c) {
			return
		}
		mirrorOf(c).forget()
		for batch := range slices.Chunk(slots, listBytes/(sizeOf[backend.Slot]()+4*size)) {
			list := m.work.lists
			vectors := list.Add(len(cuda.Bytes(batch)))
			cuda.Upload(m.stream, list, batch)
			cuda.Upload(m.stream, vectors, numbers[:len(batch)*size])
			m.stream.Launch("set_vectors", cuda.Grid{len(batch), 1, 1}, 32, m.shape, mirrorOf(c).Cache, which, list, vectors)
			numbers = numbers[len(batch)*size:]
		}
	})
}
