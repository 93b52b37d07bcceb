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
	"kvlab/internal/eval/results"
	"kvlab/internal/eval/score"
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
	// AllowScorer decides whether a scorer may run a program or call a judge. With nil, none may.
	AllowScorer func(scorer string) error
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
	trials *trials
	// replies has the texts of Spec.Replies, by item.
	replies map[string]string
	// total, counts and varying are of the items that run, and trialCounts of their trials.
	total               int
	counts, trialCounts report.Counts
	varying             itemSettings
	// judged says that a program or a judge scores some item.
	judged bool
	// notes tell of rows that were passed over, and of guesses about the files.
	notes []string
}

// source is a task with what its items showed of it.
type source struct {
	Task
	index int
	// scorers and kinds list those of its items.
	scorers, kinds []string
	// items counts those that run, and maxTokens is the longest reply that one may get.
	items, maxTokens int
}

// Open reads each task once, so that a fault in a file is known before anything runs.
func Open(ctx context.Context, spec Spec, env Env) (*Study, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	spec.Model = cmp.Or(spec.Model, experiment.DefaultModel)
	s := &Study{env: env, limits: spec.quality()}
	var names []string
	for i, t := range spec.Tasks {
		t.Name = unusedName(t.Label(), names)
		t.MaxTokens = cmp.Or(t.MaxTokens, spec.MaxTokens)
		s.tasks = append(s.tasks, &source{Task: t, index: i})
		names = append(names, t.Name)
	}
	spec.Name = cmp.Or(spec.Name, "A study of "+strings.Join(names, ", "))
	s.spec = spec
	if spec.Replies != "" {
		var err error
		if s.replies, err = env.readReplies(spec.Replies); err != nil {
			return nil, err
		}
	}
	files, err := s.survey(ctx)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(s.checkReplies(), s.applyCertificates()); err != nil {
		return nil, err
	}
	s.id = digest(s.spec, files)[:16]
	s.arms, s.pairs, err = s.spec.armsAndPairs(s.noise())
	return s, err
}

// applyCertificates puts each certificate's policy in its place, labelled by how the
// study's settings compare with the certificate's.
func (s *Study) applyCertificates() error {
	maxTokens, stops := s.varying.values()
	typical := s.spec.experiment(experiment.Spec{Model: s.spec.Model, Policies: s.spec.Policies, MaxTokens: maxTokens[0], Stop: stops[0]})
	applied, err := certify.Apply(typical, s.env.readFile)
	s.spec.Policies = applied.Policies
	return err
}

// ID identifies the spec, its limits included, and the items in its files.
func (s *Study) ID() string { return s.id }

func (s *Study) noise() string {
	switch {
	case s.spec.Noise != "" || !slices.ContainsFunc(s.tasks, func(t *source) bool { return slices.Contains(t.kinds, results.Agreement) }):
		return s.spec.Noise
	case s.spec.Temperature > 0:
		return noiseSeed
	}
	return noiseQ8
}

// survey sorts the items into trials and counts them. It returns a digest of those that come from files.
func (s *Study) survey(ctx context.Context) ([]byte, error) {
	files := sha256.New()
	s.trials = newTrials()
	// An item's split is known only at the end, as a later item may join two trials.
	var seen []surveyed
	for it, err := range s.read(s.note) {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		s.trials.add(it, s.spec)
		t := it.source
		if !s.lacksReply(it) {
			t.scorers = addOnce(t.scorers, it.scorerName())
			t.kinds = addOnce(t.kinds, it.kind())
			s.judged = s.judged || it.external()
		}
		if t.File != "" || s.replies[it.id] != "" {
			files.Write([]byte(it.id + it.Digest() + it.Group))
		}
		seen = append(seen, surveyed{it.wording, t, it.Input.MaxTokens, s.spec.experiment(it.Input).Stop})
	}
	s.trials.finish()
	s.notes = append(s.notes, s.trials.notes()...)
	s.count(seen)
	if s.total == 0 {
		return nil, experiment.Invalidf("no item falls in the splits %s; add items, or give those splits a larger share", strings.Join(s.spec.Only, " and "))
	}
	return files.Sum(nil), nil
}

// surveyed is what survey keeps of an item until its split is known.
type surveyed struct {
	wording   uint64
	source    *source
	maxTokens int
	stop      []string
}

func (s *Study) count(items []surveyed) {
	for _, it := range items {
		if trial := s.trials.find(it.wording); trial.runs {
			countSplit(&s.counts, trial.split)
			s.total++
			it.source.items++
			it.source.maxTokens = max(it.source.maxTokens, it.maxTokens)
			s.varying.add(it.maxTokens, it.stop)
		}
	}
	for _, trial := range s.trials.all {
		if trial.runs && trial.items > 0 {
			countSplit(&s.trialCounts, trial.split)
		}
	}
}

func addOnce(list []string, word string) []string {
	if slices.Contains(list, word) {
		return list
	}
	return append(list, word)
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
	env := task.Env{Count: e.count, Rough: e.Tokenizer == nil, Dir: e.Dir, Open: e.Open, Note: note}
	if e.AllowScorer != nil {
		env.AllowScorer = func(scorer score.Spec) error { return e.AllowScorer(string(scorer)) }
	}
	return env
}

// count guesses four bytes a token if it has to.
func (e Env) count(text string) int {
	if e.Tokenizer == nil {
		return (len(text) + 3) / 4
	}
	return len(e.Tokenizer.Encode(text))
}

func (e Env) open(path string) (*os.File, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(e.Dir, path)
	}
	if e.Open != nil {
		return e.Open(path)
	}
	return os.Open(path)
}

func (e Env) readFile(path string) ([]byte, error) {
	file, err := e.open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, experiment.MaxSpecBytes+1))
}
