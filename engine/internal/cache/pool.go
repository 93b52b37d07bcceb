// Package cache keeps the page tables of the KV cache: which pages each head
// refers to, who shares them, and which position lies in which slot. The bytes
// themselves belong to a back end.
package cache

import (
	"sync"
	"sync/atomic"

	"kvlab/engine/backend"
)

// Pool counts the references to a device's pages. It is safe for concurrent use,
// though each Cache belongs to one run.
type Pool struct {
	Device backend.Model
	Config backend.Config

	// mu guards the references, the prefix caches and every call of the device.
	mu   sync.Mutex
	refs [backend.FP8 + 1][]int32
	// The sizes can be read while a pass holds mu.
	bytes, peak atomic.Int64
}

// NewPool returns a pool with no page allocated.
func NewPool(device backend.Model, config backend.Config) *Pool {
	return &Pool{Device: device, Config: config}
}

// OnDevice makes a call of the device, whose calls must never overlap. The call
// must not use the methods of the pool or its caches that reach the device themselves.
func (p *Pool) OnDevice(call func(backend.Model) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return call(p.Device)
}

// Bytes is the size of the allocated pages, each counted once.
func (p *Pool) Bytes() int64 { return p.bytes.Load() }

// Peak is the largest value that Bytes has had.
func (p *Pool) Peak() int64 { return p.peak.Load() }

// ResetPeak starts Peak afresh.
func (p *Pool) ResetPeak() { p.peak.Store(p.Bytes()) }

// PageBytes is the size of one page.
func (p *Pool) PageBytes(t backend.Type) int64 {
	return int64(backend.PageSize * t.EntryBytes(p.Config.HeadSize))
}

func (p *Pool) alloc(t backend.Type) (backend.Page, error) {
	page, err := p.Device.Alloc(t)
	if err != nil {
		return 0, err
	}
	for int(page) >= len(p.refs[t]) {
		p.refs[t] = append(p.refs[t], 0)
	}
	p.refs[t][page] = 1
	bytes := p.bytes.Add(p.PageBytes(t))
	p.peak.Store(max(p.Peak(), bytes))
	return page, nil
}

func (p *Pool) retain(t backend.Type, pages []backend.Page) {
	for _, page := range pages {
		p.refs[t][page]++
	}
}

func (p *Pool) release(t backend.Type, pages ...backend.Page) {
	for _, page := range pages {
		p.refs[t][page]--
		if p.refs[t][page] == 0 {
			p.Device.Free(t, page)
			p.bytes.Add(-p.PageBytes(t))
		}
	}
}

// Pages is the number of pages that n entries take.
func Pages(n int) int { return (n + backend.PageSize - 1) / backend.PageSize }
