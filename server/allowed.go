package server

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"kvlab/engine"
	"kvlab/engine/certify"
	"kvlab/engine/experiment"
	"kvlab/internal/eval/results"
	"kvlab/internal/eval/score"
	"kvlab/server/protocol"
)

var hubID = regexp.MustCompile(`^(\w[\w.-]*/)?\w[\w.-]*$`)

// allowModel returns the model that a client's name stands for.
func (s *Server) allowModel(name string) (string, error) {
	name = strings.TrimSpace(name)
	if name == "" {
		return s.options.Model, nil
	}
	listed := s.listedModels()
	if slices.Contains(listed, name) {
		return name, nil
	}
	if len(s.options.Models) > 0 {
		return "", protocol.Problemf(protocol.CodeForbidden, "this server does not allow the model %.100q; choose from %s", name, strings.Join(listed, ", "))
	}
	// The engine would read a folder under the working directory that is named like a hub id.
	if _, err := os.Lstat(name); err == nil || !hubID.MatchString(name) {
		return "", protocol.Problemf(protocol.CodeForbidden,
			"the model %.100q is a path, and a client may name only a hub id or %s; to use a folder, start the server with --model", name, s.options.Model)
	}
	return name, nil
}

// checkModels finds a mistyped folder when the server starts, and not at someone's first run.
func (s *Server) checkModels() error {
	for _, name := range s.listedModels() {
		if !hubID.MatchString(name) && !engine.Local(name) {
			return experiment.Invalidf("the model %q is neither a folder nor a hub id such as %s; correct it", name, experiment.DefaultModel)
		}
	}
	return nil
}

