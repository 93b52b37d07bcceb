package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"kvlab/engine/certify"
)

// lowBaseline is the score below which too few items can be harmed to learn much.
const lowBaseline = 0.25

func (r certifyReport) text() string {
	counted, unit := fmt.Sprintf("%d items", r.Items), "items"
	if r.Requests > 0 {
		counted, unit = fmt.Sprintf("%d groups of %d items", r.Items, r.Requests), "groups"
	}
	lines := []string{
		fmt.Sprintf("%s, on which the full cache scores %.3f. An item is harmed if it loses more than %g.", counted, r.BaselineScore, r.Limits.Tolerance),
		fmt.Sprintf("Limit: at most %.6g%% of %s harmed, with %.6g%% confidence.", 100*r.Limits.Risk, unit, 100*r.Limits.Confidence),
	}
	if r.SetAside.Total() > 0 {
		lines = append(lines, fmt.Sprintf("Set aside: %s.", r.SetAside))
	}
	if r.Ladders > 1 {
		lines = append(lines, fmt.Sprintf("The %d ladders share the error probability: a rung passes at p ≤ %.3g.",
			r.Ladders, (1-r.Limits.Confidence)/float64(r.Ladders)))
	}
	lines = append(lines, "", r.candidateTable(),
		"Certified:   "+describeChoice(r.Certified, r.Test),
		"Uncertified: "+describeChoice(r.Uncertified, r.UncertifiedTest)+" (by the share harmed alone, with no guarantee)")
	if advice := r.advice(); len(advice) > 0 {
		lines = append(append(lines, ""), advice...)
	}
	if r.Next != nil {
		lines = append(lines, "", r.Next.String())
	}
	return printable(strings.Join(lines, "\n")) + "\n"
}

func (r certifyReport) candidateTable() string {
	rows := []string{"arm\tretention\tharms\trisk\tat most\tp\tverdict\n"}
	for _, c := range r.Candidates {
		verdict := string(c.Verdict)
		if c.Objection != "" {
			verdict += ", but " + oneLine(c.Objection)
		}
		rows = append(rows, fmt.Sprintf("%s\t%.4g\t%d\t%.1f%%\t%.1f%%\t%.3g\t%s\n",
			oneLine(c.Arm), c.Retention, c.Harms, 100*c.Risk, 100*c.RiskBound, c.PValue, verdict))
	}
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	_, _ = w.Write([]byte(strings.Join(rows, ""))) // a Builder does not fail
	_ = w.Flush()
	return b.String()
}

func describeChoice(c certify.Choice, test *certify.Observed) string {
	if c.IsFull() {
		return "nothing; keep the full cache"
	}
	text := fmt.Sprintf("%s at retention %.4g", oneLine(c.Arm), c.Retention)
	if test != nil {
		text += fmt.Sprintf(", which harms %d of %d test items", test.Harms, test.Items)
	}
	return text
}

func (r certifyReport) advice() (lines []string) {
	if r.Reason != "" {
		lines = append(lines, "Keep the full cache: "+oneLine(r.Reason)+".")
	}
	if r.MaxHarms < 0 {
		lines = append(lines, fmt.Sprintf("Too few items: even with no harm at all, these limits need %d.", r.LeastItems))
	}
	for _, c := range r.Candidates {
		if c.Verdict != certify.TooFew || r.MaxHarms < 0 {
			continue
		}
		if n, ok := r.Limits.ItemsNeeded(c.Risk, r.Ladders); ok {
			lines = append(lines, fmt.Sprintf("If the true risk of %s is %.1f%%, %d new items give it an 80%% chance to pass.",
				describeChoice(c.Choice, nil), 100*c.Risk, n))
		}
	}
	if len(r.Tasks) > 1 {
		for _, task := range slices.Sorted(maps.Keys(r.Tasks)) {
			lines = append(lines, fmt.Sprintf("On task %s the certified choice harms %d of %d items.", oneLine(task), r.Tasks[task].Harms, r.Tasks[task].Items))
		}
	}
	if r.BaselineScore < lowBaseline {
		lines = append(lines, "Warning: the full cache fails most items, and those cannot be harmed, so any policy looks safe.")
	}
	return append(lines, r.Caveats...)
}
