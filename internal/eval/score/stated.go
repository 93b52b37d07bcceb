package score

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/width"
)

var wideThousands = pattern(`([０-９])，([０-９]{3})`)

// narrow writes full-width characters, and the digits of any script, in ASCII. It
// leaves x² alone, which Unicode's compatibility form would turn into x2.
func narrow(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII }) {
		return text
	}
	// A match takes the digit that the next one needs, so every other comma waits for a second pass.
	for range 2 {
		text = wideThousands().ReplaceAllString(text, "$1,$2")
	}
	return strings.Map(asciiDigit, width.Fold.String(strings.ReplaceAll(text, "，", ", ")))
}

// asciiDigit relies on Unicode's keeping each script's digits in a row, from zero.
func asciiDigit(r rune) rune {
	if r <= unicode.MaxASCII || !unicode.IsDigit(r) {
		return r
	}
	zero := r
	for unicode.IsDigit(zero - 1) {
		zero--
	}
	return '0' + (r-zero)%10
}

// answerWords are what stands before an answer that is stated as such.
const answerWords = `(?i)\banswers?(?: to (?:the|this|your) \w+)?[*_"']*` +
	`(?:\s*(?:is|are|would be|should be|must be|will be)\b(?:,? (?:therefore|thus|then|simply|indeed|clearly|actually),?)?[ *]*:?|\s*[:=>]| [-–] )` +
	`|(?m:^[#* ]*(?:final )?answer\**[ \t]*$)|\bfinal (?:result|solution)\**(?: is\b|:)` +
	`|(?:答案|答え|正解|答)\**\s*(?:应该|应当|应|就)?(?:[是为為は]\s*:?|:)`

var (
	answerCue = pattern(answerWords)
	// clauseBreak and doubt find a cue that claims nothing, as in "if the answer is 5".
	clauseBreak = pattern(`(?i)[.,;:!?\n。]|\b(?:so|thus|therefore|hence|but|then|and)\b`)
	doubt       = pattern(`(?i)\b(?:if|whether|unless|not|never|cannot|wrong|incorrect|tempting|suppose|assum\w+|might|may|doubt|least likely)\b|n['’]t\b|如果|假设|错误|不`)
	hearsay     = pattern(`(?i)\b(?:some|others|many|people|students|one could)\b.*\b(?:say|think|claim|argue|believe)\b|有人`)
	retraction  = pattern(`(?i)\b(?:wait|actually|correction|oops|sorry|on second thoughts?|a mistake|(?:that|this|which)(?: is|['’]s) (?:wrong|incorrect|not right))\b|不对|等等`)
	sentenceEnd = pattern(`[.?][*"]*\s|\n|。|</|"\s*(?:\}|,\s*")`)
	displayMath = pattern(`(?s)^(?:\$\$.*?\$\$|\\\[.*?\\\])`)
	reasonGiven = pattern(`(?i),? \(?(?:because|since|as|which|where|when|given|so|i\.e)\b|, not\b| \([a-z]{2,} |,? ?因为`)
)

// clauseBefore is the part of a clause that precedes an offset.
func clauseBefore(text string, offset int) string {
	const longestClause = 80
	before := text[max(0, offset-longestClause):offset]
	if breaks := clauseBreak().FindAllStringIndex(before, -1); len(breaks) > 0 {
		return before[breaks[len(breaks)-1][1]:]
	}
	return before
}

// claims returns the text that follows each cue that is meant, the last one first.
func claims(cue *regexp.Regexp, text string) []string {
	const mostClaims = 64
	var rests []string
	for _, m := range slices.Backward(cue.FindAllStringIndex(text, -1)) {
		clause := clauseBefore(text, m[0])
		closesTag := strings.HasSuffix(clause, "</")
		if !closesTag && !doubt().MatchString(clause) && !hearsay().MatchString(clause) {
			rests = append(rests, strings.TrimLeft(text[m[1]:], " \t\r\n*_:"))
		}
		if len(rests) == mostClaims {
			break
		}
	}
	return rests
}

// statedAnswer is the last answer that the text states in words, and the text after it.
// In a reply that was cut off, its sentence must have ended.
func statedAnswer(text string, cutOff bool) (answer, after string) {
	for _, rest := range claims(answerCue(), text) {
		end := len(displayMath().FindString(rest))
		if end == 0 {
			end = indexOr(sentenceEnd(), rest, len(rest))
			if cutOff && end == len(rest) {
				continue
			}
		}
		answer = rest[:indexOr(reasonGiven(), rest[:end], end)]
		answer = strings.Trim(strings.ReplaceAll(answer, "**", ""), " \t\r.\"`")
		if answer != "" && !opensWorking(text, rest, end) {
			return answer, rest[end:]
		}
	}
	return "", ""
}

var (
	numberedSteps = pattern(`^1[.)] [^\n]+\n(?s:.*\n)?\s*2[.)] `)
	openingLabel  = pattern(`(?i)^[\s#*]*answer\**:[\s*]*$`)
	opensInWords  = pattern(`^\pL+,? \pL+,? `)
	worksOn       = pattern(`(?i)=|\b(?:so|thus|therefore|hence)\b`)
)

// opensWorking reports whether a cue only heads the working, as in "Answer: Ann has 16
// eggs. She eats 3, so 13 are left." The text after the cue is rest, whose first sentence runs to end.
func opensWorking(text, rest string, end int) bool {
	headsReply := openingLabel().MatchString(text[:len(text)-len(rest)])
	return numberedSteps().MatchString(rest) || headsReply && opensInWords().MatchString(rest) && worksOn().MatchString(rest[end:])
}

var (
	nextQuestion = pattern(`\n[#* ]*(?:Q|Question|Problem)(?: \d+)?\**:`)
	answerGiven  = pattern(answerWords + `|\\boxed\{[^}]|(?m:^#### -?\d)`)
)

// ownAnswer makes a reader stop where a reply that has answered invents another question.
func ownAnswer(read func(string, bool) string) func(string, bool) string {
	return func(text string, cutOff bool) string {
		if m := answerGiven().FindStringIndex(text); m != nil {
			if next := indexOr(nextQuestion(), text[m[1]:], -1); next >= 0 {
				return cmp.Or(read(text[:m[1]+next+1], false), read(text, cutOff))
			}
		}
		return read(text, cutOff)
	}
}

func indexOr(re *regexp.Regexp, text string, otherwise int) int {
	if m := re.FindStringIndex(text); m != nil {
		return m[0]
	}
	return otherwise
}

// secondThoughts is the text after the last word that takes something back, or "".
func secondThoughts(text string) string {
	all := retraction().FindAllStringIndex(text, -1)
	if len(all) == 0 {
		return ""
	}
	return text[all[len(all)-1][1]:]
}
