package report

// Interim is how the arms stand on the runs that have ended. Quick items end first,
// and no test has been made, so it supports no verdict.
type Interim struct {
	// Runs counts each repeat of an item.
	Runs int          `json:"runs"`
	Arms []InterimArm `json:"arms"`
}

// InterimArm has an arm's means over those runs.
type InterimArm struct {
	Label     string  `json:"label"`
	Score     float64 `json:"score"`
	MeanBytes float64 `json:"mean_bytes"`
	// Worse and Better count the runs on which its score differs from the full cache's.
	Worse  int `json:"worse"`
	Better int `json:"better"`
}
