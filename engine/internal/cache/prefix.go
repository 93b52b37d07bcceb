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
	tokens [PrefixBlock]int32
}

type block struct {
	key   blockKey
	pages []backend.Page // head by head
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
func (x *Prefixes) match(kind backend.Type, tokens []int32) (chain []*block) {
	var parent *block
	for at := 0; at+PrefixBlock <= len(tokens); at += PrefixBlock {
		parent = x.blocks[blockKey{parent, kind, [PrefixBlock]int32(tokens[at:])}]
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

// Resume fills an empty cache with the longest stored start of tokens that has the
// signals it needs, and returns that length.
func (x *Prefixes) Resume(c *Cache, tokens []int32) (int, error) {
	x.pool.mu.Lock()
	defer x.pool.mu.Unlock()
	chain := x.match(c.Type, tokens)
	for len(chain) > 0 && c.Signals.Sum && chain[len(chain)-1].sums == nil {
		chain = chain[:len(chain)-1]
	}
	if len(chain) == 0 {
		return 0, nil
	}
	x.touch(chain)
	n, each := len(chain)*PrefixBlock, Pages(PrefixBlock)
	for head := range c.Heads {
		h := &c.Heads[head]
		for _, b := range chain {
			h.Pages = append(h.Pages, b.pages[head*each:(head+1)*each]...)
		}
		x.pool.retain(c.Type, h.Pages)
		c.label(head, 0, n)
	}
	heads := x.pool.Config.KVHeads
	for layer := 0; c.Signals.Sum && layer < x.pool.Config.Layers; layer++ {
		if err := x.pool.Device.SetSums(&c.Cache, layer, chain[len(chain)-1].sums[layer*heads:(layer+1)*heads]); err != nil {
			return 0, err
		}
	}
	return n, nil
}

// Store keeps the whole blocks of a cache that holds exactly tokens, all from a
// prefill. With sums, tokens must end at a block's end.
func (x *Prefixes) Store(c *Cache, tokens []int32, sums bool) error {
	var summed [][]float32
	if sums {
		var err error
		summed, err = c.ReadAll(backend.Sum)
		if err != nil {
			return err
		}
	}
	x.pool.mu.Lock()
	defer x.pool.mu.Unlock()
	chain, each := x.match(c.Type, tokens), Pages(PrefixBlock)
	for i := len(chain); i < len(tokens)/PrefixBlock; i++ {
		b := &block{key: blockKey{kind: c.Type, tokens: [PrefixBlock]int32(tokens[i*PrefixBlock:])}}
		if i > 0 {
			b.key.parent = chain[i-1]
		}
		for _, h := range c.Heads {
			b.pages = append(b.pages, h.Pages[i*each:(i+1)*each]...)
		}
		x.pool.retain(c.Type, b.pages)
		x.grow(b, int64(len(b.pages))*x.pool.PageBytes(c.Type))
		x.blocks[b.key], b.place = b, x.recent.PushFront(b)
		chain = append(chain, b)
	}
	x.touch(chain)
	if sums && chain[len(chain)-1].sums == nil {
		last := chain[len(chain)-1]
		last.sums = summed
		x.grow(last, int64(4*len(summed)*len(tokens)))
	}
	return nil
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
		x.bytes.Add(-b.bytes)
	}
}
