package device

import (
	"slices"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
)

// batchBytes is the card's scratch memory for answers, unless a single one needs more.
const batchBytes = 64 << 20

// fetch queues the work that answers readings, one after the other in memory that
// has room for them all.
func (m *model) fetch(readings []*reading, memory []float32) {
	var caches []*backend.Cache
	room, argumentBytes := min(4*len(memory), batchBytes), 0
	for _, r := range readings {
		caches = append(caches, r.cache)
		room = max(room, 4*r.size)
		argumentBytes = max(argumentBytes, m.windowBytes(r))
	}
	parts := m.carve(room, argumentBytes, searchBytes(readings))
	if !m.ready(slices.Compact(caches)...) {
		return
	}
	b := batch{model: m, answers: parts[0], windowRoom: parts[1], searchRoom: parts[2]}
	for _, r := range readings {
		if 4*(b.size+r.size) > room {
			memory = memory[b.launch(memory):]
		}
		r.answer = memory[b.size:][:r.size]
		b.add(r)
	}
	b.launch(memory)
}

// batch is readings whose answers are on the card together. All their columns take one
// launch, as do all their searches, and all answers one copy.
type batch struct {
	*model
	answers, windowRoom, searchRoom cuda.Ptr

	size, longest int
	columns       []kernel.Reading
	searches      []kernel.Search
	// bounds is what the searches protect, to be put in searchRoom.
	bounds []int32
}

func (b *batch) add(r *reading) {
	out, cache := b.answers.Add(4*b.size), mirrorOf(r.cache).Cache
	b.size += r.size
	switch request := r.request.(type) {
	case column:
		b.longest = max(b.longest, r.stride/r.width)
		b.columns = append(b.columns, kernel.Reading{Cache: cache, Out: out, Stride: uint64(r.stride), Layer: int32(r.layer), Column: int32(request)})
	case backend.Selection:
		b.longest = max(b.longest, longestHead(r.cache.Heads))
		b.addSearch(cache, request, out)
	case newestQueries:
		b.copyQueries(r, int(request), out)
	case backend.Window:
		queries := b.keptQueries(r, request.Positions)
		for i := range queries {
			queries[i].Oldest = max(queries[i].Oldest, request.Oldest)
			if request.Kind == backend.WeightedAttention {
				queries[i].Weight = request.Weights[i]
			}
		}
		b.launchWindow(r, int32(request.Kind), queries, nil, out)
	case backend.Peaks:
		b.launchWindow(r, kernel.Peaks, b.keptQueries(r, request.Positions), request.Spans, out)
	}
}

// launch queues what is left to do and the copy into memory, starts the batch afresh,
// and returns the number of values copied.
func (b *batch) launch(memory []float32) int {
	c := b.config
	inBatches(b.model, b.columns, func(list cuda.Ptr, count int) {
		blocks := min(ceilDiv(b.longest, 128), ceilDiv(busyBlocks, c.KVHeads*count))
		b.stream.Launch("read_columns", cuda.Grid{blocks, c.KVHeads, count}, 128, b.shape, list)
	})
	cuda.Upload(b.stream, b.searchRoom, b.bounds)
	inBatches(b.model, b.searches, func(list cuda.Ptr, count int) {
		b.stream.Launch("lowest", cuda.Grid{c.Layers * c.KVHeads, count, 1}, min(256, threadsFor(b.longest+1, 4)), b.shape, list)
	})
	size := b.size
	cuda.Download(b.stream, memory[:size], b.answers)
	b.size, b.longest, b.columns, b.searches, b.bounds = 0, 0, nil, nil, nil
	return size
}

func searchBytes(readings []*reading) (bytes int) {
	for _, r := range readings {
		if s, ok := r.request.(backend.Selection); ok {
			bytes += 4*r.size + 8*len(s.Spans)
		}
	}
	return bytes
}

func (b *batch) addSearch(cache kernel.Cache, s backend.Selection, out cuda.Ptr) {
	search := kernel.Search{Cache: cache, Slots: out, SpanCount: int32(len(s.Spans)), Column: int32(s.Column), Layerwise: flag(s.Layerwise)}
	search.RecentFrom = b.searchRoom.Add(4 * len(b.bounds))
	b.bounds = append(b.bounds, s.RecentFrom[:b.config.Layers*b.config.KVHeads]...)
	search.Spans = b.searchRoom.Add(4 * len(b.bounds))
	for _, span := range s.Spans {
		b.bounds = append(b.bounds, span[:]...)
	}
	b.searches = append(b.searches, search)
}

func (b *batch) copyQueries(r *reading, count int, out cuda.Ptr) {
	seen := mirrorOf(r.cache).seen
	for n := seen - count; n < seen; {
		run := min(seen-n, unbroken(r.cache, n))
		b.stream.Copy(out, b.query(r.cache, r.layer, n), run*b.queryBytes())
		n, out = n+run, out.Add(run*b.queryBytes())
	}
}

// keptQueries lists the newest queries of a reading's layer, which have the given positions.
func (b *batch) keptQueries(r *reading, positions []int32) []kernel.Query {
	queries, first := make([]kernel.Query, len(positions)), mirrorOf(r.cache).seen-len(positions)
	window := b.config.Block(r.layer).Window
	for i, position := range positions {
		queries[i] = kernel.Query{Heads: b.query(r.cache, r.layer, first+i), Position: position, Oldest: r.cache.Oldest(position, window), Weight: 1}
	}
	return queries
}

// windowBytes is the room that a reading needs for its queries, their softmax and its spans.
func (m *model) windowBytes(r *reading) int {
	perQuery := sizeOf[kernel.Query]() + 8*m.config.Heads
	switch request := r.request.(type) {
	case backend.Window:
		return perQuery * len(request.Positions)
	case backend.Peaks:
		return perQuery*len(request.Positions) + 8*len(request.Spans)
	}
	return 0
}

func (b *batch) launchWindow(r *reading, kind int32, queries []kernel.Query, spans [][2]int32, out cuda.Ptr) {
	if r.size == 0 {
		return
	}
	c, cache := b.config, mirrorOf(r.cache).Cache
	w := kernel.Window{
		Queries: b.windowRoom, Out: out, Stride: uint64(r.stride), Scale: b.weights.layers[r.layer].block.Scale,
		Layer: int32(r.layer), Kind: kind, Count: int32(len(queries)), SpanCount: int32(len(spans)),
	}
	w.Spans = w.Queries.Add(len(cuda.Bytes(queries)))
	w.Softmax = w.Spans.Add(len(cuda.Bytes(spans)))
	cuda.Upload(b.stream, w.Queries, queries)
	cuda.Upload(b.stream, w.Spans, spans)
	if kind != int32(backend.GroupLogits) {
		b.stream.Launch("window_softmax", cuda.Grid{len(queries), c.Heads, 1}, 128, b.shape, cache, w)
	}
	b.stream.Launch("window_scores", cuda.Grid{ceilDiv(r.stride/r.width, 128), r.width, c.KVHeads}, 128, b.shape, cache, w)
}
