package main

var vectorSignature = signature{
	declaration: "(dst, x, y unsafe.Pointer, n, m int, a float32) float32",
	words:       []string{"dst", "x", "y", "n", "m"},
	scalar:      true,
}

type namedKernel struct {
	name string
	emit func(k *kernel)
}

// vectorKernels are named after the fields of kernel.set, whose Go twins say what
// they compute.
var vectorKernels = []namedKernel{
	{"scale", scale}, {"addScaled", addScaled}, {"product", product}, {"repeatProduct", repeatProduct},
	{"rotate", rotate}, {"dots", dots}, {"sum", sum}, {"largest", largest}, {"exp", exp}, {"swiGLU", swiGLU},
	{"widenHalves", widenHalves}, {"narrowHalves", narrowHalves}, {"widenBytes", widenBytes},
	{"widenNibbles", widenNibbles}, {"fetch", fetch}, {"stream", stream}, {"spin", spin},
}

// The registers of a vector kernel. The four from total on are running totals.
const (
	scalar vec = iota
	v0
	v1
	v2
	v3
	v4
	total
)

// kernel is a vector kernel being written, with its arguments loaded.
type kernel struct {
	machine
	dst, x, y, n word
}

func emitVector(m machine, name string, body func(*kernel)) {
	m.begin(name, vectorSignature)
	k := &kernel{m, argument(m, "dst"), argument(m, "x"), argument(m, "y"), argument(m, "n")}
	m.splatArg(scalar, "a")
	zero(m, total)
	body(k)
	m.result(total)
	m.end()
}

// vectors calls body with the index of the first value of each vector in a strip.
func (k *kernel) vectors(body func(i int)) {
	for i := 0; i < strip; i += k.lanes() {
		body(i)
	}
}

// loop runs body over n values. Each of dst, x and y moves on by its size a value.
func (k *kernel) loop(dstSize, xSize, ySize int, body func(i int)) {
	k.label("next")
	k.vectors(body)
	for i, w := range []word{k.dst, k.x, k.y} {
		if size := []int{dstSize, xSize, ySize}[i]; size != 0 {
			k.advance(w, size*strip)
		}
	}
	k.countDown(k.n, strip, "next")
}

// totalOf is the running total for the vector at index i of a strip.
func (k *kernel) totalOf(i int) vec { return total + vec(i/k.lanes()) }

func (k *kernel) clearTotals() { k.vectors(func(i int) { zero(k, k.totalOf(i)) }) }

func (k *kernel) foldTotals(o op) {
	for i := k.lanes(); i < strip; i += k.lanes() {
		k.apply(o, total, total, k.totalOf(i))
	}
	k.reduce(o, total, v0)
}

func scale(k *kernel) {
	k.loop(4, 4, 0, func(i int) {
		k.load(v0, at(k.x, 4*i))
		k.apply(mul, v0, v0, scalar)
		k.store(at(k.dst, 4*i), v0)
	})
}

func addScaled(k *kernel) {
	k.loop(4, 4, 0, func(i int) {
		k.load(v0, at(k.dst, 4*i))
		k.load(v1, at(k.x, 4*i))
		k.mulAdd(v0, v1, scalar)
		k.store(at(k.dst, 4*i), v0)
	})
}

func product(k *kernel)       { k.multiply(4) }
func repeatProduct(k *kernel) { k.multiply(0) }

func (k *kernel) multiply(ySize int) {
	k.loop(4, 4, ySize, func(i int) {
		k.load(v0, at(k.x, 4*i))
		k.load(v1, at(k.y, 4*i))
		k.apply(mul, v0, v0, scalar)
		k.apply(mul, v0, v0, v1)
		k.store(at(k.dst, 4*i), v0)
	})
}

func rotate(k *kernel) {
	second := argument(k, "m")
	k.addWord(second, k.dst)
	k.loop(4, 4, 4, func(i int) {
		const a, b, cos, sin = v0, v1, v2, v3
		k.load(a, at(k.dst, 4*i))
		k.load(b, at(second, 0))
		k.load(cos, at(k.x, 4*i))
		k.load(sin, at(k.y, 4*i))
		k.apply(mul, v4, b, cos)
		k.mulAdd(v4, a, sin)
		k.store(at(second, 0), v4)
		k.advance(second, 4*k.lanes())
		k.apply(mul, a, a, cos)
		k.apply(mul, b, b, sin)
		k.apply(sub, a, a, b)
		k.store(at(k.dst, 4*i), a)
	})
}

func dots(k *kernel) {
	rows := argument(k, "m")
	k.label("row")
	k.arg(k.x, "x")
	k.arg(k.n, "n")
	k.clearTotals()
	k.loop(0, 4, 4, func(i int) {
		k.load(v0, at(k.x, 4*i))
		k.load(v1, at(k.y, 4*i))
		k.mulAdd(k.totalOf(i), v0, v1)
	})
	k.foldTotals(add)
	k.jumpIfZero(k.dst, "done")
	k.storeFirst(at(k.dst, 0), total)
	k.advance(k.dst, 4)
	k.countDown(rows, 1, "row")
	k.label("done")
}

