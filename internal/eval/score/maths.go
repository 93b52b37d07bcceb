package score

import (
	"regexp"
	"slices"
	"strings"
)

// maxMaths bounds the answers that are taken apart; longer ones must match as text.
const maxMaths = 1000

var boxOpening = regexp.MustCompile(`\\(?:boxed|fbox)\s*`)

// Boxed returns the content of the last complete \boxed{}, or "" if there is none.
func Boxed(text string) string {
	openings := boxOpening.FindAllStringIndex(text, -1)
	for _, m := range slices.Backward(openings) {
		rest := text[m[1]:]
		if end := closing(rest); end > 0 && rest[0] == '{' {
			return strings.TrimSpace(rest[1:end])
		}
		if bare, _, ended := strings.Cut(rest, "$"); ended && text[m[1]-1] == ' ' && !strings.HasPrefix(rest, "{") {
			return strings.TrimSpace(bare)
		}
		text = text[:m[0]]
	}
	return ""
}

func lastBox(text string, _ bool) string { return Boxed(text) }

// closing is the index of the brace that closes the first one, or -1.
func closing(text string) int {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return -1
}

var (
	trailingUnit = regexp.MustCompile(`([\d}])(?:\s|\\[ ,;])*\\(?:text|mbox|mathrm)\{\s*[a-zA-Z][a-zA-Z .]+\}(?:\^\{?\d\}?)?\s*$`)
	textCommand  = regexp.MustCompile(`\\(?:text|textbf|mbox|mathrm|mathbf)\{([^{}]*)\}`)
	leadingName  = regexp.MustCompile(`^[a-zA-Z](?:=|\\in\b)`)
	thousands    = regexp.MustCompile(`^-?\d{1,3}(?:,\d{3})+(?:\.\d+)?$`)
	singleGroup  = regexp.MustCompile(`\{(\w)\}`)
	decoration   = strings.NewReplacer(
		`\\`, `\\`, `\left`, "", `\right`, "", `\displaystyle`, "", `\dfrac`, `\frac`, `\tfrac`, `\frac`,
		`,\!`, "", "{,}", "", `\!`, "", `\,`, "", `\;`, "", `\ `, "", `\$`, "", "$", "", `\%`, "", "%", "",
		`^{\circ}`, "", `^\circ`, "", "°", "", "−", "-", `\cdot`, "*", `\times`, "*", "π", `\pi`, "√", `\sqrt`)
)

// bareMaths strips what LaTeX adds for the eye, a unit, and an opening "x =".
func bareMaths(text string) string {
	text = textCommand.ReplaceAllString(trailingUnit.ReplaceAllString(text, "$1"), "$1")
	text = strings.Join(strings.Fields(decoration.Replace(text)), "")
	text = leadingName.ReplaceAllString(strings.TrimSuffix(text, "."), "")
	if thousands.MatchString(text) {
		return strings.ReplaceAll(text, ",", "")
	}
	return text
}

func sameMaths(answer, reference string) float64 {
	if box := Boxed(reference); box != "" {
		reference = box
	}
	return credit(equivalent(bareMaths(answer), bareMaths(reference)))
}

// equivalent compares tuples and intervals in order, sets and bare lists in any
// order, and expressions by value.
func equivalent(a, b string) bool {
	if singleGroup.ReplaceAllString(a, "$1") == singleGroup.ReplaceAllString(b, "$1") {
		return true
	}
	if len(a) > maxMaths || len(b) > maxMaths {
		return false
	}
	bracketsA, partsA := splitList(a)
	bracketsB, partsB := splitList(b)
	switch {
	case len(partsA) != len(partsB) || bracketsA != bracketsB:
		return false
	case len(partsA) == 1:
		return sameValue(a, b)
	case bracketsA != "":
		return slices.EqualFunc(partsA, partsB, equivalent)
	}
	for _, part := range partsA {
		i := slices.IndexFunc(partsB, func(other string) bool { return equivalent(part, other) })
		if i < 0 {
			return false
		}
		partsB = slices.Delete(partsB, i, i+1)
	}
	return true
}

// splitList returns the parts of a list and, if their order counts, its brackets.
func splitList(text string) (brackets string, parts []string) {
	if parts = splitCommas(text); len(parts) > 1 || len(text) < 4 {
		return "", parts
	}
	first, last := text[:1], text[len(text)-1:]
	var inner []string
	switch {
	case strings.HasPrefix(text, `\{`) && strings.HasSuffix(text, `\}`):
		inner = splitCommas(text[2 : len(text)-2])
	case strings.Contains("([", first) && strings.Contains(")]", last):
		brackets, inner = first+last, splitCommas(text[1:len(text)-1])
	}
	if len(inner) > 1 {
		return brackets, inner
	}
	return "", parts
}

func splitCommas(text string) []string {
	var parts []string
	depth, start := 0, 0
	for i, r := range text {
		switch {
		case strings.ContainsRune("([{", r):
			depth++
		case strings.ContainsRune(")]}", r):
			depth--
		case r == ',' && depth == 0:
			parts, start = append(parts, text[start:i]), i+1
		}
	}
	return append(parts, text[start:])
}
