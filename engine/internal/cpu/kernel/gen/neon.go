package main

import (
	"bytes"
	"fmt"
)

// neon emits arm64 assembly. Go's assembler lacks most floating-point vector
// instructions, so those are written as their encodings.
type neon struct {
	out       bytes.Buffer
	signature signature
	words     int
}

// scratch holds an address for one instruction. newWord never gives it out.
const scratch word = 16

func newNEON() *neon {
	m := &neon{}
	fmt.Fprintf(&m.out, "%s\n#include \"textflag.h\"\n", header)
	return m
}

func (m *neon) text() ([]byte, error) { return m.out.Bytes(), nil }

func (m *neon) emit(format string, args ...any) { fmt.Fprintf(&m.out, "\t"+format+"\n", args...) }

// unary and binary put register numbers into an instruction's encoding.
func (m *neon) unary(name string, code uint32, dst, a vec) {
	m.emit("WORD $0x%08x // %s V%d, V%d", code|uint32(a)<<5|uint32(dst), name, a, dst)
}

func (m *neon) binary(name string, code uint32, dst, a, b vec) {
	m.unary(fmt.Sprintf("%s V%d,", name, b), code|uint32(b)<<16, dst, a)
}

func (m *neon) lanes() int     { return 4 }
func (m *neon) registers() int { return 32 }

func (m *neon) begin(name string, s signature) {
	m.signature, m.words = s, 0
	fmt.Fprintf(&m.out, "\nTEXT ·%s(SB), NOSPLIT, $0-%d\n", name, s.size())
}

func (m *neon) end() { m.emit("RET") }

// newWord skips R16 to R18 and stops at R25: the rest belong to the linker, the
// platform and Go.
func (m *neon) newWord() word {
	w := word(m.words)
	m.words++
	if w >= scratch {
		w += 3
	}
	if w > 25 {
		panic("out of general registers")
	}
	return w
}

func (m *neon) param(name string) string {
	return fmt.Sprintf("%s+%d(FP)", name, m.signature.offset(name))
}

func (m *neon) arg(dst word, name string) { m.emit("MOVD %s, R%d", m.param(name), dst) }

func (m *neon) splatArg(dst vec, name string) {
	m.emit("FMOVS %s, F%d", m.param(name), dst)
	m.emit("VDUP V%d.S[0], V%[1]d.S4", dst)
}

func (m *neon) result(v vec)                 { m.emit("FMOVS F%d, %s", v, m.param("ret")) }
func (m *neon) symbol(dst word, name string) { m.emit("MOVD $·%s(SB), R%d", name, dst) }
func (m *neon) move(dst, src word)           { m.emit("MOVD R%d, R%d", src, dst) }
func (m *neon) addWord(dst, src word)        { m.emit("ADD R%d, R%d", src, dst) }
func (m *neon) subWord(dst, src word)        { m.emit("SUB R%d, R%d", src, dst) }
func (m *neon) advance(dst word, n int)      { m.emit("ADD $%d, R%d", n, dst) }
func (m *neon) loadWord(dst word, a addr)    { m.emit("MOVD %d(R%d), R%d", a.offset, a.base, dst) }
func (m *neon) label(name string)            { fmt.Fprintf(&m.out, "\n%s:\n", name) }

func (m *neon) minWord(dst, src word) {
	m.emit("CMP R%d, R%d", dst, src)
	m.emit("CSEL LT, R%d, R%d, R%[2]d", src, dst)
}

func (m *neon) jumpIfZero(w word, label string) { m.emit("CBZ R%d, %s", w, label) }

func (m *neon) countDown(w word, n int, label string) {
	m.emit("SUBS $%d, R%d", n, w)
	m.emit("BGT %s", label)
}

func (m *neon) rows(first, stride word, n int) ([]addr, []word) {
	rows, cursors := []addr{at(first, 0)}, []word{first}
	for r := 1; r < n; r++ {
		next := m.newWord()
		m.emit("ADD R%d, R%d, R%d", stride, cursors[r-1], next)
		rows, cursors = append(rows, at(next, 0)), append(cursors, next)
	}
	return rows, cursors
}

