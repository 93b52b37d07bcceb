package evict

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestFrontAgreesWithSorting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, score := range map[string]func(i, size int) int{
		"random": func(_, size int) int { return random.IntN(size/2 + 1) },
		"tied":   func(int, int) int { return 0 },
		"valley": func(i, size int) int { return max(i, size-i) },
	} {
		for _, size := range []int{0, 1, 2, 7, 200} {
			units := make([]unit, size)
			for i := range units {
				units[i] = unit{score: float32(score(i, size)), position: int32(i), size: 1}
			}
			want := slices.SortedFunc(slices.Values(units), byWorth)
			for n := range size + 1 {
				got := front(slices.Clone(units), n, 1)[:n]
				slices.SortFunc(got, byWorth)
				if !slices.Equal(got, want[:n]) {
					t.Fatalf("%s scores: the first %d of %d are not the lowest", name, n, size)
				}
			}
		}
	}
}
