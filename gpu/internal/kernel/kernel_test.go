package kernel

import (
	"testing"
	"unsafe"
)

// Structs that go by value are checked against the PTX at each launch. These go
// through memory, and types.cuh asserts the same sizes.
func TestSizes(t *testing.T) {
	got := [...]uintptr{
		unsafe.Sizeof(Cache{}), unsafe.Sizeof(Piece{}), unsafe.Sizeof(Row{}), unsafe.Sizeof(Rotation{}),
		unsafe.Sizeof(Request{}), unsafe.Sizeof(Answer{}), unsafe.Sizeof(Patch{}), unsafe.Sizeof(Move{}),
		unsafe.Sizeof(Reading{}), unsafe.Sizeof(Search{}), unsafe.Sizeof(Query{}),
	}
	if want := [...]uintptr{72, 112, 32, 16, 112, 64, 16, 48, 96, 112, 24}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
