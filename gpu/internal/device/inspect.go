package device

import (
	"fmt"
	"math"
	"reflect"
	"slices"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/kernel"
)

var (
	_ backend.Selector     = (*model)(nil)
	_ backend.VectorReader = (*model)(nil)
	_ backend.PeakReader   = (*model)(nil)
	_ backend.Gatherer     = (*model)(nil)
)

// reading is one thing that the engine wants to know of a cache.
type reading struct {
	subject
	cache *backend.Cache
	// request is a column, newestQueries, a backend.Window, backend.Peaks or a backend.Selection.
	request any
	// An answer has size numbers. Where it is by slot, it has width of them for each,
	// and each KV head's start stride after those of the one before.
	size, width, stride int
	answer              []float32
}

// The requests that package backend has no type for.
type (
	column        int32
	newestQueries int
)

// subject sorts the readings that a gathering holds of a cache, to find one quickly.
type subject struct {
	layer int
	// what is a column, a backend.WindowKind, or the name of another request.
	what any
}

// keptColumns says which of the running columns some signals keep.
func keptColumns(s backend.Signals) [backend.MaxGap + 1]bool {
	return [...]bool{backend.Last: s.Last, backend.Sum: s.Sum, backend.LastActive: s.Threshold > 0, backend.MaxGap: s.Threshold > 0}
}

func requireColumn(c *backend.Cache, col backend.Column) error {
	if col > backend.MaxGap || !keptColumns(c.Signals)[col] {
		return fmt.Errorf("the cache does not keep column %d", col)
	}
	return nil
}

func requireQueries(c *backend.Cache, n int) error {
	if n > c.Signals.Queries {
		return fmt.Errorf("%d queries were asked of a cache that keeps %d", n, c.Signals.Queries)
	}
	return nil
}

// check refuses what would make a kernel read out of bounds.
func (r *reading) check() error {
	switch request := r.request.(type) {
	case column:
		if request < column(backend.KeyNorm) || request > kernel.Values {
			return requireColumn(r.cache, backend.Column(request))
		}
	case newestQueries:
		return requireQueries(r.cache, int(request))
	case backend.Window:
		return requireQueries(r.cache, len(request.Positions))
	case backend.Peaks:
		return requireQueries(r.cache, len(request.Positions))
	case backend.Selection:
		return requireColumn(r.cache, request.Column)
	}
	return nil
}

func (m *model) layerHeads(c *backend.Cache, layer int) []backend.Head {
	return c.Heads[layer*m.config.KVHeads:][:m.config.KVHeads]
}

func (m *model) slotReading(c *backend.Cache, s subject, request any, width int) *reading {
	stride := width * longestHead(m.layerHeads(c, s.layer))
	return &reading{subject: s, cache: c, request: request, size: stride * m.config.KVHeads, width: width, stride: stride}
}

func (m *model) columnReading(c *backend.Cache, layer int, col column) *reading {
	width := 1
	if col >= column(backend.Keys) {
		width = m.config.HeadSize
	}
	return m.slotReading(c, subject{layer, col}, col, width)
}

func (m *model) windowReading(c *backend.Cache, layer int, w backend.Window) *reading {
	rows := len(w.Positions)
	if w.Kind == backend.WeightedAttention {
		rows = m.config.Heads / m.config.KVHeads
	}
	return m.slotReading(c, subject{layer, w.Kind}, w, rows)
}

func (m *model) queryReading(c *backend.Cache, layer, n int) *reading {
	return &reading{subject: subject{layer, "queries"}, cache: c, request: newestQueries(n), size: n * m.queryBytes() / 4}
}

func lowestReading(c *backend.Cache, s backend.Selection) *reading {
	return &reading{subject: subject{0, "lowest"}, cache: c, request: s, size: len(c.Heads)}
}

func (m *model) Read(c *backend.Cache, layer int, col backend.Column, dst [][]float32) error {
	return m.readSlots(m.columnReading(c, layer, column(col)), dst)
}

func (m *model) ReadValues(c *backend.Cache, layer int, dst [][]float32) error {
	return m.readSlots(m.columnReading(c, layer, kernel.Values), dst)
}

func (m *model) ReadWindow(c *backend.Cache, layer int, w backend.Window, dst [][]float32) error {
	return m.readSlots(m.windowReading(c, layer, w), dst)
}

