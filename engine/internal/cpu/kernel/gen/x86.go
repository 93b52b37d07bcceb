package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

// x86 emits AVX2 or AVX-512 through avo. It names vector registers itself, as
// avo would give an AVX2 kernel those that only AVX-512 has.
type x86 struct {
	*build.Context
	wide      bool
	signature signature
	words     []reg.Register
}

func newX86(wide bool) *x86 { return &x86{Context: build.NewContext(), wide: wide} }

func (m *x86) text() ([]byte, error) {
	file, err := m.Result()
	if err != nil {
		return nil, err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return nil, err
	}
	return printer.NewGoAsm(printer.Config{Name: generator}).Print(file)
}

func (m *x86) lanes() int {
	if m.wide {
		return 16
	}
	return 8
}

func (m *x86) registers() int { return 2 * m.lanes() }

func sized(v vec, s reg.Spec) reg.Register { return reg.Vector.Lookup(reg.Index(v), s) }

func (m *x86) vec(v vec) reg.Register {
	if int(v) >= m.registers() {
		panic(fmt.Sprintf("no vector register %d", v))
	}
	if m.wide {
		return sized(v, reg.S512)
	}
	return sized(v, reg.S256)
}

func (m *x86) mem(a addr) operand.Mem {
	mem := operand.Mem{Base: m.words[a.base], Disp: a.offset}
	if a.scale != 0 {
		mem = mem.Idx(m.words[a.index], uint8(a.scale))
	}
	return mem
}

func (m *x86) param(name string) operand.Mem {
	return operand.NewParamAddr(name, m.signature.offset(name))
}

func (m *x86) begin(name string, s signature) {
	m.signature, m.words = s, nil
	m.Function(name)
	m.Attributes(attr.NOSPLIT)
	// Avo needs only the size of the arguments.
	m.SignatureExpr(fmt.Sprintf("func(arguments [%d]byte)", s.size()))
}

func (m *x86) end() {
	m.VZEROUPPER()
	m.RET()
}

func (m *x86) newWord() word {
	m.words = append(m.words, m.GP64())
	return word(len(m.words) - 1)
}

func (m *x86) arg(dst word, name string)     { m.MOVQ(m.param(name), m.words[dst]) }
func (m *x86) splatArg(dst vec, name string) { m.VBROADCASTSS(m.param(name), m.vec(dst)) }
func (m *x86) result(v vec)                  { m.VMOVSS(sized(v, reg.S128), m.param("ret")) }

func (m *x86) symbol(dst word, name string) {
	m.LEAQ(operand.NewDataAddr(operand.Symbol{Name: "·" + name}, 0), m.words[dst])
}

func (m *x86) move(dst, src word)        { m.MOVQ(m.words[src], m.words[dst]) }
func (m *x86) addWord(dst, src word)     { m.ADDQ(m.words[src], m.words[dst]) }
func (m *x86) subWord(dst, src word)     { m.SUBQ(m.words[src], m.words[dst]) }
func (m *x86) advance(dst word, n int)   { m.ADDQ(operand.I32(n), m.words[dst]) }
func (m *x86) loadWord(dst word, a addr) { m.MOVQ(m.mem(a), m.words[dst]) }
func (m *x86) label(name string)         { m.Label(name) }

func (m *x86) minWord(dst, src word) {
	m.CMPQ(m.words[src], m.words[dst])
	m.CMOVQLT(m.words[src], m.words[dst])
}

func (m *x86) jumpIfZero(w word, label string) {
	m.TESTQ(m.words[w], m.words[w])
	m.JZ(operand.LabelRef(label))
}

func (m *x86) countDown(w word, n int, label string) {
	m.SUBQ(operand.I32(n), m.words[w])
	m.JG(operand.LabelRef(label))
}

// rows spends one cursor on three rows, since general registers are few.
func (m *x86) rows(first, stride word, n int) ([]addr, []word) {
	var rows []addr
	cursors := []word{first}
	for r := range n {
		if r > 0 && r%3 == 0 {
			next := m.newWord()
			m.LEAQ(m.mem(rows[r-1]), m.words[next])
			m.addWord(next, stride)
			cursors = append(cursors, next)
		}
		rows = append(rows, addr{base: cursors[r/3], index: stride, scale: r % 3})
	}
	return rows, cursors
}

func (m *x86) prefetch(base, distance word) {
	m.PREFETCHT1(m.mem(addr{base: base, index: distance, scale: 1}))
}

func (m *x86) prefetchAt(a addr) { m.PREFETCHT1(m.mem(a)) }

// The tiles use these beyond a machine's.

// prefetchSpread deals the lines of each 16 KiB to its four pages in turn, as memory
// gives more in four streams than in one. That moves a line back by up to three pages,
// so it starts that much further on. Near lines go to the first-level cache.
func (m *x86) prefetchSpread(base, distance word, near bool) {
	line := m.GP64()
	m.LEAQ(m.mem(addr{base: base, index: distance, scale: 1, offset: 3 << 12}), line)
	m.SHRQ(operand.U8(6), line)
	m.RORB(operand.U8(2), line.As8L())
	m.SHLQ(operand.U8(6), line)
	if near {
		m.PREFETCHT0(operand.Mem{Base: line})
	} else {
		m.PREFETCHT1(operand.Mem{Base: line})
	}
}

