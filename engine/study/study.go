// Package study runs many items under several arms, and decides whether one of the
// arms is safe to ship. An arm is a policy at a budget; every arm sees the same
// items and seeds as the full cache.
//
// Parse reads a study, Open reads its tasks, and Study.Run computes what a Store
// lacks and returns the Report. Items are streamed, so a study's memory hardly grows
// with their number. The package imports the engine, and knows no database or server.
package study

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"kvlab/engine"
	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/engine/study/report"
	"kvlab/internal/eval/task"
)

// Env is what a study needs from its surroundings.
type Env struct {
	// Tokenizer is the model's. Without one, lengths are guessed, and the study has
	// an ID and an Estimate but cannot run.
	Tokenizer *engine.Tokenizer
	// Dir is the folder that relative paths start from.
	Dir string
	// Open, if set, takes the place of os.Open for every file that the study names.
	Open func(path string) (*os.File, error)
}

// Study is a spec whose tasks have been read and found sound.
type Study struct {
	spec   Spec
	env    Env
	id     string
	limits certify.Limits
	arms   []arm
	pairs  [][2]int
	tasks  []*source
	// total and counts are of the items that run.
	total  int
	counts report.Counts
	// notes tell of rows that were passed over, and of guesses about the files.
	notes []string
}

// source is a task with what its items showed of it.
type source struct {
	Task
	index     int
	scorers   []string
	agreement bool
	// items counts those that run, and maxTokens is the longest reply that one may get.
	items, maxTokens int
}

// Open reads each task once, so that a fault in a file is known before anything runs.
func Open(ctx context.Context, spec Spec, env Env) (*Study, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	spec.Model = cmp.Or(spec.Model, experiment.DefaultModel)
	certified, err := certify.Apply(experiment.Spec{Model: spec.Model, Policies: spec.Policies}, env.readFile)
	if err != nil {
		return nil, err
	}
	spec.Policies = certified.Policies
	s := &Study{env: env, limits: spec.quality()}
	var names []string
	for i, t := range spec.Tasks {
		t.Name, t.MaxTokens = unusedName(t.Label(), names), cmp.Or(t.MaxTokens, spec.MaxTokens)
		s.tasks, names = append(s.tasks, &source{Task: t, index: i}), append(names, t.Name)
	}
	spec.Name = cmp.Or(spec.Name, "A study of "+strings.Join(names, ", "))
	s.spec = spec
	files, err := s.survey(ctx)
	if err != nil {
		return nil, err
	}
	s.id = digest(spec, files)[:16]
	s.arms, s.pairs, err = spec.plan(s.noise())
	return s, err
}

// ID identifies the spec, its limits included, and the items in its files.
func (s *Study) ID() string { return s.id }

func (s *Study) noise() string {
	switch {
	case s.spec.Noise != "" || !slices.ContainsFunc(s.tasks, func(t *source) bool { return t.agreement }):
		return s.spec.Noise
	case s.spec.Temperature > 0:
		return noiseSeed
	}
	return noiseQ8
}

// survey counts the items, and returns a digest of those that come from files.
func (s *Study) survey(ctx context.Context) ([]byte, error) {
	files, owners := sha256.New(), map[uint64]uint8{}
	for it, err := range s.items(s.note) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		t := it.source
		if owner, seen := owners[it.fingerprint]; seen && int(owner) != t.index {
			return nil, experiment.Invalidf("item %s repeats one of the task %s, and would count twice; "+
				"give generated tasks different seeds, and list a file once", it.id, s.tasks[owner].Name)
		}
		owners[it.fingerprint] = uint8(t.index)
		if !slices.Contains(t.scorers, string(it.Scorer)) {
			t.scorers, t.agreement = append(t.scorers, string(it.Scorer)), t.agreement || it.Scorer.Agreement()
		}
		if t.File != "" {
			files.Write([]byte(it.id + it.Digest()))
		}
		if s.runs(it) {
			countSplit(&s.counts, it.split)
			s.total, t.items, t.maxTokens = s.total+1, t.items+1, max(t.maxTokens, it.Input.MaxTokens)
		}
	}
	if s.total == 0 {
		return nil, experiment.Invalidf("no item falls in the splits %s; add items, or give those splits a larger share", strings.Join(s.spec.Only, " and "))
	}
	return files.Sum(nil), nil
}

func (s *Study) note(text string) {
	const most = 100
	if len(s.notes) < most {
		s.notes = append(s.notes, text)
	} else if len(s.notes) == most {
		s.notes = append(s.notes, fmt.Sprintf("The files have more than these %d notes", most))
	}
}

func (e Env) tasks(note func(string)) task.Env {
	return task.Env{Count: e.count, Rough: e.Tokenizer == nil, Dir: e.Dir, Open: e.Open, Note: note}
}

// count guesses four bytes a token if it has to.
func (e Env) count(text string) int {
	if e.Tokenizer == nil {
		return (len(text) + 3) / 4
	}
	return len(e.Tokenizer.Encode(text))
}

func (e Env) readFile(path string) ([]byte, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(e.Dir, path)
	}
	open := os.Open
	if e.Open != nil {
		open = e.Open
	}
	file, err := open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, experiment.MaxSpecBytes+1))
}
