package tune

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"go.yaml.in/yaml/v3"

	"kvlab/engine/experiment"
)

// Result is what a search found.
type Result struct {
	// Version is that of this format.
	Version int    `json:"version"`
	Model   string `json:"model"`
	Method  string `json:"method"`
	// Policy is the winner, with its budget. It is the start if nothing beat that.
	Policy experiment.Policy `json:"policy"`
	// Start, Best and Others, the policies without a range, are measured on the
	// held-out items, which took no part in the choice.
	Start  Outcome   `json:"start"`
	Best   Outcome   `json:"best"`
	Others []Outcome `json:"others,omitempty"`
	// Candidates has all that were tried, best first, each on the items that it lasted for.
	Candidates []Outcome `json:"candidates"`
	Notes      []string  `json:"notes,omitempty"`
}

// Outcome is what one policy did on some items.
type Outcome struct {
	Label  string            `json:"label"`
	Policy experiment.Policy `json:"policy"`
	Items  int               `json:"items"`
	// KL is the mean of KL(full ‖ policy) for each token, in nats.
	KL float64 `json:"kl"`
	// Bytes is the mean of its pages and signals while it decodes.
	Bytes int64 `json:"bytes"`
	// Wins counts the items on which its KL is below the start's.
	Wins int `json:"wins"`
	// Dropped says why it failed or could not win.
	Dropped string `json:"dropped,omitempty"`
}

func (c *candidate) outcome(start *candidate) Outcome {
	o := Outcome{Label: c.label, Policy: c.written, Dropped: c.dropped}
	if slices.ContainsFunc(c.results, func(m measurement) bool { return m.Failure != "" }) {
		return o
	}
	kl, bytes := c.totals(len(c.results))
	o.Items, o.KL, o.Bytes = len(c.results), kl, int64(bytes)
	for i, m := range c.results {
		if m.KL < start.results[i].KL {
			o.Wins++
		}
	}
	return o
}

// conclude judges the start, the winner and the other policies on the held-out items.
func (t *tuner) conclude(ctx context.Context, best *candidate, others []*candidate) (*Result, error) {
	if err := t.equalize(ctx, others); err != nil {
		return nil, err
	}
	var judged []*candidate
	for _, c := range append([]*candidate{t.start, best}, others...) {
		judged = append(judged, &candidate{label: c.label, written: c.written, lane: c.lane})
	}
	measured, err := t.measure(ctx, "held out", t.heldOut, lanesOf(judged))
	if err != nil {
		return nil, err
	}
	for _, row := range measured {
		for i, c := range judged {
			c.record(row[i])
		}
	}
	r := &Result{Version: 1, Model: t.model.Name(), Method: t.spec.Search.Method, Policy: best.written}
	r.Start, r.Best = judged[0].outcome(judged[0]), judged[1].outcome(judged[0])
	for _, c := range judged[2:] {
		r.Others = append(r.Others, c.outcome(judged[0]))
	}
	r.Candidates = t.ranking()
	r.Notes = slices.Concat(t.study.Notes(), t.templateNotes, t.notes(r, best))
	for _, c := range others {
		if c.dropped != "" {
			r.Notes = append(r.Notes, fmt.Sprintf("%s runs at its own budget, not at equal bytes: %s", c.label, c.dropped))
		}
	}
	return r, nil
}

// ranking puts first the candidates that lasted longest.
func (t *tuner) ranking() (ranked []Outcome) {
	for _, c := range t.pool {
		ranked = append(ranked, c.outcome(t.start))
	}
	slices.SortStableFunc(ranked, func(a, b Outcome) int {
		return cmp.Or(cmp.Compare(min(len(a.Dropped), 1), min(len(b.Dropped), 1)), cmp.Compare(b.Items, a.Items), cmp.Compare(a.KL, b.KL))
	})
	return ranked
}

