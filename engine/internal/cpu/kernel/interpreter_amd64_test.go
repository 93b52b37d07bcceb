package kernel

import (
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unsafe"
)

// These tests interpret the generated assembly, so that tiles for AVX-VNNI and AVX-512
// are checked on processors that lack them. No common emulator has those instructions.

func TestInterpretedByteTilesMatchTwin(t *testing.T) {
	for name, set := range map[string]byteSet{"avxvnni": avxVNNIBytes, "avx512vnni": avx512VNNIBytes} {
		functions := parseAssembly(t, name+"_amd64.s")
		set.tiles = slices.Clone(set.tiles)
		for s, heights := range set.tiles {
			set.tiles[s] = interpreted(functions, len(heights), name+"ByteTile_%dx"+strconv.Itoa(s+1))
		}
		if set.lone != nil {
			set.lone = interpreted(functions, 1, name+"ByteTile_%dx4")[0]
		}
		matchTwin(t, &set, 2*Group)
		if !set.agrees() {
			t.Errorf("%s would fail its check at start-up", name)
		}
	}
}

func TestInterpretedCodedTilesMatchTwin(t *testing.T) {
	functions := parseAssembly(t, "avx512_amd64.s")
	var tiles codedTable
	for kind, name := range []string{"keysQ8", "keysQ4", "valuesQ8", "valuesQ4Low", "valuesQ4High"} {
		tiles[kind] = interpreted(functions, len(avx512.coded[kind]), "avx512_"+name+"_%d")
	}
	if !tiles.agrees() {
		t.Error("the tiles differ from the twin")
	}
	tiles[valuesQ4Low] = tiles[valuesQ4High]
	if tiles.agrees() {
		t.Error("tiles that take the wrong half of a byte pass the check")
	}
}

func interpreted(functions map[string][]instruction, tallest int, pattern string) (tiles []func(*Tile)) {
	for height := 1; height <= tallest; height++ {
		program := functions[fmt.Sprintf(pattern, height)]
		tiles = append(tiles, func(t *Tile) { (&processor{argument: int(uintptr(unsafe.Pointer(t)))}).run(program) })
	}
	return tiles
}

// instruction has its operands in Go's order, the target last. A label is an instruction that does nothing.
type instruction struct {
	name     string
	operands []place
}

// place is a number ('$'), a general register ('R'), a vector one ('V'), memory ('M'),
// the function's argument ('A') or a label ('L').
type place struct {
	kind                                  byte
	number, register, lanes, index, scale int
	label                                 string
}

var (
	generalNames = strings.Fields("AX CX DX BX SP BP SI DI R8 R9 R10 R11 R12 R13 R14 R15")
	memoryForm   = regexp.MustCompile(`^(-?\d*)\((\w+)\)(?:\((\w+)\*(\d)\))?$`)
)

func number(text string) int {
	n, _ := strconv.ParseInt(text, 0, 64) // An offset or a scale that is left out is 0.
	return int(n)
}

func parsePlace(text string) place {
	switch {
	case text == "t+0(FP)":
		return place{kind: 'A'}
	case text[0] == '$':
		return place{kind: '$', number: number(text[1:])}
	case slices.Contains(generalNames, text):
		return place{kind: 'R', register: slices.Index(generalNames, text)}
	case strings.Contains("XYZ", text[:1]):
		return place{kind: 'V', register: number(text[1:]), lanes: 4 << (text[0] - 'X')}
	}
	if m := memoryForm.FindStringSubmatch(text); m != nil {
		base, index := slices.Index(generalNames, m[2]), max(0, slices.Index(generalNames, m[3]))
		return place{kind: 'M', number: number(m[1]), register: base, index: index, scale: number(m[4])}
	}
	return place{kind: 'L', label: text}
}

func parseAssembly(t *testing.T, file string) map[string][]instruction {
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	functions := map[string][]instruction{}
	for _, function := range strings.Split(string(text), "TEXT ·")[1:] {
		name, body, _ := strings.Cut(function, "(SB)")
		for _, line := range strings.Split(body, "\n")[1:] {
			fields := strings.Fields(strings.ReplaceAll(line, ",", " "))
			if len(fields) == 0 || fields[0] == "//" {
				continue
			}
			in := instruction{name: fields[0]}
			for _, field := range fields[1:] {
				in.operands = append(in.operands, parsePlace(field))
			}
			if in.name == "BYTE" {
				last := &functions[name][len(functions[name])-1]
				*last = decodeVEX(last.operands[0].number, in.operands[0].number)
				continue
			}
			functions[name] = append(functions[name], in)
		}
	}
	return functions
}

