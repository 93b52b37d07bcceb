package score

import (
	"math"
	"math/cmplx"
	"regexp"
	"strconv"
	"strings"
)

var (
	decimal     = regexp.MustCompile(`^(?:\d+(?:\.\d*)?|\.\d+)`)
	mixedNumber = regexp.MustCompile(`^\\frac(?:\{\d+\}|\d)(?:\{\d+\}|\d)`)
	plainWord   = regexp.MustCompile(`^\(?[a-zA-Z]+\)?$`)
)

// sameValue evaluates two LaTeX expressions at a few values of their letters, so
// that 2\sqrt{2} equals \sqrt{8}, and (x+1)^2 equals x^2+2x+1.
func sameValue(a, b string) bool {
	if plainWord.MatchString(a) && plainWord.MatchString(b) {
		return strings.EqualFold(strings.Trim(a, "()"), strings.Trim(b, "()"))
	}
	if x, ok := plainNumber(a); ok {
		if y, ok := plainNumber(b); ok {
			return x.Cmp(y) == 0
		}
	}
	for _, point := range []float64{0.37, 1.91} {
		x, y := evaluate(a, point), evaluate(b, point)
		if cmplx.IsInf(x) || cmplx.IsInf(y) || !(cmplx.Abs(x-y) <= 1e-12*max(cmplx.Abs(x), cmplx.Abs(y))) {
			return false
		}
	}
	return true
}

// evaluate gives NaN for what it cannot read.
func evaluate(text string, point float64) complex128 {
	e := expression{rest: text, point: point}
	if v := e.sum(); e.rest == "" && !e.failed {
		return v
	}
	return cmplx.NaN()
}

type expression struct {
	rest   string
	point  float64
	failed bool
}

func (e *expression) take(prefix string) (found bool) {
	e.rest, found = strings.CutPrefix(e.rest, prefix)
	return found
}

func (e *expression) fail() complex128 {
	e.rest, e.failed = "", true
	return 0
}

func (e *expression) sum() complex128 {
	v := e.product()
	for strings.HasPrefix(e.rest, "+") || strings.HasPrefix(e.rest, "-") {
		v += e.product()
	}
	return v
}

func (e *expression) product() complex128 {
	v := e.power()
	for e.rest != "" && !strings.ContainsAny(e.rest[:1], "+-)]}") {
		if e.take("/") {
			v /= e.power()
		} else {
			e.take("*")
			v *= e.power()
		}
	}
	return v
}

func (e *expression) power() complex128 {
	if e.take("-") {
		return 0 - e.power() // negation would give -0i, and a square root on the wrong side
	}
	e.take("+")
	v := e.atom()
	if e.take("^") {
		return raise(v, e.argument())
	}
	return v
}

func raise(base, exponent complex128) complex128 {
	if v := math.Pow(real(base), real(exponent)); imag(base) == 0 && imag(exponent) == 0 && !math.IsNaN(v) {
		return complex(v, 0)
	}
	if base == 0 {
		return 0
	}
	return cmplx.Pow(base, exponent)
}

// argument reads a group or, as in \frac12, a single digit.
func (e *expression) argument() complex128 {
	if e.rest != "" && e.rest[0] >= '0' && e.rest[0] <= '9' {
		digit := e.rest[0] - '0'
		e.rest = e.rest[1:]
		return complex(float64(digit), 0)
	}
	return e.atom()
}

func (e *expression) group(closer string) complex128 {
	if v := e.sum(); e.take(closer) {
		return v
	}
	return e.fail()
}

func (e *expression) atom() complex128 {
	if digits := decimal.FindString(e.rest); e.take(digits) && digits != "" {
		v, _ := strconv.ParseFloat(digits, 64)
		if mixedNumber.MatchString(e.rest) {
			return complex(v, 0) + e.atom()
		}
		return complex(v, 0)
	}
	switch {
	case e.take("("):
		return e.group(")")
	case e.take("{"):
		return e.group("}")
	case e.take(`\frac`):
		numerator := e.argument()
		return numerator / e.argument()
	case e.take(`\sqrt[`):
		degree := e.group("]")
		return raise(e.argument(), 1/degree)
	case e.take(`\sqrt`):
		return cmplx.Sqrt(e.argument())
	case e.take(`\pi`):
		return math.Pi
	case e.take("i"):
		return 1i
	case e.rest != "" && plainWord.MatchString(e.rest[:1]):
		letter := float64(e.rest[0])
		e.rest = e.rest[1:]
		return complex(2+math.Sin(letter*letter*e.point), 0)
	}
	return e.fail()
}
