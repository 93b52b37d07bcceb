// Package column has the arithmetic on columns of scores, and on keys and queries,
// that the built-in policies and formulas use. Any other scorer may use it too.
package column

import (
	"math"
	"slices"

	"kvlab/engine/internal/cpu/kernel"
)

// MaxPool is the widest pooling, which bounds its cost for each entry.
const MaxPool = 255

// Float is a score.
type Float interface{ ~float32 | ~float64 }

func around[T Float](src []T, i, width int) []T {
	return src[max(0, i-width/2):min(len(src), i+width/2+1)]
}

// MaxPooled writes the largest value within an odd width of each place.
func MaxPooled[T Float](dst, src []T, width int) {
	for i := range src {
		dst[i] = slices.Max(around(src, i, width))
	}
}

// MeanPooled writes the mean of the neighbours that exist.
func MeanPooled[T Float](dst, src []T, width int) {
	for i := range src {
		near := around(src, i, width)
		dst[i] = T(Sum(near) / float64(len(near)))
	}
}

// ZeroPaddedMean writes the mean with zeros standing in beyond both ends.
func ZeroPaddedMean[T Float](dst, src []T, width int) {
	for i := range src {
		dst[i] = T(Sum(around(src, i, width)) / float64(width))
	}
}

// Sum adds in order, in float64.
func Sum[T Float](src []T) (sum float64) {
	for _, v := range src {
		sum += float64(v)
	}
	return sum
}

// Norm is the Euclidean length.
func Norm(src []float32) float32 {
	sum := 0.0
	for _, v := range src {
		sum += float64(v) * float64(v)
	}
	return float32(math.Sqrt(sum))
}

// Softmax writes the softmax of src to dst, which may be src.
func Softmax[T Float](dst, src []T) {
	if len(src) == 0 {
		return
	}
	top := slices.Max(src)
	for i, v := range src {
		dst[i] = T(math.Exp(float64(v - top)))
	}
	total := T(Sum(dst))
	for i := range dst {
		dst[i] /= total
	}
}

// Sigmoid is 1 / (1 + e^-x).
func Sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// Dots sets dst[i] to the dot product of x and rows[i*len(x):], with the processor's
// vector instructions.
func Dots(dst, x, rows []float32) { kernel.Dots(dst, x, rows) }

// Dot is the dot product of x and the start of y.
func Dot(x, y []float32) float32 { return kernel.Dot(x, y) }

// Standardise subtracts the mean and divides by the deviation, which is taken over
// the number of values and is at least 1e-6.
func Standardise[T Float](x []T) {
	mean, variance := Sum(x)/float64(len(x)), 0.0
	for _, v := range x {
		variance += (float64(v) - mean) * (float64(v) - mean) / float64(len(x))
	}
	deviation := max(math.Sqrt(variance), 1e-6)
	for i, v := range x {
		x[i] = T((float64(v) - mean) / deviation)
	}
}
