package score

import (
	"strings"
	"unicode/utf8"
)

// textMark stands where a \text{} began, since the words in one are never variables.
const textMark = "¶"

var (
	textCommand  = pattern(`\\(?:text|textbf|textit|textrm|textnormal|mbox|mathrm)\s*\{([^{}]*)\}`)
	styleCommand = pattern(`\\(?:mathbf|mathit|boldsymbol|bm|operatorname|boxed)\s*\{([^{}]*)\}`)
	command      = pattern(`\\(?:[a-zA-Z]+|[^a-zA-Z])`)
	notWords     = pattern(`^\s*(?:[eid]|[^\pL].*|)\s*$`)
	andWord      = pattern(`,?[\s¶]*(?:\band\b|[和且])`)
	orWord       = pattern(`,?[\s¶]*(?:\bor\b|或者?)`)
	repeating    = pattern(`(\d*)\.(\d*)\\(?:overline|bar)\{(\d+)\}`)
	superscript  = pattern(`[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+`)
	digitsRun    = pattern(`\d[\d,]*\d`)
	thousands    = pattern(`^[1-9]\d{0,2}(?:,\d{3})+$`)
	spacedDigits = pattern(`\b[1-9]\d{0,2}(?: \d{3})+\b`)
	spacedMixed  = pattern(`(\d) +(\d+)/(\d+)`)
	digitsApart  = pattern(`(^|[^\d^_])(\d+) +(\d)`)
	shortFrac    = pattern(`\\frac\s*(\d)\s*(\d)`)
	subscript    = pattern(`_\{(\w)\}`)

	plainSuperscript = strings.NewReplacer("⁻", "-", "⁰", "0", "¹", "1", "²", "2", "³", "3", "⁴", "4", "⁵", "5", "⁶", "6", "⁷", "7", "⁸", "8", "⁹", "9")
	plainSigns       = strings.NewReplacer(
		`\\`, `\\`, `,\!`, "", "{,}", "", "{, }", "", " != ", "≠", `^{\circ}`, "°", `^\circ`, "°", `\mathbb{R}`, "(-∞,∞)", "ℝ", "(-∞,∞)", `\left.`, "", `\right.`, "",
		`\$`, "¤", "$", "", "−", "-", "–", "-", "×", "*", "·", "*", "⋅", "*", "÷", "/", "**", "^", "<=", "≤", ">=", "≥", "⩽", "≤", "⩾", "≥",
		"+/-", "±", "、", ",", "~", " ", "\n", " ", "\t", " ", "\u00a0", " ", "½", `\frac12`, "¼", `\frac14`, "¾", `\frac34`, "⅓", `\frac13`, "⅔", `\frac23`)
)

// symbols replace LaTeX's commands: by nothing if they are for the eye, else by one character.
var symbols = map[string]string{
	"left": "", "right": "", "big": "", "Big": "", "bigl": "", "bigr": "", "Bigl": "", "Bigr": "", "displaystyle": "", "!": "",
	"(": "", ")": "", "[": "", "]": "", ",": " ", ";": " ", ":": " ", " ": " ", "quad": " ", "qquad": " ",
	"dfrac": `\frac`, "tfrac": `\frac`, "cfrac": `\frac`, "dbinom": `\binom`, "tbinom": `\binom`,
	"cdot": "*", "times": "*", "div": "/", "pm": "±", "mp": "∓", "%": "%", "degree": "°", "sqrt": "√", "infty": "∞",
	"le": "≤", "leq": "≤", "leqslant": "≤", "ge": "≥", "geq": "≥", "geqslant": "≥", "lt": "<", "gt": ">", "ne": "≠", "neq": "≠",
	"approx": "≈", "in": "∈", "cup": "∪", "lor": "∨", "vee": "∨", "land": "∧", "wedge": "∧", "emptyset": "∅", "varnothing": "∅",
	"{": "⦃", "}": "⦄", "lbrace": "⦃", "rbrace": "⦄", "langle": "(", "rangle": ")", "mid": "|", "vert": "|", "lvert": "|", "rvert": "|",
	"lfloor": "⌊", "rfloor": "⌋", "lceil": "⌈", "rceil": "⌉", "angle": "∠",
	"pi": "π", "alpha": "α", "beta": "β", "gamma": "γ", "delta": "δ", "epsilon": "ε", "varepsilon": "ε", "theta": "θ", "lambda": "λ",
	"mu": "μ", "rho": "ρ", "sigma": "σ", "tau": "τ", "phi": "φ", "varphi": "φ", "omega": "ω", "Delta": "Δ", "Omega": "Ω",
}

