package look

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"kvlab/engine/experiment"
)

// Style is how one lane is drawn in every figure.
type Style struct {
	// Series is an index of Theme.Series, or Ink.
	Series int
	// Dash is "solid", "dashed" or "dotted".
	Dash string
}

// Ink is the Series that has the colour of text.
const Ink = -1

var (
	markers = []string{"circle", "triangle", "square", "diamond", "wedge", "cross", "star"}
	symbols = []string{
		"circle", "triangle", "rect", "diamond", "path://M0 0H10L5 10Z",
		"path://M3 0H7V3H10V7H7V10H3V7H0V3H3Z", "path://M10 0L13 7H20L14 12L16 19L10 15L4 19L6 12L0 7H7Z",
	}
	dashes = []string{"solid", "dashed", "dotted"}
	// usual gives the best-known policies the same series in every experiment.
	usual = []string{"h2o", "streaming", "lazy", "snapkv", "tova", "deferkv", "kmeans"}
)

// Colour returns the style's colour in a theme.
func (s Style) Colour(t *Theme) Colour {
	if s.Series == Ink {
		return t.Text
	}
	return t.Series[s.Series]
}

// Marker names the style's sign, which the style sheet draws: fonts differ in their sizes.
func (s Style) Marker() string {
	switch {
	case s.Series != Ink:
		return markers[s.Series]
	case s.Dash == "solid":
		return "dash"
	}
	return "dots"
}

// Symbol returns the Marker as ECharts names it.
func (s Style) Symbol() string {
	if s.Series == Ink {
		return "emptyCircle"
	}
	return symbols[s.Series]
}

// Family names a policy apart from its budget. Its lanes form one curve of a sweep.
func Family(p experiment.Policy) string {
	budget := fmt.Sprint(" budget=", p.Options["budget"]) // as a sweep adds it to a label
	p.Options = maps.Clone(p.Options)
	delete(p.Options, "budget")
	return strings.TrimSuffix(p.Label(), budget)
}

// Styles gives each family a colour and a marker, and its lanes different dashes.
func Styles(families []string) []Style {
	series := map[string]int{"full": Ink, "random": Ink}
	var uses [len(Theme{}.Series)]int
	for i, name := range usual {
		if slices.Contains(families, name) {
			series[name], uses[i] = i, 1
		}
	}
	for _, family := range families {
		if _, known := series[family]; !known {
			series[family] = slices.Index(uses[:], slices.Min(uses[:]))
			uses[series[family]]++
		}
	}
	// Where families share a colour, the usual one gets the solid line.
	styles, lines := make([]Style, len(families)), map[int]int{}
	for _, first := range []bool{true, false} {
		for i, family := range families {
			n := series[family]
			if family == "random" {
				styles[i] = Style{Series: Ink, Dash: "dotted"}
			} else if slices.Contains(usual, family) == first {
				styles[i] = Style{Series: n, Dash: dashes[lines[n]%len(dashes)]}
				lines[n]++
			}
		}
	}
	return styles
}
