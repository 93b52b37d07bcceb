// Package results names what a study adds to the four columns of per-item results,
// so that package certify can reach the study's verdict from the file alone.
package results

// The optional columns that bear on a verdict.
const (
	// Policy is the arm as it ran, in JSON, with its budget and options.
	Policy = "policy"
	// ScorerKind is Quality, Agreement or Likelihood.
	ScorerKind = "scorer_kind"
	// Group is shared by the items that are one trial.
	Group = "group"
	// CannotShowHarm is empty, DecidedEarly or NothingToAgree.
	CannotShowHarm = "cannot_show_harm"
	// BrokeDown says that the reply loops, is garbled or never ends, and the full cache's does not.
	BrokeDown = "broke_down"
	// Disagrees says whether the reply disagrees with the full cache's. Only test items have it.
	Disagrees = "disagrees"
	// ArmCost is what the study set out to cut, as a share of the full cache's.
	ArmCost = "arm_cost"
	// ArmObjection names a limit of the study, other than the risk, that the arm misses.
	ArmObjection = "arm_objection"
	// StudySetup holds a Setup in JSON, in the first row of each task and split.
	StudySetup = "study_setup"
)

// The kinds of scorer.
const (
	Quality    = "quality"
	Agreement  = "agreement"
	Likelihood = "likelihood"
)

// The reasons for which an item cannot show that an arm does harm.
const (
	// DecidedEarly means that the full cache's answer stood before the arm's schedule could act.
	DecidedEarly = "decided_early"
	// NothingToAgree means that any sound reply agrees with the full cache's.
	NothingToAgree = "nothing_to_agree"
)

// The splits.
const (
	Tuning      = "tuning"
	Calibration = "calibration"
	Test        = "test"
)

// FilesOption is the option in which a policy carries the files that it names.
const FilesOption = "files"

// SetupVersion changes when a field of a Setup changes its meaning.
const SetupVersion = 1

// Setup is what a certificate says of the study that it comes from.
type Setup struct {
	Version     int      `json:"version"`
	Study       string   `json:"study"`
	Model       string   `json:"model"`
	ModelDigest string   `json:"model_digest"`
	DataDigest  string   `json:"data_digest"`
	Tasks       []string `json:"tasks"`
	Repeats     int      `json:"repeats"`
	// Settings and OtherSettings are as in a certificate.
	Settings      map[string]any   `json:"settings"`
	OtherSettings map[string][]any `json:"other_settings,omitempty"`
	Exploratory   bool             `json:"exploratory,omitempty"`
	// Files has, by an arm's label, the option FilesOption of its policy, which is too large for each row.
	Files map[string]any `json:"files,omitempty"`

	// The limits that were fixed before the study ran.
	Risk       float64 `json:"risk"`
	Confidence float64 `json:"confidence"`
	Tolerance  float64 `json:"tolerance"`
}
