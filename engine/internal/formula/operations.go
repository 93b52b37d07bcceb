package formula

import (
	"maps"
	"math"
	"slices"
	"sort"

	"kvlab/engine/policy/column"
)

// operation reads its operands from s[0], s[1] and so on, and leaves its value in s[0].
type operation func(s [][]float64)

var unaryOperators = map[string]operation{
	"-":   unary(func(x float64) float64 { return -x }),
	"+":   func([][]float64) {},
	"!":   not,
	"not": not,
}

var (
	not = unary(func(x float64) float64 { return truth(x == 0) })
	and = compare(func(x, y float64) bool { return x != 0 && y != 0 })
	or  = compare(func(x, y float64) bool { return x != 0 || y != 0 })
)

// The four commonest operators are spelt out to spare a call for each entry.
var binaryOperators = map[string]operation{
	"+": func(s [][]float64) {
		for i, y := range s[1] {
			s[0][i] += y
		}
	},
	"-": func(s [][]float64) {
		for i, y := range s[1] {
			s[0][i] -= y
		}
	},
	"*": func(s [][]float64) {
		for i, y := range s[1] {
			s[0][i] *= y
		}
	},
	"/": func(s [][]float64) {
		for i, y := range s[1] {
			s[0][i] /= y
		}
	},
	"%": binary(math.Mod), "**": binary(math.Pow), "^": binary(math.Pow),
	"<":  compare(func(x, y float64) bool { return x < y }),
	"<=": compare(func(x, y float64) bool { return x <= y }),
	">":  compare(func(x, y float64) bool { return x > y }),
	">=": compare(func(x, y float64) bool { return x >= y }),
	"==": compare(func(x, y float64) bool { return x == y }),
	"!=": compare(func(x, y float64) bool { return x != y }),
	"&&": and, "and": and, "||": or, "or": or,
}

// functions has each function's forms by their number of arguments.
var functions = map[string]map[int]operation{
	"abs":     {1: unary(math.Abs)},
	"exp":     {1: unary(math.Exp)},
	"log":     {1: unary(math.Log)},
	"sqrt":    {1: unary(math.Sqrt)},
	"floor":   {1: unary(math.Floor)},
	"tanh":    {1: unary(math.Tanh)},
	"sigmoid": {1: unary(column.Sigmoid)},
	"min":     {1: reduce(slices.Min[[]float64]), 2: binary(math.Min)},
	"max":     {1: reduce(slices.Max[[]float64]), 2: binary(math.Max)},
	"sum":     {1: reduce(column.Sum[float64])},
	"mean":    {1: reduce(func(x []float64) float64 { return column.Sum(x) / float64(len(x)) })},
	"softmax": {1: func(s [][]float64) { column.Softmax(s[0], s[0]) }},
	"rank":    {1: rank},
}

var pools = map[string]func(dst, src []float64, width int){
	"maxpool": column.MaxPooled[float64],
	"avgpool": column.MeanPooled[float64],
}

func functionNames() []string {
	return slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(functions)), maps.Keys(pools))))
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func fill(dst []float64, v float64) {
	for i := range dst {
		dst[i] = v
	}
}

func constant(v float64) operation { return func(s [][]float64) { fill(s[0], v) } }

func unary(f func(float64) float64) operation {
	return func(s [][]float64) {
		for i, x := range s[0] {
			s[0][i] = f(x)
		}
	}
}

func binary(f func(x, y float64) float64) operation {
	return func(s [][]float64) {
		for i, y := range s[1] {
			s[0][i] = f(s[0][i], y)
		}
	}
}

func compare(f func(x, y float64) bool) operation {
	return binary(func(x, y float64) float64 { return truth(f(x, y)) })
}

func reduce(f func([]float64) float64) operation {
	return func(s [][]float64) {
		if len(s[0]) > 0 {
			fill(s[0], f(s[0]))
		}
	}
}

func choose(s [][]float64) {
	for i, condition := range s[0] {
		s[0][i] = s[1][i]
		if condition == 0 {
			s[0][i] = s[2][i]
		}
	}
}

// rank is the share of the other entries that are lower: from 0 to 1. NaN stays NaN.
func rank(s [][]float64) {
	copy(s[1], s[0])
	slices.Sort(s[1])
	for i, x := range s[0] {
		if !math.IsNaN(x) {
			s[0][i] = float64(sort.SearchFloat64s(s[1], x)) / float64(max(1, len(s[0])-1))
		}
	}
}
