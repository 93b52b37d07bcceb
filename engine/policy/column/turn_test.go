package column_test

import (
	"fmt"
	"math"
	"math/cmplx"
	"testing"

	"kvlab/engine/backend"
	"kvlab/engine/policy/column"
)

func ExampleMaxPooled() {
	pooled := make([]float32, 5)
	column.MaxPooled(pooled, []float32{0, 0, 3, 0, 1}, 3)
	fmt.Println(pooled)
	// Output: [0 3 3 3 1]
}

// partial rotates four of a head's eight channels, one pair of them by no angle.
var partial = backend.Rotation{InvFreq: []float64{0.7, 0}, Amplitude: 1.25}

func TestMeanTurnOverIsTheMeanOfItsPositions(t *testing.T) {
	want := column.MeanTurn(partial, 40, 41, 42, 43, 44, 45)
	for i, got := range column.MeanTurnOver(partial, 40, 6) {
		if !(cmplx.Abs(got-want[i]) <= 1e-12) {
			t.Errorf("pair %d turns by %v, want %v", i, got, want[i])
		}
	}
}

func TestTurnsAndPairsOfAPartialRotation(t *testing.T) {
	x, y := []float32{3, 5, 4, 12, 8, 0, 15, 2}, []float32{1, -2, 3, 0.5, 2, 1, -1, 4}
	turned, back, lengths := make([]float32, 8), make([]float32, 8), make([]float32, 4)
	turn := column.TurnAt(partial, 9)
	turn.Apply(turned, x)
	column.PairLengths(lengths, turned, partial)
	column.TurnBack(partial, 9).Apply(back, turned)
	got, want := append(lengths, back...), append([]float32{5 * 1.25, 13 * 1.25, 17, 2}, x...)

	turn.Transposed().Apply(back, y)
	got, want = append(got, column.Dot(back, x)), append(want, column.Dot(y, turned))
	for i := range want {
		if !(math.Abs(float64(got[i]-want[i])) <= 1e-5) {
			t.Fatalf("lengths, the vector turned back and a product are %v, want %v", got, want)
		}
	}
}