func (m *model) ReadPeaks(c *backend.Cache, layer int, p backend.Peaks, dst [][]float32) error {
	return m.readSlots(m.slotReading(c, subject{layer, "peaks"}, p, 1), dst)
}

func (m *model) readSlots(r *reading, dst [][]float32) error {
	answer, err := m.answer(r)
	if err != nil {
		return err
	}
	for kv, h := range m.layerHeads(r.cache, r.layer) {
		copy(dst[kv][:r.width*len(h.Positions)], answer[kv*r.stride:])
	}
	return nil
}

func (m *model) ReadQueries(c *backend.Cache, layer, n int, dst []float32) error {
	answer, err := m.answer(m.queryReading(c, layer, n))
	copy(dst, answer)
	return err
}

func (m *model) Lowest(c *backend.Cache, s backend.Selection, slots []int32) error {
	answer, err := m.answer(lowestReading(c, s))
	for head, bits := range answer {
		slots[head] = int32(math.Float32bits(bits))
	}
	return err
}

// answer goes to the card unless the last gathering has the answer.
func (m *model) answer(r *reading) ([]float32, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	if known := m.gathered(r); known != nil {
		return known.answer, nil
	}
	if err := m.do(func() { m.fetch([]*reading{r}, make([]float32, r.size)) }); err != nil {
		return nil, err
	}
	return r.answer, nil
}

// gathered is the same reading from the last gathering, if that still holds.
func (m *model) gathered(r *reading) *reading {
	if r.cache.Device == nil || m.stream == nil {
		return nil
	}
	s := mirrorOf(r.cache)
	known := s.find(r)
	if known == nil || s.gathering != m.gatherings {
		return nil
	}
	// The engine may shorten heads without a word.
	first, heads := r.layer*m.config.KVHeads, m.layerHeads(r.cache, r.layer)
	if _, whole := r.request.(backend.Selection); whole {
		heads = r.cache.Heads
	}
	for i, h := range heads {
		if len(h.Positions) != int(s.heads[first+i].Length) {
			return nil
		}
	}
	return known
}

// find gives the gathered reading that asks the same as r, or nil.
func (s *mirror) find(r *reading) *reading {
	for _, known := range s.gathered[r.subject] {
		if reflect.DeepEqual(known.request, r.request) {
			return known
		}
	}
	return nil
}

// forget is called whenever a cache changes.
func (s *mirror) forget() { s.gathered = nil }

// inboxBytes bounds the page-locked memory of one gathering. Beyond so much, copying
// takes far longer than waiting, and the remaining questions are answered when asked.
const inboxBytes = 1 << 30

func (m *model) Gather(questions []backend.Question) error {
	var readings []*reading
	size := 0
	for _, q := range questions {
		for _, r := range m.readingsOf(q) {
			// One that is refused here is refused again, with its error, when it is asked.
			if r.check() == nil && 4*(size+r.size) <= inboxBytes {
				readings, size = append(readings, r), size+r.size
			}
		}
	}
	if len(readings) == 0 {
		return nil
	}
	m.gatherings++
	if err := m.do(func() { m.fetch(readings, m.stream.Inbox(size)) }); err != nil {
		return err
	}
	for _, r := range readings {
		s := mirrorOf(r.cache)
		if s.gathered == nil || s.gathering != m.gatherings {
			s.gathered, s.gathering = map[subject][]*reading{}, m.gatherings
		}
		s.gathered[r.subject] = append(s.gathered[r.subject], r)
	}
	return nil
}

// readingsOf copies what it keeps of a question, whose slices the engine may use again.
func (m *model) readingsOf(q backend.Question) (readings []*reading) {
	for layer := range m.config.Layers {
		for _, col := range q.Columns {
			readings = append(readings, m.columnReading(q.Cache, layer, column(col)))
		}
		if q.Values {
			readings = append(readings, m.columnReading(q.Cache, layer, kernel.Values))
		}
		if q.Queries > 0 {
			readings = append(readings, m.queryReading(q.Cache, layer, q.Queries))
		}
	}
	for layer, windows := range q.Windows {
		for _, w := range windows {
			w.Positions, w.Weights = slices.Clone(w.Positions), slices.Clone(w.Weights)
			readings = append(readings, m.windowReading(q.Cache, layer, w))
		}
	}
	if q.Selection != nil {
		s := *q.Selection
		s.RecentFrom, s.Spans = slices.Clone(s.RecentFrom), slices.Clone(s.Spans)
		readings = append(readings, lowestReading(q.Cache, s))
	}
	return readings
}
