package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"kvlab/engine"
	"kvlab/engine/experiment"
)

var (
	modelNames = []string{"default", "3b"}
	models     = map[string]string{"default": experiment.DefaultModel, "3b": "HuggingFaceTB/SmolLM3-3B"}
)

// arena is one model, with the files that the contestants read.
type arena struct {
	options
	ctx context.Context
	// model is a hub id, and folder its place in the hub's cache.
	name, model, folder string
}

func newArena(ctx context.Context, o options, name string) (*arena, error) {
	a := &arena{options: o, ctx: ctx, name: name, model: models[name]}
	// Downloading and packing happen here, before any clock starts.
	for _, s := range []side{oursQ8, ours16} {
		if _, err := a.runSpec(s, experiment.Spec{Tokens: []int{1}, MaxTokens: 1}); err != nil {
			return nil, err
		}
	}
	repository := filepath.Join(engine.CacheDir(), "models--"+strings.ReplaceAll(a.model, "/", "--"))
	revision, err := os.ReadFile(filepath.Join(repository, "refs", "main"))
	a.folder = filepath.Join(repository, "snapshots", strings.TrimSpace(string(revision)))
	return a, errors.Join(err, os.MkdirAll(a.path(""), 0o755))
}

func (a *arena) path(file string) string { return filepath.Join(a.files, a.name, file) }

// checkpointBytes is the size of the 16-bit weights.
func (a *arena) checkpointBytes() (total int64, _ error) {
	shards, err := filepath.Glob(filepath.Join(a.folder, "*.safetensors"))
	for _, shard := range shards {
		info, err := os.Stat(shard)
		if err != nil {
			return 0, err
		}
		total += info.Size()
	}
	return total, err
}

// process is what a finished program cost.
type process struct{ seconds, megabytes float64 }

// execute runs a program and, unless into is nil, reads the JSON that it prints.
func (a *arena) execute(into any, stdin []byte, program string, args ...any) (process, error) {
	cmd := a.command(program, args...)
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), &stdout, &stderr
	start := time.Now()
	err := cmd.Run()
	elapsed := time.Since(start)
	if err == nil && into != nil {
		err = json.Unmarshal(stdout.Bytes(), into)
	}
	if err != nil {
		return process{}, fmt.Errorf("%s: %w\n%s", cmd, err, stderr.Bytes()[max(0, stderr.Len()-2000):])
	}
	return process{elapsed.Seconds(), peakBytes(cmd.ProcessState) / 1e6}, nil
}

func (a *arena) command(program string, args ...any) *exec.Cmd {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = fmt.Sprint(arg)
	}
	return exec.CommandContext(a.ctx, program, words...)
}
