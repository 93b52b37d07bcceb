package study

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/engine/study/internal/words"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/advice"
)

// metric is something that an arm must improve.
type metric struct {
	name, words string
	// ratio is the arm's cost over the full cache's, and false if it was not measured.
	ratio func(a, full report.Arm) (float64, bool)
	// timed and replayed say what the study has to measure for it.
	timed, replayed bool
}

var metrics = []metric{
	{name: "mean_bytes", words: "mean cache bytes", ratio: func(a, _ report.Arm) (float64, bool) { return a.MeanRatio, true }},
	{name: "peak_bytes", words: "peak cache bytes", ratio: func(a, _ report.Arm) (float64, bool) { return a.PeakRatio, true }},
	{name: "first_token", words: "the median time to the first token", timed: true, ratio: func(a, full report.Arm) (float64, bool) {
		if a.Latency == nil || full.Latency == nil {
			return 0, false
		}
		return a.Latency.MedianSeconds / full.Latency.MedianSeconds, true
	}},
	{name: "throughput", words: "the time a completed request takes", replayed: true, ratio: func(a, full report.Arm) (float64, bool) {
		// An arm that leaves out the largest requests would only seem fast.
		if a.Replay == nil || full.Replay == nil || a.Replay.Completed < max(1, full.Replay.Completed) {
			return 0, false
		}
		return full.Replay.PerSecond / a.Replay.PerSecond, true
	}},
}

// findMetric returns a metric with no name for a name that it does not know.
func findMetric(name string) metric {
	if i := slices.IndexFunc(metrics, func(m metric) bool { return m.name == name }); i >= 0 {
		return metrics[i]
	}
	return metric{}
}

func choice(a report.Arm) certify.Choice {
	return certify.Choice{Arm: a.Ladder, Retention: a.Retention}
}

func chosen(r *report.Report, c certify.Choice) *report.Arm {
	return &r.Arms[max(0, slices.IndexFunc(r.Arms, func(a report.Arm) bool { return a.Role == report.RoleCandidate && choice(a) == c }))]
}

// decide reads the study's own per-item results as kvlab certify does, and enters the
// outcome and the certificate in the report.
func (s *Study) decide(ctx context.Context, store Store, r *report.Report) error {
	switch {
	case r.Splits.Calibration == 0:
		r.Verdict = keep("no calibration item ran, so nothing can be certified")
		return nil
	case !slices.ContainsFunc(r.Arms, func(a report.Arm) bool { return a.Role == report.RoleCandidate }):
		return s.decideWithoutArms(r)
	}
	scores, err := s.readBack(ctx, store, r)
	if err != nil {
		return err
	}
	result, err := scores.Calibrate(s.limits)
	if err != nil {
		return err
	}
	enterCalibration(r, scores, result)
	r.Verdict = verdict(r, result)
	certificate, err := scores.Certificate(result, "", experiment.Policy{})
	if err != nil {
		return err
	}
	if d := certificate.Disagreement; d != nil {
		r.Calibration.Disagreement = &report.Disagreement{Trials: d.Items, Disagreed: d.Disagreed, UpperLimit: d.UpperLimit}
	}
	if r.Verdict.Ship {
		a := chosen(r, result.Certified)
		r.Next = advice.Next(a.Policy, int(math.Round(a.Budget)), certificateFile, certificate.Disagreement != nil)
	}
	r.Certificate, err = json.Marshal(certificate)
	return err
}

func (s *Study) decideWithoutArms(r *report.Report) error {
	result, err := certify.Calibrate(r.Splits.Calibration, nil, s.limits)
	if err != nil {
		return err
	}
	result.Reason = "the study has no other arm"
	enterCalibration(r, nil, result)
	r.Verdict = verdict(r, result)
	certificate := certify.NewCertificate(result, r.Model, fullCache, r.DataDigest)
	certificate.ModelDigest, certificate.Study = r.Engine.Weights, r.ID
	r.Certificate, err = json.Marshal(certificate)
	return err
}

