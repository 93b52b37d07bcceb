package cuda

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"unsafe"
)

// Context is a card with a module of kernels loaded. It lasts as long as the process.
// Its other methods, and those of its streams, may be called only inside Do.
type Context struct {
	Card Card

	driver  *Driver
	handle  uintptr
	kernels map[string]*function

	mu   sync.Mutex
	lost error
}

type function struct {
	handle uintptr
	params []int
}

// Open compiles PTX for a card.
func (d *Driver) Open(card Card, ptx string) (*Context, error) {
	if err := card.Usable(); err != nil {
		return nil, err
	}
	c := &Context{Card: card, driver: d, kernels: map[string]*function{}}
	if err := d.call(cuDevicePrimaryCtxRetain, uintptr(unsafe.Pointer(&c.handle)), uintptr(card.handle)); err != nil {
		return nil, err
	}
	return c, c.Do(func() error { return c.load(ptx) })
}

// Do runs work with the context current, which is a property of an OS thread. Work
// on one card never overlaps. Once the card is lost, Do only repeats that error.
func (c *Context) Do(work func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lost != nil {
		return c.lost
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := c.driver.call(cuCtxSetCurrent, c.handle)
	if err == nil {
		err = work()
	}
	if errors.Is(err, ErrLost) {
		c.lost = err
	}
	return err
}

// load looks up every kernel at once, because a driver that loads them lazily could
// otherwise do so during a capture, or after free memory was measured.
func (c *Context) load(ptx string) error {
	module, err := c.compile(ptx)
	if err != nil {
		return err
	}
	for name, params := range Signatures(ptx) {
		f, text := &function{params: params}, append([]byte(name), 0)
		if err := c.driver.call(cuModuleGetFunction, uintptr(unsafe.Pointer(&f.handle)), module, uintptr(unsafe.Pointer(&text[0]))); err != nil {
			return fmt.Errorf("kernel %s: %w", name, err)
		}
		c.kernels[name] = f
	}
	return nil
}

func (c *Context) compile(ptx string) (module uintptr, err error) {
	text, log := append([]byte(ptx), 0), make([]byte, 4096)
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(&log[0])
	keys := [...]uint32{jitErrorLog, jitErrorLogSize}
	values := [...]uintptr{uintptr(unsafe.Pointer(&log[0])), uintptr(len(log))}
	err = c.driver.call(cuModuleLoadDataEx, uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(&text[0])),
		uintptr(len(keys)), uintptr(unsafe.Pointer(&keys)), uintptr(unsafe.Pointer(&values)))
	if message := strings.Join(strings.Fields(untilZero(log)), " "); err != nil && message != "" {
		err = fmt.Errorf("%w: %s", err, message)
	}
	return module, err
}

// FreeBytes is how much of the card's memory can be had.
//
// Of unified memory, the driver counts cached files as used, the model's own among them,
// although the system drops them on demand. There the system is asked instead, and an
// eighth of all memory is left to it.
func (c *Context) FreeBytes() (int64, error) {
	if c.Card.Unified && runtime.GOOS == "linux" {
		available, err := systemAvailable()
		return max(available-c.Card.Bytes/8, 0), err
	}
	var free, total int64
	err := c.driver.call(cuMemGetInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, err
}

// Alloc returns device memory of undefined content.
func (c *Context) Alloc(bytes int) (Ptr, error) {
	var p Ptr
	if err := c.driver.call(cuMemAlloc, uintptr(unsafe.Pointer(&p)), uintptr(max(bytes, 1))); err != nil {
		return 0, err
	}
	return p, nil
}
