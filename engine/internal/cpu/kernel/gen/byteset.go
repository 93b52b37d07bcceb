package main

import (
	"bytes"
	"fmt"
)

// byteTarget is a kernel.byteSet.
type byteTarget struct {
	target
	multiplier multiplier
	// widest is the most strips in a tile.
	widest int
}

func byteTargets() []byteTarget {
	avx2, avxVNNI, avx512VNNI, arm := newX86(false), newX86(false), newX86(true), newNEON()
	return []byteTarget{
		{target{"avx2q8", "amd64", avx2}, pairs{avx2}, 1},
		{target{"avxvnni", "amd64", avxVNNI}, vnni{avxVNNI}, 1},
		{target{"avx512vnni", "amd64", avx512VNNI}, vnni{avx512VNNI}, 2},
		{target{"neondot", "arm64", arm}, sdot{arm}, 1},
	}
}

// emit gives every tile to the machine, and returns the Go file that declares them.
func (t byteTarget) emit() []byte {
	var table, stubs bytes.Buffer
	fmt.Fprintf(&table, "%s\npackage kernel\n\nvar %sTiles = [][]func(*Tile){\n", header, t.set)
	for strips := 1; strips <= t.widest; strips++ {
		table.WriteString("{\n")
		shape := byteTile{tile{machine: t.machine, height: 1, strips: strips}, t.multiplier}
		// A narrow tile finishes what the widest began, so it has the same heights.
		widest := byteTile{tile{machine: t.machine, height: 1, strips: t.widest}, t.multiplier}
		for ; widest.fits(); shape.height, widest.height = shape.height+1, widest.height+1 {
			shape.emit(t.set)
			fmt.Fprintf(&table, "%s,\n", shape.name(t.set))
			fmt.Fprintf(&stubs, "func %s%s\n", shape.name(t.set), tileSignature.declaration)
		}
		table.WriteString("},\n")
	}
	table.WriteString("}\n\n")
	if t.machine.lanes() == halfWords {
		lone := byteTile{tile{machine: t.machine, height: 1, strips: unroll}, t.multiplier}
		lone.emit(t.set)
		fmt.Fprintf(&stubs, "func %s%s\n", lone.name(t.set), tileSignature.declaration)
	}
	return append(table.Bytes(), stubs.Bytes()...)
}
