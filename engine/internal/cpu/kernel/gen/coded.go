package main

import "fmt"

// scaleGroup is kernel.ScaleGroup.
const scaleGroup = 32

// codedKinds names the kinds of coded tile, in the order of their constants in the kernel package.
var codedKinds = []string{"keysQ8", "keysQ4", "valuesQ8", "valuesQ4Low", "valuesQ4High"}

// codedTile is a matrix kernel of one strip that reads a page's codes as they lie. It
// multiplies each by its scale in a register, which is exact.
type codedTile struct {
	tile
	kind string
}

// The scales come first, since only AVX-512's low registers can take a half without its extensions.
func (t codedTile) scale(c int) vec  { return vec(c) }
func (t codedTile) right(c int) vec  { return vec(t.width() + c) }
func (t codedTile) left() vec        { return vec(2 * t.width()) }
func (t codedTile) sum(r, c int) vec { return t.left() + 1 + vec(r*t.width()+c) }

func (t codedTile) fits() bool { return t.height <= 8 && int(t.sum(t.height, 0)) <= t.registers() }

func (t codedTile) name(set string) string { return fmt.Sprintf("%s_%s_%d", set, t.kind, t.height) }

func (t codedTile) emit(set string) {
	t.begin(t.name(set), tileSignature)
	spare, dst := t.newField("add"), t.newWord()
	eachSum := func(visit func(v vec, a addr)) {
		t.field(dst, "dst")
		t.field(spare, "dstStride")
		for r := range t.height {
			for c := range t.width() {
				visit(t.sum(r, c), at(dst, 4*c*t.lanes()))
			}
			t.addWord(dst, spare)
		}
	}
	for v := t.sum(0, 0); v < t.sum(t.height, 0); v++ {
		zero(t, v)
	}
	t.jumpIfZero(spare, "start")
	eachSum(t.load)
	t.label("start")
	if t.kind == "keysQ8" || t.kind == "keysQ4" {
		t.keys(spare)
	} else {
		t.values(spare)
	}
	eachSum(func(v vec, a addr) { t.store(a, v) })
	t.end()
}

// term adds to every sum the product of a strip of codes, each taken from so many bits
// of a byte above a lowest one.
func (t codedTile) term(codes addr, bits, lowest int, scale func(c int) vec, rows []addr, offset int) {
	for c := range t.width() {
		v := t.right(c)
		t.loadBytes(v, codes.plus(c*t.lanes()))
		switch {
		case lowest > 0:
			t.shiftRightSigned(v, lowest)
		case bits < 8:
			t.shiftLeft(v, 32-bits)
			t.shiftRightSigned(v, 32-bits)
		}
		t.toFloat(v)
		t.apply(mul, v, v, scale(c))
	}
	for r, row := range rows {
		t.splat(t.left(), row.plus(offset))
		for c := range t.width() {
			t.mulAdd(t.sum(r, c), t.left(), t.right(c))
		}
	}
}

// locate finds the codes and the scales in the page that runs points at.
func (t codedTile) locate(codes, scales, runs, spare word) {
	t.loadWord(spare, at(runs, 0))
	for i, w := range []word{codes, scales} {
		t.field(w, fmt.Sprint("offset", i))
		t.addWord(w, spare)
	}
}

// keys goes through one page, two dimensions at a time. A scale is a slot's, for a group of dimensions.
func (t codedTile) keys(count word) {
	rows, cursors := t.rows(t.newField("x"), t.newField("xStride"), t.height)
	codes, scales, depth := t.newWord(), t.newWord(), t.newField("depth")
	next, stride := t.newField("next"), t.newField("stride")
	t.locate(codes, scales, t.newField("runs"), count)

	t.label("group")
	for c := range t.width() {
		t.loadHalves(t.scale(c), at(scales, 2*c*t.lanes()))
	}
	t.field(count, "run")
	t.label("step")
	if t.kind == "keysQ8" {
		t.term(at(codes, 0), 8, 0, t.scale, rows, 0)
		t.term(at(codes, strip), 8, 0, t.scale, rows, 4)
		t.advance(codes, 2*strip)
	} else {
		t.term(at(codes, 0), 4, 0, t.scale, rows, 0)
		t.term(at(codes, 0), 4, 4, t.scale, rows, 4)
		t.advance(codes, strip)
	}
	t.prefetchAt(at(next, 0))
	t.addWord(next, stride)
	for _, c := range cursors {
		t.advance(c, 8)
	}
	t.countDown(count, 2, "step")
	t.advance(scales, 2*strip)
	t.countDown(depth, scaleGroup, "group")
}

// values goes through the slots of many pages. All of a strip has one scale.
func (t codedTile) values(count word) {
	rows, cursors := t.rows(t.newField("x"), t.newField("xStride"), t.height)
	codes, scales, runs, depth := t.newWord(), t.newWord(), t.newField("runs"), t.newField("depth")
	step, scaleStep := t.newField("step"), t.newField("stride")
	bits, lowest := 4, 0
	switch t.kind {
	case "valuesQ8":
		bits = 8
	case "valuesQ4High":
		lowest = 4
	}

	t.label("run")
	t.locate(codes, scales, runs, count)
	t.field(count, "run")
	t.minWord(count, depth)
	t.subWord(depth, count)
	t.label("step")
	t.splatHalf(t.scale(0), at(scales, 0))
	t.term(at(codes, 0), bits, lowest, func(int) vec { return t.scale(0) }, rows, 0)
	t.addWord(codes, step)
	t.addWord(scales, scaleStep)
	for _, c := range cursors {
		t.advance(c, 4)
	}
	t.countDown(count, 1, "step")
	t.endRun(runs, depth)
}
