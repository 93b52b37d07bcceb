package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"kvlab/engine/study/internal/words"
)

// Section is a titled table with notes, ready to show. All of it is plain text.
type Section struct {
	Title   string
	Columns []Column
	Rows    []Row
	Notes   []string
	// Figure says what to draw above the table: "scores", "differences", "loss" or nothing.
	Figure string
	// Task is set where the section gives one task's scores.
	Task *TaskReport
	// Loss is set for the figure "loss".
	Loss []LossBand
}

// Column heads a table's column.
type Column struct {
	Name string
	// Words says that it holds words, which stand at the left, and not numbers.
	Words bool
}

// Row begins with the label of an arm, whose index in Report.Arms is Arm.
type Row struct {
	Arm   int
	Cells []string
}

// columns takes a name that begins with "<" for a column of words.
func columns(names ...string) []Column {
	all := make([]Column, len(names))
	for i, name := range names {
		all[i].Name, all[i].Words = strings.CutPrefix(name, "<")
	}
	return all
}

func (s *Section) row(arm int, cells ...string) { s.Rows = append(s.Rows, Row{arm, cells}) }

func (s *Section) note(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

// Facts are the sentences under the title.
func (r *Report) Facts() []string {
	limits := fmt.Sprintf("Limits: with %s confidence, at most %s of items lose more than %g",
		words.Share(r.Limits.Confidence), words.Share(r.Limits.Risk), r.Limits.Tolerance)
	if r.Limits.FirstTokenSeconds > 0 {
		limits += "; first token within " + words.Duration(r.Limits.FirstTokenSeconds)
	}
	if r.Limits.PeakBytes > 0 {
		limits += "; peak cache within " + words.Bytes(int64(r.Limits.PeakBytes))
	}
	facts := []string{
		fmt.Sprintf("Study %s: %s on %s.", r.ID, r.modelName(), r.Engine.Device),
		fmt.Sprintf("%s (%s), %s each.", words.Plural(r.Items, "item"), r.Splits, words.Plural(r.Repeats, "run")),
	}
	if r.Trials > 0 {
		facts = append(facts, fmt.Sprintf("They are %s: a conversation, or the repeats of an input, count as one.", words.Plural(r.Trials, "trial")))
	}
	facts = append(facts, fmt.Sprintf("%s. An arm must cut %s by %s.", limits, r.ImproveWords, words.Share(r.ImproveBy)))
	if r.MeanLength > 0 {
		facts = append(facts, fmt.Sprintf("Budgets are shares of %.0f tokens, the full cache's mean length on tuning items.", r.MeanLength))
	}
	return facts
}

func (r *Report) modelName() string {
	if r.Weights != "" {
		return r.Model + " with " + r.Weights + " weights"
	}
	return r.Model
}

// observations names what the tests count.
func (r *Report) observations() string {
	if r.Trials > 0 {
		return words.Plural(r.Trials, "trial")
	}
	return words.Plural(r.Items, "item")
}

// String lists the counts in words.
func (c Counts) String() string {
	return fmt.Sprintf("%d tuning, %d calibration, %d test", c.Tuning, c.Calibration, c.Test)
}

// Sections are the report's tables. Regressions, warnings and the verdict follow them.
func (r *Report) Sections() []Section {
	all := []Section{r.scoreSection(), r.differenceSection(), r.comparisonSection(), r.shadowSection()}
	for i := range r.Tasks {
		all = append(all, r.taskSection(&r.Tasks[i]), lossSection(r.Tasks[i]))
	}
	all = append(all, r.replySection(), r.costSection(), r.capacitySection(), r.certificateSection())
	return slices.DeleteFunc(all, func(s Section) bool { return len(s.Rows) == 0 })
}

func (r *Report) intervalHead() string { return words.Share(r.Limits.Confidence) + " interval" }

func (r *Report) scoreSection() Section {
	s := Section{
		Title: capital(r.Measure) + " against cache bytes", Figure: "scores",
		Columns: columns("<Arm", "Score", r.intervalHead(), "Mean cache", "Of full", "Evicted on", "<Frontier"),
	}
	for i, a := range r.Arms {
		s.row(i, a.Label, words.Percent(a.Score.Mean), a.Score.interval(), words.Bytes(a.MeanBytes), words.Percent(a.MeanRatio),
			fmt.Sprintf("%d/%d", a.Evicted, r.Items), yes(a.Frontier))
	}
	s.note("Bytes are allocated pages and signals, set against the full cache on the same item. " +
		"No arm beats one on the frontier in both score and bytes.")
	return s
}

func (r *Report) differenceHead(first ...string) []Column {
	return columns(append(first, "Points", r.intervalHead(), "Worse", "Better", "p", "Corrected p", "<Reading")...)
}

func (r *Report) differenceCells(d Difference, first ...string) []string {
	reading := "no clear difference"
	if d.Corrected <= 1-r.Limits.Confidence {
		reading = map[bool]string{true: "better", false: "worse"}[d.Mean.Mean > 0]
	}
	return append(first, words.Points(d.Mean.Mean), words.Points(d.Low)+" to "+words.Points(d.High),
		strconv.Itoa(d.Worse), strconv.Itoa(d.Better), words.PValue(d.P), words.PValue(d.Corrected), reading)
}

func (r *Report) differenceSection() Section {
	s := Section{Title: "Paired differences from the full cache", Figure: "differences", Columns: r.differenceHead("<Arm")}
	var tests []string
	for i, a := range r.Arms[1:] {
		s.row(i+1, r.differenceCells(*a.Difference, a.Label)...)
		tests = append(tests, a.Difference.Test)
	}
	slices.Sort(tests)
	s.note("Two-sided %s tests on %s, corrected for the number of arms by Holm's method. The intervals are not corrected.",
		strings.Join(slices.Compact(tests), " and "), r.observations())
	return s
}

func (r *Report) comparisonSection() Section {
	s := Section{Title: "Arms against each other", Columns: r.differenceHead("<Arm", "<Against")}
	for _, c := range r.Comparisons {
		s.row(r.index(c.Arm), r.differenceCells(c.Difference, c.Arm, c.Against)...)
	}
	s.note("Paired tests, corrected for the rows of this table.")
	return s
}

func (r *Report) shadowSection() Section {
	s := Section{Title: "On the full cache's text", Columns: columns("<Arm", "KL (nats)", "Top-1 agreement", "Lost attention")}
	for i, a := range r.Arms {
		if a.Shadow != nil && a.Role == RoleCandidate {
			s.row(i, a.Label, fmt.Sprintf("%.4f", a.Shadow.KL), words.Percent(a.Shadow.Agreement), words.Percent(a.Shadow.Lost))
		}
	}
	return s
}

// Question says whether eviction could see the question, which decides much for policies like snapkv.
func (t TaskReport) Question() string {
	switch t.QuestionHidden {
	case 0:
		return "seen before eviction"
	case t.Items:
		return "hidden from eviction"
	}
	return fmt.Sprintf("hidden from eviction on %d items", t.QuestionHidden)
}

func (r *Report) taskSection(t *TaskReport) Section {
	s := Section{
		Title: "Task: " + t.Name, Task: t,
		Columns: columns("<Arm", "Score", r.intervalHead(), "Points", "Corrected p", "Harmed"),
	}
	for i, a := range t.Arms {
		cells := []string{a.Label, words.Percent(a.Score.Mean), a.Score.interval()}
		if a.Difference == nil {
			s.row(i, append(cells, "", "", "")...)
		} else {
			s.row(i, append(cells, words.Points(a.Difference.Mean.Mean), words.PValue(a.Difference.Corrected), strconv.Itoa(a.Harmed))...)
		}
	}
	about := fmt.Sprintf("%s, %s by the scorer %s.", words.Plural(t.Items, "item"), t.Measure, t.Scorer)
	if t.Loss == nil || t.QuestionHidden > 0 {
		about += " The question was " + t.Question() + "."
	}
	s.note("%s", about)
	if c := t.Recurrence; c != nil {
		s.note("In the full cache %s of entries (%s) draw 90%% of the attention, and %s (%s) come back after lying idle. "+
			"That suggests a window of %.0f for lazy.", words.Percent(c.HeavyShare.Mean), c.HeavyShare.interval(),
			words.Percent(c.RecurringShare.Mean), c.RecurringShare.interval(), c.Window)
	}
	return s
}

// heatGrid lays a task's cells out by length and depth. A band with no item is nil.
func (t TaskReport) heatGrid() (lengths []int, grid [][DepthBands]*HeatCell) {
	for i, cell := range t.Heat {
		if i == 0 || cell.Length != t.Heat[i-1].Length {
			lengths, grid = append(lengths, cell.Length), append(grid, [DepthBands]*HeatCell{})
		}
		grid[len(grid)-1][int(cell.Depth*DepthBands+0.5)] = &t.Heat[i]
	}
	return lengths, grid
}

func depthLabel(band int) string {
	return fmt.Sprintf("%d–%d%%", band*100/DepthBands, (band+1)*100/DepthBands)
}

func (r *Report) replySection() Section {
	s := Section{Title: "Replies", Columns: columns("<Arm", "Tokens", "Of full", "Cut off", "Loops", "Thinking")}
	if r.Measure == "likelihood" {
		return s
	}
	if !slices.ContainsFunc(r.Arms, func(a Arm) bool { return a.MeanThinking > 0 }) {
		s.Columns = s.Columns[:len(s.Columns)-1]
	}
	for i, a := range r.Arms {
		cutOff, loops := words.Percent(a.CutOffShare), words.Percent(a.LoopShare)
		if r.DataDigest == "" { // a stored report of the first kind has only the count of items cut off
			cutOff, loops = words.Percent(float64(a.CutOff)/float64(r.Items)), ""
		}
		cells := []string{
			a.Label, fmt.Sprintf("%.1f", a.MeanTokens), words.Percent(a.MeanTokens / max(1, r.Arms[0].MeanTokens)),
			cutOff, loops, fmt.Sprintf("%.1f", a.MeanThinking),
		}
		s.row(i, cells[:len(s.Columns)]...)
	}
	s.note("Mean lengths, and the shares of replies that met max_tokens or fell into a loop. " +
		"An arm that makes replies longer spends some of what it saves.")
	return s
}

func (r *Report) costSection() Section {
	s := Section{
		Title:   "Peak memory and first token",
		Columns: columns("<Arm", "Entries", "Peak cache", "Of full", "First token", "p95", "<Evicts by head"),
	}
	for i, a := range r.Arms {
		entries, median, p95 := "all", "", ""
		if a.Budget > 0 && !a.Sparse {
			entries = fmt.Sprintf("%.0f", a.Budget)
		}
		if a.Latency != nil {
			median, p95 = words.Duration(a.Latency.MedianSeconds), words.Duration(a.Latency.P95Seconds)
		}
		s.row(i, a.Label, entries, words.Bytes(a.PeakBytes), words.Percent(a.PeakRatio), median, p95, yes(a.PerHead))
	}
	s.note("The peak includes the prefill. Paged servers cannot evict by head; share: model and block: 16 show what they could do.")
	if l := r.Arms[0].Latency; l != nil {
		s.note("First tokens are the median and p95 of %s, each arm running alone with no prefix cache. "+
			"The times are kvlab's own, and another server's will differ.", words.Plural(l.Requests, "request"))
	}
	return s
}

func (r *Report) capacitySection() Section {
	s := Section{Title: "Capacity", Columns: columns(
		"<Arm", "Completed", "Too large", "At once", "At most", "First token", "p95", "Peak cache", "Requests/s",
	)}
	if r.Capacity == nil {
		return s
	}
	if r.Price > 0 {
		s.Columns = append(s.Columns, Column{Name: "Cost of 1,000"})
	}
	for i, a := range r.Arms {
		if c := a.Replay; c != nil {
			cells := []string{
				a.Label, fmt.Sprintf("%d/%d", c.Completed, c.Requests), strconv.Itoa(c.Refused), fmt.Sprintf("%.1f", c.MeanConcurrency),
				strconv.Itoa(c.PeakConcurrency), words.Duration(c.FirstToken.MedianSeconds), words.Duration(c.FirstToken.P95Seconds),
				words.Bytes(c.PeakBytes), fmt.Sprintf("%.2f", c.PerSecond), fmt.Sprintf("%.3g", c.CostPer1000),
			}
			if c.Completed == 0 {
				cells[5], cells[6], cells[9] = "", "", ""
			}
			s.row(i, cells[:len(s.Columns)]...)
		}
	}
	pool, arrival := "all the device's memory", "all at once"
	if r.Capacity.Pool > 0 {
		pool = "a pool of " + words.Bytes(int64(r.Capacity.Pool))
	}
	if r.Capacity.Rate > 0 {
		arrival = fmt.Sprintf("at %g a second", r.Capacity.Rate)
	}
	s.note("Requests arrive %s, with %s and up to %s of prefix cache. Each arm ran alone, and first tokens include the wait "+
		"for memory. These figures are kvlab's own, and another server's will differ.", arrival, pool, words.Bytes(int64(r.Capacity.Prefix)))
	if r.Price > 0 {
		s.note("The cost is at %g for a device hour.", r.Price)
	}
	return s
}

func (r *Report) index(label string) int {
	return max(0, slices.IndexFunc(r.Arms, func(a Arm) bool { return a.Label == label }))
}

func (m Mean) interval() string { return fmt.Sprintf("%.1f to %.1f", 100*m.Low, 100*m.High) }

func yes(b bool) string {
	if b {
		return "yes"
	}
	return ""
}

// capital is for kvlab's own words, which begin with an ASCII letter.
func capital(text string) string {
	text = cmp.Or(text, " ")
	return strings.ToUpper(text[:1]) + text[1:]
}
