// Package kernel holds the CUDA kernels: their source, the PTX compiled from it,
// and the structs that they share with the host.
package kernel

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"strings"
)

// PTX is the compiled kernels. `make ptx` writes it.
//
//go:embed kernels.ptx
var PTX string

//go:embed src
var sources embed.FS

// Digest identifies the PTX.
func Digest() string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(PTX))) }

// Prelude is the part of the source that only a GPU can run.
func Prelude() string { return join("prelude.cuh") }

// Source is all the kernels as one unit, to be compiled after a prelude.
func Source() string {
	return join("types.cuh", "common.cuh", "page.cuh",
		"product.cu", "layer.cu", "sparse.cu", "attend.cu", "prefill.cu", "predict.cu", "upkeep.cu", "inspect.cu")
}

func join(names ...string) string {
	var b strings.Builder
	for _, name := range names {
		text, err := sources.ReadFile("src/" + name)
		if err != nil {
			panic(err)
		}
		fmt.Fprintf(&b, "#line 1 %q\n%s", name, text)
	}
	return b.String()
}
