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

func (m pairs) group(t byteTile, x word, weights func(word, r, c int) vec) {
	left, product := t.left(), t.left()+1
	aside := m.newWord()
	for half := range 2 {
		for word := half * halfWords; word < (half+1)*halfWords; word++ {
			for r := range t.height {
				m.splat(left, at(x, r*recordBytes+4*word))
				if word%halfWords == 0 {
					m.start(t, r, at(x, r*recordBytes+recordHalves+4*half), func(c int) vec { return weights(word, r, c) })
					continue
				}
				// Two products go before their sums. The last takes the place of left.
				for c := 0; c < t.width(); c += 2 {
					products := []vec{product, left}
					if c+2 < t.width() {
						products[1] = product + 1
					}
					for i, v := range products {
						m.VPMADDUBSW(m.vec(left), m.vec(weights(word, r, c+i)), m.vec(v))
					}
					for i, v := range products {
						m.VPADDW(m.vec(v), m.vec(t.sum(r, c+i)), m.vec(t.sum(r, c+i)))
					}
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

// start sets a row's sums to their first products, plus what takes off the offsets.
func (m pairs) start(t byteTile, r int, correction addr, weights func(c int) vec) {
	for c := range t.width() {
		m.VPMADDUBSW(m.vec(t.left()), m.vec(weights(c)), m.vec(t.sum(r, c)))
	}
	m.splat(t.left(), correction)
	for c := range t.width() {
		m.VPADDW(m.vec(t.left()), m.vec(t.sum(r, c)), m.vec(t.sum(r, c)))
	}
}

// vnni multiplies with VPDPBUSD, that of AVX-512 or that of AVX-VNNI.
type vnni struct{ *x86 }

func (vnni) spares(int) int { return 2 }

func (m vnni) group(t byteTile, x word, weights func(word, r, c int) vec) {
	for word := range strip {
		for r := range t.height {
			m.splat(t.left(), at(x, r*recordBytes+4*word))
			for c := range t.width() {
				if word == 0 {
					m.splat(t.sum(r, c), at(x, r*recordBytes+recordWhole))
				}
				m.dot(t.sum(r, c), weights(word, r, c), t.left())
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

func (m sdot) group(t byteTile, x word, weights func(word, r, c int) vec) {
	t.eachSum(func(v vec, _ addr) { zero(m, v) }, nil)
	for word := range strip {
		lane := uint32(word % 4)
		for r := range t.height {
			left := t.left() + vec(r)
			if lane == 0 {
				m.load(left, at(x, r*recordBytes+4*word))
			}
			for c := range t.width() {
				m.binary(fmt.Sprintf("SDOT[%d]", lane), 0x4f80e000|lane&1<<21|lane>>1<<11, t.sum(r, c), weights(word, r, c), left)
			}
		}
	}
}
