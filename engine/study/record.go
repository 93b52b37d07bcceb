package study

import (
	"fmt"

	"kvlab/engine"
	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/score"
)

func engineOf(m *engine.Model) (report.Engine, error) {
	weights, err := m.Digest()
	return report.Engine{Weights: weights, Numerics: m.Numerics(), Device: m.Device()}, err
}

func admit(e, other report.Engine) error {
	if e.Weights == other.Weights && e.Numerics == other.Numerics {
		return nil
	}
	return experiment.Invalidf("weights %.16s with numerics %q differ from the study's %.16s with %q; "+
		"use the same model, kvlab and kind of device everywhere", other.Weights, other.Numerics, e.Weights, e.Numerics)
}

// lastEngine returns the engine that last ran on a store, or nil if none has.
func lastEngine(store Store) (*report.Engine, error) {
	engines, err := load[report.Engine](store, enginesKey)
	if len(engines) == 0 {
		return nil, err
	}
	return &engines[len(engines)-1], nil
}

func sameEngine(ours, theirs Store) error {
	a, err := lastEngine(ours)
	if err != nil {
		return err
	}
	b, err := lastEngine(theirs)
	if a == nil || b == nil {
		return err
	}
	return admit(*a, *b)
}

// record is one run of an item: of all its arms, or of those that were new.
type record struct {
	Item           string `json:"item"`
	Repeat         int    `json:"repeat"`
	PromptTokens   int    `json:"prompt_tokens"`
	QuestionHidden bool   `json:"question_hidden,omitempty"`
	// Notes tell what the chat template made of the input.
	Notes []string `json:"notes,omitempty"`
	// The times are of all arms together, in a batch with other items.
	FirstTokenSeconds float64     `json:"first_token_seconds"`
	Seconds           float64     `json:"seconds"`
	Recurrence        *recurrence `json:"recurrence,omitempty"`
	Outputs           []output    `json:"outputs"`
}

type recurrence struct {
	Heavy     float64 `json:"heavy_share"`
	Recurring float64 `json:"recurring_share"`
	Window    int     `json:"window"`
	// Stricter is absent from the records of a release that followed one threshold.
	Stricter []experiment.RecurrenceLevel `json:"stricter,omitempty"`
}

// output is what one arm made of one item.
type output struct {
	Key     string `json:"key"`
	Arm     string `json:"arm"`
	Failure string `json:"failure,omitempty"`
	// Score is as of the run. A report scores the replies again, by the scorer of its day.
	Score float64 `json:"score"`
	// Replies has one reply, or one for each turn of a conversation.
	Replies []score.Reply `json:"replies,omitempty"`
	Tokens  int           `json:"tokens"`
	// Length is that of the whole sequence at its end.
	Length int `json:"length"`
	// Affected says whether any token came from a cache that had lost something.
	// Before is the part of a single reply that did not.
	Affected bool   `json:"affected,omitempty"`
	Before   string `json:"before,omitempty"`
	// Exposure is nil in the first logs of version 1, which also lack Loops and ThinkingTokens.
	Exposure       *exposure `json:"exposure,omitempty"`
	Loops          bool      `json:"loops,omitempty"`
	ThinkingTokens int       `json:"thinking_tokens,omitempty"`
	// Losses has, for a text that was fed, the summed loss of each lossBlock tokens.
	Losses []float32 `json:"losses,omitempty"`

	Budget     int    `json:"budget,omitempty"`
	Evicted    int    `json:"evicted,omitempty"`
	Kept       string `json:"kept,omitempty"`
	OverBudget bool   `json:"over_budget,omitempty"`
	PerHead    bool   `json:"per_head,omitempty"`
	Sparse     bool   `json:"sparse,omitempty"`
	Hindsight  bool   `json:"hindsight,omitempty"`
	// The bytes count pages and signals.
	PeakBytes int64                   `json:"peak_bytes"`
	MeanBytes int64                   `json:"mean_bytes"`
	Shadow    *experiment.ShadowMeans `json:"shadow,omitempty"`
}

// exposure says when an arm's schedule first came round, whatever its budget. Until
// then the arm says what the full cache says.
type exposure struct {
	// Never says that the reply ended first.
	Never bool `json:"never,omitempty"`
	// Before is the part of a single reply that came first.
	Before string `json:"before,omitempty"`
}

func (u unit) String() string {
	if u.repeat > 0 {
		return fmt.Sprintf("item %s, repeat %d", u.id, u.repeat+1)
	}
	return "item " + u.id
}

// saved returns the unit's record with the output of each arm, in the
// arms' order. An arm that has none has an empty Key.
func (u unit) saved(store Store, arms []arm) (record, error) {
	records, err := load[record](store, u.key)
	return combine(records, arms), err
}

func combine(records []record, arms []arm) record {
	var all record
	found := map[string]output{}
	for _, r := range records {
		if all.PromptTokens == 0 {
			all = r
		}
		for _, o := range r.Outputs {
			if old, ok := found[o.Key]; !ok || old.Failure != "" {
				found[o.Key] = o
			}
		}
	}
	all.Outputs = make([]output, len(arms))
	for i, a := range arms {
		all.Outputs[i] = found[a.key()]
	}
	return all
}

// has reports whether an arm has its output. A failure may have been the machine's,
// so it counts as none.
func (r record) has(arm int) bool { return r.Outputs[arm].Key != "" && r.Outputs[arm].Failure == "" }

// missing lists the arms that have no output yet.
func (r record) missing(arms []arm) []arm {
	var missing []arm
	seen := map[string]bool{}
	for i, a := range arms {
		if !r.has(i) && !seen[a.key()] {
			missing = append(missing, a)
			seen[a.key()] = true
		}
	}
	return missing
}
