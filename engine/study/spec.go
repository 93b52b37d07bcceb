package study

import (
	"cmp"
	"slices"
	"strings"

	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/task"
	"kvlab/engine/policy"
	"kvlab/engine/study/internal/words"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/results"
)

// Limits of a Spec.
const (
	maxTasks    = 256
	maxRepeats  = 1000
	maxRequests = 10_000
)

// Words of a Spec.
const (
	budgetOfItem       = "item"
	budgetOfMeanLength = "mean_length"
	noiseSeed          = "seed"
	noiseQ8            = "q8"
	noiseNone          = "none"
	splitTuning        = results.Tuning
	splitCalibration   = results.Calibration
	splitTest          = results.Test
)

// Task describes items to generate, or to read from a file.
type Task = task.Spec

// Spec describes a study. Parse fills in its defaults.
type Spec struct {
	Name string `json:"name,omitempty"`
	// Model is a hub id or a folder. Empty means experiment.DefaultModel.
	Model string `json:"model,omitempty"`
	// Weights is "q8" for 8-bit weights. The model that Run is given must have them.
	Weights string `json:"weights,omitempty"`
	Tasks   []Task `json:"tasks"`

	// Each policy runs at each of Budgets, unless it has a budget or budgets of its own.
	// The full cache always runs.
	Policies []experiment.Policy `json:"policies,omitempty"`
	Budgets  []experiment.Budget `json:"budgets,omitempty"`
	// BudgetOf says what a share is of: each "item", as in an experiment, or the full
	// cache's "mean_length" on tuning items.
	BudgetOf string `json:"budget_of,omitempty"`
	// Noise adds the full cache with another "seed" or a "q8" cache, or "none". Left
	// empty, it adds one of the two if a task is scored by agreement.
	Noise string `json:"noise,omitempty"`
	// Compare lists pairs of arms, or of policies at equal budgets, to test against each other.
	Compare [][]string `json:"compare,omitempty"`

	// Repeats is how often each item runs, each time with another seed.
	Repeats int   `json:"repeats"`
	Seed    int64 `json:"seed,omitempty"`
	// These go to each item's experiment. A task's own max_tokens, stop and text to feed go before the study's.
	MaxTokens      int            `json:"max_tokens,omitempty"`
	IgnoreEOS      bool           `json:"ignore_eos,omitempty"`
	Temperature    float64        `json:"temperature,omitempty"`
	TopP           float64        `json:"top_p,omitempty"`
	TopK           int            `json:"top_k,omitempty"`
	Cache          string         `json:"cache,omitempty"`
	Template       map[string]any `json:"template,omitempty"`
	Shadow         bool           `json:"shadow,omitempty"`
	Recurrence     bool           `json:"recurrence,omitempty"`
	Stop           []string       `json:"stop,omitempty"`
	ThinkingBudget *int           `json:"thinking_budget,omitempty"`
	Date           string         `json:"date,omitempty"`
	// Reply is fed to every arm after each item, which is then scored by its loss on that text.
	Reply string `json:"reply,omitempty"`
	// Replies names an earlier study's outputs.jsonl. Each item is fed the full cache's reply in it, as it would be Reply.
	Replies string `json:"replies,omitempty"`

	Split *Split `json:"split"`
	// Only names the splits to run. None means all.
	Only   []string      `json:"only,omitempty"`
	Limits report.Limits `json:"limits"`
	// Improve is what an arm must cut by the share ImproveBy: "mean_bytes",
	// "peak_bytes", "first_token", or for "throughput" the time a request takes.
	Improve   string  `json:"improve"`
	ImproveBy float64 `json:"improve_by"`
	// TrueRisk is the risk for which an Estimate says how many items are needed.
	TrueRisk float64 `json:"true_risk"`
	// LatencyItems is how many items each arm runs alone, to time its first token.
	LatencyItems int              `json:"latency_items"`
	Capacity     *report.Capacity `json:"capacity,omitempty"`
	// Price is that of a device hour, in any currency.
	Price float64 `json:"price,omitempty"`
}

// Split weighs the three sets into which items fall by a hash of their ids.
type Split struct {
	Tuning      float64 `json:"tuning"`
	Calibration float64 `json:"calibration"`
	Test        float64 `json:"test"`
}

// runs reports whether the study runs a split.
func (s Spec) runs(split string) bool { return len(s.Only) == 0 || slices.Contains(s.Only, split) }

func (s Spec) quality() certify.Limits {
	l := s.Limits
	return certify.Limits{Risk: l.Risk, Confidence: l.Confidence, Tolerance: l.Tolerance}
}

// Parse reads a study in YAML or JSON, fills in its defaults and validates it.
func Parse(data []byte) (Spec, error) {
	const absent = -1 << 31
	l := certify.DefaultLimits()
	s := Spec{
		Repeats: 1, Limits: report.Limits{Risk: l.Risk, Confidence: l.Confidence, Tolerance: l.Tolerance},
		Improve: metrics[0].name, ImproveBy: absent, TrueRisk: absent, LatencyItems: absent,
	}
	if err := experiment.Decode(data, &s); err != nil {
		return Spec{}, err
	}
	for _, word := range []*string{&s.BudgetOf, &s.Noise, &s.Improve, &s.Cache, &s.Weights} {
		*word = strings.ToLower(strings.TrimSpace(*word))
	}
	for i, split := range s.Only {
		s.Only[i] = strings.ToLower(strings.TrimSpace(split))
	}
	s.Split = cmp.Or(s.Split, &Split{Tuning: 0.1, Calibration: 0.7, Test: 0.2})
	m := findMetric(s.Improve)
	if s.ImproveBy == absent {
		s.ImproveBy = 0.05
		if m.timed || m.replayed {
			s.ImproveBy = 0.1 // times are noisier than bytes
		}
	}
	if s.LatencyItems == absent {
		s.LatencyItems = 3
		if m.timed || s.Limits.FirstTokenSeconds > 0 {
			s.LatencyItems = 20 // the fewest that have a p95
		}
	}
	if s.TrueRisk == absent {
		s.TrueRisk = s.Limits.Risk / 5
	}
	if s.Capacity == nil && (m.replayed || s.Price > 0) {
		s.Capacity = &report.Capacity{}
	}
	if c := s.Capacity; c != nil {
		c.Requests, c.Prefix = cmp.Or(c.Requests, 16), cmp.Or(c.Prefix, c.Pool/4, 256<<20)
	}
	return s, s.Validate()
}

