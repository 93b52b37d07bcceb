// Package report holds the outcome of a study as plain data, and lays it out as
// tables for a terminal and as one HTML page. A browser can import it: of the engine
// it needs only package experiment.
package report

import (
	"encoding/json"

	"kvlab/engine/experiment"
)

// Version changes when a field of a Report changes its meaning.
const Version = 1

// Report is the outcome of a study. Its intervals are at Limits.Confidence.
type Report struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Name    string `json:"name"`
	Model   string `json:"model"`
	Engine  Engine `json:"engine"`
	// Weights is "q8" if the study ran on 8-bit weights.
	Weights string `json:"weights,omitempty"`
	// DataDigest identifies the calibration items.
	DataDigest string `json:"data_digest,omitempty"`
	// Items counts an item once, whatever its repeats and turns.
	Items int `json:"items"`
	// Trials counts a conversation, or the repeats of an input, once. It is 0 if each item
	// is its own. Scores, intervals and tests are of the trials' means.
	Trials  int    `json:"trials,omitempty"`
	Splits  Counts `json:"splits"`
	Repeats int    `json:"repeats"`
	// Measure is "quality", "agreement" (with the full cache's reply), "likelihood" (of a
	// text that was fed, against the full cache's), or several joined by " and ".
	Measure string `json:"measure"`
	// Limits and Improve were fixed before the run.
	Limits  Limits `json:"limits"`
	Improve string `json:"improve"`
	// ImproveWords names Improve in a sentence.
	ImproveWords string  `json:"improve_words"`
	ImproveBy    float64 `json:"improve_by"`
	// MeanLength is what budgets are shares of, with budget_of: mean_length.
	MeanLength float64   `json:"mean_length,omitempty"`
	Capacity   *Capacity `json:"capacity,omitempty"`
	Price      float64   `json:"price,omitempty"`

	// Arms begins with the full cache.
	Arms        []Arm        `json:"arms"`
	Comparisons []Comparison `json:"comparisons,omitempty"`
	Tasks       []TaskReport `json:"tasks"`
	// Calibration weighs quality alone. The Certificate, which certify.Parse reads,
	// is for the arm of the Verdict. Both are nil if no calibration item ran.
	Calibration *Calibration    `json:"calibration,omitempty"`
	Certificate json.RawMessage `json:"certificate,omitempty"`
	// Regressions are the worst few harmed items of each arm.
	Regressions []Regression `json:"regressions"`
	Warnings    []Warning    `json:"warnings"`
	// Exploratory says that the study changed after its items had been looked at.
	Exploratory bool    `json:"exploratory"`
	Verdict     Verdict `json:"verdict"`
	// Next is set if an arm ships.
	Next *Next `json:"next,omitempty"`
}

// Next says what to do with the arm that ships.
type Next struct {
	// Serve is the command that serves it, from the folder that holds its certificate.
	Serve     string    `json:"serve"`
	Elsewhere []Nearest `json:"elsewhere"`
	// Caveat says that the certificate does not hold for the other tools.
	Caveat string `json:"caveat"`
}

// Nearest is another tool's closest setting to an arm.
type Nearest struct {
	Tool string `json:"tool"`
	// Setting is empty if the tool has none.
	Setting string `json:"setting"`
	Note    string `json:"note,omitempty"`
}

// DepthBands is the number of equal bands into which a needle's depths fall.
const DepthBands = 5

// The roles of an arm.
const (
	// RoleBaseline is the full cache, with which every other arm is compared.
	RoleBaseline = "baseline"
	// RoleCandidate is a rung of a ladder.
	RoleCandidate = "candidate"
	// RoleNoise shows how much replies change with no eviction at all.
	RoleNoise = "noise"
)

// Engine says what computed a result. Results can be mixed only if Weights and Numerics are equal.
type Engine struct {
	Weights  string `json:"weights"`
	Numerics string `json:"numerics"`
	Device   string `json:"device"`
}

// Counts has the number of items in each split.
type Counts struct {
	Tuning      int `json:"tuning"`
	Calibration int `json:"calibration"`
	Test        int `json:"test"`
}

