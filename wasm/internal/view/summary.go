package view

import (
	"fmt"
	"math"
	"slices"

	"kvlab/engine/experiment"
	"kvlab/wasm/internal/look"
	"kvlab/wasm/internal/sheet"
	"kvlab/wasm/internal/ui"
)

func (r *results) summary() *ui.Node {
	result, t := r.run.Result, summaryTable(r.run.Result, r.run.Plan.Full)
	caption := fmt.Sprintf("The lanes ran together on %s: %s in all, and %s to the first token, after a prompt of %s. Bytes count pages and signals; the peak includes the prefill.",
		result.Device, look.Seconds(result.Stats.Seconds), look.Seconds(result.Stats.FirstTokenSeconds), look.Plural(result.PromptTokens, "token", "tokens"))
	if r.run.Plan.Full < 0 {
		caption += " Savings need a lane with the policy full."
	}
	for _, l := range result.Lanes {
		if l.Hindsight {
			caption += fmt.Sprintf(" The lane %s reads the future, and cannot be deployed.", l.Label)
		}
		if l.Sparse {
			caption += fmt.Sprintf(" The lane %s holds the whole cache, and reads %s of it in a step.", l.Label, look.Bytes(float64(l.MeanReadBytes)))
		}
		if l.OverBudget {
			caption += fmt.Sprintf(" Protected entries kept %s above its budget.", l.Label)
		}
	}
	data := func() *sheet.Table {
		timed := &sheet.Table{Header: append(slices.Clone(t.Header), "Seconds, all lanes")}
		for _, row := range t.Rows {
			timed.Add(append(slices.Clone(row), sheet.Datum(result.Stats.Seconds))...)
		}
		return timed
	}
	return r.figure(figure{name: "summary", title: "Summary", caption: caption, table: t, data: data},
		table("Summary", t, func(row int) ui.Part { return marker(r.run.Lanes[row].Style, r.theme()) }))
}

// summaryTable sets each lane against lane number full, which may be -1.
func summaryTable(result *experiment.Result, full int) *sheet.Table {
	mean := func(l experiment.LaneResult) float64 { return float64(l.MeanBytes + l.MeanSignalBytes) }
	peak := func(l experiment.LaneResult) float64 { return float64(l.PeakBytes + l.PeakSignalBytes) }
	largest := 0.0
	for _, l := range result.Lanes {
		largest = max(largest, peak(l))
	}
	// One unit serves both columns, so that their numbers can be compared at a glance.
	unit, unitBytes := look.ByteUnit(largest)
	meanName, peakName := "Mean cache ("+unit+")", "Peak cache ("+unit+")"
	t := &sheet.Table{
		Header: []string{"Lane", "Budget", "Tokens", meanName, "Saved", peakName, "Saved at peak", "First divergence", "Mean KL", "Agreement"},
		Short: map[string]string{meanName: "Mean (" + unit + ")", peakName: "Peak (" + unit + ")", "Saved at peak": "Saved",
			"First divergence": "Differs", "Mean KL": "KL", "Agreement": "Top-1"},
	}
	for i, l := range result.Lanes {
		saved := func(size func(experiment.LaneResult) float64) sheet.Cell {
			if full < 0 || i == full {
				return sheet.Number(math.NaN(), nil)
			}
			return sheet.Number(1-size(l)/size(result.Lanes[full]), look.Percent)
		}
		budget, divergence := sheet.Number(float64(l.Budget), look.Number), sheet.Number(math.NaN(), nil)
		if l.Budget == 0 {
			budget = sheet.Cell{Text: "all", Value: math.NaN(), Numeric: true}
		}
		if l.FirstDivergence != nil {
			divergence = sheet.Number(float64(*l.FirstDivergence), func(step float64) string { return "step " + look.Number(step) })
		} else if i != full && (full >= 0 || l.Shadow != nil) {
			divergence.Text = "none"
		}
		shadow := experiment.ShadowMeans{KL: math.NaN(), Agreement: math.NaN()}
		if l.Shadow != nil && i != full {
			shadow = *l.Shadow
		}
		t.Add(sheet.Text(l.Label), budget, sheet.Number(float64(len(l.Tokens)), look.Number), sheet.Number(mean(l)/unitBytes, look.Number), saved(mean),
			sheet.Number(peak(l)/unitBytes, look.Number), saved(peak), divergence, sheet.Number(shadow.KL, look.Number), sheet.Number(shadow.Agreement, look.Percent))
	}
	return t
}
