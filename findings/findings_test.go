package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"kvlab/engine/study"
)

func TestPageIsUpToDate(t *testing.T) {
	files, err := render(os.DirFS("."))
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join("../docs", name)); !bytes.Equal(got, want) {
			t.Errorf("docs/%s differs from what its scores give (%v); edit findings/page.md.tmpl and run make findings", name, err)
		}
	}
	plots, _ := filepath.Glob("../docs/findings/*")
	if len(plots) != len(files)-1 {
		t.Errorf("the page has %d plots, but docs/findings holds %q", len(files)-1, plots)
	}
}

// itemsInSplits is the dry run's count of items, for each study that runs only some splits.
// It depends on a data set that the tests do not have.
var itemsInSplits = map[string]int{"peak": 100, "peak-longer": 100, "peak-parts": 100, "reasoning": 100, "reasoning-30": 50, "screen": 10, "screen-16": 10, "screen-30": 10}

// A study that changes its items or its policies must run again.
func TestScoresAreOfTheShippedStudies(t *testing.T) {
	paths, _ := filepath.Glob("scores/*.csv")
	if len(paths) == 0 {
		t.Fatal("there are no scores")
	}
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".csv")
		data, err := os.ReadFile("../studies/findings/" + name + ".yaml")
		if err != nil {
			t.Fatal(err)
		}
		spec, err := study.Parse(data)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		s, err := readScores(os.DirFS("."), filepath.ToSlash(path))
		if err != nil {
			t.Fatal(err)
		}
		tasks := s.Tasks()
		if len(tasks) != len(spec.Tasks) {
			t.Fatalf("%s has scores for %q, but %d tasks", name, tasks, len(spec.Tasks))
		}
		for i, task := range spec.Tasks {
			want := task.Items
			if len(spec.Only) > 0 {
				want = itemsInSplits[name]
			}
			if n := s.Task(tasks[i]).N(); task.Items > 0 && n != want {
				t.Errorf("%s has scores for %d of the %d items of %s", name, n, want, tasks[i])
			}
		}
		if splits := s.distinct("split"); len(spec.Only) > 0 && !slices.Equal(splits, spec.Only) {
			t.Errorf("%s has scores for the splits %q, but runs %q", name, splits, spec.Only)
		}
		for _, p := range spec.Policies {
			if len(s.where("arm", p.Label(), p.Name).rows) == 0 {
				t.Errorf("%s has no scores for %s", name, p.Label())
			}
		}
	}
}

// table gives each arm's score on each item as a digit.
func table(arms ...string) string {
	text := "item,arm,retention,score,label,failed\n"
	for _, line := range arms {
		var arm, marks string
		var retention float64
		_, _ = fmt.Sscan(line, &arm, &retention, &marks)
		for i, mark := range marks {
			text += fmt.Sprintf("%d,%s,%g,%c,%[2]s,false\n", i, arm, retention, mark)
		}
	}
	return text
}

func page(text, scores string) (string, error) {
	files, err := render(fstest.MapFS{
		"page.md.tmpl": {Data: []byte(`{{with study "s"}}` + text + `{{end}}`)},
		"scores/s.csv": {Data: []byte(scores)},
	})
	return string(files["findings.md"]), err
}