// Validate checks all that needs neither a file nor the model.
func (s Spec) Validate() error {
	if err := cmp.Or(s.validateTasks(), s.validateWords(), s.quality().Check(), s.validateNumbers()); err != nil {
		return err
	}
	// A certificate's policy is known only once its file is read.
	if slices.ContainsFunc(s.Policies, func(p experiment.Policy) bool { return p.Options["certificate"] != nil }) {
		return nil
	}
	_, _, err := s.armsAndPairs(s.Noise)
	return err
}

func (s Spec) validateTasks() error {
	if len(s.Tasks) == 0 || len(s.Tasks) > maxTasks {
		return experiment.Invalidf("the study has %d tasks; give 1 to %d, as in tasks: [needle, my-items.jsonl]", len(s.Tasks), maxTasks)
	}
	for i, t := range s.Tasks {
		if err := t.Check(); err != nil {
			return err
		}
		if t.Name != "" && slices.ContainsFunc(s.Tasks[:i], func(other Task) bool { return other.Name == t.Name }) {
			return experiment.Invalidf("two tasks are named %.60q; give each its own name", t.Name)
		}
	}
	return nil
}

func (s Spec) validateWords() error {
	oneOf := func(key, word string, known ...string) error {
		if word == "" || slices.Contains(known, word) {
			return nil
		}
		return experiment.Unknown(key, word, known)
	}
	var names []string
	for _, m := range metrics {
		names = append(names, m.name)
	}
	err := cmp.Or(oneOf("budget_of", s.BudgetOf, budgetOfItem, budgetOfMeanLength),
		oneOf("noise", s.Noise, noiseSeed, noiseQ8, noiseNone), oneOf("metric to improve", cmp.Or(s.Improve, " "), names...))
	for _, split := range s.Only {
		err = cmp.Or(err, oneOf("split", split, splitTuning, splitCalibration, splitTest))
	}
	if s.Reply != "" && s.Replies != "" {
		return experiment.Invalidf("reply and replies both give the text to feed; remove one of them")
	}
	if s.Noise == noiseSeed && s.Temperature == 0 {
		return experiment.Invalidf("noise is seed, but at temperature 0 every seed gives the same reply; use noise: q8")
	}
	return err
}

func (s Spec) validateNumbers() error {
	split, c := cmp.Or(s.Split, &Split{}), cmp.Or(s.Capacity, &report.Capacity{Requests: 1})
	switch {
	case s.Repeats < 1 || s.Repeats > maxRepeats:
		return experiment.Invalidf("repeats is %d; give 1 to %d", s.Repeats, maxRepeats)
	case min(split.Tuning, split.Calibration, split.Test) < 0 || max(split.Tuning, split.Calibration, split.Test) == 0:
		return experiment.Invalidf("split has a negative share, or none; give shares such as {tuning: 0.1, calibration: 0.7, test: 0.2}")
	case !(s.ImproveBy >= 0 && s.ImproveBy < 1):
		return experiment.Invalidf("improve_by is %g; give a share from 0 to below 1, such as 0.2", s.ImproveBy)
	case !(s.TrueRisk >= 0 && s.TrueRisk < s.Limits.Risk):
		return experiment.Invalidf("true_risk is %g; give a share from 0 to below the limit of %g", s.TrueRisk, s.Limits.Risk)
	case s.Limits.FirstTokenSeconds < 0 || s.Price < 0 || c.Rate != 0 && c.Rate < 0.001:
		return experiment.Invalidf("first_token_seconds, price or the capacity's rate is too low; give a positive number (a rate from 0.001), or leave it out")
	case s.LatencyItems < 0 || s.LatencyItems > maxRequests:
		return experiment.Invalidf("latency_items is %d; give 0 to %d", s.LatencyItems, maxRequests)
	case s.LatencyItems == 0 && (s.Limits.FirstTokenSeconds > 0 || findMetric(s.Improve).timed):
		return experiment.Invalidf("latency_items is 0, but the verdict depends on the first token; give 1 or more")
	case c.Requests < 1 || c.Requests > maxRequests:
		return experiment.Invalidf("capacity has %d requests; give 1 to %d", c.Requests, maxRequests)
	case c.Pool > 0 && c.Prefix > c.Pool:
		return experiment.Invalidf("the capacity's prefix of %s is larger than its pool of %s; lower it", words.Bytes(int64(c.Prefix)), words.Bytes(int64(c.Pool)))
	}
	return nil
}

// Files lists the files that the study reads, as it names them.
func (s Spec) Files() []string {
	files := s.taskFiles()
	if s.Replies != "" {
		files = append(files, s.Replies)
	}
	for _, p := range s.Policies {
		if path, ok := p.Options["certificate"].(string); ok {
			files = append(files, path)
		}
		files = append(files, policy.Unread(p)...)
	}
	return files
}

func (s Spec) taskFiles() []string {
	var files []string
	for _, t := range s.Tasks {
		if t.File != "" {
			files = append(files, t.File)
		}
	}
	return files
}