// readBack streams the per-item results into package certify.
func (s *Study) readBack(ctx context.Context, store Store, r *report.Report) (*certify.Scores, error) {
	in, out := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := s.WriteResults(ctx, out, store, r)
		out.CloseWithError(err)
		written <- err
	}()
	scores, err := certify.ReadScores(in)
	_ = in.Close() // it ends a writer that the reader gave up on, and cannot fail
	if failure := <-written; failure != nil && !errors.Is(failure, io.ErrClosedPipe) {
		return nil, failure
	}
	return scores, err
}

func enterCalibration(r *report.Report, scores *certify.Scores, result *certify.Result) {
	evidence := &report.Evidence{Trials: result.Items, DecidedEarly: result.SetAside.DecidedEarly, NothingToAgree: result.SetAside.NothingToAgree}
	lowest := &r.Arms[0]
	for _, c := range result.Candidates {
		a := chosen(r, c.Choice)
		a.Rung = &report.Rung{Harms: c.Harms, RiskBound: c.RiskBound, P: c.PValue, Passed: c.Passed, Outcome: string(c.Verdict), BrokeDown: c.BrokeDown}
		a.Objection = c.Objection
		if !c.Passed {
			a.Objection = a.Rung.Outcome
		} else if lowest.Role == report.RoleBaseline || a.Retention < lowest.Retention {
			lowest = a
		}
		if test := scores.Test(c.Choice, result.Limits); test != nil {
			a.TestHarms, evidence.TestTrials = test.Harms, test.Items
		}
	}
	r.Calibration = &report.Calibration{
		Ladders: result.Ladders, MaxHarms: result.MaxHarms, LeastItems: result.LeastItems, Evidence: evidence,
		Certified: lowest.Label, Uncertified: chosen(r, result.Uncertified).Label,
	}
}

func verdict(r *report.Report, result *certify.Result) report.Verdict {
	v := keep(result.Reason)
	if best := chosen(r, result.Certified); best.Role == report.RoleCandidate {
		m, unit := findMetric(r.Improve), "requests"
		ratio, _ := m.ratio(*best, r.Arms[0])
		if result.Requests > 0 {
			unit = "conversations"
		}
		v = report.Verdict{Ship: true, Arm: best.Label, Text: fmt.Sprintf(
			"ship %s. With %s confidence it harms the %s of at most %s of %s like these, and it cuts %s by %s.",
			best.Label, words.Share(r.Limits.Confidence), r.Measure, words.Share(r.Limits.Risk), unit, m.words, words.Percent(1-ratio))}
		if result.SetAside.Total() > 0 {
			v.Text += fmt.Sprintf(" That leaves out %s.", result.SetAside)
		}
	}
	if r.Exploratory {
		v.Text += " This is exploratory: confirm it on new items."
	}
	return v
}

func keep(reason string) report.Verdict {
	return report.Verdict{Arm: certify.Baseline, Text: "keep the full cache: " + reason + "."}
}

// missedLimit says why an arm cannot be shipped however safe it is, and is empty if it can.
func missedLimit(r *report.Report, a report.Arm) string {
	m := findMetric(r.Improve)
	ratio, measured := m.ratio(a, r.Arms[0])
	switch limit := r.Limits; {
	case a.Hindsight:
		return "it reads the future"
	case limit.PeakBytes > 0 && a.PeakBytes > int64(limit.PeakBytes):
		return fmt.Sprintf("its peak of %s is over the limit", words.Bytes(a.PeakBytes))
	case !measured && m.replayed && a.Replay != nil:
		return fmt.Sprintf("it completed only %d of %s", a.Replay.Completed, words.Plural(a.Replay.Requests, "request"))
	case !measured || limit.FirstTokenSeconds > 0 && a.Latency == nil:
		return "its timings are missing"
	case limit.FirstTokenSeconds > 0 && a.Latency.P95Seconds > limit.FirstTokenSeconds:
		return fmt.Sprintf("its first token, at %s, is over the limit", words.Duration(a.Latency.P95Seconds))
	case !(ratio < 1 && 1-ratio >= r.ImproveBy):
		return fmt.Sprintf("it does not cut %s by %s", m.words, words.Share(r.ImproveBy))
	}
	return ""
}
