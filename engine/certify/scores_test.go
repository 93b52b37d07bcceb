package certify

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"kvlab/engine/experiment"
)

// scoreFile writes items rows for each of four arms, in which h2o harms 0, 2 and 30 items.
func scoreFile(header, row string, items int) string {
	var b strings.Builder
	b.WriteString(header)
	for i := range items {
		for _, r := range []Rung{{Choice{Baseline, 1}, 0}, {Choice{"h2o", 0.25}, 30}, {Choice{"h2o", 0.75}, 0}, {Choice{"h2o", 0.5}, 2}} {
			score := 0.8 - r.Retention/10
			if r.IsFull() {
				score = 0.8
			} else if i < r.Harms {
				score = 0.5
			}
			fmt.Fprintf(&b, row, i, r.Arm, r.Retention, score)
		}
	}
	return b.String()
}

const (
	csvHeader, csvRow = "item,arm,retention,score\n", "%d,%s,%g,%.3f\n"
	jsonRow           = `{"item": %d, "arm": %q, "retention": %g, "score": %.3f}` + "\n"
)

func read(t testing.TB, file string) (*Scores, *Result) {
	t.Helper()
	scores, err := ReadScores(strings.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	r, err := scores.Calibrate(DefaultLimits())
	if err != nil {
		t.Fatal(err)
	}
	return scores, r
}

func TestEveryFormGivesTheSameResult(t *testing.T) {
	clean := scoreFile(csvHeader, csvRow, 200)
	scores, want := read(t, clean)
	if want.Items != 200 || want.Certified != (Choice{"h2o", 0.5}) || want.Candidates[2].Harms != 30 {
		t.Fatalf("got %+v", want)
	}
	for name, file := range map[string]string{
		"German Excel": "\uFEFFErgebnisse;;;\r\n;;;\r\n" + strings.NewReplacer(",", ";", ".", ",", "\n", "\r\n", "item", "Item", "full", "Full").Replace(clean),
		"percentages":  strings.NewReplacer(",0.25,", ",25%,", "full,1,", "full,,").Replace(clean),
		"JSON Lines":   scoreFile("", jsonRow, 200),
		"JSON array":   scoreFile("[", jsonRow+",", 200) + "]",
	} {
		if s, got := read(t, file); !reflect.DeepEqual(got, want) || s.Digest() != scores.Digest() {
			t.Errorf("%s gives %+v, want %+v and the same digest", name, got, want)
		}
	}
	if s, _ := read(t, strings.Replace(clean, "0.800", "0.801", 1)); s.Digest() == scores.Digest() {
		t.Error("another score gives the same digest")
	}
}

func TestFaultsAreNamedByLine(t *testing.T) {
	const start = csvHeader + "a,full,1,1\nb,full,1,1\na,h2o,0.5,1\n"
	for file, want := range map[string][]string{
		start + "b,h2o,0.5,1.2\n":                          {"line 5: score 1.2 is out of range"},
		start + "b,h2o,0.5,NaN\n":                          {`line 5: score "NaN" is not a number`},
		start + "b,h2o,0.5,\n":                             {"line 5: score is missing"},
		start + "b,h2o,50,1\n":                             {"line 5: retention 50 is out of range"},
		start + "b,h2o,0.5,1\nb,H2O,0.50,1\n":              {`line 6: item "b" of "h2o" at retention 0.5 is a duplicate of line 5`},
		start + "c,h2o,0.5,1\n":                            {"2 faults", `line 5: item "c" is missing from full`, `line 3: item "b" is missing from "h2o" at retention 0.5`},
		start + "b,h2o,0,5,1\nTotal\n":                     {"line 5: the row has 5 cells", "line 6: the row has no item or no arm"},
		start + "b,full,0.5,1\n":                           {"line 5: the baseline full has retention 0.5"},
		scoreFile(csvHeader, csvRow, 20) + "3,h20,0.5,1\n": {`line 82: "h20" at retention 0.5 has only 1 of the 20 items`},
		csvHeader + "a,h2o,0.5,1\n":                        {`no baseline among the arms ["h2o"]`},
		csvHeader + "a,full,1,1\n":                         {"no arm beside full"},
		csvHeader:                                          {"no rows"},
		"item,arm,retention,accuracy\na,full,1,1\n":        {"no column score"},
		scoreFile(csvHeader, "%d,%s,%g,9%.3f\n", 100):      {"400 faults", "and 300 more"},
		scoreFile(csvHeader, "%d,%s,0.%[1]d1,1\n", 30):     {"baseline full has retention"},
	} {
		_, err := ReadScores(strings.NewReader(file))
		for _, part := range want {
			if !experiment.IsInvalid(err) || !strings.Contains(err.Error(), part) {
				t.Errorf("%.90q gives %.300v, want %q", file, err, part)
			}
		}
	}
}

func TestMeasuredRetentionIsNamed(t *testing.T) {
	var b strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&b, "%d,full,1,1\n%[1]d,h2o,0.%[1]d1,1\n", i)
	}
	if _, err := ReadScores(strings.NewReader(csvHeader + b.String())); err == nil || !strings.Contains(err.Error(), "nominal share") {
		t.Errorf("got %.200v", err)
	}
}

func TestRepeatsTasksAndSplits(t *testing.T) {
	scores, r := read(t, `task,item,split,repeat,arm,retention,score
x,1,calibration,0,full,1,1
x,1,calibration,1,full,1,0
x,1,calibration,0,h2o,0.5,0
x,1,calibration,1,h2o,0.5,1
y,1,calibration,0,full,1,1
y,1,calibration,0,h2o,0.5,0
y,2,test,0,full,1,1
y,2,test,0,h2o,0.5,0
y,3,tuning,0,full,1,0
y,3,tuning,0,h2o,0.5,0
`)
	rung := r.Candidates[0]
	got := fmt.Sprint(r.Items, rung.Harms, scores.BaselineScore(), *scores.Test(rung.Choice, r.Limits), scores.ByTask(rung.Choice, r.Limits))
	if want := "2 1 0.75 {1 1} map[x:{1 0} y:{1 1}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzReadScores(f *testing.F) {
	f.Add(scoreFile(csvHeader, csvRow, 2))
	f.Add(scoreFile("", jsonRow, 1))
	f.Fuzz(func(t *testing.T, file string) {
		scores, err := ReadScores(strings.NewReader(file))
		if err == nil {
			_, err = scores.Calibrate(DefaultLimits())
		} else if experiment.IsInvalid(err) {
			return
		}
		if err != nil {
			t.Error(err)
		}
	})
}

// BenchmarkReadScores reports the cost of a row, which stays level if reading is linear.
func BenchmarkReadScores(b *testing.B) {
	for _, form := range [][3]string{{"csv", csvHeader, csvRow}, {"jsonl", "", jsonRow}} {
		for _, rows := range []int{100_000, 1_000_000} {
			b.Run(fmt.Sprintf("%s/%d", form[0], rows), func(b *testing.B) {
				file := scoreFile(form[1], form[2], rows/4)
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				for b.Loop() {
					read(b, file)
				}
				runtime.ReadMemStats(&after)
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows), "ns/row")
				b.ReportMetric(float64(after.TotalAlloc-before.TotalAlloc)/float64(b.N*rows), "allocated-B/row")
			})
		}
	}
}
