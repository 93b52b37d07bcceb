package score

import (
	"slices"
	"strings"
)

var (
	styledLetter = pattern(`\\(?:text[a-z]*|math[a-z]*|mbox|underline)\s*\{([^{}]*)\}`)
	boldLetter   = pattern(`\*+([A-J])[.:]?\*+`)
	// wrappedLetter becomes [X]: surely a letter and no word, though maybe a variable.
	wrappedLetter = pattern("(?:[$`\"'“‘\\[{<_【「]|\\\\[(\\[])+\\s*(\\(?[A-Ja-j]\\)?)\\.?\\s*(?:[$`\"'”’\\]}>_】」]|\\\\[)\\]])+")
	// furtherBox is one that adds to the box before it, and so makes no claim of its own.
	furtherBox   = pattern(`([A-J][\])]+,?\s*(?:or|and|,)\s*)\\boxed`)
	letterMarkup = strings.NewReplacer("*", "", "$", "", "`", "", `"`, "", `\(`, "", `\)`, "", `\ `, " ", "[(", "(", ")]", ")")

	choiceCue = pattern(answerWords + `|\\boxed\s*|故选|应选|(?:正确|最佳)的?(?:选项)?[是为]` +
		`|\b(?:correct|right|best) (?:option|choice|one|letter)(?: is|:)|\b(?:option|choice|letter)"?:`)
	preferenceCue = pattern(`(?i)\b(?:choose|pick|select|go with|it is|it['’]s|it must be|it should be)\b|选择?`)
	// letterAhead has the groups opening bracket, letter and the rest of the line.
	letterAhead = pattern(`^[\s{#>]*(?i:(?:option|choice|letter)\s+|选项\s*)?([(\[]*)([A-Ja-j])\b(.{0,200})`)
	// afterLetter is what shows that A, I or a small letter is no word.
	afterLetter = pattern(`^(?:\s*$|\s*[^\sA-Za-z0-9'’]|\s+(?:because|since|as|which|for|given|due|so|but|and|or|with|here|is|based|according|in|not|` +
		`even|although|though|while|whereas|unless|then|therefore|thus|owing|again|after|by|from|on)\b)`)
	partOfName = pattern(`^(?:['’+#]|[-.]\pL\pL*\.|-\pL|\s*=)`)
	// secondLetter follows a letter that is one of several.
	secondLetter = pattern(`^[)\]}]*(?:,?\s*\(?(?:or(?: maybe| possibly| perhaps)?|/|或者?)\s*(?:option )?[(\[]?[A-J]\b` +
		`|\s*(?:and|&|和|、)\s*[(\[]?[A-J]\b|[,;]\s*[(\[]?[A-J][)\]]?\s*(?:$|[.,]|and\b|or\b)| +[(\[]?[A-J][)\]]?[.\s]*$)`)
	calledWrong = pattern(`(?i)^[)\]]?\s*(?:(?:is|seems|would be) (?:wrong|incorrect|not|false|out)|, (?:but|which)(?: that| this| it)? is (?:wrong|incorrect)|isn['’]t|can(?:not|['’]t)|\?|选?项?是?(?:错|不))`)
	calledRight = pattern(`\b([A-J])[)\]]?(?: is (?:the )?(?:correct|right|best|answer)\b|\s*选?项?是?(?:正确|对的))`)
	mention     = pattern(`(?i:option|choice|answer) [(\[]?([A-J])\b|\(([A-J])\)|(?m:^\s*[(\[]?([A-J])[.)\]]?\s*$)`)
	rejection   = pattern(`(?i)\b(?:not|no|neither|wrong|incorrect|false|out|eliminat\w+|exclud\w+|fails?|cannot|unlikely|except|anything but)\b|n['’]t\b|错|不|排除`)
	question    = pattern(`[^.!?\n。]*\?`)
	listedNext  = pattern(`\s[(\[]?B[.):]`)
)

