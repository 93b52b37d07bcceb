package score

import (
	"regexp"
	"slices"
	"strings"
)

var boxOpening = pattern(`\\(?:boxed|fbox|framebox)\s*`)

// box is one \boxed{} and its place in a text.
type box struct {
	content    string
	start, end int
}

// lastBoxes finds the last few boxes that are complete and not empty, the last one first.
func lastBoxes(text string) []box {
	const most = 16
	var boxes []box
	for _, m := range slices.Backward(boxOpening().FindAllStringIndex(text, -1)) {
		rest := text[m[1]:]
		content, length := "", 0
		if strings.HasPrefix(rest, "{") {
			length = closing(rest) + 1
			content = rest[1:max(1, length-1)]
		} else if bare, _, ended := strings.Cut(rest, "$"); ended && text[m[1]-1] == ' ' {
			content, length = bare, len(bare)
		}
		if strings.TrimSpace(content) != "" {
			boxes = append(boxes, box{strings.TrimSpace(content), m[0], m[1] + length})
		}
		if len(boxes) == most {
			break
		}
		text = text[:m[0]]
	}
	return boxes
}

// Boxed returns the content of the last complete \boxed{}, or "" if there is none.
func Boxed(text string) string {
	if boxes := lastBoxes(text); len(boxes) > 0 {
		return boxes[0].content
	}
	return ""
}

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
			depth--
			if depth == 0 {
				return i
			}
		}
	}
	return -1
}

var (
	// Boxes are parts of one answer if the text between them lists them, and concludes nothing.
	listsBoxes     = pattern(`\b(?:and|or)\b|[,;和或、]|^(?:[\s$*-]|\\[\[\]()]|\\q?quad|\w\s*=)*$`)
	concludesBox   = pattern(`(?i)[.!?。]\s|\b(?:so|thus|therefore|hence|then|no|not|but|answer|giv\w+|get|which|finally|rather|mean)\b|Rightarrow|implies|所以`)
	offersAnother  = pattern(`\bor\b|或`)
	scaleAfterBox  = pattern(`^(?:[ $]|\\\)|\\text\{)*(` + scaleWords + `)`)
	factorAfterBox = pattern(`^ ?(?:\\pi\b|π|\\sqrt\{[^{}]*\})`)
	// A box between these is only part of the answer, as in -\boxed{5}/2.
	signBeforeBox   = pattern(`(?:^|[^\d\pL)}-])[-−]$`)
	operandAfterBox = pattern(`^(?:[/^]| ?(?:[+×÷]|\\times|\\cdot) ?| [-/] )(?:\d+(?:\.\d+)?|\{\d+\})`)
	// unitInLetters leaves out signs such as $, which mean something else in LaTeX.
	unitInLetters = pattern(`^[a-z][a-z\d /]*$`)
)

// withWhatFollows adds to a box's content the scale, factor or unit that stands outside it.
func withWhatFollows(content, after string) string {
	if m := scaleAfterBox().FindStringSubmatch(after); m != nil {
		return content + " " + m[1]
	}
	if operand := operandAfterBox().FindString(after); operand != "" {
		return "(" + content + ")" + operand
	}
	if _, isNumber := plainNumber(content); !isNumber {
		return content
	}
	if unit, _ := (number{}).unit(after); unitInLetters().MatchString(unit) {
		return content + ` \text{` + unit + `}`
	}
	return content + factorAfterBox().FindString(after)
}

// finalBoxes is the last box, with those that are listed beside it. It is "" if the
// reply takes that back and states another answer.
func finalBoxes(text string, cutOff bool) string {
	const longestGap = 60
	boxes := lastBoxes(text)
	if len(boxes) == 0 || deniedAt(text, boxes[0].start) || deniedAfter().MatchString(nearby(text, boxes[0].end)) {
		return ""
	}
	after := text[boxes[0].end:]
	if corrected, _ := statedAnswer(secondThoughts(after), cutOff); strings.ContainsAny(corrected, "0123456789") {
		return ""
	}
	answer, listed := withWhatFollows(boxes[0].content, after), []string{boxes[0].content}
	if signBeforeBox().MatchString(text[max(0, boxes[0].start-8):boxes[0].start]) {
		answer = "-(" + answer + ")"
	}
	for i, earlier := range boxes[1:] {
		gap := text[earlier.end:boxes[i].start]
		if len(gap) > longestGap || !listsBoxes().MatchString(gap) || concludesBox().MatchString(gap) || retraction().MatchString(gap) {
			break
		}
		if slices.ContainsFunc(listed, func(other string) bool { return sameMaths(earlier.content, other) == 1 }) {
			continue
		}
		separator := ", "
		if offersAnother().MatchString(gap) {
			separator = " or "
		}
		answer, listed = earlier.content+separator+answer, append(listed, earlier.content)
	}
	return answer
}

var (
	// conclusion is a last sentence such as "So the area is 12."
	conclusion = pattern(`(?i)(?:^|[.\n]\s*)(?:so|thus|therefore|hence),? (?:[^.\n]*\b(?:is|are|equals|get) )?((?:[^.\n]|\.\d)+)\.?\s*$`)
	// lastFormula is a last sentence with one formula, such as "We find that $x < 3$."
	lastFormula = pattern(`(?:^|[.\n])[\pL ,:']*(\$\$?[^$]+\$\$?|\\\([^\n]+?\\\)|\\\[[^\]]+\\\])(?: is (?:the|our) (?:\w+ )?(?:answer|solution|result))?\.?$`)
	tentative   = pattern(`(?i)\b(?:let|try|tried|check|consider|guess|given|start|need|maybe|perhaps|or|than)\b`)
	leadIn      = pattern(`^(?:[A-Za-z']+,? )*(?:is|are|equals|exactly) `)
	proseWord   = pattern(`(?:^|[^\\A-Za-z{])[A-Za-z]{4,}\s`)
)

// finalMaths takes the last boxes, else an answer that is stated as such, else a
// closing conclusion, else a reply that is a formula and nothing more.
func finalMaths(text string, cutOff bool) string {
	if boxes := finalBoxes(text, cutOff); boxes != "" {
		return boxes
	}
	text = strings.TrimSpace(narrow(text))
	answer, after := statedAnswer(text, cutOff)
	switch {
	case answer != "" && retraction().MatchString(after):
		return ""
	case answer != "" && !doubt().MatchString(answer):
		return leadIn().ReplaceAllString(answer, "")
	case answer != "" || cutOff:
		return answer
	}
	for _, form := range []*regexp.Regexp{lastFormula(), conclusion()} {
		m := form.FindStringSubmatch(text)
		if m != nil && !doubt().MatchString(m[0]) && !tentative().MatchString(strings.Replace(m[0], m[1], "", 1)) {
			return strings.ReplaceAll(m[1], "**", "")
		}
	}
	if len(text) > maxMaths || proseWord().MatchString(text) || boxOpening().MatchString(text) {
		return ""
	}
	return strings.Trim(text, "*")
}
