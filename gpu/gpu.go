// Package gpu is kvlab's back end for NVIDIA cards, Ampere and newer. It needs only
// the driver: no cgo and no toolkit. On macOS, and with the build tag nogpu, its
// functions say that there is no CUDA.
//
// The kernels have run only in emulation. So that a wrong one cannot pass for a
// result, a card is handed out only after it has agreed with another back end.
//
// Of the engine, the package imports only [backend].
package gpu

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"kvlab/engine/backend"
	"kvlab/gpu/internal/cuda"
	"kvlab/gpu/internal/device"
	"kvlab/gpu/internal/probe"
)

// Driver describes the machine's NVIDIA driver.
type Driver struct {
	// CUDA is the newest release that it supports, such as "12.4".
	CUDA string
	// Cards has at least one element, and is indexed by ordinal.
	Cards []Card
}

// Card describes a GPU.
type Card struct {
	Name string
	// Capability is the compute capability, such as "9.0".
	Capability string
	Bytes      int64
	// Emulated is set for the stand-in that tests use, which is no GPU.
	Emulated bool
}

// Find describes the driver and its cards, or says in one line why there are none.
func Find() (Driver, error) {
	driver, err := cuda.System()
	if err != nil {
		return Driver{}, err
	}
	cards, err := driver.Cards()
	if err != nil {
		return Driver{}, err
	}
	found := Driver{CUDA: driver.Release()}
	for _, c := range cards {
		found.Cards = append(found.Cards, Card{c.Name, fmt.Sprintf("%d.%d", c.Major, c.Minor), c.Bytes, c.Emulated()})
	}
	return found, nil
}

var (
	mu       sync.Mutex
	compiled = map[int]*device.Device{}
	opened   = map[int]*checked{}
)

// Compile has the driver ready the kernels for a card, which Open otherwise does. The
// driver keeps what it has compiled, so this is slow only after kvlab or the driver has
// changed. Call it first to be able to tell the user about that wait.
func Compile(ordinal int) error {
	mu.Lock()
	defer mu.Unlock()
	_, err := compile(ordinal)
	return err
}

func compile(ordinal int) (*device.Device, error) {
	if d, ok := compiled[ordinal]; ok {
		return d, nil
	}
	driver, err := cuda.System()
	if err != nil {
		return nil, err
	}
	d, err := device.Open(driver, ordinal)
	if err != nil {
		return nil, err
	}
	d.Debug = os.Getenv("KVLAB_CUDA_DEBUG") == "1"
	compiled[ordinal] = d
	return d, nil
}

// Open returns the back end of a card, once the card has given the results of
// trusted, usually engine.CPU(0), on tiny models. Loading a model that needs other
// kernels checks those too. Opening a card again returns the same back end.
//
// With KVLAB_CUDA_DEBUG=1 in the environment, kernels run one at a time, so that an
// error names the kernel that caused it.
func Open(ordinal int, trusted backend.Backend) (backend.Backend, error) {
	mu.Lock()
	defer mu.Unlock()
	if c, ok := opened[ordinal]; ok {
		return c, nil
	}
	d, err := compile(ordinal)
	if err != nil {
		return nil, err
	}
	c := &checked{device: d, trusted: trusted, passed: new(sync.Map)}
	if err := c.check(probe.Variant{HeadSize: 128, DType: backend.BFloat16}); err != nil {
		return nil, err
	}
	if err := c.explain(probe.Sampling(d, trusted)); err != nil {
		return nil, err
	}
	opened[ordinal] = c
	return c, nil
}

// CheckModel says why no card could run a model of some shape, if none could. It needs no card.
func CheckModel(c backend.Config) error { return device.CheckShape(c) }

// checked is a back end that uses no variant before it has passed the quick check.
type checked struct {
	device  *device.Device
	trusted backend.Backend
	// passed is a set of probe.Variant.
	passed *sync.Map
}

func (c *checked) Name() string               { return c.device.Name() }
func (c *checked) Numerics() string           { return c.device.Numerics() }
func (c *checked) Supports() backend.Features { return c.device.Supports() }

func (c *checked) Q8() backend.Backend {
	return &checked{device: c.device.WithQ8(), trusted: c.trusted, passed: c.passed}
}

func (c *checked) Load(w *backend.Weights) (backend.Model, error) {
	if err := device.CheckShape(w.Config); err != nil {
		return nil, err
	}
	if err := backend.CheckSupport(c.trusted, w); err != nil {
		return nil, fmt.Errorf("%s cannot be checked for this model: %w", c.Name(), err)
	}
	if err := c.check(probe.Variant{HeadSize: w.Config.HeadSize, DType: device.DType(w), Q8: c.device.RoundsWeights(), Featured: w.Needs() != 0}); err != nil {
		return nil, err
	}
	return c.device.Load(w)
}

func (c *checked) check(v probe.Variant) error {
	if _, ok := c.passed.Load(v); ok {
		return nil
	}
	if err := c.explain(probe.Quick(c.device, c.trusted, v)); err != nil {
		return err
	}
	c.passed.Store(v, true)
	return nil
}

// explain says what the error of a check means for the user.
func (c *checked) explain(err error) error {
	switch {
	case errors.Is(err, backend.ErrOutOfMemory):
		return fmt.Errorf("%w: %s is too full even for its check; nvidia-smi shows what is using it", backend.ErrOutOfMemory, c.Name())
	case err != nil:
		return fmt.Errorf("%s failed its check against the CPU, so kvlab will not use it: %w", c.Name(), err)
	}
	return nil
}
