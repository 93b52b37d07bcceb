package score

import (
	"math/big"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxDigits bounds a number, since exact arithmetic on longer ones is quadratic.
const maxDigits = 400

// numberForm has the groups sign, digits and denominator.
var numberForm = regexp.MustCompile(
	`([-−–]?)(?:\\?[$€£¥])?((?:\d{1,3}(?:,\d{3})+\b|\d+)(?:\.\d+)?(?:[eE][-+]?\d{1,3}\b)?|\B\.\d+)(?:/(\d+)\b)?`)

type number struct {
	text  string
	value *big.Rat
	// inWord says that a letter stands right before it, as in "A12".
	inWord bool
}

// numbers finds each number. A dash after a word or a number is no minus sign.
func numbers(text string) []number {
	var found []number
	for _, m := range numberForm.FindAllStringSubmatchIndex(text, -1) {
		if m[1]-m[0] > maxDigits {
			continue
		}
		value, ok := new(big.Rat).SetString(strings.ReplaceAll(text[m[4]:m[5]], ",", ""))
		if !ok {
			continue
		}
		before, _ := utf8.DecodeLastRuneInString(text[:m[0]])
		start, signed := m[0], m[3] > m[2]
		if signed && (inWord(before) || before == ')' || before == '-') {
			start = m[3]
		} else if signed {
			value.Neg(value)
		}
		if m[6] >= 0 {
			if denominator, _ := new(big.Rat).SetString(text[m[6]:m[7]] + ".0"); denominator.Sign() != 0 {
				value.Quo(value, denominator)
			}
		}
		found = append(found, number{text[start:m[1]], value, !signed && inWord(before) && unicode.IsLetter(before)})
	}
	return found
}

// plainNumber reads text that is a number and nothing else. Digits that begin with
// a zero are a code, such as 007, and no number.
func plainNumber(text string) (*big.Rat, bool) {
	text = strings.TrimSpace(text)
	found := numbers(text)
	if len(found) != 1 || found[0].text != text || len(text) > 1 && text[0] == '0' && text[1] != '.' {
		return nil, false
	}
	return found[0].value, true
}

// referenceNumber reads a reference that holds one number, or ends in "#### N".
func referenceNumber(reference string) (*big.Rat, bool) {
	if i := strings.LastIndex(reference, "####"); i >= 0 {
		reference = reference[i:]
	}
	found := numbers(reference)
	if len(found) != 1 {
		return nil, false
	}
	return found[0].value, true
}

var (
	statedAnswer = regexp.MustCompile(`(?i)answer(?: is|:)[ :*$\\(]*(\S+\s?)`)
	latexSpacing = strings.NewReplacer("{,}", ",", `\,`, "", `\!`, "")
	latexRatio   = regexp.MustCompile(`\\[dt]?frac\{(\d+)\}\{(\d+)\}`)
)

// finalNumber takes the last box, else the number after ####, else the last number.
// The last number of a cut-off reply is unfinished work, so there only an answer
// that was stated as such, and is whole, counts.
func finalNumber(text string, cutOff bool) string {
	text = latexRatio.ReplaceAllString(latexSpacing.Replace(text), "$1/$2")
	if found := numbers(lastBox(text, cutOff)); len(found) > 0 {
		return found[0].text
	}
	if cutOff {
		text = strings.TrimRight(text, "0123456789.,")
	}
	if i := strings.LastIndex(text, "####"); i >= 0 {
		line, _, _ := strings.Cut(strings.TrimSpace(text[i+len("####"):]), "\n")
		if found := numbers(line); len(found) > 0 && !strings.HasPrefix(line, "Step") {
			return found[0].text
		}
	}
	if cutOff {
		text = lastGroup(statedAnswer, text)
	}
	if found := numbers(text); len(found) > 0 {
		return found[len(found)-1].text
	}
	return ""
}

func sameNumber(answer, reference string) float64 {
	got, ok := referenceNumber(answer)
	want, known := referenceNumber(reference)
	return credit(ok && known && got.Cmp(want) == 0)
}
