// Package cuda calls the CUDA driver API without cgo.
package cuda

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"unsafe"
)

// Ptr is an address on a device.
type Ptr uint64

// Add moves an address on by a number of bytes.
func (p Ptr) Add(bytes int) Ptr { return p + Ptr(bytes) }

type symbol int

const (
	cuInit symbol = iota
	cuDriverGetVersion
	cuGetErrorName
	cuDeviceGetCount
	cuDeviceGet
	cuDeviceGetName
	cuDeviceGetAttribute
	cuDeviceTotalMem
	cuDevicePrimaryCtxRetain
	cuCtxSetCurrent
	cuModuleLoadDataEx
	cuModuleGetFunction
	cuMemGetInfo
	cuMemAlloc
	cuMemFree
	cuMemHostAlloc
	cuMemFreeHost
	cuMemcpyHtoDAsync
	cuMemcpyDtoHAsync
	cuMemcpyDtoDAsync
	cuMemsetD8Async
	cuLaunchKernel
	cuStreamCreate
	cuStreamSynchronize
	cuStreamDestroy
	cuStreamBeginCapture
	cuStreamEndCapture
	cuGraphInstantiateWithFlags
	cuGraphLaunch
	cuGraphDestroy
	cuGraphExecDestroy
	symbolCount
)

// Where a name has a suffix, the bare one is an older call with other arguments.
var symbolNames = [symbolCount]string{
	cuInit:                      "cuInit",
	cuDriverGetVersion:          "cuDriverGetVersion",
	cuGetErrorName:              "cuGetErrorName",
	cuDeviceGetCount:            "cuDeviceGetCount",
	cuDeviceGet:                 "cuDeviceGet",
	cuDeviceGetName:             "cuDeviceGetName",
	cuDeviceGetAttribute:        "cuDeviceGetAttribute",
	cuDeviceTotalMem:            "cuDeviceTotalMem_v2",
	cuDevicePrimaryCtxRetain:    "cuDevicePrimaryCtxRetain",
	cuCtxSetCurrent:             "cuCtxSetCurrent",
	cuModuleLoadDataEx:          "cuModuleLoadDataEx",
	cuModuleGetFunction:         "cuModuleGetFunction",
	cuMemGetInfo:                "cuMemGetInfo_v2",
	cuMemAlloc:                  "cuMemAlloc_v2",
	cuMemFree:                   "cuMemFree_v2",
	cuMemHostAlloc:              "cuMemHostAlloc",
	cuMemFreeHost:               "cuMemFreeHost",
	cuMemcpyHtoDAsync:           "cuMemcpyHtoDAsync_v2",
	cuMemcpyDtoHAsync:           "cuMemcpyDtoHAsync_v2",
	cuMemcpyDtoDAsync:           "cuMemcpyDtoDAsync_v2",
	cuMemsetD8Async:             "cuMemsetD8Async",
	cuLaunchKernel:              "cuLaunchKernel",
	cuStreamCreate:              "cuStreamCreate",
	cuStreamSynchronize:         "cuStreamSynchronize",
	cuStreamDestroy:             "cuStreamDestroy_v2",
	cuStreamBeginCapture:        "cuStreamBeginCapture_v2",
	cuStreamEndCapture:          "cuStreamEndCapture",
	cuGraphInstantiateWithFlags: "cuGraphInstantiateWithFlags",
	cuGraphLaunch:               "cuGraphLaunch",
	cuGraphDestroy:              "cuGraphDestroy",
	cuGraphExecDestroy:          "cuGraphExecDestroy",
}

// Values of the driver's enumerations.
const (
	attributeMultiprocessors = 16
	attributeIntegrated      = 18
	attributeMajor           = 75
	attributeMinor           = 76
	jitErrorLog              = 5
	jitErrorLogSize          = 6
	streamNonBlocking        = 1
	captureThreadLocal       = 1
)

// oldestVersion is the CUDA release whose compiler wrote the PTX.
const oldestVersion = 12000

// Driver is a loaded and initialised driver library.
type Driver struct {
	// Version is the newest CUDA release that the driver supports, such as 12040 for 12.4.
	Version int

	symbols [symbolCount]uintptr
}

