//go:build linux

package standin

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

var errUnknown = errors.New("the translator does not know this instruction; add it to instruction.go")

// instruction is PTX, with the members of vector operands laid out in a row.
type instruction struct {
	opcode   string
	operands []string
}

// formulas give the result of an opcode, named without its last type, from its operands
// as that type. PTX's types are C++ types in ptx.h, and integers wrap.
var formulas = map[string]string{
	"mov": "$1", "cvta.to.global": "$1", "selp": "$3 ? $1 : $2",
	"add": "$1 + $2", "sub": "$1 - $2", "mul.lo": "$1 * $2", "mad.lo": "$1 * $2 + $3",
	"div": "$1 / $2", "rem": "$1 % $2", "neg": "-$1", "min": "least($1, $2)", "max": "most($1, $2)",
	"and": "$1 & $2", "or": "$1 | $2", "xor": "$1 ^ $2", "not": "invert($1)",
	"shl": "shift_left($1, $2)", "shr": "shift_right($1, $2)", "bfi": "insert($1, $2, $3, $4)",

	"add.rn": "$1 + $2", "sub.rn": "$1 - $2", "mul.rn": "$1 * $2", "div.rn": "$1 / $2", "rcp.rn": "1 / $1",
	"fma.rn": "std::fma($1, $2, $3)", "fma.rm": "fma_down($1, $2, $3)", "sqrt.rn": "std::sqrt($1)", "abs": "std::abs($1)",
	"ex2.approx": "rough_exp2($1)", "ex2.approx.ftz": "flush(rough_exp2($1))",

	"setp.eq": "$1 == $2", "setp.ne": "$1 < $2 || $1 > $2", "setp.neu": "$1 != $2",
	"setp.lt": "$1 < $2", "setp.le": "$1 <= $2", "setp.gt": "$1 > $2", "setp.ge": "$1 >= $2",
	"setp.ltu": "!($1 >= $2)", "setp.leu": "!($1 > $2)", "setp.gtu": "!($1 <= $2)", "setp.geu": "!($1 < $2)",
	"setp.nan": "std::isunordered($1, $2)", "setp.num": "!std::isunordered($1, $2)",
}

// conversions are the forms of cvt that are more than a cast.
var conversions = map[string]string{
	"cvt.f32.f16": "from_f16", "cvt.rn.f16.f32": "to_f16", "cvt.rn.bf16.f32": "to_bf16", "cvt.sat.f32.f32": "saturate",
	"cvt.rni.f32.f32": "std::rint", "cvt.rni.f64.f64": "std::rint", "cvt.rzi.f32.f32": "std::trunc", "cvt.rzi.s32.f32": "to_s32",
}

var specials = map[string]string{"%tid": "threadIdx", "%ntid": "blockDim", "%ctaid": "blockIdx", "%nctaid": "gridDim"}

func (in instruction) translate() (string, error) {
	words, o := strings.Split(in.opcode, "."), in.operands
	kind := words[len(words)-1]
	switch name := strings.TrimSuffix(in.opcode, "."+kind); {
	case words[0] == "ret":
		return "return;", nil
	case words[0] == "bra":
		return "goto " + o[0] + ";", nil
	case in.opcode == "bar.sync":
		return "sync_block();", nil
	case words[0] == "ld" || words[0] == "st":
		return in.access(words, kind), nil
	case in.opcode == "atom.shared.or.b32":
		word := fmt.Sprintf("*(u32 *)%s", address(words, o[1], "4"))
		return fmt.Sprintf("{ u32 old = %s; %[1]s |= %s; %s }", word, read(o[2], kind), write(o[0], kind, "old")), nil
	case in.opcode == "shfl.sync.bfly.b32":
		result, inRange, _ := strings.Cut(o[0], "|")
		return write(result, kind, "butterfly("+readAll(o[1:], kind)+", __LINE__)") + write(inRange, "pred", "true"), nil
	case strings.HasPrefix(in.opcode, "mma.sync.aligned.m16n8k16.row.col.f32."):
		text := fmt.Sprintf("{ float c[4] = {%s}; mma_%s(c, {%s}, %s); ", readAll(o[10:], "f32"), words[7], readAll(o[4:8], "b32"), readAll(o[8:10], "b32"))
		for i, result := range o[:4] {
			text += write(result, "f32", fmt.Sprintf("c[%d]", i))
		}
		return text + "}", nil
	case in.opcode == "mov.b32" && len(o) == 3 && strings.HasPrefix(o[1], "%rs"):
		return write(o[0], kind, read(o[1], kind)+" | "+read(o[2], kind)+" << 16"), nil
	case name == "mul.wide":
		wide := kind[:1] + "64"
		return write(o[0], wide, fmt.Sprintf("(%s)%s * %s", wide, read(o[1], kind), read(o[2], kind))), nil
	case words[0] == "cvt" && (conversions[in.opcode] != "" || len(words) == 3 || words[1] == "rn"):
		return write(o[0], words[len(words)-2], conversions[in.opcode]+"("+read(o[1], kind)+")"), nil
	case formulas[name] != "" && strings.Contains(formulas[name], fmt.Sprint("$", len(o)-1)):
		return in.compute(formulas[name], kind), nil
	}
	return "", errUnknown
}