func (m *neon) prefetch(base, distance word) {
	m.emit("ADD R%d, R%d, R%d", distance, base, scratch)
	m.emit("PRFM (R%d), PLDL2KEEP", scratch)
}

func (m *neon) prefetchAt(a addr) { m.emit("PRFM %d(R%d), PLDL2KEEP", a.offset, a.base) }

func (m *neon) load(dst vec, a addr)       { m.emit("FMOVQ %d(R%d), F%d", a.offset, a.base, dst) }
func (m *neon) store(a addr, src vec)      { m.emit("FMOVQ F%d, %d(R%d)", src, a.offset, a.base) }
func (m *neon) storeFirst(a addr, src vec) { m.emit("FMOVS F%d, %d(R%d)", src, a.offset, a.base) }

func (m *neon) splat(dst vec, a addr) {
	if a.offset != 0 {
		m.emit("ADD $%d, R%d, R%d", a.offset, a.base, scratch)
		a.base = scratch
	}
	m.emit("VLD1R (R%d), [V%d.S4]", a.base, dst)
}

func (m *neon) loadHalves(dst vec, a addr) {
	m.emit("FMOVD %d(R%d), F%d", a.offset, a.base, dst)
	m.unary("FCVTL", 0x0e217800, dst, dst)
}

func (m *neon) storeHalves(a addr, src vec) {
	m.unary("FCVTN", 0x0e216800, src, src)
	m.emit("FMOVD F%d, %d(R%d)", src, a.offset, a.base)
}

func (m *neon) loadBytes(dst vec, a addr) {
	m.emit("FMOVS %d(R%d), F%d", a.offset, a.base, dst)
	m.unary("SXTL.8H", 0x0f08a400, dst, dst)
	m.unary("SXTL.4S", 0x0f10a400, dst, dst)
}

var neonOps = [...]struct {
	name string
	code uint32
}{
	add: {"FADD", 0x4e20d400}, sub: {"FSUB", 0x4ea0d400}, mul: {"FMUL", 0x6e20dc00}, div: {"FDIV", 0x6e20fc00},
	larger: {"FMAX", 0x4e20f400}, smaller: {"FMIN", 0x4ea0f400}, and: {"AND", 0x4e201c00}, xor: {"EOR", 0x6e201c00},
	addInt: {"ADD", 0x4ea08400},
}

func (m *neon) apply(o op, dst, a, b vec) { m.binary(neonOps[o].name, neonOps[o].code, dst, a, b) }
func (m *neon) mulAdd(dst, a, b vec)      { m.emit("VFMLA V%d.S4, V%d.S4, V%d.S4", b, a, dst) }
func (m *neon) shiftLeft(v vec, bits int) { m.emit("VSHL $%d, V%d.S4, V%[2]d.S4", bits, v) }
func (m *neon) toFloat(v vec)             { m.unary("SCVTF", 0x4e21d800, v, v) }

// splatHalf takes no offset.
func (m *neon) splatHalf(dst vec, a addr) {
	m.emit("VLD1R (R%d), [V%d.H4]", a.base, dst)
	m.unary("FCVTL", 0x0e217800, dst, dst)
}

func (m *neon) toInt(v vec) { m.unary("FCVTNS", 0x4e21a800, v, v) }

func (m *neon) accumulate(dst addr, a, b, spare vec) {
	m.load(spare, dst)
	m.mulAdd(spare, a, b)
	m.store(dst, spare)
}

func (m *neon) swap(dst, src vec, distance int) {
	if distance == 2 {
		m.emit("VEXT $8, V%d.B16, V%[1]d.B16, V%d.B16", src, dst)
		return
	}
	m.emit("VREV64 V%d.S4, V%d.S4", src, dst)
}

func (m *neon) shiftRightSigned(v vec, bits int) {
	m.unary(fmt.Sprintf("SSHR $%d,", bits), 0x4f000400|uint32(64-bits)<<16, v, v)
}

func (m *neon) reduce(o op, v, _ vec) {
	if o == larger {
		m.unary("FMAXV", 0x6e30f800, v, v)
		return
	}
	m.binary("FADDP", 0x6e20d400, v, v, v)
	m.binary("FADDP", 0x6e20d400, v, v, v)
}
