package device

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
)

// pagePool holds the pages of one type, in slabs that it gets from the driver as
// needed. A page's number outlives its address, so pages can be packed into fewer
// slabs when memory is wanted for something else.
type pagePool struct {
	bytes int
	pages []page
	slabs []*slab
	// free pages have memory, and homeless ones are only numbers.
	free, homeless []backend.Page
}

type page struct {
	at   cuda.Ptr
	slab *slab
	used bool
	// movedIn is the last launch of moves that reads or writes the page, counted from 1.
	movedIn int
}

type slab struct {
	at     cuda.Ptr
	used   int
	doomed bool
}

// slabSize is small enough that a partly used slab of each type hardly counts. On a
// real card it is a multiple of the 2 MiB that the driver allocates in.
func slabSize(available int64) int {
	size := 32 << 10
	for size < 32<<20 && int64(size)*512 <= available {
		size *= 2
	}
	return size
}

func (m *model) Alloc(t backend.Type) (backend.Page, error) {
	pool := &m.pages[t]
	if m.pageBytes+int64(pool.bytes) > m.available {
		return 0, fmt.Errorf("%w: the GPU has room for %s of cache", backend.ErrOutOfMemory, humanize.IBytes(uint64(m.available)))
	}
	if len(pool.free) == 0 {
		if err := m.queue(func() { m.addSlab(pool) }); err != nil {
			return 0, err
		}
	}
	p := pop(&pool.free)
	pool.pages[p].used = true
	pool.pages[p].slab.used++
	m.pageBytes += int64(pool.bytes)
	return p, nil
}

func (m *model) Free(t backend.Type, p backend.Page) {
	pool := &m.pages[t]
	pool.pages[p].used = false
	pool.pages[p].slab.used--
	pool.free = append(pool.free, p)
	m.pageBytes -= int64(pool.bytes)
	if m.pageBytes == 0 {
		// An idle model leaves the card to others. A lost card fails the next call too.
		_ = m.do(func() { m.reclaim() })
	}
}

func pop(list *[]backend.Page) backend.Page {
	last := len(*list) - 1
	p := (*list)[last]
	*list = (*list)[:last]
	return p
}

func (m *model) addSlab(pool *pagePool) {
	s := &slab{at: m.alloc(m.slabBytes)}
	if s.at == 0 {
		return
	}
	pool.slabs = append(pool.slabs, s)
	first := len(pool.free)
	for i := range m.slabBytes / pool.bytes {
		if len(pool.homeless) == 0 {
			pool.homeless = append(pool.homeless, backend.Page(len(pool.pages)))
			pool.pages = append(pool.pages, page{})
		}
		p := pop(&pool.homeless)
		pool.pages[p] = page{at: s.at.Add(i * pool.bytes), slab: s}
		pool.free = append(pool.free, p)
	}
	slices.Reverse(pool.free[first:])
}

// reclaim gives the driver the retired memory and every slab that the pages in use can
// do without, and reports whether there was any.
func (m *model) reclaim() bool {
	before := len(m.owned)
	for t := range m.pages {
		m.shrink(&m.pages[t])
	}
	m.freeRetired()
	return len(m.owned) < before
}

func (m *model) shrink(pool *pagePool) {
	if len(pool.slabs) == 0 {
		return
	}
	keep := len(pool.slabs) - len(pool.free)/(m.slabBytes/pool.bytes)
	if keep == len(pool.slabs) {
		return
	}
	slices.SortFunc(pool.slabs, func(a, b *slab) int { return cmp.Compare(b.used, a.used) })
	for i, s := range pool.slabs {
		s.doomed = i >= keep
	}
	moves := pool.evacuation()
	m.copyPages(pool.addresses(pool, moves), pool.bytes)
	if err := m.stream.Wait(); err != nil {
		m.stream.Fail(err)
		return
	}
	pool.settle(moves)
	for _, s := range pool.slabs[keep:] {
		m.free(s.at)
	}
	pool.slabs = pool.slabs[:keep]
	m.epoch++
}

// evacuation pairs each page in use in a doomed slab with a free one in another.
func (pool *pagePool) evacuation() (moves []backend.PagePair) {
	room := slices.DeleteFunc(slices.Clone(pool.free), func(p backend.Page) bool { return pool.pages[p].slab.doomed })
	for p, page := range pool.pages {
		if page.used && page.slab.doomed {
			moves = append(moves, backend.PagePair{From: backend.Page(p), To: pop(&room)})
		}
	}
	return moves
}

// settle makes the pages that moved trade memory with their targets, and takes
// doomed memory from the free pages.
func (pool *pagePool) settle(moves []backend.PagePair) {
	for _, move := range moves {
		from, to := &pool.pages[move.From], &pool.pages[move.To]
		to.slab.used++
		from.at, from.slab, to.slab = to.at, to.slab, from.slab
	}
	pool.free = slices.DeleteFunc(pool.free, func(p backend.Page) bool {
		if !pool.pages[p].slab.doomed {
			return false
		}
		pool.pages[p], pool.homeless = page{}, append(pool.homeless, p)
		return true
	})
}

func (pool *pagePool) addresses(target *pagePool, pairs []backend.PagePair) []kernel.PagePair {
	list := make([]kernel.PagePair, len(pairs))
	for i, pair := range pairs {
		list[i] = kernel.PagePair{From: pool.pages[pair.From].at, To: target.pages[pair.To].at}
	}
	return list
}

func (m *model) copyPages(pairs []kernel.PagePair, bytes int) {
	inBatches(m, pairs, func(list cuda.Ptr, count int) {
		m.stream.Launch("copy_pages", cuda.Grid{count, 1, 1}, 128, list, int32(bytes))
	})
}

func (m *model) CopyPages(from, to backend.Type, pairs []backend.PagePair) error {
	return m.queue(func() {
		addresses := m.pages[from].addresses(&m.pages[to], pairs)
		if from == to {
			m.copyPages(addresses, m.pages[from].bytes)
			return
		}
		inBatches(m, addresses, func(list cuda.Ptr, count int) {
			m.stream.Launch("convert_pages", cuda.Grid{count, 1, 1}, 128, m.shape, list, int32(from), int32(to))
		})
	})
}
