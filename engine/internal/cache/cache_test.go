package cache

import (
	"math/rand/v2"
	"slices"
	"testing"

	"kvlab/engine/backend"
)

var testConfig = backend.Config{Layers: 2, KVHeads: 2, HeadSize: 2}

// labelDevice stores one number in each slot, and fails a test that touches a page it may not.
type labelDevice struct {
	backend.Model
	t     *testing.T
	pages map[typedPage]*[backend.PageSize]int32
}

type typedPage struct {
	kind backend.Type
	page backend.Page
}

func (d *labelDevice) Alloc(t backend.Type) (backend.Page, error) {
	page := backend.Page(0)
	for d.pages[typedPage{t, page}] != nil {
		page++
	}
	d.pages[typedPage{t, page}] = new([backend.PageSize]int32)
	return page, nil
}

func (d *labelDevice) Free(t backend.Type, page backend.Page) {
	if d.pages[typedPage{t, page}] == nil {
		d.t.Fatalf("page %d is freed twice", page)
	}
	delete(d.pages, typedPage{t, page})
}

func (d *labelDevice) CopyPages(from, to backend.Type, pairs []backend.PagePair) error {
	for _, pair := range pairs {
		*d.pages[typedPage{to, pair.To}] = *d.pages[typedPage{from, pair.From}]
	}
	return nil
}

func (d *labelDevice) Move(c *backend.Cache, moves []backend.Move) error {
	for _, m := range moves {
		*d.slot(c, int(m.Head), m.To) = *d.slot(c, int(m.Head), m.From)
	}
	return nil
}

func (d *labelDevice) Clone(_, _ *backend.Cache) error { return nil }
func (d *labelDevice) Drop(*backend.Cache)             {}

func (d *labelDevice) slot(c *backend.Cache, head int, slot int32) *int32 {
	return &d.pages[typedPage{c.Type, c.Heads[head].Pages[slot/backend.PageSize]}][slot%backend.PageSize]
}

// tracked is a cache beside what it should hold: for each head, its entries by position.
type tracked struct {
	*Cache
	want [][]entry
	next int
}

type entry struct{ position, label int32 }

// world is some caches on one pool.
type world struct {
	*testing.T
	random *rand.Rand
	device *labelDevice
	pool   *Pool
	caches []*tracked
}

func newWorld(t *testing.T, seed uint64) *world {
	device := &labelDevice{t: t, pages: map[typedPage]*[backend.PageSize]int32{}}
	return &world{T: t, random: rand.New(rand.NewPCG(seed, 0)), device: device, pool: NewPool(device, testConfig)}
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) add(c *Cache) *tracked {
	added := &tracked{Cache: c, want: make([][]entry, len(c.Heads))}
	w.caches = append(w.caches, added)
	return added
}

// feed appends entries, and writes their labels as a pass would write keys.
func (w *world) feed(c *tracked, labels []int32) {
	w.must(c.Append(c.next, len(labels)))
	for head := range c.want {
		for i, label := range labels {
			*w.device.slot(&c.Cache.Cache, head, int32(len(c.want[head]))) = label
			c.want[head] = append(c.want[head], entry{int32(c.next + i), label})
		}
	}
	c.next += len(labels)
}

func (w *world) labels(n int, values int32) []int32 {
	labels := make([]int32, n)
	for i := range labels {
		labels[i] = w.random.Int32N(values)
	}
	return labels
}

func (w *world) evict(c *tracked) {
	drop, share := make([][]int32, len(c.want)), w.random.Float64()
	for head, entries := range c.want {
		c.want[head] = nil
		for i, e := range entries {
			if w.random.Float64() < share {
				drop[head] = append(drop[head], int32(i))
			} else {
				c.want[head] = append(c.want[head], e)
			}
		}
	}
	w.must(c.Evict(drop))
}

func (w *world) fork(c *tracked, kind backend.Type) {
	forked, err := c.Fork(kind, backend.Signals{})
	w.must(err)
	added := w.add(forked)
	added.next = c.next
	for head, entries := range c.want {
		added.want[head] = slices.Clone(entries)
	}
}

func (w *world) release(c *tracked) {
	c.Release()
	w.caches = slices.DeleteFunc(w.caches, func(other *tracked) bool { return other == c })
}

