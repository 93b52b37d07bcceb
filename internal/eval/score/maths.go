package score

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Limits of the answers that are taken apart. Larger ones must match as text.
const (
	maxMaths   = 1000
	maxMembers = 64
	// maxComparisons bounds the work on lists inside lists.
	maxComparisons = 5000
)

func sameMaths(answer, reference string) float64 {
	reference = cmp.Or(finalBoxes(reference, false), reference)
	if len(answer) > maxMaths || len(reference) > maxMaths {
		return credit(squeeze(answer) == squeeze(reference))
	}
	got, want := plainMaths(answer), plainMaths(reference)
	if m := introduced().FindStringSubmatch(got); m != nil && !doubt().MatchString(m[0]) && new(comparison).same(got[len(m[0]):], want) {
		return 1
	}
	return credit(new(comparison).same(got, want))
}

// introduced is what may stand in a box before its value: a choice's letter, or "The total is".
var introduced = pattern(`^(?:\([A-E]\) |¶[\pL ]*(?: is|:))\s*`)

// comparison holds an answer against a reference, part by part. Its methods take both
// as plainMaths gives them, the answer first.
type comparison struct{ steps int }

func (c *comparison) same(got, want string) bool {
	c.steps++
	switch {
	case got == "" || want == "" || c.steps > maxComparisons:
		return false
	case squeeze(got) == squeeze(want):
		return true
	}
	if gotRange, wantRange := readRange(got), readRange(want); gotRange.fromInequality || wantRange.fromInequality {
		if gotRange.intervals != nil && wantRange.intervals != nil {
			return c.sameRange(gotRange, wantRange)
		}
	}
	gotList, wantList := readList(got), readList(want)
	if gotList.isList || wantList.isList {
		return c.sameList(gotList, wantList)
	}
	gotChain, wantChain := readChain(got), readChain(want)
	if len(gotChain.signs) > 0 || len(wantChain.signs) > 0 {
		return c.sameRelation(gotChain, wantChain)
	}
	return c.sameTerm(got, want)
}

// list is an answer whose members have no order: a set, or values side by side.
type list struct {
	members []string
	isList  bool
	// plain says that only commas or "and" made it a list, so that it may be meant as a tuple.
	plain bool
	// either says that "or" joins its members.
	either bool
}

var bothSigns = [2]*strings.Replacer{strings.NewReplacer("±", "+", "∓", "-"), strings.NewReplacer("±", "-", "∓", "+")}

func readList(text string) list {
	brackets, inside := enclosed(text)
	isSet := brackets == "⦃⦄"
	if isSet {
		text = inside
	}
	parts, separators := splitOutside(text, ",;∧∨")
	l := list{either: slices.Contains(separators, '∨')}
	for _, part := range parts {
		// A set inside a member expands its own signs.
		if strings.Contains(part, "±") && !strings.Contains(part, "⦃") {
			l.members = append(l.members, bothSigns[0].Replace(part), bothSigns[1].Replace(part))
		} else {
			l.members = append(l.members, part)
		}
	}
	l.isList = isSet || len(l.members) > 1
	l.plain = !isSet && !l.either && len(l.members) == len(parts)
	if isSet && text == "" {
		l.members = []string{"∅"}
	}
	return l
}

func (c *comparison) sameList(got, want list) bool {
	gotTuple, wantTuple := got.assignedTuple(), want.assignedTuple()
	switch {
	case len(got.members) > maxMembers:
		return false
	case gotTuple != "" && wantTuple != "":
		return c.sameMembers(got.members, want.members)
	case gotTuple != "" && len(want.members) == 1:
		return c.same(gotTuple, want.members[0])
	case gotTuple != "":
		return want.plain && c.same(gotTuple, want.asTuple())
	case wantTuple != "" && len(got.members) == 1:
		return c.same(got.members[0], wantTuple)
	case wantTuple != "":
		return got.plain && c.same(got.asTuple(), wantTuple)
	case len(got.members) == len(want.members):
		isCondition := strings.ContainsAny(strings.Join(want.members, ""), "<>≤≥≠")
		return (!isCondition || got.either == want.either) && c.sameMembers(got.members, want.members)
	case want.isOneRelation():
		value, ok := c.valueOf(readChain(want.members[0]), nameForm())
		return ok && c.sameList(got, readList(value))
	case got.isOneRelation():
		value, ok := c.valueOf(readChain(got.members[0]), askedForm())
		return ok && c.sameList(readList(value), want)
	}
	// "4, 9" may leave out the brackets of (4, 9).
	bare := got.plain && got.isList && !strings.Contains(got.asTuple(), "=")
	return bare && !want.isList && c.sameTerm(got.asTuple(), want.members[0])
}

