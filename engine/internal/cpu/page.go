package cpu

import (
	"math"

	"kvlab/engine/backend"
	"kvlab/engine/internal/cpu/kernel"
)

const (
	pageSize = backend.PageSize
	// scaleGroup is the number of quantised values that share a scale.
	scaleGroup = kernel.ScaleGroup
)

// A page is two planes, laid out as kernel.Pages says: values by [slot][dimension],
// then keys by [dimension][slot]. A quantised plane holds its codes in that order,
// then its scales in the same order with groups for dimensions. Four-bit codes are
// paired as kernel.WidenNibbles reads them.
type plane struct {
	backend.Type
	data []byte
	size int
	keys bool
}

func (m *model) planes(t backend.Type, page backend.Page) (values, keys plane) {
	data := m.pools[t].bytes(page)
	half := len(data) / 2
	return plane{t, data[:half], m.HeadSize, false}, plane{t, data[half:], m.HeadSize, true}
}

// entry finds the planes of a head's slot.
func (m *model) entry(c *backend.Cache, head, slot int) (values, keys plane) {
	return m.planes(c.Type, c.Heads[head].Pages[slot/pageSize])
}

func (p plane) groups() int { return ceilDiv(p.size, scaleGroup) }

func (p plane) codes() []int8 { return kernel.View[int8](p.data[:len(p.data)-2*pageSize*p.groups()]) }

func (p plane) scales() []uint16 {
	return kernel.View[uint16](p.data[len(p.data)-2*pageSize*p.groups():])
}

// walk gives the index of the first of a slot's n numbers, and the step to the next.
func (p plane) walk(slot, n int) (first, step int) {
	if p.keys {
		return slot % pageSize, pageSize
	}
	return slot % pageSize * n, 1
}

func scatter[T any](dst, src []T, first, step int) {
	if step == 1 {
		copy(dst[first:], src)
		return
	}
	for i, v := range src {
		dst[first+i*step] = v
	}
}

// store rounds a vector into a slot.
func (w *worker) store(p plane, slot int, x []float32) {
	first, step := p.walk(slot, p.size)
	switch p.Type {
	case backend.F32:
		scatter(kernel.View[float32](p.data), x, first, step)
	case backend.F16:
		w.halves = grow(w.halves, p.size)
		kernel.NarrowHalves(w.halves, x)
		scatter(kernel.View[uint16](p.data), w.halves, first, step)
	case backend.FP8:
		p.storeFP8(slot, x)
	default:
		p.quantise(slot, x)
	}
}

func (p plane) quantise(slot int, x []float32) {
	limit := float32(127)
	if p.Type == backend.Q4 {
		limit = 7
	}
	codes := p.codes()
	first, step := p.walk(slot, p.size)
	firstScale, _ := p.walk(slot, p.groups())
	for g := range p.groups() {
		group := x[g*scaleGroup : min((g+1)*scaleGroup, len(x))]
		// Magnitudes order as their bits do, and NaN comes above them all.
		var top uint32
		for _, v := range group {
			top = max(top, math.Float32bits(v)&^(1<<31))
		}
		half := kernel.ToHalf(math.Float32frombits(top) / limit)
		p.scales()[firstScale+g*step] = half
		scale := float64(kernel.FromHalf(half))
		for i, v := range group {
			var code int
			if scale > 0 {
				code = min(max(int(math.RoundToEven(float64(v)/scale)), -int(limit)), int(limit))
			}
			setCode(p.Type, codes, first+(g*scaleGroup+i)*step, int8(code))
		}
	}
}

// nibble finds a four-bit code.
func nibble(i int) (index, shift int) { return i>>5<<4 | i&15, i >> 4 & 1 * 4 }

func code(t backend.Type, codes []int8, i int) int8 {
	if t == backend.Q8 {
		return codes[i]
	}
	index, shift := nibble(i)
	return codes[index] >> shift
}

func setCode(t backend.Type, codes []int8, i int, value int8) {
	if t == backend.Q8 {
		codes[i] = value
		return
	}
	index, shift := nibble(i)
	codes[index] = codes[index]&^(15<<shift) | value&15<<shift
}