// System returns the machine's driver, or says in one line why there is none.
var System = sync.OnceValues(func() (*Driver, error) {
	find, err := openSystem()
	if err != nil {
		return nil, err
	}
	return bind(find)
})

func bind(find func(name string) (uintptr, error)) (*Driver, error) {
	var d Driver
	for s, name := range symbolNames {
		address, err := find(name)
		if err != nil {
			return nil, fmt.Errorf("the NVIDIA driver lacks %s; %s", name, upgradeAdvice)
		}
		d.symbols[s] = address
	}
	if err := d.call(cuInit, 0); err != nil {
		return nil, err
	}
	var version int32
	if err := d.call(cuDriverGetVersion, uintptr(unsafe.Pointer(&version))); err != nil {
		return nil, err
	}
	d.Version = int(version)
	if d.Version < oldestVersion {
		return nil, fmt.Errorf("the NVIDIA driver supports only CUDA %s; %s", d.Release(), upgradeAdvice)
	}
	return &d, nil
}

// Release is Version as people write it.
func (d *Driver) Release() string { return fmt.Sprintf("%d.%d", d.Version/1000, d.Version%1000/10) }

//go:uintptrescapes
func (d *Driver) call(s symbol, args ...uintptr) error {
	if code := int32(invoke(d.symbols[s], args...)); code != 0 {
		return &Error{Code: int(code), Name: d.errorName(code), Call: symbolNames[s]}
	}
	return nil
}

func (d *Driver) errorName(code int32) string {
	var name *byte
	if int32(invoke(d.symbols[cuGetErrorName], uintptr(code), uintptr(unsafe.Pointer(&name)))) != 0 || name == nil {
		return "an unknown error"
	}
	n := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(name), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(name, n))
}

// Card describes a device.
type Card struct {
	Ordinal, Major, Minor, Multiprocessors int
	Name                                   string
	Bytes                                  int64
	// Unified is set for a GPU whose memory is the system's, such as the GB10.
	Unified bool

	handle int32
}

// Emulated reports whether the card is the tests' stand-in.
func (c Card) Emulated() bool { return strings.Contains(c.Name, "emulated") }

// Usable says why the kernels cannot run on the card, if they cannot.
func (c Card) Usable() error {
	if c.Major < 8 {
		return fmt.Errorf("%s has compute capability %d.%d, and kvlab needs 8.0 (Ampere) or newer", c.Name, c.Major, c.Minor)
	}
	return nil
}

// Cards lists the devices. There is at least one unless it returns an error.
func (d *Driver) Cards() ([]Card, error) {
	var count int32
	if err := d.call(cuDeviceGetCount, uintptr(unsafe.Pointer(&count))); err != nil {
		return nil, err
	}
	if count == 0 {
		return nil, &Error{Code: codeNoDevice, Name: d.errorName(codeNoDevice), Call: symbolNames[cuDeviceGetCount]}
	}
	cards := make([]Card, count)
	for i := range cards {
		cards[i].Ordinal = i
		if err := d.describe(&cards[i]); err != nil {
			return nil, err
		}
	}
	return cards, nil
}

func (d *Driver) describe(c *Card) error {
	if err := d.call(cuDeviceGet, uintptr(unsafe.Pointer(&c.handle)), uintptr(c.Ordinal)); err != nil {
		return err
	}
	name := make([]byte, 256)
	if err := d.call(cuDeviceGetName, uintptr(unsafe.Pointer(&name[0])), uintptr(len(name)), uintptr(c.handle)); err != nil {
		return err
	}
	c.Name = untilZero(name)
	var integrated int
	fields := map[uintptr]*int{
		attributeMajor: &c.Major, attributeMinor: &c.Minor, attributeMultiprocessors: &c.Multiprocessors, attributeIntegrated: &integrated,
	}
	for attribute, field := range fields {
		var value int32
		if err := d.call(cuDeviceGetAttribute, uintptr(unsafe.Pointer(&value)), attribute, uintptr(c.handle)); err != nil {
			return err
		}
		*field = int(value)
	}
	c.Unified = integrated != 0
	return d.call(cuDeviceTotalMem, uintptr(unsafe.Pointer(&c.Bytes)), uintptr(c.handle))
}

func untilZero(b []byte) string {
	text, _, _ := bytes.Cut(b, []byte{0})
	return string(text)
}
