package cache

import (
	"slices"

	"kvlab/engine/backend"
)

// Cache is one sequence's page tables. After an error, only Release may be called.
type Cache struct {
	backend.Cache

	pool *Pool
	// order lists each head's slots by ascending position, and sorted those positions.
	order, sorted [][]int32
	// hidden counts the first of them, which are outside the layer's window.
	hidden []int
	copies []backend.PagePair
	moves  []backend.Move
	holes  []int32
}

// New returns an empty cache.
func (p *Pool) New(t backend.Type, exact bool, signals backend.Signals) *Cache {
	heads := p.Config.Layers * p.Config.KVHeads
	return &Cache{
		Cache: backend.Cache{Type: t, Exact: exact, Signals: signals, Heads: make([]backend.Head, heads)},
		pool:  p, order: make([][]int32, heads), sorted: make([][]int32, heads), hidden: make([]int, heads),
	}
}

// OnDevice is that of the cache's pool.
func (c *Cache) OnDevice(call func(backend.Model) error) error { return c.pool.OnDevice(call) }

// Order lists a head's slots by ascending position, less the hidden. The caller must not change it.
func (c *Cache) Order(head int) []int32 { return c.order[head][c.hidden[head]:] }

// Sorted lists a head's positions in ascending order, less the hidden. The caller must not change it.
func (c *Cache) Sorted(head int) []int32 { return c.sorted[head][c.hidden[head]:] }

// Entries counts the entries of all heads, hidden or not.
func (c *Cache) Entries() int {
	n := 0
	for _, positions := range c.sorted {
		n += len(positions)
	}
	return n
}

// Bytes is the size of the pages that the cache refers to, shared or not.
func (c *Cache) Bytes() int64 {
	pages := 0
	for i := range c.Heads {
		pages += len(c.Heads[i].Pages)
	}
	return int64(pages) * c.pool.PageBytes(c.Type)
}

// Append makes room in every head for the n positions from first on, which must
// be later than all that it holds.
func (c *Cache) Append(first, n int) error {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	for i := range c.Heads {
		h := &c.Heads[i]
		held := len(h.Positions)
		if held%backend.PageSize != 0 {
			if err := c.own(h, held); err != nil {
				return err
			}
		}
		for len(h.Pages) < Pages(held+n) {
			page, err := c.pool.alloc(c.Type)
			if err != nil {
				return err
			}
			h.Pages = append(h.Pages, page)
		}
		c.label(i, first, n)
	}
	return c.flushCopies()
}

func (c *Cache) label(head, first, n int) {
	h := &c.Heads[head]
	for p := int32(first); p < int32(first+n); p++ {
		c.order[head] = append(c.order[head], int32(len(h.Positions)))
		c.sorted[head] = append(c.sorted[head], p)
		h.Positions = append(h.Positions, p)
	}
}

// own makes the page of a slot writable, queueing a copy if it is shared.
func (c *Cache) own(h *backend.Head, slot int) error {
	old := &h.Pages[slot/backend.PageSize]
	if c.pool.refs[c.Type][*old] == 1 {
		return nil
	}
	page, err := c.pool.alloc(c.Type)
	if err != nil {
		return err
	}
	c.copies = append(c.copies, backend.PagePair{From: *old, To: page})
	c.pool.release(c.Type, *old)
	*old = page
	return nil
}

func (c *Cache) flushCopies() error {
	if len(c.copies) == 0 {
		return nil
	}
	err := c.pool.Device.CopyPages(c.Type, c.Type, c.copies)
	c.copies = c.copies[:0]
	return err
}

// Fork returns a cache with the same entries that keeps the given signals. It
// shares the pages, unless t is another type, to which they are then converted.
func (c *Cache) Fork(t backend.Type, signals backend.Signals) (*Cache, error) {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	f := c.pool.New(t, c.Exact, signals)
	f.Long, f.Cut = c.Long, c.Cut
	copy(f.hidden, c.hidden)
	for i, h := range c.Heads {
		f.Heads[i].Positions = slices.Clone(h.Positions)
		f.order[i], f.sorted[i] = slices.Clone(c.order[i]), slices.Clone(c.sorted[i])
	}
	err := f.takePages(c)
	if err == nil {
		err = c.pool.Device.Clone(&f.Cache, &c.Cache)
	}
	if err != nil {
		f.release()
		return nil, err
	}
	return f, nil
}

func (c *Cache) takePages(from *Cache) error {
	var pairs []backend.PagePair
	for i, h := range from.Heads {
		if c.Type == from.Type {
			c.Heads[i].Pages = slices.Clone(h.Pages)
			c.pool.retain(c.Type, h.Pages)
			continue
		}
		for _, old := range h.Pages {
			page, err := c.pool.alloc(c.Type)
			if err != nil {
				return err
			}
			c.Heads[i].Pages = append(c.Heads[i].Pages, page)
			pairs = append(pairs, backend.PagePair{From: old, To: page})
		}
	}
	if len(pairs) == 0 {
		return nil
	}
	return c.pool.Device.CopyPages(from.Type, c.Type, pairs)
}

// SetKeys overwrites the keys in the first n slots of every head.
func (c *Cache) SetKeys(n int, keys []float32) error {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	for i := range c.Heads {
		for slot := 0; slot < n; slot += backend.PageSize {
			if err := c.own(&c.Heads[i], slot); err != nil {
				return err
			}
		}
	}
	if err := c.flushCopies(); err != nil {
		return err
	}
	return c.pool.Device.SetKeys(&c.Cache, n, keys)
}

// Release gives back the pages and columns. A second call does nothing.
func (c *Cache) Release() {
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	c.release()
}

func (c *Cache) release() {
	if c.Heads == nil {
		return
	}
	c.pool.Device.Drop(&c.Cache)
	for _, h := range c.Heads {
		c.pool.release(c.Type, h.Pages...)
	}
	c.Heads, c.order, c.sorted = nil, nil, nil
}

// Read returns a column of one layer: for each KV head, its values by slot.
func (c *Cache) Read(layer int, col backend.Column) ([][]float32, error) {
	config, width := c.pool.Config, 1
	if col == backend.Keys {
		width = config.HeadSize
	}
	dst := make([][]float32, config.KVHeads)
	for k := range dst {
		dst[k] = make([]float32, width*len(c.sorted[layer*len(dst)+k]))
	}
	return dst, c.OnDevice(func(device backend.Model) error { return device.Read(&c.Cache, layer, col, dst) })
}

// ReadAll returns a column for every head.
func (c *Cache) ReadAll(col backend.Column) ([][]float32, error) {
	var all [][]float32
	for layer := range c.pool.Config.Layers {
		heads, err := c.Read(layer, col)
		if err != nil {
			return nil, err
		}
		all = append(all, heads...)
	}
	return all, nil
}
