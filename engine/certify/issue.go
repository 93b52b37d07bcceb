package certify

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/internal/eval/results"
)

// Certificate records the result of Calibrate. The model and the policy are for files
// that do not say what ran, and may be empty for those that do. It never guesses
// either, and refuses one that contradicts the file.
func (s *Scores) Certificate(r *Result, model string, policy experiment.Policy) (*Certificate, error) {
	if s.mixed {
		return nil, experiment.Invalidf("the rows come from several studies, whose settings may differ; certify the results of one")
	}
	setup := cmp.Or(s.setup, &results.Setup{Model: model, DataDigest: s.Digest()})
	switch {
	case setup.Model == "":
		return nil, experiment.Invalidf("the results do not say which model gave them; name it with --model, and the arm with --policy")
	case model != "" && !sameModel(model, setup.Model):
		return nil, experiment.Invalidf("the results are of the model %s, not %s; leave out --model", setup.Model, model)
	}
	policy, err := s.certifiedPolicy(r.Certified, policy)
	if err != nil {
		return nil, err
	}
	c := NewCertificate(r, setup.Model, policy, setup.DataDigest)
	c.ModelDigest, c.Study, c.Tasks = setup.ModelDigest, setup.Study, setup.Tasks
	c.Settings, c.OtherSettings = setup.Settings, setup.OtherSettings
	c.Exploratory = setup.Exploratory || s.StudyLimits(r.Limits) != r.Limits
	if r.Certified.IsFull() {
		return c, nil
	}
	if c.Tasks == nil {
		c.Tasks = slices.Sorted(maps.Keys(s.ByTask(r.Certified, r.Limits)))
	}
	c.Test = s.Test(r.Certified, r.Limits)
	c.Disagreement = s.disagreement(s.rung(r.Certified), r.Limits)
	if setup.Repeats > 1 {
		c.Promise += fmt.Sprintf(" A request's score is its mean over %d runs.", setup.Repeats)
	}
	if slices.Contains(s.kinds, results.Agreement) {
		c.Promise += " Where a task has no answers, its score is agreement with the full cache's reply, not quality."
	}
	if slices.Contains(s.kinds, results.Likelihood) {
		c.Promise += " Where a text was fed, its score is the full cache's perplexity over the policy's, not quality."
	}
	return c, nil
}

// certifiedPolicy is the arm as it ran. named is the user's word for it, and may be empty.
func (s *Scores) certifiedPolicy(c Choice, named experiment.Policy) (experiment.Policy, error) {
	rung := s.rung(c)
	if rung == nil {
		return experiment.Policy{Name: Baseline}, nil
	}
	if ran, known := rung.ran(); known {
		if named.Name != "" && !describes(named, ran) {
			return ran, experiment.Invalidf("the certified arm ran as %s, not as %s; leave out --policy", ran.Label(), named.Label())
		}
		if s.setup != nil && s.setup.Files[rung.label.text] != nil {
			ran = ran.With(results.FilesOption, s.setup.Files[rung.label.text])
		}
		return ran, nil
	}
	switch {
	case named.Name == "":
		return named, experiment.Invalidf("the results do not say how the certified arm, %.80s, ran; "+
			"name it with its budget and options, as in --policy h2o:budget=64", s.name(c))
	case hasBudget(named):
		return named, nil
	case s.fromStudy && !rung.ranAtItsShare():
		return named, experiment.Invalidf("the certified arm, %.80s, may not have run at a share of each item; "+
			"give the budget that it had, as in --policy %s:budget=64", s.name(c), named.Name)
	}
	return named.With("budget", shareText(c.Retention)), nil
}

// ran reads the column policy. A name with no budget does not say what ran.
func (r *rungScores) ran() (p experiment.Policy, known bool) {
	var err error
	if strings.HasPrefix(r.policy.text, "{") {
		err = p.UnmarshalJSON([]byte(r.policy.text))
	} else {
		p, err = experiment.ParsePolicy(r.policy.text)
	}
	return p, err == nil && !r.policy.varies && hasBudget(p)
}

// ranAtItsShare reads a study's results that have no column policy. There, retention
// is also a stand-in for entries, bytes, narrowed caches and shares of a mean length.
func (r *rungScores) ranAtItsShare() bool {
	return strings.HasSuffix(r.label.text, " "+shareText(r.Retention)) && r.budget.varies
}

// hasBudget also holds for the full cache, which may be narrowed and needs none.
func hasBudget(p experiment.Policy) bool { return p.Options["budget"] != nil || p.Name == Baseline }

// describes reports whether all that named says is true of ran.
func describes(named, ran experiment.Policy) bool {
	for key, value := range named.Options {
		if fmt.Sprint(value) != fmt.Sprint(ran.Options[key]) {
			return false
		}
	}
	return named.Name == ran.Name
}
