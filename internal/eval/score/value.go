package score

import (
	"math"
	"math/big"
	"math/cmplx"
)

// maxBits bounds an exact value. 2024! has 19,000 bits.
const maxBits = 1 << 15

// tolerance is the relative error that rounding may leave in an inexact value.
const tolerance = 1e-12

// value is exact for as long as it can be, so that 2^50 differs from 2^50 - 1.
type value struct {
	// exact is nil once a root, a constant or a function has made the value inexact.
	exact  *big.Rat
	approx complex128
}

// undefined equals nothing. It also stands for what is too large or too fine to judge.
var undefined = value{approx: cmplx.NaN()}

func exactly(r *big.Rat) value {
	if r.Num().BitLen()+r.Denom().BitLen() > maxBits {
		return undefined
	}
	// A whole number with many binary digits would pass for its neighbours once it is
	// rounded, so it takes part in exact arithmetic alone. Round ones, such as 10^15, may go on.
	const preciseBits, roundBits = 36, 12
	if r.IsInt() && r.Num().BitLen() > preciseBits && r.Num().TrailingZeroBits() < roundBits {
		return value{r, cmplx.NaN()}
	}
	f, _ := r.Float64()
	return value{r, complex(f, 0)}
}

func whole(n int64) value { return exactly(big.NewRat(n, 1)) }

// about makes the imaginary zero positive, as -0i would put a square root on the wrong side.
func about(z complex128) value {
	if imag(z) == 0 {
		z = complex(real(z), 0)
	}
	return value{approx: z}
}

func (v value) defined() bool {
	return v.exact != nil || !cmplx.IsNaN(v.approx) && !cmplx.IsInf(v.approx)
}

func (v value) isZero() bool {
	if v.exact != nil {
		return v.exact.Sign() == 0
	}
	return v.approx == 0
}

// integer is the value as a small whole number, if it is one.
func (v value) integer() (int64, bool) {
	if v.exact == nil || !v.exact.IsInt() || v.exact.Num().BitLen() > 31 {
		return 0, false
	}
	return v.exact.Num().Int64(), true
}

func (v value) equals(w value) bool {
	if v.exact != nil && w.exact != nil {
		return v.exact.Cmp(w.exact) == 0
	}
	// Among large values, the tolerance would hide a difference of 1.
	const largestGap = 1e-4
	size := max(cmplx.Abs(v.approx), cmplx.Abs(w.approx))
	tooCoarse := size*tolerance > largestGap && (v.exact != nil || w.exact != nil)
	return !tooCoarse && !math.IsInf(size, 0) && cmplx.Abs(v.approx-w.approx) <= tolerance*size
}

func (v value) plus(w value) value {
	if v.exact != nil && w.exact != nil {
		return exactly(new(big.Rat).Add(v.exact, w.exact))
	}
	a, b := cmplx.Abs(v.approx), cmplx.Abs(w.approx)
	if !v.isZero() && !w.isZero() && min(a, b) < 100*tolerance*max(a, b) {
		return undefined // the smaller would be lost in the tolerance
	}
	return about(v.approx + w.approx)
}

func (v value) times(w value) value {
	if v.exact != nil && w.exact != nil {
		return exactly(new(big.Rat).Mul(v.exact, w.exact))
	}
	product := about(v.approx * w.approx)
	if product.isZero() && !v.isZero() && !w.isZero() {
		return undefined
	}
	return product
}

func (v value) negated() value { return v.times(whole(-1)) }

func (v value) over(w value) value {
	switch {
	case w.isZero() || !w.defined():
		return undefined
	case w.exact != nil:
		return v.times(exactly(new(big.Rat).Inv(w.exact)))
	}
	return v.times(about(1 / w.approx))
}

func (v value) raised(exponent value) value {
	n, isWhole := exponent.integer()
	if isWhole && v.exact != nil {
		return exactPower(v, n)
	}
	if !v.defined() || !exponent.defined() {
		return undefined
	}
	base, power := real(v.approx), real(exponent.approx)
	var result value
	switch {
	case v.isZero() && power > 0:
		return v
	case v.isZero():
		return undefined
	case exponent.approx == 0.5:
		result = about(cmplx.Sqrt(v.approx))
	case imag(v.approx) != 0 && isWhole && n > 0 && n <= 64:
		result = v.times(v.raised(whole(n - 1))) // products keep i^2 real
	case imag(v.approx) != 0 || imag(exponent.approx) != 0:
		result = about(cmplx.Pow(v.approx, exponent.approx))
	case base >= 0 || isWhole:
		result = about(complex(math.Pow(base, power), 0))
	case exponent.exact != nil && exponent.exact.Denom().Bit(0) == 1: // an odd root of a negative number is real
		sign := 1 - 2*float64(exponent.exact.Num().Bit(0))
		result = about(complex(sign*math.Pow(-base, power), 0))
	default:
		result = about(cmplx.Pow(v.approx, exponent.approx))
	}
	if result.isZero() {
		return undefined
	}
	return result
}

func exactPower(base value, n int64) value {
	if n < 0 {
		return whole(1).over(exactPower(base, -n))
	}
	numerator, denominator := base.exact.Num(), base.exact.Denom()
	if int64(numerator.BitLen()+denominator.BitLen()-2)*n > maxBits {
		return undefined
	}
	power := big.NewInt(n)
	return exactly(new(big.Rat).SetFrac(new(big.Int).Exp(numerator, power, nil), new(big.Int).Exp(denominator, power, nil)))
}

func (v value) factorial() value {
	const largest = 3000
	n, isWhole := v.integer()
	switch {
	case isWhole && n >= 0 && n <= largest:
		return exactly(new(big.Rat).SetInt(new(big.Int).MulRange(1, n)))
	case isWhole || imag(v.approx) != 0:
		return undefined
	}
	return about(complex(math.Gamma(real(v.approx)+1), 0))
}

func (v value) choose(k value) value {
	return v.factorial().over(k.factorial().times(v.plus(k.negated()).factorial()))
}

func (v value) absolute() value {
	if v.exact != nil {
		return exactly(new(big.Rat).Abs(v.exact))
	}
	return about(complex(cmplx.Abs(v.approx), 0))
}

func (v value) floor() value {
	if v.exact != nil {
		return exactly(new(big.Rat).SetInt(new(big.Int).Div(v.exact.Num(), v.exact.Denom())))
	}
	x := real(v.approx)
	if imag(v.approx) != 0 || !(math.Abs(x-math.Round(x)) > 1e-9*math.Abs(x)) {
		return undefined // rounding may have put it on the wrong side of a whole number
	}
	return whole(int64(math.Floor(x)))
}
