package score

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"math/big"
	"math/cmplx"
	"regexp"
	"strings"
	"unicode/utf8"
)

// Formulas are compared at a few points, each of which gives every variable a value.
// The first ones are small and positive, and there a formula must have a value. The
// others are negative or large, to tell x from |x|, and are passed over where it has none.
const safePoints = 3

var pointScales = []int64{1, 1, 2, -1, -1, 37, -37, 1_000_003, -1_000_003}

// From this point on, rounding would part equal formulas, so only exact values are compared.
const firstFarPoint = 7

// comparableAt reports whether the values that two formulas have at a point say anything.
func comparableAt(point int, x, y value) bool {
	if point >= firstFarPoint {
		return x.exact != nil && y.exact != nil
	}
	return point < safePoints || x.defined() && y.defined()
}

// sameValue holds for 2√2 and √8, and for (x+1)^2 and x^2+2x+1.
func sameValue(a, b string) bool {
	for point := range pointScales {
		x, xVaries := evaluate(a, point)
		y, yVaries := evaluate(b, point)
		if !comparableAt(point, x, y) {
			continue
		}
		if !x.equals(y) {
			return false
		}
		if !xVaries && !yVaries {
			break
		}
	}
	return true
}

// proportion is the sign of the constant that turns formula b into a, or 0 if there
// is none, or they have no variable.
func proportion(a, b string) int {
	var first value
	for point := range pointScales {
		x, xVaries := evaluate(a, point)
		y, yVaries := evaluate(b, point)
		ratio := x.over(y)
		switch {
		case !xVaries || !yVaries:
			return 0
		case point == 0:
			first = ratio
		case !comparableAt(point, ratio, first):
		case !ratio.equals(first):
			return 0
		}
	}
	if first.exact != nil {
		return first.exact.Sign()
	}
	return cmp.Compare(real(first.approx), 0)
}

func isConstant(formula string) bool {
	v, varies := evaluate(formula, 0)
	return v.defined() && !varies
}

// evaluate takes a formula as plainMaths and squeeze leave it. What it cannot read is undefined.
func evaluate(formula string, point int) (v value, varies bool) {
	e := expression{rest: formula, point: point}
	v = e.sum()
	if e.rest != "" || e.failed {
		return undefined, false
	}
	return v, e.varies
}

// expression reads a formula from left to right, and computes it as it goes.
type expression struct {
	rest           string
	point          int
	failed, varies bool
	// inBars says that the next | closes an absolute value.
	inBars bool
}

var (
	decimal       = pattern(`^(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3}$)?`)
	mixedFraction = pattern(`^\\frac\{\d+\}\{\d+\}`)
	variable      = pattern(`^[a-zA-Zα-ωΑ-Ω](?:_\w|_\{[^{}]*\})?'*`)
	trigonometry  = pattern(`sin|cos|tan|cot|sec|csc`)
	functionName  = pattern(`^\\?((?:arc)?(?:sin|cos|tan)h?|cot|sec|csc|ln|log|exp|sqrt)`)
	unknownCall   = pattern(`^[fgh]'*\(`)
)

var functions = map[string]func(complex128) complex128{
	"sin": cmplx.Sin, "cos": cmplx.Cos, "tan": cmplx.Tan, "cot": cmplx.Cot,
	"sec":    func(z complex128) complex128 { return 1 / cmplx.Cos(z) },
	"csc":    func(z complex128) complex128 { return 1 / cmplx.Sin(z) },
	"arcsin": cmplx.Asin, "arccos": cmplx.Acos, "arctan": cmplx.Atan, "sinh": cmplx.Sinh, "cosh": cmplx.Cosh, "tanh": cmplx.Tanh,
	"ln": cmplx.Log, "log": cmplx.Log10, "exp": cmplx.Exp, "sqrt": cmplx.Sqrt,
}

func (e *expression) take(prefix string) (found bool) {
	e.rest, found = strings.CutPrefix(e.rest, prefix)
	return found
}

func (e *expression) takeMatch(re *regexp.Regexp) string {
	match := re.FindString(e.rest)
	e.take(match)
	return match
}

func (e *expression) nextIsOneOf(characters string) bool {
	next, _ := utf8.DecodeRuneInString(e.rest)
	return strings.ContainsRune(characters, next)
}

func (e *expression) fail() value {
	e.rest, e.failed = "", true
	return undefined
}

func (e *expression) sum() value {
	v := e.product()
	for e.nextIsOneOf("+-") {
		v = v.plus(e.product())
	}
	return v
}

func (e *expression) productEnds() bool {
	return e.rest == "" || e.nextIsOneOf("+-)]}⌋⌉") || e.inBars && e.nextIsOneOf("|")
}

