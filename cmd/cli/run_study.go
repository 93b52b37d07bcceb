package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"kvlab/engine/experiment"
	"kvlab/engine/study"
	"kvlab/notebooks"
)

// runStudyCell runs a notebook's study as kvlab study would. Each study of the
// notebook has its own folder, from which it resumes.
func (r *runner) runStudyCell(cell notebooks.Cell) (any, string, error) {
	r.studies++
	spec, err := study.Parse([]byte(cell.Source))
	if err != nil {
		return nil, "", cell.Locate(err)
	}
	if err := r.prepareStudy(&spec); err != nil {
		return nil, "", err
	}
	ctx, stderr := r.cmd.Context(), r.cmd.ErrOrStderr()
	s, err := study.Open(ctx, spec, study.Env{Dir: r.dir, AllowScorer: r.scorers.allow, Tokenizer: r.model.Tokenizer()})
	if err != nil {
		return nil, "", err
	}
	out := r.studyFolder()
	folder, err := openResults(stderr, out)
	if err != nil {
		return nil, "", err
	}
	defer folder.Close()
	announce(stderr, s, out)
	report, err := s.Run(ctx, r.model, folder, study.Options{Progress: studyProgress(stderr)})
	if err == nil {
		err = exportReport(r.cmd, s, folder, out, report)
	}
	if err != nil {
		return nil, "", err
	}
	var text strings.Builder
	err = report.WriteText(&text)
	return report, text.String(), err
}

// prepareStudy applies the flags to a cell's study, and loads its model.
func (r *runner) prepareStudy(s *study.Spec) error {
	if err := r.overrideStudy(s); err != nil {
		return err
	}
	s.Model = r.beside(cmp.Or(s.Model, experiment.DefaultModel))
	s.Weights = r.device.weights.or(s.Weights)
	return r.load(s.Model, s.Weights)
}

// studyFolder is where the current study or tuning cell keeps its results.
func (r *runner) studyFolder() string {
	return filepath.Join(resultsFolder(r.cmd.Flags().Arg(0)), fmt.Sprint("study-", r.studies))
}

// overrideStudy applies the flags that mean something to a study.
func (r *runner) overrideStudy(s *study.Spec) error {
	e := experiment.Spec{
		Model: s.Model, Policies: s.Policies, MaxTokens: s.MaxTokens, Temperature: s.Temperature, Seed: s.Seed,
		Cache: s.Cache, IgnoreEOS: s.IgnoreEOS, Shadow: s.Shadow, Recurrence: s.Recurrence,
	}
	if err := r.override(&e); err != nil {
		return err
	}
	s.Model, s.Policies, s.MaxTokens, s.Temperature, s.Seed = e.Model, e.Policies, e.MaxTokens, e.Temperature, e.Seed
	s.Cache, s.IgnoreEOS, s.Shadow, s.Recurrence = e.Cache, e.IgnoreEOS, e.Shadow, e.Recurrence
	if !e.Budget.IsZero() {
		s.Budgets = []experiment.Budget{e.Budget}
	}
	if r.cmd.Flags().Changed("max-tokens") {
		for i := range s.Tasks {
			s.Tasks[i].MaxTokens = e.MaxTokens
		}
	}
	if r.cmd.Flags().Changed("policy") {
		s.Compare = nil // it names the file's arms
	}
	return nil
}