// listedModels gives the models that the operator has named, the default first.
func (s *Server) listedModels() []string {
	named := slices.Clone(s.options.Models)
	for _, name := range s.servedNames() {
		named = append(named, s.served[name].spec.Model)
	}
	listed := []string{s.options.Model}
	for _, name := range named {
		if !slices.Contains(listed, name) {
			listed = append(listed, name)
		}
	}
	return listed
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func realFolders(folders []string) ([]string, error) {
	var paths []string
	for _, folder := range folders {
		path, err := realPath(folder)
		if info, statErr := os.Stat(path); err != nil || statErr != nil || !info.IsDir() {
			return nil, experiment.Invalidf("%s is not a folder that can be read; name one that holds task files", folder)
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// allowFile returns the file that a client's path stands for. A file that is absent
// and one that is out of bounds get the same answer, which so reveals nothing.
func (s *Server) allowFile(name string) (string, error) {
	if upload, ok := strings.CutPrefix(filepath.ToSlash(name), uploadsFolder+"/"); ok {
		if _, found := s.uploads.find(upload); found {
			return s.uploads.path(upload), nil
		} else if len(s.options.Folders) == 0 {
			return "", errNoUpload(upload)
		}
	}
	if len(s.options.Folders) == 0 {
		return "", protocol.Problemf(protocol.CodeForbidden, "this server lets clients read no files, so not %.200q; upload it, or start the server with --allow-folder", name)
	}
	for _, folder := range s.options.Folders {
		path := name
		if !filepath.IsAbs(path) {
			path = filepath.Join(folder, path)
		}
		path, err := realPath(path)
		if err != nil {
			continue
		}
		inside, err := filepath.Rel(folder, path)
		if info, statErr := os.Stat(path); err == nil && statErr == nil && filepath.IsLocal(inside) && info.Mode().IsRegular() {
			return path, nil
		}
	}
	return "", protocol.Problemf(protocol.CodeForbidden, "%.200q is not a file in a folder that this server allows; give a path inside one that --allow-folder names", name)
}

func (s *Server) openFile(name string) (*os.File, error) {
	path, err := s.allowFile(name)
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

// allowScorer guards the scorers that run a program or call a judge. Every way of
// starting a study ends here: a request, a notebook's cell, or a link that is run again.
func (s *Server) allowScorer(scorer string) error {
	if slices.Contains(s.options.Scorers, strings.TrimSpace(scorer)) {
		return nil
	}
	return protocol.Problemf(protocol.CodeForbidden,
		"the scorer %.200q runs a program or calls another service, which is not allowed here; the operator may allow it, letter for letter, with --allow-scorer", scorer)
}

// checkScorers finds a mistyped scorer when the server starts.
func (s *Server) checkScorers() error {
	for _, scorer := range s.options.Scorers {
		if _, err := score.Spec(scorer).Open(score.Settings{}); err != nil {
			return err
		}
	}
	return nil
}

// scorerVersion allows a task's scorer, and gives a text that changes when its program does.
func (s *Server) scorerVersion(scorer score.Spec) (string, error) {
	if err := s.allowScorer(string(scorer)); err != nil {
		return "", err
	}
	opened, err := scorer.Open(score.Settings{})
	if err != nil {
		return "", err
	}
	return opened.Key(nil), nil
}

func tooLarge(what string, size, limit int) error {
	return protocol.Problemf(protocol.CodeTooLarge, "the request has %d %s and this server's limit is %d; use fewer", size, what, limit)
}

// valueMarks are what can begin a value in JSON or YAML. UTF-16 has a zero byte in each.
var valueMarks = []string{",", "[", "{", "- ", "? ", "\n", "\r", "\u0085", "\u2028", "\u2029", "\x00"}

// studyValues is also what a spec may have beside the tokens of its prompt.
const studyValues = 1 << 16

// allowText refuses text with more values than an allowed prompt could need. A comma
// or a line in prose is about a token.
func (s *Server) allowText(text []byte) error {
	return allowValues(text, s.limits.PromptTokens+studyValues)
}

// allowValues counts before any parser builds a tree, which takes a hundred times the text's bytes.
func allowValues(text []byte, limit int) error {
	n := -bytes.Count(text, []byte("\r\n"))
	for _, mark := range valueMarks {
		n += bytes.Count(text, []byte(mark))
	}
	if n > limit {
		return protocol.Problemf(protocol.CodeTooLarge, "the request has %d values or lines and this server's limit is %d; shorten it", n, limit)
	}
	return nil
}

// allowSpec checks all that needs no model, and returns the spec as the engine is to get it.
func (s *Server) allowSpec(spec experiment.Spec) (_ experiment.Spec, err error) {
	if err := spec.Validate(); err != nil {
		return spec, err
	}
	if spec, err = s.allowSources(spec); err != nil {
		return spec, err
	}
	if err := s.allowSize(len(spec.Tokens), len(spec.Lanes()), spec.MaxTokens); err != nil {
		return spec, err
	}
	if size, limit := len(promptText(spec)), bytesPerToken*s.limits.PromptTokens; size > limit {
		return spec, tooLarge("bytes of prompt", size, limit)
	}
	return spec, cmp.Or(engine.Check(spec), results.CheckAnswer(spec))
}

// allowSources puts each certificate's policy in its place, and settles the model and its weights.
func (s *Server) allowSources(spec experiment.Spec) (_ experiment.Spec, err error) {
	// The weights are settled first, as a certificate holds only for its own.
	spec.Weights = cmp.Or(spec.Weights, s.options.Engine.Weights)
	var refused error
	spec, err = certify.Apply(spec, func(name string) ([]byte, error) {
		var file *os.File
		file, refused = s.openFile(name)
		if refused != nil {
			return nil, refused
		}
		defer file.Close()
		return io.ReadAll(io.LimitReader(file, experiment.MaxSpecBytes+1))
	})
	if err != nil {
		return spec, cmp.Or(refused, err)
	}
	spec.Model, err = s.allowModel(spec.Model)
	return spec, err
}

func (s *Server) allowSize(promptTokens, lanes, steps int) error {
	switch {
	case promptTokens > s.limits.PromptTokens:
		return tooLarge("prompt tokens", promptTokens, s.limits.PromptTokens)
	case lanes > s.limits.Lanes:
		return tooLarge("lanes", lanes, s.limits.Lanes)
	case steps > s.limits.Steps:
		return tooLarge("steps", steps, s.limits.Steps)
	}
	return nil
}

// bytesPerToken is about twice what prose or code has. Text with far more, such as
// megabytes of spaces, has few tokens and yet takes seconds to encode.
const bytesPerToken = 8

func promptText(spec experiment.Spec) []byte {
	text := slices.Concat([]byte(spec.Prompt+spec.Context+spec.Question+spec.Prefix), spec.Tools)
	for _, variable := range spec.Template {
		text = fmt.Append(text, variable)
	}
	for _, m := range slices.Concat(spec.Messages, spec.Turns) {
		text = append(append(text, m.Content...), m.ToolCalls...)
	}
	return text
}

// allowPrompt refuses a text that is far too long without encoding all of it.
func (s *Server) allowPrompt(tokenizer *engine.Tokenizer, spec experiment.Spec) error {
	text := promptText(spec)
	if len(text) <= s.limits.PromptTokens || tokenizer == nil {
		return nil
	}
	// A cut through a word or a character adds a few tokens.
	const chunkBytes, perCut = 16 << 10, 16
	tokens := 0
	for chunk := range slices.Chunk(text, chunkBytes) {
		tokens += len(tokenizer.Encode(string(chunk))) - perCut
		if tokens > s.limits.PromptTokens {
			return protocol.Problemf(protocol.CodeTooLarge, "the prompt has more tokens than this server's limit of %d; shorten it", s.limits.PromptTokens)
		}
	}
	return nil
}

func (s *Server) allowPlan(p experiment.Plan) error {
	if err := s.allowSize(len(p.Prompt), len(p.Lanes), p.MaxSteps); err != nil {
		return err
	}
	if size := recordingBytes(p); size > s.limits.RecordingBytes {
		return protocol.Problemf(protocol.CodeTooLarge, "recording this could take %d MiB and this server's limit is %d MiB; use fewer lanes or a lower max_tokens",
			size>>20+1, s.limits.RecordingBytes>>20)
	}
	return nil
}

// recordingBytes is about the most that a recording takes in memory.
func recordingBytes(p experiment.Plan) int64 {
	// A head's eviction takes a byte or so, and its step in the log, ledger and grid some ten.
	const perHeadStep, perStep = 10, 160
	return int64(len(p.Lanes) * (p.Layers*p.KVHeads*(len(p.Prompt)+perHeadStep*p.MaxSteps) + perStep*p.MaxSteps))
}

// allowStoring refuses before a run what would otherwise fail at its end.
func (s *Server) allowStoring(p experiment.Plan) error {
	used, err := s.store.Bytes()
	if size, left := recordingBytes(p), max(0, s.limits.StoredBytes-used); err == nil && size > left {
		return protocol.Problemf(protocol.CodeDiskFull,
			"recording this could take %d KiB and the server's limit on stored bytes leaves %d KiB; lower max_tokens, free some space with kvlab runs prune, or raise --max-stored",
			size>>10+1, left>>10)
	}
	return err
}