func (e *expression) product() value {
	v := e.power()
	for !e.productEnds() {
		if e.take("/") {
			v = v.over(e.power())
		} else {
			e.take("*")
			v = v.times(e.power())
		}
	}
	return v
}

func (e *expression) power() value {
	if e.take("-") {
		return e.power().negated()
	}
	e.take("+")
	v := e.atom()
	if e.take("!!") {
		return e.fail()
	}
	if e.take("!") {
		v = v.factorial()
	}
	if e.take("°") {
		v = v.times(about(math.Pi / 180))
	}
	if e.take("^") {
		return v.raised(e.exponent())
	}
	return v
}

// exponent reads 2^10 as people mean it, and not as LaTeX prints it.
func (e *expression) exponent() value {
	if e.take("-") {
		return e.exponent().negated()
	}
	if e.nextIsOneOf("0123456789") {
		return e.digits()
	}
	return e.atom()
}

// argument reads a group or, as in \frac1x, a single character.
func (e *expression) argument() value {
	if e.nextIsOneOf("0123456789") {
		digit := e.rest[0] - '0'
		e.rest = e.rest[1:]
		return whole(int64(digit))
	}
	return e.atom()
}

func (e *expression) group(closer string) value {
	outer := e.inBars
	e.inBars = closer == "|"
	v := e.sum()
	e.inBars = outer
	if !e.take(closer) {
		return e.fail()
	}
	return v
}

func (e *expression) digits() value {
	r, ok := new(big.Rat).SetString(e.takeMatch(decimal()))
	if !ok || e.nextIsOneOf(".") {
		return e.fail()
	}
	return exactly(r)
}

func (e *expression) atom() value {
	switch {
	case e.nextIsOneOf("0123456789."):
		v := e.digits()
		if mixedFraction().MatchString(e.rest) {
			return v.plus(e.atom())
		}
		return v
	case e.take("("):
		return e.group(")")
	case e.take("{"):
		return e.group("}")
	case e.take("["):
		return e.group("]")
	case e.take("|"):
		return e.group("|").absolute()
	case e.take("⌊"):
		return e.group("⌋").floor()
	case e.take("⌈"):
		return e.group("⌉").negated().floor().negated()
	case e.take(`\frac`):
		numerator := e.argument()
		return numerator.over(e.argument())
	case e.take(`\binom`):
		n := e.argument()
		return n.choose(e.argument())
	case e.take("√["):
		degree := e.group("]")
		return e.exponent().raised(whole(1).over(degree))
	case e.take("√"):
		return e.exponent().raised(whole(1).over(whole(2)))
	case e.take("π"), e.take("pi"):
		return about(math.Pi)
	case functionName().MatchString(e.rest):
		return e.call(strings.TrimPrefix(e.takeMatch(functionName()), `\`))
	case unknownCall().MatchString(e.rest): // f(x+1) is no product
		return e.fail()
	}
	return e.letter()
}

// call reads what follows a function's name, as in log_2 8, sin^2(x) or cos 2x.
func (e *expression) call(name string) value {
	f, power := functions[name], whole(1)
	if name == "log" && e.take("_") {
		base := e.argument()
		f = func(z complex128) complex128 { return cmplx.Log(z) / cmplx.Log(base.approx) }
	}
	if e.take("^") {
		power = e.argument()
	}
	if power.approx == -1 {
		f, power = functions["arc"+name], whole(1)
	}
	var argument value
	if e.nextIsOneOf("({") {
		argument = e.atom()
	} else {
		argument = e.power()
		for !e.productEnds() && !e.nextIsOneOf("*/") && !functionName().MatchString(e.rest) {
			argument = argument.times(e.power())
		}
	}
	if f == nil || !argument.defined() {
		return e.fail()
	}
	result := about(f(argument.approx))
	if name == "exp" && result.isZero() {
		return undefined
	}
	return result.raised(power)
}

func (e *expression) letter() value {
	name := e.takeMatch(variable())
	switch name {
	case "":
		return e.fail()
	case "i":
		return about(1i)
	case "e":
		return about(math.E)
	}
	e.varies = true
	// A prime denominator keeps the value off the whole numbers, where formulas have their poles.
	const denominator = 1009
	hash := sha256.Sum256(append([]byte(name), byte(e.point)))
	numerator := 300 + int64(binary.BigEndian.Uint32(hash[:]))%2700
	if numerator%denominator == 0 {
		numerator++
	}
	scale := pointScales[e.point]
	if e.point == safePoints+1 && hash[4]%2 == 0 { // here the signs are mixed
		scale = -scale
	}
	return exactly(big.NewRat(scale*numerator, denominator))
}