func (t *tuner) notes(r *Result, best *candidate) (notes []string) {
	say := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	running := stillIn(t.pool)
	differs := func(c *candidate) bool {
		return !slices.EqualFunc(c.results, t.start.results[:len(c.results)], func(a, b measurement) bool { return a.KL == b.KL })
	}
	switch startKL, _ := t.start.totals(len(t.items)); {
	case startKL == 0:
		say("The start loses nothing on these items, so nothing can beat it. Lower the budget, or take longer items or replies.")
	case len(running) > 1 && !slices.ContainsFunc(running, differs):
		say("All candidates give the same KL, so these settings have no effect here.")
	case best == t.start:
		say("No candidate beat the start.")
	case r.Best.Dropped != "" || r.Start.Dropped != "":
		say("A held-out item failed, so the gain is not confirmed: %s", cmp.Or(r.Best.Dropped, r.Start.Dropped))
	case r.Best.KL >= r.Start.KL:
		say("The winner is no better than the start on the held-out items, so its lead may be chance. Use more items.")
	}
	if ends := t.spec.space.atEnds(best.values); len(ends) > 0 && best != t.start {
		say("The winner lies at an end of the range of %s. A wider range may do better.", strings.Join(ends, " and "))
	}
	if own := budgetOf(best.written); own != budgetOf(t.start.written) {
		say("The winner's budget is %s, at which it takes the bytes that the start takes at %s.", own, budgetOf(t.start.written))
	}
	if dropped := len(t.pool) - len(running); dropped > 0 {
		last := r.Candidates[len(r.Candidates)-1]
		say("%d of %d candidates could not compete, such as %s: %s", dropped, len(t.pool), last.Label, last.Dropped)
	}
	return notes
}

// WriteText writes the leading candidates, the held-out comparison, and last the policy to paste.
func (r *Result) WriteText(w io.Writer) error {
	const shown = 8
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(name string, o Outcome) {
		name = strings.Join(strings.Fields(name), " ")
		if o.Items == 0 {
			fmt.Fprintf(table, "%s\tfailed: %s\n", name, o.Dropped)
			return
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%.4g\t%.1f\t%d\n", name, budgetOf(o.Policy), o.Items, o.KL, float64(o.Bytes)/1024, o.Wins)
	}
	const columns = "\tbudget\titems\tKL\tKiB\tbeats the start on\n"
	fmt.Fprintf(table, "Best of %d candidates (%s)%s", len(r.Candidates), r.Method, columns)
	for _, o := range r.Candidates[:min(shown, len(r.Candidates))] {
		if o.Dropped == "" {
			row(o.Label, o)
		}
	}
	fmt.Fprint(table, "\nOn held-out items"+columns)
	row("start: "+r.Start.Label, r.Start)
	row("tuned: "+r.Best.Label, r.Best)
	for _, o := range r.Others {
		row(o.Label, o)
	}
	_ = table.Flush() // into memory
	for _, note := range r.Notes {
		fmt.Fprintf(&text, "\n%s\n", note)
	}
	fmt.Fprintf(&text, "\nKL is not accuracy: confirm the policy with a study.\n\npolicies:\n  - %s\n", inline(r.Policy))
	_, err := io.WriteString(w, text.String())
	return err
}

// inline writes a value as one line of YAML, with keys in the order of its JSON.
func inline(value any) string {
	var node yaml.Node
	data, _ := json.Marshal(value) // it was decoded from JSON
	if yaml.Unmarshal(data, &node) != nil {
		return string(data)
	}
	unquote(&node)
	text, err := yaml.Marshal(&node)
	if err != nil {
		return string(data)
	}
	return strings.TrimSpace(string(text))
}

// unquote leaves it to the encoder to quote only the text that needs it.
func unquote(n *yaml.Node) {
	if n.Kind == yaml.ScalarNode && !strings.Contains(n.Value, "\n") {
		n.Style = 0
	}
	for _, child := range n.Content {
		unquote(child)
	}
}
