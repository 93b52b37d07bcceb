package cli

import (
	"strings"

	"kvlab/engine/study"
	"kvlab/engine/tune"
	"kvlab/notebooks"
)

// runTuningCell runs a study block that has the key tune.
func (r *runner) runTuningCell(cell notebooks.Cell) (any, string, error) {
	r.studies++
	spec, err := tune.Parse([]byte(cell.Source))
	if err != nil {
		return nil, "", cell.Locate(err)
	}
	if err := r.prepareStudy(&spec.Study); err != nil {
		return nil, "", err
	}
	stderr := r.cmd.ErrOrStderr()
	folder, err := openResults(stderr, r.studyFolder())
	if err != nil {
		return nil, "", err
	}
	defer folder.Close()
	env := study.Env{Dir: r.dir, AllowScorer: r.scorers.allow}
	result, err := tune.Run(r.cmd.Context(), spec, env, r.model, folder, tune.Options{Progress: studyProgress(stderr)})
	if err != nil {
		return nil, "", err
	}
	var text strings.Builder
	err = result.WriteText(&text)
	return result, printable(text.String()), err
}

// parseStudyCell gives a study block's spec, or that of the study which it tunes on.
func parseStudyCell(cell notebooks.Cell) (study.Spec, error) {
	if !tune.Asked([]byte(cell.Source)) {
		return study.Parse([]byte(cell.Source))
	}
	spec, err := tune.Parse([]byte(cell.Source))
	return spec.Study, err
}
