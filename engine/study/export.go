package study

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/score"
	"kvlab/internal/eval/table"
)

// Export writes a report's files into the folder whose results it came from:
// results.csv, outputs.jsonl, report.json, report.html, certificate.json, and an
// experiment for each regression. They replace those of an earlier report.
func (s *Study) Export(ctx context.Context, f *Folder, r *report.Report) error {
	files := map[string]func(io.Writer) error{
		"results.csv":   func(w io.Writer) error { return s.WriteResults(ctx, w, f, r) },
		"outputs.jsonl": func(w io.Writer) error { return s.writeOutputs(ctx, w, f, r) },
		"report.html":   r.WriteHTML,
		"report.json":   encoded(func() ([]byte, error) { return json.MarshalIndent(r, "", "  ") }),
	}
	if r.Certificate != nil {
		files["certificate.json"] = encoded(func() ([]byte, error) { return json.MarshalIndent(r.Certificate, "", "  ") })
	} else if err := os.Remove(filepath.Join(f.dir, "certificate.json")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := f.clearRegressions(); err != nil {
		return err
	}
	for i, g := range r.Regressions {
		files[regressionFile(i)] = encoded(func() ([]byte, error) { return experiment.Encode(g.Experiment) })
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := f.replace(name, files[name]); err != nil {
			return err
		}
	}
	return nil
}

func regressionFile(i int) string { return fmt.Sprintf("regressions/%d.yaml", i+1) }

// clearRegressions removes only the files that Export numbers.
func (f *Folder) clearRegressions() error {
	for i := 0; ; i++ {
		if err := os.Remove(filepath.Join(f.dir, regressionFile(i))); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func encoded(encode func() ([]byte, error)) func(io.Writer) error {
	return func(w io.Writer) error {
		data, err := encode()
		if err == nil {
			_, err = w.Write(data)
		}
		return err
	}
}

func (s *Study) eachItem(ctx context.Context, store Store, r *report.Report, visit func(scoredItem) error) error {
	arms, _, err := s.resolvedArms(store, r.Engine)
	if err != nil {
		return err
	}
	for it, err := range s.scored(ctx, store, r.Engine, arms) {
		if err == nil {
			err = visit(it)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// WriteResults writes the per-item results behind a report as CSV, which kvlab
// certify reads. It holds no prompt and no output. Repeats are averaged, and the
// noise arm, which is no candidate, is left out.
func (s *Study) WriteResults(ctx context.Context, out io.Writer, store Store, r *report.Report) error {
	w := table.NewWriter(out)
	if err := w.Write("item", "arm", "retention", "score", "split", "task", "label", "question", "budget",
		"prompt_tokens", "tokens", "evicted", "mean_bytes", "peak_bytes", "cut_off", "failed", "kl", "heavy_share", "recurring_share"); err != nil {
		return err
	}
	err := s.eachItem(ctx, store, r, func(it scoredItem) error {
		for i, a := range r.Arms {
			if a.Role == report.RoleNoise || it.failure(0) != "" {
				continue
			}
			mean := func(f func(output) int64) int64 {
				return int64(it.average(func(r record) float64 { return float64(f(r.Outputs[i])) }) + 0.5)
			}
			kl, heavy, recurring := it.measures(i)
			if err := w.Write(it.id, a.Ladder, a.Retention, it.mean(i), it.split, it.source.Name, a.Label, it.question(),
				it.records[0].Outputs[i].Budget, it.records[0].PromptTokens,
				mean(func(o output) int64 { return int64(o.Tokens) }), mean(func(o output) int64 { return int64(o.Evicted) }),
				mean(func(o output) int64 { return o.MeanBytes }), mean(func(o output) int64 { return o.PeakBytes }),
				it.count(i, output.cutOff) > 0, it.failure(i) != "", kl, heavy, recurring); err != nil {
				return err
			}
		}
		return nil
	})
	return errors.Join(err, w.Flush())
}

// measures gives what shadow and recurrence found, or nil where they did not run.
func (it scoredItem) measures(arm int) (kl, heavy, recurring *float64) {
	if it.count(arm, func(o output) bool { return o.Shadow == nil }) == 0 {
		kl = new(it.average(func(r record) float64 { return r.Outputs[arm].Shadow.KL }))
	}
	if arm == 0 && !slices.ContainsFunc(it.records, func(r record) bool { return r.Recurrence == nil }) {
		heavy = new(it.average(func(r record) float64 { return r.Recurrence.Heavy }))
		recurring = new(it.average(func(r record) float64 { return r.Recurrence.Recurring }))
	}
	return kl, heavy, recurring
}

// outputLine is a line of outputs.jsonl: one repeat of one item under one arm.
type outputLine struct {
	Item       string            `json:"item"`
	Repeat     int               `json:"repeat"`
	Arm        string            `json:"arm"`
	Score      float64           `json:"score"`
	Replies    []score.Reply     `json:"replies"`
	References [][]string        `json:"references,omitempty"`
	Failure    string            `json:"failure,omitempty"`
	Tags       map[string]string `json:"tags,omitempty"`
}

func (s *Study) writeOutputs(ctx context.Context, out io.Writer, store Store, r *report.Report) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return s.eachItem(ctx, store, r, func(it scoredItem) error {
		for repeat, rec := range it.records {
			for i, o := range rec.Outputs {
				if err := encoder.Encode(outputLine{it.id, repeat, r.Arms[i].Label, o.Score, o.Replies, it.References, o.Failure, it.Tags}); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