func sum(k *kernel) {
	k.clearTotals()
	k.fold(add)
}

func largest(k *kernel) {
	k.vectors(func(i int) { k.load(k.totalOf(i), at(k.x, 4*i)) })
	k.fold(larger)
}

func (k *kernel) fold(o op) {
	k.loop(0, 4, 0, func(i int) {
		k.load(v0, at(k.x, 4*i))
		k.apply(o, k.totalOf(i), k.totalOf(i), v0)
	})
	k.foldTotals(o)
}

// The indices of kernel.expTable.
const (
	expLowest = iota
	expHighest
	expRounder
	expLog2E
	expMinusLn2High
	expMinusLn2Low
	expSeries
	expOne = expSeries + 7
)

// exponential gives e to the power of v0, which is at most expHighest, as 2^n
// times a series in the remainder. It uses v0 to v3 and returns one of them.
func (k *kernel) exponential(table word) vec {
	constant := func(v vec, index int) vec {
		k.splat(v, at(table, 4*index))
		return v
	}
	const x, power = v0, v1
	k.apply(larger, x, constant(v1, expLowest), x)
	k.mulAdd(constant(power, expRounder), x, constant(v2, expLog2E))
	k.apply(sub, v2, power, constant(v2, expRounder))
	k.mulAdd(x, v2, constant(v3, expMinusLn2High))
	k.mulAdd(x, v2, constant(v3, expMinusLn2Low))
	k.shiftLeft(power, 23)
	series, next := constant(v2, expSeries), v3
	for i := expSeries + 1; i <= expOne; i++ {
		k.mulAdd(constant(next, i), series, x)
		series, next = next, series
	}
	k.apply(mul, series, series, power)
	return series
}

func exp(k *kernel) {
	table := k.newWord()
	k.symbol(table, "expTable")
	k.clearTotals()
	k.loop(4, 4, 0, func(i int) {
		k.load(v0, at(k.x, 4*i))
		k.apply(sub, v0, v0, scalar)
		e := k.exponential(table)
		k.store(at(k.dst, 4*i), e)
		k.apply(add, k.totalOf(i), k.totalOf(i), e)
	})
	k.foldTotals(add)
}

func swiGLU(k *kernel) {
	table := k.newWord()
	k.symbol(table, "expTable")
	k.loop(4, 4, 4, func(i int) {
		const gate, nothing = v4, total
		k.load(gate, at(k.x, 4*i))
		k.apply(sub, v0, nothing, gate)
		k.splat(v1, at(table, 4*expHighest))
		k.apply(smaller, v0, v1, v0)
		e := k.exponential(table)
		k.splat(v0, at(table, 4*expOne))
		k.apply(add, e, e, v0)
		k.apply(div, e, gate, e)
		k.load(v0, at(k.y, 4*i))
		k.apply(mul, e, e, v0)
		k.store(at(k.dst, 4*i), e)
	})
}

func widenHalves(k *kernel) {
	k.loop(4, 2, 0, func(i int) {
		k.loadHalves(v0, at(k.x, 2*i))
		k.store(at(k.dst, 4*i), v0)
	})
}

func narrowHalves(k *kernel) {
	k.loop(2, 4, 0, func(i int) {
		k.load(v0, at(k.x, 4*i))
		k.storeHalves(at(k.dst, 2*i), v0)
	})
}

func widenBytes(k *kernel) {
	k.loop(4, 1, 0, func(i int) {
		k.loadBytes(v0, at(k.x, i))
		k.toFloat(v0)
		k.store(at(k.dst, 4*i), v0)
	})
}

func widenNibbles(k *kernel) {
	k.loop(8, 1, 0, func(i int) {
		for half, bits := range []int{28, 24} {
			k.loadBytes(v0, at(k.x, i))
			k.shiftLeft(v0, bits)
			k.shiftRightSigned(v0, 28)
			k.toFloat(v0)
			k.store(at(k.dst, 4*(i+half*strip)), v0)
		}
	})
}

func fetch(k *kernel) {
	distance := argument(k, "m")
	k.loop(0, 4, 0, func(i int) {
		if i == 0 {
			k.prefetch(k.x, distance)
		}
	})
}

func stream(k *kernel) {
	const streams = 4
	rows, cursors := k.rows(k.x, argument(k, "m"), streams)
	k.label("next")
	for s, row := range rows {
		k.vectors(func(i int) {
			k.load(v0, row.plus(4*i))
			k.apply(xor, v1+vec(s), v1+vec(s), v0)
		})
	}
	for _, c := range cursors {
		k.advance(c, 4*strip)
	}
	k.countDown(k.n, strip, "next")
}

func spin(k *kernel) {
	const chains = 12
	for c := range vec(chains) {
		zero(k, v0+c)
	}
	k.label("next")
	for c := range vec(chains) {
		k.mulAdd(v0+c, scalar, scalar)
	}
	k.countDown(k.n, 1, "next")
}
