package main

import "fmt"

// These are kernel.streams, the steps in a round, and kernel.prefetchStrips.
const (
	unroll         = 4
	prefetchStrips = 2
)

// unrolled is the matrix kernel for AVX2, whose processors decode too few
// instructions a cycle to keep their multipliers busy in the plain loop.
type unrolled struct {
	tile
	x86 *x86
}

// holdsLeft says that the tile keeps a column of the left operand in registers,
// and one vector of the right, as that is less than the other way round.
func (u unrolled) holdsLeft() bool { return u.height < u.width() }

func (u unrolled) held(i int) vec { return u.sum(u.height, i) }
func (u unrolled) passing() vec   { return u.held(min(u.height, u.width())) }
func (u unrolled) mask() vec      { return u.passing() + 1 }

func (u unrolled) fits() bool {
	last := u.passing()
	if u.format == "BF16" {
		last = u.mask()
	}
	return int(last) < u.registers()
}

func (u unrolled) emit(set string) { u.frame(set, u.mask(), u.multiply) }

// stepper gives the address n steps on from base, for n up to unroll.
func (u unrolled) stepper() func(n int, base word) addr {
	once, thrice := u.newField("step"), u.newWord()
	u.x86.addressOf(thrice, addr{base: once, index: once, scale: 2})
	return func(n int, base word) addr {
		if n == 3 {
			return addr{base: base, index: thrice, scale: 1}
		}
		return addr{base: base, index: once, scale: n}
	}
}

// prefetcher gives what follows the i-th step of a round.
func (u unrolled) prefetcher() func(i int) {
	if u.strips > prefetchStrips {
		return func(int) {}
	}
	next, stride := u.newField("next"), u.newField("stride")
	lines := []addr{at(next, 0)}
	for i := range unroll - 1 {
		lines = append(lines, addr{base: next, index: u.newField(fmt.Sprint("gap", i)), scale: 1})
	}
	return func(i int) {
		u.x86.prefetchAt(lines[i])
		if i == unroll-1 {
			u.addWord(next, stride)
		}
	}
}

func (u unrolled) multiply(count word) {
	rows, cursors := u.rows(u.newField("x"), u.newField("xStride"), u.height)
	runs, depth := u.newField("runs"), u.newField("depth")
	stepped, prefetch := u.stepper(), u.prefetcher()
	steps := func(n int, strips []word, each func(i int)) {
		for i := range n {
			for k := range u.terms() {
				u.term(k, rows, 4*(i*u.terms()+k), func(s int) addr { return stepped(i, strips[s]) })
			}
			each(i)
		}
		for _, s := range strips {
			u.x86.addressOf(s, stepped(n, s))
		}
		for _, c := range cursors {
			u.advance(c, 4*n*u.terms())
		}
	}

	u.label("run")
	strips := u.startRun(count, runs, depth)
	// While whole rounds are left, count is positive.
	round := unroll * u.terms()
	u.countDown(count, round-1, "round")
	u.x86.jump("rest")
	u.x86.align()
	u.label("round")
	steps(unroll, strips, prefetch)
	u.countDown(count, round, "round")

	u.label("rest")
	u.advance(count, round-1)
	u.jumpIfZero(count, "done")
	u.label("step")
	steps(1, strips, func(int) {})
	u.countDown(count, u.terms(), "step")
	u.label("done")
	u.endRun(runs, depth)
}

// term adds the k-th product of a step to every sum.
func (u unrolled) term(k int, rows []addr, offset int, stripAt func(s int) addr) {
	right := func(v vec, c int) {
		column := c * u.lanes()
		switch from := stripAt(column / strip); u.format {
		case "F32":
			u.load(v, from.plus(4*(column%strip)))
		case "F16":
			u.loadHalves(v, from.plus(2*(column%strip)))
		case "BF16":
			// Read two bytes early, the low halves are high ones, and one instruction widens them.
			u.x86.loadMasked(v, from.plus(4*(column%strip)+2*(k-1)), u.mask())
		}
	}
	left := func(v vec, r int) { u.splat(v, rows[r].plus(offset)) }
	hold, holds, pass, passes, sum := right, u.width(), left, u.height, u.sum
	if u.holdsLeft() {
		hold, holds, pass, passes = left, u.height, right, u.width()
		sum = func(c, r int) vec { return u.sum(r, c) }
	}
	for h := range holds {
		hold(u.held(h), h)
	}
	for p := range passes {
		pass(u.passing(), p)
		for h := range holds {
			u.mulAdd(sum(p, h), u.passing(), u.held(h))
		}
	}
}
