package sheet

import (
	"math"
	"strings"
	"testing"

	"kvlab/wasm/internal/look"
)

var sample = Table{Header: []string{"Lane", "Saved"}, Rows: [][]Cell{
	{Text("=1+1"), Number(-0.123456789, look.Percent)},
	{Text(`a_b, \input{c}`), Number(math.NaN(), nil)},
	{Text(" @x"), Datum(float32(0.1))},
}}

func TestCSVHasWholeNumbersAndNoFormula(t *testing.T) {
	if got, want := string(sample.CSV()), "Lane,Saved\n'=1+1,-0.123456789\n\"a_b, \\input{c}\",\n' @x,0.1\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLaTeXRunsNoCommand(t *testing.T) {
	for _, want := range []string{`\begin{tabular}{@{}lr@{}}`, `=1+1 & $-$12.3\% \tab`, `a\_b, \textbackslash{}input\{c\} & -- \tab`} {
		if got := string(sample.LaTeX("Title", "")); !strings.Contains(got, want) {
			t.Errorf("%s lacks %s", got, want)
		}
	}
}
