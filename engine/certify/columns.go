package certify

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"kvlab/internal/eval/results"
	"kvlab/internal/eval/table"
)

// This file reads the optional columns: those about one reply, those about an arm,
// and those about the whole study.

// marks are what a row says of a reply beside its score.
type marks uint8

const (
	canShowHarm marks = 1 << iota
	decidedEarly
	nothingToAgree
	brokeDown
	failed
	// compared says that the reply was held against the full cache's, and disagrees how that ended.
	compared
	disagrees
)

func (m marks) has(any marks) bool { return m&any != 0 }

// studyColumns are in the results of every version of kvlab study. Another tool may
// mean something else by any one of them.
var studyColumns = []string{"split", "label", "budget", "mean_bytes", "cut_off", "failed"}

func isStudyRow(row table.Row) bool {
	return !slices.ContainsFunc(studyColumns, func(column string) bool { return !slices.Contains(row.Columns, column) })
}

func (r *scoreReader) readMarks(row table.Row) (marks, error) {
	var m marks
	switch reason := text(row, results.CannotShowHarm); table.Name(reason) {
	case "":
		m = canShowHarm
	case results.DecidedEarly:
		m = decidedEarly
	case results.NothingToAgree:
		m = nothingToAgree
	default:
		return m, row.Errorf("%s is %.40q; leave it empty, or give %s or %s", results.CannotShowHarm, reason, results.DecidedEarly, results.NothingToAgree)
	}
	if text(row, results.Disagrees) != "" {
		m |= compared
	}
	for _, flag := range []struct {
		column string
		mark   marks
	}{{results.BrokeDown, brokeDown}, {results.Disagrees, disagrees}, {"failed", failed}} {
		cell, _ := row.Get(flag.column)
		if cell.Empty() || flag.mark == failed && !r.fromStudy {
			continue
		}
		value, ok := cell.Share()
		if !ok {
			return m, row.Errorf("%s is %.40q; give true or false", flag.column, cell.Text)
		}
		if value > 0 {
			m |= flag.mark
		}
	}
	return m, nil
}

// armFacts are what the rows of one rung say of it.
type armFacts struct {
	policy, label, budget oneValue
	objection             string
	// cost is 0 where the file has none.
	cost float64
}

// oneValue is a column's first value, and whether any row has another.
type oneValue struct {
	text         string
	seen, varies bool
}

func (v *oneValue) add(text string) {
	if !v.seen {
		v.text, v.seen = strings.Clone(text), true
	}
	v.varies = v.varies || v.text != text
}

func (a *armFacts) readFacts(row table.Row) error {
	a.policy.add(text(row, results.Policy))
	a.label.add(text(row, "label"))
	a.budget.add(text(row, "budget"))
	if a.objection == "" {
		a.objection = strings.Clone(text(row, results.ArmObjection))
	}
	cell, _ := row.Get(results.ArmCost)
	if cell.Empty() {
		return nil
	}
	cost, ok := cell.Share()
	if !ok || cost < 0 {
		return row.Errorf("%s is %.40q; give the arm's cost as a share of the full cache's", results.ArmCost, cell.Text)
	}
	a.cost = max(a.cost, cost)
	return nil
}

// origin is what a file says of where its scores come from.
type origin struct {
	// fromStudy says that kvlab study wrote the file.
	fromStudy bool
	// judged says that the file tells which items could show harm.
	judged bool
	// kinds lists the kinds of scorer.
	kinds []string
	// setup is nil if no row has one. mixed says that rows have different ones.
	setup     *results.Setup
	setupText string
	mixed     bool
}

func (o *origin) readOrigin(row table.Row) error {
	o.judged = o.judged || slices.Contains(row.Columns, results.CannotShowHarm)
	if kind := strings.ToLower(text(row, results.ScorerKind)); kind != "" && !slices.Contains(o.kinds, kind) {
		if kind != results.Quality && kind != results.Agreement && kind != results.Likelihood {
			return row.Errorf("%s is %.40q; give %s, %s or %s", results.ScorerKind, kind, results.Quality, results.Agreement, results.Likelihood)
		}
		o.kinds = append(o.kinds, strings.Clone(kind))
	}
	source := text(row, results.StudySetup)
	if source == "" || source == o.setupText {
		return nil
	}
	var setup results.Setup
	if err := json.Unmarshal([]byte(source), &setup); err != nil {
		return row.Errorf("%s is damaged (%v); run the study again, which computes nothing new", results.StudySetup, err)
	}
	if setup.Version != results.SetupVersion {
		return row.Errorf("%s has version %d, and this kvlab reads version %d; update kvlab", results.StudySetup, setup.Version, results.SetupVersion)
	}
	o.mixed = o.mixed || o.setup != nil && o.setup.Study != setup.Study
	o.setup, o.setupText = &setup, strings.Clone(source)
	return nil
}

// shareText writes a retention as a budget.
func shareText(retention float64) string {
	return strconv.FormatFloat(100*retention, 'g', 12, 64) + "%"
}
