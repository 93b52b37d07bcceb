package engine

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"kvlab/engine/backend"
	"kvlab/engine/experiment"
	"kvlab/engine/internal/cache"
	"kvlab/engine/internal/chat"
	"kvlab/engine/internal/hub"
	"kvlab/engine/internal/model"
	"kvlab/engine/internal/text"
)

// Options says where a model runs and how much memory it may use.
type Options struct {
	// Backend is the device; nil means CPU(0).
	Backend backend.Backend
	// Weights is "q8" to round the weights to 8 bits, which changes the model a little
	// and is much faster, or empty to keep the checkpoint's own.
	Weights string
	// PoolBytes bounds the caches of all runs together; 0 means what the device has free.
	PoolBytes int64
	// PrefixBytes bounds the prefix cache, which uses only what runs leave of the
	// pool; 0 turns it off.
	PrefixBytes int64
	// Progress, if not nil, hears of downloading and loading.
	Progress func(experiment.Progress)
}

// Model is a model on a device. It is safe for concurrent use: runs that overlap
// share their passes over the weights.
type Model struct {
	name       string
	weights    string
	backend    backend.Backend
	config     backend.Config
	checkpoint *model.Checkpoint // nil, like tokenizer, for bare weights
	tokenizer  *text.Tokenizer
	template   *chat.Template
	eos        []int32

	pool                     *cache.Pool
	prefixes                 *cache.Prefixes
	prefixHits, prefixMisses atomic.Int64
	admission                *admission
	batcher                  *batcher
}

// Load readies a model given by hub id or folder, downloading it if need be.
func Load(ctx context.Context, name string, o Options) (*Model, error) {
	if name == "" {
		name = experiment.DefaultModel
	}
	dir, err := hub.Resolve(ctx, name, true, o.Progress)
	if err != nil {
		return nil, err
	}
	if o.Progress != nil {
		o.Progress(experiment.Progress{Phase: "load", Detail: name})
	}
	origin := model.Origin(dir)
	checkpoint, err := model.Open(dir)
	if err != nil {
		return nil, err
	}
	checkpoint.Weights.Origin = origin
	// The tokenizer is parsed while the weights load.
	var tokenizer *text.Tokenizer
	var template *chat.Template
	parsed := make(chan error, 1)
	go func() {
		var err error
		tokenizer, template, err = loadText(dir)
		parsed <- err
	}()
	m, err := New(checkpoint.Weights, o)
	if textErr := <-parsed; err == nil && textErr != nil {
		err = errors.Join(textErr, m.Close())
	}
	if err != nil {
		return nil, errors.Join(err, checkpoint.Close())
	}
	m.name, m.checkpoint, m.tokenizer, m.eos = name, checkpoint, tokenizer, slices.Concat(checkpoint.EOS, tokenizer.EOS())
	m.template = template
	return m, nil
}

// New readies bare weights. With no tokenizer, the model takes only specs that give tokens.
func New(w *backend.Weights, o Options) (*Model, error) {
	if o.Backend == nil {
		o.Backend = CPU(0)
	}
	chosen, err := withWeights(o.Backend, o.Weights)
	if err != nil {
		return nil, err
	}
	o.Backend = chosen
	if err := backend.CheckSupport(o.Backend, w); err != nil {
		return nil, experiment.Invalidf("%v", err)
	}
	device, err := o.Backend.Load(w)
	if err != nil {
		return nil, err
	}
	m := &Model{weights: o.Weights, backend: o.Backend, config: w.Config, pool: cache.NewPool(device, w.Config)}
	m.prefixes, m.batcher = m.pool.NewPrefixes(), newBatcher(m.pool)
	m.admission = newAdmission(m.limits(o.PoolBytes, o.PrefixBytes))
	return m, nil
}

// limits holds the sizes that a caller asks for to what the device has. No run may be in progress.
func (m *Model) limits(poolBytes, prefixBytes int64) memoryLimits {
	limits := memoryLimits{pool: m.pool.Device.Available(), prefixes: prefixBytes}
	if poolBytes > 0 {
		limits.pool = min(limits.pool, poolBytes)
	}
	return limits
}

// Limit gives an idle model another PoolBytes and PrefixBytes, as if it had just
// been loaded with them: the prefix cache is emptied and Usage starts afresh.
// restore brings the earlier limits back.
func (m *Model) Limit(poolBytes, prefixBytes int64) (restore func(), err error) {
	return m.admission.restart(func() memoryLimits {
		m.prefixes.Trim(0)
		m.prefixHits.Store(0)
		m.prefixMisses.Store(0)
		m.pool.ResetPeak()
		return m.limits(poolBytes, prefixBytes)
	})
}

// Close waits for the runs in progress, then frees the model.
func (m *Model) Close() error {
	if !m.admission.close() {
		return nil
	}
	m.prefixes.Trim(0)
	err := m.pool.OnDevice(backend.Model.Close)
	if m.checkpoint != nil {
		err = errors.Join(err, m.checkpoint.Close())
	}
	return err
}

// Name is the hub id or folder that the model was loaded by.
func (m *Model) Name() string { return m.name }

// Device names the device.
func (m *Model) Device() string { return m.backend.Name() }

// Numerics is equal for two models whose equal weights would give equal bits.
func (m *Model) Numerics() string { return version + " " + m.backend.Numerics() }

// Config is the model's shape.
func (m *Model) Config() backend.Config { return m.config }

// Digest identifies the content of the model's files.
func (m *Model) Digest() (string, error) {
	if m.checkpoint == nil {
		return "", errors.New("bare weights have no digest; load the model from its files")
	}
	return m.checkpoint.Digest()
}

// Tokenizer returns the model's tokenizer, or nil for bare weights.
func (m *Model) Tokenizer() *Tokenizer {
	if m.tokenizer == nil {
		return nil
	}
	return &Tokenizer{m.tokenizer}
}

// Usage is a model's memory and load.
type Usage struct {
	// Bytes is the K and V pages allocated, a shared page counted once, and
	// PeakBytes its most since loading. PoolBytes is the limit.
	Bytes, PeakBytes, PoolBytes int64
	// PrefixBytes is what the prefix cache holds.
	PrefixBytes              int64
	PrefixHits, PrefixMisses int
	// Running counts the runs that hold memory, and PeakRunning their most at once.
	Running, PeakRunning int
}

// Usage reports on the present moment.
func (m *Model) Usage() Usage {
	u := m.admission.usage()
	u.Bytes, u.PeakBytes, u.PrefixBytes = m.pool.Bytes(), m.pool.Peak(), m.prefixes.Bytes()
	u.PrefixHits, u.PrefixMisses = int(m.prefixHits.Load()), int(m.prefixMisses.Load())
	return u
}

// Run prepares and runs a spec.
func (m *Model) Run(ctx context.Context, spec experiment.Spec) (*experiment.Result, error) {
	job, err := m.Prepare(spec)
	if err != nil {
		return nil, err
	}
	return job.Run(ctx, RunOptions{})
}

func (m *Model) heads() int { return m.config.Layers * m.config.KVHeads }

// pieces is the text that each token shows as, empty without a tokenizer.
func (m *Model) pieces(ids []int32) []string {
	if m.tokenizer == nil {
		return make([]string, len(ids))
	}
	return m.tokenizer.Pieces(ids)
}
