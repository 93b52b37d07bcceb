package main

import (
	"fmt"
	"slices"
)

// formats names the layouts of a tile's right operand, in the order of kernel.Format.
var formats = []string{"F32", "F16", "BF16"}

var tileSignature = signature{declaration: "(t *Tile)", words: []string{"t"}}

// tileFields names the words of a kernel.Tile.
var tileFields = []string{
	"dst", "dstStride", "x", "xStride", "runs", "offset0", "offset1", "offset2", "offset3",
	"step", "depth", "run", "ahead", "drift", "add", "next", "stride", "gap0", "gap1", "gap2", "aside",
}

// tile is one shape of the matrix kernel, which kernel.Tile describes.
type tile struct {
	machine
	format         string
	height, strips int
}

// width is the number of vectors across the tile.
func (t tile) width() int { return t.strips * strip / t.lanes() }

// The registers hold the sums, then one row of the right operand, one value of
// the left, and a mask.
func (t tile) sum(r, c int) vec { return vec(r*t.width() + c) }
func (t tile) right(c int) vec  { return t.sum(t.height, c) }
func (t tile) left() vec        { return t.right(t.width()) }
func (t tile) mask() vec        { return t.left() + 1 }

func (t tile) fits() bool { return t.height <= 12 && int(t.mask()) < t.registers() }

func (t tile) name(set string) string {
	return fmt.Sprintf("%sTile%s_%dx%d", set, t.format, t.height, t.strips)
}

func (t tile) field(dst word, name string) {
	t.arg(dst, "t")
	t.loadWord(dst, at(dst, 8*slices.Index(tileFields, name)))
}

func (t tile) newField(name string) word {
	w := t.newWord()
	t.field(w, name)
	return w
}

func (t tile) emit(set string) { t.frame(set, t.mask(), t.multiply) }

// frame starts the sums, has multiply add to them, and stores them.
func (t tile) frame(set string, mask vec, multiply func(spare word)) {
	t.begin(t.name(set), tileSignature)
	spare := t.newWord()
	t.eachSum(func(v vec, _ addr) { zero(t, v) }, nil)
	dst, dstStride := t.newWord(), t.newWord()
	visit := func(f func(vec, addr)) {
		t.field(dst, "dst")
		t.field(dstStride, "dstStride")
		t.eachSum(func(v vec, a addr) { f(v, at(dst, a.offset)) }, func() { t.addWord(dst, dstStride) })
	}
	t.field(spare, "add")
	t.jumpIfZero(spare, "start")
	visit(t.load)
	t.label("start")
	if t.format == "BF16" {
		t.symbol(spare, "upperHalf")
		t.splat(mask, at(spare, 0))
	}
	multiply(spare)
	visit(func(v vec, a addr) { t.store(a, v) })
	t.end()
}

// eachSum visits the sums by row, with each one's offset in its row.
func (t tile) eachSum(visit func(vec, addr), nextRow func()) {
	for r := range t.height {
		if r > 0 && nextRow != nil {
			nextRow()
		}
		for c := range t.width() {
			visit(t.sum(r, c), addr{offset: 4 * c * t.lanes()})
		}
	}
}

func (t tile) multiply(count word) {
	rows, cursors := t.rows(t.newField("x"), t.newField("xStride"), t.height)
	runs, depth := t.newField("runs"), t.newField("depth")
	step, ahead, drift := t.newField("step"), t.newField("ahead"), t.newField("drift")

	t.label("run")
	strips := t.startRun(count, runs, depth)
	t.label("step")
	for k := range t.terms() {
		t.term(k, rows, strips)
	}
	for _, s := range strips {
		if m, ok := t.machine.(*x86); ok && t.format == "BF16" && t.height <= 8 {
			// So few rows wait for memory, and one row even for the second-level cache.
			m.prefetchSpread(s, ahead, t.height == 1)
		} else {
			t.prefetch(s, ahead)
		}
		t.addWord(s, step)
	}
	t.addWord(ahead, drift)
	for _, c := range cursors {
		t.advance(c, 4*t.terms())
	}
	t.countDown(count, t.terms(), "step")
	t.endRun(runs, depth)
}

// terms is the number of depths in a step.
func (t tile) terms() int {
	if t.format == "BF16" {
		return 2
	}
	return 1
}

// startRun finds the strips of the next run, and moves its depths from depth to count.
func (t tile) startRun(count, runs, depth word) []word {
	strips := make([]word, t.strips)
	t.loadWord(count, at(runs, 0))
	for s := range strips {
		strips[s] = t.newField(fmt.Sprint("offset", s))
		t.addWord(strips[s], count)
	}
	t.field(count, "run")
	t.minWord(count, depth)
	t.subWord(depth, count)
	return strips
}

func (t tile) endRun(runs, depth word) {
	const sliceHeader = 24
	t.advance(runs, sliceHeader)
	t.countDown(depth, 0, "run")
}

// term adds the k-th product of a step to every sum.
func (t tile) term(k int, rows []addr, strips []word) {
	for c := range t.width() {
		column := c * t.lanes()
		t.loadRight(t.right(c), strips[column/strip], column%strip, k)
	}
	for r, row := range rows {
		// A row without an index takes its value straight from memory, which spares
		// Zen 4 a vector port. With an index, Intel would split each such instruction in two.
		if m, ok := t.machine.(*x86); ok && t.strips == 2 && (t.height == 1 || t.height > 4) && row.scale == 0 {
			for c := range t.width() {
				m.mulAddSplat(t.sum(r, c), row.plus(4*k), t.right(c))
			}
			continue
		}
		t.splat(t.left(), row.plus(4*k))
		for c := range t.width() {
			t.mulAdd(t.sum(r, c), t.left(), t.right(c))
		}
	}
}

func (t tile) loadRight(v vec, from word, column, k int) {
	if t.format == "F16" {
		t.loadHalves(v, at(from, 2*column))
		return
	}
	if m, ok := t.machine.(*x86); ok && t.format == "BF16" {
		if k == 0 {
			m.loadShifted(v, at(from, 4*column), 16)
		} else {
			m.loadMasked(v, at(from, 4*column), t.mask())
		}
		return
	}
	t.load(v, at(from, 4*column))
	switch {
	case t.format == "BF16" && k == 0:
		t.shiftLeft(v, 16)
	case t.format == "BF16":
		t.apply(and, v, v, t.mask())
	}
}