// Mean is a mean over items with its interval.
type Mean struct {
	Mean float64 `json:"mean"`
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

// Difference is a paired comparison of two arms: the mean of one's scores minus the other's.
type Difference struct {
	Mean
	// Better and Worse count the items on which the two differ.
	Better int    `json:"better"`
	Worse  int    `json:"worse"`
	Test   string `json:"test"`
	// P is two-sided. Corrected allows, by Holm's method, for the others in its table.
	P         float64 `json:"p"`
	Corrected float64 `json:"corrected_p"`
}

// Scores is how an arm did on some items.
type Scores struct {
	Label string `json:"label"`
	Score Mean   `json:"score"`
	// Difference is from the full cache, and nil for the full cache itself.
	Difference *Difference `json:"difference,omitempty"`
	// Harmed counts the items that score more than the tolerance below the full cache.
	Harmed int `json:"harmed"`
}

// Arm is a policy at a budget, over all items.
type Arm struct {
	Scores
	Role   string            `json:"role"`
	Ladder string            `json:"ladder,omitempty"`
	Policy experiment.Policy `json:"policy"`
	// Retention is the nominal share of the cache, and Budget the mean of its entries a head.
	Retention float64 `json:"retention"`
	Budget    float64 `json:"budget"`

	// Bytes count pages and signals. MeanBytes is the mean over items and steps, and
	// PeakBytes the most on any item, prefill included. A ratio is to the full cache
	// on the same item, averaged over items.
	MeanBytes int64   `json:"mean_bytes"`
	PeakBytes int64   `json:"peak_bytes"`
	MeanRatio float64 `json:"mean_ratio"`
	PeakRatio float64 `json:"peak_ratio"`
	// Frontier says that no arm that can be deployed beats it on both score and mean bytes.
	Frontier bool `json:"frontier"`

	// These count the items on which the arm evicted, had its answer before any
	// eviction could touch it, stayed above its budget, met max_tokens, and failed.
	Evicted      int `json:"evicted_items"`
	DecidedEarly int `json:"decided_early_items"`
	OverBudget   int `json:"over_budget_items"`
	CutOff       int `json:"cut_off_items"`
	Failed       int `json:"failed_items"`
	// Looped counts the items on which its reply fell into a loop.
	Looped int `json:"looped_items"`
	// MeanTokens is the mean length of its output, of which MeanThinking are in thinking blocks.
	MeanTokens   float64 `json:"mean_tokens"`
	MeanThinking float64 `json:"mean_thinking_tokens,omitempty"`
	// The shares of its runs that met max_tokens, and that fell into a loop.
	CutOffShare float64 `json:"cut_off_share"`
	LoopShare   float64 `json:"loop_share"`
	// PerHead says that it needs eviction by head, which paged servers lack.
	PerHead   bool `json:"per_head"`
	Hindsight bool `json:"hindsight,omitempty"`
	// Sparse says that it holds the full cache, and that Retention and Budget are what a step reads.
	Sparse bool `json:"sparse,omitempty"`

	Shadow  *experiment.ShadowMeans `json:"shadow,omitempty"`
	Latency *Latency                `json:"first_token,omitempty"`
	Replay  *Replay                 `json:"capacity,omitempty"`
	// Rung is set for a candidate, if there was a calibration.
	Rung *Rung `json:"calibration,omitempty"`
	// TestHarms counts the harmed among the test trials, which took no part in it.
	TestHarms int `json:"test_harms"`
	// Objection says why a candidate cannot be shipped, and is empty if it can.
	Objection string `json:"objection,omitempty"`
}

// Calibration is the outcome of Learn-then-Test.
type Calibration struct {
	Ladders int `json:"ladders"`
	// MaxHarms is the most harmed items that pass. It is -1 with fewer than LeastItems.
	MaxHarms   int `json:"max_harms"`
	LeastItems int `json:"least_items"`
	// Certified is the label of the certified arm of the lowest retention, or "full".
	// Uncertified is the pick if the share harmed is taken for the risk.
	Certified   string `json:"certified"`
	Uncertified string `json:"uncertified"`
	// Evidence is nil in reports in which every item counted as a trial.
	Evidence *Evidence `json:"evidence,omitempty"`
	// Disagreement is that of the arm that ships, if there were test items.
	Disagreement *Disagreement `json:"disagreement,omitempty"`
}

// Evidence says what counted toward a calibration.
type Evidence struct {
	// Trials and TestTrials could show harm. Each is an item, or a group of them.
	Trials     int `json:"trials"`
	TestTrials int `json:"test_trials"`
	// These count the calibration items that were set aside: their answer stood before
	// any arm could act, or held nothing to agree on.
	DecidedEarly   int `json:"decided_early_items"`
	NothingToAgree int `json:"nothing_to_agree_items"`
}

// Disagreement is how often an arm's reply disagreed with the full cache's on the test
// split, with the exact upper limit on that share.
type Disagreement struct {
	Trials     int     `json:"trials"`
	Disagreed  int     `json:"disagreed"`
	UpperLimit float64 `json:"upper_limit"`
}

// Rung is an arm's test on the calibration items.
type Rung struct {
	Harms int `json:"harms"`
	// RiskBound is the Clopper-Pearson upper bound, and P is against "the risk is above the limit".
	RiskBound float64 `json:"risk_bound"`
	P         float64 `json:"p_value"`
	Passed    bool    `json:"passed"`
	// Outcome is "certified", "shown harmful", "too few items" or "not reached".
	Outcome string `json:"outcome"`
	// BrokeDown counts the items set aside on which the arm broke down or lost score.
	BrokeDown int `json:"broke_down,omitempty"`
}

// Comparison sets two arms side by side, as the study's key compare asks.
type Comparison struct {
	Arm        string     `json:"arm"`
	Against    string     `json:"against"`
	Difference Difference `json:"difference"`
}

// TaskReport is one task apart. Its Arms are in the order of the report's.
type TaskReport struct {
	Name    string `json:"name"`
	Scorer  string `json:"scorer"`
	Measure string `json:"measure"`
	Items   int    `json:"items"`
	// QuestionHidden counts the items whose question came after eviction, and Cut
	// those that lost their middle.
	QuestionHidden int `json:"question_hidden_items"`
	Cut            int `json:"cut_items"`
	// NothingToAgree counts the items on which any reply agrees with the full cache's.
	NothingToAgree int      `json:"nothing_to_agree_items,omitempty"`
	Arms           []Scores `json:"arms"`
	// Heat is set for tasks that hide a needle.
	Heat       []HeatCell  `json:"heat,omitempty"`
	Recurrence *Recurrence `json:"recurrence,omitempty"`
	// Loss is set for tasks whose text is fed.
	Loss []LossBand `json:"loss,omitempty"`
}

// LossBand is each arm's mean loss, in nats a token, on the positions of the fed texts
// from From up to, and without, To.
type LossBand struct {
	From int `json:"from"`
	To   int `json:"to"`
	// Tokens counts those of all texts in the band.
	Tokens int       `json:"tokens"`
	Loss   []float64 `json:"loss"`
}

// HeatCell is each arm's mean score at one length, and at depths from Depth to a fifth more.
type HeatCell struct {
	Length int       `json:"length"`
	Depth  float64   `json:"depth"`
	Items  int       `json:"items"`
	Scores []float64 `json:"scores"`
}

// Recurrence averages experiment.Recurrence over a task's items.
type Recurrence struct {
	HeavyShare     Mean    `json:"heavy_share"`
	RecurringShare Mean    `json:"recurring_share"`
	Window         float64 `json:"window"`
}

// Regression is an item that an arm harmed.
type Regression struct {
	Item       string  `json:"item"`
	Arm        string  `json:"arm"`
	FullScore  float64 `json:"full_score"`
	Score      float64 `json:"score"`
	FullOutput string  `json:"full_output"`
	Output     string  `json:"output"`
	// Answers are the item's right ones, if it has any.
	Answers []string `json:"answers,omitempty"`
	// Experiment runs it again with the full cache and the arm side by side.
	Experiment experiment.Spec `json:"experiment"`
}

// Warning is a reason to doubt a figure. Code stays the same when the wording changes.
type Warning struct {
	Code string `json:"code"`
	Text string `json:"text"`
}

// Verdict is the decision against the limits.
type Verdict struct {
	// Ship says that Arm meets them all. Otherwise Arm is "full".
	Ship bool   `json:"ship"`
	Arm  string `json:"arm"`
	Text string `json:"text"`
}
