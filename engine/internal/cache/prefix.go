package cache

import (
	"container/list"
	"sync/atomic"

	"kvlab/engine/backend"
)

// PrefixBlock is the number of tokens in which prefixes are stored and matched.
const PrefixBlock = 2 * backend.PageSize

// Prefixes keeps the pages that prefills wrote, for later prompts that begin alike.
type Prefixes struct {
	pool   *Pool
	blocks map[blockKey]*block
	// recent has the most recently used block first. A block is never more recent
	// than its parent, so the last one has no child.
	recent list.List
	bytes  atomic.Int64
}

type blockKey struct {
	parent *block
	kind   backend.Type
	long   bool
	tokens [PrefixBlock]int32
}

type block struct {
	key blockKey
	// pages has those of the heads without a window, head by head.
	pages []backend.Page
	// windows, if kept, has the heads with a window as they stood at the end of this block.
	windows []backend.Head
	// sums, if kept, is each head's summed attention at the end of this block.
	sums  [][]float32
	bytes int64
	place *list.Element
}

// NewPrefixes returns an empty prefix cache on the pool.
func (p *Pool) NewPrefixes() *Prefixes { return &Prefixes{pool: p, blocks: map[blockKey]*block{}} }

// Bytes is the size of the pages and sums held.
func (x *Prefixes) Bytes() int64 { return x.bytes.Load() }

// match returns the stored blocks that begin tokens.
func (x *Prefixes) match(c *Cache, tokens []int32) (chain []*block) {
	var parent *block
	for at := 0; at+PrefixBlock <= len(tokens); at += PrefixBlock {
		parent = x.blocks[blockKey{parent, c.Type, c.Long, [PrefixBlock]int32(tokens[at:])}]
		if parent == nil {
			break
		}
		chain = append(chain, parent)
	}
	return chain
}

func (x *Prefixes) touch(chain []*block) {
	for i := len(chain) - 1; i >= 0; i-- {
		x.recent.MoveToFront(chain[i].place)
	}
}

func (b *block) canResume(c *Cache) bool {
	return (!c.Signals.Sum || b.sums != nil) && (!c.pool.Config.Windowed() || b.windows != nil)
}

// Resume fills an empty cache with the longest stored start of tokens that has the
// signals it needs, and returns that length.
func (x *Prefixes) Resume(c *Cache, tokens []int32) (int, error) {
	x.pool.mu.Lock()
	defer x.pool.mu.Unlock()
	chain := x.match(c, tokens)
	for len(chain) > 0 && !chain[len(chain)-1].canResume(c) {
		chain = chain[:len(chain)-1]
	}
	if len(chain) == 0 {
		return 0, nil
	}
	x.touch(chain)
	n, each, first := len(chain)*PrefixBlock, Pages(PrefixBlock), 0
	for head := range c.Heads {
		h := &c.Heads[head]
		if c.window(head) > 0 {
			c.restore(head, chain[len(chain)-1].windows[head])
		} else {
			for _, b := range chain {
				h.Pages = append(h.Pages, b.pages[first:first+each]...)
			}
			c.label(head, 0, n)
			first += each
		}
		x.pool.retain(c.Type, h.Pages)
	}
	heads := x.pool.Config.KVHeads
	for layer := 0; c.Signals.Sum && layer < x.pool.Config.Layers; layer++ {
		if err := x.pool.Device.SetSums(&c.Cache, layer, chain[len(chain)-1].sums[layer*heads:(layer+1)*heads]); err != nil {
			return 0, err
		}
	}
	return n, nil
}

// Store keeps the whole blocks of a cache that has been through a prefill of exactly
// tokens. A snapshot, for which tokens must end at a block's end, also keeps what
// later tokens change: the summed attention, and the heads with a window.
func (x *Prefixes) Store(c *Cache, tokens []int32, snapshot bool) error {
	var summed [][]float32
	if snapshot && c.Signals.Sum {
		var err error
		summed, err = c.ReadAll(backend.Sum)
		if err != nil {
			return err
		}
	}
	x.pool.mu.Lock()
	defer x.pool.mu.Unlock()
	chain, each := x.match(c, tokens), Pages(PrefixBlock)
	for i := len(chain); i < len(tokens)/PrefixBlock; i++ {
		b := &block{key: blockKey{kind: c.Type, long: c.Long, tokens: [PrefixBlock]int32(tokens[i*PrefixBlock:])}}
		if i > 0 {
			b.key.parent = chain[i-1]
		}
		for head, h := range c.Heads {
			if c.window(head) == 0 {
				b.pages = append(b.pages, h.Pages[i*each:(i+1)*each]...)
			}
		}
		x.pool.retain(c.Type, b.pages)
		// A block without pages still counts its tokens, or it would never be trimmed.
		x.grow(b, max(int64(len(b.pages))*x.pool.PageBytes(c.Type), 4*PrefixBlock))
		x.blocks[b.key], b.place = b, x.recent.PushFront(b)
		chain = append(chain, b)
	}
	x.touch(chain)
	if snapshot {
		x.keepSnapshot(chain[len(chain)-1], c, summed)
	}
	return nil
}

func (x *Prefixes) keepSnapshot(b *block, c *Cache, sums [][]float32) {
	if b.sums == nil && sums != nil {
		b.sums = sums
		x.grow(b, 4*int64(c.Entries()))
	}
	if b.windows != nil || !x.pool.Config.Windowed() {
		return
	}
	b.windows = c.snapshot()
	for _, h := range b.windows {
		x.pool.retain(c.Type, h.Pages)
		x.grow(b, int64(len(h.Pages))*x.pool.PageBytes(c.Type)+4*int64(len(h.Positions)))
	}
}

func (x *Prefixes) grow(b *block, bytes int64) {
	b.bytes += bytes
	x.bytes.Add(bytes)
}

// Trim drops the least recently used blocks until at most limit bytes are held.
func (x *Prefixes) Trim(limit int64) {
	x.pool.mu.Lock()
	defer x.pool.mu.Unlock()
	for x.Bytes() > max(limit, 0) {
		b := x.recent.Remove(x.recent.Back()).(*block)
		delete(x.blocks, b.key)
		x.pool.release(b.key.kind, b.pages...)
		for _, h := range b.windows {
			x.pool.release(b.key.kind, h.Pages...)
		}
		x.bytes.Add(-b.bytes)
	}
}