// check holds every cache to its own history, in dense pages, and the pool's count to the device's.
func (w *world) check() {
	w.Helper()
	for _, c := range w.caches {
		for head, want := range c.want {
			var got []entry
			for i, slot := range c.Order(head) {
				if position := c.Heads[head].Positions[slot]; position == c.Sorted(head)[i] {
					got = append(got, entry{position, *w.device.slot(&c.Cache.Cache, head, slot)})
				}
			}
			if !slices.Equal(got, want) || len(c.Heads[head].Positions) != len(want) || len(c.Heads[head].Pages) != Pages(len(want)) {
				w.Fatalf("head %d holds %v in %d pages, want %v", head, got, len(c.Heads[head].Pages), want)
			}
		}
	}
	var bytes int64
	for page := range w.device.pages {
		bytes += w.pool.PageBytes(page.kind)
	}
	if w.pool.Bytes() != bytes || w.pool.Peak() < bytes {
		w.Fatalf("the pool counts %d bytes with a peak of %d, and the device has %d", w.pool.Bytes(), w.pool.Peak(), bytes)
	}
}

func (w *world) checkNothingLeaks() {
	w.Helper()
	for len(w.caches) > 0 {
		w.release(w.caches[0])
	}
	if len(w.device.pages) > 0 {
		w.Fatalf("%d pages were never freed", len(w.device.pages))
	}
}

func TestCachesThatSharePagesKeepTheirOwnEntries(t *testing.T) {
	for seed := range uint64(40) {
		w := newWorld(t, seed)
		w.add(w.pool.New(backend.F32, false, backend.Signals{}))
		for range 60 {
			c := w.caches[w.random.IntN(len(w.caches))]
			switch w.random.IntN(7) {
			case 0, 1, 2:
				w.feed(c, w.labels(1+w.random.IntN(40), 1<<30))
			case 3, 4:
				w.evict(c)
			case 5:
				w.fork(c, max(c.Type, backend.Type(w.random.IntN(4)/3)))
			default:
				if len(w.caches) > 1 {
					w.release(c)
				}
			}
			w.check()
		}
		w.checkNothingLeaks()
	}
}

func TestSlotsDoNotDependOnSharing(t *testing.T) {
	history := func(seed uint64, shared bool) []backend.Head {
		w := newWorld(t, seed)
		c := w.add(w.pool.New(backend.F32, false, backend.Signals{}))
		for range 10 {
			w.feed(c, w.labels(30, 9))
			if shared {
				w.fork(c, c.Type)
			}
			w.evict(c)
		}
		return c.Heads
	}
	for seed := range uint64(10) {
		if !slices.EqualFunc(history(seed, false), history(seed, true), func(a, b backend.Head) bool { return slices.Equal(a.Positions, b.Positions) }) {
			t.Errorf("seed %d: forks changed a cache's slots", seed)
		}
	}
}

func TestAPrefixIsWhatAPrefillWouldHaveWritten(t *testing.T) {
	resumed := 0
	for seed := range uint64(20) {
		w := newWorld(t, seed)
		prefixes, text := w.pool.NewPrefixes(), w.labels(200, 2)
		for range 20 {
			tokens := slices.Concat(text[:w.random.IntN(len(text))], w.labels(40, 2))
			c := w.add(w.pool.New(backend.F32, false, backend.Signals{}))
			n, err := prefixes.Resume(c.Cache, tokens[:len(tokens)-1])
			w.must(err)
			for head := range c.want {
				for position, token := range tokens[:n] {
					c.want[head] = append(c.want[head], entry{int32(position), token})
				}
			}
			c.next, resumed = n, resumed+n
			w.feed(c, tokens[n:])
			w.must(prefixes.Store(c.Cache, tokens, false))
			w.evict(c)
			limit := w.random.Int64N(100) * w.pool.PageBytes(backend.F32)
			prefixes.Trim(limit)
			w.check()
			if prefixes.Bytes() > limit {
				t.Fatalf("%d bytes are held at a limit of %d", prefixes.Bytes(), limit)
			}
		}
		prefixes.Trim(0)
		w.checkNothingLeaks()
	}
	if resumed == 0 {
		t.Error("no prompt was resumed")
	}
}
