package server

import (
	"context"
	"errors"
	"sync"

	"kvlab/engine"
	"kvlab/engine/experiment"
)

// maxModels lets a notebook run one model while a study runs another.
const maxModels = 2

// models loads each model once for all who need it. A model that nobody uses
// stays in memory until another is wanted.
type models struct {
	options engine.Options

	mu      sync.Mutex
	byName  map[modelKey]*sharedModel
	changed signal
	loading sync.WaitGroup
}

// modelKey tells a model with 8-bit weights from the same with its own.
type modelKey struct{ name, weights string }

type sharedModel struct {
	users    int
	progress experiment.Progress
	// When loading has ended, model or err is set.
	model *engine.Model
	err   error
	abort context.CancelFunc
}

func newModels(o engine.Options) *models {
	return &models{options: o, byName: map[modelKey]*sharedModel{}}
}

// acquire returns a model that stays loaded until release is called.
func (ms *models) acquire(ctx context.Context, key modelKey, report func(experiment.Progress)) (_ *engine.Model, release func(), _ error) {
	var m *sharedModel
	var reported experiment.Progress
	release = func() { ms.release(m) }
	for {
		ms.mu.Lock()
		if m == nil {
			m = ms.join(key)
		}
		now := sharedModel{progress: experiment.Progress{Phase: "waiting", Detail: "other models are in memory"}}
		if m != nil {
			now = *m
		}
		changed := ms.changed.next()
		ms.mu.Unlock()

		if now.model != nil {
			return now.model, release, nil
		}
		if now.err == nil {
			if now.progress != reported {
				report(now.progress)
				reported = now.progress
			}
			now.err = await(ctx, changed)
		}
		if now.err != nil {
			release()
			return nil, nil, now.err
		}
	}
}

// join counts one more user of a model, and starts to load it if need be. It gives
// nil while there is no room, or while a load that all have left is being aborted.
func (ms *models) join(key modelKey) *sharedModel {
	if m := ms.byName[key]; m != nil {
		if m.users == 0 && m.model == nil {
			return nil
		}
		m.users++
		return m
	}
	if len(ms.byName)-len(ms.idle()) >= maxModels {
		return nil
	}
	for _, other := range ms.idle() {
		_ = ms.byName[other].model.Close() // a device that has failed will tell the next load
		delete(ms.byName, other)
	}
	ctx, abort := context.WithCancel(context.Background())
	m := &sharedModel{users: 1, abort: abort, progress: experiment.Progress{Phase: "load"}}
	ms.byName[key] = m
	ms.loading.Go(func() { ms.load(ctx, key, m) })
	return m
}

func (ms *models) idle() (keys []modelKey) {
	for key, m := range ms.byName {
		if m.users == 0 && m.model != nil {
			keys = append(keys, key)
		}
	}
	return keys
}

func (ms *models) load(ctx context.Context, key modelKey, m *sharedModel) {
	defer m.abort()
	o := ms.options
	o.Weights = key.weights
	o.Progress = func(p experiment.Progress) { ms.change(func() { m.progress = p }) }
	var model *engine.Model
	err := safely(func() (err error) {
		model, err = engine.Load(ctx, key.name, o)
		return err
	})
	ms.change(func() {
		m.model, m.err = model, err
		if err != nil {
			delete(ms.byName, key) // the next run tries again
		}
	})
}

func (ms *models) change(do func()) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	do()
	ms.changed.raise()
}

func (ms *models) release(m *sharedModel) {
	if m == nil {
		return
	}
	ms.change(func() {
		m.users--
		if m.users == 0 {
			m.abort()
		}
	})
}

// loaded is acquire for a model that is in memory. It gives nil for any other.
func (ms *models) loaded(key modelKey) (_ *engine.Model, release func()) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m := ms.byName[key]
	if m == nil || m.model == nil {
		return nil, func() {}
	}
	m.users++
	return m.model, func() { ms.release(m) }
}

// usage sums over the models in memory.
func (ms *models) usage() (sum engine.Usage) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, m := range ms.byName {
		if m.model != nil {
			u := m.model.Usage()
			sum.Bytes += u.Bytes
			sum.PrefixBytes += u.PrefixBytes
		}
	}
	return sum
}

// close is called when all users have left.
func (ms *models) close() (err error) {
	ms.loading.Wait()
	ms.change(func() {
		for _, key := range ms.idle() {
			err = errors.Join(err, ms.byName[key].model.Close())
			delete(ms.byName, key)
		}
	})
	return err
}
