package main

import (
	"fmt"
	"math"
	"strings"

	"kvlab/engine/study/report"
)

type verdict string

const (
	holds      verdict = "holds"
	fails      verdict = "does not hold"
	cannotTell verdict = "cannot tell at this size"
)

func decide(shown, refuted bool) verdict {
	switch {
	case shown:
		return holds
	case refuted:
		return fails
	}
	return cannotTell
}

// interval is a mean with its bounds. Its methods take limits in percent or points.
type interval report.Mean

// AtMost holds if the whole interval is within the limit.
func (v interval) AtMost(limit float64) verdict {
	return decide(100*v.High <= limit, 100*v.Low > limit)
}

// AtLeast holds if the whole interval reaches the limit.
func (v interval) AtLeast(limit float64) verdict {
	return decide(100*v.Low >= limit, 100*v.High < limit)
}

type share struct{ interval }

// Point leaves out the interval.
func (v share) Point() string { return tenths(v.Mean) + "%" }

func (v share) String() string {
	return fmt.Sprintf("%s (%s to %s)", v.Point(), tenths(v.Low), tenths(v.High))
}

// difference is a paired comparison, in points.
type difference struct {
	Arm, Against string
	test         report.Difference
}

// Point leaves out the interval.
func (d difference) Point() string { return signed(d.test.Mean.Mean) }

func (d difference) String() string {
	return fmt.Sprintf("%s (%s to %s)", d.Point(), signed(d.test.Low), signed(d.test.High))
}

// LosesAtMost holds if the arm is shown to be no more than so many points behind.
func (d difference) LosesAtMost(points float64) verdict {
	return interval(d.test.Mean).AtLeast(-points)
}

// Ahead holds if the corrected test favours the arm, and fails if it favours the other.
func (d difference) Ahead() verdict {
	shown := d.test.Corrected <= 1-confidence
	return decide(shown && d.test.Mean.Mean > 0, shown)
}

// Items counts those on which the arm did better, and worse.
func (d difference) Items() string { return fmt.Sprintf("%d / %d", d.test.Better, d.test.Worse) }

// P is the corrected two-sided p-value.
func (d difference) P() string {
	if d.test.Corrected < 0.001 {
		return "< 0.001"
	}
	return fmt.Sprintf("%.3f", d.test.Corrected)
}

// family holds comparisons that were corrected together.
type family []difference

// AnyAhead holds if one comparison favours its arm, and fails if all favour the other.
func (f family) AnyAhead() verdict {
	shown, refuted := false, true
	for _, d := range f {
		shown = shown || d.Ahead() == holds
		refuted = refuted && d.Ahead() == fails
	}
	return decide(shown, refuted)
}

// tenths prints a share in percent. It first rounds away the last bits, which differ between processors.
func tenths(v float64) string { return fmt.Sprintf("%.1f", math.Round(math.Round(v*1e9)/1e6)/10) }

func signed(v float64) string {
	text, negative := strings.CutPrefix(tenths(v), "-")
	switch {
	case text == "0.0":
		return text
	case negative:
		return "−" + text
	}
	return "+" + text
}
