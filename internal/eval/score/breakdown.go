package score

import (
	"slices"
	"strings"
	"unicode"

	"kvlab/engine/experiment"
)

// Breakdown says what is wrong with a reply and not with the full cache's: it "is
// empty", "loops", "is garbled" or "never ends". It is "" for a sound reply.
func Breakdown(reply, baseline Reply) string {
	text, sound := strings.TrimSpace(reply.Text), strings.TrimSpace(baseline.Text)
	switch {
	case text == sound:
		return ""
	case text == "":
		return "is empty"
	case loops(text) && !loops(sound):
		return "loops"
	case garbled(text, sound):
		return "is garbled"
	case reply.CutOff && !baseline.CutOff:
		return "never ends"
	}
	return ""
}

// BrokeDown reports whether the reply has a Breakdown.
func BrokeDown(reply, baseline Reply) bool { return Breakdown(reply, baseline) != "" }

// piece is a word, a number or a run of signs, so that a rule of dashes is no loop.
var piece = pattern(`[\p{Han}\p{Hiragana}\p{Katakana}]|[\pL\pM]+|\pN+|[^\pL\pN\s]+`)

func loops(text string) bool {
	ids, seen := []int(nil), map[string]int{}
	for _, p := range piece().FindAllString(text, -1) {
		if _, known := seen[p]; !known {
			seen[p] = len(seen)
		}
		ids = append(ids, seen[p])
	}
	_, found := experiment.LoopStart(ids)
	// With a space at the end, the last round is as long as the others.
	return found || stutters([]rune(strings.Join(strings.Fields(text), " ")+" "))
}

// stutters finds the loops that are too short for LoopStart, or have no spaces, such
// as "ToToToTo": four rounds that are half of the text, or eight that go on for long.
func stutters(text []rune) bool {
	const longestRound, shortest, long = 24, 6, 24
	for round := 1; round <= longestRound; round++ {
		length := round
		for i := round; i < len(text); i++ {
			if text[i] != text[i-round] {
				length = round
				continue
			}
			length++
			fillsText := length >= max(4*round, shortest) && 2*length >= len(text)
			goesOn := length == max(8*round, long)
			if !fillsText && !goesOn {
				continue
			}
			unit := string(text[i+1-round : i+1])
			hasLetter := strings.ContainsFunc(unit, unicode.IsLetter)
			isNumber := strings.ContainsFunc(unit, unicode.IsDigit) && !hasLetter && length < long
			if hasLetter || fillsText && !isNumber && strings.TrimSpace(unit) != "" {
				return true
			}
		}
	}
	return false
}

// garbled compares with the full cache's reply, as code, tables and other languages
// have their own share of what would be odd in prose.
func garbled(text, sound string) bool {
	const mostlyOdd, wellAbove = 0.4, 0.3
	odd := oddShare(text)
	switch {
	case hasBrokenCharacter(text) && !hasBrokenCharacter(sound):
		return true
	case !strings.ContainsFunc(text, isLetterOrDigit):
		return strings.ContainsFunc(sound, isLetterOrDigit)
	}
	return odd >= mostlyOdd && odd >= oddShare(sound)+wellAbove || foreignShare(text, sound) >= wellAbove
}

func isLetterOrDigit(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

// hasBrokenCharacter forgives the end of the text, where the limit may have split a character.
func hasBrokenCharacter(text string) bool {
	return strings.ContainsFunc(strings.TrimRight(text, "\uFFFD"), func(r rune) bool {
		return r == unicode.ReplacementChar || unicode.IsControl(r) && !unicode.IsSpace(r)
	})
}

var (
	strayMarks = pattern(`^[,.;:!?)'"]+$|^[,;]|[,;]{2}|[@#$%^&~]{2}[^\s#$]|\pL[@#$%^&~;]+\pL.*[@#$%^&~;]`)
	gluedWords = pattern(`^\pL*(?:\p{Ll}\p{Lu}\pL*){3}$|[a-zA-Z]{30}|\p{Latin}[\p{Cyrillic}\p{Arabic}]|[\p{Cyrillic}\p{Arabic}]\p{Latin}`)
	noVowel    = pattern(`^[b-df-hj-np-tv-xz]{4,}$`)
)

// fillers have no meaning alone, so that three in a row are seldom language.
var fillers = []string{"the", "a", "an", "of", "to", "and", "in", "is", "for", "with", "or"}

func isOdd(word string) bool {
	// Most words are plain, and this spares them the patterns.
	bare := strings.TrimRight(word, ".,")
	if len(bare) < 30 && strings.ContainsAny(bare, "aeiou") && !strings.ContainsFunc(bare, func(r rune) bool { return r < 'a' || r > 'z' }) {
		return false
	}
	return strayMarks().MatchString(word) || gluedWords().MatchString(word) || noVowel().MatchString(word)
}

// oddShare is the share of the words that no writer would put where they stand.
func oddShare(text string) float64 {
	fields := strings.Fields(text)
	odd, fillersInARow := 0, 0
	for i, word := range fields {
		fillersInARow++
		if !slices.Contains(fillers, strings.ToLower(strings.TrimRight(word, ".,"))) {
			fillersInARow = 0
		}
		doubled := i > 0 && word == fields[i-1] && strings.ContainsFunc(word, unicode.IsLetter)
		if doubled || fillersInARow > 2 || isOdd(word) {
			odd++
		}
	}
	return float64(odd) / float64(max(1, len(fields)))
}

var scripts = [][]*unicode.RangeTable{
	{unicode.Han, unicode.Hiragana, unicode.Katakana}, {unicode.Hangul}, {unicode.Cyrillic}, {unicode.Arabic},
	{unicode.Hebrew}, {unicode.Devanagari}, {unicode.Thai},
}

// foreignShare is the share of the letters that are in a script which the full cache's reply lacks.
func foreignShare(text, sound string) float64 {
	if !strings.ContainsFunc(sound, unicode.IsLetter) {
		return 0
	}
	var absent []*unicode.RangeTable
	for _, script := range scripts {
		if !strings.ContainsFunc(sound, func(r rune) bool { return unicode.In(r, script...) }) {
			absent = append(absent, script...)
		}
	}
	var letters, foreign float64
	for _, r := range text {
		letters += credit(unicode.IsLetter(r))
		foreign += credit(unicode.In(r, absent...))
	}
	return foreign / max(1, letters)
}