// decodeVEX knows one instruction, on registers: VEX.256.66.0F38.W0 50 /r.
func decodeVEX(first, modRM int) instruction {
	if first&0xff875fff != 0x500542c4 || modRM>>6 != 3 {
		return instruction{name: fmt.Sprintf("the bytes %#x %#x", first, modRM)}
	}
	y := func(register int) place { return place{kind: 'V', register: register, lanes: 8} }
	return instruction{"VPDPBUSD", []place{y(modRM&7 | ^first>>13&1<<3), y(^first >> 19 & 15), y(modRM>>3&7 | ^first>>15&1<<3)}}
}

type processor struct {
	argument int
	general  [16]int
	vectors  [32][16]uint32
	// flags is the result of the last comparison or subtraction.
	flags int
}

func (p *processor) address(o place) int {
	return p.general[o.register] + p.general[o.index]*o.scale + o.number
}

// bytes gives the first n bytes of a vector register or of memory.
func (p *processor) bytes(o place, n int) []byte {
	if o.kind == 'V' {
		return View[byte](p.vectors[o.register][:])[:n]
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, p.address(o))), n)
}

func (p *processor) word(o place) int {
	switch o.kind {
	case 'A':
		return p.argument
	case '$':
		return o.number
	case 'R':
		return p.general[o.register]
	}
	return *(*int)(address(p.bytes(o, 8)))
}

func (p *processor) run(program []instruction) {
	for at := 0; program[at].name != "RET"; at++ {
		switch in := program[at]; {
		case in.name == "JG" && p.flags > 0, in.name == "JZ" && p.flags == 0:
			at = slices.IndexFunc(program, func(l instruction) bool { return l.name == in.operands[0].label+":" })
		case len(in.operands) < 2:
			if !slices.Contains([]string{"JG", "JZ", "PREFETCHT1", "VZEROUPPER"}, in.name) && !strings.HasSuffix(in.name, ":") {
				panic("cannot interpret " + in.name)
			}
		case in.name[0] == 'V':
			p.vector(in)
		default:
			p.scalar(in.name, in.operands[0], &p.general[in.operands[1].register])
		}
	}
}

func (p *processor) scalar(name string, source place, target *int) {
	switch name {
	case "MOVQ":
		*target = p.word(source)
	case "LEAQ":
		*target = p.address(source)
	case "ADDQ":
		*target += p.word(source)
		p.flags = *target
	case "SUBQ":
		*target -= p.word(source)
		p.flags = *target
	case "TESTQ":
		p.flags = *target & p.word(source)
	case "CMPQ":
		p.flags = p.word(source) - *target
	case "CMOVQLT":
		if p.flags < 0 {
			*target = p.word(source)
		}
	default:
		panic("cannot interpret " + name)
	}
}

func (p *processor) vector(in instruction) {
	target := in.operands[len(in.operands)-1]
	lanes := target.lanes
	if target.kind == 'M' {
		lanes = in.operands[0].lanes
	}
	var result [16]uint32
	for i := range lanes {
		result[i] = p.lane(in, i)
	}
	if target.kind == 'M' {
		copy(p.bytes(target, 4*lanes), View[byte](result[:]))
	} else {
		p.vectors[target.register] = result
	}
}

// lane is the i-th 32 bits of an instruction's result.
func (p *processor) lane(in instruction, i int) uint32 {
	bits := func(operand, lane int) uint32 { return View[uint32](p.bytes(in.operands[operand], 4*lane+4))[lane] }
	half := func(lane int) uint16 { return View[uint16](p.bytes(in.operands[0], 2*lane+2))[lane] }
	float := func(operand int) float64 { return float64(math.Float32frombits(bits(operand, i))) }
	rounded := func(v float64) uint32 { return math.Float32bits(float32(v)) }
	switch in.name {
	case "VMOVUPS":
		return bits(0, i)
	case "VBROADCASTSS":
		return bits(0, 0)
	case "VPBROADCASTW":
		return uint32(half(0)) * 0x10001
	case "VXORPS":
		return bits(0, i) ^ bits(1, i)
	case "VPSLLD":
		return bits(1, i) << in.operands[0].number
	case "VPSRAD":
		return uint32(int32(bits(1, i)) >> in.operands[0].number)
	case "VPMOVSXBD":
		return uint32(int8(p.bytes(in.operands[0], i+1)[i]))
	case "VCVTPH2PS":
		return math.Float32bits(FromHalf(half(i)))
	case "VCVTDQ2PS":
		return rounded(float64(int32(bits(0, i))))
	case "VMULPS":
		return rounded(float(0) * float(1))
	case "VFMADD213PS":
		return rounded(float(1)*float(2) + float(0))
	case "VFMADD231PS":
		return rounded(float(0)*float(1) + float(2))
	case "VPDPBUSD":
		signed, unsigned, sum := bits(0, i), bits(1, i), bits(2, i)
		for shift := 0; shift < 32; shift += 8 {
			sum += uint32(int32(int8(signed>>shift)) * int32(uint8(unsigned>>shift)))
		}
		return sum
	}
	panic("cannot interpret " + in.name)
}
