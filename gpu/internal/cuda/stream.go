package cuda

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"time"
	"unsafe"

	"kvlab/engine/backend"
)

const (
	// stagingBytes of page-locked memory carry all copies to and from the device.
	stagingBytes = 16 << 20
	// A long copy goes in parts, so that one is filled while another travels.
	partBytes = stagingBytes / 8
)

// Stream is a queue of work on a card. After a failure it takes no more work until
// Wait has reported it, so a caller checks one error for many calls.
type Stream struct {
	// Debug makes each launch wait, so that a fault names its kernel.
	Debug bool
	// Timed, if set with Debug, is told how long each launch took.
	Timed func(kernel string, elapsed time.Duration)

	ctx       *Context
	handle    uintptr
	err       error
	capturing bool
	// busy is set while work may be unfinished.
	busy bool

	staging, inbox []byte
	staged         int
	downloads      []download
	args           *arguments
	pinner         *runtime.Pinner
	// pageable takes the place of an inbox that the driver has refused.
	pageable []float32
}

type download struct{ to, staged []byte }

// arguments is what cuLaunchKernel reads: pointers to values, which it copies.
type arguments struct {
	pointers [16]uintptr
	values   [128]uint64
}

// NewStream returns a stream, which must be closed.
func (c *Context) NewStream() (*Stream, error) {
	s := &Stream{ctx: c, args: new(arguments), pinner: new(runtime.Pinner)}
	if err := c.driver.call(cuStreamCreate, uintptr(unsafe.Pointer(&s.handle)), streamNonBlocking); err != nil {
		return nil, err
	}
	s.staging = s.pin(stagingBytes)
	if s.err != nil {
		return nil, s.Close()
	}
	return s, nil
}

// Close waits for the stream and frees it.
func (s *Stream) Close() error {
	s.unpin(s.staging)
	s.unpin(s.inbox)
	return errors.Join(s.Wait(), s.ctx.driver.call(cuStreamDestroy, s.handle))
}

// pin returns page-locked memory, or nil if the stream fails.
func (s *Stream) pin(bytes int) []byte {
	var memory *byte
	if s.err == nil {
		s.err = s.ctx.driver.call(cuMemHostAlloc, uintptr(unsafe.Pointer(&memory)), uintptr(bytes), 0)
	}
	if s.err != nil {
		return nil
	}
	return unsafe.Slice(memory, bytes)
}

func (s *Stream) unpin(memory []byte) {
	if memory != nil {
		s.drain()
		s.Fail(s.ctx.driver.call(cuMemFreeHost, uintptr(unsafe.Pointer(&memory[0]))))
	}
}

// Inbox returns page-locked room for n numbers, or nil if the stream fails. Downloads
// go straight into it, so that however many there are, one wait serves them all. It
// lasts until the next call of Inbox.
//
// WSL may lock only a few hundred megabytes. Where the driver refuses, the room is
// ordinary memory, which downloads reach through the staging buffer.
func (s *Stream) Inbox(n int) []float32 {
	if 4*n > len(s.inbox) && n > len(s.pageable) {
		s.growInbox(n + n/2)
	}
	switch {
	case s.err != nil:
		return nil
	case s.pageable != nil:
		return s.pageable[:n]
	}
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(s.inbox))), n)
}

func (s *Stream) growInbox(n int) {
	s.unpin(s.inbox)
	s.inbox, s.pageable = nil, nil
	if s.err != nil {
		return
	}
	s.inbox = s.pin(4 * n)
	if errors.Is(s.err, backend.ErrOutOfMemory) {
		s.err, s.pageable = nil, make([]float32, n)
	}
}

func (s *Stream) inInbox(data []byte) bool {
	return uintptr(unsafe.Pointer(&data[0]))-uintptr(unsafe.Pointer(unsafe.SliceData(s.inbox))) < uintptr(len(s.inbox))
}

//go:uintptrescapes
func (s *Stream) call(f symbol, args ...uintptr) {
	if s.err == nil {
		s.busy = true
		s.err = s.ctx.driver.call(f, args...)
	}
}

// Fail makes the stream fail with err, unless that is nil or it has failed already.
func (s *Stream) Fail(err error) {
	if s.err == nil || errors.Is(err, ErrLost) && !errors.Is(s.err, ErrLost) {
		s.err = err
	}
}

// Failed reports whether the next Wait is certain to return an error.
func (s *Stream) Failed() bool { return s.err != nil }

// Wait finishes all work and downloads, and returns the first error since the last Wait.
func (s *Stream) Wait() error {
	s.drain()
	err := s.err
	s.err = nil
	return err
}

// Busy reports whether any work has been queued since the stream was last waited for.
func (s *Stream) Busy() bool { return s.busy }

