package score

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// fold removes what never makes an answer wrong: letter case, the Unicode form and
// the amount of white space. A power stays one, so that 10² is not 102.
func fold(text string) string {
	return strings.Join(strings.Fields(strings.ToLower(norm.NFKC.String(superscript().ReplaceAllString(text, "^$0")))), " ")
}

func exact(answer, reference string) float64 {
	bare := func(text string) string {
		return strings.TrimRight(strings.TrimLeft(fold(text), " \"'`*“‘"), " \"'`*”’.!。")
	}
	return credit(fold(answer) == fold(reference) || bare(answer) != "" && bare(answer) == bare(reference))
}

// contains looks for the reference as whole words, or by value if it is a number.
func contains(answer, reference string) float64 {
	if want, ok := plainNumber(narrow(reference)); ok {
		answer = narrow(answer)
		if want.IsInt() && !strings.Contains(reference, "/") {
			answer = strings.ReplaceAll(answer, "/", " ") // a slash also parts two ids
		}
		return credit(slices.ContainsFunc(countingNumbers(answer), func(n number) bool { return n.value.Cmp(want) == 0 }))
	}
	return credit(hasWords(fold(answer), fold(reference)))
}

func hasWords(text, words string) bool {
	first, _ := utf8.DecodeRuneInString(words)
	last, _ := utf8.DecodeLastRuneInString(words)
	for from := 0; words != ""; from++ {
		i := strings.Index(text[from:], words)
		if i < 0 {
			break
		}
		from += i
		before, _ := utf8.DecodeLastRuneInString(text[:from])
		after, _ := utf8.DecodeRuneInString(text[from+len(words):])
		// "non-toxic" and "C++" are other words than "toxic" and "C".
		otherWord := strings.HasSuffix(text[:from], "non-") || after == '#' || strings.HasPrefix(text[from+len(words):], "++")
		if !joins(before, first) && !joins(last, after) && !otherWord {
			return true
		}
	}
	return false
}

func joins(a, b rune) bool { return inWord(a) && inWord(b) }

func inWord(r rune) bool {
	return (unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r)) && !unspaced(r)
}

// unspaced reports a script that is written without spaces between its words.
func unspaced(r rune) bool {
	return r > unicode.MaxLatin1 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai)
}

func matchesPattern(answer, reference string) float64 {
	matched, err := regexp.MatchString(reference, answer)
	return credit(err == nil && matched)
}

// words lowers the text, drops its punctuation and splits it. Each character of an
// unspaced script is a word.
func words(text string) []string {
	var b strings.Builder
	for _, r := range strings.ToLower(text) {
		switch {
		case unspaced(r):
			b.WriteString(" " + string(r) + " ")
		case !unicode.IsPunct(r) && (r >= utf8.RuneSelf || !unicode.IsSymbol(r)):
			b.WriteRune(r)
		}
	}
	return strings.Fields(b.String())
}

// inAnyForm makes a comparison of words blind to the width of characters, and to how accents are stored.
func inAnyForm(match func(answer, reference string) float64) func(answer, reference string) float64 {
	return func(answer, reference string) float64 {
		return match(norm.NFC.String(narrow(answer)), norm.NFC.String(narrow(reference)))
	}
}

func tokenF1(answer, reference string) float64 {
	article := func(w string) bool { return w == "a" || w == "an" || w == "the" }
	got, want := slices.DeleteFunc(words(answer), article), slices.DeleteFunc(words(reference), article)
	left := map[string]int{}
	for _, w := range want {
		left[w]++
	}
	overlap := 0
	for _, w := range got {
		if left[w] > 0 {
			left[w]--
			overlap++
		}
	}
	return fMeasure(overlap, len(got), len(want))
}

func fMeasure(overlap, got, want int) float64 {
	if overlap == 0 {
		return 0
	}
	return 2 * float64(overlap) / float64(got+want)
}

func rougeL(answer, reference string) float64 {
	got, want := words(answer), words(reference)
	return fMeasure(commonLength(got, want), len(got), len(want))
}

// commonLength is the length of the longest common subsequence.
func commonLength[T comparable](a, b []T) int {
	row := make([]int, len(b)+1)
	for _, x := range a {
		extendCommon(row, x, b)
	}
	return row[len(b)]
}

// extendCommon turns one row of the table of common lengths into the next.
func extendCommon[T comparable](row []int, x T, b []T) {
	diagonal := 0
	for j, y := range b {
		above := row[j+1]
		if x == y {
			row[j+1] = diagonal + 1
		} else {
			row[j+1] = max(above, row[j])
		}
		diagonal = above
	}
}
