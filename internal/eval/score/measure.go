package score

import (
	"cmp"
	"strconv"
	"strings"
)

// measure is a single value of an answer: a formula or words, and its unit.
type measure struct{ formula, unit string }

var (
	// unitStart finds where words may follow a value: a text, a sign, or letters after a space.
	unitStart = pattern(`[\d})π!](\s*[¶%°¢€]|\s+\pL|\s*\p{Han}|(?:[cmk]m|kg|ml|mph)\b)`)
	unitOnly  = pattern(`^(?:[\pL\s¶%°¢€£¥$/.*'-]|\^\{?-?\d\}?|\b[23]\b)+$`)
	// changesValue are words that cannot be dropped as a unit can.
	changesValue = pattern(`(?i)^\s*(?:squared|cubed|[千百]\s*$)|\b(?:than|least|most|not|wrong|incorrect|half|halves|thirds?|fourths?|fifths?|` +
		`\w+(?:enth|xth|edth|ndth|onth)s?|eighths?|ninths?|factorial|pi|plus|minus|root|sqrt|sin|cos|tan|log|ln|below|infinity|\w+illions?)\b`)
	leadingScale     = pattern(`^[\s¶]*(` + scaleWords + `|dozens?\b)`)
	currencySign     = pattern(`^(-?)\s*([¤€£¥])`)
	startsWithLetter = pattern(`^\s+[a-zA-Z]\b`)
	letterUnit       = pattern(`^\s+(?:m\^\{?[23]\}?|[mgshlL](?:/[a-z]+(?:\^\{?[23]\}?)?)?|[ap]\.m\.?)\s*$`)
	longWord         = pattern(`^\s*(?:[a-zA-Z]{4,}|\p{Han})`)
	onlyWords        = pattern(`^\(?\pL+\)?$`)
	hasWord          = pattern(`¶|\p{Han}|^[A-Za-z]{3,}$|^[A-Za-z]+(?: [A-Za-z]{2,})+$`)
)

func readMeasure(text string) measure {
	m := measure{formula: text}
	if sign := currencySign().FindStringSubmatch(text); sign != nil {
		m = measure{sign[1] + text[len(sign[0]):], strings.ReplaceAll(sign[2], "¤", "$")}
	}
	at := unitStart().FindStringSubmatchIndex(m.formula)
	if at == nil || trigonometry().MatchString(m.formula[:at[2]]) {
		return m
	}
	value, words := m.formula[:at[2]], m.formula[at[2]:]
	for scale := leadingScale().FindStringSubmatch(words); scale != nil; scale = leadingScale().FindStringSubmatch(words) {
		const dozen = 12
		value, words = "("+value+")*"+strconv.FormatInt(cmp.Or(scaleOf(scale[1]), dozen), 10), words[len(scale[0]):]
	}
	if squeeze(words) == "" {
		return measure{value, m.unit}
	}
	spaced := strings.ReplaceAll(words, textMark, " ")
	unit, known := unitName(spaced)
	if startsWithLetter().MatchString(words) { // in ½ m v², m is no metre
		_, afterNumber := plainNumber(value)
		known = afterNumber && letterUnit().MatchString(words)
	}
	isUnit := known || strings.Contains(words, textMark) || longWord().MatchString(words)
	if !isUnit || !unitOnly().MatchString(words) || changesValue().MatchString(spaced) {
		return m
	}
	if m.unit != "" && !known {
		return measure{value, m.unit}
	}
	return measure{value, unit}
}

func sameMeasure(got, want measure) bool {
	if !unitsAgree(got.unit, want.unit) {
		return false
	}
	a, b := squeeze(got.formula), squeeze(want.formula)
	switch {
	case strings.TrimPrefix(a, "+") == strings.TrimPrefix(b, "+"):
		return true
	case isWords(got.formula) || isWords(want.formula) || isChoice(a) && isChoice(b):
		return strings.EqualFold(strings.Trim(a, "()."), strings.Trim(b, "()."))
	case got.unit == "%" && want.unit == "" && sameValue("("+a+")/100", b):
		return true
	case want.unit == "%" && got.unit == "" && sameValue(a, "("+b+")/100"):
		return true
	}
	return sameValue(a, b)
}

// isWords tells "stop" from a product of four variables, which would equal "pots".
func isWords(formula string) bool { return hasWord().MatchString(formula) }

func isChoice(formula string) bool {
	bare := strings.ToLower(strings.Trim(formula, "()"))
	return onlyWords().MatchString(formula) && (len(bare) == 1 && bare <= "e" || bare == "no")
}
