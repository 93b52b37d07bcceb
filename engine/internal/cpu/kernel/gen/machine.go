package main

// A vec is a vector register, and a word a general one.
type (
	vec  int
	word int
)

// addr is base + index*scale + offset. A scale of 0 means that there is no index.
type addr struct {
	base, index   word
	scale, offset int
}

func at(base word, offset int) addr { return addr{base: base, offset: offset} }

func (a addr) plus(offset int) addr {
	a.offset += offset
	return a
}

// op is a lane-wise operation on two vectors.
type op int

const (
	add op = iota
	sub
	mul
	div
	// larger and smaller give NaN if their second operand is.
	larger
	smaller
	and
	xor
	// addInt adds 32-bit integers.
	addInt
)

// machine is what the kernels need of an instruction set. Targets come first.
type machine interface {
	// lanes is the number of float32 values in a vector.
	lanes() int
	registers() int

	begin(name string, s signature)
	end()
	newWord() word
	// arg loads an argument that is a pointer or an int.
	arg(dst word, name string)
	// splatArg fills a vector with an argument that is a float32.
	splatArg(dst vec, name string)
	// result returns a vector's first lane.
	result(v vec)
	// symbol loads the address of a Go variable.
	symbol(dst word, name string)

	move(dst, src word)
	addWord(dst, src word)
	subWord(dst, src word)
	minWord(dst, src word)
	advance(dst word, n int)
	loadWord(dst word, a addr)
	label(name string)
	jumpIfZero(w word, label string)
	// countDown subtracts n and jumps if the word is still positive.
	countDown(w word, n int, label string)
	// rows addresses n rows a stride apart. Advancing all cursors moves along them.
	rows(first, stride word, n int) (rows []addr, cursors []word)
	prefetch(base, distance word)
	prefetchAt(a addr)

	load(dst vec, a addr)
	store(a addr, src vec)
	splat(dst vec, a addr)
	storeFirst(a addr, src vec)
	loadHalves(dst vec, a addr)
	splatHalf(dst vec, a addr)
	// storeHalves destroys src.
	storeHalves(a addr, src vec)
	// loadBytes extends signed bytes to 32-bit integers.
	loadBytes(dst vec, a addr)

	apply(o op, dst, a, b vec)
	// mulAdd adds a*b to dst, rounding once.
	mulAdd(dst, a, b vec)
	// accumulate adds a*b to memory, rounding once. It destroys a, and may use spare.
	accumulate(dst addr, a, b, spare vec)
	// swap exchanges the lanes that are a distance apart, which is a power of two.
	swap(dst, src vec, distance int)
	shiftLeft(v vec, bits int)
	shiftRightSigned(v vec, bits int)
	toFloat(v vec)
	// toInt rounds to the nearest, ties to even.
	toInt(v vec)
	// reduce folds all lanes of v into its first, by add or larger.
	reduce(o op, v, spare vec)
}

// signature lays out a function's arguments as the assembler sees them.
type signature struct {
	// declaration is the Go text that follows the function's name.
	declaration string
	// words names the leading arguments, of eight bytes each.
	words []string
	// scalar says that they are followed by a float32 named a, and a float32 result.
	scalar bool
}

func (s signature) offset(name string) int {
	for i, w := range s.words {
		if w == name {
			return 8 * i
		}
	}
	switch {
	case s.scalar && name == "a":
		return 8 * len(s.words)
	case s.scalar && name == "ret":
		return 8*len(s.words) + 8
	}
	panic("no argument named " + name)
}

func (s signature) size() int {
	if s.scalar {
		return s.offset("ret") + 4
	}
	return 8 * len(s.words)
}

// strip is the number of float32 values that every kernel takes at a time.
const strip = 16

func argument(m machine, name string) word {
	w := m.newWord()
	m.arg(w, name)
	return w
}

func zero(m machine, v vec) { m.apply(xor, v, v, v) }