func TestFiguresAndVerdicts(t *testing.T) {
	ones, zeros := func(n int) string { return strings.Repeat("1", n) }, func(n int) string { return strings.Repeat("0", n) }
	thirty := table("full 1 " + ones(11) + zeros(19))
	// 58 items are right in both arms, 12 only in full, 2 only in a, and 28 in neither.
	paired := table("full 1 "+ones(70)+zeros(30), "a 0.5 "+ones(58)+zeros(12)+ones(2)+zeros(28))
	ladder := table("full 1 "+ones(100), "a 0.6 "+ones(100), "a 0.5 "+zeros(4)+ones(96), "a 0.4 "+zeros(30)+ones(70))
	for _, c := range []struct{ scores, text, want string }{
		{thirty, `{{.Score "full"}} of {{.N}}`, "36.7% (21.9 to 54.5) of 30"},
		{thirty, `{{(.Score "full").AtMost 55}}`, string(holds)},
		{thirty, `{{(.Score "full").AtMost 50}}`, string(cannotTell)},
		{thirty, `{{(.Score "full").AtMost 20}}`, string(fails)},
		{"item,label,prompt_tokens,tokens\n1,full,100,200\n2,full,100,600\n", `{{.Kept 200}}`, "40%"},
		{paired, `{{with .Change "a"}}{{slice .String 0 7}}, {{.Items}}, {{.P}}{{end}}`, "−10.0, 2 / 12, 0.013"},
		{paired, `{{(.Change "a").LosesAtMost 2}}`, string(fails)},
		{paired, `{{(.Change "a").LosesAtMost 10}}`, string(cannotTell)},
		{paired, `{{(.Change "a").LosesAtMost 20}}`, string(holds)},
		{paired, `{{(.Leads "full" "a" "a" "full").AnyAhead}}`, string(holds)},
		{paired, `{{(.Leads "a" "full").AnyAhead}}`, string(fails)},
		{paired, `{{(.Leads "a" "full" "a" "a").AnyAhead}}`, string(cannotTell)},
		{paired, `{{(index (.Leads "full" "a" "a" "a" "a" "a" "a" "a") 0).Ahead}}`, string(cannotTell)},
		{ladder, `{{with .Picks}}{{.Name .Certified}} {{.Name .Uncertified}}{{end}}`, "`a 60%` `a 50%`"},
		{paired, `{{with .Picks}}{{.Name .Certified}}{{end}}`, "the full cache"},
	} {
		if got, err := page(c.text, c.scores); got != c.want || err != nil {
			t.Errorf("%s gives %q, %v; want %q", c.text, got, err, c.want)
		}
	}
}

// withKL gives each of three arms a KL of so many hundredths on every item, and the item's number in thousandths on top.
func withKL(scores string, a, b, c int) string {
	lines := strings.Split(strings.TrimSpace(scores), "\n")
	text := lines[0] + ",kl\n"
	for _, line := range lines[1:] {
		cells := strings.Split(line, ",")
		item, _ := strconv.Atoi(cells[0])
		text += fmt.Sprintf("%s,%g\n", line, float64(10*map[string]int{"a": a, "b": b, "c": c}[cells[1]]+item)/1000)
	}
	return text
}

func TestKLAndRanks(t *testing.T) {
	const ranked = `{{with .KLs.RanksLike .Losses}}{{.}} of {{.Arms}}: {{.Positive}}{{end}}`
	nested := table("full 1 111", "a 0.5 110", "b 0.5 100", "c 0.5 000")
	// Each arm loses another item, so the weights alone decide their order.
	apart := table("full 1 1111", "a 0.5 0111", "b 0.5 1011", "c 0.5 1100")
	for _, c := range []struct{ scores, text, want string }{
		// The deviation is 1, and Student's quantile for 2 degrees of freedom is 4.303.
		{withKL(nested, 1, 2, 3), `{{.KL "a"}}`, "11.0 (8.5 to 13.5)"},
		{withKL(nested, 0, 2, 3), `{{.KL "a"}}`, "1.0 (0.0 to 3.5)"},
		{withKL(nested, 1, 2, 3), ranked, "1.00 (1.00 to 1.00) of 3: holds"},
		{withKL(nested, 3, 2, 1), ranked, "−1.00 (−1.00 to −1.00) of 3: does not hold"},
		{withKL(nested, 2, 1, 3), ranked, "0.50 (0.50 to 0.50) of 3: holds"},
		{withKL(apart, 1, 2, 3), ranked, "0.87 (−1.00 to 1.00) of 3: cannot tell at this size"},
	} {
		if got, err := page(c.text, c.scores); got != c.want || err != nil {
			t.Errorf("%s gives %q, %v; want %q", c.text, got, err, c.want)
		}
	}
	if _, err := (harms{"a": {}, "b": {}}).RanksLike(harms{"a": {}}.And(harms{"c": {}})); err == nil || !strings.Contains(err.Error(), `"b"`) {
		t.Errorf("an arm with one measure gives %v", err)
	}
}

func TestBadScoresGiveNoPage(t *testing.T) {
	good := table("full 1 11", "a 0.5 10")
	for scores, want := range map[string]string{
		table("full 1 11"):                        `"a" does not have the items`,
		table("full 1 11", "a 0.5 1"):             `"a" does not have the items`,
		table("full 1 11", "a 0.5 1x"):            "score of 1",
		strings.Replace(good, "false", "true", 1): "full failed on 0",
	} {
		if _, err := page(`{{.Change "a"}}`, scores); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}
