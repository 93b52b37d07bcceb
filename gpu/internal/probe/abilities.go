package probe

import (
	"slices"

	"kvlab/engine/backend"
)

// abilities tries the optional interfaces that a model has. A trace is compared on the
// trusted model's series only, so what changes a cache is done to a copy.
func (r *recorder) abilities(l *Lane) {
	c := r.config
	if reader, ok := r.model.(backend.PeakReader); ok {
		last := int32(l.next - 1)
		p := backend.Peaks{Positions: []int32{last - 1, last}, Spans: [][2]int32{{0, 2}, {max(last-5, 3), last + 1}}}
		r.gather("peaks", l, 1, func(layer int, dst [][]float32) error { return reader.ReadPeaks(&l.Cache, layer, p, dst) })
	}
	if reader, ok := r.model.(backend.VectorReader); ok {
		queries := make([]float32, window*c.Heads*c.HeadSize)
		r.do(func() error { return reader.ReadQueries(&l.Cache, c.Layers-1, window, queries) })
		r.note("queries", queries...)
		r.onCopy(l, func(l *Lane) { r.values(l, reader) })
	}
	// Outside the exact mode, rounding may change which page is best.
	if _, ok := r.model.(backend.SparseAttender); ok && l.Exact && l.Type == backend.F32 {
		r.onCopy(l, func(l *Lane) {
			s := r.must(l.Decode(1))
			s.Sparse.Pages = max(1, l.next/backend.PageSize/2)
			r.forward("sparse", s)
		})
	}
}

func (r *recorder) onCopy(l *Lane, use func(*Lane)) {
	r.do(func() error {
		fork, err := l.Fork(l.Type)
		if err != nil {
			return err
		}
		defer fork.Release()
		use(fork)
		return r.err
	})
}

func (r *recorder) values(l *Lane, reader backend.VectorReader) {
	size := r.config.HeadSize
	read := func(layer int, dst [][]float32) error { return reader.ReadValues(&l.Cache, layer, dst) }
	r.gather("values", l, size, read)
	if writer, ok := r.model.(backend.ValueWriter); ok {
		values := ramp(size)
		slices.Reverse(values)
		r.do(func() error { return writer.SetValues(&l.Cache, []backend.Slot{{Head: 0, Slot: 1}}, values) })
		r.gather("values after one was set", l, size, read)
	}
}