func (s *Stream) drain() {
	if !s.busy {
		return
	}
	s.busy = false
	s.Fail(s.ctx.driver.call(cuStreamSynchronize, s.handle))
	for _, d := range s.downloads {
		copy(d.to, d.staged)
	}
	clear(s.downloads)
	s.downloads, s.staged = s.downloads[:0], 0
}

// Free releases device memory, even after a failure, once the work queued is done.
func (s *Stream) Free(p Ptr) {
	if p != 0 {
		s.drain()
		s.Fail(s.ctx.driver.call(cuMemFree, uintptr(p)))
	}
}

func (s *Stream) stage(n int) []byte {
	if s.staged+n > len(s.staging) {
		s.drain()
	}
	part := s.staging[s.staged:][:n]
	s.staged += (n + 63) &^ 63
	return part
}

// Upload queues a copy to the device. The data may be changed as soon as it returns.
func Upload[T any](s *Stream, to Ptr, data []T) {
	for rest := Bytes(data); len(rest) > 0 && s.err == nil; {
		part := s.stage(min(len(rest), partBytes))
		copy(part, rest)
		s.call(cuMemcpyHtoDAsync, uintptr(to), uintptr(unsafe.Pointer(&part[0])), uintptr(len(part)), s.handle)
		to, rest = to.Add(len(part)), rest[len(part):]
	}
}

// Download queues a copy from the device, which is complete after Wait.
func Download[T any](s *Stream, data []T, from Ptr) {
	rest := Bytes(data)
	if len(rest) > 0 && s.inInbox(rest) {
		s.call(cuMemcpyDtoHAsync, uintptr(unsafe.Pointer(&rest[0])), uintptr(from), uintptr(len(rest)), s.handle)
		return
	}
	for len(rest) > 0 && s.err == nil {
		part := s.stage(min(len(rest), partBytes))
		s.call(cuMemcpyDtoHAsync, uintptr(unsafe.Pointer(&part[0])), uintptr(from), uintptr(len(part)), s.handle)
		s.downloads = append(s.downloads, download{rest, part})
		from, rest = from.Add(len(part)), rest[len(part):]
	}
}

// Bytes views values that hold no Go pointers as their memory.
func Bytes[T any](data []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(data))), len(data)*int(unsafe.Sizeof(zero)))
}

// Copy queues a copy within the device.
func (s *Stream) Copy(to, from Ptr, bytes int) {
	s.call(cuMemcpyDtoDAsync, uintptr(to), uintptr(from), uintptr(bytes), s.handle)
}

// Zero queues the clearing of device memory.
func (s *Stream) Zero(p Ptr, bytes int) {
	s.call(cuMemsetD8Async, uintptr(p), 0, uintptr(bytes), s.handle)
}

// Grid is the number of blocks along x, y and z.
type Grid [3]int

// Launch queues a kernel, unless the grid is empty. Each argument is a number, a Ptr
// or a struct of such, and must have the size that the kernel declares.
func (s *Stream) Launch(kernel string, grid Grid, threads int, args ...any) {
	if s.err != nil || grid[0]*grid[1]*grid[2] == 0 {
		return
	}
	s.pinner.Pin(s.args)
	defer s.pinner.Unpin()
	alone := s.Debug && !s.capturing
	if alone {
		s.drain()
	}
	f, start := s.ctx.kernels[kernel], time.Now()
	s.Fail(s.args.set(f, args))
	if s.err == nil {
		s.call(cuLaunchKernel, f.handle, uintptr(grid[0]), uintptr(grid[1]), uintptr(grid[2]), uintptr(threads), 1, 1,
			0, s.handle, uintptr(unsafe.Pointer(&s.args.pointers)), 0)
	}
	if alone {
		s.drain()
		if s.Timed != nil {
			s.Timed(kernel, time.Since(start))
		}
	}
	if s.err != nil {
		s.err = fmt.Errorf("launching %s: %w", kernel, s.err)
	}
}

func (a *arguments) set(f *function, args []any) error {
	if f == nil {
		return errors.New("there is no such kernel")
	}
	if len(args) != len(f.params) {
		return fmt.Errorf("it takes %d arguments, not %d", len(f.params), len(args))
	}
	used := 0
	for i, arg := range args {
		value := reflect.ValueOf(arg)
		if size := int(value.Type().Size()); size != f.params[i] {
			return fmt.Errorf("argument %d has %d bytes, and the kernel takes %d", i, size, f.params[i])
		}
		room := a.values[used : used+(f.params[i]+7)/8]
		reflect.NewAt(value.Type(), unsafe.Pointer(&room[0])).Elem().Set(value)
		a.pointers[i] = uintptr(unsafe.Pointer(&room[0]))
		used += len(room)
	}
	return nil
}
