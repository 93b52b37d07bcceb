package main

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"kvlab/engine/certify"
	"kvlab/engine/study"
	"kvlab/engine/study/report"
)

const confidence = 0.95

var truth = map[string]string{"true": "1", "false": "0"}

// row is one item under one arm, by column.
type row map[string]string

// scores are a study's results.csv, or a part of it. The page's template calls the methods.
type scores struct {
	path string
	file []byte
	rows []row
}

func readScores(source fs.FS, path string) (scores, error) {
	file, err := fs.ReadFile(source, path)
	if err != nil {
		return scores{}, err
	}
	records, err := csv.NewReader(bytes.NewReader(file)).ReadAll()
	if err != nil {
		return scores{}, fmt.Errorf("%s: %w", path, err)
	}
	s := scores{path: path, file: file}
	for i := 1; i < len(records); i++ {
		r := row{}
		for j, column := range records[0] {
			r[column] = records[i][j]
		}
		if r["failed"] == "true" {
			return scores{}, fmt.Errorf("%s: %s failed on %s; run the study again", path, r["label"], r["item"])
		}
		s.rows = append(s.rows, r)
	}
	return s, nil
}

func (s scores) where(column string, values ...string) scores {
	s.rows = slices.DeleteFunc(slices.Clone(s.rows), func(r row) bool { return !slices.Contains(values, r[column]) })
	return s
}

func (s scores) distinct(column string) (values []string) {
	for _, r := range s.rows {
		if !slices.Contains(values, r[column]) {
			values = append(values, r[column])
		}
	}
	return values
}

// column gives an arm's numbers, in the order of the full cache's items so that arms pair up.
func (s scores) column(arm, column string) ([]float64, error) {
	rows := s.where("label", arm).rows
	if len(rows) == 0 || !slices.EqualFunc(rows, s.where("label", certify.Baseline).rows, func(a, b row) bool { return a["item"] == b["item"] }) {
		return nil, fmt.Errorf("%s: %q does not have the items of the full cache; copy the study's results.csv again", s.path, arm)
	}
	values := make([]float64, len(rows))
	for i, r := range rows {
		var err error
		if values[i], err = strconv.ParseFloat(cmp.Or(truth[r[column]], r[column]), 64); err != nil {
			return nil, fmt.Errorf("%s: %s of %s: %w", s.path, column, r["item"], err)
		}
	}
	return values, nil
}

// Task keeps the items of some tasks.
func (s scores) Task(names ...string) scores { return s.where("task", names...) }

// Tasks lists the tasks in the study's order.
func (s scores) Tasks() []string { return s.distinct("task") }

// Arms lists the arms' labels in the study's order.
func (s scores) Arms() []string { return s.distinct("label") }

// Policies is Arms without the full cache.
func (s scores) Policies() []string {
	return slices.DeleteFunc(s.Arms(), func(arm string) bool { return arm == certify.Baseline })
}

// N counts the items.
func (s scores) N() int { return len(s.distinct("item")) }

// Share is the mean of a column that runs from 0 to 1.
func (s scores) Share(arm, column string) (share, error) {
	values, err := s.column(arm, column)
	return share{interval(study.Mean(values, confidence))}, err
}

// Score is an arm's mean score.
func (s scores) Score(arm string) (share, error) { return s.Share(arm, "score") }

// Mean is the mean of a column of counts, rounded.
func (s scores) Mean(arm, column string) (string, error) {
	values, err := s.column(arm, column)
	return fmt.Sprintf("%.0f", mean(values)), err
}

// Kept sets a number of entries against the mean length of a prompt and the full cache's reply.
func (s scores) Kept(entries float64) (string, error) {
	prompts, promptErr := s.column(certify.Baseline, "prompt_tokens")
	replies, replyErr := s.column(certify.Baseline, "tokens")
	return fmt.Sprintf("%.0f%%", 100*entries/(mean(prompts)+mean(replies))), cmp.Or(promptErr, replyErr)
}

// Bytes sets an arm's "mean" or "peak" bytes against the full cache's on the same item.
func (s scores) Bytes(arm, kind string) (string, error) {
	values, full, err := s.pair(arm, certify.Baseline, kind+"_bytes")
	if err != nil {
		return "", err
	}
	for i := range values {
		values[i] /= full[i]
	}
	return fmt.Sprintf("%.0f%%", 100*mean(values)), nil
}

func (s scores) pair(arm, against, column string) (a, b []float64, err error) {
	a, err = s.column(arm, column)
	if err != nil {
		return nil, nil, err
	}
	b, err = s.column(against, column)
	return a, b, err
}

// Lead is an arm's score minus another's.
func (s scores) Lead(arm, against string) (difference, error) {
	a, b, err := s.pair(arm, against, "score")
	if err != nil {
		return difference{}, err
	}
	return difference{arm, against, study.Compare(a, b, confidence)}, nil
}

// Change is an arm's score minus the full cache's.
func (s scores) Change(arm string) (difference, error) { return s.Lead(arm, certify.Baseline) }

// Leads takes arms two by two, and corrects the p-values for the number of pairs.
func (s scores) Leads(arms ...string) (family, error) {
	if len(arms)%2 != 0 {
		return nil, fmt.Errorf("%q has no arm to be compared with", arms[len(arms)-1])
	}
	leads := make(family, len(arms)/2)
	var tests []*report.Difference
	for i := range leads {
		var err error
		if leads[i], err = s.Lead(arms[2*i], arms[2*i+1]); err != nil {
			return nil, err
		}
		tests = append(tests, &leads[i].test)
	}
	study.Correct(tests)
	return leads, nil
}

func mean(values []float64) (m float64) {
	for _, v := range values {
		m += v / float64(len(values))
	}
	return m
}
