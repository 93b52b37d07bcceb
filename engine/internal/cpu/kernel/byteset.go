package kernel

import (
	"encoding/binary"
	"math"
	"slices"
	"sync"
)

// byteSet is the 8-bit tiles for one instruction set.
type byteSet struct {
	name string
	// offsets flips the top bit of each of a word's weights, where the tiles take them unsigned.
	offsets uint32
	// tiles is indexed by strips less one, then by rows less one.
	tiles [][]func(*Tile)
	// lone, which may be nil, takes one row and so many strips that the processor
	// prefetches them better by itself.
	lone func(*Tile)
}

func (s *byteSet) widest() int { return len(s.tiles) }

var plainBytes = byteSet{name: "plain Go", tiles: plainByteTiles(plainHeight)}

// checks are made once, when their tiles are first wanted.
type checks struct {
	// bytes gives the fastest 8-bit tiles that agree with the Go twin on this processor.
	bytes      func() *byteSet
	readsCodes func() bool
}

var checked = map[*set]checks{}

func init() {
	for _, s := range sets {
		checked[s] = checks{sync.OnceValue(func() *byteSet { return firstSound(nativeBytes(s)) }), sync.OnceValue(s.coded.agrees)}
	}
}

func firstSound(candidates []*byteSet) *byteSet {
	if i := slices.IndexFunc(candidates, (*byteSet).agrees); i >= 0 {
		return candidates[i]
	}
	return &plainBytes
}

func activeBytes() *byteSet { return checked[active].bytes() }

// ActiveBytes names the 8-bit tiles in use.
func ActiveBytes() string { return activeBytes().name }

// agrees tries every shape of tile against the twin.
func (s *byteSet) agrees() bool {
	const outputs, inputs = (streams + 1) * Strip, 2 * Group
	tallest := len(s.tiles[0])
	values, source := make([]float32, (outputs+tallest)*inputs), []byte(nil)
	for i := range values {
		values[i] = float32(i*i%251 - 125)
		source = binary.LittleEndian.AppendUint32(source, math.Float32bits(values[i]))
	}
	twin := byteSet{tiles: plainByteTiles(tallest)}
	var rounder Rounder
	var results [2][]float32
	for i, set := range []*byteSet{s, &twin} {
		m := ByteMatrix{outputs: outputs, inputs: inputs, source: F32, set: set}
		m.Place(make([]byte, m.Bytes()))
		m.Pack(source, 0, m.Strips())
		for rows := 1; rows <= tallest; rows++ {
			var x Operand
			m.Shape(&x, rows)
			for r := range rows {
				rounder.Set(&x, r, values[(outputs+r)*inputs:])
			}
			dst := Rows{slices.Clone(values[:rows*outputs]), rows, outputs}
			m.Multiply(new(Tile), dst, &x, 0, 0, m.Strips(), rows%2 == 0)
			results[i] = append(results[i], dst.Data...)
		}
	}
	return slices.Equal(results[0], results[1])
}
