package main

import (
	"bytes"
	"fmt"

	"kvlab/engine/certify"
	"kvlab/engine/study"
)

// picks are what kvlab certify chooses from a study's whole file, at the default limits.
type picks struct {
	*certify.Result
	scores *certify.Scores
}

// Picks calibrates on the study's calibration items.
func (s scores) Picks() (picks, error) {
	read, err := certify.ReadScores(bytes.NewReader(s.file))
	if err != nil {
		return picks{}, fmt.Errorf("%s: %w", s.path, err)
	}
	result, err := read.Calibrate(certify.DefaultLimits())
	return picks{result, read}, err
}

// Name is a choice as the study labels it.
func (picks) Name(c certify.Choice) string {
	if c.IsFull() {
		return "the full cache"
	}
	return fmt.Sprintf("`%s`", label(c))
}

func label(c certify.Choice) string { return fmt.Sprintf("%s %.4g%%", c.Arm, 100*c.Retention) }

// Mildest is the share of calibration items that the first rung harms.
func (p picks) Mildest() share { return harmed(p.Candidates[0].Harms, p.Items) }

// Tested gives a choice's harms on the test items, which took no part in the choice.
func (p picks) Tested(c certify.Choice) (string, error) {
	seen := p.scores.Test(c, p.Limits)
	if seen == nil {
		return "", fmt.Errorf("%s has no test items; give the study's split a share for test", label(c))
	}
	return fmt.Sprintf("%d of %d, %s", seen.Harms, seen.Items, harmed(seen.Harms, seen.Items)), nil
}

func harmed(harms, items int) share {
	each := make([]float64, items)
	for i := range harms {
		each[i] = 1
	}
	return share{interval(study.Mean(each, confidence))}
}

// Plot shows each rung's share harmed, with the bound that must stay within the risk.
func (p picks) Plot() plot {
	out := plot{title: "Calibration items harmed, and the upper bound", noteTitle: "Outcome", line: p.Limits.Risk}
	for _, c := range p.Candidates {
		out.dots = append(out.dots, dot{
			label: label(c.Choice), note: string(c.Verdict), stressed: c.Passed,
			interval: interval{Mean: c.Risk, Low: c.Risk, High: c.RiskBound},
		})
	}
	return out
}