// widen decodes the whole plane, keeping its order.
func (w *worker) widen(dst []float32, p plane) {
	switch p.Type {
	case backend.F32:
		copy(dst, kernel.View[float32](p.data))
	case backend.F16:
		kernel.WidenHalves(dst, kernel.View[uint16](p.data))
	case backend.FP8:
		p.widenFP8(dst)
	case backend.Q8:
		kernel.WidenBytes(dst, p.codes())
		w.applyScales(dst, p)
	case backend.Q4:
		kernel.WidenNibbles(dst, p.codes())
		w.applyScales(dst, p)
	}
}

func (w *worker) applyScales(x []float32, p plane) {
	groups := p.groups()
	w.scales = grow(w.scales, pageSize*groups)
	kernel.WidenHalves(w.scales, p.scales())
	for g := range groups {
		from, to := g*scaleGroup, min((g+1)*scaleGroup, p.size)
		if p.keys {
			kernel.ScaleStrips(x[from*pageSize:to*pageSize], (*[pageSize]float32)(w.scales[g*pageSize:]))
			continue
		}
		for slot := range pageSize {
			group := x[slot*p.size+from : slot*p.size+to]
			kernel.Scale(group, group, w.scales[slot*groups+g])
		}
	}
}

// vectors decodes a plane as [slot][dimension]. The result lasts until the next call.
func (w *worker) vectors(p plane) []float32 {
	n := pageSize * p.size
	w.decoded = grow(w.decoded, 2*n)
	stored, bySlot := w.decoded[:n], w.decoded[n:]
	w.widen(stored, p)
	if !p.keys {
		return stored
	}
	for d := range p.size {
		scatter(bySlot, stored[d*pageSize:][:pageSize], d, p.size)
	}
	return bySlot
}

func copyNumbers[T any](p plane, dst []T, to int, src []T, from, n int) {
	to, step := p.walk(to, n)
	from, _ = p.walk(from, n)
	for i := 0; i < n*step; i += step {
		dst[to+i] = src[from+i]
	}
}

// copySlot copies a vector from a plane of the same kind, bit for bit.
func (p plane) copySlot(to int, src plane, from int) {
	switch p.Type {
	case backend.F32:
		copyNumbers(p, kernel.View[uint32](p.data), to, kernel.View[uint32](src.data), from, p.size)
	case backend.F16:
		copyNumbers(p, kernel.View[uint16](p.data), to, kernel.View[uint16](src.data), from, p.size)
	case backend.FP8:
		copyNumbers(p, p.data, to, src.data, from, p.size)
	default:
		copyNumbers(p, p.scales(), to, src.scales(), from, p.groups())
		dstCodes, srcCodes := p.codes(), src.codes()
		to, step := p.walk(to, p.size)
		from, _ = p.walk(from, p.size)
		for i := 0; i < p.size*step; i += step {
			setCode(p.Type, dstCodes, to+i, code(p.Type, srcCodes, from+i))
		}
	}
}

var pageFormats = [...]kernel.Format{backend.F32: kernel.F32, backend.F16: kernel.F16, backend.Q8: kernel.Q8, backend.Q4: kernel.Q4}

// readsInPlace says whether the kernels can read a type's pages as they lie.
func (m *model) readsInPlace(t backend.Type) bool {
	return t <= backend.F16 || t <= backend.Q4 && m.HeadSize%scaleGroup == 0 && kernel.ReadsCodes()
}

// view readies the keys or the values of some pages for the kernels. The result lasts
// until the next call.
func (w *worker) view(t backend.Type, pages []backend.Page, keys bool) kernel.Pages {
	if !w.readsInPlace(t) {
		return w.widened(t, pages, keys)
	}
	w.list = grow(w.list, len(pages))
	for i, page := range pages {
		w.list[i] = w.pools[t].bytes(page)
	}
	return kernel.Pages{Format: pageFormats[t], Size: w.HeadSize, List: w.list}
}

// widened is a view of a decoded copy.
func (w *worker) widened(t backend.Type, pages []backend.Page, keys bool) kernel.Pages {
	w.list = grow(w.list, len(pages))
	n := pageSize * w.HeadSize
	w.decoded = grow(w.decoded, (len(pages)+1)*n)
	for i, page := range pages {
		// Only one plane of each copy is read, so neighbours can overlap.
		copied := w.decoded[i*n:][:2*n]
		w.list[i] = kernel.View[byte](copied)
		values, k := w.planes(t, page)
		if keys {
			w.widen(copied[n:], k)
		} else {
			w.widen(copied[:n], values)
		}
	}
	return kernel.Pages{Format: kernel.F32, Size: w.HeadSize, List: w.list}
}