func (in instruction) compute(formula, kind string) string {
	for i, operand := range in.operands[1:] {
		formula = strings.ReplaceAll(formula, fmt.Sprint("$", i+1), read(operand, kind))
	}
	if strings.HasPrefix(in.opcode, "setp") {
		kind = "pred"
	}
	return write(in.operands[0], kind, formula)
}

// access is a load or a store of one value or a vector.
func (in instruction) access(words []string, kind string) string {
	load, last := words[0] == "ld", len(in.operands)-1
	where, values := in.operands[0], in.operands[1:]
	if load {
		where, values = in.operands[last], in.operands[:last]
	}
	text := fmt.Sprintf("{ %s *at = (%[1]s *)%s; ", kind, address(words, where, fmt.Sprintf("%d * sizeof *at", len(values))))
	for i, value := range values {
		if load {
			text += write(value, kind, fmt.Sprintf("at[%d]", i))
		} else {
			text += fmt.Sprintf("at[%d] = %s; ", i, read(value, kind))
		}
	}
	return text + "}"
}

func address(words []string, operand, bytes string) string {
	base, offset, _ := strings.Cut(operand, "+")
	if offset == "" {
		offset = "0"
	}
	switch {
	case slices.Contains(words, "param"):
		return fmt.Sprintf("(%s.bytes + %s)", base, offset)
	case slices.Contains(words, "shared"):
		return fmt.Sprintf("within(shared, %s + %s, %s)", read(base, "u64"), offset, bytes)
	}
	return fmt.Sprintf("aligned(%s + %s, %s)", read(base, "u64"), offset, bytes)
}

// register keeps names such as f32 from being those of types.
func register(name string) string {
	class := strings.TrimRight(name, "0123456789")
	return class + "_" + name[len(class):]
}

func isFloat(kind string) bool { return kind == "f32" || kind == "f64" }

// read is an operand as a type. Floats and integers pass into each other as bits.
func read(operand, kind string) string {
	float := strings.HasPrefix(operand, "%f")
	if special, axis, ok := strings.Cut(operand, "."); ok {
		operand = specials[special] + "." + axis
	} else if name, ok := strings.CutPrefix(operand, "%"); ok {
		operand = register(name)
	} else if strings.HasPrefix(operand, "0f") || strings.HasPrefix(operand, "0d") {
		operand = "0x" + operand[2:]
	} else if strings.HasPrefix(operand, "-") {
		operand += "ull" // C++ has no signed literal for the least 64-bit number.
	}
	switch {
	case isFloat(kind) && !float:
		return fmt.Sprintf("BITS(%s, (u%s)%s)", kind, kind[1:], operand)
	case float && !isFloat(kind):
		return fmt.Sprintf("BITS(%s, %s)", kind, operand)
	}
	return fmt.Sprintf("((%s)%s)", kind, operand)
}

func readAll(operands []string, kind string) string {
	values := make([]string, len(operands))
	for i, operand := range operands {
		values[i] = read(operand, kind)
	}
	return strings.Join(values, ", ")
}

func write(operand, kind, value string) string {
	target := register(operand[1:])
	value = fmt.Sprintf("(%s)(%s)", kind, value)
	if strings.HasPrefix(operand, "%f") != isFloat(kind) {
		value = fmt.Sprintf("BITS(decltype(%s), %s)", target, value)
	}
	return target + " = " + value + "; "
}
