package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"kvlab/engine"
	"kvlab/engine/backend"
	"kvlab/engine/study"
	"kvlab/internal/cluster"
)

// dyingBackend is the CPU, which is lost after so many passes.
type dyingBackend struct {
	backend.Backend
	passes int
}

type dyingModel struct {
	backend.Model
	passes int
}

func (b dyingBackend) Load(w *backend.Weights) (backend.Model, error) {
	m, err := b.Backend.Load(w)
	return &dyingModel{m, b.passes}, err
}

func (m *dyingModel) Forward(segments []backend.Segment) ([]backend.Output, error) {
	m.passes--
	if m.passes < 0 {
		return nil, fmt.Errorf("a kernel failed: %w", backend.ErrLost)
	}
	return m.Model.Forward(segments)
}

func loadDying(t *testing.T, passes int) *engine.Model {
	t.Helper()
	m, err := engine.Load(t.Context(), studyModel, engine.Options{Backend: dyingBackend{engine.CPU(1), passes}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() }) // a lost device may not close
	return m
}

func failedOutputs(dir string) int {
	data, _ := os.ReadFile(filepath.Join(dir, "log.jsonl")) // the caller has counted its items
	return strings.Count(string(data), `"failure"`)
}

func TestALostDeviceStopsAStudyAndFailsNoItem(t *testing.T) {
	t.Parallel()
	// Each item takes one pass, and so does each timing.
	const items, settings = 4, "policies: [h2o]\nbudgets: [50%]\nmax_tokens: 1\nlatency_items: 1\nnoise: none\ncapacity: {requests: 1}"
	for passes, saved := range map[int]int{2: 2, items: items, items + 2: items} {
		path, out, m := writeStudy(t, items, settings), t.TempDir(), loadDying(t, passes)
		data, readErr := os.ReadFile(path)
		spec, parseErr := study.Parse(data)
		s, openErr := study.Open(t.Context(), spec, study.Env{Tokenizer: m.Tokenizer(), Dir: filepath.Dir(path)})
		folder, err := study.OpenFolder(out)
		if err := errors.Join(readErr, parseErr, openErr, err); err != nil {
			t.Fatal(err)
		}
		_, err = s.Run(t.Context(), m, folder, study.Options{Parallel: 1})
		if !errors.Is(errors.Join(err, folder.Close()), backend.ErrLost) || savedItems(out) != saved || failedOutputs(out) > 0 {
			t.Errorf("lost after %d passes: %v, with %d items saved and %d failures", passes, err, savedItems(out), failedOutputs(out))
		}
	}
}

func TestAWorkerWithALostDeviceHandsItsItemsBack(t *testing.T) {
	t.Parallel()
	const items = 12
	out := t.TempDir()
	coordinator, join, addr := startCoordinator(t, writeStudy(t, items, sampledArms), out, "127.0.0.1:0", "--no-work")
	token, err := os.ReadFile(filepath.Join(out, "cluster.token"))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	w, err := cluster.Join(ctx, cluster.Access{URL: addr, Token: strings.TrimSpace(string(token)), Patience: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	_, err = workFor(ctx, w, loadDying(t, 3), 2)
	w.Close()
	if !errors.Is(err, backend.ErrLost) {
		t.Fatalf("the worker ended with %v", err)
	}
	startStudyProcess(t, join...).awaitExit(t, 0)
	coordinator.awaitExit(t, 0)
	if savedItems(out) != items || failedOutputs(out) > 0 {
		t.Errorf("%d of %d items are saved, with %d failures", savedItems(out), items, failedOutputs(out))
	}
}