// isOneRelation holds for x = ⦃1, 2⦄, whose right-hand side may be a list.
func (l list) isOneRelation() bool {
	return len(l.members) == 1 && len(readChain(l.members[0]).signs) > 0
}

func (l list) asTuple() string { return "(" + strings.Join(l.members, ", ") + ")" }

var assignment = pattern(`^(\pL)\s*=([^=]+)$`)

// assignedTuple turns "y=9, x=4" into (4, 9). It is "" unless each member sets another letter.
func (l list) assignedTuple() string {
	values := map[string]string{}
	for _, member := range l.members {
		if m := assignment().FindStringSubmatch(member); m != nil {
			values[m[1]] = m[2]
		}
	}
	if !l.plain || len(values) < max(2, len(l.members)) {
		return ""
	}
	var ordered list
	for _, name := range slices.Sorted(maps.Keys(values)) {
		ordered.members = append(ordered.members, values[name])
	}
	return ordered.asTuple()
}

// sameMembers pairs the members off in any order.
func (c *comparison) sameMembers(got, want []string) bool {
	return pairOff(got, want, c.same)
}

func pairOff[T any](got, want []T, same func(got, want T) bool) bool {
	unpaired := slices.Clone(want)
	for _, member := range got {
		i := slices.IndexFunc(unpaired, func(other T) bool { return same(member, other) })
		if i < 0 {
			return false
		}
		unpaired = slices.Delete(unpaired, i, i+1)
	}
	return len(unpaired) == 0
}

var matrixForm = pattern(`^[(\[]?\s*\\begin\{(?:[pb]?matrix|array\}\{[lcr]+)\}(.*?)(?:\\\\)?\s*\\end\{(?:[pb]?matrix|array)\}\s*[)\]]?$`)

// sameTerm compares what is neither a list nor a relation: a union, a matrix, a tuple,
// an interval, a ratio or a single value.
func (c *comparison) sameTerm(got, want string) bool {
	if gotParts, _ := splitOutside(got, "∪"); len(gotParts) > 1 {
		wantParts, _ := splitOutside(want, "∪")
		return c.sameMembers(gotParts, wantParts)
	}
	if gotRows, wantRows := matrixRows(got), matrixRows(want); gotRows != nil && wantRows != nil {
		return slices.EqualFunc(gotRows, wantRows, func(got, want []string) bool { return slices.EqualFunc(got, want, c.same) })
	}
	gotBrackets, gotParts := orderedParts(got)
	wantBrackets, wantParts := orderedParts(want)
	if len(gotParts) > 1 || len(wantParts) > 1 {
		return gotBrackets == wantBrackets && slices.EqualFunc(gotParts, wantParts, c.same)
	}
	return sameMeasure(readMeasure(got), readMeasure(want))
}

func matrixRows(text string) (rows [][]string) {
	m := matrixForm().FindStringSubmatch(text)
	if m == nil {
		return nil
	}
	for row := range strings.SplitSeq(m[1], `\\`) {
		cells, _ := splitOutside(row, "&")
		rows = append(rows, cells)
	}
	return rows
}

// orderedParts takes apart a tuple, an interval or a ratio, and says which it was.
func orderedParts(text string) (brackets string, parts []string) {
	if ratio, _ := splitOutside(text, ":"); len(ratio) > 1 {
		return ":", ratio
	}
	brackets, inside := enclosed(text)
	if brackets == "" {
		return "", []string{text}
	}
	parts, _ = splitOutside(inside, ",;")
	return brackets, parts
}
