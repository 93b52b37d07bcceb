package score

import (
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
)

// The scorers here follow their benchmarks, leniency included, so that figures can
// be set beside published ones.

// substring is RULER's rule: 1234 is found in 51234.
func substring(answer, reference string) float64 {
	return credit(strings.Contains(strings.ToLower(answer), strings.ToLower(reference)))
}

var gsm8kMark = pattern(`#### (-?[0-9.,]+)`)

func gsm8kAnswer(text string, _ bool) string {
	if m := gsm8kMark().FindStringSubmatch(text); m != nil {
		return strings.ReplaceAll(m[1], ",", "")
	}
	return ""
}

func gsm8kMatch(answer, reference string) float64 {
	return credit(answer == gsm8kAnswer(reference, false) || answer == strings.ReplaceAll(reference, ",", ""))
}

func firstLine(text string, _ bool) string {
	line, _, _ := strings.Cut(strings.TrimLeft(text, "\n"), "\n")
	return line
}

func longBenchClass(answer string, t Target) (best float64) {
	for _, reference := range t.References {
		named := slices.DeleteFunc(slices.Clone(t.Classes), func(class string) bool {
			return !strings.Contains(answer, class) || class != reference && strings.Contains(reference, class)
		})
		if slices.Contains(named, reference) {
			best = max(best, 1/float64(len(named)))
		}
	}
	return best
}

var digitRun = pattern(`\d+`)

func longBenchNumber(answer, reference string) float64 {
	runs, want := digitRun().FindAllString(answer, -1), digitRun().FindString(reference)
	var share float64
	for _, run := range runs {
		share += credit(run == want)
	}
	return share / float64(max(1, len(runs)))
}

func firstCodeLine(text string, _ bool) string {
	for line := range strings.SplitSeq(strings.TrimLeft(text, "\n"), "\n") {
		if !strings.ContainsAny(line, "`#") && !strings.Contains(line, "//") {
			return line
		}
	}
	return ""
}

// blockSimilarity is fuzzywuzzy's ratio as LongBench's requirements install it, on Python's difflib.
func blockSimilarity(answer, reference string) float64 {
	if answer == reference {
		return 1
	}
	ratio := difflib.NewMatcher(strings.Split(answer, ""), strings.Split(reference, "")).Ratio()
	return math.RoundToEven(100*ratio) / 100
}

// editSimilarity is fuzzywuzzy's ratio as it is with python-Levenshtein installed.
func editSimilarity(answer, reference string) float64 {
	a, b := []rune(answer), []rune(reference)
	return math.RoundToEven(100*fMeasure(commonLength(a, b), len(a), len(b))) / 100
}

var longBenchForms = []func() *regexp.Regexp{
	pattern(`The correct answer is \(([A-D])\)`),
	pattern(`The correct answer is ([A-D])`),
}

func longBenchLetter(text string, _ bool) string {
	for _, form := range longBenchForms {
		if m := form().FindStringSubmatch(strings.ReplaceAll(text, "*", "")); m != nil {
			return m[1]
		}
	}
	return ""
}

// longBenchRouge is ROUGE-L as Python's rouge package has it: over all pairs of
// sentences, with letter case and punctuation kept, counting distinct words.
func longBenchRouge(answer, reference string) float64 {
	got, gotWords := sentences(answer)
	want, wantWords := sentences(reference)
	common := map[string]bool{}
	for _, w := range want {
		for _, g := range got {
			markCommon(common, w, g)
		}
	}
	return fMeasure(len(common), gotWords, wantWords)
}

func sentences(text string) (all [][]string, distinct int) {
	var spaced strings.Builder
	for _, r := range text {
		if unspaced(r) {
			spaced.WriteString(" " + string(r) + " ")
		} else {
			spaced.WriteRune(r)
		}
	}
	seen := map[string]bool{}
	for sentence := range strings.SplitSeq(spaced.String(), ".") {
		fields := strings.Fields(sentence)
		for _, w := range fields {
			seen[w] = true
		}
		all = append(all, fields)
	}
	return all, len(seen)
}

// markCommon marks the words of one longest common subsequence.
func markCommon(marks map[string]bool, a, b []string) {
	table := [][]int{make([]int, len(b)+1)}
	for i, x := range a {
		table = append(table, slices.Clone(table[i]))
		extendCommon(table[i+1], x, b)
	}
	for i, j := len(a), len(b); i > 0 && j > 0; {
		switch {
		case a[i-1] == b[j-1]:
			marks[a[i-1]] = true
			i, j = i-1, j-1
		case table[i-1][j] > table[i][j-1]:
			i--
		default:
			j--
		}
	}
}
