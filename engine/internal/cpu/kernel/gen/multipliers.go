package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
)

// pairs multiplies with AVX2 alone. It sums half a group in 16-bit lanes, which
// the bounds of kernel.Rounder keep from overflowing.
type pairs struct{ *x86 }

func (pairs) spares(int) int { return 2 }

func (m pairs) group(t byteTile, x word, loadWeights func(word int)) {
	left, product := t.left(), t.left()+1
	aside := m.newWord()
	for half := range 2 {
		for word := half * halfWords; word < (half+1)*halfWords; word++ {
			loadWeights(word)
			for r := range t.height {
				m.splat(left, at(x, r*recordBytes+4*word))
				// A row is two vectors wide. The second product takes the place of left.
				products := []vec{product, left}
				if word%halfWords == 0 {
					products = []vec{t.sum(r, 0), t.sum(r, 1)}
				}
				for c, v := range products {
					m.VPMADDUBSW(m.vec(left), m.vec(t.right(c)), m.vec(v))
				}
				if word%halfWords == 0 {
					m.splat(left, at(x, r*recordBytes+recordHalves+4*half))
					products = []vec{left, left}
				}
				for c, v := range products {
					m.VPADDW(m.vec(v), m.vec(t.sum(r, c)), m.vec(t.sum(r, c)))
				}
			}
		}
		m.symbol(aside, "twoOnes")
		m.splat(left, at(aside, 0))
		t.field(aside, "aside")
		t.eachSum(func(v vec, _ addr) {
			kept := at(aside, 4*m.lanes()*int(v))
			m.VPMADDWD(m.vec(left), m.vec(v), m.vec(v))
			if half == 0 {
				m.store(kept, v)
			} else {
				m.VPADDD(m.mem(kept), m.vec(v), m.vec(v))
			}
		}, nil)
	}
}

// vnni multiplies with VPDPBUSD, that of AVX-512 or that of AVX-VNNI.
type vnni struct{ *x86 }

func (vnni) spares(int) int { return 2 }

func (m vnni) group(t byteTile, x word, loadWeights func(word int)) {
	for word := range strip {
		loadWeights(word)
		for r := range t.height {
			m.splat(t.left(), at(x, r*recordBytes+4*word))
			for c := range t.width() {
				if word == 0 {
					m.splat(t.sum(r, c), at(x, r*recordBytes+recordWhole))
				}
				m.dot(t.sum(r, c), t.right(c), t.left())
			}
		}
	}
}

// dot spells out the VEX encoding for AVX-VNNI, as Go's assembler knows only that of AVX-512.
func (m vnni) dot(dst, unsigned, signed vec) {
	if m.wide {
		m.VPDPBUSD(m.vec(signed), m.vec(unsigned), m.vec(dst))
		return
	}
	const prefix, map0F38, length256Prefix66, opcode = 0xc4, 0x02, 0x05, 0x50
	extensions := ^dst>>3&1<<7 | 1<<6 | ^signed>>3&1<<5 | map0F38
	source := ^unsigned&15<<3 | length256Prefix66
	m.Instruction(&ir.Instruction{Opcode: "LONG", Operands: []operand.Op{operand.U32(prefix | extensions<<8 | source<<16 | opcode<<24)}})
	m.Instruction(&ir.Instruction{Opcode: "BYTE", Operands: []operand.Op{operand.U8(0xc0 | dst&7<<3 | signed&7)}})
}

// sdot multiplies with NEON's dot products. A register holds four words of a row.
type sdot struct{ *neon }

func (sdot) spares(height int) int { return max(height, 3) }

func (m sdot) group(t byteTile, x word, loadWeights func(word int)) {
	t.eachSum(func(v vec, _ addr) { zero(m, v) }, nil)
	for word := range strip {
		loadWeights(word)
		lane := uint32(word % 4)
		for r := range t.height {
			left := t.left() + vec(r)
			if lane == 0 {
				m.load(left, at(x, r*recordBytes+4*word))
			}
			for c := range t.width() {
				m.binary(fmt.Sprintf("SDOT[%d]", lane), 0x4f80e000|lane&1<<21|lane>>1<<11, t.sum(r, c), t.right(c), left)
			}
		}
	}
}
