package backend

import (
	"math"
	"testing"
)

func TestFP8(t *testing.T) {
	// The codes are those of torch.float8_e4m3fn, but that it does not saturate.
	for value, code := range map[float32]uint8{
		0: 0, 1: 0x38, -2: 0xc0, 448: 0x7e, 1.0 / 512: 1, 1.0 / 64: 8, 0.3: 0x2a, 1.0625: 0x38, 1.1875: 0x3a,
		1.0 / 1024: 0, 3.0 / 1024: 2, 0.0155: 8, 1000: 0x7e, float32(math.Inf(-1)): 0xfe, float32(math.NaN()): 0x7f,
	} {
		if got := ToFP8(value); got != code {
			t.Errorf("%g becomes %#x, want %#x", value, got, code)
		}
	}
	for code := range uint8(0xff) {
		if got := ToFP8(FromFP8(code)); got != code {
			t.Errorf("%#x is %g, which becomes %#x", code, FromFP8(code), got)
		}
	}
}
