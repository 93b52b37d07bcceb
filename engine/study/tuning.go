package study

import (
	"cmp"
	"slices"

	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
)

// TuningSample gives the experiments of up to n tuning items, without policies.
// A hash picks and orders them, so any run of them is spread over all tasks.
func (s *Study) TuningSample(n int) ([]experiment.Spec, error) {
	var picked []*item
	for it, err := range s.items() {
		if err != nil {
			return nil, err
		}
		at, _ := slices.BinarySearchFunc(picked, it, func(a, b *item) int { return cmp.Compare(a.fingerprint, b.fingerprint) })
		if at < n && it.split == splitTuning {
			picked = slices.Insert(picked[:min(len(picked), n-1)], at, it)
		}
	}
	specs := make([]experiment.Spec, len(picked))
	for i, it := range picked {
		specs[i] = s.unit(report.Engine{}, it, 0).spec
		specs[i].Shadow, specs[i].Recurrence = false, false
	}
	return specs, nil
}

// ReadFiles gives a policy as it would run in this study: with the certificate
// or the other files that it names read as the study's own are.
func (s *Study) ReadFiles(p experiment.Policy) (experiment.Policy, error) {
	spec, err := certify.Apply(experiment.Spec{Model: s.spec.Model, Policies: []experiment.Policy{p}}, s.env.readFile)
	if err != nil {
		return p, err
	}
	return spec.Policies[0], nil
}

// Notes tell of rows that were passed over, and of guesses about the files.
func (s *Study) Notes() []string { return slices.Clone(s.notes) }
