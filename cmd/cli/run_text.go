package cli

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"kvlab/engine/experiment"
)

// resultText is a result for people: a table, then each lane's text.
func resultText(r *experiment.Result, diagnose bool) string {
	var b strings.Builder
	b.WriteString(r.Model)
	if r.Weights != "" {
		fmt.Fprintf(&b, " with %s weights", r.Weights)
	}
	fmt.Fprintf(&b, " on %s: %d prompt tokens, %.2f s", r.Device, r.PromptTokens, r.Stats.Seconds)
	if r.QuestionHidden {
		b.WriteString("; the question was hidden from eviction")
	}
	if r.Stats.PrefixTokens > 0 {
		fmt.Fprintf(&b, "; %d tokens (%s) from the prefix cache", r.Stats.PrefixTokens, formatBytes(r.Stats.PrefixBytes))
	}
	if r.Stats.Waves > 1 {
		fmt.Fprintf(&b, "; %d waves", r.Stats.Waves)
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&b, "\nNote: %s.", oneLine(note))
	}
	ended := slices.DeleteFunc(slices.Clone(r.Lanes), func(l experiment.LaneResult) bool { return l.Stop == "" })
	b.WriteString("\n\n" + laneTable(ended, r.ReplyGiven))
	for _, lane := range ended {
		fmt.Fprintf(&b, "\n%s%s\n", oneLine(lane.Label), laneNotes(lane))
		fmt.Fprintf(&b, "  %s\n", strings.ReplaceAll(lane.Text, "\n", "\n  "))
		if j := lane.Judged; j != nil {
			fmt.Fprintf(&b, "  Score %.3g by %s, which read %.80q\n", j.Score, oneLine(j.Scorer), j.Read)
		}
		for i, turn := range lane.Turns {
			if turn.AnswerStop != "" {
				fmt.Fprintf(&b, "  In place of logged reply %d: %q\n", i+1, turn.Answer)
			}
		}
		if diagnose && lane.Diagnosis != nil {
			b.WriteString(diagnosisText(lane.Diagnosis))
		}
	}
	if a := r.Recurrence; a != nil {
		fmt.Fprintf(&b, "\nRecurrence in the full cache, at a threshold of %.2g:\n"+
			"  %.1f%% of entries draw 90%% of the attention.\n"+
			"  %.1f%% were ever active, and %.1f%% became active again after lying idle.\n"+
			"  The longest gap is %d steps, and 80%% are at most %d: try lazy:window=%d.\n",
			a.Threshold, 100*a.HeavyShare, 100*a.ActiveShare, 100*a.RecurringShare, len(a.Gaps)-1, a.Window, max(a.Window, 1))
		for _, level := range a.Stricter {
			fmt.Fprintf(&b, "  At %.2g, %.1f%% were ever active, and %.1f%% became active again.\n",
				level.Threshold, 100*level.ActiveShare, 100*level.RecurringShare)
		}
	}
	return b.String()
}

// meanLoss is the mean negative log-probability of a lane's tokens, in nats.
func meanLoss(l experiment.LaneResult) (loss float64) {
	for _, logprob := range l.Logprobs {
		loss -= float64(logprob) / float64(len(l.Logprobs))
	}
	return loss
}

// laneTable has the loss of a reply that was given.
func laneTable(lanes []experiment.LaneResult, given bool) string {
	header := []string{"LANE", "BUDGET", "TOKENS", "EVICTED", "PEAK", "FINAL", "SIGNALS"}
	compared := slices.ContainsFunc(lanes, func(l experiment.LaneResult) bool { return l.FirstDivergence != nil })
	shadowed := slices.ContainsFunc(lanes, func(l experiment.LaneResult) bool { return l.Shadow != nil })
	thought := slices.ContainsFunc(lanes, func(l experiment.LaneResult) bool { return l.ThinkingTokens > 0 })
	if thought {
		header = append(header, "THINKING")
	}
	if given {
		header = append(header, "MEAN LOSS")
	}
	if compared {
		header = append(header, "DIVERGES")
	}
	if shadowed {
		header = append(header, "MEAN KL", "TOP-1", "LOST")
	}
	rows := [][]string{header}
	for _, l := range lanes {
		budget, diverges := "all", "never"
		if l.Budget > 0 {
			budget = strconv.Itoa(l.Budget)
		}
		if l.FirstDivergence != nil {
			diverges = fmt.Sprintf("step %d", *l.FirstDivergence)
		}
		row := []string{
			oneLine(l.Label), budget, strconv.Itoa(len(l.Tokens)), strconv.Itoa(l.Evicted),
			formatBytes(l.PeakBytes), formatBytes(l.FinalBytes), formatBytes(l.PeakSignalBytes),
		}
		if thought {
			row = append(row, strconv.Itoa(l.ThinkingTokens))
		}
		if given {
			row = append(row, fmt.Sprintf("%.4f", meanLoss(l)))
		}
		if compared {
			row = append(row, diverges)
		}
		if s := l.Shadow; s != nil {
			row = append(row, fmt.Sprintf("%.4f", s.KL), fmt.Sprintf("%.0f%%", 100*s.Agreement), fmt.Sprintf("%.1f%%", 100*s.Lost))
		}
		rows = append(rows, row)
	}
	return columns(rows)
}

func laneNotes(l experiment.LaneResult) string {
	var notes []string
	for _, note := range []struct {
		holds bool
		text  string
	}{
		{l.Budget > 0 && l.Evicted == 0 && !l.Sparse, "evicted nothing"},
		{l.Sparse, fmt.Sprintf("holds the whole cache, %s on the mean, and reads at most %s a step", formatBytes(l.MeanBytes), formatBytes(l.MeanReadBytes))},
		{l.OverBudget, "over budget: its protected entries do not fit"},
		{l.Hindsight, "reads the future, so cannot be deployed"},
		{l.ThinkingCut, "thinking closed at thinking_budget"},
		{l.Stop == experiment.StopLength, "cut off at max_tokens"},
		{l.Stop == experiment.StopString, "ended at a stop string"},
	} {
		if note.holds {
			notes = append(notes, note.text)
		}
	}
	if l.LoopAt != nil {
		notes = append(notes, fmt.Sprintf("loops from step %d", *l.LoopAt))
	}
	if notes == nil {
		return ""
	}
	return " (" + strings.Join(notes, "; ") + ")"
}

func diagnosisText(d *experiment.Diagnosis) string {
	choices := func(top []experiment.Choice) string {
		var parts []string
		for _, c := range top {
			parts = append(parts, fmt.Sprintf("%q %.0f%%", c.Text, 100*math.Exp(float64(c.Logprob))))
		}
		return strings.Join(parts, ", ")
	}
	var b strings.Builder
	fmt.Fprintf(&b, "\n  At step %d:\n    the full cache: %s\n    this lane:      %s\n", d.Step, choices(d.Full), choices(d.Lane))
	if len(d.Spans) > 0 {
		b.WriteString("  The full cache's attention on what this lane had evicted:\n")
	}
	for _, s := range d.Spans {
		fmt.Fprintf(&b, "    %5.1f%%  [%d, %d)  %q\n", 100*s.Lost, s.Start, s.End, s.Text)
	}
	return b.String()
}