func (m *x86) addressOf(dst word, a addr) { m.LEAQ(m.mem(a), m.words[dst]) }
func (m *x86) jump(label string)          { m.JMP(operand.LabelRef(label)) }
func (m *x86) loadMasked(dst vec, a addr, mask vec) {
	if m.wide {
		m.VPANDD(m.mem(a), m.vec(mask), m.vec(dst))
	} else {
		m.VPAND(m.mem(a), m.vec(mask), m.vec(dst))
	}
}

func (m *x86) loadShifted(dst vec, a addr, bits int) {
	m.VPSLLD(operand.U8(bits), m.mem(a), m.vec(dst))
}

func (m *x86) align() {
	m.Instruction(&ir.Instruction{Opcode: "PCALIGN", Operands: []operand.Op{operand.U8(32)}})
}

func (m *x86) load(dst vec, a addr)        { m.VMOVUPS(m.mem(a), m.vec(dst)) }
func (m *x86) store(a addr, src vec)       { m.VMOVUPS(m.vec(src), m.mem(a)) }
func (m *x86) splat(dst vec, a addr)       { m.VBROADCASTSS(m.mem(a), m.vec(dst)) }
func (m *x86) storeFirst(a addr, src vec)  { m.VMOVSS(sized(src, reg.S128), m.mem(a)) }
func (m *x86) loadHalves(dst vec, a addr)  { m.VCVTPH2PS(m.mem(a), m.vec(dst)) }
func (m *x86) storeHalves(a addr, src vec) { m.VCVTPS2PH(operand.U8(0), m.vec(src), m.mem(a)) }
func (m *x86) loadBytes(dst vec, a addr)   { m.VPMOVSXBD(m.mem(a), m.vec(dst)) }

func (m *x86) emitter(o op) func(...operand.Op) {
	return [...]func(...operand.Op){
		add: m.VADDPS, sub: m.VSUBPS, mul: m.VMULPS, div: m.VDIVPS,
		larger: m.VMAXPS, smaller: m.VMINPS, and: m.VANDPS, xor: m.VXORPS, addInt: m.VPADDD,
	}[o]
}

func (m *x86) apply(o op, dst, a, b vec) { m.emitter(o)(m.vec(b), m.vec(a), m.vec(dst)) }
func (m *x86) mulAdd(dst, a, b vec)      { m.VFMADD231PS(m.vec(b), m.vec(a), m.vec(dst)) }
func (m *x86) shiftLeft(v vec, bits int) { m.VPSLLD(operand.U8(bits), m.vec(v), m.vec(v)) }
func (m *x86) toFloat(v vec)             { m.VCVTDQ2PS(m.vec(v), m.vec(v)) }

func (m *x86) splatHalf(dst vec, a addr) {
	halves := sized(dst, reg.S128)
	if m.wide {
		halves = sized(dst, reg.S256)
	}
	m.VPBROADCASTW(m.mem(a), halves)
	m.VCVTPH2PS(halves, m.vec(dst))
}

func (m *x86) toInt(v vec) { m.VCVTPS2DQ(m.vec(v), m.vec(v)) }

func (m *x86) accumulate(dst addr, a, b, _ vec) {
	m.VFMADD213PS(m.mem(dst), m.vec(b), m.vec(a))
	m.store(dst, a)
}

// swap serves AVX2 only.
func (m *x86) swap(dst, src vec, distance int) {
	if distance == 4 {
		m.VPERM2F128(operand.U8(1), m.vec(src), m.vec(src), m.vec(dst))
		return
	}
	m.VPSHUFD([]operand.U8{1: 0b10_11_00_01, 2: 0b01_00_11_10}[distance], m.vec(src), m.vec(dst))
}

// mulAddSplat is splat and mulAdd in one instruction of AVX-512.
func (m *x86) mulAddSplat(dst vec, a addr, b vec) {
	m.VFMADD231PS_BCST(m.mem(a), m.vec(b), m.vec(dst))
}

func (m *x86) shiftRightSigned(v vec, bits int) { m.VPSRAD(operand.U8(bits), m.vec(v), m.vec(v)) }

func (m *x86) reduce(o op, v, spare vec) {
	fold := func(s reg.Spec) { m.emitter(o)(sized(spare, s), sized(v, s), sized(v, s)) }
	if m.wide {
		m.VEXTRACTF64X4(operand.U8(1), m.vec(v), sized(spare, reg.S256))
		fold(reg.S256)
	}
	m.VEXTRACTF128(operand.U8(1), sized(v, reg.S256), sized(spare, reg.S128))
	fold(reg.S128)
	for _, swap := range []operand.U8{0b01_00_11_10, 0b10_11_00_01} {
		m.VPERMILPS(swap, sized(v, reg.S128), sized(spare, reg.S128))
		fold(reg.S128)
	}
}
