package score

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// chain is an equation or an inequality, such as 1 < x ≤ 3. It has one sign fewer than sides.
type chain struct {
	sides []string
	signs []rune
}

func readChain(text string) chain {
	sides, signs := splitOutside(text, "=≈∈<>≤≥≠")
	// In "x = 1/3 ≈ 0.33" the answer is the exact value.
	if last := len(signs) - 1; last >= 0 && signs[last] == '≈' && (last > 0 || !nameForm().MatchString(squeeze(sides[0]))) {
		sides, signs = sides[:last+1], signs[:last]
		if last == 0 {
			sides, signs = []string{sides[0], sides[0]}, []rune{'='}
		}
	}
	return chain{sides, signs}
}

func (ch chain) isEquation() bool {
	return !slices.ContainsFunc(ch.signs, func(sign rune) bool { return !strings.ContainsRune("=≈∈", sign) })
}

func (ch chain) last() string { return ch.sides[len(ch.sides)-1] }

const (
	name     = `(?:m?∠)?\pL+(?:_\w|_\{[^{}]*\})?(?:'*|\^\{-1\})(?:\([^()]*\))?`
	onlyName = `^(?:` + name + `|\(` + name + `(?:,` + name + `)+\)|\\(?:vec|overline|bar|hat)\{\pL+\}|\\frac\{d\pL\}\{d\pL\})$`
)

var (
	// nameForm is a left-hand side that only names the answer: x, a_n, f(x), (a, b) or Area.
	nameForm = pattern(onlyName)
	// askedForm adds what a question may ask for, such as m+n. In a reference, x+y=7 is a line.
	askedForm = pattern(onlyName + `|^\pL(?:\+\pL)+$|^\|\pL+\|$|^\\(?:sin|cos|tan)\(?\pL\)?$`)
)

// valueOf is the right-hand side of "x = 2+3 = 5", or the whole of what is no relation.
func (c *comparison) valueOf(ch chain, leftSide *regexp.Regexp) (string, bool) {
	// Without their spaces, the words of "it is not x = 5" would pass for a name.
	disowned := len(ch.signs) > 0 && (doubt().MatchString(ch.sides[0]) || tentative().MatchString(ch.sides[0]))
	if !ch.isEquation() || disowned {
		return "", false
	}
	steps := ch.sides[:len(ch.sides)-1]
	if len(steps) > 0 && leftSide.MatchString(squeeze(steps[0])) {
		steps = steps[1:]
	}
	// This also refuses x = y = 5, which gives two values.
	allEqual := !slices.ContainsFunc(steps, func(step string) bool { return !c.same(step, ch.last()) })
	return ch.last(), allEqual
}

func (c *comparison) sameRelation(got, want chain) bool {
	gotValue, gotHasValue := c.valueOf(got, askedForm())
	wantValue, wantHasValue := c.valueOf(want, nameForm())
	switch {
	case len(got.signs) == 0 || len(want.signs) == 0:
		return gotHasValue && wantHasValue && c.same(gotValue, wantValue)
	case gotHasValue && wantHasValue && sameName(got.sides[0], want.sides[0]):
		return c.same(gotValue, wantValue)
	}
	return pairOff(got.links(), want.links(), c.sameLink)
}

// sameName lets x_1 stand for x, as roots are numbered in any order.
func sameName(got, want string) bool {
	got, want = squeeze(got), squeeze(want)
	return got == want || strings.HasPrefix(got, want+"_") || strings.HasPrefix(want, got+"_")
}

// link is one step of a chain, turned so that its sign is never > or ≥.
type link struct {
	left  string
	sign  rune
	right string
}

func (ch chain) links() []link {
	var links []link
	for i, sign := range ch.signs {
		l := link{ch.sides[i], sign, ch.sides[i+1]}
		if turned, ok := map[rune]rune{'>': '<', '≥': '≤'}[sign]; ok {
			l = link{l.right, turned, l.left}
		}
		links = append(links, l)
	}
	return links
}

// sameLink holds if one is the other rearranged: with terms moved, and scaled by a constant.
func (c *comparison) sameLink(got, want link) bool {
	symmetric := got.sign == '=' || got.sign == '≠'
	switch {
	case got.sign != want.sign:
		return false
	case c.same(got.left, want.left):
		if c.same(got.right, want.right) {
			return true
		}
	case symmetric && c.same(got.left, want.right) && c.same(got.right, want.left):
		return true
	}
	sign := proportion(got.difference(), want.difference())
	return sign > 0 || sign < 0 && symmetric
}

func (l link) difference() string { return squeeze("(" + l.left + ")-(" + l.right + ")") }

// valueRange is a part of the number line, as intervals in text.
type valueRange struct {
	variable       string
	intervals      []string
	fromInequality bool
}

var (
	variableForm = pattern(`^[a-df-zA-Zα-ορ-ω](?:_\w)?$`)
	setBuilder   = pattern(`^⦃\s*\pL\s*(?:∈\s*\(-∞,∞\)\s*)?[|:](.*)⦄$`)
	memberOf     = pattern(`^(\pL)\s*∈\s*(.*)$`)
)

// readRange reads intervals, and inequalities that bound one variable. It has no
// intervals if the text is something else.
func readRange(text string) valueRange {
	var r valueRange
	if m := setBuilder().FindStringSubmatch(text); m != nil {
		text = m[1]
	}
	if m := memberOf().FindStringSubmatch(text); m != nil {
		r.variable, text = m[1], m[2]
	}
	pieces, _ := splitOutside(text, "∨∪")
	for _, piece := range pieces {
		if brackets, ends := orderedParts(piece); len(ends) == 2 && strings.Trim(brackets, "()[]") == "" {
			r.intervals = append(r.intervals, piece)
			continue
		}
		if !r.addInequality(piece) {
			return valueRange{}
		}
	}
	return r
}

// addInequality reads x > 1, 1 < x ≤ 3, x > 1 ∧ x ≤ 3 or x ≠ 2.
func (r *valueRange) addInequality(text string) bool {
	var links []link
	conditions, _ := splitOutside(text, "∧")
	for _, condition := range conditions {
		ch := readChain(condition)
		if len(ch.signs) == 0 {
			return false
		}
		links = append(links, ch.links()...)
	}
	var low, high string
	for _, l := range links {
		switch bounds := l.sign == '<' || l.sign == '≤'; {
		case l.sign == '≠' && len(links) == 1 && r.isVariable(l.left, l.right):
			r.intervals = append(r.intervals, "(-∞,"+l.right+")")
			low = "(" + l.right
		case bounds && high == "" && r.isVariable(l.left, l.right):
			high = l.right + map[rune]string{'<': ")", '≤': "]"}[l.sign]
		case bounds && low == "" && r.isVariable(l.right, l.left):
			low = map[rune]string{'<': "(", '≤': "["}[l.sign] + l.left
		default:
			return false
		}
	}
	r.intervals, r.fromInequality = append(r.intervals, cmp.Or(low, "(-∞")+","+cmp.Or(high, "∞)")), true
	return true
}

// isVariable reports whether side is the range's variable and bound a constant. The
// first such side names the variable.
func (r *valueRange) isVariable(side, bound string) bool {
	if !variableForm().MatchString(side) || r.variable != "" && r.variable != side {
		return false
	}
	if !strings.Contains(bound, "∞") && !isConstant(squeeze(readMeasure(bound).formula)) {
		return false
	}
	r.variable = side
	return true
}

func (c *comparison) sameRange(got, want valueRange) bool {
	sameVariable := got.variable == want.variable || got.variable == "" || want.variable == ""
	return sameVariable && c.sameMembers(got.intervals, want.intervals)
}
