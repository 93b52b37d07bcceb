package score

import (
	"math/big"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxDigits bounds a number, since exact arithmetic on longer ones is quadratic.
const maxDigits = 400

var (
	// numberForm has the groups sign, currency, digits and denominator.
	numberForm = pattern(
		`([-−–]?)(?:\\?([$€£¥]))?((?:\d{1,3}(?:[,\x{a0}\x{2009}\x{202f}]\d{3})+\b|\d+)(?:\.\d+)?(?:[eE][-+]?\d{1,3}\b)?|\B\.\d+)(?:/(\d+)\b)?`)
	ungrouped  = strings.NewReplacer(",", "", "\u00a0", "", "\u2009", "", "\u202f", "")
	scaleAhead = pattern(`^[ *$]*(` + scaleWords + `)`)
	shortScale = pattern(`^(?:k|K|M|B|bn)\b`)
	// codeAhead follows digits that open a code, such as 7B2 or 3D, and not a quantity, such as 12kg.
	codeAhead   = pattern(`^(?:[A-Za-z]+\d[A-Za-z\d]*|[ABDEG-JO-UX-Z][A-Z]*\b)`)
	areaAhead   = pattern(`^(?:[ckm]?m|ft)[23]\b`)
	unitAhead   = pattern(`^[ *$\\]*(?:[°%¢€$℃℉]|\pL)(?:[\pL /°²³]|\^\{?\d|\.m\b){0,40}`)
	indexOfName = pattern(`[\pL}](?:\^[{(]?|_\{?)$`)
)

var shortScales = map[string]int64{"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "bn": 1e9}

type number struct {
	// start and end are its place in the text, with its sign, currency and scale.
	start, end int
	value      *big.Rat
	currency   string
	// inWord says that the digits belong to a name, as in "A12" or "m^2", and count nothing.
	inWord bool
}

// numbers finds each number. A dash after a word or a number is no minus sign.
func numbers(text string) []number {
	var found []number
	for _, m := range numberForm().FindAllStringSubmatchIndex(text, -1) {
		if m[1]-m[0] > maxDigits {
			continue
		}
		group := func(i int) string { return text[max(0, m[2*i]):max(0, m[2*i+1])] }
		value, ok := new(big.Rat).SetString(ungrouped.Replace(group(3)))
		if !ok {
			continue
		}
		n := number{start: m[0], end: m[1], value: value, currency: group(2)}
		before, _ := utf8.DecodeLastRuneInString(text[:n.start])
		switch signed := group(1) != ""; {
		case signed && (inWord(before) || before == ')' || before == '-'):
			n.start = m[3]
		case signed:
			value.Neg(value)
		default:
			n.inWord = n.currency == "" && inWord(before) && unicode.IsLetter(before)
		}
		if denominator, ok := new(big.Int).SetString(group(4), 10); ok && denominator.Sign() != 0 {
			value.Quo(value, new(big.Rat).SetInt(denominator))
		}
		n.readScale(text)
		after := nearby(text, n.end)
		opensCode := codeAhead().MatchString(after) && !areaAhead().MatchString(after)
		isIndex := strings.ContainsRune("^_{(", before) && indexOfName().MatchString(text[max(0, m[0]-8):m[0]])
		n.inWord = n.inWord || opensCode || isIndex
		found = append(found, n)
	}
	return found
}

// nearby is as much of the text from an offset as can bear on the number before it.
func nearby(text string, offset int) string { return text[offset:min(len(text), offset+64)] }

// readScale takes in the words of "2 hundred thousand", or the letter of "$4M".
func (n *number) readScale(text string) {
	short := shortScale().FindString(nearby(text, n.end))
	if short == "k" || short != "" && n.currency != "" {
		n.value.Mul(n.value, big.NewRat(shortScales[short], 1))
		n.end += len(short)
	}
	for range 3 {
		m := scaleAhead().FindStringSubmatch(nearby(text, n.end))
		if m == nil {
			return
		}
		n.value.Mul(n.value, big.NewRat(scaleOf(m[1]), 1))
		n.end += len(m[0])
	}
}

// unit is the number's unit, if it has a known one, and the text that names it.
func (n number) unit(text string) (name, written string) {
	written = unitAhead().FindString(nearby(text, n.end))
	name, known := unitName(strings.TrimLeft(written, ` *$\`))
	if !known {
		return n.currency, ""
	}
	return name, strings.TrimRight(written, " ")
}

// plainNumber reads text that is a number and nothing else. Digits that begin with
// a zero are a code, such as 007, and no number.
func plainNumber(text string) (*big.Rat, bool) {
	text = strings.TrimSpace(text)
	found := numbers(text)
	if len(found) != 1 || found[0].end-found[0].start != len(text) || len(text) > 1 && text[0] == '0' && text[1] != '.' {
		return nil, false
	}
	return found[0].value, true
}

// countingNumbers leaves out the digits that are inside words.
func countingNumbers(text string) []number {
	return slices.DeleteFunc(numbers(text), func(n number) bool { return n.inWord })
}

// quantity is a number with its unit, which may be empty.
type quantity struct {
	value *big.Rat
	unit  string
}

// readQuantity reads text that holds one number, or ends in "#### N".
func readQuantity(text string) (quantity, bool) {
	if i := strings.LastIndex(text, "####"); i >= 0 {
		text = text[i:]
	}
	text = plainDigits(text)
	found := countingNumbers(text)
	if len(found) != 1 {
		return quantity{}, false
	}
	unit, _ := found[0].unit(text)
	return quantity{found[0].value, unit}, true
}

var (
	latexSpacing = strings.NewReplacer("{,}", ",", `,\!`, ",", `\,`, "", `\!`, "", `\ `, " ", `^\circ`, "°", `^{\circ}`, "°",
		"½", " 1/2", "¼", " 1/4", "¾", " 3/4", "⅓", " 1/3", "⅔", " 2/3")
	latexRatio       = pattern(`\\[dt]?frac(?:\{(-?\d+)\}|(\d))(?:\{(\d+)\}|(\d))`)
	digitBeforeRatio = pattern(`(\d)(\\[dt]?frac)`)
	powerOfTen       = pattern(`(\d) ?(?:[×x*]|\\times|\\cdot) ?10\^(?:\{(-?\d{1,3})\}|(-?\d{1,3})\b)`)
	wholeAndPart     = pattern(`\b(\d{1,9}) +(\d{1,4})/(\d{1,4})\b`)
	spacedZeros      = pattern(`\b\d{1,3}(?: \d{3})* 0\d\d(?: \d{3})*\b`)
)

// plainDigits rewrites numbers in the forms that numberForm knows.
func plainDigits(text string) string {
	text = textCommand().ReplaceAllString(latexSpacing.Replace(narrow(text)), " $1")
	text = latexRatio().ReplaceAllString(digitBeforeRatio().ReplaceAllString(text, "$1 $2"), "$1$2/$3$4")
	text = powerOfTen().ReplaceAllString(text, "${1}e$2$3")
	text = spacedZeros().ReplaceAllStringFunc(text, func(digits string) string { return strings.ReplaceAll(digits, " ", "") })
	return wholeAndPart().ReplaceAllStringFunc(text, func(mixed string) string {
		whole, part, _ := strings.Cut(mixed, " ")
		sum, _ := new(big.Rat).SetString(whole + ".0")
		if fraction, ok := new(big.Rat).SetString(strings.TrimSpace(part)); ok {
			return sum.Add(sum, fraction).RatString()
		}
		return mixed
	})
}

var (
	// A number between these is part of a formula, a time, a bound or a list, and is not the answer alone.
	formulaBefore = pattern(`(?:[\d)]\^[{(]?|√\(?|sqrt[{(]|\d[:.,–'_-]|[A-Z]-|\}\{|frac\{|\d ?(?:[+×÷]|\\times|\\cdot) ?|\d [-−*] ` +
		`|[±<>≤≥] ?|\b(?i:negative|minus|than) |负` +
		`|\d\S* or |\d ?或者? ?|between \S+ and |\d,? and |\d, [-\d.]+, )$`)
	formulaAfter = pattern(`^(?:\^|[²³]|:\d|\.\d| ?(?:π|√|\\pi|\\sqrt)|\S* or \S?\d| ?或者? ?\d| and a half|[千百](?:[^米克瓦帕焦卡分]|$))`)
	// onlyNumbers is the start of a text that is nothing but a list or a range, as "7, 120" is.
	onlyNumbers  = pattern(`^[\s(\[$]*(?:-?\d+(?:\.\d+)?(?:[,;]| to)? )+$`)
	deniedBefore = pattern(`(?i)(?:\bnot|n['’]t|不是)(?: be| equal(?: to)?)?[ *$]*(?:\\boxed\{)?$`)
	deniedAfter  = pattern(`(?i)^[} *$]*(?:\\\))? ?(?:is|was|would be) (?:wrong|incorrect|not (?:right|correct|the answer))`)
	opensAnswer  = pattern(`(?i)^(?:about|approximately|exactly|[\s$*~≈\\(\[])*$`)
	goesOn       = pattern(`^[ $*]*(?:(?:,|;|and|to|[-+×*/x]|\\times|\\cdot)[ $*]*)+-?\d`)
	decimalComma = pattern(`((?:^|[^\d,.(\[])\d+),(\d\d?(?:[^\d,]|$))`)
	hashHeading  = pattern(`(?i)^(?:step\b|\d+[.)] +\pL)`)
)

// finalNumber takes the last box, else the number after ####, else one that is stated
// as the answer, else the last. The last number of a cut-off reply is unfinished work.
func finalNumber(text string, cutOff bool) string {
	if box := finalBoxes(text, cutOff); box != "" {
		return `\boxed{` + box + `}`
	}
	text = decimalComma().ReplaceAllString(plainDigits(text), "$1.$2")
	if line := afterHashes(text, cutOff); len(countingNumbers(line)) > 0 {
		return numberStated(line)
	}
	answer, after := statedAnswer(text, cutOff)
	if len(numbers(answer)) > 0 && !retraction().MatchString(after) {
		return numberStated(answer)
	}
	if cutOff {
		return ""
	}
	return lastNumber(text)
}

// afterHashes is the line that follows the last ####, unless that is a Markdown heading.
func afterHashes(text string, cutOff bool) string {
	i := strings.LastIndex(text, "####")
	if i < 0 {
		return ""
	}
	line, _, ended := strings.Cut(strings.TrimLeft(text[i+len("####"):], " \t\r\n"), "\n")
	if hashHeading().MatchString(line) {
		return ""
	}
	if cutOff && !ended {
		return strings.TrimRight(line, "0123456789.,")
	}
	return line
}

// numberStated reads "12 apples in 3 boxes", "3 + 9 = 12" and "she has 12".
func numberStated(answer string) string {
	answer = answer[strings.LastIndex(answer, "=")+1:]
	found := countingNumbers(answer)
	if len(found) == 0 || !opensAnswer().MatchString(answer[:found[0].start]) {
		return lastNumber(answer)
	}
	if goesOn().MatchString(answer[found[0].end:]) {
		return ""
	}
	return found[0].alone(answer)
}

func lastNumber(text string) string {
	for _, n := range slices.Backward(countingNumbers(text)) {
		if deniedAt(text, n.start) || deniedAfter().MatchString(nearby(text, n.end)) {
			continue
		}
		if onlyNumbers().MatchString(text[:n.start]) {
			return ""
		}
		return n.alone(text)
	}
	return ""
}

// deniedAt reports whether words such as "is not" stand before an offset.
func deniedAt(text string, offset int) bool {
	return deniedBefore().MatchString(text[max(0, offset-32):offset])
}

// alone is the number as it is written, with its unit, or "" if it is part of something larger.
func (n number) alone(text string) string {
	if formulaBefore().MatchString(text[max(0, n.start-32):n.start]) || formulaAfter().MatchString(nearby(text, n.end)) {
		return ""
	}
	_, unit := n.unit(text)
	return text[n.start:n.end] + unit
}

func sameNumber(answer, reference string) float64 {
	want, ok := readQuantity(reference)
	if !ok {
		return 0
	}
	if box := Boxed(answer); box != "" {
		return sameMaths(box, want.value.RatString()+` \text{`+want.unit+`}`)
	}
	got, ok := readQuantity(answer)
	if !ok || !unitsAgree(got.unit, want.unit) {
		return 0
	}
	return credit(got.value.Cmp(want.value) == 0 || got.share().Cmp(want.share()) == 0)
}

// share is the value with a percentage as a fraction.
func (q quantity) share() *big.Rat {
	if q.unit == "%" {
		return new(big.Rat).Quo(q.value, big.NewRat(100, 1))
	}
	return q.value
}
