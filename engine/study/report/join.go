package report

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"kvlab/engine/study/internal/words"
)

// Join sets the reports of several models in one table, with a row for each model and
// arm. Its notes say in what else the studies differ. A row's Arm is the index in its own report.
func Join(reports []*Report) Section {
	s := Section{
		Title:   "Models compared",
		Columns: columns("<Model", "<Arm", "Score", "Interval", "Cache", "Harmed", "<Outcome"),
	}
	names := shortNames(reports)
	for i, r := range reports {
		for j, a := range r.Arms {
			var harmed, outcome string
			if a.Rung != nil {
				harmed, outcome = fmt.Sprintf("%d/%d", a.Rung.Harms, r.evidence().Trials), a.Rung.Outcome
			}
			if a.Rung != nil && a.Rung.Passed && a.Objection != "" {
				outcome = "misses a limit"
			}
			if a.Label == r.Verdict.Arm {
				outcome = "the verdict"
			}
			s.row(j, names[i], a.Label, words.Percent(a.Score.Mean), strings.Replace(a.Score.interval(), " to ", "–", 1), words.Percent(a.MeanRatio), harmed, outcome)
		}
	}
	s.note("The mean cache is against the same model's full cache. Harmed counts calibration trials.")
	for _, about := range []struct {
		name string
		text func(*Report) string
	}{
		{"Items", (*Report).itemsText},
		{"Limits", (*Report).limitsText},
	} {
		var texts, named []string
		for i, r := range reports {
			texts, named = append(texts, about.text(r)), append(named, about.text(r)+" for "+names[i])
		}
		if len(slices.Compact(texts)) == 1 {
			s.note("%s: %s.", about.name, texts[0])
		} else {
			s.note("%s differ: %s.", about.name, strings.Join(named, "; "))
		}
	}
	for i, r := range reports {
		if r.Exploratory {
			s.note("The study of %s is exploratory.", names[i])
		}
	}
	return s
}

func (r *Report) itemsText() string {
	var tasks []string
	for _, t := range r.Tasks {
		tasks = append(tasks, fmt.Sprintf("%d of %s (%s by %s)", t.Items, t.Name, t.Measure, t.Scorer))
	}
	return strings.Join(tasks, ", ")
}

func (r *Report) limitsText() string {
	return fmt.Sprintf("a risk of %s and a tolerance of %g, with tests and intervals at %s",
		words.Share(r.Limits.Risk), r.Limits.Tolerance, words.Share(r.Limits.Confidence))
}

// shortNames gives each model's name without its owner, and numbers those that are then equal.
func shortNames(reports []*Report) []string {
	plain := make([]string, len(reports))
	counts := map[string]int{}
	for i, r := range reports {
		plain[i] = strings.TrimSpace(path.Base(strings.ReplaceAll(cmp.Or(r.Model, "model"), `\`, "/")) + " " + r.Weights)
		counts[plain[i]]++
	}
	for i, name := range plain {
		if counts[name] > 1 {
			plain[i] = fmt.Sprintf("%s (%d)", name, i+1)
		}
	}
	return plain
}
