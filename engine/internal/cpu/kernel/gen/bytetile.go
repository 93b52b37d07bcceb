package main

import "fmt"

// A block is one group of one strip: its scales, then a line of codes for each word.
const (
	blockScales = 2 * strip
	blockLine   = 4 * strip
	blockBytes  = blockScales + strip*blockLine
)

// prefetchRounds is kernel.prefetchRounds.
const prefetchRounds = 5

// byteTile is one shape of the 8-bit matrix kernel. Its registers hold whole-number
// sums over one group. The sums over groups stay in dst.
type byteTile struct {
	tile
	multiplier multiplier
}

// multiplier is an instruction set's way to multiply codes.
type multiplier interface {
	// spares is the number of registers that a tile needs beside its sums and its weights.
	spares(height int) int
	// group leaves the exact sums of one group in the tile's registers. It goes through
	// the words, rows and columns in order, and asks weights for each one's register.
	group(t byteTile, x word, weights func(word, r, c int) vec)
}

// A single row uses each vector of weights once, so one register serves them all.
func (t byteTile) right(c int) vec {
	if t.height == 1 {
		c = 0
	}
	return t.tile.right(c)
}

func (t byteTile) left() vec { return t.right(t.width()-1) + 1 }

func (t byteTile) fits() bool {
	return t.height <= 12 && int(t.left())+t.multiplier.spares(t.height) <= t.registers()
}

func (t byteTile) name(set string) string {
	return fmt.Sprintf("%sByteTile_%dx%d", set, t.height, t.strips)
}

func (t byteTile) emit(set string) {
	t.begin(t.name(set), tileSignature)
	dst, dstStride, count := t.newWord(), t.newField("dstStride"), t.newField("add")
	// eachRow leads dst down the tile's rows.
	eachRow := func(visit func(r int)) {
		t.field(dst, "dst")
		for r := range t.height {
			visit(r)
			if r < t.height-1 {
				t.addWord(dst, dstStride)
			}
		}
	}
	target := func(c int) addr { return at(dst, 4*c*t.lanes()) }
	t.countDown(count, 0, "start")
	zero(t, t.left())
	eachRow(func(int) {
		for c := range t.width() {
			t.store(target(c), t.left())
		}
	})

	t.label("start")
	x, pitch, blocks := t.newField("x"), t.newField("xStride"), t.findBlocks(count)
	// weights addresses column c in a line of values of the given size.
	weights := func(c, line, size int) addr {
		return at(blocks[c*t.lanes()/strip], line+c*t.lanes()%strip*size)
	}
	prefetch := t.prefetcher()
	t.field(count, "depth")

	t.label("group")
	t.multiplier.group(t, x, func(word, r, c int) vec {
		if r == 0 && c == 0 {
			prefetch(word)
		}
		if r == 0 {
			t.load(t.right(c), weights(c, blockScales+word*blockLine, 4))
		}
		return t.right(c)
	})
	eachRow(func(r int) {
		scale, both := t.left(), t.left()+1
		t.splat(scale, at(x, r*recordBytes+recordScale))
		for c := range t.width() {
			if r == 0 {
				t.loadHalves(t.right(c), weights(c, 0, 2))
			}
			t.toFloat(t.sum(r, c))
			t.apply(mul, both, scale, t.right(c))
			t.accumulate(target(c), t.sum(r, c), both, t.left()+2)
		}
	})
	t.addWord(x, pitch)
	for _, block := range blocks {
		t.advance(block, blockBytes)
	}
	t.countDown(count, 1, "group")
	t.end()
}

func (t byteTile) findBlocks(spare word) []word {
	t.field(spare, "runs")
	t.loadWord(spare, at(spare, 0))
	blocks := make([]word, t.strips)
	for s := range blocks {
		blocks[s] = t.newField(fmt.Sprint("offset", s))
		t.addWord(blocks[s], spare)
	}
	return blocks
}

// prefetcher deals a group's prefetches evenly to its words, in kernel.streams streams.
func (t byteTile) prefetcher() func(word int) {
	if t.strips > prefetchStrips {
		return func(int) {}
	}
	next, stride := t.newField("next"), t.newField("stride")
	var gaps []word
	for i := range unroll - 1 {
		gaps = append(gaps, t.newField(fmt.Sprint("gap", i)))
	}
	lines := prefetchRounds * unroll * t.strips
	return func(word int) {
		for i := word * lines / strip; i < (word+1)*lines/strip; i++ {
			if stream := i % unroll; stream < len(gaps) {
				t.prefetch(next, gaps[stream])
				continue
			}
			t.prefetchAt(at(next, 0))
			t.addWord(next, stride)
		}
	}
}
