package text

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// splitter returns the ranges that become words of their own. The gaps between them do too.
type splitter func(s string) [][]int

// gpt2Words is the pattern built into the ByteLevel pre-tokenizer.
const gpt2Words = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

const maxPatternBytes = 4096

// repeatedGroup finds what could make a pattern backtrack for exponential time.
var repeatedGroup = regexp.MustCompile(`\)[*+{]`)

// literalPart finds escapes and classes of characters, in which a bracket opens no group.
var literalPart = regexp.MustCompile(`\\.|\[(?:\\.|[^\]\\])*\]`)

func newSplitter(c component) (splitter, error) {
	switch {
	case c.Type == "Digits":
		return func(s string) [][]int { return findDigits(s, c.IndividualDigits) }, nil
	case c.Type == "ByteLevel" && c.AddPrefixSpace != nil && *c.AddPrefixSpace:
		return nil, unsupported("ByteLevel's add_prefix_space", true)
	case c.Type == "ByteLevel" && c.UseRegex != nil && !*c.UseRegex:
		return nil, nil
	case c.Type == "ByteLevel":
		return patternSplitter(gpt2Words)
	case c.Type != "Split":
		return nil, unsupported("pre_tokenizer", c.Type)
	case c.Behavior == "MergedWithPrevious" && c.Pattern.String != "" && !c.Invert:
		return cutAfter(c.Pattern.String), nil
	case c.Behavior != "Isolated":
		return nil, unsupported("Split's behavior", c.Behavior)
	case c.Pattern.String != "":
		return patternSplitter(regexp2.Escape(c.Pattern.String))
	}
	return patternSplitter(c.Pattern.Regex)
}

func patternSplitter(pattern string) (splitter, error) {
	if len(pattern) > maxPatternBytes || repeatedGroup.MatchString(literalPart.ReplaceAllString(pattern, "x")) {
		return nil, unsupported("Split's pattern", pattern)
	}
	re, err := regexp2.Compile(pattern, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return nil, unsupported("Split's pattern", pattern)
	}
	return func(s string) [][]int {
		matches, _ := re.FindAllStringIndex(s, -1) // it fails only at limits, and none is set
		return matches
	}, nil
}

// cutBefore begins a word at each delimiter, and cutAfter ends one.
func cutBefore(delimiter string) splitter { return cutAt(delimiter, 0) }
func cutAfter(delimiter string) splitter  { return cutAt(delimiter, len(delimiter)) }

func cutAt(delimiter string, offset int) splitter {
	return func(s string) (cuts [][]int) {
		for done := 0; ; {
			before, _, found := strings.Cut(s[done:], delimiter)
			if !found {
				return cuts
			}
			at := done + len(before)
			cuts = append(cuts, []int{at + offset, at + offset})
			done = at + len(delimiter)
		}
	}
}

func findDigits(s string, individual bool) (matches [][]int) {
	for at, r := range s {
		if !unicode.IsNumber(r) {
			continue
		}
		end := at + utf8.RuneLen(r)
		if last := len(matches) - 1; !individual && last >= 0 && matches[last][1] == at {
			matches[last][1] = end
		} else {
			matches = append(matches, []int{at, end})
		}
	}
	return matches
}
