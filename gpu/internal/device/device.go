// Package device implements backend.Backend on a CUDA card.
//
// Every call queues its work on the model's stream, and waits for it only if it has
// results to return. So a kernel's fault may be reported by a later call; it loses the
// card in any case.
package device

import (
	"fmt"
	"slices"
	"time"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/kernel"
)

// Device is a card with the kernels loaded.
type Device struct {
	// Debug launches kernels one by one, with no graphs, and waits for each.
	Debug bool
	// Timed, if set with Debug, is told how long each launch took.
	Timed func(kernel string, elapsed time.Duration)

	ctx    *cuda.Context
	driver int
	q8     bool
}

// Open loads the kernels onto a card.
func Open(driver *cuda.Driver, ordinal int) (*Device, error) {
	cards, err := driver.Cards()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= len(cards) {
		return nil, fmt.Errorf("there is no cuda:%d; the last card is cuda:%d", ordinal, len(cards)-1)
	}
	ctx, err := driver.Open(cards[ordinal], kernel.PTX)
	if err != nil {
		return nil, err
	}
	return &Device{ctx: ctx, driver: driver.Version}, nil
}

// Name implements backend.Backend.
func (d *Device) Name() string {
	return fmt.Sprintf("cuda:%d (%s)", d.ctx.Card.Ordinal, d.ctx.Card.Name)
}

// Numerics implements backend.Backend. It names the driver, which compiles the PTX.
func (d *Device) Numerics() string {
	card := d.ctx.Card
	target := fmt.Sprintf("sm_%d%d", card.Major, card.Minor)
	if card.Emulated() {
		target = "emulated"
	}
	if d.q8 {
		target += "/q8"
	}
	return fmt.Sprintf("cuda/%d/%s/driver-%d/ptx-%s", revision, target, d.driver, kernel.Digest())
}

// revision counts changes to this package that alter bits, such as a block's size.
const revision = 2

// Supports implements backend.Supporter.
func (d *Device) Supports() backend.Features {
	return backend.FeatureRotations | backend.FeatureWindows | backend.FeatureScales | backend.FeatureGELU | backend.FeatureOutNorms |
		backend.FeatureFP8
}

// Load implements backend.Backend.
func (d *Device) Load(w *backend.Weights) (backend.Model, error) {
	if err := CheckShape(w.Config); err != nil {
		return nil, err
	}
	m := newModel(d, w.Config)
	err := d.ctx.Do(func() (err error) {
		if m.stream, err = d.ctx.NewStream(); err != nil {
			return err
		}
		m.stream.Debug, m.stream.Timed = d.Debug, d.Timed
		m.load(w)
		return m.stream.Wait()
	})
	if err != nil {
		_ = m.Close() // The first error says more than any that follows from it.
		return nil, err
	}
	return m, nil
}

// maxOutputs is the most rows of a matrix that a launch's grid can cover.
const maxOutputs = 16 * 65535

// HeadSizes are those that the kernels are compiled for.
var HeadSizes = []int{16, 32, 64, 96, 128, 256}

// CheckShape says why the kernels cannot run a model, if they cannot.
func CheckShape(c backend.Config) error {
	if !slices.Contains(HeadSizes, c.HeadSize) {
		return fmt.Errorf("the GPU kernels take the head sizes %v, and this model has %d; use --device cpu", HeadSizes, c.HeadSize)
	}
	if n := max(c.Vocab, 2*c.FFN); n > maxOutputs {
		return fmt.Errorf("the GPU kernels take matrices of up to %d rows, and this model has one of %d; use --device cpu", maxOutputs, n)
	}
	return nil
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }
func roundUp(n, d int) int { return ceilDiv(n, d) * d }

func flag(b bool) int32 {
	if b {
		return 1
	}
	return 0
}
