package cli

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"kvlab/engine/bench"
)

func runBench(t *testing.T, args ...string) (status int, stdout, stderr string) {
	var out, errOut strings.Builder
	args = append([]string{"bench", "--device", "cpu", "--model", "../../testdata/reference/llama", "--rounds", "1"}, args...)
	return execute(t.Context(), args, nil, &out, &errOut), out.String(), errOut.String()
}

func TestBenchReports(t *testing.T) {
	status, stdout, stderr := runBench(t, "--json")
	var report bench.Report
	if err := json.Unmarshal([]byte(stdout), &report); err != nil || status != 0 {
		t.Fatalf("status %d, %v: %s", status, err, stderr)
	}
	if len(report.Rows) != 3 || len(report.Gates) != 3 || !(report.BytesPerSecond > 0 && report.FLOPS > 0) {
		t.Errorf("got %s", stdout)
	}
	var table strings.Builder
	report.Gates[1].Met = false
	if err := printBench(&table, &report); err != nil || !strings.Contains(table.String(), "at most 3: missed") {
		t.Errorf("got %v and\n%s", err, &table)
	}
}

func TestBenchNamesTheNearestWork(t *testing.T) {
	if status, _, stderr := runBench(t, "--work", "comparisom"); status != exitBadInput || !strings.Contains(stderr, "comparison") {
		t.Errorf("status %d: %s", status, stderr)
	}
}

func TestBenchCheck(t *testing.T) {
	if err := checkGates([]bench.Gate{{Met: true}}); err != nil {
		t.Error(err)
	}
	for _, gates := range [][]bench.Gate{nil, {{Met: true}, {}}} {
		if err := checkGates(gates); !errors.Is(err, errGateMissed) {
			t.Errorf("%+v gave %v", gates, err)
		}
	}
}
