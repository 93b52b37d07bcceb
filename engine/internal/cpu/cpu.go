// Package cpu is the back end that runs a model on the processor's own cores.
//
// Weights stay in their stored precision and all arithmetic is in float32, unless
// 8-bit weights are asked for. Every sum has one order, which the rows beside it and
// the threads do not change.
package cpu

import (
	"fmt"
	"runtime"
	"sync"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
)

// revision changes whenever the order of any sum does.
const revision = 3

type device struct {
	threads int
	q8      bool
}

// New returns a back end that uses so many threads, or all cores if threads is 0.
func New(threads int) backend.Backend {
	if threads <= 0 {
		threads = runtime.GOMAXPROCS(0)
	}
	return device{threads: threads}
}

func (d device) Q8() backend.Backend { return device{d.threads, true} }

func (d device) Name() string {
	name := map[string]string{"avx512": "AVX-512", "avx2": "AVX2", "neon": "NEON", "go": "plain Go"}[kernel.Active()]
	if d.q8 && kernel.ActiveBytes() != name {
		name += ", 8-bit products in " + kernel.ActiveBytes()
	}
	if d.threads == 1 {
		return fmt.Sprintf("cpu (%s, 1 thread)", name)
	}
	return fmt.Sprintf("cpu (%s, %d threads)", name, d.threads)
}

func (d device) Numerics() string {
	numerics := fmt.Sprintf("cpu-%d/%s/%s", revision, runtime.GOARCH, kernel.Active())
	if d.q8 {
		numerics += "/q8-1/" + kernel.ActiveBytes()
	}
	return numerics
}

func (device) Supports() backend.Features {
	return backend.FeatureRotations | backend.FeatureWindows | backend.FeatureScales | backend.FeatureGELU | backend.FeatureOutNorms |
		backend.FeatureFP8
}

func (d device) Load(w *backend.Weights) (backend.Model, error) {
	if err := kernel.Check(); err != nil {
		return nil, err
	}
	m := &model{Config: w.Config, description: describe(w), group: w.Config.Heads / w.Config.KVHeads}
	for t := range m.pools {
		m.pools[t].pageBytes = backend.PageSize * backend.Type(t).EntryBytes(m.HeadSize)
	}
	m.pass.leaders = map[opening]int{}
	m.team = newTeam(m, d.threads)
	if err := m.loadWeights(w, d.q8); err != nil {
		m.team.stop()
		return nil, err
	}
	// The rest is left to activations, the engine's tables and other programs.
	// The system counts a mapped file as free.
	m.available = max(0, freeMemory()-m.mappedBytes) / 10 * 8
	return m, nil
}

// model implements backend.Model.
type model struct {
	backend.Config
	description
	weights
	// group is the number of query heads that share a KV head.
	group     int
	available int64
	pools     [backend.FP8 + 1]pool
	team      *team
	pass      pass
	edit      edit
	reading   reading
	// nan guards each cache's record of where a NaN appeared.
	nan sync.Mutex
}

func (m *model) Available() int64 { return m.available }

func (m *model) Close() error {
	if m.team == nil {
		return nil
	}
	m.team.stop()
	for t := range m.pools {
		m.pools[t].releaseAll()
	}
	free := m.free
	m.team, m.weights, m.pass = nil, weights{}, pass{}
	return free()
}

// grow returns a slice of n values of any content, reusing s if it can.
func grow[T any](s []T, n int) []T {
	if n > cap(s) {
		return make([]T, n, n+n/4)
	}
	return s[:n]
}

// shape makes r hold count rows of at least the given width. One strip more keeps
// rows whose width is a power of two from competing for the same cache lines.
func shape(r *kernel.Rows, count, width int) kernel.Rows {
	r.Count, r.Stride = count, kernel.Padded(width)|kernel.Strip
	r.Data = grow(r.Data, count*r.Stride)
	return *r
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
