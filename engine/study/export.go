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
)

const certificateFile = "certificate.json"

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
		files[certificateFile] = encoded(func() ([]byte, error) { return json.MarshalIndent(r.Certificate, "", "  ") })
	} else if err := os.Remove(filepath.Join(f.dir, certificateFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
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

// outputLine is a line of outputs.jsonl: one repeat of one item under one arm.
type outputLine struct {
	Item       string            `json:"item"`
	Repeat     int               `json:"repeat"`
	Arm        string            `json:"arm"`
	Score      float64           `json:"score"`
	Replies    []score.Reply     `json:"replies"`
	References [][]string        `json:"references,omitempty"`
	Loops      bool              `json:"loops,omitempty"`
	Failure    string            `json:"failure,omitempty"`
	Tags       map[string]string `json:"tags,omitempty"`
}

func (s *Study) writeOutputs(ctx context.Context, out io.Writer, store Store, r *report.Report) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return s.eachItem(ctx, store, r, func(it scoredItem) error {
		for repeat, rec := range it.records {
			for i, o := range rec.Outputs {
				if err := encoder.Encode(outputLine{it.id, repeat, r.Arms[i].Label, o.Score, o.Replies, it.References, o.Loops, o.Failure, it.Tags}); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