// plainMaths rewrites an answer so that each operator has one spelling, and a comma
// only ever parts a list.
func plainMaths(text string) string {
	text = styleCommand().ReplaceAllString(narrow(text), "$1")
	text = textCommand().ReplaceAllStringFunc(text, func(whole string) string {
		content := textCommand().FindStringSubmatch(whole)[1]
		if notWords().MatchString(content) {
			return content
		}
		return textMark + content + " "
	})
	text = repeating().ReplaceAllStringFunc(plainSigns.Replace(text), func(whole string) string {
		m := repeating().FindStringSubmatch(whole)
		return "{0" + m[1] + "." + m[2] + "+" + m[3] + "/" + strings.Repeat("9", len(m[3])) + strings.Repeat("0", len(m[2])) + "}"
	})
	text = command().ReplaceAllStringFunc(text, func(name string) string {
		if symbol, known := symbols[name[1:]]; known {
			return symbol
		}
		return name
	})
	text = superscript().ReplaceAllStringFunc(text, func(power string) string { return "^{" + plainSuperscript.Replace(power) + "}" })
	text = orWord().ReplaceAllString(andWord().ReplaceAllString(text, "∧"), "∨")
	text = subscript().ReplaceAllString(shortFrac().ReplaceAllString(text, `\frac{$1}{$2}`), "_$1")
	return strings.TrimSuffix(strings.TrimSpace(joinDigits(text)), ".")
}

// joinDigits reads 7,120 and 7 120 as one number, but "7, 120", (7,120) and "7 12" as two.
func joinDigits(text string) string {
	bracketed := strings.ContainsAny(text, "([⦃")
	text = digitsRun().ReplaceAllStringFunc(text, func(run string) string {
		if thousands().MatchString(run) && (!bracketed || strings.Contains(run, ",0")) {
			return strings.ReplaceAll(run, ",", "")
		}
		return run
	})
	text = spacedMixed().ReplaceAllString(text, `$1\frac{$2}{$3}`)
	text = spacedDigits().ReplaceAllStringFunc(text, func(run string) string { return strings.ReplaceAll(run, " ", "") })
	return digitsApart().ReplaceAllString(text, "$1$2,$3")
}

var squeezer = strings.NewReplacer(" ", "", textMark, "")

func squeeze(text string) string { return squeezer.Replace(text) }

const (
	openers = "([{⦃"
	closers = ")]}⦄"
)

// splitOutside cuts the text at each of the separators that no bracket encloses, and
// returns those too.
func splitOutside(text, separators string) (parts []string, found []rune) {
	depth, start := 0, 0
	for i, r := range text {
		switch {
		case strings.ContainsRune(openers, r):
			depth++
		case strings.ContainsRune(closers, r):
			depth--
		case depth == 0 && strings.ContainsRune(separators, r):
			parts, found = append(parts, strings.TrimSpace(text[start:i])), append(found, r)
			start = i + utf8.RuneLen(r)
		}
	}
	return append(parts, strings.TrimSpace(text[start:])), found
}

// enclosed returns the pair of brackets around the whole text, if there is one, and what they hold.
func enclosed(text string) (brackets, inside string) {
	depth := 0
	for i, r := range text {
		if strings.ContainsRune(openers, r) {
			depth++
		} else if strings.ContainsRune(closers, r) {
			depth--
		}
		if depth > 0 {
			continue
		}
		if i == 0 || i+utf8.RuneLen(r) < len(text) {
			break
		}
		first, size := utf8.DecodeRuneInString(text)
		return string(first) + string(r), strings.TrimSpace(text[size:i])
	}
	return "", text
}
