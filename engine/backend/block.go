package backend

import (
	"math"
	"slices"
)

// Block is what a layer computes, apart from its weights. The zero Block is Llama's.
type Block struct {
	// Rotation is an index into Config.RotationTable.
	Rotation int
	// Window, if not 0, lets the query at position p see the positions above p-Window only.
	Window int
	// Scale multiplies the product of a query and a key. 0 stands for 1/√HeadSize.
	Scale      float64
	Activation Activation
}

// Activation is the function that the feed-forward block applies to its gate.
type Activation uint8

const (
	// SiLU is x·sigmoid(x).
	SiLU Activation = iota
	// GELU is the tanh form, x·sigmoid(√(8/π)·(x + 0.044715·x³)).
	GELU
)

// Rotation says how queries and keys take in their position. With n = len(InvFreq),
// at position p the values i and i+n of a head turn by p*InvFreq[i], an angle taken
// in float64, and are multiplied by Amplitude. The values from 2n on stay as they
// are, so with no frequencies a layer does not rotate.
type Rotation struct {
	InvFreq   []float64
	Amplitude float64
}

// Block describes a layer, with its Scale filled in.
func (c *Config) Block(layer int) Block {
	var b Block
	if c.Blocks != nil {
		b = c.Blocks[layer]
	}
	if b.Scale == 0 {
		b.Scale = 1 / math.Sqrt(float64(c.HeadSize))
	}
	return b
}

// RotationTable lists the rotations that the layers share, for a Cache that is Long or not.
func (c *Config) RotationTable(long bool) []Rotation {
	switch {
	case long && c.LongRotations != nil:
		return c.LongRotations
	case c.Rotations != nil:
		return c.Rotations
	}
	return []Rotation{{InvFreq: c.InvFreq, Amplitude: 1}}
}

// Rotation is that of one layer, for a Cache that is Long or not.
func (c *Config) Rotation(layer int, long bool) Rotation {
	return c.RotationTable(long)[c.Block(layer).Rotation]
}

// Windowed reports whether any layer has a window.
func (c *Config) Windowed() bool {
	return slices.ContainsFunc(c.Blocks, func(b Block) bool { return b.Window > 0 })
}
