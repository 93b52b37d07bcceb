package study

import (
	"encoding/csv"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func ExampleCompare() {
	d := Compare([]float64{1, 1, 1, 1, 1, 1, 0, 0}, []float64{0, 0, 0, 0, 0, 0, 0, 0}, 0.95)
	fmt.Printf("%+.2f, better on %d, p = %.3f\n", d.Mean.Mean, d.Better, d.P)
	// Output: +0.75, better on 6, p = 0.031
}

func TestResultsHoldEachItemsShadowAndRecurrence(t *testing.T) {
	f := newFixture(t)
	const study = "tasks: [{kind: needle, length: 260, items: 2, max_tokens: 6}]\npolicies: [streaming]\nbudgets: [8]\nrecurrence: true\nshadow: true"
	r := f.run(study, Options{})
	var results strings.Builder
	must(t, f.open(study).WriteResults(t.Context(), &results, f.store, r))
	rows, err := csv.NewReader(strings.NewReader(results.String())).ReadAll()
	must(t, err)
	mean := func(column string, arm int) float64 {
		at := slices.Index(rows[0], column)
		first, _ := strconv.ParseFloat(rows[1+arm][at], 64)
		second, _ := strconv.ParseFloat(rows[3+arm][at], 64)
		return (first + second) / 2
	}
	if got, want := mean("kl", 1), r.Arms[1].Shadow.KL; got == 0 || !(math.Abs(got-want) < 1e-9) {
		t.Errorf("the items' KL averages %g, and the report has %g", got, want)
	}
	if got, want := mean("heavy_share", 0), r.Tasks[0].Recurrence.HeavyShare.Mean; got == 0 || !(math.Abs(got-want) < 1e-9) || mean("heavy_share", 1) != 0 {
		t.Errorf("the items' heavy share averages %g, and the report has %g", got, want)
	}
	if low, high := mean("recurring_share_10x", 0), mean("recurring_share_100x", 0); low <= high || low == mean("recurring_share", 0) {
		t.Errorf("%g of the entries recur at ten times the threshold, and %g at a hundred", low, high)
	}
}
