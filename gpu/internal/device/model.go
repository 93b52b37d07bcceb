package device

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
)

type model struct {
	ctx    *cuda.Context
	stream *cuda.Stream
	config backend.Config
	shape  kernel.Shape

	weights weights
	work    workspace
	pages   [backend.FP8 + 1]pagePool
	patches patcher
	// moves wait here, so that those of all lanes take one launch.
	moves  []kernel.Move
	graphs map[passShape]cuda.Graph
	// owned is all device memory of the model, with its sizes, and headroom is how much
	// more it can take without touching the driver's share.
	owned    map[cuda.Ptr]int
	headroom int64
	// retired is owned memory that is no longer wanted, but that queued work may still use.
	retired []cuda.Ptr

	available, pageBytes int64
	slabBytes            int
	// epoch changes whenever the tables of all caches must be sent again.
	epoch int
	// launchedMoves and gatherings count how often the moves and the inbox were replaced.
	launchedMoves, gatherings int
}

func newModel(d *Device, c backend.Config) *model {
	m := &model{ctx: d.ctx, config: c, graphs: map[passShape]cuda.Graph{}, owned: map[cuda.Ptr]int{}}
	m.weights.q8 = d.q8
	m.shape = kernel.Shape{
		Layers: int32(c.Layers), Hidden: int32(c.Hidden), Vocab: int32(c.Vocab),
		Heads: int32(c.Heads), KVHeads: int32(c.KVHeads), HeadSize: int32(c.HeadSize),
		Rotations: int32(len(c.RotationTable(false))), Eps: c.NormEps,
	}
	for t := range m.pages {
		m.pages[t].bytes = backend.PageSize * backend.Type(t).EntryBytes(c.HeadSize)
	}
	return m
}

// region is memory that lasts as long as the model. It starts as what fill writes,
// if there is a fill.
type region struct {
	at    *cuda.Ptr
	bytes int
	fill  func(at cuda.Ptr)
}

// layout lists what a model takes before any cache, and allocates nothing.
func (m *model) layout(w *backend.Weights) (regions []region, bytes int64) {
	regions = m.layWeights(w)
	regions = append(regions, m.layWorkspace(w.Needs())...)
	for _, r := range regions {
		bytes += int64(r.bytes)
	}
	return regions, bytes
}

func (m *model) load(w *backend.Weights) {
	regions, bytes := m.layout(w)
	if free := m.freeBytes(); m.spare(free-bytes) <= 0 {
		m.stream.Fail(fmt.Errorf("%w: the model needs %s on the GPU before any cache, and %s has %s free; use a smaller model or --device cpu",
			backend.ErrOutOfMemory, humanize.IBytes(uint64(bytes+m.reserve())), m.ctx.Card.Name, humanize.IBytes(uint64(free))))
	}
	for _, r := range regions {
		*r.at = m.alloc(r.bytes)
		if *r.at == 0 {
			return
		}
		if r.fill != nil {
			r.fill(*r.at)
		}
	}
	free := m.freeBytes()
	m.available, m.headroom = max(m.spare(free), 0), free-m.driverShare()
	m.slabBytes = slabSize(m.available)
}

func (m *model) freeBytes() int64 {
	free, err := m.ctx.FreeBytes()
	m.stream.Fail(err)
	return free
}

// driverShare is left to the driver, which keeps graphs on the card.
func (m *model) driverShare() int64 { return min(m.ctx.Card.Bytes/32, 512<<20) }

func (m *model) reserve() int64 { return int64(m.workspaceGrowth()) + m.driverShare() }

// spare is the part of some free memory that caches may take. A sixteenth stays back
// for page tables, the room that columns have to grow, and slabs that are partly used.
func (m *model) spare(free int64) int64 { return (free - m.reserve()) / 16 * 15 }

func (m *model) Available() int64 { return m.available }

// do runs one call's work to its end.
func (m *model) do(work func()) error {
	return m.queue(func() {
		work()
		m.stream.Fail(m.stream.Wait())
	})
}

// queue starts one call's work, after the moves that are waiting.
func (m *model) queue(work func()) error {
	if m.stream == nil {
		return errClosed
	}
	return m.ctx.Do(func() (err error) {
		defer func() { err = m.settle() }()
		m.launchMoves()
		work()
		return nil
	})
}

var errClosed = errors.New("the model is closed")

// settle ends a call, and waits for the card only if it has failed.
func (m *model) settle() error {
	m.patches.reset()
	if !m.stream.Busy() {
		m.freeRetired()
	}
	if !m.stream.Failed() {
		return nil
	}
	m.epoch++ // Patches that were counted as sent may not have arrived.
	return m.stream.Wait()
}

// alloc returns 0 if the stream has failed. It may move pages, so a call allocates
// all that it needs before it looks up any address.
func (m *model) alloc(bytes int) cuda.Ptr {
	// A refusal would come too late: under Windows and WSL a full card spills into host memory.
	if !m.stream.Failed() && int64(bytes) > m.headroom {
		m.reclaim()
	}
	if m.stream.Failed() {
		return 0
	}
	p, err := m.ctx.Alloc(bytes)
	if errors.Is(err, backend.ErrOutOfMemory) && m.reclaim() {
		p, err = m.ctx.Alloc(bytes)
	}
	m.stream.Fail(err)
	if err == nil {
		m.owned[p] = bytes
		m.headroom -= int64(bytes)
	}
	return p
}

// free puts off the driver's call, which would wait for the card, until that is idle
// or the memory is needed.
func (m *model) free(p cuda.Ptr) {
	if p != 0 {
		m.retired = append(m.retired, p)
	}
}

func (m *model) freeRetired() {
	for _, p := range m.retired {
		m.headroom += int64(m.owned[p])
		delete(m.owned, p)
		m.stream.Free(p)
	}
	m.retired = m.retired[:0]
}

// Close frees everything. On a lost card that is left to the end of the process.
func (m *model) Close() error {
	if m.stream == nil {
		return nil
	}
	err := m.ctx.Do(func() error {
		m.discardGraphs()
		for p := range m.owned {
			m.stream.Free(p)
		}
		return m.stream.Close()
	})
	m.stream = nil
	if errors.Is(err, cuda.ErrLost) {
		return nil
	}
	return err
}