// chosenLetter takes the most deliberate choice in the text. A reply that offers two
// letters has chosen none.
func chosenLetter(text string, cutOff bool) string {
	text = styledLetter().ReplaceAllString(narrow(text), "{$1}")
	text = wrappedLetter().ReplaceAllString(boldLetter().ReplaceAllString(text, "($1)"), "[$1]")
	text = furtherBox().ReplaceAllString(letterMarkup.Replace(text), "$1")
	for _, part := range []string{secondThoughts(text), text} {
		if letter, found := claimedLetter(part); found {
			return letter
		}
	}
	if letter, found := openingLetter(text); found {
		return letter
	}
	if cutOff {
		return ""
	}
	return onlyMention(text)
}

func claimedLetter(text string) (letter string, found bool) {
	for _, rest := range claims(choiceCue(), text) {
		if letter, found := letterAt(rest); found {
			return letter, true
		}
	}
	var letters []string
	for _, m := range calledRight().FindAllStringSubmatchIndex(text, -1) {
		clause := clauseBefore(text, m[0])
		if !doubt().MatchString(clause) && !rejection().MatchString(clause) && !strings.Contains(clause, "or ") {
			letters = append(letters, text[m[2]:m[3]])
		}
	}
	if len(letters) > 0 {
		return only(letters), true
	}
	for _, rest := range claims(preferenceCue(), text) {
		if letter, found := letterAt(rest); found {
			return letter, true
		}
	}
	return "", false
}

// letterAt reads a choice at the start of the text. One of several is found, and empty.
func letterAt(text string) (letter string, found bool) {
	m := letterAhead().FindStringSubmatch(text)
	if m == nil {
		return "", false
	}
	bracketed, letter, rest := m[1] != "", m[2], m[3]
	mayBeWord := !bracketed && (letter == "A" || letter == "I" || letter >= "a")
	switch {
	case mayBeWord && !afterLetter().MatchString(rest), partOfName().MatchString(rest), calledWrong().MatchString(rest):
		return "", false
	case secondLetter().MatchString(rest):
		return "", true
	}
	return strings.ToUpper(letter), true
}

var openingForm = pattern(`^[\s#>]*[(\[]?(?:[A-J](?:[\]).:,、。\n]|\s+[-–—(]|\s+(?:because|since)\b|\s*$)|[a-j](?:[)\]]|\.?\s*$))`)

// openingLetter reads a reply that begins with its choice, and not with the list of all.
func openingLetter(text string) (letter string, found bool) {
	if !openingForm().MatchString(text) {
		return "", false
	}
	letter, found = letterAt(text)
	firstLine, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	opensList := letter == "A" && listedNext().MatchString(text) && !strings.Contains(text[:indexOr(listedNext(), text, 0)], "\n\n")
	if opensList && len(firstLine) > len("(A).") {
		return "", false
	}
	return letter, found
}

// onlyMention is the one letter that the text names without rejecting it or asking about it.
func onlyMention(text string) string {
	var letters []string
	for _, sentence := range sentenceEnd().Split(question().ReplaceAllString(text, ""), -1) {
		if rejection().MatchString(sentence) || doubt().MatchString(sentence) {
			continue
		}
		for _, m := range mention().FindAllStringSubmatchIndex(sentence, -1) {
			if secondLetter().MatchString(sentence[m[1]:]) {
				return ""
			}
			letters = append(letters, string(mention().ExpandString(nil, "$1$2$3", sentence, m)))
		}
	}
	return only(letters)
}

func only(letters []string) string {
	if distinct := slices.Compact(letters); len(distinct) == 1 {
		return distinct[0]
	}
	return ""
}

func referenceLetter(reference string) string {
	letter := strings.ToUpper(strings.Trim(narrow(reference), "(). \t\n"))
	if len(letter) != 1 || letter < "A" || letter > "J" {
		return ""
	}
	return letter
}

func sameLetter(answer, reference string) float64 {
	return credit(answer == referenceLetter(reference))
}
