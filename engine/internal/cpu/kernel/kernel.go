// Package kernel is the arithmetic of the CPU back end: a matrix kernel and some
// vector kernels, in generated assembly for AVX2, AVX-512 and NEON, each with a
// plain Go twin that is its reference and its fallback.
//
// Arithmetic is in float32, but for the exact sums within a Group of a ByteMatrix.
// Each element of a matrix product is one chain of multiply-adds in order of depth,
// so it does not depend on the other rows or columns of the call.
package kernel

//go:generate go run -C gen .

import (
	"fmt"
	"os"
	"strings"
	"unsafe"
)

// Strip is the number of columns that the kernels take at a time.
const Strip = 16

// Padded rounds n up to whole strips.
func Padded(n int) int { return (n + Strip - 1) &^ (Strip - 1) }

// Variable names the environment variable that chooses a set of kernels.
const Variable = "KVLAB_KERNELS"

// vectorKernel works on n values, a positive multiple of Strip. One signature for
// all keeps the generator small; each twin says which arguments it reads.
type vectorKernel func(dst, x, y unsafe.Pointer, n, m int, a float32) float32

// set is the kernels for one instruction set.
type set struct {
	name string
	// lanes is the number of values in a vector register.
	lanes int
	tiles tileTable
	coded codedTable
	// unrolled says that the tiles prefetch by a Tile's next, stride and gaps, and read
	// up to two bytes before a strip of BF16.
	unrolled bool

	scale, addScaled, product, repeatProduct, rotate    vectorKernel
	dots, sum, largest, exp, swiGLU                     vectorKernel
	widenHalves, narrowHalves, widenBytes, widenNibbles vectorKernel
	fetch, stream, spin                                 vectorKernel
	// spread and round take whole groups.
	spread, round vectorKernel
	// transpose, which may be nil, is transposeWords on a multiple of four words.
	transpose vectorKernel
}

var (
	// sets are those that this processor runs, fastest first.
	sets   = append(native(), &plain)
	active = sets[0]
	// errVariable is set if Variable names none of them.
	errVariable error
)

func init() {
	if name := os.Getenv(Variable); name != "" {
		errVariable = Use(name)
	}
}

// Sets names the sets of kernels that this processor runs, fastest first.
func Sets() []string {
	names := make([]string, len(sets))
	for i, s := range sets {
		names[i] = s.name
	}
	return names
}

// Use chooses a set of kernels for the whole process. No kernel may be running,
// and a Matrix serves only the set under which it was made.
func Use(name string) error {
	for _, s := range sets {
		if strings.EqualFold(s.name, name) {
			active = s
			return nil
		}
	}
	return fmt.Errorf("%s=%s names no kernels that this processor runs; unset it or choose from %s",
		Variable, name, strings.Join(Sets(), ", "))
}

// Active names the set in use.
func Active() string { return active.name }

// Check reports a value of Variable that could not be honoured.
func Check() error { return errVariable }
