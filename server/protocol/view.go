package protocol

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"kvlab/engine/experiment"
)

// The names of a View, each with what it gives and the fields that it reads.
const (
	// ViewSteps is JSON, []experiment.Step from FromStep to ToStep, at most MaxViewSteps.
	ViewSteps = "steps"
	// ViewLife is JSON, the Life that a replay stored for Position, Layer and Head.
	ViewLife = "life"
	// ViewFocus is JSON, the Focus of FromStep.
	ViewFocus = "focus"

	// ViewRetention is a Tile, position across and step down: the share of the chosen
	// heads of Lane that hold an entry after a step, or NaN before it exists. A cell
	// has the largest share in it, so that one kept token stays visible, or with Mean
	// the mean over its positions at its last step. One step at full Width says how
	// strongly each token is held.
	ViewRetention = "retention"
	// ViewEvictions is a Tile, position across and chosen head down, never pooled:
	// the step at which an entry left Lane, or NaN if it stayed.
	ViewEvictions = "evictions"
	// ViewKept is a Tile, KV head across and layer down: the entries of Lane after FromStep.
	ViewKept = "kept"
	// ViewLost is as ViewKept for lost attention, which is NaN without a shadow.
	ViewLost = "lost"
	// ViewAttention is a Tile, position across and step down: the most attention that
	// the full cache paid in each cell, as a mean over the chosen heads, or NaN before
	// a position exists. It is no finer than it was stored: up to 2,048 by 512 cells,
	// with 8 significant bits. Any choice but all heads needs a replay first.
	ViewAttention = "attention"

	// ViewSeries is all steps without their top choices, ViewOutline the Run with its
	// series, and ViewLedger what the chosen heads of Lane dropped at each step. They
	// are in the page's own packed form, which is not part of the API.
	ViewSeries  = "series"
	ViewOutline = "outline"
	ViewLedger  = "ledger"
)

// Limits of a View.
const (
	MaxViewSteps = 1024
	MaxViewCells = 1 << 22
)

// Focus is where the full cache looked as it chose the token of one step.
type Focus struct {
	Step int `json:"step"`
	// Positions are the 16 at most that drew most attention, the first most. There are
	// none without a running full cache. Attention is a mean over all heads.
	Positions []int     `json:"positions"`
	Attention []float32 `json:"attention"`
}

// All chooses every layer, or every head.
const All = -1

// View names a piece of a recording. It is written as the end of its URL:
// "retention?lane=1&width=800". Start from NewView, as layer 0 is not All.
type View struct {
	Name string
	Lane int
	// Layer and Head, a KV head's number in its layer, choose heads.
	Layer, Head int
	// Positions run from From up to, and without, To; steps likewise. An end of 0,
	// or one past the recording, stands for the recording's end.
	From, To         int
	FromStep, ToStep int
	// Width and Height bound a pooled Tile; 0 stands for 1,024 and 512.
	Width, Height int
	Mean          bool
	Position      int
}

// NewView returns the view of all heads, positions and steps of a lane.
func NewView(name string, lane int) View {
	return View{Name: name, Lane: lane, Layer: All, Head: All}
}

func (v *View) numbers() map[string]*int {
	return map[string]*int{
		"lane": &v.Lane, "layer": &v.Layer, "head": &v.Head, "position": &v.Position,
		"from": &v.From, "to": &v.To, "from_step": &v.FromStep, "to_step": &v.ToStep,
		"width": &v.Width, "height": &v.Height,
	}
}

// String leaves out what is as in NewView.
func (v View) String() string {
	query, base := url.Values{}, NewView("", 0)
	defaults := base.numbers()
	for key, n := range v.numbers() {
		if *n != *defaults[key] {
			query.Set(key, strconv.Itoa(*n))
		}
	}
	if v.Mean {
		query.Set("mean", "true")
	}
	return strings.TrimSuffix(url.PathEscape(v.Name)+"?"+query.Encode(), "?")
}

// Path returns the URL of the view under RouteView, relative to the server's root.
func (v View) Path(link string) string {
	_, path := Expand(RouteView, link, "")
	return path + v.String()
}

// MarshalText writes what String does.
func (v View) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText reads what String writes.
func (v *View) UnmarshalText(text []byte) error {
	name, rest, _ := strings.Cut(string(text), "?")
	query, err := url.ParseQuery(rest)
	if err != nil {
		return experiment.Invalidf("the view's query cannot be read; write it as retention?lane=1&width=800")
	}
	*v = NewView(name, 0)
	numbers := v.numbers()
	for key := range query {
		value := query.Get(key)
		if key == "mean" {
			if v.Mean, err = strconv.ParseBool(value); err != nil {
				return experiment.Invalidf("mean is %.20q; give true or false", value)
			}
			continue
		}
		if numbers[key] == nil {
			return experiment.Unknown("key", key, append(slices.Sorted(maps.Keys(numbers)), "mean"))
		}
		n, err := strconv.ParseInt(value, 10, 32)
		if err != nil || n < 0 && (n != All || key != "layer" && key != "head") {
			return experiment.Invalidf("%s is %.20q; give a whole number from 0", key, value)
		}
		*numbers[key] = int(n)
	}
	return nil
}
